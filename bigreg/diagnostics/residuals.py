"""Tests and measures of the residuals. With weights, the residuals are multiplied by their roots."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bigreg.inference.distributions import ratio
from bigreg.model.estimate import Estimate
from bigreg.moments.working import Working
from bigreg.scoring.measures import Question, Totals
from bigreg.scoring.scorer import Scored

Row = dict[str, Any]


def breusch_pagan(estimate: Estimate, within: bool = False) -> Question[Row]:
    """Koenker's form, as `lmtest::bptest`: n R² of the squared residuals on a constant and the columns.

    `within` tests the columns given absorbed effects, which explain squares by chance if their rows are few.
    """
    auxiliary = yield from estimate.regression(partial(_squared, np.sqrt(estimate.fit.solution.rss) or 1.0))
    found, fit = auxiliary.statistics(), auxiliary.fit
    share, df, rows = found["r_squared"], fit.rank - 1, auxiliary.counts.nobs
    if within and "within_r_squared" in found:
        share, df, rows = found["within_r_squared"], fit.solution.rank, fit.df_residual + fit.solution.rank
    statistic = rows * share if df else np.nan
    return {
        "statistic": statistic,
        "df": df,
        "p_value": float(special.chdtrc(df, statistic)),
        "r_squared": share,
    }


def _squared(unit: float, scored: Scored) -> Working:
    return Working(scored.rows, np.square(scored.pearson / unit), None)


def _powers(sigma: float, scored: Scored) -> list[float]:
    first = ratio(scored.pearson, sigma)
    second = first * first
    return [len(first), first.sum(), second.sum(), np.dot(second, first), np.dot(second, second)]


def jarque_bera(scale: float) -> Question[Row]:
    """The test of normality from the skewness and the excess kurtosis."""
    sums = yield Totals(partial(_powers, scale))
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


def leave_one_out(estimate: Estimate) -> Question[Row]:
    """The errors of predicting each row from the others, in weighted means. NaN if a leverage is one."""
    weight, absolute, press = yield Totals(_left_out)
    return {
        "rmse": np.sqrt(press / weight),
        "mae": absolute / weight,
        "press": press,
        "r_squared": 1 - float(ratio(press, estimate.total_squares)),
    }
