"""The pass of a model with absorbed effects: sums for each level, and weights for each occupied cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pyarrow as pa

from bigreg.design.coding import Coding, code
from bigreg.design.effect_levels import Levels, effect_rows, keys_of
from bigreg.design.identifiers import KeyIndex, distinct_keys
from bigreg.design.matrix import Matrix
from bigreg.design.partial import Partial
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.design.values import Level
from bigreg.engine.units import format_bytes
from bigreg.errors import ModelError
from bigreg.lazy import cached_property
from bigreg.linalg.cells import Cells, Pair
from bigreg.passes.least_squares import LeastSquares
from bigreg.sources.base import Batch
from bigreg.storage import record, unsaved

_LOOSE_CELLS = 12_000_000  # Pairs that may wait to be gathered, since that is wasted if few repeat.
_STATE_BYTES = 8_000_000  # Not known before the pass. This makes tasks long enough to outweigh merging.
_COPIES = 4  # Of the sums, while they are merged and solved.


@record("level sums")
@dataclass(eq=False)
class LevelSums:
    """For each level of an effect, in the order met: its rows, its weight, and its sums of [X y] - origin."""

    levels: Levels
    table: np.ndarray  # (2 + columns, levels)
    index: KeyIndex | None = unsaved()  # noqa: RUF009

    def places(self, columns: list[pa.Array]) -> np.ndarray:
        """The number of each row's level. New levels are added."""
        keys = keys_of(columns)
        self.index = self.index or KeyIndex(keys_of(self.levels.columns))
        places = self.index.find(keys)
        if len(new := np.flatnonzero(places < 0)):
            codes, distinct = distinct_keys(keys.take(new))
            examples = np.empty(len(distinct), np.intp)
            examples[codes] = new
            places[new] = codes + self.table.shape[1]
            self.index.extend(distinct)
            self.levels += Levels.of(columns, examples)
            self.table = np.hstack([self.table, np.zeros((len(self.table), len(distinct)))])
        return places

    def add(self, row: int, places: np.ndarray, values: np.ndarray | None) -> None:
        size = self.table.shape[1]
        if size <= 2 * len(places):
            self.table[row] += np.bincount(places, values, size)
        else:
            np.add.at(self.table[row], places, 1.0 if values is None else values)


@record("effect sums")
@dataclass(eq=False)
class EffectSums:
    partial: Partial = field(default_factory=Partial)  # Of the model without its effects.
    origin: np.ndarray | None = None
    effects: tuple[LevelSums, ...] = ()
    cells: dict[Pair, tuple[Cells, ...]] = field(default_factory=dict)

    def shape(self, pair: Pair) -> Pair:
        return self.effects[pair[0]].table.shape[1], self.effects[pair[1]].table.shape[1]

    def add_cells(self, pair: Pair, added: tuple[Cells, ...]) -> None:
        runs, shape = self.cells.get(pair, ()) + added, self.shape(pair)
        if sum(map(len, runs)) > min(2 * shape[0] * shape[1], max(2 * max(map(len, runs)), _LOOSE_CELLS)):
            runs = (Cells.gathered(runs, shape),)
        self.cells[pair] = runs


def columns_of(matrix: Matrix) -> list[np.ndarray]:
    """The model matrix without its intercept, column by column."""
    terms = matrix.coding.terms[1:]
    if any(term.contrasts for term in terms):
        return matrix.columns()[1:]
    columns = {place: monomial for term in terms for monomial, (place,) in term.parts()}
    return [matrix.rows.product(columns[place]) for place in sorted(columns)]


@record("regressor levels")
@dataclass(frozen=True, eq=False)
class RegressorLevels(LeastSquares):
    """The partial of the model without its effects, whose levels `Absorbing` must know beforehand."""

    def summarise(self, batch: Batch) -> Partial:
        rows, _ = effect_rows(self.spec, batch.table, batch.origin, False)
        return self.partial_of(rows)


