"""All the checks that a model has the parts for, from shared passes."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bigreg.diagnostics import residuals
from bigreg.diagnostics.added_columns import curvature
from bigreg.diagnostics.boxcox import BoxCox, profile
from bigreg.diagnostics.durbin_watson import serial_correlation
from bigreg.diagnostics.findings import Checks, findings
from bigreg.diagnostics.generalised import glm_checks
from bigreg.diagnostics.top_rows import most_influential, places
from bigreg.engine import together
from bigreg.errors import ModelError
from bigreg.inference.collinearity import variance_inflation
from bigreg.inference.distributions import t_p_value
from bigreg.inference.fit import Columns, Fit
from bigreg.model.estimate import Estimate
from bigreg.model.parts import (
    DEVIANCE,
    INFLUENCE,
    LEAST_SQUARES,
    LEVERAGE,
    MOMENTS,
    RESIDUALS,
    SMOOTHS,
)
from bigreg.output import numbers
from bigreg.output.summary import QUANTILE_NAMES
from bigreg.output.table import Table
from bigreg.output.text import Grid, paragraphs, visible
from bigreg.scoring.measures import Question
from bigreg.scoring.residuals import quantiles_of_residuals
from bigreg.scoring.scorer import Scorer
from bigreg.sources import Source

_TOP_ROWS = 5
_POWERS = [quarter / 4 for quarter in range(-8, 9)]
_COLUMNS = ("check", "measure", "effect", "test", "statistic", "p_value")


class Diagnosis(Table):
    """A row for each check: the size of its `effect`, and its test if it has one.

    `findings` says in words what stands out. `influential` has the rows of the largest Cook's distance,
    `residual_quantiles` the extremes and quartiles, and `boxcox` the curve, if the response is positive.
    """

    def __init__(self, found: Checks, quartiles: Sequence[float], boxcox: BoxCox | None) -> None:
        rows = list(_rows(found))
        super().__init__(
            {name: [row[place] for row in rows] for place, name in enumerate(_COLUMNS)}, "Checks:"
        )
        self.findings, self.boxcox = findings(found), boxcox
        self.residual_quantiles = tuple(quartiles)
        self.influential = Table(found.influential or {})

    def __repr__(self) -> str:
        quartiles = Grid([""], list(zip(QUANTILE_NAMES, _brief(self.residual_quantiles), strict=True)))
        blocks = [["Residuals:", *quartiles.lines()], [super().__repr__()]]
        if len(self.influential):
            blocks.append(["Most influential rows:", *self._influential_grid().lines()])
        blocks.append(["What stands out:", *(_bullet(finding) for finding in self.findings)])
        return "\n\n".join("\n".join(block) for block in blocks)

    def _repr_html_(self) -> str:
        return f"<div>{paragraphs(self.findings)}{''.join(self.html_tables())}</div>"

    def html_tables(self) -> tuple[str, str]:
        """The checks, and the influential rows."""
        return self._layout()[0].html(), self._influential_grid().html() if len(self.influential) else ""

    def _layout(self) -> tuple[Grid, str]:
        # The rows are unlike one another, so each number is formatted alone, and none gets a star.
        p_values = [numbers.format_p_values([p], 2)[0] or "" for p in self["p_value"]]
        names = [f"{check}: {measure}" for check, measure in zip(self["check"], self["measure"], strict=True)]
        columns = [
            ["Effect", *_brief(self["effect"])],
            ["Test", *(test or "" for test in self["test"])],
            ["Statistic", *_brief(self["statistic"])],
            ["p-value", *p_values],
        ]
        return Grid(names, columns), ""

    def _influential_grid(self) -> Grid:
        rows, shown = self.influential, ("fitted", "resid", "hat", "student_resid", "cooks_d")
        return Grid(rows["place"], [[name, *_brief(rows[name])] for name in shown])


def diagnosis(estimate: Estimate, source: Source, robust: bool) -> Question[Diagnosis]:
    """The checks for which the estimate has the parts. `robust` says that its errors are."""
    fit, parts = estimate.fit, estimate.parts
    if fit.df_residual < 2:
        raise ModelError("The checks need at least two residual degrees of freedom; use fewer terms.")
    if LEAST_SQUARES in parts and np.sqrt(fit.solution.rss) <= fit.residual_rounding:
        raise ModelError("The fit is perfect: its residuals are only rounding, so there is nothing to check.")
    asked: dict[str, Question[Any]] = {"quartiles": quantiles_of_residuals()}
    if RESIDUALS in parts:
        asked["shape"] = residuals.jarque_bera(estimate.scale)
    if LEAST_SQUARES in parts:
        asked["variance"] = residuals.breusch_pagan(estimate, within=True)
    if {LEAST_SQUARES, LEVERAGE} <= parts:
        asked["optimism"] = _optimism(estimate)
    if {LEAST_SQUARES, MOMENTS} <= parts:
        scorer = estimate.row_scorer()
        asked |= {
            "curve": _largest_curve(fit, scorer),
            "serial": serial_correlation(fit, scorer, "two.sided"),
        }
        if not estimate.spec.formula.offsets:
            asked["boxcox"] = profile(estimate, _POWERS)
    if DEVIANCE in parts:
        asked["glm"] = glm_checks(estimate)
    if SMOOTHS in parts:
        asked["basis"] = estimate.tightest_basis()
    if INFLUENCE in parts:
        asked["influential"] = _placed(estimate, _TOP_ROWS, "cooks_d", source)
        asked["lever"] = _top_row(estimate, "hat", source)
    if {INFLUENCE, RESIDUALS} <= parts:
        asked["outlier"] = _outlier(estimate, source)
    found = dict(zip(asked, (yield from together(*asked.values())), strict=True))
    quartiles, boxcox = found.pop("quartiles"), found.pop("boxcox", None)
    found |= found.pop("glm", {})
    power = None if boxcox is None else _power(boxcox, fit.counts.nobs)
    found |= {
        "separated": [f"{term} = {level}" for term, level, _ in estimate.separated()],
        "infinite": fit.infinite,
    }
    checks = Checks(fit.counts.nobs, variance_inflation(fit), fit.aliased, robust, power=power, **found)
    return Diagnosis(checks, quartiles, boxcox)


def _optimism(estimate: Estimate) -> Question[float]:
    left_out = yield from residuals.leave_one_out(estimate)
    return float(np.sqrt(left_out["press"] / estimate.fit.solution.rss))


def _largest_curve(fit: Fit, scorer: Scorer) -> Question[dict[str, Any]]:
    curves = yield from curvature(fit, scorer)
    return _row(curves, int(np.nan_to_num(curves["share"], nan=-1).argmax()))


def _placed(estimate: Estimate, count: int, measure: str, source: Source) -> Question[Columns]:
    rows = yield from most_influential(estimate, count, measure, source)
    return rows | {"place": places(rows, source)}


def _top_row(estimate: Estimate, measure: str, source: Source) -> Question[dict[str, Any] | None]:
    rows = yield from _placed(estimate, 1, measure, source)
    return _row(rows, 0) if rows["place"] else None


def _outlier(estimate: Estimate, source: Source) -> Question[dict[str, Any] | None]:
    """The largest studentised residual, with Bonferroni's p-value."""
    row, fit = (yield from _top_row(estimate, "student_resid", source)), estimate.fit
    return row and row | {
        "p_value": min(fit.counts.nobs * t_p_value(row["student_resid"], fit.df_residual - 1), 1)
    }


