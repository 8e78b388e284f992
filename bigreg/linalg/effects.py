"""The normal equations of several sets of indicators, which may have millions of columns.

The first and largest set has a diagonal block and is eliminated exactly. The others solve its Schur
complement, with their redundant levels held at zero: by a few conjugate gradients if they are well connected,
and otherwise by `Elimination`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from bigreg.errors import ModelError
from bigreg.linalg.cells import Components, Pair
from bigreg.linalg.elimination import REDUNDANT, Elimination
from bigreg.linalg.gradients import Operator, conjugate_gradients
from bigreg.linalg.triangular import column_norms

TOLERANCE = 1e-14  # The backward error of a solution.
MAX_ITERATIONS = 20_000
_QUICK_ITERATIONS = 30  # Before the complement is paid for.
_EVENING_WORK = 30_000_000  # Cells times the iterations that may go to the last digits.
_MOST_EVENING = 1000  # Iterations, however few the cells.
_CHEAP_PRODUCTS = 4  # For each cell. A complement that takes no more is formed at once.
_PROBE_TOLERANCE = 1e-12
_NULL_SIZE = 1e-4  # A random vector has about 1 in each null direction, and keeps far less in others.
_MOST_PROBES, _MOST_PROBED = 64, 4096
_BLOCK_CELLS, _MOST_BLOCKS = 500_000, 8
_SMALL_COMPLEMENT = 9_000_000  # Entries. Up to this it is formed however few the cells are.

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
Solver = Callable[[np.ndarray, float, int], np.ndarray | None]


class EffectSystem:
    """From each set's total weights, and the weights in the cells of each pair (i, j) of sets with i < j.

    `mapper` is an ordered map that may use threads. The blocks of work do not depend on it, nor do the bits.
    """

    def __init__(
        self, weights: Sequence[np.ndarray], tables: Mapping[Pair, sparse.csr_array], mapper: Mapper = map
    ) -> None:
        self._map, self._first = mapper, weights[0][:, None]
        self._weights = np.concatenate([np.zeros(0), *weights[1:]])[:, None]
        self._starts = np.cumsum([0, *map(len, weights[1:])])
        self._roots = np.sqrt(self._weights)
        self._thorough: Solver | None = None
        self._free = np.ones(len(self._weights), bool)
        self.components = {pair: Components.of(table) for pair, table in tables.items()}
        later = range(1, len(weights))
        self._partners = {j: max(range(j), key=lambda i: self.components[i, j].count) for j in later}

        # A component makes one level redundant. The heaviest is the best anchor for the others.
        self._anchors = np.zeros(len(self._weights), np.intp)
        for j, start in zip(later, self._starts, strict=False):
            component = self.components[self._partners[j], j].right
            self._anchors[start : start + len(component)] = start + _first_of_each(component, -weights[j])
        self._free[self._anchors] = False
        self._counted = ~self._free

        size = len(self._weights)
        self._among = sparse.diags_array(self._weights[:, 0], shape=(size, size), format="csr")
        for (i, j), table in tables.items():
            if i:
                cells = table.tocoo()
                places = cells.row + self._starts[i - 1], cells.col + self._starts[j - 1]
                upper = sparse.csr_array((cells.data, places), (size, size))
                self._among += upper + upper.T
        crossed = [tables[0, j] for j in later]
        self._blocks = (
            _blocks(crossed[0] if len(crossed) == 1 else sparse.hstack(crossed, "csr")) if size else []
        )
        self._cells = sum(table.nnz for _, table in self._blocks)
        self._products = sum(np.square(np.diff(table.indptr), dtype=float).sum() for _, table in self._blocks)
        if len(weights) > 2:
            self._find_redundant()

    @property
    def rank(self) -> int:
        return len(self._first) + int(self._free.sum())

    def solve(self, sums: Sequence[np.ndarray], norms: np.ndarray) -> list[np.ndarray]:
        """The effects of some columns, from their sums in each level and their norms."""
        means = sums[0] / self._first
        if not self._blocks:
            return [means]
        right = np.vstack(sums[1:]) - sum(self._map(lambda b: b[1].T @ means[b[0]], self._blocks))
        rest = self._solved(right, norms, TOLERANCE)
        if self._probed.any():
            rest += self._evened(right - self._times(rest), norms)
        return [means + self._offsetting(rest), *np.split(rest, self._starts[1:-1])]

    def null_vector(self) -> list[np.ndarray]:
        """Random effects that add up to zero in every row, and so wherever a prediction is determined."""
        rng, rest = np.random.default_rng(0), np.zeros((len(self._weights), 1))
        if (probed := self._probed).any():
            rest[probed] = rng.normal(size=(probed.sum(), 1))
            rest -= self._solved(self._times(rest), self._norms(rest), TOLERANCE)
        result = [self._offsetting(rest)[:, 0], *np.split(rest[:, 0], self._starts[1:-1])]
        for j, i in self._partners.items():
            components = self.components[i, j]
            shifts = rng.normal(size=components.count)
            result[i] += shifts[components.left]
            result[j] -= shifts[components.right]
        return result

    def normalise(self, effects: list[np.ndarray], sets: Sequence[int], orders: Sequence[np.ndarray]) -> None:
        """Move constants toward the earlier of `sets`, in place, leaving each row's sum as it is.

        In each component of a later set, the level that comes first in its order becomes zero.
        """
        pairs = self.components | {(j, i): own.transposed for (i, j), own in self.components.items()}
        for place in reversed(range(1, len(sets))):
            j = sets[place]
            i = max(sets[:place], key=lambda i: pairs[i, j].count)
            first = np.unique(pairs[i, j].right[orders[j]], return_index=True)[1]
            shifts = effects[j][orders[j][first]]
            effects[i] += shifts[pairs[i, j].left]
            effects[j] -= shifts[pairs[i, j].right]

    @property
    def _probed(self) -> np.ndarray:
        """Marks the redundant levels that components do not show."""
        return ~self._free & ~self._counted

    def _evened(self, residual: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """A correction in which all levels move, if it is quickly found.

        A level that is held at zero collects the rounding of all the equations that imply its own, the more
        the smaller its part in them.
        """
        scale, norms = 1 / self._roots, np.where(norms > 0, norms, 1)
        most = max(min(_EVENING_WORK // self._cells, _MOST_EVENING), _QUICK_ITERATIONS)
        step = self._iterate(scale, np.copy, residual * scale / norms, TOLERANCE, most)
        # The system is singular, so a long step has run off along a null vector.
        return (
            np.zeros_like(residual) if step is None or abs(step).max() > _NULL_SIZE else step * scale * norms
        )

    def _offsetting(self, rest: np.ndarray) -> np.ndarray:
        """The first set's effects that best cancel these of the others."""
        return np.vstack(list(self._map(lambda block: block[1] @ rest, self._blocks))) / -self._first

    def _times(self, x: np.ndarray) -> np.ndarray:
        def through(block: tuple[slice, sparse.csr_array]) -> np.ndarray:
            rows, table = block
            return table.T @ (table @ x / self._first[rows])

        return self._among @ x - sum(self._map(through, self._blocks))

    def _norms(self, x: np.ndarray) -> np.ndarray:
        return column_norms(x * self._roots)

    def _solved(self, right: np.ndarray, norms: np.ndarray, tolerance: float) -> np.ndarray:
        norms = np.where(norms > 0, norms, 1)
        x = None
        if not self._thorough and self._products > _CHEAP_PRODUCTS * self._cells:
            x = self._iterate(
                self._scale, self._anchored, right * self._scale / norms, tolerance, _QUICK_ITERATIONS
            )
        if x is None:
            self._thorough = self._thorough or self._prepare()
            x = self._thorough(right * self._scale / norms, tolerance, MAX_ITERATIONS)
        if x is None:
            raise ModelError(
                f"The absorbed effects did not converge in {MAX_ITERATIONS:,} iterations, since too few rows "
                "link their levels or the weights are too uneven; absorb fewer effects, or coarser ones."
            )
        return x * self._scale * norms

    @property
    def _scale(self) -> np.ndarray:
        """Gives each free level unit weight, and the others none."""
        return self._free[:, None] / self._roots

    def _iterate(
        self, scale: np.ndarray, preconditioned: Operator, right: np.ndarray, tolerance: float, most: int
    ) -> Any:
        return conjugate_gradients(
            lambda x: scale * self._times(scale * x), preconditioned, right, tolerance, most
        )

    def _anchored(self, residual: np.ndarray) -> np.ndarray:
        """A step in which the anchors move too, and are then taken off. Held still, they would slow it."""
        sums = residual * self._roots
        anchored = np.array([np.bincount(self._anchors, column, len(sums)) for column in sums.T]).T
        step = (sums - anchored) / self._weights
        return (step - step[self._anchors]) * self._roots

    def _prepare(self) -> Solver:
        """A solver from the complement or, if that is too large to form, from its diagonal."""
        tables = [(table, table.multiply(1 / self._first[rows]).tocsr()) for rows, table in self._blocks]
        if min(self._products, len(self._weights) ** 2) > max(8 * self._cells, _SMALL_COMPLEMENT):
            explained = sum(table.multiply(shares).sum(axis=0) for table, shares in tables)
            left = 1 - np.reshape(explained, (-1, 1)) / self._weights
            self._free &= left[:, 0] > REDUNDANT
            return partial(
                self._iterate, self._scale, lambda residual: residual / np.maximum(left, REDUNDANT)
            )
        complement = self._among - sum(self._map(lambda pair: pair[0].T.tocsr() @ pair[1], tables))
        scale = sparse.diags_array(self._scale[:, 0])
        elimination = Elimination.of((scale @ complement @ scale).tocsr())
        self._free[elimination.redundant] = False
        return elimination.solve

    def _find_redundant(self) -> None:
        """With three sets or more, components miss some redundant levels, as of age, period and cohort.

        What a solve cannot recover of a random vector is a null vector.
        """
        from scipy.linalg import qr

        rng, root, probes, found = np.random.default_rng(0), self._roots, 2, 0
        while self._free.any():
            free = self._free.copy()
            null = rng.normal(size=(len(root), probes)) * free[:, None] / root
            for _ in range(2):  # The second solve removes what the first left in weak directions.
                if self._norms(null).max() > _NULL_SIZE / 100:
                    null -= self._solved(self._times(null), self._norms(null), _PROBE_TOLERANCE)
            if (free != self._free).any():
                continue
            basis, sizes, _ = np.linalg.svd(null * root, full_matrices=False)
            if not (count := int(np.count_nonzero(sizes > _NULL_SIZE))):
                return
            if (found := found + count) > _MOST_PROBED:
                raise ModelError(
                    f"More than {_MOST_PROBED:,} levels of the absorbed effects are redundant in ways that "
                    "no two of them show, too many to count the degrees of freedom; absorb fewer effects."
                )
            self._free[qr(basis[:, :count].T, mode="r", pivoting=True)[1][:count]] = False
            self._thorough = self._prepare()
            probes = min(2 * count, _MOST_PROBES) if count == probes else 2


def _first_of_each(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each entry, the place of the one with the lowest value in its group. Groups count from zero."""
    order = np.lexsort([values, groups])
    counts = np.bincount(groups)
    return order[np.cumsum(counts) - counts][groups]


def _blocks(table: sparse.csr_array) -> list[tuple[slice, sparse.csr_array]]:
    """Runs of rows with about as many cells, each worth a thread."""
    count = int(np.clip(table.nnz // max(_BLOCK_CELLS, 4 * table.shape[1]), 1, _MOST_BLOCKS))
    bounds = np.unique(table.indptr.searchsorted(np.linspace(0, table.nnz, count + 1)))
    blocks = []
    for first, stop in pairwise(bounds):
        cells, block = slice(*table.indptr[[first, stop]]), sparse.csr_array((stop - first, table.shape[1]))
        # The constructor, like slicing, would copy the cells.
        block.data, block.indices = table.data[cells], table.indices[cells]
        block.indptr = table.indptr[first : stop + 1] - cells.start
        blocks.append((slice(first, stop), block))
    return blocks
