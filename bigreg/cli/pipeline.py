"""The commands that add rows to a saved model."""

from collections import Counter
from typing import Any

import click

import bigreg
from bigreg.cli.model_options import check_none_lost, deliver, load_for, saved_to
from bigreg.cli.options import data_argument, formatted, model_argument, models_argument, running, say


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
    models = [bigreg.load(name) for name in model_files]
    if out:
        check_none_lost(out, model_files, models)
    deliver(bigreg.merge(*models, **running), out, form, **running)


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
    from bigreg.output.text import by_column

    model = load_for(model_file, out)
    extended = model.extend(data, **running)
    before, after = model.estimate.counts, extended.estimate.counts
    if count := after.n_missing - before.n_missing:
        added, columns = after.nobs - before.nobs, by_column(Counter(after.missing) - Counter(before.missing))
        say(f"Of the new rows, {added:,} were added and {count:,} lack a value ({columns}).")
    deliver(extended, out, form, **running)
