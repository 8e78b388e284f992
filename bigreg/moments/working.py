"""Working problems, and the accumulators of their second moments.

Least squares, a step of Fisher scoring and a step of M-estimation each turn a batch into a weighted
least-squares problem. Any accumulator takes any of them.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from bigreg.design.rows import Rows, usable_rows
from bigreg.design.spec import SUBSET, Spec
from bigreg.engine import Reduction, Wrapper
from bigreg.errors import DataError
from bigreg.lazy import cached_property
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Counts
from bigreg.sources.base import Batch

S = TypeVar("S")


@dataclass(frozen=True, eq=False)
class Working:
    """A weighted least-squares problem on some rows. Further responses are columns of the layout."""

    rows: Rows
    response: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """The problem that the rows pose themselves: the response less the offset, under their weights."""
        return cls(rows, rows.target, rows.weights)

    def weighted(self) -> Self:
        """The same problem without its rows of zero weight."""
        if self.weights is None or self.weights.all():
            return self
        kept = np.flatnonzero(self.weights)
        return type(self)(self.rows.take(kept), self.response.take(kept), self.weights.take(kept))


@dataclass(frozen=True, eq=False)
class Moments(Reduction[S]):
    """An accumulator of working problems in the columns of a spec. As a pass, it takes the rows' own."""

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

    @abstractmethod
    def add(self, state: S, working: Working) -> S:
        """The state with a working problem added. `state` may be changed in place."""

    def rows(self, batch: Batch) -> Rows:
        """The usable rows of a batch, with all that `add` needs of them."""
        return usable_rows(self.spec, batch.table, batch.origin)

    def absorb(self, state: S, batch: Batch) -> S:
        return self.add(state, Working.of(self.rows(batch)))


@dataclass(frozen=True, eq=False)
class Posed(Wrapper):
    """An accumulator that takes the working problem which `problem` makes of each batch."""

    inner: Moments[Any]
    problem: Callable[[Any], Working]

    def absorb(self, state: Any, batch: Any) -> Any:
        return self.inner.add(state, self.problem(batch))


def check_usable(counts: Counts, spec: Spec, name: str) -> None:
    """Refuse a fit without rows, saying where they went."""
    if counts.nobs:
        return
    if counts.n_zero_weight:
        reason = "every complete row has zero weight"
    elif counts.n_missing:
        worst = sorted(counts.missing.items(), key=lambda item: -item[1])[:5]
        reason = f"all {counts.n_missing:,} lack a value ({', '.join(f'{name}: {n:,}' for name, n in worst)})"
    elif SUBSET in spec.variables:
        reason = f"none meets the subset {spec.variables[SUBSET].label}"
    else:
        reason = "it is empty"
    raise DataError(f"There are no usable rows in {name}: {reason}.")
