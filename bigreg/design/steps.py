"""The steps from each value of a series to the next, by which a fit knows the order of its rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.storage import record


@record("steps")
@dataclass(frozen=True)
class Steps:
    first: float
    last: float
    squares: float  # The sum of the squared steps.

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """`values` must not be empty."""
        with np.errstate(all="ignore"):
            steps = np.subtract(values[1:], values[:-1], dtype=float)
            return cls(float(values[0]), float(values[-1]), float(np.dot(steps, steps)))

    def __add__(self, later: Self) -> Self:
        step = later.first - self.last
        return type(self)(self.first, later.last, self.squares + step * step + later.squares)
