"""Identifiers with millions of values, known by 64-bit keys rather than as Python objects.

An int64 is its own key. Text, longer numbers and combinations are hashed: two of a million share a key with
a chance of 3e-8, and then count as one. The hash of text is polars', which may change with its version.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from bigreg.arrays import from_numpy, stored_values
from bigreg.expressions.arrow import read_numbers
from bigreg.expressions.canonical import WIDE, as_python, wide
from bigreg.sources.hashing import GOLDEN


def keys_of(columns: Sequence[pa.Array]) -> np.ndarray:
    """A key for each row of some columns in canonical form, without nulls."""
    return combined_keys(
        [_text_keys(c) if (n := numbers_in(c)) is None else _number_keys(n) for c in columns]
    )


def combined_keys(keys: Sequence[np.ndarray]) -> np.ndarray:
    """The keys of the combinations of several identifiers."""
    return reduce(lambda left, right: scrambled(left) + right, keys)


def number_column(values: np.ndarray) -> pa.Array:
    """Plain or wide numbers in Arrow's form."""
    return from_numpy(values, WIDE if values.ndim == 2 else None)


def numbers_in(column: pa.Array) -> np.ndarray | None:
    """The reverse of `number_column`. None for text."""
    return stored_values(column) if column.type == WIDE else read_numbers(column)


def _text_keys(column: pa.Array) -> np.ndarray:
    """The keys of strings, or of a dictionary array, without nulls."""
    import polars as pl

    if not pa.types.is_dictionary(column.type):
        return pl.Series(column).hash(0).to_numpy()
    if len(column.dictionary) > 4 * len(column):
        return _text_keys(column.dictionary_decode())
    codes: np.ndarray = np.from_dlpack(column.indices)
    return _text_keys(column.dictionary).take(codes)


def _number_keys(values: np.ndarray) -> np.ndarray:
    """A number has one key whatever its type: its low word, plus a hash of what exceeds int64."""
    if values.ndim == 2:
        low, high = values.T
        return low.view(np.uint64) + scrambled((high - (low >> 63)).view(np.uint64))
    if values.dtype == np.uint64:
        return values + (values >> np.uint64(63)) * scrambled(np.ones(1, np.uint64))
    if values.dtype.kind != "f":
        return values.astype(np.int64, copy=False).view(np.uint64)
    values = values.astype(float, copy=False)
    with np.errstate(invalid="ignore"):
        whole = np.where(np.abs(values) < 2.0**63, values, 0).astype(np.int64)
    fractions = values.view(np.uint64) + _number_keys(wide([0.0]))  # The bits, and the mark of a wide double.
    keys = np.where(whole == values, whole.view(np.uint64), fractions)
    if len(far := np.flatnonzero(np.abs(values) >= 2.0**63)):
        keys[far] = _number_keys(wide(as_python(values[far])))
    return keys


def scrambled(keys: np.ndarray) -> np.ndarray:
    """A one-to-one map that spreads any keys evenly."""
    for _ in range(2):
        keys = (keys ^ (keys >> np.uint64(32))) * GOLDEN
    return keys
