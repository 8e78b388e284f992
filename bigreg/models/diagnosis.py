"""All the checks of a linear model, from shared passes."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bigreg.errors import ModelError
from bigreg.inference.collinearity import variance_inflation
from bigreg.inference.distributions import t_p_value
from bigreg.inference.fit import Columns
from bigreg.models.boxcox import BoxCox
from bigreg.output import numbers
from bigreg.output.findings import Checks, findings
from bigreg.output.summary import QUANTILE_NAMES
from bigreg.output.table import Table
from bigreg.output.text import Grid, paragraphs, visible
from bigreg.passes import checks
from bigreg.passes.added import curvature
from bigreg.passes.questions import Question, known, together
from bigreg.passes.serial import durbin_watson

if TYPE_CHECKING:
    from bigreg.models.row_methods import RowMethods

_TOP_ROWS = 5
_POWERS = [quarter / 4 for quarter in range(-8, 9)]
_COLUMNS = ("check", "measure", "effect", "test", "statistic", "p_value")


class Diagnosis(Table):
    """A row for each check: the size of its `effect`, and its test if it has one.

    `findings` says in words what stands out. `influential` has the rows of the largest Cook's distance,
    `residual_quantiles` the extremes and quartiles, and `boxcox` the curve, if the response is positive.
    """

    def __init__(self, found: Checks, quartiles: Sequence[float], boxcox: BoxCox | None) -> None:
        super().__init__(dict(zip(_COLUMNS, zip(*_rows(found), strict=True), strict=True)), "Checks:")
        self.findings, self.boxcox = findings(found), boxcox
        self.residual_quantiles = tuple(quartiles)
        self.influential = Table(found.influential)

    def __repr__(self) -> str:
        quartiles, rows = self._other_grids()
        blocks = [
            ["Residuals:", *quartiles.lines()],
            [super().__repr__()],
            ["Most influential rows:", *rows.lines()],
            ["What stands out:", *(_bullet(finding) for finding in self.findings)],
        ]
        return "\n\n".join("\n".join(block) for block in blocks)

    def _repr_html_(self) -> str:
        return f"<div>{paragraphs(self.findings)}{''.join(self.html_tables())}</div>"

    def html_tables(self) -> tuple[str, str]:
        """The checks, and the influential rows."""
        return self._layout()[0].html(), self._other_grids()[1].html()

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

    def _other_grids(self) -> tuple[Grid, Grid]:
        rows = self.influential
        shown = ("fitted", "resid", "hat", "student_resid", "cooks_d")
        return (
            Grid([""], list(zip(QUANTILE_NAMES, _brief(self.residual_quantiles), strict=True))),
            Grid(rows["place"], [[name, *_brief(rows[name])] for name in shown]),
        )


def diagnosis(model: "RowMethods", data: Any) -> Question[Diagnosis]:
    fit, scorer = model._fit, model._row_scorer()
    if fit.df_residual < 2:
        raise ModelError("The checks need at least two residual degrees of freedom; use fewer terms.")
    if np.sqrt(fit.solution.rss) <= fit.residual_rounding:
        raise ModelError("The fit is perfect: its residuals are only rounding, so there is nothing to check.")
    quartiles, boxcox, *answers = yield from together(
        checks.residual_quantiles(),
        known(None) if model.spec.formula.offsets else model._boxcox(_POWERS),
        curvature(fit, scorer),
        checks.breusch_pagan(fit, scorer, model.contrasts),
        durbin_watson(fit, scorer, "two.sided"),
        checks.jarque_bera(fit),
        checks.leave_one_out(fit),
        model._top_rows(_TOP_ROWS, "cooks_d", data),
        model._top_rows(1, "student_resid", data),
        model._top_rows(1, "hat", data),
    )
    curves, variance, serial, shape, left_out, *tops = answers
    influential, outlier, lever = (top | {"place": model._places(top, data)} for top in tops)
    student = abs(outlier["student_resid"][0])
    weight = model.partial.factor.weights.sum()
    found = Checks(
        rows=fit.counts.nobs,
        curve=_row(curves, int(np.nan_to_num(curves["share"], nan=-1).argmax())),
        variance=variance,
        serial=serial,
        shape=shape,
        optimism=left_out["rmse"] / np.sqrt(fit.solution.rss / weight),
        influential=influential,
        outlier=_row(outlier, 0)
        | {"p_value": min(fit.counts.nobs * t_p_value(student, fit.df_residual - 1), 1)},
        lever=_row(lever, 0),
        inflation=variance_inflation(fit),
        aliased=[name for name, estimate in model.coef().items() if estimate is None],
        power=None if boxcox is None else _power(boxcox, fit.counts.nobs),
    )
    return Diagnosis(found, quartiles, boxcox)


def _power(boxcox: BoxCox, rows: int) -> dict[str, float]:
    gain = 2 * (boxcox._curve[1].max() - boxcox["log_lik"][_POWERS.index(1)])
    p_value = float(t_p_value(np.sqrt(max(gain, 0)), np.inf))
    return {"best": boxcox.best, "statistic": gain, "p_value": p_value, "share": -np.expm1(-gain / rows)}


def _row(columns: Columns, number: int) -> dict[str, Any]:
    return {name: values[number] for name, values in columns.items()}


def _rows(found: Checks) -> list[tuple[Any, ...]]:
    def tested(result: dict[str, Any], effect: str, test: str) -> tuple[Any, ...]:
        return result[effect], test, result["statistic"], result["p_value"]

    untested = (None, None, None)
    rows = [
        ("Curvature", "largest R-squared", *tested(found.curve, "share", "added square")),
        ("Unequal variance", "R-squared", *tested(found.variance, "r_squared", "Breusch-Pagan")),
        ("Serial correlation", "lag 1", *tested(found.serial, "autocorrelation", "Durbin-Watson")),
        ("Normality", "skewness", *tested(found.shape, "skewness", "Jarque-Bera")),
        ("Normality", "excess kurtosis", found.shape["excess_kurtosis"], *untested),
        (
            "Outlier",
            "studentised residual",
            found.outlier["student_resid"],
            "Bonferroni",
            None,
            found.outlier["p_value"],
        ),
        ("Influence", "Cook's distance", found.influential["cooks_d"][0], *untested),
        ("Leverage", "largest", found.lever["hat"], *untested),
        ("Overfit", "left-out RMSE / fit's", found.optimism, *untested),
    ]
    return rows + (
        [("Response", "best power", *tested(found.power, "best", "Box-Cox"))] if found.power else []
    )


def _brief(values: Sequence[float | None]) -> list[str]:
    return ["" if value is None else f"{value:.4g}" for value in values]


def _bullet(text: str) -> str:
    return textwrap.fill(
        visible(text), 79, initial_indent="- ", subsequent_indent="  ", break_long_words=False
    )
