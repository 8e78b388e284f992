"""Cross-products of whitened rows with their neighbours, in the order of the usable rows."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from bigreg.design.matrix import Narrowed, strip_cross
from bigreg.linalg.block import Strip
from bigreg.passes.questions import Measure
from bigreg.passes.scoring import Scored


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
class Bartlett(Measure):
    """The cross-products of the scores with those up to `lags` rows away, under weights that fall evenly."""

    narrow: Narrowed
    lags: int
    reach: int  # The rows kept at each end: at least one, and at least `lags`.

    @property
    def size(self) -> int:
        """That of the narrowed cross-product."""
        return self.narrow.near.width + len(self.narrow.far)

    @property
    def state_bytes(self) -> int:
        return 8 * (self.size**2 + 2 * self.reach * self.narrow.near.width)

    def scales(self, scored: Scored) -> np.ndarray:
        return scored.scores

    def sums(self, rows: Stretch) -> np.ndarray:
        """Two rows l apart share lags + 1 - l windows, so the windows' sums give Bartlett's weights."""
        span, width, n_cells = self.lags + 1, rows.near.shape[1], len(self.narrow.far)
        padding = np.zeros((self.lags, width))
        windows = _window_sums(np.vstack([padding, rows.near, padding]), span)
        cross = np.dot(windows.T, windows)
        if rows.cells:
            around = _window_sums(windows, span)
            mixed = sum(strip_cross(Strip(own, n_cells, rows.scales), around) for own in rows.cells)
            cross = np.block([[cross, np.transpose(mixed)], [mixed, _cell_pairs(rows, n_cells, span)]])
        return cross / span

    def of(self, scored: Scored) -> Series | None:
        cells, scales, parts = self.narrow.cells(scored.matrix), self.scales(scored), None
        # A run must outweigh the seam at its end.
        least = max(8 * (self.reach + self.size), len(self.narrow.far) ** 2, 512)
        for chunk, near in self.narrow.near.chunks(scored.matrix, least):
            near *= scales[chunk, None]
            rows = Stretch(near, scales[chunk], [own[chunk] for own in cells])
            parts = self.merge(parts, Series(self.sums(rows), rows[: self.reach], rows[-self.reach :]))
        return parts

    def joined(self, left: Series, right: Series) -> Series:
        seam = self.sums(left.tail + right.head) - self.sums(left.tail) - self.sums(right.head)
        head, tail = (left.head + right.head)[: self.reach], (left.tail + right.tail)[-self.reach :]
        return Series(left.sums + right.sums + seam, head, tail)


def _window_sums(rows: np.ndarray, span: int) -> np.ndarray:
    """The sums of each `span` consecutive rows, by doubling, which is quicker than `cumsum`."""
    sums, done = rows, 1
    for digit in f"{span:b}"[1:]:
        sums, done = sums[:-done] + sums[done:], 2 * done
        if digit == "1":
            sums = sums[:-1]
            sums += rows[done:]
            done += 1
    return sums


def _cell_pairs(rows: Stretch, n_cells: int, span: int) -> np.ndarray:
    """The cells' part of the windows' cross-product, lag by lag."""
    table, count = np.zeros(n_cells * n_cells), len(rows.scales)
    starts = [own * n_cells for own in rows.cells]
    for lag in range(min(span, count)):
        values = rows.scales[lag:] * rows.scales[: count - lag]
        values *= span - lag if lag else span / 2
        for later, earlier in product(starts, rows.cells):
            np.add.at(table, later[lag:] + earlier[: count - lag], values)
    half = table.reshape(n_cells, n_cells)
    return half + half.T
