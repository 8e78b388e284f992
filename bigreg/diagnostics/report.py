"""A model's report: its rows, accuracy, findings, effects and checks, as one web page."""

from contextlib import suppress
from functools import partial
from typing import Any, Unpack

from bigreg.design.spec import Spec
from bigreg.diagnostics import overview
from bigreg.diagnostics.diagnosis import diagnosis
from bigreg.diagnostics.generalised import is_discrete
from bigreg.diagnostics.plots.figures import NothingToPlot, Pictures, held_out_figure
from bigreg.engine import Options, Runner, known, together
from bigreg.errors import DataError
from bigreg.inference.coefficients import Covariance
from bigreg.inference.collinearity import condition_indices, variance_inflation
from bigreg.interpretation.averages import AskedRows
from bigreg.interpretation.events import event_terms
from bigreg.model.estimate import Estimate
from bigreg.model.fitted import Fitted, covariance_program, own_rows
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    SMOOTHS,
)
from bigreg.model.public import public
from bigreg.output import report as page_parts
from bigreg.output.report import Section
from bigreg.prediction.accuracy import measures
from bigreg.prediction.new_data import ask_held_out
from bigreg.prediction.outcomes import Observer
from bigreg.scoring.measures import Question
from bigreg.selection.anova import terms_without_refits
from bigreg.sources import open_source
from bigreg.storage import PathLike, atomic_path
from bigreg.tables.coefficients import summary_of

_CAPTIONS = {
    "diagnostics": "The residuals should lie in a level band of even width, and on the line of the Q-Q plot.",
    "observed": "Good predictions lie along the dashed line.",
    "partial_residuals": "Each predictor's effect, plus the residuals. Where the trend leaves the model's "
    "line, the term needs another form.",
    "added_variable": "What each column adds to the others. The dashed slope is its coefficient, and rows "
    "far to the left or right bear on it most.",
    "events": "The coefficients of i(). Each is a difference from the reference, if there is one.",
    "correlations": "Of the response and the columns of the model.",
}
_BINNED = "Points are the means of bins of rows. Where there is a band, it should hold about 19 in 20."
_OWN_ROWS = "These are the rows that it was fitted to. New rows are usually predicted less well."
_JUDGED = "Findings are judged by the size of the effect, since with many rows every p-value is tiny."
_VIF = {"df": "Columns", "vif": "Variance inflation", "se_inflation": "Errors widen by"}
_INDICES = 5


@public(COEFFICIENTS, COVARIANCE)
def report(
    model: Fitted, path: PathLike, *, test: Any = None, data: Any = None, **options: Unpack[Options]
) -> None:
    """Write one self-contained web page: the rows used, the accuracy, the findings and the effects.

    The summary, tests of terms, collinearity, checks and plots follow. They share the passes of
    `residual_quantiles`, and take at least two. The accuracy is also measured on the rows `test`, if given.
    """
    estimate, test = model.estimate, None if test is None else open_source(test)
    with own_rows(model, options, data) as runner:
        for source in (runner.source, test):
            model.rows.protect(path, source)
        with atomic_path(path, "page") as temporary:
            runner.keep(model.spec.columns)
            covariance = runner.run(covariance_program(model, runner))
            tested = None if test is None else ask_held_out(model, partial(_tested, estimate), test, options)
            checked, effects = _checked_with_effects(model, covariance, runner)
            temporary.write_text(_page(model, covariance, checked, effects, tested), encoding="utf-8")


def _checked_with_effects(model: Fitted, covariance: Covariance, runner: Runner) -> list[Any]:
    """Effects set rows to values that a formula such as log(x - z) may not allow. Then fewer are shown."""
    estimate, rows = model.estimate, AskedRows(model, runner)

    def run(effects: Question[list[str]]) -> list[Any]:
        both = together(_checked(estimate, covariance, runner), rows.asking(effects))
        return runner.run(estimate.asking(both, runner))

    for curves in (True, False):
        with suppress(DataError):
            return run(overview.effects(rows, covariance, curves))
    return run(known([]))


def _accuracy(estimate: Estimate, spec: Spec) -> Question[Any]:
    observer = Observer.like_fit(spec, estimate.scorer().family)
    return observer.observing(measures(observer, bool(spec.formula.offsets)))


