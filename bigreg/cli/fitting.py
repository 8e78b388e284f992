"""The command that fits a model."""

from collections.abc import Iterable
from typing import Any

import click

import bigreg
from bigreg.cli.model_options import (
    FAMILY_OPTIONS,
    covariance,
    deliver,
    forcing,
    loaded,
    modelling,
    saved_to,
    stepping,
)
from bigreg.cli.options import bundle, data_argument, formatted, running

# Each fitting function, with the options that choose it and go to it.
_FUNCTIONS = {
    "lm": ("ar1", "refine"),
    "glm": ("family", "link", "variance", "power", "theta", "start_from", "max_iterations"),
    "rlm": ("psi", "k", "max_iterations"),
    "lm_by": ("by",),
    "glm_by": ("by", "family", "link", "variance", "power", "theta", "max_iterations"),
}

kinds = bundle(
    "kind",
    *FAMILY_OPTIONS,
    click.option("--start-from", metavar="MODEL", callback=loaded, help="Begin from this glm's estimates."),
    click.option("--psi", type=click.Choice(["huber", "bisquare"]), help="Fit a robust regression."),
    click.option("--k", type=float, help="Its tuning constant."),
    click.option("--max-iterations", type=click.IntRange(1), metavar="N", help="For --family or --psi."),
    click.option("--ar1", is_flag=True, default=None, help="Let errors follow an AR(1), in file order."),
    click.option("--refine", is_flag=True, default=None, help="One more pass, for the last digits."),
    click.option("--by", multiple=True, metavar="COLUMN", help="Fit a model for each value. Repeatable."),
)


def _formula(_: click.Context, __: click.Parameter, text: str) -> str:
    if "~" not in text:
        raise click.UsageError(
            f'The formula comes first, in quotes, as in bigreg fit "y ~ x" data.csv; {text!r} has no ~.'
        )
    return text


@click.command()
@click.argument("formula", callback=_formula)
@saved_to
@formatted
@modelling
@kinds
@covariance
@click.option("--step", is_flag=True, help="Choose among the terms stepwise, by the options below.")
@stepping
@forcing
@data_argument
@running
def fit(formula: str, data: Any, out: str | None, form: str, step: bool, **given: Any) -> None:
    """Fit a model and print its summary.

    FORMULA is an R formula. DATA are Parquet, CSV or Arrow files, folders, globs or URLs.
    A formula with s() gives an additive model.

    \b
      bigreg fit "log(fare) ~ km + borough * night" trips/ -o fare.bigreg
      bigreg fit "y ~ ." sales.csv --step --criterion bic --format json
      bigreg fit "tipped ~ km + night" trips/ --family binomial --cluster-by driver
      bigreg fit "fare ~ s(km) + s(driver, bs = 're')" trips/
      bigreg fit "fare ~ km" trips/ --by borough --format csv
    """
    kind, errors, engine = given["kind"], given["covariance"], given["running"]
    search = given["stepping"] | ({"force": given["force"]} if given["force"] else {})
    if search and not step:
        raise click.UsageError(f"{_flags(search)} needs --step.")
    if (step or errors) and "by" in kind:
        raise click.UsageError(f"{_flags(errors or ['step'])} cannot go with --by.")

    function = getattr(bigreg, _function(formula, kind))
    if "start_from" in kind:  # --start is the search's.
        kind["start"] = kind.pop("start_from")
    model = function(formula, data, **kind, **given["modelling"], **errors, **engine)
    deliver(model.step(**search, **engine) if step else model, out, form, **engine)


def _function(formula: str, kind: dict[str, Any]) -> str:
    from bigreg.formula.nodes import calls_smooth, walk
    from bigreg.formula.parser import parse_expression

    nodes = walk(parse_expression(formula, slopes=True))
    if kind.keys() <= set(_FUNCTIONS["glm"]) and any(map(calls_smooth, nodes)):
        return "gam"
    if "max_iterations" in kind and not kind.keys() & {"family", "psi"}:
        raise click.UsageError("--max-iterations needs --family or --psi.")
    for function, names in _FUNCTIONS.items():
        if kind.keys() <= set(names):
            return function
    raise click.UsageError(f"{_flags(kind)} ask for different kinds of model; choose one.")


def _flags(names: Iterable[str]) -> str:
    return " and ".join(f"--{name.replace('_', '-')}" for name in sorted(names))
