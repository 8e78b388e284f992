"""Sums and products with their rounding errors, which together have about twice float64's digits.

Inner products follow Ozaki's scheme: numbers are cut into slices so short that BLAS multiplies and adds
them without rounding. Only the last slice is rounded, and it is 2^-60 of the largest number.
"""

from typing import TypeAlias

import numpy as np

Double: TypeAlias = tuple[np.ndarray, np.ndarray | float]  # A value, and a much smaller correction.

SLICES, _BITS = 4, 20
MOST_TERMS = 1 << (53 - 2 * _BITS)  # Products of slices that add up exactly.
_SPLITTER = 2.0**27 + 1


def two_sum(a: np.ndarray, b: np.ndarray | float) -> Double:
    """The rounded sum and its exact error, after Knuth."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def add(a: Double, b: Double) -> Double:
    total, error = two_sum(a[0], b[0])
    return total, error + (a[1] + b[1])


def times(a: Double, b: np.ndarray) -> Double:
    """The product and its rounding error, after Dekker: halves of 26 bits have exact products."""
    b = b.astype(float, copy=False)
    product, (a_high, a_low), (b_high, b_low) = a[0] * b, _halves(a[0]), _halves(b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error + a[1] * b


def bounds(values: np.ndarray) -> np.ndarray:
    """A power of two above the sizes along the last axis, or zero if they all are."""
    largest = np.maximum(values.max(axis=-1, keepdims=True), -values.min(axis=-1, keepdims=True))
    return np.ldexp(np.sign(largest), np.frexp(largest)[1])


def sliced(values: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Arrays that add up to `values`. All but the last are multiples of ever finer shares of `bound`."""
    slices, rest = np.empty((SLICES, *values.shape)), values
    for number, part in enumerate(slices[:-1], 1):
        shift = bound * (1.5 * 2.0 ** (52 - number * _BITS))  # Adding it rounds to the share.
        np.add(rest, shift, out=part)
        part -= shift
        rest = np.subtract(rest, part, out=slices[-1])
    return slices


def sliced_double(values: Double) -> np.ndarray:
    slices = sliced(values[0], bounds(values[0]))
    slices[-1] += values[1]
    return slices


def sliced_coefficients(b: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """The matrix that turns the stacked slices of some columns into parts that add up to their combination.

    `bound` has that of each column. A part holds the products of one size, so all but the last are exact.
    """
    terms = b * bound
    slices = sliced(terms, bounds(terms)) / np.where(bound, bound, 1)
    matrix = np.zeros((SLICES, SLICES, len(b)))
    for of_column, of_b in np.ndindex(SLICES, SLICES):
        matrix[min(of_column + of_b, SLICES - 1), of_column] += slices[of_b]
    return matrix.reshape(SLICES, -1)


def joined(parts: np.ndarray) -> Double:
    """The sum of parts that fall in size as slices do."""
    return add(two_sum(parts[0], parts[1]), (parts[2], parts[3]))


def total(terms: np.ndarray) -> Double:
    """The sums along the last axis."""
    return joined(sliced(terms, bounds(terms)).sum(axis=-1))


def _halves(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = a * _SPLITTER
    high = scaled - (scaled - a)
    return high, a - high
