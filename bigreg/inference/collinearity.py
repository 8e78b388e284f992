"""How the columns of a model depend on each other, and which matter. Moments are weighted as the fit is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.expressions.values import RANDOM
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Columns, Fit
from bigreg.inference.terms import workspace_of
from bigreg.linalg.solve import Tolerance, solve
from bigreg.linalg.triangular import column_norms, triangle
from bigreg.moments.partial import Partial
from bigreg.moments.recode import coded_columns


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """The columns of [X y] without the intercept, centred whether or not the model has one."""

    means: np.ndarray
    sds: np.ndarray  # With the total weight as divisor. Zero for a column that is constant within rounding.
    unit: np.ndarray  # Its cross-product is the correlation matrix, with zeros for constant columns.
    tolerance: Tolerance  # Of X's columns in `unit`.

    @classmethod
    def of(cls, fit: Fit, partial: Partial) -> Self:
        first, root = int(fit.coding.intercept), np.sqrt(partial.factor.weights.sum())
        return cls._of(coded_columns(partial, fit.coding)[:, first:], fit.tolerance, first, root)

    @classmethod
    def of_centred(cls, fit: Fit) -> Self:
        """The moments of columns from which absorbed effects have been taken out."""
        matrix = np.vstack([np.zeros(len(fit.factor)), fit.factor])
        return cls._of(matrix, fit.tolerance, 0, np.sqrt(fit.counts.nobs))

    @classmethod
    def _of(cls, matrix: np.ndarray, tolerance: Tolerance, first: int, root: float) -> Self:
        norms = column_norms(matrix[1:])
        varies = norms > np.append(tolerance.rounding[first:], 0)
        scale = np.where(varies, norms, np.inf)
        scaled = Tolerance(tolerance.rounding[first:] / scale[:-1], tolerance.floor[first:] / scale[:-1])
        return cls(matrix[0] / root, norms * varies / root, matrix[1:] / scale, scaled)

    def correlations(self) -> np.ndarray:
        """The response comes first. A constant column has NaN."""
        matrix = np.clip(self.unit.T @ self.unit, -1, 1)
        np.fill_diagonal(matrix, 1)
        return _response_first(np.where(np.outer(self.sds > 0, self.sds > 0), matrix, np.nan))

    def partial_correlations(self) -> np.ndarray:
        """The correlation of each pair given the others. The response is first; aliased columns have NaN."""
        solution = solve(triangle(self.unit), self.tolerance)
        # The inverse of the triangle of [X y]. For a perfect fit its last column dominates, as it should.
        last = np.append(-solution.estimates, 1) / max(np.sqrt(solution.rss), 1e-100)
        inverse = np.column_stack([np.vstack([solution.inverse, np.zeros(solution.rank)]), last])
        inverse /= column_norms(inverse.T)[:, None]
        among = np.clip(-inverse @ inverse.T, -1, 1)
        np.fill_diagonal(among, 1)
        kept = [*solution.kept, -1]
        matrix = np.full((len(self.sds),) * 2, np.nan)
        matrix[np.ix_(kept, kept)] = among
        return _response_first(np.where(np.outer(self.sds > 0, self.sds > 0), matrix, np.nan))


def _response_first(matrix: np.ndarray) -> np.ndarray:
    return np.roll(matrix, 1, axis=(0, 1))


def standardized(fit: Fit, covariance: Covariance, scales: np.ndarray) -> Columns:
    """The coefficients but the intercept, each times its scale."""
    first = int(fit.coding.intercept)
    return {
        "term": np.array(fit.coding.names[first:], dtype=str),
        "estimate": fit.coefficients[first:] * scales,
        "std_error": fit.spread(covariance.std_errors)[first:] * scales,
    }


def variance_inflation(fit: Fit) -> Columns:
    """Fox and Monette's generalised VIF for each term, as `car::vif`; uncentred without an intercept.

    It is infinite for a term of which the other terms explain some part exactly. Random effects have none.
    """
    fit = fit.unpenalised()
    first, solution = int(fit.coding.intercept), fit.solution
    terms, assign = fit.coding.terms[first:], fit.coding.assign[solution.kept]
    blocks = [term.columns.tolist() for term in terms]
    alone = workspace_of(fit)
    alone.enter(range(first))
    df = alone.after_entering(blocks)[0] - first
    own = workspace_of(fit).fill(solution.kept).losses(blocks)[0]
    vif = np.full(len(terms), np.inf)
    for number in np.flatnonzero((own == df) & (df > 0)):
        places = assign == number + first
        sides = solution.r[first:, places], solution.inverse[places].T
        vif[number] = np.prod((triangle(sides[0]).diagonal() * triangle(sides[1]).diagonal()) ** 2)
    columns: Columns = {
        "term": np.array([term.label for term in terms], dtype=str),
        "vif": vif,
        "df": df,
        "se_inflation": vif ** (0.5 / np.maximum(df, 1)),
        "tolerance": 1 / vif,
    }
    fixed = [all(fit.coding.variables[label].contrast != RANDOM for label in t.variables) for t in terms]
    return {name: values[fixed] for name, values in columns.items()}


def condition_indices(fit: Fit, center: bool) -> Columns:
    """Belsley's indices of the unit-length columns that are not aliased, with the variance proportions."""
    fit, first = fit.unpenalised(), int(center and fit.coding.intercept)
    r = fit.solution.r[first:, first:]
    _, values, vectors = np.linalg.svd(r / column_norms(r))
    shares = (vectors / values[:, None]) ** 2
    table: Columns = {"eigenvalue": values**2, "condition_index": values[:1] / values}
    for column, proportions in zip(fit.solution.kept[first:], (shares / shares.sum(axis=0)).T, strict=True):
        name = fit.coding.names[column]
        while name in table:
            name += "_"
        table[name] = proportions
    return table
