"""Solving a sparse, positive semidefinite system, such as that of badly connected effects.

Unknowns with few neighbours are eliminated exactly, many at a time, which removes the chains and trees
that stall conjugate gradients. It stops before it fills the matrix, as a general sparse factorisation of a
well-connected core would. A small core is factored whole, and a large one is left to conjugate gradients.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bigreg.linalg.gradients import conjugate_gradients
from bigreg.linalg.triangular import solve_upper

REDUNDANT = 1e-11  # A pivot's share of its level's weight, below which it is rounding.
_SMALL_CORE, _DENSE_CORE = 300, 3000
_MOST_NEIGHBOURS = 100
_LEAST_SHARE = 0.01  # Of the unknowns, for a round to be worth its cost.


@dataclass(frozen=True, eq=False)
class _Round:
    gone: np.ndarray
    rest: np.ndarray
    reciprocals: np.ndarray  # Of the pivots, as a column; zero for a redundant unknown.
    multipliers: sparse.csr_array  # (gone, rest)


@dataclass(frozen=True, eq=False)
class Elimination:
    rounds: list[_Round]
    core: np.ndarray  # The places of those that the core solves for, among what the rounds leave.
    matrix: np.ndarray | sparse.csr_array  # Theirs, or if it is dense its triangle.
    redundant: np.ndarray  # The unknowns that the others explain. They stay at zero.

    @classmethod
    def of(cls, matrix: sparse.csr_array, border: np.ndarray | None = None) -> Self:
        """`border` has any further columns, which are dense. All is scaled to round as a unit diagonal."""
        rng, border = np.random.default_rng(0), np.zeros((matrix.shape[0], 0)) if border is None else border
        rounds, redundant, names = [], [], np.arange(len(border))
        most = 1.25 * matrix.nnz + 300_000  # Entries, each of which every later iteration pays for.
        while matrix.shape[0] > _SMALL_CORE and matrix.nnz <= most:
            chosen = _independent(matrix, rng)
            gone, rest = np.flatnonzero(chosen), np.flatnonzero(~chosen)
            if len(gone) < _LEAST_SHARE * len(names):
                break
            pivots = matrix.diagonal()[gone]
            reciprocals = 1 / np.where(pivots > REDUNDANT, pivots, np.inf)[:, None]
            coupling = matrix[gone][:, rest]
            multipliers = coupling.multiply(reciprocals).tocsr()
            matrix = matrix[rest][:, rest] - coupling.T.tocsr() @ multipliers
            rest, edge = np.append(rest, np.arange(len(chosen), len(border))), border[gone]
            multipliers = sparse.hstack([multipliers, sparse.csr_array(edge * reciprocals)], "csr")
            border = border[rest] - multipliers.T @ edge
            rounds.append(_Round(gone, rest, reciprocals, multipliers))
            redundant.append(names[gone[pivots <= REDUNDANT]])
            names = names[rest]
        edge, corner = map(sparse.csr_array, np.split(border, [matrix.shape[0]]))
        matrix = sparse.block_array([[matrix, edge], [edge.T, corner]], format="csr")
        core = np.flatnonzero(matrix.diagonal() > REDUNDANT)
        matrix = matrix[core][:, core]
        if 0 < len(core) <= _DENSE_CORE:
            factor, order, rank, _ = lapack.dpstrf(matrix.toarray(), tol=REDUNDANT)
            core, matrix = core[order[:rank] - 1], np.asfortranarray(factor[:rank, :rank])
        return cls(rounds, core, matrix, np.concatenate([*redundant, np.delete(names, core)]))

    @property
    def is_direct(self) -> bool:
        """Whether all is factored, so that `redundant` is complete."""
        return isinstance(self.matrix, np.ndarray) or not len(self.core)

    def solve(self, right: np.ndarray, tolerance: float, most: int) -> np.ndarray | None:
        """The arguments and the result are those of `conjugate_gradients`."""
        parts = []
        for step in self.rounds:
            parts.append(right[step.gone])
            right = right[step.rest] - step.multipliers.T @ parts[-1]
        if (solved := self._solve_core(right[self.core], tolerance, most)) is None:
            return None
        result = np.zeros_like(right)
        result[self.core] = solved
        for step, part in zip(self.rounds[::-1], parts[::-1], strict=True):
            known, result = result, np.empty((len(step.gone) + len(step.rest), result.shape[1]))
            result[step.rest], result[step.gone] = known, part * step.reciprocals - step.multipliers @ known
        return result

    def _solve_core(self, right: np.ndarray, tolerance: float, most: int) -> np.ndarray | None:
        if not len(self.core):
            return right
        if isinstance(self.matrix, np.ndarray):
            return solve_upper(self.matrix, solve_upper(self.matrix, right, transposed=True))
        return conjugate_gradients(
            self.matrix.dot, 1 / self.matrix.diagonal()[:, None], right, tolerance, most
        )


def _independent(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Marks unknowns that have fewer neighbours than their neighbours have, within a bound on the fill."""
    degrees = np.diff(matrix.indptr)
    priority = degrees + rng.random(len(degrees))
    lowest, linked = priority.copy(), np.flatnonzero(degrees)
    if len(linked):
        lowest[linked] = np.minimum.reduceat(priority.take(matrix.indices), matrix.indptr[linked])
    chosen = (priority <= lowest) & (degrees <= _MOST_NEIGHBOURS)
    fill = np.cumsum(np.bincount(degrees[chosen], degrees[chosen] ** 2))
    return chosen & (degrees < fill.searchsorted(2 * matrix.nnz + 1_000_000, "right"))
