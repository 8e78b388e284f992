"""Standard errors, tests and intervals for the coefficients."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.inference.distributions import ratio, t_p_value, t_quantile
from bigreg.inference.fit import Columns, Fit
from bigreg.linalg.triangular import column_norms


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
    def signed_roots(self) -> tuple[np.ndarray, np.ndarray]:
        """P and N such that the covariance is P P' - N N'. Only clusters of several ways give N columns."""
        if self.middle is None or not np.isfinite(self.middle).all():
            return self.root * (1.0 if self.middle is None else np.nan), self.root[:, :0]
        values, vectors = np.linalg.eigh(self.middle)
        scaled = self.root @ (vectors * np.sqrt(abs(values)))
        negative = values < -1e-12 * values.max(initial=0)
        return scaled[:, ~negative], scaled[:, negative]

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
    """The covariance matrix, with a row and a column of NaN for each aliased coefficient, as R's `vcov`."""
    return fit.spread(fit.spread(covariance.matrix).T)
