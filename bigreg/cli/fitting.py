"""The command that fits a model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

import bigreg
from bigreg.cli.options import bundle, formatted, pairs, reading, running, show, source, writable


def _loaded(_: click.Context, __: click.Parameter, path: str | None) -> Any:
    return path and bigreg.load(path)


modelling = bundle(
    "modelling",
    click.option("--weights", metavar="EXPR", help="A column of weights, or an R expression."),
    click.option("--subset", metavar="EXPR", help="An R condition on the rows, such as 'year > 2020'."),
    click.option(
        "--contrast",
        "contrasts",
        multiple=True,
        metavar="FACTOR=KIND",
        callback=pairs,
        help="treatment, sum, helmert or poly. Repeatable.",
    ),
    click.option(
        "--basis", metavar="MODEL", callback=_loaded, help="Reuse what its poly(), ns(), ... learned."
    ),
)
saved_to = click.option("-o", "--out", metavar="FILE", callback=writable, help="Save the model here.")


def deliver(model: Any, out: str | None, form: str) -> None:
    """Save a model if asked to, and print its summary."""
    summary = model.summary()
    if out:
        model.save(out)
    show(summary, form, run=model.run)


@click.command()
@click.argument("formula")
@click.argument("paths", metavar="DATA...", nargs=-1, required=True)
@click.option("--by", multiple=True, metavar="COLUMN", help="Fit a model for each value. Repeatable.")
@saved_to
@formatted
@modelling
@reading
@running
def fit(
    formula: str,
    paths: tuple[str, ...],
    by: tuple[str, ...],
    out: str | None,
    form: str,
    modelling: dict[str, Any],
    reading: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Fit a model and print its summary.

    FORMULA is an R formula. DATA are Parquet, CSV or Arrow files, folders, globs or URLs.

    \b
      bigreg fit "log(fare) ~ km + borough * night" trips/ -o fare.bigreg
      bigreg fit "y ~ ." sales.csv --weights w --format json
      bigreg fit "fare ~ km" trips/ --by borough --by night --format csv
    """
    function: Callable[..., Any] = partial(bigreg.lm_by, by=by) if by else bigreg.lm
    deliver(function(formula, source(paths, reading), **modelling, **running), out, form)
