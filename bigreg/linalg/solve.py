"""Decide which columns of a triangular factor are aliased, and solve for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigreg.linalg.triangular import invert_upper, norm, solve_upper


@dataclass(frozen=True, eq=False)
class Tolerance:
    """How well each column is known, in its own units.

    A column is aliased when its pivot is at most its `floor`, or within the rounding of the
    combination that explains it: its own `rounding` plus |b| times that of the earlier columns,
    b being its regression on them. Neither rule depends on units, nor the floor on the origin.
    """

    rounding: np.ndarray
    floor: np.ndarray

    def __getitem__(self, columns: np.ndarray | None) -> "Tolerance":
        return Tolerance(self.rounding[columns], self.floor[columns])

    def without(self, columns: Sequence[int] | np.ndarray) -> "Tolerance":
        """The tolerance under which `columns` count as aliased too."""
        floor = self.floor.copy()
        floor[list(columns)] = np.inf
        return Tolerance(self.rounding, floor)

    def combined(self, combinations: np.ndarray) -> "Tolerance":
        """The tolerance of linear combinations of the columns."""
        return Tolerance(self.rounding @ abs(combinations), self.floor @ abs(combinations))


@dataclass(frozen=True, eq=False)
class Solution:
    """Least squares on the columns that are not aliased."""

    kept: np.ndarray  # Their places among all the columns, ascending.
    r: np.ndarray  # Their triangle.
    inverse: np.ndarray  # Its inverse; inverse @ inverse.T is the unscaled covariance.
    effects: np.ndarray  # Q'y: each one's square is what its column adds to the explained sum of squares.
    estimates: np.ndarray
    rss: float

    @property
    def rank(self) -> int:
        return len(self.kept)


def solve(factor: np.ndarray, tolerance: Tolerance, max_rank: int | None = None) -> Solution:
    """Solve from the square triangle of [X y]. Of two redundant columns the later one goes, as in R."""
    limit = np.maximum(tolerance.rounding, tolerance.floor)
    while True:
        kept, reduced = _without_small_pivots(factor, limit)
        kept = kept[:max_rank]
        rank = len(kept)
        r = reduced[:rank, :rank]
        inverse = invert_upper(r)
        # Column j of the inverse is (-b, 1) over its pivot, so this is the rounding over the pivot.
        lost = np.flatnonzero(~(tolerance.rounding[kept] @ abs(inverse) < 1))
        if not len(lost):
            break
        limit[kept[lost[0]]] = np.inf
    effects = reduced[:rank, -1]
    rss = float(np.square(norm(reduced[rank:, -1]))) if rank != max_rank else 0.0
    return Solution(kept, r, inverse, effects, solve_upper(r, effects), rss)


def _without_small_pivots(factor: np.ndarray, limit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out, from left to right, each column whose pivot is at most `limit`, keeping a triangle."""
    small = np.flatnonzero(abs(factor.diagonal()[:-1]) <= limit)
    if not len(small):
        return np.arange(len(limit)), factor
    work = np.array(factor, order="C")
    kept = list(range(small[0]))
    for column in range(small[0], len(limit)):
        panel = work[len(kept) : column + 1, column:]
        pivot = np.copysign(norm(panel[:, 0]), panel[0, 0])
        if abs(pivot) > limit[column]:
            reflector = panel[:, 0] / pivot
            reflector[0] += 1
            panel -= np.outer(reflector / reflector[0], reflector @ panel)
            panel[1:, 0] = 0
            kept.append(column)
    return np.array(kept, dtype=np.intp), work[:, [*kept, -1]]
