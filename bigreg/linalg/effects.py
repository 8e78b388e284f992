"""The normal equations of several sets of indicators or slopes, which may have millions of columns.

The first and largest set has a diagonal block and is eliminated exactly. The others solve its Schur
complement, which may be singular: any solution gives the same fit, so none depends on knowing the rank.
Conjugate gradients do it if the levels are well connected, and otherwise `Elimination`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigreg.errors import ModelError
from bigreg.kernels.effects import INWARD, LANES, OUTWARD, THROUGH, add_shares, aligned_zeros, sweep
from bigreg.lazy import cached_property
from bigreg.linalg.cells import Cells, Complement, complement
from bigreg.linalg.elimination import REDUNDANT, Elimination
from bigreg.linalg.gradients import Operator, conjugate_gradients

TOLERANCE = 1e-14  # The backward error of a solution.
MAX_ITERATIONS = 20_000
_QUICK_SWEEPS, _SLOW_SWEEPS = 100, 1000  # Iterations before a small complement pays, and a large one.
_QUICK_PRODUCTS = 100  # Iterations on the complement before its elimination pays.
_CHEAP_PRODUCTS = 100  # For each cell. A complement that takes no more is formed at once.
_FEW_CELLS = 1_000_000
_LEAST_DIAGONAL = 1e-6  # A preconditioner must not magnify the rounding in a redundant level.
_SMALL = 300  # Unknowns that are not worth iterating for.


@dataclass(frozen=True)
class _Unweighted:
    cells: Iterable[Cells]

    def __iter__(self) -> Iterator[Cells]:
        return (Cells(run.levels, values=run.values) for run in self.cells)


class EffectSystem:
    """From cells that can be read many times, where each set's levels start, and each column's squared norm.

    The first set is of indicators. A column whose norm is zero gets no effect.
    """

    def __init__(self, cells: Iterable[Cells], starts: np.ndarray, weights: np.ndarray, threads: int) -> None:
        self.cells, self.starts, self.weights, self._threads = cells, starts, weights, threads
        self._split, self._sets = starts[1], len(starts) - 1
        rest = weights[self._split :, None]
        self._scale = 1 / np.sqrt(np.where(rest > 0, rest, np.inf))  # Gives each later level unit weight.
        self._matrix: Complement | None = None  # Scaled.
        self._elimination: Elimination | None = None
        self._too_large = False
        self._counts = np.zeros(self._split, np.int64)
        for run in cells:
            np.add.at(self._counts, run.levels[0], 1)
        self.n_cells = int(self._counts.sum())
        products = np.square(np.minimum((self._sets - 1) * self._counts, len(rest)), dtype=float).sum()
        few = self.n_cells <= max(
            _CHEAP_PRODUCTS * self._split, _FEW_CELLS
        )  # Many are sorted in many sweeps.
        if len(rest) and few and products <= _CHEAP_PRODUCTS * self.n_cells:
            self._form(thrifty=True)

    def solve(
        self, sums: np.ndarray, norms: np.ndarray, tolerance: float, probes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The effects of some columns, from their sums in each level and their norms; and `null_parts`."""
        effects, split = aligned_zeros(*sums.shape), self._split
        np.divide(sums[:split], self.weights[:split, None], out=effects[:split])
        if self._sets == 1:
            return effects, probes
        rest = self._solved(sums[split:] - self._swept(effects, OUTWARD)[split:], norms, tolerance, probes)
        effects += self.completed(rest[:, : len(norms)])
        return effects, probes - rest[:, len(norms) :]

    def null_parts(self, probes: np.ndarray) -> np.ndarray:
        """What a solve cannot recover of some effects of the later sets. It changes no row's sum."""
        return probes - self._solved(probes[:, :0], np.zeros(0), TOLERANCE, probes)

    def unweighted(self) -> "EffectSystem":
        """A system with the same null vectors, which very uneven weights would blur."""
        if not any(len(run.weights) for run in self.cells):
            return self
        weights = np.zeros(len(self.weights))
        for run in self.cells:
            np.add.at(weights, run.levels.ravel(), np.square(run.values.ravel()) if len(run.values) else 1.0)
        return EffectSystem(_Unweighted(self.cells), self.starts, weights * (self.weights > 0), self._threads)

    def completed(self, rest: np.ndarray) -> np.ndarray:
        """Effects of the later sets, after those of the first that best cancel them."""
        effects, split = aligned_zeros(len(self.weights), rest.shape[1]), self._split
        effects[split:] = rest
        effects = self._swept(effects, INWARD)
        effects[:split] /= -self.weights[:split, None]
        effects[split:] = rest
        return effects

    def _swept(self, x: np.ndarray, way: int) -> np.ndarray:
        parts = []
        for first in range(0, x.shape[1], LANES):
            # Loads wait for stores at the same place in another page, so the tables are staggered.
            own, lanes, out = x[:, first : first + LANES], x, aligned_zeros(len(x) + 34, LANES)[34:]
            if x.shape[1] != LANES:
                lanes = aligned_zeros(len(x), LANES)
                lanes[:, : own.shape[1]] = own
            for run in self.cells:
                sweep(*run, way, lanes, out)
            parts.append(out[:, : own.shape[1]])
        return parts[0] if len(parts) == 1 else np.hstack([x[:, :0], *parts])

    @cached_property
    def _inverse(self) -> np.ndarray:
        """Of the scaled complement's diagonal, if no cell repeats. Uneven weights make it far from one."""
        taken = np.zeros(len(self.weights))
        for run in self.cells:
            add_shares(*run, self.weights, taken)
        return 1 / np.maximum(1 - taken[self._split :, None] * self._scale**2, _LEAST_DIAGONAL)

    def _form(self, thrifty: bool) -> None:
        matrix = complement(self.cells, self.starts, self._counts, thrifty, self._threads)
        self._matrix, self._too_large = matrix and matrix.scaled(self._scale), not (matrix or thrifty)

    def _solved(
        self, right: np.ndarray, norms: np.ndarray, tolerance: float, probes: np.ndarray
    ) -> np.ndarray:
        """The solutions for `right`, and then for the products of `probes`. Cheap ways are tried first."""
        scale, weights, x = self._scale, self.weights[self._split :], None
        norms = np.append(norms, np.sqrt(weights @ np.square(probes)))
        norms[norms == 0] = 1

        def by_sweeps(x: np.ndarray) -> np.ndarray:
            return scale * self._swept(self.completed(scale * x), THROUGH)[self._split :]

        def target(times: Operator) -> np.ndarray:
            return np.hstack([right * scale, times(probes * np.sqrt(weights)[:, None])]) / norms

        for most, thrifty in ((_QUICK_SWEEPS, True), (_SLOW_SWEEPS, False)):
            if x is None and self._matrix is None and not self._too_large:
                x = conjugate_gradients(by_sweeps, self._inverse, target(by_sweeps), tolerance, most, True)
                if x is None:
                    self._form(thrifty)
        if self._too_large:
            x = conjugate_gradients(by_sweeps, self._inverse, target(by_sweeps), tolerance, MAX_ITERATIONS)
        elif (matrix := self._matrix) is not None:
            if not self._elimination and len(right) > _SMALL:
                free = (diagonal := matrix.diagonal) > REDUNDANT
                inverse, dot = (
                    free / np.maximum(diagonal, REDUNDANT),
                    partial(matrix.dot, threads=self._threads),
                )
                x = conjugate_gradients(dot, inverse, target(dot) * free, tolerance, _QUICK_PRODUCTS, True)
            if x is None:  # With the matrix's own product, it could recover a null vector from the rounding.
                self._elimination = self._elimination or Elimination.of(*matrix.whole())
                x = self._elimination.solve(target(by_sweeps), tolerance, MAX_ITERATIONS)
        if x is None:
            raise ModelError(
                f"The absorbed effects did not converge in {MAX_ITERATIONS:,} iterations, since too few rows "
                "link their levels or the weights are too uneven; absorb fewer effects, or coarser ones."
            )
        return x * scale * norms
