"""The commands that ask a saved model."""

import sys
from typing import Any

import click

import bigreg
from bigreg.cli.options import formatted, method, model_argument, reading, running, show, source, writable


@click.command()
@model_argument
@formatted
def summary(model_file: str, form: str) -> None:
    """Print a saved model's summary, as R does."""
    model = bigreg.load(model_file)
    show(method(model, "summary")(), form, run=getattr(model, "run", None))


@click.command()
@model_argument
@click.argument("paths", metavar="[DATA]...", nargs=-1)
@click.option("-o", "--out", metavar="FILE", callback=writable, help="A Parquet or CSV file to write.")
@click.option(
    "--format", "form", type=click.Choice(["text", "json", "csv"]), help="Without --out. By default, CSV."
)
@click.option("--interval", type=click.Choice(["confidence", "prediction"]), help="Add lower and upper.")
@click.option("--level", default=0.95, show_default=True, help="The interval's level.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Pass this column through. Repeatable.")
@click.option(
    "--unseen",
    type=click.Choice(["error", "null"]),
    default="error",
    show_default=True,
    help="What a level that the fit never met gives.",
)
@reading
@running
def predict(
    model_file: str,
    paths: tuple[str, ...],
    out: str | None,
    form: str | None,
    reading: dict[str, Any],
    running: dict[str, Any],
    **asked: Any,
) -> None:
    """Predict each row of DATA, or of the fit's own data.

    The result has one row for each input row, in order, empty where a predictor is missing.

    \b
      bigreg predict fare.bigreg new.csv --interval prediction --keep id -o scored.parquet
    """
    if out and form:
        raise click.UsageError("--format is for standard output; the name given to --out decides its format.")
    target = out or (None if form == "text" else bigreg.RowStream(sys.stdout.buffer, form or "csv"))
    rows = bigreg.load(model_file).predict(source(paths, reading), out=target, **asked, **running)
    if rows is not None:
        show(rows, "text")
