"""The commands that test terms and choose among models."""

import click

import bigreg
from bigreg.cli.options import formatted, method, model_argument, show


@click.command()
@model_argument
@formatted
def anova(model_file: str, form: str) -> None:
    """Print a saved model's analysis of variance."""
    show(method(bigreg.load(model_file), "anova")(), form)


COMMANDS = [anova]
