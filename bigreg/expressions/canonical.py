"""The canonical form of a key, which decides when two values are one level, group or cluster.

Text is in Unicode's composed form (NFC). A number stands for its exact value whatever its type, except that
a fraction in float32 stands for its shortest decimal. A timestamp is its nanoseconds since 1970.

Numbers that no numpy type holds together are *wide*: two int64 words each, low and high. An integer is
their two's complement. Any other number has its bits as a double in the low word, and a mark in the high.
"""

import unicodedata
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from bigreg.arrays import from_numpy, stored_text

T = TypeVar("T")

LONG = 2**53  # From here on, doubles skip integers.
WIDE = pa.binary(16)
_DOUBLE = -(2**63)  # The mark. No integer of 38 digits has this high word.
_FIRST_COMBINING = 0xCC  # In UTF-8, text with no byte this high lies below U+0300, and is composed.
# So is text with these bytes besides, which begin basic Cyrillic, most of Chinese, and Hangul syllables.
_STABLE = bytes([*range(_FIRST_COMBINING), 0xD0, 0xD1, *range(0xE4, 0xEA), *range(0xEB, 0xEE)])


def composed(value: T) -> T:
    """Text in NFC. Any other value stays as it is."""
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value  # type: ignore[return-value]


def composed_array(text: pa.Array) -> pa.Array:
    """Strings, or a dictionary array of them, in NFC. A dictionary's values may then repeat."""
    if pa.types.is_dictionary(text.type):
        if len(text.dictionary) > 4 * len(text):
            return composed_array(text.dictionary_decode())
        values = composed_array(own := text.dictionary)
        return text if values is own else pa.DictionaryArray.from_arrays(text.indices, values, safe=False)
    raw = stored_text(text)[0]
    if raw.max(initial=0) < _FIRST_COMBINING or not raw.tobytes().translate(None, _STABLE):
        return text
    import polars as pl

    return pl.Series(text).str.normalize("NFC").to_arrow(compat_level=pl.CompatLevel.oldest())


def as_doubles(values: np.ndarray) -> np.ndarray:
    """Floats in float64, where 0.1 in float32 becomes 0.1."""
    if values.dtype != np.float32 or not (fractions := np.floor(values) < values).any():
        return values.astype(np.float64, copy=False)
    encoded = from_numpy(values).dictionary_encode()
    decimals = encoded.dictionary.cast(pa.string()).cast(pa.float64()).take(encoded.indices)
    return np.where(fractions, np.from_dlpack(decimals), values)


def is_long(values: np.ndarray) -> bool:
    """Whether doubles could merge some of these numbers with their neighbours."""
    return bool(len(values)) and (
        np.fmax.reduce(values).item() >= LONG or np.fmin.reduce(values).item() <= -LONG
    )


def as_python(values: np.ndarray) -> np.ndarray:
    """Plain or wide numbers as Python's, which compare exactly. Whole ones are `int`."""
    if values.ndim == 2:
        low, high = values.T
        integers = (high.astype(object) << 64) + low.view(np.uint64).astype(object)
        return np.where(high == _DOUBLE, low.view(np.float64).astype(object), integers)
    if values.dtype.kind != "f":
        return values.astype(object)
    return np.array([int(value) if value.is_integer() else value for value in values.tolist()], object)


def wide(numbers: Iterable[int | float]) -> np.ndarray:
    """Python's numbers as wide ones."""

    def words(number: int | float) -> tuple[int, int]:
        if isinstance(number, int) and abs(number) < 10**38:
            return (number + 2**63) % 2**64 - 2**63, number >> 64
        return int(np.float64(number).view(np.int64)), _DOUBLE

    return np.array([*map(words, numbers)], np.int64).reshape(-1, 2)


def narrowed(words: np.ndarray) -> np.ndarray:
    """Wide numbers as int64, if they all fit."""
    return words[:, 0].copy() if np.array_equal(words[:, 1], words[:, 0] >> 63) else words


def joined_numbers(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Two arrays of plain or wide numbers as one, without rounding."""
    parts = [left, right]
    if left.ndim == right.ndim == 1 and left.dtype != right.dtype:
        if all(part.dtype.kind != "f" and part.min(initial=0) >= 0 for part in parts):
            return np.concatenate([part.astype(np.uint64) for part in parts])
        if not any(map(is_long, parts)):
            return np.concatenate(parts)
    if left.ndim != right.ndim or left.dtype != right.dtype:
        parts = [part if part.ndim == 2 else wide(as_python(part)) for part in parts]
    return np.concatenate(parts)


def nanoseconds(seconds: np.ndarray, past: np.ndarray) -> np.ndarray:
    """Nanoseconds since 1970, from whole seconds and the nanoseconds past them. Beyond 2262 they are wide."""
    result = seconds * 10**9 + past
    if not len(far := np.flatnonzero(np.abs(seconds) >= 2**63 // 10**9)):
        return result
    words = np.column_stack([result, result >> 63])
    words[far] = wide(seconds[far].astype(object) * 10**9 + past[far].astype(object))
    return words
