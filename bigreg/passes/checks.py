"""Tests and measures of the residuals. With weights, the residuals are multiplied by their roots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bigreg.design.quantiles import QuantileSearch
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Fit, overall_statistics
from bigreg.passes.questions import Measure, Question, Totals
from bigreg.passes.sandwich import Refit
from bigreg.passes.scoring import Scored, Scorer

QUARTILES = (0.0, 0.25, 0.5, 0.75, 1.0)
Row = dict[str, Any]


def _residuals(scored: Any) -> np.ndarray:
    return scored.deviance_residuals


def residual_quantiles(probabilities: Sequence[float] = QUARTILES) -> Question[tuple[float, ...]]:
    """Exact, as R's `quantile`. Up to 65,536 distinct values take one pass, and a billion take two."""
    search = QuantileSearch(_residuals, (), tuple(probabilities))
    while not search.done:
        search = search.advance((yield search.reduction))
    return search.result


@dataclass(frozen=True, eq=False)
class _SquaredResiduals(Refit):
    unit: float

    def problem(self, scored: Scored) -> tuple[np.ndarray, None]:
        return np.square(scored.pearson / self.unit), None


def breusch_pagan(fit: Fit, scorer: Scorer, contrasts: Mapping[str, str]) -> Question[Row]:
    """Koenker's form, as `lmtest::bptest`: n R² of the squared residuals on a constant and the columns."""
    summary = yield _SquaredResiduals(scorer.layout, np.sqrt(fit.solution.rss) or 1.0)
    spec = replace(scorer.spec, formula=replace(scorer.spec.formula, intercept=True))
    # Levels whose rows all have zero weight were met by the fit, and not here.
    overall = overall_statistics(Fit.of(spec, replace(summary, levels=scorer.coding.levels), contrasts))
    statistic, df = overall["nobs"] * overall["r_squared"] if overall["df"] else np.nan, overall["df"]
    return {
        "statistic": statistic,
        "df": df,
        "p_value": float(special.chdtrc(df, statistic)),
        "r_squared": overall["r_squared"],
    }


def _powers(sigma: float, scored: Scored) -> list[float]:
    first = ratio(scored.pearson, sigma)
    second = first * first
    return [len(first), first.sum(), second.sum(), np.dot(second, first), np.dot(second, second)]


def jarque_bera(fit: Fit) -> Question[Row]:
    """The test of normality from the skewness and the excess kurtosis."""
    sums = yield Totals(partial(_powers, np.sqrt(fit.variance)))
    mean, second, third, fourth = sums[1:] / sums[0]
    variance = second - mean**2
    skewness = float(ratio(third - 3 * mean * second + 2 * mean**3, variance**1.5))
    kurtosis = float(ratio(fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4, variance**2)) - 3
    statistic = sums[0] * (skewness**2 / 6 + kurtosis**2 / 24)
    return {
        "statistic": statistic,
        "df": 2,
        "p_value": float(special.chdtrc(2, statistic)),
        "skewness": skewness,
        "excess_kurtosis": kurtosis,
    }


def _left_out(scored: Scored) -> list[float]:
    errors = abs(scored.residuals) * scored.inflation
    if (weights := scored.weights) is None:
        return [len(errors), errors.sum(), np.dot(errors, errors)]
    return [weights.sum(), np.dot(weights, errors), np.dot(weights * errors, errors)]


def leave_one_out(fit: Fit) -> Question[Row]:
    """The errors of predicting each row from the others, in weighted means. NaN if a leverage is one."""
    weight, absolute, press = yield Totals(_left_out)
    total = fit.solution.rss + np.square(fit.solution.effects[fit.coding.intercept :]).sum()
    return {
        "rmse": np.sqrt(press / weight),
        "mae": absolute / weight,
        "press": press,
        "r_squared": 1 - float(ratio(press, total)),
    }


@dataclass(frozen=True, eq=False)
class _Errors:
    counts: np.ndarray  # Rows scored, those that observe zero, and rows left out.
    sums: np.ndarray  # Of errors, their squares and their sizes, and of relative errors and their sizes.
    mean: float  # Of the observations.
    scatter: float  # Their sum of squares about it.


class _Accuracy(Measure):
    def of(self, scored: Scored) -> _Errors:
        observed = scored.response
        errors, count = observed - scored.fitted, len(observed)
        relative = np.divide(errors, observed, out=np.zeros(count), where=observed != 0)
        mean = observed.mean() if count else 0.0
        return _Errors(
            np.array([count, count - np.count_nonzero(observed), scored.rows.n_read - count]),
            np.array([errors.sum(), errors @ errors, abs(errors).sum(), relative.sum(), abs(relative).sum()]),
            mean,
            np.square(observed - mean).sum(),
        )

    def joined(self, left: _Errors, right: _Errors) -> _Errors:
        counts, gap = left.counts + right.counts, right.mean - left.mean
        share = right.counts[0] / max(counts[0], 1)
        scatter = left.scatter + right.scatter + left.counts[0] * share * gap**2
        return _Errors(counts, left.sums + right.sums, left.mean + share * gap, scatter)


def accuracy() -> Question[Row | None]:
    """Unweighted measures of observed less predicted; None without rows. Percentages leave out zeros."""
    errors = yield _Accuracy()
    if errors is None or not errors.counts[0]:
        return None
    count, zeros, left_out = errors.counts.tolist()
    mean, square, size = errors.sums[:3] / count
    percent, percent_size = 100 * ratio(errors.sums[3:], count - zeros)
    return {
        "me": mean,
        "rmse": np.sqrt(square),
        "mae": size,
        "mpe": percent,
        "mape": percent_size,
        "r_squared": 1 - errors.sums[1] / errors.scatter if errors.scatter else np.nan,
        "nobs": count,
        "n_zero": zeros,
        "n_left_out": left_out,
    }