def _power(boxcox: BoxCox, rows: int) -> dict[str, float]:
    gain = 2 * (boxcox.highest - boxcox["log_lik"][_POWERS.index(1)])
    p_value = float(t_p_value(np.sqrt(max(gain, 0)), np.inf))
    return {"best": boxcox.best, "statistic": gain, "p_value": p_value, "share": -np.expm1(-gain / rows)}


def _row(columns: Columns, number: int) -> dict[str, Any]:
    return {name: values[number] for name, values in columns.items()}


def _rows(found: Checks) -> Iterator[tuple[Any, ...]]:
    def tested(result: dict[str, Any], effect: str, test: str) -> tuple[Any, ...]:
        return result[effect], test, result.get("statistic"), result["p_value"]

    untested = (None, None, None)
    if found.curve:
        yield "Curvature", "largest R-squared", *tested(found.curve, "share", "added square")
    if found.bend:
        yield "Curvature", "largest gain", *tested(found.bend, "share", "added square")
    if found.link:
        yield "Link", "gain", *tested(found.link, "share", "Pregibon")
    if found.calibration:
        yield "Calibration", "gap / spread", *tested(found.calibration, "share", "Hosmer-Lemeshow")
    if found.dispersion:
        yield "Overdispersion", "Pearson ratio", *tested(found.dispersion, "ratio", "z")
    if found.zeros:
        yield "Excess zeros", "share of rows", *tested(found.zeros, "excess", "z")
    if found.basis:
        yield "Too few knots", "largest R-squared", *tested(found.basis, "share", "binned residuals")
    if found.variance:
        yield "Unequal variance", "R-squared", *tested(found.variance, "r_squared", "Breusch-Pagan")
    if found.serial:
        yield "Serial correlation", "lag 1", *tested(found.serial, "autocorrelation", "Durbin-Watson")
    if found.shape:
        yield "Normality", "skewness", *tested(found.shape, "skewness", "Jarque-Bera")
        yield "Normality", "excess kurtosis", found.shape["excess_kurtosis"], *untested
    if found.outlier:
        yield "Outlier", "studentised residual", *tested(found.outlier, "student_resid", "Bonferroni")
    if found.influential and found.influential["place"]:
        yield "Influence", "Cook's distance", found.influential["cooks_d"][0], *untested
    if found.lever:
        yield "Leverage", "largest", found.lever["hat"], *untested
    if found.optimism is not None:
        yield "Overfit", "left-out RMSE / fit's", found.optimism, *untested
    if found.power:
        yield "Response", "best power", *tested(found.power, "best", "Box-Cox")
    if found.curve is None and len(inflations := found.inflation["vif"]):
        yield "Collinearity", "largest VIF", inflations.max(), *untested


def _brief(values: Sequence[float | None]) -> list[str]:
    return ["" if value is None else f"{value:.4g}" for value in values]


def _bullet(text: str) -> str:
    return textwrap.fill(
        visible(text), 79, initial_indent="- ", subsequent_indent="  ", break_long_words=False
    )
