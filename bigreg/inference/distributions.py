"""Tail probabilities and quantiles, from scipy.special, which loads far faster than scipy.stats."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bigreg.errors import OptionError


def ratio(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    """Division as R does it: infinite or NaN for a zero below, and silent."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(top, bottom)


def t_p_value(statistic: ArrayLike, df: ArrayLike) -> np.ndarray:
    """The two-sided p-value of t. Infinite degrees of freedom give the normal."""
    return 2 * special.stdtr(df, -np.abs(statistic))


def t_quantile(level: float, df: float) -> float:
    """How many standard errors an interval of this level reaches to each side."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise OptionError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return -float(special.stdtrit(df, (1 - level) / 2))


def f_test(
    sum_sq: ArrayLike, df: ArrayLike, variance: ArrayLike, df_residual: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """F and its upper tail, for sums of squares against a residual mean square. NaN where `df` is zero."""
    statistic = np.where(np.equal(df, 0), np.nan, ratio(ratio(sum_sq, df), variance))
    return statistic, special.fdtrc(df, df_residual, statistic)
