"""The pass of a model with absorbed effects: sums for each level, and weights for each occupied cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import numpy as np
import pyarrow as pa

from bigreg.design.cells import aligned, compact, crossed
from bigreg.design.effect_levels import Levels, check_whole, effect_columns, effect_rows
from bigreg.design.identifiers import keys_of
from bigreg.design.rows import Rows
from bigreg.engine.budget import BATCH_BYTES, PROCESS_BYTES
from bigreg.engine.units import format_bytes
from bigreg.errors import ModelError
from bigreg.kernels.numbering import KeyIndex
from bigreg.linalg.cells import Cells, Pair
from bigreg.moments.partial import RESPONSE, Column, Partial
from bigreg.moments.working import Moments, Working
from bigreg.sources.base import Batch
from bigreg.storage import unsaved

_LOOSE_CELLS = 12_000_000  # Pairs that may wait to be gathered, since that is wasted if few repeat.
_STATE_BYTES = 8_000_000  # Not known before the pass. This makes tasks long enough to outweigh merging.
# What a sum and a cell take at the peak, while they are merged and solved.
_SUM_BYTES, _CELL_BYTES, _WEIGHTED_CELL_BYTES = 40, 40, 72
_ONES: Column = ((), (), ())


@dataclass(eq=False)
class LevelSums:
    """For each level of an effect that was met: its number of rows, and its weighted sums."""

    levels: Levels
    counts: np.ndarray
    table: np.ndarray  # (columns, levels)
    index: KeyIndex | None = unsaved()  # noqa: RUF009

    @classmethod
    def of(cls, columns: Sequence[pa.Array]) -> tuple[Self, np.ndarray]:
        """The levels of some rows, with nothing summed yet, and the number of each row's."""
        index = KeyIndex()
        places = index.number(keys_of(columns))
        levels = Levels.of(columns, _examples(places, 0, len(index)))
        return cls(levels, np.zeros(len(index)), np.zeros((0, 0)), index), places

    def places(self, columns: Sequence[pa.Array]) -> np.ndarray:
        """The number of each row's level. New levels are added, though not yet to the table."""
        self.index = self.index or KeyIndex(keys_of(self.levels.columns))
        places, known = self.index.number(keys_of(columns)), len(self.counts)
        if added := len(self.index) - known:
            self.levels += Levels.of(columns, _examples(places, known, added))
            self.counts = np.append(self.counts, np.zeros(added))
        return places


def _examples(places: np.ndarray, first: int, count: int) -> np.ndarray:
    """A row that has each of `count` places from `first` on."""
    rows, examples = np.flatnonzero(places >= first), np.empty(count, np.intp)
    examples[places.take(rows) - first] = rows
    return examples


@dataclass(eq=False)
class EffectSums:
    """The `columns` of the tables are ones, a layout's numbers, the response, and the cells that were met."""

    partial: Partial = field(default_factory=Partial)  # Of the model without its effects.
    columns: tuple[Column, ...] = ()
    origin: np.ndarray = field(default_factory=lambda: np.zeros(0))  # Taken off them before they are summed.
    effects: tuple[LevelSums, ...] = ()
    cells: dict[Pair, tuple[Cells, ...]] = field(default_factory=dict)

    def shape(self, pair: Pair) -> Pair:
        return len(self.effects[pair[0]].counts), len(self.effects[pair[1]].counts)

    def gather(self, pair: Pair) -> None:
        self.cells[pair] = (Cells.gathered(self.cells[pair], self.shape(pair)),)


