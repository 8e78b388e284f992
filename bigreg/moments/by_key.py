"""The moments of the rows of each key: of each group, or of each fold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

import numpy as np

from bigreg.design.keys import Key
from bigreg.design.rows import deal
from bigreg.kernels.route import is_compiled
from bigreg.lazy import cached_property
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.stack import KeyedRows, Stack

_PARTIAL_BYTES = 2000  # The Python objects of a partial.
_FEW_KEYS = 16  # In a small job, so few are not worth loading the kernels for.
_WORTH_A_CALL = 5_000_000  # Products in a key's rows, from which the quicker `Partial.of` repays its call.


@dataclass(frozen=True, eq=False)
class MomentsByKey:
    """A partial for each key, or else one stack of all keys, which costs no Python call for each."""

    stack: Stack = field(default_factory=Stack)
    partials: dict[Key, Partial] = field(default_factory=dict)
    n_missing_key: int = 0

    def absorb(self, rows: KeyedRows, check: Callable[[int, int], None] = lambda *_: None) -> Self:
        """The moments with rows added, perhaps in place. `check` is told the keys and bytes beforehand."""
        layout, count = rows.layout, len(rows.keys)
        if _belong_in_a_stack(rows) and rows.shape:
            check(count, rows.shape.nbytes)
            if not self.partials and (stack := self.stack.absorb(rows)):
                return replace(self, stack=stack)
            if self.partials and (stack := Stack().absorb(rows)):
                return self.merge(type(self)(stack), layout)
        check(count, count * (_PARTIAL_BYTES + 8 * layout.width**2))
        return self.merge(type(self)(partials=dict(_partials_of(rows))), layout)

    def merge(self, other: Self, layout: Layout) -> Self:
        """The moments of both sets of rows: a stack if either is one, unless they have too many levels."""
        n_missing_key = self.n_missing_key + other.n_missing_key
        if self.stack.keys or other.stack.keys:
            loose = (Stack.of_one(*item, layout) for own in (self, other) for item in own.partials.items())
            if stack := Stack.merged([self.stack, other.stack, *loose], layout):
                return type(self)(stack, {}, n_missing_key)
        partials: dict[Key, Partial] = {}
        for key, partial in chain(self.items(layout), other.items(layout)):
            partials[key] = partials[key].merge(partial, layout) if key in partials else partial
        return type(self)(Stack(), partials, n_missing_key)

    @cached_property
    def stacked(self) -> dict[Key, int]:
        """The places in the stack of the keys that have rows in the subset."""
        present = np.flatnonzero(self.stack.tallies.sums.any(axis=0)).tolist()
        return {self.stack.keys[place]: place for place in present}

    @property
    def keys(self) -> list[Key]:
        return list({**self.stacked, **self.partials})

    @property
    def size(self) -> tuple[int, int]:
        """About how many keys and bytes it holds."""
        factors = [partial.factor for partial in self.partials.values()]
        held = sum(_PARTIAL_BYTES + factor.means.nbytes + factor.within.nbytes for factor in factors)
        return len(self.stack.keys) + len(factors), self.stack.shape.nbytes + held

    @cached_property
    def total(self) -> Counts:
        return sum((partial.counts for partial in self.partials.values()), self.stack.tallies.counts())

    def counts(self, key: Key) -> Counts:
        stacked = self.stack.tallies.counts(self.stacked[key]) if key in self.stacked else Counts()
        return stacked + self.partials[key].counts if key in self.partials else stacked

    def partial(self, key: Key, layout: Layout) -> Partial:
        """The partial of one key. In a file of format 1, it may have rows in the stack and in a partial."""
        if key not in self.stacked:
            return self.partials[key]
        stacked = self.stack.partial(self.stacked[key], layout)
        return stacked.merge(self.partials[key], layout) if key in self.partials else stacked

    def items(self, layout: Layout) -> Iterator[tuple[Key, Partial]]:
        return ((key, self.partial(key, layout)) for key in self.keys)


def _belong_in_a_stack(rows: KeyedRows) -> bool:
    count = len(rows.keys)
    if not count or (count <= _FEW_KEYS and not is_compiled()) or not rows.shape:
        return False
    return (len(rows.codes) / count + rows.shape.columns) * rows.shape.columns**2 < _WORTH_A_CALL


def _partials_of(rows: KeyedRows) -> Iterator[tuple[Key, Partial]]:
    dealt = deal(rows.rows, rows.codes, len(rows.keys), rows.response, rows.weights)
    for place, (own, response, weights) in enumerate(dealt):
        if len(own) + (counts := rows.tallies.counts(place)).n_missing:
            yield rows.keys[place], Partial.of(rows.layout, own, response, weights, counts)
