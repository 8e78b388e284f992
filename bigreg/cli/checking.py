"""The commands that check a saved model against its rows."""

from typing import Any

import click

import bigreg
from bigreg.cli.options import formatted, model_argument, optional_data, running, show, writable
from bigreg.cli.results import row_options, unseen_levels, write_rows


@click.command()
@model_argument
@formatted
@optional_data
@running
def diagnose(model_file: str, data: Any, form: str, running: dict[str, Any]) -> None:
    """Check a model's residuals, and say what stands out.

    It reads the fit's files again. Give DATA only if they have moved.
    """
    found = bigreg.load(model_file).diagnose(data=data, **running)
    extra = {name: getattr(found, name) for name in ("findings", "influential", "residual_quantiles")}
    show(found, form, **extra)


@click.command()
@model_argument
@row_options
@click.option("--dfbetas", is_flag=True, help="Add each row's effect on each coefficient.")
@unseen_levels
@optional_data
@running
def augment(
    model_file: str,
    data: Any,
    out: str | None,
    form: str | None,
    running: dict[str, Any],
    **asked: Any,
) -> None:
    """Give each row's residual, leverage and influence.

    The result has one row for each row of the fit's files, in order. Give DATA if they have moved, or
    to get the predictions and residuals of new rows.

    \b
      bigreg augment fare.bigreg --keep id -o rows.parquet
    """
    write_rows(bigreg.load(model_file).augment, out, form, data=data, **asked, **running)


@click.command()
@model_argument
@click.option(
    "-o",
    "--out",
    metavar="FILE",
    default="report.html",
    show_default=True,
    callback=writable,
    help="The page to write.",
)
@click.option(
    "--test",
    "test_data",
    multiple=True,
    metavar="DATA",
    help="Other rows to measure the accuracy on. Repeatable.",
)
@optional_data
@running
def report(model_file: str, data: Any, out: str, test_data: Any, running: dict[str, Any]) -> None:
    """Write a model's accuracy, effects, summary and checks as one web page.

    It reads the fit's files again. Give DATA only if they have moved. The options for reading apply to
    DATA and to --test; --split is of DATA if that is given.
    """
    bigreg.load(model_file).report(out, test=test_data or None, data=data, **running)


@click.command()
@model_argument
@click.option(
    "-o", "--out", metavar="FILE", required=True, callback=writable, help="A PNG, SVG or PDF file to write."
)
@click.option(
    "--kind",
    default="diagnostics",
    metavar="KIND",
    help="diagnostics (the default), terms, partial_residuals, added_variable, fit, observed, "
    "correlations, coefficients or events.",
)
@click.option("--term", "terms", multiple=True, metavar="TERM", help="Show this term. Repeatable.")
@click.option("--level", default=0.95, show_default=True, help="The level of bands and intervals.")
@optional_data
@running
def plot(
    model_file: str, data: Any, kind: str, terms: tuple[str, ...], running: dict[str, Any], **asked: Any
) -> None:
    """Draw a model's residuals, terms or coefficients.

    Most kinds read the fit's files again. Give DATA if they have moved; --kind observed takes any rows.
    """
    draw = bigreg.load(model_file).plot
    draw(kind, terms or None, data=data, **asked, **running)
