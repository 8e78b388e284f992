"""What depends on the order of the usable rows: their cross-products with their neighbours."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from bigreg.design.matrix import Narrowed
from bigreg.errors import DataError
from bigreg.linalg.one_hot import OneHot
from bigreg.moments.partial import Counts
from bigreg.moments.row_order import RowOrder
from bigreg.scoring.measures import Measure
from bigreg.scoring.scorer import Scored

_RUN = 1 << 18  # Numbers in a run of rows, so that they stay in cache.


class Ordering(Measure):
    """The `RowOrder`, which tells the order of a fit's rows from others, as its checksum does not."""

    def of(self, scored: Scored) -> RowOrder | None:
        return RowOrder.of(scored.rows, scored.weights)

    @staticmethod
    def check(counts: Counts, found: RowOrder, subject: str) -> None:
        if counts.order and counts.order.differs(found):
            raise DataError(
                f"The rows are in another order than in the fit, which would change {subject}; give them in "
                "the fit's order as data=, or fit again."
            )


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive rows of the whitened matrix in its `Narrowed` form, each times a number."""

    near: np.ndarray  # Scaled already.
    scales: np.ndarray
    cells: list[np.ndarray]

    def __getitem__(self, rows: slice) -> Self:
        """A copy, which keeps no batch alive."""
        return type(self)(
            self.near[rows].copy(), self.scales[rows].copy(), [c[rows].copy() for c in self.cells]
        )

    def __add__(self, later: Self) -> Self:
        cells = [np.concatenate(pair) for pair in zip(self.cells, later.cells, strict=True)]
        return type(self)(np.vstack([self.near, later.near]), np.append(self.scales, later.scales), cells)

    def widened(self, narrow: Narrowed) -> np.ndarray:
        """The rows themselves."""
        if narrow.basis is None:
            return self.near
        return self.near @ narrow.basis + self.scales[:, None] * sum(narrow.far[own] for own in self.cells)


@dataclass(frozen=True, eq=False)
class Series:
    """The sums over some consecutive rows, and those of the rows that are within reach of others."""

    sums: np.ndarray
    head: Stretch
    tail: Stretch


@dataclass(frozen=True, eq=False)
class Neighbouring(Measure):
    """Sums over pairs of rows that are at most `reach` apart. Subclasses give `scales` and `sums`."""

    narrow: Narrowed
    reach: int  # One or more.

    @property
    def size(self) -> int:
        """The order of a narrowed cross-product."""
        return self.narrow.near.width + len(self.narrow.far)

    @property
    def state_bytes(self) -> int:
        return 8 * (self.size**2 + 2 * self.reach * self.narrow.near.width)

    def scales(self, scored: Scored) -> np.ndarray | None:
        """What multiplies each row, if anything."""
        raise NotImplementedError

    def sums(self, rows: Stretch) -> np.ndarray:
        """The sums of some rows, as a series of their own."""
        raise NotImplementedError

    def of(self, scored: Scored) -> Series | None:
        narrow, scales, series = self.narrow, self.scales(scored), None
        cells, numbers = narrow.cells(scored.matrix), max(narrow.near.width, 4)
        run = max(_RUN // numbers, 8 * (self.reach + self.size), len(narrow.far) ** 2)  # Outweighs its seam.
        for chunk, near in narrow.near.chunks(scored.matrix, run):
            own_scales = np.ones(len(near)) if scales is None else scales[chunk]
            if scales is not None:
                near *= own_scales[:, None]
            rows = Stretch(near, own_scales, [own[chunk] for own in cells])
            series = self.merge(series, Series(self.sums(rows), rows[: self.reach], rows[-self.reach :]))
        return series

    def joined(self, left: Series, right: Series) -> Series:
        seam = self.sums(left.tail + right.head) - self.sums(left.tail) - self.sums(right.head)
        head, tail = (left.head + right.head)[: self.reach], (left.tail + right.tail)[-self.reach :]
        return Series(left.sums + right.sums + seam, head, tail)

    def with_cells(
        self, cross: np.ndarray, rows: Stretch, around: np.ndarray, weights: Mapping[int, float]
    ) -> np.ndarray:
        """Extend the near parts' weighted cross-product with the earlier rows to the cells.

        `weights` are those of the lags, and `around` has each row's weighted sum of the near parts on both
        sides of it. Only the symmetric part of the result has a meaning.
        """
        width, n_cells, count = len(cross), len(self.narrow.far), len(rows.scales)
        result, pairs = np.zeros((self.size, self.size)), np.zeros(n_cells * n_cells)
        result[:width, :width] = cross
        for own in rows.cells:
            result[width:, :width] += OneHot(own, n_cells, rows.scales).transposed() @ around
        starts = [own * n_cells for own in rows.cells]
        for lag in (lag for lag in weights if lag < count):
            values = rows.scales[lag:] * rows.scales[: count - lag] * weights[lag]
            for later, earlier in product(starts, rows.cells):
                np.add.at(pairs, later[lag:] + earlier[: count - lag], values)
        result[width:, width:] = pairs.reshape(n_cells, n_cells)
        return result
