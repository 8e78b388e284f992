"""Running a program for each key on that key's rows, in shared passes. The keys are groups or folds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from bigreg.arrays import take_rows
from bigreg.engine.programs import K, Program, T, in_lockstep
from bigreg.engine.protocols import Composite, Reduction
from bigreg.sources.base import Batch

Parts: TypeAlias = Callable[[Batch], Iterable[tuple[Any, Batch]]]  # Keys with their rows, which may overlap.
Encoder: TypeAlias = Callable[[pa.RecordBatch], tuple[np.ndarray, Sequence[Any]]]  # Gives codes and keys.


def by_key(programs: Mapping[K, Program[T]], parts: Parts, columns: Sequence[str]) -> Program[dict[K, T]]:
    """The answer of each key's program, on the rows that `parts` finds for it from `columns`."""

    def one_pass(wanted: dict[K, Reduction[Any]]) -> Program[list[Any]]:
        states = yield ByKey(wanted, parts, tuple(columns))
        return [states[key] if key in states else own.start() for key, own in wanted.items()]

    return in_lockstep(programs, one_pass)


def batches_by_key(encode: Encoder, batch: Batch) -> Iterator[tuple[Any, Batch]]:
    return batches_by_code(batch, *encode(batch.table))


def batches_by_code(batch: Batch, codes: np.ndarray, keys: Sequence[K]) -> Iterator[tuple[K, Batch]]:
    """Each key that has rows, with those in their order. A code is a place in `keys`, or -1 for none."""
    order = np.argsort((codes + 1).astype(np.min_scalar_type(len(keys))), kind="stable")  # A radix sort.
    table, ends = take_rows(batch.table, order), np.cumsum(np.bincount(codes + 1, minlength=len(keys) + 1))
    for key, (start, stop) in zip(keys, pairwise(ends.tolist()), strict=True):
        if stop > start:
            yield key, Batch(table.slice(start, stop - start), batch.origin, 0.0)


@dataclass(frozen=True, eq=False)
class ByKey(Composite[dict[Any, Any]]):
    """The state of each key that has rows, under its own reduction, or else under the `default`."""

    reductions: dict[Any, Reduction[Any]]
    parts: Parts
    key_columns: tuple[str, ...]
    default: Any = None

    label = "Fitting"

    @property
    def stretch(self) -> float:
        """Each key has a fixed cost in each batch."""
        return 2 if len(self.reductions) <= 32 else 4

    @property
    def members(self) -> list[Reduction[Any]]:
        return [*self.reductions.values(), *filter(None, [self.default])]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.key_columns, *super().columns]))

    @property
    def width(self) -> int:
        return len(self.columns) + max(each.width for each in self.members)

    def start(self) -> dict[Any, Any]:
        return {}

    def absorb(self, state: dict[Any, Any], batch: Batch) -> dict[Any, Any]:
        for key, part in self.parts(batch):
            if (own := self.reductions.get(key, self.default)) is not None:
                state[key] = own.absorb(state[key] if key in state else own.start(), part)
        return state

    def merge(self, left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
        merged = dict(left)
        for key, state in right.items():
            own = self.reductions.get(key, self.default)
            if key in left or own.in_order:
                state = own.merge(left[key] if key in left else own.start(), state)
            merged[key] = state
        return merged
