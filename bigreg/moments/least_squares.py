"""The pass that turns any number of rows into a partial."""

from dataclasses import dataclass

from bigreg.design.rows import Rows, summarise_usable
from bigreg.moments.partial import Partial
from bigreg.moments.working import Moments, Working
from bigreg.sources.base import Batch


@dataclass(frozen=True, eq=False)
class LeastSquares(Moments[Partial]):
    """The plain accumulator: a triangular factor, with the cells of the factors as its groups."""

    def start(self) -> Partial:
        return Partial()

    def add(self, state: Partial, working: Working) -> Partial:
        return self.merge(state, Partial.of(self.layout, working.rows, working.response, working.weights))

    def absorb(self, state: Partial, batch: Batch) -> Partial:
        return self.merge(state, summarise_usable(self.partial_of, self.spec, batch.table, batch.origin))

    def merge(self, left: Partial, right: Partial) -> Partial:
        return left.merge(right, self.layout)

    def partial_of(self, rows: Rows) -> Partial:
        return Partial.of(self.layout, rows, rows.target, rows.weights)
