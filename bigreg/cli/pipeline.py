"""The commands that add rows to a saved model."""

from typing import Any

import click

import bigreg
from bigreg.cli.model_options import deliver, saved_to
from bigreg.cli.options import formatted, method, model_argument, reading, running, source


@click.command()
@click.argument("model_files", metavar="MODEL...", nargs=-1, required=True)
@saved_to
@formatted
def merge(model_files: tuple[str, ...], out: str | None, form: str) -> None:
    """Combine models into the fit of all their rows.

    They must share their formula and options, and no file. No data is read.

    \b
      bigreg merge east.bigreg west.bigreg -o all.bigreg
    """
    deliver(bigreg.merge(*map(bigreg.load, model_files)), out, form)


@click.command()
@model_argument
@click.argument("paths", metavar="DATA...", nargs=-1, required=True)
@saved_to
@formatted
@reading
@running
def extend(
    model_file: str,
    paths: tuple[str, ...],
    out: str | None,
    form: str,
    reading: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Add the rows of DATA to a model, reading only those.

    Transforms such as poly() keep what they first learned. MODEL changes only if --out names it.

    \b
      bigreg extend fare.bigreg trips/2026-04.parquet -o fare.bigreg
    """
    deliver(method(bigreg.load(model_file), "extend")(source(paths, reading), **running), out, form)


COMMANDS: list[click.Command] = [merge, extend]
