"""The pass that summarises the rows of each group."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigreg.design.cells import compact
from bigreg.design.keys import Keys, occupied
from bigreg.design.rows import usable_rows
from bigreg.design.spec import Spec
from bigreg.engine import Reduction
from bigreg.engine.units import format_bytes
from bigreg.errors import ModelError
from bigreg.expressions.arrow import from_numpy
from bigreg.lazy import cached_property
from bigreg.moments.dealing import deal
from bigreg.moments.groups import Summaries
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Partial
from bigreg.moments.stack import Shape, Spelling
from bigreg.moments.tallies import Tallies
from bigreg.sources.base import Batch
from bigreg.storage import record, unsaved

_KEY_BYTES = 200  # The Python objects of a group's key.
_PARTIAL_BYTES = 2000  # Those of a partial.
_STATES_HELD = 8  # About how many states the tasks and the merge tree hold at once.
# Rough costs in nanoseconds, which choose between a stack and partials.
_PARTIAL_CALL, _STACKED_CELL, _STACKED_PRODUCT = 500_000, 40, 0.2


@record("least squares by group")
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

    def start(self) -> Summaries:
        return Summaries()

    def merge(self, left: Summaries, right: Summaries) -> Summaries:
        partials, added = dict(left.partials), list(right.partials.items())
        stack = left.stack.merge(right.stack, self.layout)
        if stack is None:
            stack = left.stack
            added += [(key, right.stack.partial(n, self.layout)) for n, key in enumerate(right.stack.keys)]
        for key, partial in added:
            partials[key] = partials[key].merge(partial, self.layout) if key in partials else partial
        return self._checked(Summaries(stack, partials, left.n_missing_key + right.n_missing_key))

    def absorb(self, state: Summaries, batch: Batch) -> Summaries:
        table, layout = batch.table, self.layout
        codes, keys = self.keys.encode(table)
        if n_missing_key := int(np.count_nonzero(codes < 0)):
            state = replace(state, n_missing_key=state.n_missing_key + n_missing_key)
            keyed = np.flatnonzero(codes >= 0)
            table, codes = table.take(from_numpy(keyed)), codes.take(keyed)
        if not len(codes):
            return state
        codes, keys = occupied(codes, keys)
        rows = usable_rows(self.spec, table, batch.origin)
        used = codes if rows.index is None else codes.take(rows.index)
        factors = {label: compact(rows.factor(label)) for label in layout.factors}
        sizes = {label: len(factor.levels) for label, factor in factors.items()}

        # The cells of too many levels cannot even be counted.
        spelling = Spelling.of(layout, rows, factors) if Shape(0, 0, 0).suits(layout, sizes) else None
        shape = spelling and Shape(len(keys), len(spelling.first), len(spelling.columns))
        if spelling and shape and shape.suits(layout, sizes) and _stack_is_quicker(shape, len(rows)):
            self._check_room(len(keys), shape.nbytes)
            tallies = Tallies.of(rows, table, codes, len(keys), factors)
            if stack := state.stack.absorb(spelling, keys, used, tallies):
                return self._checked(replace(state, stack=stack))
        self._check_room(len(keys), len(keys) * (_PARTIAL_BYTES + 8 * layout.width**2))
        tallies = Tallies.of(rows, table, codes, len(keys), {})
        partials = {
            key: replace(Partial.of(layout, own, own.target, own.weights), counts=counts)
            for number, (key, own) in enumerate(zip(keys, deal(rows, used, len(keys)), strict=True))
            if len(own) + (counts := tallies.counts(number)).n_missing
        }
        return self.merge(state, Summaries(partials=partials))

    def _checked(self, state: Summaries) -> Summaries:
        factors = [partial.factor for partial in state.partials.values()]
        held = sum(_PARTIAL_BYTES + factor.means.nbytes + factor.within.nbytes for factor in factors)
        self._check_room(max(len(state.stack.keys), len(factors)), state.stack.shape.nbytes + held)
        return state

    def _check_room(self, groups: int, nbytes: int) -> None:
        if (need := _STATES_HELD * (nbytes + groups * _KEY_BYTES)) > self.memory:
            raise ModelError(
                f"There are {groups:,} or more groups of {' and '.join(self.keys.columns)}, which need "
                f"at least {format_bytes(need)}, and the budget is {format_bytes(self.memory)}; group by "
                "coarser columns, fit some of the groups at a time, or raise memory=."
            )


def _stack_is_quicker(shape: Shape, n_rows: int) -> bool:
    products = shape.columns**2 * (n_rows + 4 * shape.groups * shape.columns)
    stacked = _STACKED_PRODUCT * products + _STACKED_CELL * shape.groups * shape.cells * shape.columns
    # A narrow stack costs little more than partials ever do, and its groups are solved together.
    return shape.columns <= 8 or stacked < _PARTIAL_CALL * shape.groups
