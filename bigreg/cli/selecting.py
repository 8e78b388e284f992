"""The commands that choose among models."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

import bigreg
from bigreg.cli.model_options import (
    deliver,
    families,
    forcing,
    load_for,
    modelling,
    number_or_text,
    saved_to,
    stepping,
)
from bigreg.cli.options import bundle, data_argument, formatted, model_argument, moved_data, running, show

subsetting = bundle(
    "subsetting",
    click.option("--nvmax", type=click.IntRange(1), metavar="N", help="The most terms, by default 8."),
    click.option("--method", type=click.Choice(["exhaustive", "forward", "backward", "seqrep"])),
)


@click.command()
@model_argument
@saved_to
@formatted
@stepping
@forcing
@click.option("--trace", is_flag=True, help="Print every step's candidates to standard error.")
@moved_data
@running
def step(
    model_file: str, out: str | None, form: str, force: tuple[str, ...], trace: bool, **given: Any
) -> None:
    """Choose among a saved model's terms stepwise.

    Least squares with classical errors reads no data.
    """
    reading = {"data": given["data"], **given["running"]}
    with redirect_stdout(sys.stderr):
        chosen = load_for(model_file, out).step(force=force, trace=trace, **given["stepping"], **reading)
    deliver(chosen, out, form, **reading)


@click.command()
@model_argument
@saved_to
@formatted
@click.option("--correlation", default=0.9, show_default=True, help="The most that two predictors may have.")
@click.option("--dominance", default=0.95, show_default=True, help="The largest share of rows in one level.")
@forcing
@moved_data
@running
def prune(
    model_file: str, out: str | None, form: str, data: Any, running: dict[str, Any], **asked: Any
) -> None:
    """Drop near-constant and highly correlated predictors."""
    deliver(load_for(model_file, out).prune(**asked, data=data, **running), out, form, data=data, **running)


@click.command()
@model_argument
@saved_to
@formatted
@subsetting
@forcing
@click.option("--nbest", type=click.IntRange(1), default=1, metavar="N", help="The models of each size.")
@click.option(
    "--size", default="bic", callback=number_or_text, help="To save: a size, bic, cp or adj_r_squared."
)
def subsets(
    model_file: str, out: str | None, form: str, subsetting: dict[str, Any], size: int | str, **asked: Any
) -> None:
    """List the best subsets of a saved model's terms."""
    found = load_for(model_file, out).subsets(**subsetting, **asked)
    if out:
        found.model(size).save(out)
    show(found, form)


@click.command()
@click.argument("formula")
@saved_to
@formatted
@click.option("--folds", default="10", callback=number_or_text, help="Their number (10), or a column.")
@click.option("--seed", default=0, help="Decides each row's fold.")
@click.option("--versus", multiple=True, metavar="FORMULA", help="Another formula to compare. Repeatable.")
@click.option(
    "--search",
    type=click.Choice(["subsets", "step", "ridge", "lasso", "pcr", "pls"]),
    help="What to redo inside each fold.",
)
@subsetting
@stepping
@forcing
@click.option("--l1-ratio", type=float, help="For the lasso: below 1, the elastic net.")
@families
@click.option("--mae", is_flag=True, help="Add the mean absolute error, for one more pass.")
@modelling
@data_argument
@running
def cv(formula: str, data: Any, out: str | None, form: str, search: str | None, **given: Any) -> None:
    """Cross-validate a formula, or a search inside it.

    Least squares takes one pass. --out saves the best model.

    \b
      bigreg cv "y ~ ." data/ --search subsets -o best.bigreg
      bigreg cv "y ~ ns(x, 3)" data/ --versus "y ~ ns(x, 6)"
    """
    asked: dict[str, Any] = {}
    for options, searches in (
        (given["subsetting"], ["subsets"]),
        (given["stepping"], ["step"]),
        ({"force": given["force"]} if given["force"] else {}, ["subsets", "step"]),
        ({} if given["l1_ratio"] is None else {"l1_ratio": given["l1_ratio"]}, ["lasso"]),
    ):
        if options and search not in searches:
            name = next(iter(options)).replace("_", "-")
            raise click.UsageError(f"--{name} needs --search {' or '.join(searches)}.")
        asked |= options
    if given["mae"] and given["family"]:
        raise click.UsageError("--mae is for least squares; leave it out, or leave out --family.")
    formulas, running = [formula, *given["versus"]], given["running"]
    folds = bigreg.cv(
        formulas, data, given["folds"], given["seed"], **given["family"], **given["modelling"], **running
    )
    refits = search in ("ridge", "lasso") and given["family"]
    result = getattr(folds, search or "score")(**asked, **(running if refits else {}))
    best = result.best
    table = result.tidy(mae=True, **running) if given["mae"] else result
    if out:
        best.save(out)
    show(table, form, best=best.call, run=folds.models[0].run)
