"""Exact quantiles (R's type 7) of any number of rows, in bounded memory.

Floats are mapped to integers of the same order, and a pass counts them by their leading bits: all 64
if the distinct values fit in the histogram, and otherwise as many as do. The next pass looks only
inside the cells that hold the wanted ranks. Counts are exact and do not depend on the order of rows.

Up to 65,536 distinct values take one pass, and smooth data takes two up to about a billion rows.
Every pass settles at least ten more bits, so no data takes more than seven.

    search = QuantileSearch(values, columns, (0.25, 0.5))
    while not search.done:
        search = search.advance((yield search.reduction))
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bigreg.engine import Reduction
from bigreg.errors import DataError
from bigreg.kernels.route import is_compiled
from bigreg.kernels.summaries import copy_inside
from bigreg.sources.base import Batch

FIRST_CELLS = 1 << 16
LATER_CELLS = 1 << 20  # Shared by the windows of a pass, though each gets `_LEAST_CELLS`.
_LEAST_CELLS = 1 << 10
_SIGN = np.uint64(1 << 63)

# The keys from a first to a last, both included.
Window = tuple[int, int]
_EVERYTHING: Window = (0, (1 << 64) - 1)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Sorted, distinct `cells`, which are keys less their last `shift` bits, and their counts."""

    shift: int
    cells: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, counts: np.ndarray | None, shift: int, limit: int) -> Self:
        """Gather sorted cells, dropping the fewest further bits that leave at most `limit` of them."""
        if not len(cells):
            return cls(shift, cells, np.zeros(0, np.int64))
        # Two neighbours stay apart for as long as the highest bit in which they differ is kept.
        differences = cells[1:] ^ cells[:-1]
        extra = 0
        if np.count_nonzero(differences) >= limit:
            extra = int(np.partition(differences, -limit)[-limit]).bit_length()
        lasts = np.append(np.flatnonzero(differences >= np.uint64(1 << extra)), len(cells) - 1)
        running = lasts + 1 if counts is None else np.cumsum(counts).take(lasts)
        return cls(shift + extra, cells.take(lasts) >> np.uint64(extra), np.diff(running, prepend=0))

    def merge(self, other: Self, limit: int) -> Self:
        if not (len(self.cells) and len(other.cells)):
            return self if len(self.cells) else other
        shift = max(self.shift, other.shift)
        cells = np.concatenate([part.cells >> np.uint64(shift - part.shift) for part in (self, other)])
        order = np.argsort(cells, kind="stable")  # Merges the two sorted runs in linear time.
        return self.of(cells.take(order), np.append(self.counts, other.counts).take(order), shift, limit)


@dataclass(frozen=True)
class CountCells(Reduction[Any]):
    """The reduction of one pass: a histogram of the values in each window. NaN is skipped."""

    values: Callable[[Batch], np.ndarray]
    columns: tuple[str, ...]
    windows: tuple[Window, ...]
    limit: int
    label = "Finding quantiles"

    @property
    def state_bytes(self) -> int:
        return 16 * self.limit * len(self.windows)

    def start(self) -> tuple[Histogram, ...]:
        return (Histogram.of(np.zeros(0, np.uint64), None, 0, self.limit),) * len(self.windows)

    def absorb(self, state: tuple[Histogram, ...], batch: Batch) -> tuple[Histogram, ...]:
        values = np.asarray(self.values(batch), np.float64)
        if self.windows != (_EVERYTHING,) and len(self.windows) <= 32:  # Cheaper than sorting them all.
            values = _inside(values, np.array([[_value(key) for key in window] for window in self.windows]))
        keys = np.sort(_keys(values))
        parts = []
        for (first, last), known in zip(self.windows, state, strict=True):
            inside = keys[keys.searchsorted(np.uint64(first)) : keys.searchsorted(np.uint64(last), "right")]
            parts.append(Histogram.of(inside >> np.uint64(known.shift), None, known.shift, self.limit))
        return self.merge(state, tuple(parts))

    def merge(self, left: tuple[Histogram, ...], right: tuple[Histogram, ...]) -> tuple[Histogram, ...]:
        return tuple(a.merge(b, self.limit) for a, b in zip(left, right, strict=True))


