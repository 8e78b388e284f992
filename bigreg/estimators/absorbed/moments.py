"""The pass of a model with absorbed effects: sums for each level, and the cells that link the levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa

from bigreg.design.cells import aligned, compact, crossed
from bigreg.design.effect_levels import (
    Labels,
    Levels,
    check_whole,
    effect_columns,
    effect_places,
    effect_rows,
    effect_slopes,
)
from bigreg.design.identifiers import keys_of
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.engine import budget
from bigreg.engine.units import format_bytes
from bigreg.errors import ModelError
from bigreg.estimators.absorbed.cell_store import CellStore
from bigreg.kernels.columns import double_columns
from bigreg.kernels.effects import add_shifted
from bigreg.kernels.numbering import KeyIndex, add_scaled_columns, numbered
from bigreg.linalg.cells import Cells
from bigreg.model.estimator import Context
from bigreg.moments.partial import RESPONSE, Column, Partial
from bigreg.moments.working import Moments, Working
from bigreg.sources.base import Batch
from bigreg.storage import unsaved

_STATE_BYTES = 8_000_000  # Not known before the pass. This makes tasks long enough to outweigh merging.
_SUM_BYTES = 40  # What a sum takes at the peak, while it is merged and solved.
_RESERVED_BYTES = 1 << 28  # For a large table, which growing in steps would copy again and again.
_LABEL_COPIES = 3  # At the peak, while their parts are joined.
_ONES: Column = ((), (), ())
_COUNT: Column = ((("<count>", 0),), (), ())  # Of rows, where that is not their weight.


def _levels_from(first: int, columns: Sequence[pa.Array], places: np.ndarray) -> Levels:
    """The levels whose number is `first` or more, from rows and their numbers."""
    examples = np.empty(places.max() + 2 - first, np.intp)
    examples[np.maximum(places - (first - 1), 0)] = np.arange(len(places))
    return Levels.of(columns, examples[1:])


@dataclass(eq=False)
class LevelSums:
    """The weighted sums in each level of an effect that was met."""

    parts: tuple[Levels, ...]  # Of the levels, each far shorter than the last, so that adding some is cheap.
    table: np.ndarray  # (levels, columns) It may have spare rows.
    keys: np.ndarray | None = unsaved()  # noqa: RUF009
    index: KeyIndex | None = unsaved()  # noqa: RUF009

    @classmethod
    def of(cls, columns: Sequence[pa.Array], repeats: bool) -> tuple[Self, np.ndarray]:
        """The levels of some rows, with nothing summed yet, and each row's number. See `numbered`."""
        keys, places = numbered(keys_of(columns), repeats)
        every = len(keys) == len(places)
        levels = Levels(tuple(map(Labels.of, columns))) if every else _levels_from(0, columns, places)
        return cls((levels,), np.zeros((0, 0)), keys), places

    @classmethod
    def at(cls, known: np.ndarray) -> tuple[Self, np.ndarray]:
        """The same for rows that have numbers already, which are then the labels. Some may have no rows."""
        low, high = known.min(), known.max() + 1
        if 4 * (high - low) <= len(known):
            labels, places = np.arange(low, high), known - low if low else known
        else:
            labels, places = numbered(known.view(np.uint64))
        return cls((Levels((Labels(labels.view(np.int64)),)),), np.zeros((0, 0))), places

    @property
    def levels(self) -> Levels:
        self.parts = (reduce(lambda later, earlier: earlier + later, reversed(self.parts)),)
        return self.parts[0]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    @property
    def sums(self) -> np.ndarray:
        return self.table[: self.size]

    def places(self, other: Self) -> np.ndarray:
        """The number of each of the other's levels. New ones are added, though not yet to the table."""
        self.index = self.index or KeyIndex(keys_of(self.levels.columns) if self.parts else None)
        self.keys = None
        places = self.index.number(keys_of(other.levels.columns) if other.keys is None else other.keys)
        if len(self.index) > self.size:
            self.parts += (_levels_from(self.size, other.levels.columns, places),)
        while len(self.parts) > 1 and len(self.parts[-2]) < 2 * len(self.parts[-1]):
            self.parts = (*self.parts[:-2], self.parts[-2] + self.parts[-1])
        return places

    def make_room(self, width: int, stays: bool) -> None:
        (rows, columns), old, needed = self.table.shape, self.table, self.size
        if rows < needed or columns < width:
            # Spare rows take no memory until they are written, if the table `stays` in this process.
            reserved = _RESERVED_BYTES // (8 * width) if stays and old.nbytes > _RESERVED_BYTES / 100 else 0
            self.table = np.zeros((max(needed, 4 * min(rows, needed), reserved), width))
            self.table[: min(rows, needed), :columns] = old[:needed]