@record("absorbing")
@dataclass(frozen=True, eq=False)
class Absorbing:
    """`levels` are the regressors'. If they have no factors it is None, and this pass makes the partial."""

    spec: Spec
    contrasts: dict[str, str]
    levels: Mapping[str, tuple[Level, ...]] | None
    memory: float = unsaved(np.inf)

    label = "Absorbing"
    state_bytes = _STATE_BYTES

    @cached_property
    def coding(self) -> Coding:
        return code(self.spec.formula, self.spec.variables, self.levels or {}, self.contrasts)

    @cached_property
    def _plain(self) -> LeastSquares:
        return LeastSquares(self.spec)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns

    @property
    def width(self) -> int:
        return max(self.spec.width, self.coding.width)

    def start(self) -> EffectSums:
        return EffectSums()

    def absorb(self, state: EffectSums, batch: Batch) -> EffectSums:
        rows, effects = effect_rows(self.spec, batch.table, batch.origin, False)
        if self.levels is None:
            state.partial = self._plain.merge(state.partial, self._plain.partial_of(rows))
        if (weights := rows.weights) is not None and not weights.all():
            rows, effects = effect_rows(self.spec, batch.table, batch.origin, True)
        if len(rows):
            self._add(state, rows, effects)
        return state

    def _add(self, state: EffectSums, rows: Rows, effects: list[list[pa.Array]]) -> None:
        weights, columns = rows.weights, [*columns_of(Matrix.of(self.coding, rows)), rows.target]
        if state.origin is None:
            state.origin = np.array([np.median(column[:: len(rows) // 100 + 1]) for column in columns], float)
            state.effects = tuple(
                LevelSums(Levels.of(effect, np.zeros(1, np.intp)), np.zeros((2 + len(columns), 1)))
                for effect in effects
            )
        places = [sums.places(effect) for sums, effect in zip(state.effects, effects, strict=True)]
        self._check_size(state)
        for sums, own in zip(state.effects, places, strict=True):
            sums.add(0, own, None)
            if weights is None:
                sums.table[1] = sums.table[0]
            else:
                sums.add(1, own, weights)
        values = np.empty(len(rows))
        for row, (column, origin) in enumerate(zip(columns, state.origin, strict=True), start=2):
            np.subtract(column, origin, out=values)
            if weights is not None:
                values *= weights
            for sums, own in zip(state.effects, places, strict=True):
                sums.add(row, own, values)
        if len(places) > 1:
            narrow, kept = (
                [own.astype(np.int32) for own in places],
                None if weights is None else weights.copy(),
            )
            for i, j in combinations(range(len(places)), 2):
                run = Cells(narrow[i], narrow[j], None, kept)
                state.add_cells(
                    (i, j), (Cells.gathered([run], state.shape((i, j))) if run.repetitive else run,)
                )

    def merge(self, left: EffectSums, right: EffectSums) -> EffectSums:
        partial = self._plain.merge(left.partial, right.partial)
        if left.origin is None or right.origin is None:
            kept = right if left.origin is None else left
            return EffectSums(partial, kept.origin, kept.effects, kept.cells)
        effects = tuple(LevelSums(sums.levels, sums.table.copy()) for sums in left.effects)
        result, places = EffectSums(partial, left.origin, effects, dict(left.cells)), []
        for sums, other in zip(effects, right.effects, strict=True):
            found = sums.places(other.levels.columns)
            self._check_size(result)
            for row, shift in enumerate([0, 0, *(right.origin - left.origin)]):
                sums.table[row, found] += other.table[row] + shift * other.table[1]
            places.append(found.astype(np.int32))
            sums.index = None
        for (i, j), runs in right.cells.items():
            result.add_cells((i, j), tuple(run.renumbered(places[i], places[j]) for run in runs))
        return result

    def _check_size(self, state: EffectSums) -> None:
        if (need := _COPIES * sum(sums.table.nbytes for sums in state.effects)) > self.memory:
            levels = sum(sums.table.shape[1] for sums in state.effects)
            raise ModelError(
                f"Absorbing {levels:,} or more levels from {self.coding.width:,} columns needs over "
                f"{format_bytes(need)} of memory; raise memory=, or absorb the factors among "
                "the regressors too."
            )