@dataclass(frozen=True, eq=False)
class EffectMoments(Moments[EffectSums]):
    """The accumulator with absorbed effects.

    Like a partial, its state knows the regressors' levels by label, and is coded when all are known.
    """

    memory: float = unsaved(np.inf)

    label = "Absorbing"
    state_bytes = _STATE_BYTES

    def start(self) -> EffectSums:
        return EffectSums()

    def rows(self, batch: Batch) -> Rows:
        return effect_rows(self.spec, batch.table, batch.origin)

    def add(self, state: EffectSums, working: Working) -> EffectSums:
        partial = Partial.of(self.layout, working.rows, working.response, working.weights)
        state.partial = state.partial.merge(partial, self.layout)
        working = working.weighted()
        if not len(rows := working.rows):
            return state

        effects, numbers = effect_columns(rows), [*map(rows.product, self.layout.numbers), working.response]
        check_whole(self.spec, effects, rows.origin)
        places: Sequence[np.ndarray]
        if state.effects:
            places = [sums.places(effect) for sums, effect in zip(state.effects, effects, strict=True)]
        else:
            state.columns = (_ONES, *((monomial, (), ()) for monomial in self.layout.numbers), RESPONSE)
            state.origin = np.array([0.0, *(np.median(each[:: len(rows) // 100 + 1]) for each in numbers)])
            state.effects, places = zip(*map(LevelSums.of, effects), strict=True)
        self._add_numbers(state, places, numbers, working.weights)
        self._add_factors(state, places, rows, working.weights)
        if len(places) > 1:
            narrow = [own.astype(np.int32) for own in places]
            weights = None if working.weights is None else working.weights.copy()
            for i, j in combinations(range(len(places)), 2):
                run = Cells(narrow[i], narrow[j], None, weights)
                run = Cells.gathered([run], state.shape((i, j))) if run.repetitive else run
                self._add_cells(state, (i, j), (run,))
        return state

    def merge(self, left: EffectSums, right: EffectSums) -> EffectSums:
        partial = left.partial.merge(right.partial, self.layout)
        left, right = (left, right) if left.effects else (right, left)
        effects = tuple(LevelSums(own.levels, own.counts.copy(), own.table.copy()) for own in left.effects)
        result = EffectSums(partial, left.columns, left.origin, effects, dict(left.cells))
        if not right.effects:
            return result
        pairs = list(zip(effects, right.effects, strict=True))
        places = [sums.places(other.levels.columns) for sums, other in pairs]
        rows = self._make_room(result, right.columns)
        for (sums, other), found in zip(pairs, places, strict=True):
            np.add.at(sums.counts, found, other.counts)
            for row, added, shift in zip(rows, other.table, right.origin - result.origin[rows], strict=True):
                np.add.at(sums.table[row], found, added + shift * other.table[0])
            sums.index = None
        for (i, j), runs in right.cells.items():
            self._add_cells(result, (i, j), tuple(run.renumbered(places[i], places[j]) for run in runs))
        return result

    def _add_numbers(
        self,
        state: EffectSums,
        places: Sequence[np.ndarray],
        numbers: list[np.ndarray],
        weights: np.ndarray | None,
    ) -> None:
        self._make_room(state, ())
        for sums, own in zip(state.effects, places, strict=True):
            _add_at(sums.counts, own, None)
            if weights is None:
                sums.table[0] = sums.counts
            else:
                _add_at(sums.table[0], own, weights)
        values = np.empty(len(places[0]))
        for row, column in enumerate(numbers, start=1):
            np.subtract(column, state.origin[row], out=values)
            if weights is not None:
                values *= weights
            for sums, own in zip(state.effects, places, strict=True):
                _add_at(sums.table[row], own, values)

    def _add_factors(
        self, state: EffectSums, places: Sequence[np.ndarray], rows: Rows, weights: np.ndarray | None
    ) -> None:
        """A row has one entry among a factor's columns, so they cost no more than one number."""
        for term, slopes in self.layout.groupings.items():
            codes, met = crossed([compact(rows.factor(label)) for label in term])
            for monomial in [(), *slopes]:
                values = weights
                if monomial:
                    values = rows.product(monomial) * (np.float64(1) if values is None else values)
                columns = self._make_room(state, tuple((monomial, term, cell) for cell in met))
                for sums, own in zip(state.effects, places, strict=True):
                    _add_at(sums.table.reshape(-1), (columns * len(sums.counts)).take(codes) + own, values)

    def _add_cells(self, state: EffectSums, pair: Pair, added: tuple[Cells, ...]) -> None:
        runs = state.cells[pair] = state.cells.get(pair, ()) + added
        rows, columns = state.shape(pair)
        if sum(map(len, runs)) > min(2 * rows * columns, max(2 * max(map(len, runs)), _LOOSE_CELLS)):
            state.gather(pair)
        self._check_size(state)

    def _make_room(self, state: EffectSums, columns: tuple[Column, ...]) -> np.ndarray:
        """Fit the tables to the levels and to these columns, and give the places of the columns."""
        state.columns, places = aligned(state.columns, columns)
        self._check_size(state)
        state.origin = np.append(state.origin, np.zeros(len(state.columns) - len(state.origin)))
        for sums in state.effects:
            if (shape := (len(state.columns), len(sums.counts))) != (old := sums.table).shape:
                sums.table = np.zeros(shape)
                sums.table[: old.shape[0], : old.shape[1]] = old
        return places

    def _need(self, state: EffectSums) -> int:
        sums = len(state.columns) * sum(len(own.counts) for own in state.effects)
        cells = sum(len(run) for runs in state.cells.values() for run in runs)
        return _SUM_BYTES * sums + (_WEIGHTED_CELL_BYTES if self.spec.weighted else _CELL_BYTES) * cells

    def _check_size(self, state: EffectSums) -> None:
        room, share = max(self.memory - PROCESS_BYTES - 2 * BATCH_BYTES, self.memory / 4), 1.0
        if self._need(state) > room and not self.spec.weighted:
            # Counts are exact in any order, so gathering early changes no bit. It must free enough to last.
            share = 0.8
            for pair in state.cells:
                state.gather(pair)
        if self._need(state) > share * room:
            levels = sum(len(own.counts) for own in state.effects)
            raise ModelError(
                f"Absorbing {levels:,} or more levels from {len(state.columns):,} columns needs more than "
                f"{format_bytes(int(self.memory))} of memory; raise memory=, leave out an effect, or absorb "
                "the factors among the regressors too."
            )


def _add_at(totals: np.ndarray, places: np.ndarray, values: np.ndarray | None) -> None:
    """Add `values`, or ones. `bincount` lets other threads run, but makes a table as large as `totals`."""
    if len(totals) <= 2 * len(places):
        totals += np.bincount(places, values, len(totals))
    else:
        np.add.at(totals, places, 1.0 if values is None else values)