@dataclass(eq=False)
class EffectSums:
    """The `columns` of the tables are ones, a layout's numbers, the response, and the cells that were met."""

    partial: Partial = field(default_factory=Partial)  # Of the model without its effects.
    columns: tuple[Column, ...] = ()
    origin: np.ndarray = field(default_factory=lambda: np.zeros(0))  # Taken off them before they are summed.
    effects: tuple[LevelSums, ...] = ()  # Those of a slope are also weighted by its variable.
    cells: CellStore | None = unsaved()  # noqa: RUF009

    @property
    def counts(self) -> list[np.ndarray]:
        """The rows in each level."""
        place = self.columns.index(_COUNT) if _COUNT in self.columns else 0
        return [own.sums[:, place].astype(np.int64) for own in self.effects]


@dataclass(frozen=True, eq=False)
class EffectMoments(Moments[EffectSums]):
    """The accumulator with absorbed effects.

    Like a partial, its state knows the regressors' levels by label, and is coded when all are known. Several
    effects have cells, which may be as many as the rows, so their batches are merged in order.
    """

    memory: float = unsaved()
    room: int = unsaved()  # For the cells.
    scratch: str | None = unsaved()
    each_row: bool = False  # Whether every row must remain a cell of its own.
    known: tuple[Levels, ...] = ()  # Each effect's levels, if the rows come with their places among them.
    counting: bool = True  # Whether the state's `counts` are wanted.

    label = "Absorbing"
    state_bytes = _STATE_BYTES

    @classmethod
    def of(cls, spec: Spec, context: Context) -> Self:
        memory, scratch = context.execution.memory, context.execution.scratch
        room = int(context.share * budget.total_bytes(memory))
        return cls(spec, memory or budget.default_memory(), room, scratch)

    @property
    def in_order(self) -> bool:
        return self.each_row or bool(self.known) or len(self.spec.formula.effects) > 1

    def start(self) -> EffectSums:
        return EffectSums()

    def rows(self, batch: Batch) -> Rows:
        return effect_rows(self.spec, batch.table, batch.origin)

    def add(self, state: EffectSums, working: Working) -> EffectSums:
        own = EffectSums(Partial.of(self.layout, working.rows, working.response, working.weights))
        if len((working := working.weighted()).rows):
            self._sum(own, working)
        if state.effects:
            return self._joined(state, own)
        return replace(own, partial=state.partial.merge(own.partial, self.layout))

    def merge(self, left: EffectSums, right: EffectSums) -> EffectSums:
        if not self.in_order:
            left = replace(left, effects=tuple(LevelSums(own.parts, own.sums.copy()) for own in left.effects))
        return self._joined(left, right)

    def _sum(self, state: EffectSums, working: Working) -> None:
        rows, weights = working.rows, working.weights
        if self.known:
            found = [LevelSums.at(own) for own in effect_places(rows)]
        else:
            check_whole(self.spec, effects := effect_columns(rows), rows.origin)
            found = [LevelSums.of(own, self.in_order) for own in effects]
        state.effects, places = zip(*found, strict=True)
        numbers, slopes = [*map(rows.product, self.layout.numbers), working.response], effect_slopes(rows)
        origin = np.median([each[:: len(rows) // 100 + 1] for each in numbers], axis=1)
        doubles, none = double_columns(numbers, len(rows)), double_columns([], len(rows))
        state.columns = (_ONES, *((monomial, (), ()) for monomial in self.layout.numbers), RESPONSE)
        state.origin = np.array([0.0, *origin])

        # A row has one entry among a factor's columns, so they cost no more than one number.
        strips, counted = [], self.counting and any(own is not None for own in [weights, *slopes])
        for term, monomials in self.layout.groupings.items():
            codes, met = crossed([compact(rows.factor(label)) for label in term])
            for monomial in [(), *monomials]:
                strips.append((len(state.columns) + codes, rows.product(monomial) if monomial else 1.0))
                state.columns += tuple((monomial, term, cell) for cell in met)
        self._make_room(state, (_COUNT,) * counted)
        plain = np.ones(len(rows)) if weights is None else np.ascontiguousarray(weights)
        for sums, own, slope in zip(state.effects, places, slopes, strict=True):
            scales = plain if slope is None else plain * slope
            add_scaled_columns(own, scales, doubles, origin, sums.table)
            for columns, values in strips:
                spots, flat = own * len(state.columns) + columns, sums.table.reshape(-1, 1)
                add_scaled_columns(spots, scales * values, none, origin, flat)
            if counted:
                sums.table[:, -1] = np.bincount(own)
        if self.each_row or len(places) > 1:
            state.cells = CellStore()
            state.cells.append(self._cells(state.effects, places, working))

    def _cells(self, effects: Sequence[LevelSums], places: Sequence[np.ndarray], working: Working) -> Cells:
        """Their levels are numbered as in `effects`, or as in `known` if there are such."""
        rows, weights, sizes = working.rows, working.weights, [own.size for own in effects]
        slopes, values = effect_slopes(rows), np.zeros((0, 0))
        if any(own is not None for own in slopes):
            values = np.array([np.ones(len(rows)) if own is None else own for own in slopes])
        elif 2 * math.prod(sizes) <= len(rows) and not self.each_row:
            totals = np.bincount(np.ravel_multi_index(places, sizes), weights).astype(float)
            levels = list(np.unravel_index(met := np.flatnonzero(totals), sizes))
            if self.known:
                levels = [own.levels.labels[0].data[at] for own, at in zip(effects, levels, strict=True)]
            return Cells(np.array(levels, np.uint32), totals[met])
        cells = Cells(np.array(effect_places(rows) if self.known else places, np.uint32), values=values)
        return cells if weights is None else cells._replace(weights=np.array(weights))

    def _joined(self, total: EffectSums, other: EffectSums) -> EffectSums:
        """Add the other state to `total`, in place."""
        total.partial = total.partial.merge(other.partial, self.layout)
        if not other.effects:
            return total
        if not total.effects:
            total.columns, total.origin = other.columns, other.origin
            parts = (self.known[k : k + 1] for k in range(len(other.effects)))
            total.effects = tuple(LevelSums(own, np.zeros((0, 0))) for own in parts)
            total.cells = CellStore(self.room, self.scratch)
        pairs = list(zip(total.effects, other.effects, strict=True))
        places = [own.levels.labels[0].data if self.known else sums.places(own) for sums, own in pairs]
        columns = self._make_room(total, other.columns)
        for (sums, own), found in zip(pairs, places, strict=True):
            add_shifted(found, columns, other.origin - total.origin[columns], own.sums, sums.table)
        for run in other.cells or ():
            for found, own in zip(places, () if self.known else run.levels, strict=False):
                found.astype(np.uint32).take(own.astype(np.intp), out=own, mode="clip")
            assert total.cells
            total.cells.append(run)
        return total

    def _make_room(self, state: EffectSums, columns: tuple[Column, ...]) -> np.ndarray:
        """Fit the tables to the levels and to these columns, and give the places of the columns."""
        state.columns, places = aligned(state.columns, columns)
        state.origin = np.append(state.origin, np.zeros(len(state.columns) - len(state.origin)))
        levels, memory = sum(own.size for own in state.effects), self.memory
        text = sum(part.text_bytes for own in state.effects for part in own.parts)
        room = max(memory - budget.PROCESS_BYTES - 2 * budget.BATCH_BYTES, memory / 4)
        sum_bytes, label_bytes = _SUM_BYTES * len(state.columns) * levels, _LABEL_COPIES * text
        if sum_bytes + label_bytes > room:
            what = f"from {len(state.columns):,} columns"
            remedy = "absorb the factors among the regressors too"
            if label_bytes > sum_bytes:
                what, remedy = f"with {format_bytes(text)} of labels", "give the levels shorter labels"
            raise ModelError(
                f"Absorbing {levels:,} or more levels {what} needs more than {format_bytes(int(memory))} "
                f"of memory; raise memory=, leave out an effect, or {remedy}."
            )
        for sums in state.effects:
            sums.make_room(len(state.columns), self.in_order)
        return places
