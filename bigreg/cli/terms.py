"""The commands that test a saved model's terms, and measure their collinearity."""

from typing import Any

import click

import bigreg
from bigreg.cli.model_options import covariance, number_or_text, refit_options
from bigreg.cli.options import (
    formatted,
    method,
    model_argument,
    models_argument,
    moved_data,
    running,
    show,
)

_MEASURES = ("vif", "condition-indices", "correlations", "partial-correlations")


@click.command()
@models_argument
@click.option("--type", "kind", type=click.Choice(["1", "2", "3", "overall"]), help="By default, 1.")
# Without the options for reading, whose --type would clash with this one.
@click.option("--data", multiple=True, metavar="DATA", help="A glm's files, if they have moved.")
@formatted
@running
def anova(
    model_files: tuple[str, ...], kind: str | None, data: tuple[str, ...], form: str, running: dict[str, Any]
) -> None:
    """Print an analysis of variance, or compare nested models.

    Only the table of one glm reads data.
    """
    if kind and len(model_files) > 1:
        raise click.UsageError("--type is for the table of one model.")
    model, *others = map(bigreg.load, model_files)
    if others:
        show(bigreg.anova(model, *others), form)
    else:
        options = refit_options(model, list(data) or None, running)
        show(method(model, "anova")(kind or 1, **options), form)


@click.command()
@model_argument
@click.option(
    "--criterion", default="aic", callback=number_or_text, help="aic (the default), bic or a penalty."
)
@formatted
@moved_data
@running
def drop1(model_file: str, criterion: str | float, form: str, **given: Any) -> None:
    """Test leaving out each term of a saved model.

    Only a glm reads its data again.
    """
    model = bigreg.load(model_file)
    show(method(model, "drop1")(criterion=criterion, **refit_options(model, **given)), form)


@click.command()
@model_argument
@click.argument("hypotheses", metavar="HYPOTHESIS...", nargs=-1, required=True)
@covariance
@formatted
@moved_data
@running
def wald(model_file: str, hypotheses: tuple[str, ...], data: Any, form: str, **given: Any) -> None:
    """Test linear hypotheses jointly.

    A term's label tests all its coefficients. Robust errors read the fit's files again.

    \b
      bigreg wald fare.bigreg "km = 1.6" borough --cluster-by driver
    """
    test = method(bigreg.load(model_file), "wald")
    show(test(*hypotheses, data=data, **given["covariance"], **given["running"]), form)


@click.command()
@model_argument
@click.option("--measure", type=click.Choice(_MEASURES), default="vif", help="By default, vif.")
@click.option("--center", is_flag=True, help="For condition indices: centre the columns first.")
@formatted
def collinearity(model_file: str, measure: str, center: bool, form: str) -> None:
    """Print variance inflation, condition indices or correlations."""
    if center and measure != "condition-indices":
        raise click.UsageError("--center needs --measure condition-indices.")
    compute = method(bigreg.load(model_file), measure.replace("-", "_"))
    show(compute(center=True) if center else compute(), form)
