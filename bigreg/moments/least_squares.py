"""The pass that turns any number of rows into a partial."""

from dataclasses import dataclass
from typing import Any

from bigreg.design.rows import Rows, summarise_usable
from bigreg.design.spec import Spec
from bigreg.engine import Reduction
from bigreg.lazy import cached_property
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Partial
from bigreg.sources.base import Batch
from bigreg.storage import record


@dataclass(frozen=True, eq=False)
class Accumulation(Reduction[Any]):
    """What the engine needs to know of a pass that accumulates the columns of a layout."""

    spec: Spec

    label = "Fitting"

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.spec.formula, self.spec.variables)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns

    @property
    def width(self) -> int:
        return max(self.spec.width, self.layout.width)

    @property
    def state_bytes(self) -> int:
        """The dense triangle. The largest factor adds only a row for each level."""
        return 8 * self.layout.width**2


@record("least squares")
@dataclass(frozen=True, eq=False)
class LeastSquares(Accumulation):
    """Summarises a spec's usable rows. Subclasses that summarise something else override `summarise`."""

    def start(self) -> Partial:
        return Partial()

    def absorb(self, state: Partial, batch: Batch) -> Partial:
        return self.merge(state, self.summarise(batch))

    def merge(self, left: Partial, right: Partial) -> Partial:
        return left.merge(right, self.layout)

    def summarise(self, batch: Batch) -> Partial:
        return summarise_usable(self.partial_of, self.spec, batch.table, batch.origin)

    def partial_of(self, rows: Rows) -> Partial:
        return Partial.of(self.layout, rows, rows.target, rows.weights)
