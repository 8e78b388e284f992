"""The commands that ask a saved model."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

import bigreg
from bigreg.cli.model_options import covariance
from bigreg.cli.options import (
    FORMS,
    formatted,
    model_argument,
    optional_data,
    piped_data,
    running,
    say,
    show,
    writable,
)

unseen_levels = click.option(
    "--unseen",
    type=click.Choice(["error", "null"]),
    default="error",
    show_default=True,
    help="What a level that the fit never met gives.",
)


def _rows_target(ctx: click.Context, param: click.Parameter, path: str | None) -> str | None:
    from bigreg.storage.folders import is_folder

    return path if path and is_folder(path) else writable(ctx, param, path)


def row_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options of a command that gives a row for each input row."""
    for option in (
        click.option("--keep", multiple=True, metavar="COLUMN", help="Pass this column through. Repeatable."),
        click.option("--keep-all", is_flag=True, help="Pass every column through."),
        click.option("--format", "form", type=FORMS, help="Without --out. By default, CSV."),
        click.option(
            "-o",
            "--out",
            metavar="FILE",
            callback=_rows_target,
            help="A Parquet or CSV file to write, or a folder/.",
        ),
    ):
        command = option(command)
    return command


def write_rows(compute: Callable[..., Any], out: str | None, form: str | None, **arguments: Any) -> None:
    """Send the rows that `compute` gives to a file or to standard output."""
    if out and form:
        raise click.UsageError("--format is for standard output; the name given to --out decides its format.")
    if arguments.pop("keep_all"):
        arguments["keep"] = True
    target = out or (None if form == "text" else bigreg.RowStream(sys.stdout.buffer, form or "csv"))
    if (rows := compute(out=target, **arguments)) is not None:
        show(rows, "text")


@click.command()
@model_argument
@click.option("--residuals", is_flag=True, help="Add the quartiles of the residuals.")
@click.option("--exponentiate", is_flag=True, help="Print just the coefficients, as ratios with limits.")
@covariance
@formatted
@optional_data
@running
def summary(
    model_file: str,
    data: Any,
    residuals: bool,
    exponentiate: bool,
    covariance: dict[str, Any],
    form: str,
    running: dict[str, Any],
) -> None:
    """Print a saved model's summary, as R does.

    Residuals and robust errors read the fit's files again. Give DATA only if they have moved.
    """
    if data and not (covariance or residuals):
        raise click.UsageError("DATA is read only for --residuals, --vcov or --cluster-by.")
    model = bigreg.load(model_file)
    if exponentiate:
        model = model.with_vcov(**covariance, data=data, **running) if covariance else model
        show(model.tidy(exponentiate=True), form)
    else:
        show(model.summary(residuals, **covariance, data=data, **running), form, run=model.run)


@click.command()
@model_argument
@row_options
@click.option("--interval", type=click.Choice(["confidence", "prediction"]), help="Add lower and upper.")
@click.option("--se", is_flag=True, help="Add std_error.")
@click.option(
    "--scale",
    type=click.Choice(["response", "link"]),
    default="response",
    help="For a glm. By default, response.",
)
@click.option("--level", default=0.95, show_default=True, help="The interval's level.")
@click.option("--subset", metavar="EXPR", help="Give only the rows that meet this R condition.")
@unseen_levels
@piped_data
@running
def predict(
    model_file: str,
    data: Any,
    out: str | None,
    form: str | None,
    running: dict[str, Any],
    **asked: Any,
) -> None:
    """Predict each row of DATA, or of the fit's own data.

    The result has one row for each input row, in order, empty where a predictor is missing.
    Standard error says how many were scored, and why others were not. If none was, the command fails.
    With --out, --format json prints those counts. A DATA of - is standard input.

    \b
      bigreg predict fare.bigreg new.csv --interval prediction --keep id -o scored.parquet
    """
    reports: list[bigreg.ScoringReport] = []

    def check(report: "bigreg.ScoringReport") -> None:
        report.require_scored(data.name if data else "the fit's data")
        reports.append(report)

    as_json = bool(out) and form == "json"
    predicted = bigreg.load(model_file).predict
    write_rows(predicted, out, None if as_json else form, data=data, report=check, **asked, **running)
    say(str(reports[0]))
    if as_json:
        click.echo(json.dumps({"scoring": asdict(reports[0])}, indent=2))


def validation_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options of a command that sets predictions against observations."""
    for option in (
        unseen_levels,
        click.option("--by", multiple=True, metavar="COLUMN", help="A row for each value. Repeatable."),
        click.option("--subset", metavar="EXPR", help="An R condition on the rows, such as 'year > 2020'."),
        click.option("--weights", metavar="EXPR", help="A column of weights, or an R expression."),
    ):
        command = option(command)
    return command


@click.command()
@model_argument
@validation_options
@formatted
@piped_data
@running
def accuracy(model_file: str, data: Any, form: str, running: dict[str, Any], **asked: Any) -> None:
    """Measure prediction errors on DATA, or on the fit's own."""
    show(bigreg.load(model_file).accuracy(data, **asked, **running), form)


@click.command()
@model_argument
@click.option("--bins", default=10, show_default=True, help="The number of bins of equal weight.")
@click.option("--plot", metavar="FILE", callback=writable, help="A PNG, SVG or PDF file to draw it in.")
@validation_options
@formatted
@piped_data
@running
def calibration(
    model_file: str, data: Any, plot: str | None, form: str, running: dict[str, Any], **asked: Any
) -> None:
    """Set predicted against observed, on DATA or on the fit's own."""
    table = bigreg.load(model_file).calibration(data, **asked, **running)
    if plot:
        table.plot(plot)
    show(table, form)


@click.command()
@model_argument
@click.option("--effect", metavar="NAME", help="List only this effect.")
@formatted
def effects(model_file: str, effect: str | None, form: str) -> None:
    """List a saved model's absorbed effects, level by level.

    \b
      bigreg fit "wage ~ age | worker + firm" panel/ -o wage.bigreg
      bigreg effects wage.bigreg --effect firm --format csv
    """
    show(bigreg.load(model_file).effects(effect), form)
