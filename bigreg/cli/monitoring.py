"""The commands that describe data, compare it with a fit's, and hand a model to a database."""

import json
from typing import Any

import click

import bigreg
from bigreg.cli.options import formatted, model_argument, new_data, running, show, writable
from bigreg.sanitize import visible_lines

DRIFTED = 3


@click.command()
@click.option("--column", "columns", multiple=True, help="Only this column. Repeatable.")
@click.option("--plot", metavar="FILE", callback=writable, help="A PNG, SVG or PDF file to draw them in.")
@formatted
@new_data
@running
def describe(
    data: Any, columns: tuple[str, ...], plot: str | None, form: str, running: dict[str, Any]
) -> None:
    """Summarise each column: missing values, quartiles and levels."""
    found = bigreg.describe(data, columns or None, **running)
    if plot:
        found.plot(plot, **running)
    show(found, form, n_rows=found.rows)


@click.command()
@model_argument
@click.option("--subset", metavar="EXPR", help="An R condition on the rows, such as 'fare > 0'.")
@click.option("--fail", is_flag=True, help=f"Exit with status {DRIFTED} if a column has drifted.")
@formatted
@new_data
@running
def drift(
    model_file: str, data: Any, subset: str | None, fail: bool, form: str, running: dict[str, Any]
) -> None:
    """Say which columns of DATA differ from what the fit saw."""
    found = bigreg.load(model_file).drift(data, subset=subset, **running)
    show(found, form, drifted=any(found["drifted"]))
    if fail and any(found["drifted"]):
        raise click.exceptions.Exit(DRIFTED)


@click.command("to-sql")
@model_argument
@click.option("--dialect", default="duckdb", show_default=True, help="duckdb, postgresql or sqlite.")
@click.option("--scale", type=click.Choice(["response", "link"]), default="response", help="For a glm.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="Of the output.")
def to_sql(model_file: str, dialect: str, scale: str, form: str) -> None:
    """Print the prediction as one SQL expression."""
    sql = bigreg.load(model_file).to_sql(dialect, scale=scale)
    text = json.dumps({"dialect": dialect, "sql": sql}) if form == "json" else visible_lines(sql)
    click.echo(text.encode())
