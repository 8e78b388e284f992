"""The least-squares solution of a formula on a partial, and the measures of the whole fit."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.spec import Spec
from bigreg.inference.distributions import f_test, ratio
from bigreg.linalg.estimable import null_directions
from bigreg.linalg.solve import Solution, Tolerance, solve
from bigreg.linalg.triangular import column_norms, triangle
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.recode import model_factor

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
    absorbed: int = 0  # The rank of the effects that have been taken out of the columns.
    infinite: int = 0  # The parameters of a glm that have no finite estimate, and count as aliased.

    @classmethod
    def of(cls, spec: Spec, partial: Partial) -> Self:
        """Fit the spec's formula, which may be any that lies inside the one that made `partial`."""
        coding = spec.coding(partial.levels)
        factor, tolerance = model_factor(partial, coding)
        return cls.solved(coding, factor, tolerance.without(spec.left_out), partial.counts)

    @classmethod
    def solved(
        cls, coding: Coding, factor: np.ndarray, tolerance: Tolerance, counts: Counts, absorbed: int = 0
    ) -> Self:
        return cls(
            coding, factor, tolerance, solve(factor, tolerance, counts.nobs - absorbed), counts, absorbed
        )

    def combined(self, coding: Coding, combinations: np.ndarray) -> Self:
        """The fit of the columns X `combinations`, which `coding` names."""
        factor = triangle(np.column_stack([self.factor[:, :-1] @ combinations, self.factor[:, -1]]))
        return self.solved(coding, factor, self.tolerance.combined(combinations), self.counts, self.absorbed)

    def with_coefficients(self, coefficients: np.ndarray) -> Self:
        """This fit with other coefficients, which are NaN where a column is to count as aliased."""
        solution, aliased = self.solution, np.isnan(coefficients)
        if not np.array_equal(solution.kept, np.flatnonzero(~aliased)):
            exact = Tolerance(*np.zeros((2, len(aliased))))
            solution = solve(self.factor, exact.without(np.flatnonzero(aliased)), self.max_rank)
        return replace(self, solution=replace(solution, estimates=coefficients[solution.kept]))

    @property
    def max_rank(self) -> int:
        return self.counts.nobs - self.absorbed

    @property
    def rank(self) -> int:
        """The number of parameters, absorbed and infinite ones included."""
        return self.solution.rank + self.absorbed + self.infinite

    @property
    def df_residual(self) -> int:
        return self.counts.nobs - self.rank

    @property
    def variance(self) -> float:
        """The residual mean square; NaN for a saturated fit."""
        return float(ratio(self.solution.rss, self.df_residual or np.nan))

    @property
    def coefficients(self) -> np.ndarray:
        return self.spread(self.solution.estimates)

    @property
    def aliased(self) -> list[str]:
        """The names of the columns that have no estimate."""
        return [self.coding.names[column] for column in np.flatnonzero(np.isnan(self.coefficients))]

    @property
    def residual_rounding(self) -> float:
        """How far rounding can move the norm of the residuals, when they are computed row by row."""
        return float(
            residual_rounding(column_norms(self.factor), self.solution.kept, self.solution.estimates)
        )

    def unpenalised(self) -> "Fit":
        """The fit whose triangle shows how collinear the columns are."""
        return self

    def null_directions(self) -> np.ndarray | None:
        """The matrix that tells estimable rows from others; None if no column is aliased."""
        if self.solution.rank == self.factor.shape[1] - 1:
            return None
        weight = np.array([total_weight(self.counts.nobs, self.counts.log_weights)])
        factors, tolerance = self.factor[None], self.tolerance[None]
        return null_directions(factors, self.solution.kept, tolerance, self.coding.intercept, weight)[0]

    def spread(self, values: np.ndarray, aliased: float = np.nan) -> np.ndarray:
        """A row for every column of the model, from one for each that is not aliased."""
        result = np.full((self.coding.width, *values.shape[1:]), aliased)
        result[self.solution.kept] = values
        return result


def total_weight(nobs: Any, log_weights: Any) -> Any:
    """The sum of the weights, if all were their geometric mean."""
    return nobs * np.exp(log_weights / nobs)


def residual_rounding(norms: np.ndarray, kept: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """The rounding of the residuals' norm, from the norms of [X y], for one fit or a first axis of fits."""
    return 1e-13 * (norms[..., -1] + np.vecdot(norms[..., kept], abs(estimates)))


def overall_statistics(fit: Fit) -> dict[str, Any]:
    """What broom's `glance` gives."""
    effects, rss, counts = fit.solution.effects, fit.solution.rss, fit.counts
    found = overall_columns(
        effects, rss, fit.coding.intercept, counts.nobs, fit.df_residual, counts.log_weights
    )
    return {name: np.asarray(value).item() for name, value in found.items()} | {"n_missing": counts.n_missing}


def overall_columns(
    effects: np.ndarray, rss: Any, intercept: bool, nobs: Any, df_residual: Any, log_weights: Any
) -> Columns:
    """The measures of one fit, or of several of one rank along a first axis.

    R-squared and F compare the fit with the intercept alone, or with zero if there is none, and always
    with the offset in place. The likelihood is Gaussian with weights as precisions, as R's `logLik`.
    """
    rank = effects.shape[-1]
    explained, df = np.square(effects[..., int(intercept) :]).sum(axis=-1), rank - intercept
    variance = ratio(rss, df_residual)
    statistic, p_value = f_test(explained, df, variance, df_residual)
    with np.errstate(divide="ignore"):
        log_lik = (log_weights - nobs * (np.log(2 * np.pi * rss / nobs) + 1)) / 2
    return {
        "r_squared": ratio(explained, explained + rss) if df else 0.0,
        "adj_r_squared": 1 - ratio(variance * (nobs - intercept), explained + rss) if df else 0.0,
        "sigma": np.sqrt(variance),
        "statistic": statistic,
        "p_value": p_value,
        "df": df,
        "log_lik": log_lik,
        "aic": 2 * (rank + 1) - 2 * log_lik,
        "bic": np.log(nobs) * (rank + 1) - 2 * log_lik,
        "deviance": rss,
        "df_residual": df_residual,
        "nobs": nobs,
    }
