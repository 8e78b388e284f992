"""The pass that turns any number of rows into a partial."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bigreg.design.layout import Layout
from bigreg.design.partial import Partial
from bigreg.design.rows import all_rows, seem_complete, usable
from bigreg.design.spec import Spec
from bigreg.errors import BigregError
from bigreg.lazy import cached_property
from bigreg.sources.base import Batch
from bigreg.storage import record


@record("least squares")
@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Summarises a spec's usable rows. Subclasses that summarise something else override `summarise`."""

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

    def start(self) -> Partial:
        return Partial()

    def absorb(self, state: Partial, batch: Batch) -> Partial:
        return self.merge(state, self.summarise(batch))

    def merge(self, left: Partial, right: Partial) -> Partial:
        return left.merge(right, self.layout)

    def summarise(self, batch: Batch) -> Partial:
        rows = all_rows(self.spec, batch.table, batch.origin)
        if seem_complete(rows, batch.table):
            # The cross-products reveal a NaN or an infinity, so most batches need no other check.
            with suppress(BigregError), np.errstate(all="ignore"):
                return Partial.of(self.layout, rows, rows.target, None)
        rows = usable(rows, batch.table)
        return Partial.of(self.layout, rows, rows.target, rows.weights)
