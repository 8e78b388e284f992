"""The least-squares solution of a formula on a partial, and the measures of the whole fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from bigreg.design.coding import Coding, code
from bigreg.design.partial import Counts, Partial
from bigreg.design.recode import model_factor
from bigreg.design.spec import Spec
from bigreg.inference.distributions import f_test, ratio
from bigreg.linalg.solve import Solution, Tolerance, solve
from bigreg.linalg.triangular import column_norms

# A table as plain data: broom's column names, with NaN for null.
Columns: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything that depends only on the second moments of [X y]."""

    coding: Coding
    factor: np.ndarray  # The square triangle of [X y], aliased columns included.
    tolerance: Tolerance
    solution: Solution
    counts: Counts

    @classmethod
    def of(cls, spec: Spec, partial: Partial, contrasts: Mapping[str, str]) -> Self:
        """Fit the spec's formula, which may be any that lies inside the one that made `partial`."""
        coding = code(spec.formula, spec.variables, partial.levels, contrasts)
        factor, tolerance = model_factor(partial, coding)
        return cls(coding, factor, tolerance, solve(factor, tolerance, partial.counts.nobs), partial.counts)

    @property
    def df_residual(self) -> int:
        return self.counts.nobs - self.solution.rank

    @property
    def variance(self) -> float:
        """The residual mean square; NaN for a saturated fit."""
        return float(ratio(self.solution.rss, self.df_residual))

    @property
    def coefficients(self) -> np.ndarray:
        return self.spread(self.solution.estimates)

    @property
    def residual_rounding(self) -> float:
        """How far rounding can move the norm of the residuals, when they are computed row by row."""
        norms = column_norms(self.factor)
        return 1e-13 * float(norms[-1] + norms[self.solution.kept] @ abs(self.solution.estimates))

    def spread(self, values: np.ndarray, aliased: float = np.nan) -> np.ndarray:
        """A row for every column of the model, from one for each that is not aliased."""
        result = np.full((self.coding.width, *values.shape[1:]), aliased)
        result[self.solution.kept] = values
        return result


def log_likelihood(rss: float, counts: Counts) -> float:
    """The Gaussian log-likelihood at its maximum, weights being precisions, as R's logLik."""
    with np.errstate(divide="ignore"):
        return float(counts.log_weights - counts.nobs * (np.log(2 * np.pi * rss / counts.nobs) + 1)) / 2


def overall_statistics(fit: Fit) -> dict[str, Any]:
    """What broom's `glance` gives.

    R-squared and F compare the fit with the intercept alone, or with zero if there is none, and
    always with the offset in place.
    """
    solution, counts, intercept = fit.solution, fit.counts, int(fit.coding.intercept)
    explained, df = float(np.square(solution.effects[intercept:]).sum()), solution.rank - intercept
    r_squared = float(ratio(explained, explained + solution.rss)) if df else 0.0
    unexplained = ratio(fit.variance * (counts.nobs - intercept), explained + solution.rss)
    statistic, p_value = f_test(explained, df, fit.variance, fit.df_residual)
    log_lik, parameters = log_likelihood(solution.rss, counts), solution.rank + 1
    return {
        "r_squared": r_squared,
        "adj_r_squared": float(1 - unexplained) if df else 0.0,
        "sigma": float(np.sqrt(fit.variance)),
        "statistic": float(statistic),
        "p_value": float(p_value),
        "df": df,
        "log_lik": log_lik,
        "aic": 2 * parameters - 2 * log_lik,
        "bic": float(np.log(counts.nobs)) * parameters - 2 * log_lik,
        "deviance": solution.rss,
        "df_residual": fit.df_residual,
        "nobs": counts.nobs,
        "n_missing": counts.n_missing,
    }
