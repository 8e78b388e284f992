"""What goes into a linear model's report."""

from typing import TYPE_CHECKING, Any, cast

from bigreg.inference.collinearity import condition_indices, variance_inflation
from bigreg.models.diagnosis import diagnosis
from bigreg.models.pictures import NothingToPlot, Pictures
from bigreg.output import report
from bigreg.output.report import Section
from bigreg.output.table import Table
from bigreg.passes.questions import Question, together

if TYPE_CHECKING:
    from bigreg.models.linear import LinearModel
    from bigreg.models.row_methods import RowMethods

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


def report_page(model: "RowMethods", data: Any) -> Question[str]:
    fit, covariance = model._fit, model._covariance()
    pictures = Pictures(model, covariance, data=data)
    found, *drawn = yield from together(
        diagnosis(model, data), *(_drawn(pictures, kind) for kind in _CAPTIONS)
    )
    plots = dict(zip(_CAPTIONS, drawn, strict=True))
    if found.boxcox:
        caption = "The most likely power of the response. The power 1 leaves it as it is, and 0 is its log."
        plots["observed"].append(report.picture(found.boxcox.plot().png(), caption))

    def shown(*results: Any) -> list[str]:
        return [report.table(result._repr_html_()) for result in results]

    collinearity = []
    if fit.solution.rank - fit.coding.intercept > 1:
        indices = condition_indices(fit, center=True)
        largest = {name: indices[name][::-1][:_INDICES] for name in ("eigenvalue", "condition_index")}
        collinearity = shown(
            Table(variance_inflation(fit), "Variance inflation factors"),
            Table(largest, "The largest condition indices, with the columns centred"),
        )
    summary = model._summary(covariance, found.residual_quantiles)
    anova = shown(cast("LinearModel", model).anova())
    if covariance.kind:
        anova.append(report.note("These F tests assume classical errors, unlike the summary."))
    checks, rows = map(report.table, found.html_tables())
    sections = [
        Section("What stands out", [report.bullets(found.findings), report.note(_JUDGED)]),
        Section("Summary", [*shown(summary), *plots["coefficients"]]),
        Section("Analysis of variance", anova),
        Section("Collinearity", [*collinearity, *plots["correlations"]]),
        Section("Checks", [checks, *plots["diagnostics"], *plots["observed"]]),
        Section("Influential rows", [rows]),
        Section("Terms", [*plots["partial_residuals"], *plots["added_variable"]]),
    ]
    return report.page(model.formula, f"{fit.counts.nobs:,} rows of {model.provenance.name}", sections)


def _drawn(pictures: Pictures, kind: str) -> Question[list[str]]:
    try:
        figure = yield from getattr(pictures, kind)()
    except NothingToPlot:
        return []
    return [report.picture(figure.png(), _CAPTIONS[kind])]
