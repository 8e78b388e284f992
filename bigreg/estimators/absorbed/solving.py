"""From the sums by level and the cells to the effects on each column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.spec import Spec
from bigreg.estimators.absorbed.cell_store import CellStore
from bigreg.estimators.absorbed.moments import EffectSums
from bigreg.estimators.absorbed.scoring import Effect
from bigreg.linalg.cells import Cells, peeled
from bigreg.linalg.effects import EffectSystem
from bigreg.linalg.redundancy import Redundancy
from bigreg.moments.recode import recoded

_CONSTANT = 1e-22  # Of a slope's sum of squares in a level: if no more is about its mean, that is rounding.


@dataclass(frozen=True, eq=False)
class Structure:
    """What follows from the levels that the rows have, whatever their weights. Lists are by effect."""

    redundancy: Redundancy
    rank: int
    exact: bool  # Otherwise the rank may be less.
    nulls: Sequence[np.ndarray | None]
    counts: Sequence[np.ndarray]
    shared: Sequence[np.ndarray]
    orders: Sequence[np.ndarray]  # R's order of the levels, for the effects after the first.


class EffectSolver:
    """The system of some sums, which it uses up. It has the largest effect first and the slopes last.

    Where a level has an intercept too, its slope is solved about the level's mean.
    """

    def __init__(
        self,
        spec: Spec,
        sums: EffectSums,
        coding: Coding,
        structure: Structure | None,
        threads: int,
        right: Sequence[np.ndarray] = (),  # Sums by level to solve for, in place of those of [X y].
    ) -> None:
        terms, sizes = spec.formula.effects, [len(own.levels) for own in sums.effects]
        self._spec, self.structure, self._plain = spec, structure, sum(slope is None for _, slope in terms)
        self._levels = [own.levels for own in sums.effects]
        self._counts = structure.counts if structure else sums.counts
        self._sets = sorted(range(len(sizes)), key=lambda k: -sizes[k] if k < self._plain else 0)
        self._starts = np.cumsum([0, *(sizes[k] for k in self._sets)])
        width = right[0].shape[1] if right else coding.width
        self._weights, self._sums = np.empty(self._starts[-1]), np.empty((self._starts[-1], width))
        weights, tables = self._split(self._weights), self._split(self._sums)
        shares = recoded(np.eye(len(sums.columns)), sums.columns, coding)
        for k, own in enumerate(sums.effects):
            weights[k][:] = own.sums[:, 0]
            tables[k][:] = right[k] if right else np.dot(own.sums, shares[1:].T, out=tables[k])
        self.totals = tables[np.argmin(sizes[: self._plain])].sum(axis=0)  # Of [X y] less the origin.
        cells, sums.effects = sums.cells or CellStore(), ()

        self._centres: dict[int, tuple[int, np.ndarray]] = {}  # For a slope: its intercepts, and its means.
        self._units: dict[int, float] = {}  # Of a slope's variable.
        for k, (term, slope) in enumerate(terms):
            if slope and (term, None) in terms:
                owner = terms.index((term, None))
                self._centres[k] = owner, weights[k] / weights[owner]
                tables[k] -= self._centres[k][1][:, None] * tables[owner]
        self._weights[self._starts[self._plain] :] = 0
        self._cells = cells.empty_like()
        for run in self._arranged(cells.drained()):
            self._cells.append(run)
        self._squares = self._split(self._weights.copy())  # About zero.
        for k, (owner, means) in self._centres.items():
            self._squares[k] += weights[owner] * means**2
            weights[k][weights[k] <= _CONSTANT * self._squares[k]] = 0
        for k, unit in self._units.items():
            weights[k] /= unit**2
            tables[k] /= unit
        self._system = EffectSystem(self._cells, self._starts, self._weights, threads)

    def solve(self, norms: np.ndarray, tolerance: float) -> tuple[tuple[Effect, ...], np.ndarray]:
        """The effects on each column of [X y], and the cross-product that they explain."""
        redundancy = self.structure.redundancy if self.structure else Redundancy(self._system, self._plain)
        probes = redundancy.probes[:, : 0 if self.structure else None]
        solved, nulls = self._system.solve(self._sums, norms, tolerance, probes)
        found = self.structure = self.structure or self._structure(redundancy, nulls)
        with np.errstate(over="ignore", invalid="ignore"):
            explained = self._sums.T @ solved
        columns = [np.ascontiguousarray(own.T) for own in self._uncentred(solved)]
        places = np.argsort(self._sets)[: self._plain].tolist()
        redundancy.normalise([columns[k].T for k in self._sets], places, found.orders)
        sloped = [k >= self._plain for k in range(len(columns))]
        fields = self._levels, columns, self._squares, self._counts, found.shared, found.nulls, sloped
        return tuple(map(Effect, *fields)), explained

    def _structure(self, redundancy: Redundancy, nulls: np.ndarray) -> Structure:
        rank, exact, null = redundancy.counted(self._system, nulls)
        counts = np.concatenate([self._counts[k] for k in self._sets])[:, None]
        plain = np.arange(len(counts)) < self._starts[self._plain]
        shared = peeled(self._cells, counts, lambda left: plain & (left[:, 0] == 1))
        shared *= counts > plain[:, None]
        variables, terms = self._spec.variables, self._spec.formula.absorbed
        return Structure(
            redundancy,
            rank,
            exact,
            [None] * len(self._sets)
            if null is None
            else [own[:, 0] for own in self._uncentred(null[:, None])],
            self._counts,
            self._split(shared[:, 0]),
            [self._levels[k].order([variables[label] for label in terms[k]]) for k in range(1, self._plain)],
        )

    def _split(self, array: np.ndarray) -> list[np.ndarray]:
        """Views of each effect's part, in the formula's order."""
        parts = np.split(array, self._starts[1:-1])
        return [parts[place] for place in np.argsort(self._sets)]

    def _uncentred(self, solved: np.ndarray) -> list[np.ndarray]:
        values = self._split(solved)
        for k, unit in self._units.items():
            values[k] /= unit
        for k, (owner, means) in self._centres.items():
            values[owner] -= means[:, None] * values[k]
        return values

    def _arranged(self, runs: Iterator[Cells]) -> Iterator[Cells]:
        """The cells as the system takes them. It adds up the squares of the slopes on the way."""
        squares, starts = self._split(self._weights), self._starts[:-1, None].astype(np.uint32)
        for run in runs:
            for k in range(self._plain, len(self._sets)):
                self._units[k] = self._units.get(k) or np.ptp(run.values[k]) or abs(run.values[k, 0]) or 1.0
                if k in self._centres:
                    run.values[k] -= self._centres[k][1].take(run.levels[k])
                np.add.at(
                    squares[k], run.levels[k], run.values[k] ** 2 * (run.weights if run.weights.size else 1)
                )
                run.values[k] /= self._units[k]
            np.add(run.levels[self._sets], starts, out=run.levels)
            yield run
