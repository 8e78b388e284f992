"""The pass that summarises the rows of each group."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigreg.arrays import take_rows
from bigreg.design.keys import Keys, occupied
from bigreg.design.rows import usable_rows
from bigreg.design.spec import Spec
from bigreg.engine import Reduction
from bigreg.engine.units import format_bytes
from bigreg.errors import ModelError
from bigreg.lazy import cached_property
from bigreg.moments.by_key import MomentsByKey
from bigreg.moments.key_counts import KeyCounts
from bigreg.moments.layout import Layout
from bigreg.moments.stack import KeyedRows
from bigreg.sources.base import Batch
from bigreg.storage import unsaved

_KEY_BYTES = 200  # The Python objects of a group's key.
_STATES_HELD = 8  # About how many states the tasks and the merge tree hold at once.


@dataclass(frozen=True, eq=False)
class ByGroup(Reduction[Any]):
    """Summarises each key's usable rows, and refuses more groups than `memory` bytes can hold."""

    spec: Spec
    keys: Keys
    memory: float = unsaved(np.inf)

    label = "Fitting groups"
    stretch = 2  # Every batch updates every group.

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.spec.formula, self.spec.variables)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.spec.columns, *self.keys.columns]))

    @property
    def width(self) -> int:
        return max(self.spec.width, self.layout.width) + len(self.keys.columns)

    def start(self) -> MomentsByKey:
        return MomentsByKey()

    def merge(self, left: MomentsByKey, right: MomentsByKey) -> MomentsByKey:
        merged = left.merge(right, self.layout)
        self._check_room(*merged.size)
        return merged

    def absorb(self, state: MomentsByKey, batch: Batch) -> MomentsByKey:
        table = batch.table
        codes, keys = self.keys.encode(table)
        if n_missing_key := int(np.count_nonzero(codes < 0)):
            state = replace(state, n_missing_key=state.n_missing_key + n_missing_key)
            keyed = np.flatnonzero(codes >= 0)
            table, codes = take_rows(table, keyed), codes.take(keyed)
        if not len(codes):
            return state
        codes, keys = occupied(codes, keys)
        rows = usable_rows(self.spec, table, batch.origin)
        used, weights = rows.pick(codes), rows.weights
        tallies = KeyCounts.of(rows, weights, used, len(keys)).with_incomplete(rows, table, codes)
        keyed_rows = KeyedRows(self.layout, rows, rows.target, weights, keys, used, tallies)
        state = state.absorb(keyed_rows, self._check_room)
        self._check_room(*state.size)
        return state

    def _check_room(self, groups: int, nbytes: int) -> None:
        if (need := _STATES_HELD * (nbytes + groups * _KEY_BYTES)) > self.memory:
            raise ModelError(
                f"There are {groups:,} or more groups of {' and '.join(self.keys.columns)}, which need "
                f"at least {format_bytes(need)}, and the budget is {format_bytes(self.memory)}; group by "
                "coarser columns, fit some of the groups at a time, or raise memory=."
            )
