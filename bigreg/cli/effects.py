"""The command that lists absorbed effects."""

import click

import bigreg
from bigreg.cli.options import formatted, model_argument, show


@click.command()
@model_argument
@click.option("--effect", metavar="NAME", help="List only this effect.")
@formatted
def effects(model_file: str, effect: str | None, form: str) -> None:
    """List a saved model's absorbed effects, level by level.

    \b
      bigreg fit "wage ~ age | worker + firm" panel/ -o wage.bigreg
      bigreg effects wage.bigreg --effect firm --format csv
    """
    show(bigreg.load(model_file).effects(effect), form)
