"""Wald tests of terms, which hold under any covariance.

They are computed for the whitened coefficients inv(root) b, whose covariance is the `middle`. There a smaller
model is a subspace, and the test is of the part that lies outside it, so aliasing and coding do not matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bigreg.design.coding import CodedTerm
from bigreg.inference.coefficients import Covariance
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.inference.terms import containment
from bigreg.lazy import cached_property
from bigreg.linalg.triangular import solve_upper

_SINGULAR = 1e-12  # An eigenvalue's share of the largest, below which it is rounding.

Test = tuple[int, float]  # The degrees of freedom, and the chi-squared statistic.


@dataclass(frozen=True, eq=False)
class Wald:
    """A statistic is NaN where its covariance is singular, as it is with fewer clusters than restrictions."""

    fit: Fit
    covariance: Covariance

    def overall(self) -> Test:
        """The test of all coefficients but the intercept."""
        return self._along(np.eye(self.fit.solution.rank)[:, int(self.fit.coding.intercept) :])

    def sequential(self, term: CodedTerm) -> Test:
        """The test of what a term adds to those before it."""
        return self._along(np.eye(self.fit.solution.rank)[:, np.isin(self.fit.solution.kept, term.columns)])

    def dropping(self, columns: Sequence[int] | np.ndarray) -> Test:
        """The test of leaving out some columns."""
        fit = self.fit
        if fit.solution.rank == fit.coding.width:
            return self.zero(columns)
        return self.beyond(np.delete(np.eye(fit.coding.width), list(columns), axis=1))

    def zero(self, columns: Sequence[int] | np.ndarray) -> Test:
        """The test that the coefficients of some columns are zero, where they are not aliased."""
        solution = self.fit.solution
        return self._along(np.linalg.qr(solution.inverse[np.isin(solution.kept, columns)].T)[0])

    def beyond(self, combinations: np.ndarray) -> Test:
        """The test of the model whose columns are X `combinations`."""
        fit, solution = self.fit, self.fit.solution
        kept = fit.combined(fit.coding, combinations).solution.kept
        orthonormal = fit.factor[:, solution.kept] @ solution.inverse
        inside = orthonormal.T @ (fit.factor[:, :-1] @ combinations[:, kept])
        return self._along(np.linalg.qr(inside, mode="complete")[0][:, len(kept) :])

    def adjusted(self) -> list[Test]:
        """Each term given all others but those that contain it: type 2 of `car::Anova`."""
        terms = self.fit.coding.terms[self.fit.coding.intercept :]
        inner, outer = containment([term.variables for term in terms])
        tests = []
        for number, term in enumerate(terms):
            relatives = [column for other in outer[inner == number] for column in terms[other].columns]
            both = self.dropping([*relatives, *term.columns])
            alone = self.dropping(relatives) if relatives else (0, 0.0)
            tests.append((both[0] - alone[0], both[1] - alone[1]))
        return tests

    def _along(self, directions: np.ndarray) -> Test:
        """The test that the whitened coefficients are zero along some orthonormal directions."""
        df, effects, middle = directions.shape[1], self._effects @ directions, self.covariance.middle
        if middle is None or not df:
            return df, float(effects @ effects)
        if not np.isfinite(middle).all():
            return df, np.nan
        values, vectors = np.linalg.eigh(directions.T @ middle @ directions)
        regular = values[0] > _SINGULAR * values[-1]
        return df, float(np.sum((effects @ vectors) ** 2 / values)) if regular else np.nan

    @cached_property
    def _effects(self) -> np.ndarray:
        root, estimates = self.covariance.root, self.fit.solution.estimates
        return solve_upper(root, estimates) if root.diagonal().all() else np.full(len(estimates), np.nan)


def wald_columns(
    tests: Sequence[Test], df_residual: float | np.ndarray, chi_squared: bool = False
) -> Columns:
    """The table of some tests, as F tests or else as chi-squared ones."""
    df, total = np.array([df for df, _ in tests], dtype=int), np.array([max(total, 0) for _, total in tests])
    total = np.where(df > 0, total, np.nan)
    limit = special.chdtrc(df, total)
    if chi_squared:
        return {"df": df, "statistic": total, "p_value": limit}
    statistic = ratio(total, df)
    p_value = np.where(np.isinf(df_residual), limit, special.fdtrc(df, df_residual, statistic))
    return {
        "df": df,
        "df_residual": np.broadcast_to(df_residual, len(df)),
        "statistic": statistic,
        "p_value": p_value,
    }