def _tested(estimate: Estimate, spec: Spec, runner: Runner) -> Question[Any]:
    """The name of the test rows, their accuracy, and their plot."""
    found, figure = yield from together(_accuracy(estimate, spec), held_out_figure(estimate, spec, runner))
    return runner.source.name + ", unweighted" * (estimate.spec.weighted > spec.weighted), found, figure.png()


def _checked(estimate: Estimate, covariance: Covariance, runner: Runner) -> Question[Any]:
    """The diagnosis, the accuracy, and a list of at most one picture for each kind of plot."""
    pictures = Pictures(estimate, covariance, runner)
    skipped = ["partial_residuals", "added_variable"] * is_discrete(estimate.scorer().family)
    skipped += ["correlations", "added_variable"] * (SMOOTHS in estimate.parts)  # A basis says nothing.
    skipped += ["events"] * (not event_terms(estimate))
    found, accuracy, *drawn = yield from together(
        diagnosis(estimate, runner.source, bool(covariance.kind)),
        _accuracy(estimate, estimate.spec),
        *(known([]) if kind in skipped else _drawn(pictures, kind) for kind in _CAPTIONS),
    )
    return found, accuracy, dict(zip(_CAPTIONS, drawn, strict=True))


def _page(model: Fitted, covariance: Covariance, checked: Any, effects: list[str], tested: Any) -> str:
    estimate, fit, (found, accuracy, drawn) = model.estimate, model.estimate.fit, checked
    captions = _CAPTIONS | ({"diagnostics": _BINNED} if is_discrete(estimate.scorer().family) else {})
    plots = {kind: [page_parts.picture(png, captions[kind]) for png in own] for kind, own in drawn.items()}
    if found.boxcox:
        caption = "The most likely power of the response. The power 1 leaves it as it is, and 0 is its log."
        plots["diagnostics"].append(
            page_parts.beside([page_parts.picture(found.boxcox.plot().png(), caption)])
        )
    measured, about, observed = {"Fit's rows": accuracy}, _OWN_ROWS, drawn["observed"][0]
    if tested:
        name, measured["Test rows"], observed = tested
        about = f"The test rows, which the plot shows, are {name}."

    def shown(*results: Any) -> list[str]:
        return [page_parts.table(result._repr_html_()) for result in results]

    collinearity = []
    if fit.solution.rank - fit.coding.intercept > 1:
        indices = condition_indices(fit, center=True)
        largest = ", ".join(f"{index:,.1f}" for index in indices["condition_index"][::-1][:_INDICES])
        found_vif = variance_inflation(fit)
        collinearity = [
            overview.brief_table(found_vif["term"], {title: found_vif[name] for name, title in _VIF.items()}),
            page_parts.note(f"The largest condition indices, with the columns centred: {largest}."),
        ]
    summary = summary_of(model, covariance, found.residual_quantiles)
    tests = terms_without_refits(estimate, covariance)
    checks, rows = found.html_tables()
    scores = overview.accuracy_table(measured) + page_parts.note(about)
    picture = page_parts.picture(observed, _CAPTIONS["observed"])
    sections = [
        Section("How well it predicts", [page_parts.beside([scores, picture])]),
        Section("What stands out", [page_parts.bullets(found.findings), page_parts.note(_JUDGED)]),
        Section("Effects", [*plots["events"], *effects]),
        Section("Summary", shown(summary)),
        Section("Analysis of variance" if "sum_sq" in tests else "Tests of terms", shown(tests)),
        Section("Collinearity", [*collinearity, *plots["correlations"]]),
        Section("Checks", [page_parts.table(checks), *plots["diagnostics"]]),
        Section("Influential rows", [page_parts.table(rows)] if rows else []),
        Section("Terms", [*plots["partial_residuals"], *plots["added_variable"]]),
    ]
    lead = overview.facts(model, int(accuracy["nobs"][0] + accuracy["n_left_out"][0]), summary.notes)
    return page_parts.page(model.spec.formula.text, lead, sections)


def _drawn(pictures: Pictures, kind: str) -> Question[list[bytes]]:
    try:
        figure = yield from pictures.draw(kind)
    except NothingToPlot:
        return []
    return [figure.png()]
