"""The summaries of the rows of every group."""

from dataclasses import dataclass, field

import numpy as np

from bigreg.design.keys import Key
from bigreg.lazy import cached_property
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.stack import Stack
from bigreg.storage import record


@record("group summaries")
@dataclass(frozen=True, eq=False)
class Summaries:
    """The rows of a group are in the stack, in a partial of its own, or partly in each."""

    stack: Stack = field(default_factory=Stack)
    partials: dict[Key, Partial] = field(default_factory=dict)
    n_missing_key: int = 0

    @cached_property
    def stacked(self) -> dict[Key, int]:
        """The places in the stack of the groups that have rows in the subset."""
        present = np.flatnonzero(self.stack.tallies.sums.any(axis=0)).tolist()
        return {self.stack.keys[place]: place for place in present}

    @property
    def keys(self) -> list[Key]:
        return list({**self.stacked, **self.partials})

    @cached_property
    def total(self) -> Counts:
        return sum((partial.counts for partial in self.partials.values()), self.stack.tallies.counts())

    def counts(self, key: Key) -> Counts:
        stacked = self.stack.tallies.counts(self.stacked[key]) if key in self.stacked else Counts()
        return stacked + self.partials[key].counts if key in self.partials else stacked

    def partial(self, key: Key, layout: Layout) -> Partial:
        if key not in self.stacked:
            return self.partials[key]
        stacked = self.stack.partial(self.stacked[key], layout)
        return stacked.merge(self.partials[key], layout) if key in self.partials else stacked
