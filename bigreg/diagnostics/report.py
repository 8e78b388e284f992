"""A model's report: its summary, checks and plots, as one web page."""

from typing import Any, Unpack

from bigreg.diagnostics.diagnosis import diagnosis
from bigreg.diagnostics.plots.figures import NothingToPlot, Pictures
from bigreg.engine import Options, Runner, together
from bigreg.inference.coefficients import Covariance
from bigreg.inference.collinearity import condition_indices, variance_inflation
from bigreg.model.fitted import Fitted, covariance_program, own_rows
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
)
from bigreg.model.public import public
from bigreg.output import report as page_parts
from bigreg.output.report import Section
from bigreg.output.table import Table
from bigreg.scoring.measures import Question
from bigreg.selection.anova import terms_without_refits
from bigreg.storage import PathLike, atomic_path
from bigreg.tables.coefficients import summary_of

_CAPTIONS = {
    "diagnostics": "The residuals should lie in a level band of even width, and on the line of the Q-Q plot.",
    "observed": "Good predictions lie along the dashed line.",
    "partial_residuals": "Each predictor's effect, plus the residuals. Where the trend leaves the model's "
    "line, the term needs another form.",
    "added_variable": "What each column adds to the others. The dashed slope is its coefficient, and rows "
    "far to the left or right bear on it most.",
    "coefficients": "Each estimate is in the units of its own column.",
    "correlations": "Of the response and the columns of the model.",
}
_JUDGED = "Findings are judged by the size of the effect, since with many rows every p-value is tiny."
_INDICES = 5


@public(COEFFICIENTS, COVARIANCE)
def report(model: Fitted, path: PathLike, *, data: Any = None, **options: Unpack[Options]) -> None:
    """Write one self-contained web page: the summary, tests of terms, collinearity, `diagnose` and the plots.

    They share the passes of `residual_quantiles`, with a second for the plots above 5,000 rows.
    """
    with own_rows(model, options, data) as runner:
        model.rows.protect(path, runner.source)
        with atomic_path(path, "page") as temporary:
            covariance = runner.run(covariance_program(model, runner))
            page = runner.run(model.estimate.asking(_page(model, covariance, runner), runner))
            temporary.write_text(page, encoding="utf-8")


def _page(model: Fitted, covariance: Covariance, runner: Runner) -> Question[str]:
    estimate, fit = model.estimate, model.estimate.fit
    pictures = Pictures(estimate, covariance, runner)
    found, *drawn = yield from together(
        diagnosis(estimate, runner.source), *(_drawn(pictures, kind) for kind in _CAPTIONS)
    )
    plots = dict(zip(_CAPTIONS, drawn, strict=True))
    if found.boxcox:
        caption = "The most likely power of the response. The power 1 leaves it as it is, and 0 is its log."
        plots["observed"].append(page_parts.picture(found.boxcox.plot().png(), caption))

    def shown(*results: Any) -> list[str]:
        return [page_parts.table(result._repr_html_()) for result in results]

    collinearity = []
    if fit.solution.rank - fit.coding.intercept > 1:
        indices = condition_indices(fit, center=True)
        largest = {name: indices[name][::-1][:_INDICES] for name in ("eigenvalue", "condition_index")}
        collinearity = shown(
            Table(variance_inflation(fit), "Variance inflation factors"),
            Table(largest, "The largest condition indices, with the columns centred"),
        )
    summary = summary_of(model, covariance, found.residual_quantiles)
    tests = terms_without_refits(estimate, covariance)
    checks, rows = found.html_tables()
    sections = [
        Section("What stands out", [page_parts.bullets(found.findings), page_parts.note(_JUDGED)]),
        Section("Summary", [*shown(summary), *plots["coefficients"]]),
        Section("Analysis of variance" if "sum_sq" in tests else "Tests of terms", shown(tests)),
        Section("Collinearity", [*collinearity, *plots["correlations"]]),
        Section("Checks", [page_parts.table(checks), *plots["diagnostics"], *plots["observed"]]),
        Section("Influential rows", [page_parts.table(rows)] if rows else []),
        Section("Terms", [*plots["partial_residuals"], *plots["added_variable"]]),
    ]
    return page_parts.page(
        model.spec.formula.text, f"{fit.counts.nobs:,} rows of {model.rows.name}", sections
    )


def _drawn(pictures: Pictures, kind: str) -> Question[list[str]]:
    try:
        figure = yield from pictures.draw(kind)
    except NothingToPlot:
        return []
    return [page_parts.picture(figure.png(), _CAPTIONS[kind])]
