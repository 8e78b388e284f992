"""The commands that add rows to a saved model."""

from collections import Counter
from contextlib import suppress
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
    say,
)
from bigreg.errors import ModelError, OptionError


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
        _check_no_part_lost(out, model_files, models)
    deliver(bigreg.merge(*models, **running), out, form, **running)


def _check_no_part_lost(out: str, names: tuple[str, ...], models: list[Any]) -> None:
    """Let a merger replace only an input or an earlier merger: the first of `-o *.bigreg` is neither."""
    from bigreg.storage.atomic import located

    store, target = located(out)
    inputs = (located(name)[1] for name in names if not name.startswith(("http:", "https:")))
    if not store.size(target) or target in inputs:
        return
    with suppress(ModelError):
        earlier = bigreg.load(out)
        files = {claim.path for model in models for claim in model.rows.file_claims()}
        if earlier.formula == models[0].formula and any(claim[0] in files for claim in earlier.rows.claims):
            return
    raise OptionError(
        f"{out} is no earlier merger of these models and would be lost; name another file after -o, or "
        "delete it first."
    )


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

    model = bigreg.load(model_file)
    extended = model.extend(data, **running)
    before, after = model.estimate.counts, extended.estimate.counts
    if count := after.n_missing - before.n_missing:
        added, columns = after.nobs - before.nobs, by_column(Counter(after.missing) - Counter(before.missing))
        say(f"Of the new rows, {added:,} were added and {count:,} lack a value ({columns}).")
    deliver(extended, out, form, **running)
