"""Sums and products with their rounding errors, which together have about twice float64's digits."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

Number: TypeAlias = np.ndarray | float
Double: TypeAlias = tuple[np.ndarray, np.ndarray]  # A value, and a much smaller correction.

_SPLITTER = 2.0**27 + 1


def two_sum(a: Number, b: Number) -> Double:
    """The rounded sum and its exact error, after Knuth."""
    total = np.add(a, b)
    part = total - a
    return total, (a - (total - part)) + (b - part)


def halves(a: Number) -> Double:
    """Two numbers of 26 bits that add up to `a`, so that products of halves are exact."""
    scaled = np.multiply(a, _SPLITTER)
    high = scaled - (scaled - a)
    return high, a - high


def two_product(a: Double, b: Double) -> Double:
    """The rounded product of two numbers given as `halves`, and its exact error, after Dekker."""
    product = (a[0] + a[1]) * (b[0] + b[1])
    return product, ((a[0] * b[0] - product) + a[0] * b[1] + a[1] * b[0]) + a[1] * b[1]


def add(a: Double, b: Double) -> Double:
    total, error = two_sum(a[0], b[0])
    return total, error + (a[1] + b[1])


def totals(terms: Double, summed: Callable[[np.ndarray], np.ndarray]) -> Double:
    """Sums of `terms`, where `summed` adds some or all of an array's entries in any order.

    The terms' leading parts are cut to a grid so coarse that they add up exactly, after Rump.
    """
    values, errors = terms
    grid = np.ldexp(1.0, np.frexp(max(values.max(), -values.min()))[1] + len(values).bit_length() + 1)
    leading = (values + grid) - grid
    return summed(leading), summed((values - leading) + errors)
