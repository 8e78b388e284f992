"""The commands that add rows to a saved model."""

from typing import Any

import click

import bigreg
from bigreg.cli.model_options import deliver, saved_to
from bigreg.cli.options import (
    data_argument,
    formatted,
    model_argument,
    models_argument,
    running,
)
from bigreg.cli.unusable import report_left_out


@click.command()
@models_argument
@saved_to
@formatted
@running
def merge(model_files: tuple[str, ...], out: str | None, form: str, running: dict[str, Any]) -> None:
    """Combine models into the fit of all their rows.

    They must share their formula and options, and no file. Least squares reads no data.

    \b
      bigreg merge east.bigreg west.bigreg -o all.bigreg
    """
    deliver(bigreg.merge(*map(bigreg.load, model_files), **running), out, form, **running)


@click.command()
@model_argument
@saved_to
@formatted
@data_argument
@running
def extend(model_file: str, data: Any, out: str | None, form: str, running: dict[str, Any]) -> None:
    """Add the rows of DATA to a model, reading only those.

    Transforms such as poly() keep what they first learned. MODEL changes only if --out names it.

    \b
      bigreg extend fare.bigreg trips/2026-04.parquet -o fare.bigreg
    """
    model = bigreg.load(model_file)
    extended = model.extend(data, **running)
    report_left_out(model.estimate.counts, extended.estimate.counts)
    deliver(extended, out, form, **running)