@dataclass(frozen=True)
class QuantileSearch:
    """The search for some quantiles of `values(batch)`, between two of its passes.

    `values` must be picklable and give the same numbers in every pass.
    """

    values: Callable[[Batch], np.ndarray]
    columns: tuple[str, ...]
    probabilities: tuple[float, ...]
    count: int | None = None  # The number of values, once the first pass has counted them.
    # For each rank wanted: the window that holds it, and its rank within the window.
    places: tuple[tuple[int, Window, int], ...] = ()
    most_values: int = 0  # The most values in any of those windows.
    overall: Histogram | None = None  # That of the first pass.
    sharing: int = 1  # The searches that share `LATER_CELLS`.

    @property
    def done(self) -> bool:
        return self.count is not None and not self._open_windows()

    @property
    def reduction(self) -> CountCells:
        """The next pass, which may be shared with any other reduction."""
        if self.count is None:
            return CountCells(self.values, self.columns, (_EVERYTHING,), FIRST_CELLS)
        windows = self._open_windows()
        limit = min(max(LATER_CELLS // self.sharing // len(windows), _LEAST_CELLS), self.most_values)
        return CountCells(self.values, self.columns, windows, limit)

    def within(self, counts: np.ndarray, window: Callable[[int], Window]) -> Self:
        """The search after a first pass of another kind, which counted the values in consecutive windows."""
        before = np.append(0, np.cumsum(counts))
        cells = {rank: int(before.searchsorted(rank, "right")) - 1 for rank in self._ranks(int(before[-1]))}
        places = tuple((rank, window(cell), rank - int(before[cell])) for rank, cell in cells.items())
        return replace(self, count=int(before[-1]), places=places, most_values=int(counts.max()))

    def advance(self, state: Sequence[Histogram]) -> Self:
        """The search after `reduction` has given `state`."""
        count, places = self.count, self.places
        if count is None:
            count = int(state[0].counts.sum())
            places = tuple((rank, _EVERYTHING, rank) for rank in self._ranks(count))
        counted = {w: (h, np.cumsum(h.counts)) for w, h in zip(self.reduction.windows, state, strict=True)}
        narrowed, most = [], 0
        for rank, window, within in places:
            if window in counted:
                histogram, cumulative = counted[window]
                cell = int(cumulative.searchsorted(within, "right"))
                if cell == len(cumulative):
                    raise DataError("The data changed while it was being read; run again once it is at rest.")
                first = int(histogram.cells[cell]) << histogram.shift
                window = (first, first + (1 << histogram.shift) - 1)
                within -= int(cumulative[cell] - histogram.counts[cell])
                most = max(most, int(histogram.counts[cell]))
            narrowed.append((rank, window, within))
        return replace(
            self, count=count, places=tuple(narrowed), most_values=most, overall=self.overall or state[0]
        )

    @property
    def result(self) -> tuple[float, ...]:
        """The quantiles of a search that is done. They are NaN if there were no values."""
        if not self.count:
            return (math.nan,) * len(self.probabilities)
        value = {rank: _value(window[0]) for rank, window, _ in self.places}
        found = []
        for probability in self.probabilities:
            position = _position(self.count, probability)
            low, high, share = value[math.floor(position)], value[math.ceil(position)], position % 1
            found.append(low if low == high else (1 - share) * low + share * high)
        return tuple(found)

    @property
    def knots(self) -> tuple[float, ...]:
        """The quantiles from 0 to 1, or if they tie those of the distinct values, or all of too few."""
        found, overall = self.result, self.overall
        assert overall is not None
        if len(overall.cells) >= len(found) and np.all(np.array(found[1:]) > found[:-1]):
            return found
        values = [_value(cell << overall.shift) for cell in overall.cells.tolist()]
        if len(values) <= len(found):
            return tuple(values)
        # Of very many values a cell holds several, and it is crowded where rows are tied.
        ranks = np.cumsum(overall.counts.clip(max=np.quantile(overall.counts, 0.99) if overall.shift else 1))
        inner = np.interp(
            ranks[0] + (ranks[-1] - ranks[0]) * np.array(self.probabilities[1:-1]), ranks, values
        )
        return (found[0], *inner.tolist(), found[-1])

    def _ranks(self, count: int) -> list[int]:
        positions = [_position(count, p) for p in self.probabilities if count]
        return sorted({side(position) for position in positions for side in (math.floor, math.ceil)})

    def _open_windows(self) -> tuple[Window, ...]:
        return tuple(dict.fromkeys(window for _, window, _ in self.places if window[0] < window[1]))


def _inside(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    if is_compiled():
        out = np.empty(len(values))
        return out[: copy_inside(np.ascontiguousarray(values), ends, out)]
    return values[np.any([(values >= low) & (values <= high) for low, high in ends], axis=0)]


def window_of(low: float, high: float) -> Window:
    first, last = _keys(np.array([low, high])).tolist()
    return first, last


def _position(count: int, probability: float) -> float:
    """The rank from zero, rounded as R's rank from one is, so that a knot falls on the same side of a tie."""
    return (1 + (count - 1) * probability) - 1


def _keys(values: np.ndarray) -> np.ndarray:
    """Unsigned integers in the order of the values that are not NaN."""
    values = values + 0.0  # A copy, in which -0 has become 0.
    if (missing := np.isnan(values)).any():
        values = values[~missing]
    keys = values.view(np.uint64)
    flips = (values.view(np.int64) >> 63).view(np.uint64)  # All bits of a negative number.
    flips |= _SIGN
    keys ^= flips
    return keys


def _value(key: int) -> float:
    """A window may reach past an infinity, where no key stands for a number."""
    bits = np.uint64(key) ^ _SIGN if key >> 63 else ~np.uint64(key)
    value = float(bits.view(np.float64))
    return math.copysign(math.inf, value) if math.isnan(value) else value
