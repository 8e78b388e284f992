"""Identifiers with millions of values, known by 64-bit keys rather than as Python objects.

An int64 is its own key. Text, longer numbers and combinations are hashed: two of a million share a key with
a chance of 3e-8, and then count as one. The hash of text is polars', which may change with its version.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from bigreg.expressions.arrow import from_numpy, read_numbers
from bigreg.expressions.canonical import WIDE, as_python, wide

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def keys_of(columns: Sequence[pa.Array]) -> np.ndarray:
    """A key for each row of some columns in canonical form, without nulls."""
    keys = [_text_keys(c) if (n := numbers_in(c)) is None else _number_keys(n) for c in columns]
    return reduce(lambda left, right: _scrambled(left) + right, keys)


def number_column(values: np.ndarray) -> pa.Array:
    """Plain or wide numbers in Arrow's form."""
    return from_numpy(values, WIDE if values.ndim == 2 else None)


def numbers_in(column: pa.Array) -> np.ndarray | None:
    """The reverse of `number_column`. None for text."""
    if column.type != WIDE:
        return read_numbers(column)
    return np.frombuffer(column.buffers()[1], np.int64, 2 * len(column), 16 * column.offset).reshape(-1, 2)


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
        return low.view(np.uint64) + _scrambled((high - (low >> 63)).view(np.uint64))
    if values.dtype == np.uint64:
        return values + (values >> np.uint64(63)) * _scrambled(np.ones(1, np.uint64))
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


def _scrambled(keys: np.ndarray) -> np.ndarray:
    """A one-to-one map that spreads any keys evenly."""
    for _ in range(2):
        keys = (keys ^ (keys >> np.uint64(32))) * _GOLDEN
    return keys


def sorted_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place among the distinct ones, and those in order. There must be some."""
    lowest = keys.min()
    if (span := int(keys.max() - lowest)) < 16 * len(keys):  # Serial numbers need no hashing.
        codes, met = (keys - lowest).view(np.int64), np.zeros(span + 1, bool)
        met[codes] = True
        order, places = np.flatnonzero(met), np.empty(span + 1, np.int32)
        distinct = order.view(np.uint64) + lowest
    else:
        encoded = from_numpy(keys).dictionary_encode()
        codes, distinct = np.from_dlpack(encoded.indices), np.from_dlpack(encoded.dictionary)
        order, places = np.argsort(distinct), np.empty(len(distinct), np.int32)
        distinct = distinct.take(order)
    places[order] = np.arange(len(order))
    return places.take(codes), distinct


class KeyIndex:
    """The places of distinct keys. Arrow's and polars' lookups would build their table for every batch."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys[:0]
        self._slots = np.full(2, -1, np.int32)
        self.extend(keys)

    def extend(self, keys: np.ndarray) -> None:
        """Give the next places to keys that are distinct and new."""
        first, self.keys = len(self.keys), np.concatenate([self.keys, keys])
        if 3 * len(self.keys) > len(self._slots):
            first, self._slots = 0, np.full(4 << len(self.keys).bit_length(), -1, np.int32)
        places, slots = np.arange(first, len(self.keys)), self._homes(self.keys[first:])
        while len(places):
            free = self._slots.take(slots) < 0
            self._slots[slots[free]] = places[free]
            waiting = np.flatnonzero(self._slots.take(slots) != places)
            places, slots = places.take(waiting), self._next(slots.take(waiting))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key, or -1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        slots = self._homes(keys)
        places: np.ndarray = self._slots.take(slots).astype(np.intp)
        result, rows = places, None
        while len(wrong := np.flatnonzero(self.keys.take(places) != keys)):
            wrong = wrong[places.take(wrong) >= 0]
            rows = wrong if rows is None else rows.take(wrong)
            keys, slots = keys.take(wrong), self._next(slots.take(wrong))
            result[rows] = places = self._slots.take(slots)
        return result

    def _homes(self, keys: np.ndarray) -> np.ndarray:
        homes = keys * _GOLDEN
        homes >>= np.uint64(65 - len(self._slots).bit_length())
        return homes.view(np.int64)

    def _next(self, slots: np.ndarray) -> np.ndarray:
        return (slots + 1) & (len(self._slots) - 1)
