"""Exact quartiles of a column, whose search starts from equal cells, which need no sorting.

A cell's width is a power of two, so that its ends are exact and finer cells merge into coarser ones.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigreg.design.quantiles import QuantileSearch, window_of
from bigreg.engine import Program, Reduction
from bigreg.expressions.arrow import Column
from bigreg.moments.profile import count_codes, numbers_of
from bigreg.sources import Batch

_BITS = 15


@dataclass(frozen=True, eq=False)
class _Cells:
    """The counts of trunc(x / 2^exponent), from that of `low` to that of `high`."""

    low: float
    high: float
    counts: Any = None  # None if the range is infinite.

    @property
    def exponent(self) -> int:
        span = max(self.high - self.low, max(-self.low, self.high) * 2.0**-36, 1e-290)
        return math.frexp(span)[1] - _BITS

    @property
    def codes(self) -> range:
        return range(int(self.low * 2.0**-self.exponent), int(self.high * 2.0**-self.exponent) + 1)

    def ends(self, place: int) -> tuple[float, float]:
        code, width = self.codes[place], 2.0**self.exponent
        near, far = abs(code) * width, math.nextafter((abs(code) + 1) * width, 0)
        return (near, far) if code > 0 else (-far, -near if code else far)


@dataclass(frozen=True)
class _CountEvenly(Reduction[_Cells | None]):
    column: Column
    label, state_bytes = "Finding quantiles", 8 << _BITS

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column.name,)

    def values(self, batch: Batch) -> np.ndarray:
        return np.asarray(numbers_of(batch.table, self.column), float)

    def start(self) -> None:
        return None

    def absorb(self, state: _Cells | None, batch: Batch) -> _Cells | None:
        x = self.values(batch)
        low, high = float(np.fmin.reduce(x, initial=np.inf)), float(np.fmax.reduce(x, initial=-np.inf))
        if low > high:
            return state
        cells = _Cells(min(low, state.low), max(high, state.high)) if state else _Cells(low, high)
        if math.isfinite(cells.high - cells.low):
            codes = np.trunc(scaled := x * 2.0**-cells.exponent, out=scaled)
            cells = replace(cells, counts=count_codes(codes, cells.codes.start, len(cells.codes)))
        return self.merge(state, cells)

    def merge(self, left: _Cells | None, right: _Cells | None) -> _Cells | None:
        if not (left and right):
            return left or right
        both = _Cells(min(left.low, right.low), max(left.high, right.high))
        if left.counts is None or right.counts is None or not math.isfinite(both.high - both.low):
            return both
        counts = np.zeros(len(both.codes), np.int64)
        for part in (left, right):
            if part.exponent == both.exponent:
                counts[part.codes.start - both.codes.start :][: len(part.codes)] += part.counts
            else:
                codes = np.ldexp(np.arange(part.codes.start, part.codes.stop), part.exponent - both.exponent)
                np.add.at(counts, codes.astype(int) - both.codes.start, part.counts)
        return replace(both, counts=counts)


def quartiles(column: Column) -> Program[tuple[float, ...]]:
    """The quartiles of a column of numbers, dates or times: in two passes, or more if it has long tails."""
    cells = yield (counting := _CountEvenly(column))
    search = QuantileSearch(counting.values, counting.columns, (0.25, 0.5, 0.75), sharing=8)
    if cells and cells.counts is not None:
        search = search.within(cells.counts, lambda place: window_of(*cells.ends(place)))
    while not search.done:
        search = search.advance((yield search.reduction))
    return search.result
