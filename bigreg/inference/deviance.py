"""Tests of differences in deviance."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bigreg.inference.distributions import f_test, ratio
from bigreg.inference.fit import Columns


def chi_squared_tests(scaled: ArrayLike, df: ArrayLike) -> Columns:
    """Chi-squared tests of deviances over the dispersion. NaN where `df` is zero."""
    statistic = np.where(np.equal(df, 0), np.nan, np.maximum(scaled, 0))
    return {"statistic": statistic, "p_value": special.chdtrc(df, statistic)}


def deviance_tests(
    deviance: ArrayLike, df: ArrayLike, dispersion: float, df_dispersion: float, test: str
) -> Columns:
    """Tests of deviances, as R's `anova.glm`. A known dispersion has infinite degrees of freedom."""
    deviance = np.maximum(np.sign(df) * deviance, 0)
    tests = chi_squared_tests(ratio(deviance, dispersion), df := np.abs(df))
    if test == "chisq":
        return tests
    statistic, p_value = f_test(deviance, df, dispersion, df_dispersion)
    return {"statistic": statistic, "p_value": p_value if np.isfinite(df_dispersion) else tests["p_value"]}


def successive(
    df_residual: np.ndarray, deviance: np.ndarray, dispersion: float, df_dispersion: float, test: str
) -> Columns:
    """The test of each of some nested models against the one before it."""
    df = -np.diff(df_residual)
    gained = np.where(df == 0, 0, -np.diff(deviance))
    tests = deviance_tests(gained, df, dispersion, df_dispersion, test)
    return {
        "df": [None, *df],
        "deviance": [None, *gained],
        "df_residual": df_residual,
        "residual_deviance": deviance,
        **{name: [None, *values] for name, values in tests.items()},
    }
