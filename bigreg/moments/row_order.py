"""What a fit keeps of the order of its rows."""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.linalg import blas

from bigreg.design.rows import Rows
from bigreg.expressions.values import Coded


@dataclass(frozen=True)
class RowOrder:
    """A checksum of the order of rows: sums of the response, alike in any format and batches."""

    count: int
    total: float
    moment: float  # Of each value times its place, from zero.
    size: float  # Of the absolute values.

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray | None) -> Self | None:
        """The sums over the rows with a weight, or None if there are none or they have no response."""
        label = rows.spec.formula.response or ""
        if (values := rows.values.get(label)) is None:
            return None
        series = rows.number(label)
        if isinstance(values, Coded):  # Codes differ from batch to batch.
            series = np.array([zlib.crc32(str(level).encode()) for level in values.levels]).take(series)
        if weights is not None and not weights.all():
            series = series[weights != 0]
        series = series.astype(float, copy=False)
        if not (count := len(series)):
            return None
        with np.errstate(all="ignore"):
            moment = np.dot(series, _places((count - 1).bit_length())[:count])
            return cls(count, float(series.sum()), float(moment), blas.dasum(series))

    def __add__(self, later: Self) -> Self:
        moment = self.moment + later.moment + self.count * later.total
        return type(self)(self.count + later.count, self.total + later.total, moment, self.size + later.size)

    def differs(self, other: Self) -> bool:
        """Whether they are further apart than values stored with twelve digits, and rounding, explain."""
        # About the middle row, since equal values are all rounded the same way.
        gap = self.moment - other.moment - (self.total - other.total) * (self.count - 1) / 2
        return abs(gap) > self.size * (1e-11 * math.sqrt(self.count) + 1e-14 * self.count)


@lru_cache(maxsize=4)
def _places(bits: int) -> np.ndarray:
    return np.arange(1 << bits, dtype=float)
