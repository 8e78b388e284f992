"""The commands that say what a saved model means."""

from typing import Any

import click

import bigreg
from bigreg.cli.model_options import covariance
from bigreg.cli.options import (
    FORMS,
    bundle,
    formatted,
    model_argument,
    models_argument,
    moved_data,
    optional_data,
    pairs,
    running,
    show,
    writable,
)
from bigreg.cli.results import unseen_levels

_level = click.option("--level", default=0.95, show_default=True, help="The intervals' level.")
_averaging = bundle(
    "averaging",
    click.option("--term", "terms", multiple=True, metavar="COLUMN", help="Vary this predictor. Repeatable."),
    click.option("--by", multiple=True, metavar="COLUMN", help="Average within its groups. Repeatable."),
    click.option("--scale", type=click.Choice(["response", "link"]), help="For a glm. By default, response."),
    _level,
    unseen_levels,
)


@click.command()
@model_argument
@_averaging
@formatted
@optional_data
@running
def marginal_effects(
    model_file: str, data: Any, form: str, averaging: dict[str, Any], running: dict[str, Any]
) -> None:
    """Print average marginal effects, over DATA or the fit's own rows.

    \b
      bigreg marginal-effects fare.bigreg --term km --by borough
    """
    show(bigreg.load(model_file).marginal_effects(data, **averaging, **running), form)


@click.command()
@model_argument
@click.option(
    "--at", multiple=True, metavar="COLUMN=A,B", callback=pairs, help="Set it to these. Repeatable."
)
@click.option("--pairwise", is_flag=True, help="Print the differences between the first column's values.")
@click.option("--plot", metavar="FILE", callback=writable, help="Also draw them, to PNG, SVG or PDF.")
@_averaging
@formatted
@optional_data
@running
def margins(model_file: str, data: Any, form: str, averaging: dict[str, Any], **given: Any) -> None:
    """Print average predictions, with every row set to some values.

    \b
      bigreg margins fare.bigreg --term borough --at km=1,5,10 --plot fares.png
    """
    model, at = bigreg.load(model_file), {name: text.split(",") for name, text in (given["at"] or {}).items()}
    table = model.margins(*averaging.pop("terms", ()), at=at, data=data, **averaging, **given["running"])
    if given["plot"]:
        table.plot(given["plot"])
    show(table.pairwise() if given["pairwise"] else table, form)


@click.command()
@model_argument
@click.argument("contrasts", metavar="COMBINATION...", nargs=-1, required=True)
@click.option("--exponentiate", is_flag=True, help="Give estimates and limits as ratios.")
@_level
@covariance
@formatted
@moved_data
@running
def contrast(model_file: str, contrasts: tuple[str, ...], form: str, **given: Any) -> None:
    """Estimate linear combinations of the coefficients.

    \b
      bigreg contrast fare.bigreg "boroughwest - boroughnorth"
    """
    options = given.pop("covariance") | given.pop("running")
    show(bigreg.load(model_file).contrast(*contrasts, **given, **options), form)


@click.command()
@models_argument
@click.option("--name", "names", multiple=True, help="Head a column; once for each model.")
@click.option("--label", multiple=True, metavar="TERM=TEXT", callback=pairs, help="Rename it. Repeatable.")
@click.option(
    "--term", "terms", multiple=True, metavar="TERM", help="Show only this coefficient. Repeatable."
)
@click.option("--digits", default=4, show_default=True, help="The significant digits.")
@click.option("--stars/--no-stars", default=True, help="Mark small p-values, as by default.")
@click.option(
    "--format",
    "form",
    type=click.Choice([*FORMS.choices, "html", "markdown", "latex"]),
    default="text",
    help="How to print it.",
)
@covariance
@running
def compare(
    model_files: tuple[str, ...], names: tuple[str, ...], label: Any, form: str, **given: Any
) -> None:
    """Print saved models side by side.

    \b
      bigreg compare plain.bigreg panel.bigreg --format latex > table.tex
    """
    options = given.pop("covariance") | given.pop("running") | {"terms": given.pop("terms") or None}
    table = bigreg.compare(
        *map(bigreg.load, model_files), names=names or None, labels=label, **given, **options
    )
    if markup := {"html": table.to_html, "markdown": table.to_markdown, "latex": table.to_latex}.get(form):
        click.echo(markup().encode())
    else:
        show(table, form, statistics=table.statistics)
