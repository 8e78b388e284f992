"""Standard errors, tests and intervals for the coefficients."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.inference.distributions import f_test, ratio, t_p_value, t_quantile
from bigreg.inference.fit import Columns, Fit
from bigreg.linalg.triangular import column_norms, solve_upper
from bigreg.storage import record

_SINGULAR = 1e-12  # An eigenvalue's share of the largest, below which it is rounding.


@record("covariance")
@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the coefficients that are not aliased: root @ middle @ root.T."""

    root: np.ndarray  # An upper triangle.
    df: float  # For t tests; infinite for z tests.
    middle: np.ndarray | None = None  # None for the identity.
    kind: str = ""  # How a robust one was estimated, in words.

    @classmethod
    def classical(cls, fit: Fit) -> Self:
        return cls(np.sqrt(fit.variance) * fit.solution.inverse, fit.df_residual)

    @property
    def matrix(self) -> np.ndarray:
        return (self.root if self.middle is None else self.root @ self.middle) @ self.root.T

    @property
    def std_errors(self) -> np.ndarray:
        if self.middle is None:
            return column_norms(self.root.T)
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.einsum("ij,ij->i", self.root @ self.middle, self.root))


def coefficient_tests(fit: Fit, covariance: Covariance) -> Columns:
    """Each coefficient tested against zero, as in R's summary. An aliased one keeps its row, with nulls."""
    estimate, std_error = fit.coefficients, fit.spread(covariance.std_errors)
    statistic = ratio(estimate, std_error)
    return {
        "term": np.array(fit.coding.names, dtype=str),
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "p_value": t_p_value(statistic, covariance.df),
    }


def confidence_limits(fit: Fit, covariance: Covariance, level: float) -> Columns:
    """Two-sided limits, as R's `confint` gives for a linear model."""
    reach = t_quantile(level, covariance.df) * fit.spread(covariance.std_errors)
    return {"conf_low": fit.coefficients - reach, "conf_high": fit.coefficients + reach}


def covariance_matrix(fit: Fit, covariance: Covariance) -> np.ndarray:
    """With a row and a column of NaN for each aliased coefficient, as R's `vcov`."""
    return fit.spread(fit.spread(covariance.matrix).T)


def overall_wald(fit: Fit, covariance: Covariance) -> dict[str, float]:
    """The Wald F test of all coefficients but the intercept, under a robust covariance.

    It is NaN if their covariance is singular, as it is with fewer clusters than coefficients.
    """
    assert covariance.middle is not None
    tested = slice(int(fit.coding.intercept), None)
    effects = solve_upper(covariance.root[tested, tested], fit.solution.estimates[tested])
    middle, total = covariance.middle[tested, tested], np.nan
    if len(effects) and np.isfinite(middle).all():
        values, vectors = np.linalg.eigh(middle)
        if values[0] > _SINGULAR * values[-1]:
            total = np.sum((effects @ vectors) ** 2 / values)
    statistic, p_value = f_test(total, len(effects), 1.0, covariance.df)
    return {"statistic": float(statistic), "p_value": float(p_value)}
