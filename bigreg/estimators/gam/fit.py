"""A penalised solution as a `Fit`, whose inverse triangle is the root of the Bayesian covariance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.spec import Spec
from bigreg.estimators.gam.reml import STIFFNESS, Penalised, PenalisedProblem, restricted_maximum
from bigreg.estimators.gam.terms import smooths_of
from bigreg.inference.fit import Fit
from bigreg.linalg.solve import Solution, Tolerance
from bigreg.linalg.triangular import column_norms, invert_upper, triangle
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.recode import coded_columns, column_tolerance


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The penalised solution of a partial, without the triangle of all columns, which many levels slow."""

    coding: Coding
    factor: np.ndarray  # Has the cross-product of [X y]. The first row holds the means.
    tolerance: Tolerance
    counts: Counts
    problem: PenalisedProblem
    penalised: Penalised

    @classmethod
    def of(
        cls,
        spec: Spec,
        partial: Partial,
        sums: Mapping[str, np.ndarray],
        known_scale: bool,
        choose: Callable[[PenalisedProblem], Penalised] = restricted_maximum,
    ) -> Self:
        coding, counts = spec.coding(partial.levels), partial.counts
        rows = coded_columns(partial, coding)
        tolerance = column_tolerance(coding, column_norms(rows[:, :-1]), column_norms(rows[1:, :-1]))
        problem = PenalisedProblem.of(
            smooths_of(spec, coding, sums), rows, tolerance.without(spec.left_out), counts.nobs, known_scale
        )
        return cls(coding, rows, tolerance, counts, problem, choose(problem))

    @property
    def coefficients(self) -> np.ndarray:
        return self.penalised.coefficients

    def fit(self) -> "PenalisedFit":
        problem, found, factor = self.problem, self.penalised, triangle(self.factor)
        kept = np.union1d(problem.kept, problem.levels)
        both = _with_penalties(problem, factor, kept, found.smoothing, STIFFNESS)
        r = both[:-1, :-1]
        solution = Solution(kept, r, invert_upper(r), both[:-1, -1], found.coefficients[kept], found.rss)
        return PenalisedFit(
            self.coding, factor, self.tolerance, solution, self.counts, problem=problem, penalised=found
        )


@dataclass(frozen=True, eq=False)
class PenalisedFit(Fit):
    """Its `factor` is of the data alone. Its `solution` has the penalties too, except in its RSS."""

    problem: PenalisedProblem = field(kw_only=True)
    penalised: Penalised = field(kw_only=True)

    @property
    def rank(self) -> float:  # type: ignore[override]
        """The effective degrees of freedom."""
        return self.penalised.total_edf + self.infinite

    def combined(self, coding: Coding, combinations: np.ndarray) -> Fit:  # type: ignore[override]
        """Without any penalty."""
        return self._plain(self.factor).combined(coding, combinations)

    def _plain(self, factor: np.ndarray) -> Fit:
        return Fit(self.coding, factor, self.tolerance, self.solution, self.counts)

    def unpenalised(self) -> Fit:
        """With the splines centred, and without the random effects, which only their penalty determines."""
        columns = np.eye(self.coding.width)
        for smooth in self.problem.smooths:
            if smooth.means is not None:
                columns[smooth.columns[0], smooth.columns] -= smooth.means
            elif smooth.spline is None:
                columns[smooth.columns, smooth.columns] = 0
        return self.combined(self.coding, columns)

    def null_directions(self) -> np.ndarray | None:
        if self.solution.rank == self.coding.width:
            return None
        both = _with_penalties(
            self.problem, self.factor, np.arange(self.coding.width), self.problem.start, 1.0
        )
        return self._plain(both).null_directions()

    def whitened_penalty(self, place: int) -> np.ndarray:
        """The root of a smooth's penalty, times the inverse of the triangle."""
        rows = self.problem.penalty_rows(place, self.penalised.smoothing, self.solution.kept, 0.0)
        own = rows[:, :-1].any(axis=0)
        return rows[:, :-1][:, own] @ self.solution.inverse[own]


def _with_penalties(
    problem: PenalisedProblem,
    factor: np.ndarray,
    columns: np.ndarray,
    smoothing: np.ndarray,
    stiffness: float,
) -> np.ndarray:
    """The triangle of some columns of `factor` and y, above all the penalties."""
    data = factor if len(columns) + 1 == len(factor) else triangle(factor[:, [*columns, -1]])
    rows = [problem.penalty_rows(place, smoothing, columns, stiffness) for place in range(len(smoothing))]
    return triangle(np.vstack([data[:0], *rows]), data)
