"""The commands that test a saved model's terms, and measure their collinearity."""

from typing import Any

import click

import bigreg
from bigreg.cli.model_options import covariance, number_or_text
from bigreg.cli.options import formatted, model_argument, models_argument, moved_data, running, show

_MEASURES = ("vif", "condition-indices", "correlations", "partial-correlations")


@click.command()
@models_argument
@click.option("--type", "kind", type=click.Choice(["1", "2", "3", "overall"]), help="By default, 1.")
# Without the options for reading, whose --type would clash with this one.
@click.option("--data", multiple=True, metavar="DATA", help="The fit's files, if they have moved.")
@click.option("--test", type=click.Choice(["F", "Chisq"], case_sensitive=False), help="By default, R's.")
@formatted
@running
def anova(
    model_files: tuple[str, ...],
    kind: str | None,
    data: tuple[str, ...],
    test: str | None,
    form: str,
    running: dict[str, Any],
) -> None:
    """Print an analysis of variance, or compare nested models.

    A glm, and robust errors, may read the fit's files again.
    """
    if kind and len(model_files) > 1:
        raise click.UsageError("--type is for the table of one model.")
    model, *others = map(bigreg.load, model_files)
    options: dict[str, Any] = {"test": test, "data": list(data) or None, **running}
    show(bigreg.anova(model, *others, **options) if others else model.anova(kind or 1, **options), form)


@click.command()
@model_argument
@click.option(
    "--criterion", default="aic", callback=number_or_text, help="aic (the default), bic or a penalty."
)
@formatted
@moved_data
@running
def drop1(model_file: str, criterion: str | float, form: str, data: Any, running: dict[str, Any]) -> None:
    """Test leaving out each term of a saved model.

    Least squares reads no data.
    """
    show(bigreg.load(model_file).drop1(criterion=criterion, data=data, **running), form)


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
    test = bigreg.load(model_file).wald
    show(test(*hypotheses, data=data, **given["covariance"], **given["running"]), form)


@click.command()
@model_argument
@click.option("--measure", type=click.Choice(_MEASURES), default="vif", help="By default, vif.")
@click.option("--center", is_flag=True, help="For condition indices: centre the columns first.")
@formatted
@moved_data
@running
def collinearity(
    model_file: str, measure: str, center: bool, form: str, data: Any, running: dict[str, Any]
) -> None:
    """Print variance inflation, condition indices or correlations."""
    if center and measure != "condition-indices":
        raise click.UsageError("--center needs --measure condition-indices.")
    model = bigreg.load(model_file)
    measures = {
        "vif": lambda: model.vif(),
        "condition-indices": lambda: model.condition_indices(center),
        "correlations": lambda: model.correlations(data=data, **running),
        "partial-correlations": lambda: model.partial_correlations(data=data, **running),
    }
    show(measures[measure](), form)


@click.command()
@model_argument
@click.option("--first-stage", metavar="COLUMN", help="Print the first stage of this column instead.")
@covariance
@formatted
@moved_data
@running
def instruments(model_file: str, first_stage: str | None, form: str, data: Any, **given: Any) -> None:
    """Test a saved model's instruments.

    \b
      bigreg fit "wage ~ age | school ~ distance" people/ -o wage.bigreg
      bigreg instruments wage.bigreg
    """
    model, options = bigreg.load(model_file), given["covariance"] | given["running"]
    if first_stage:
        show(model.first_stage()[first_stage].summary(data=data, **options), form)
    else:
        show(model.instrument_tests(data=data, **options), form)


@click.command()
@model_argument
@formatted
def smooths(model_file: str, form: str) -> None:
    """List an additive model's smooths, with their effective degrees of freedom and tests."""
    show(bigreg.load(model_file).smooths(), form)
