"""Hashes of row numbers and of keys. Saved splits rest on them, so their values must never change."""

import hashlib
import unicodedata
import uuid
from decimal import Decimal
from numbers import Integral

import numpy as np
import pyarrow as pa

from bigreg.arrays import TICKS_A_SECOND, by_code, from_numpy, stored_text, stored_values
from bigreg.errors import DataError, OptionError
from bigreg.sources.columns import kind

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ODD_NUMBER = r"^([-+]?(\d+[.,]\d*|[.,]\d+)([eE][-+]?\d{1,3})?|[-+]?\d+[eE][-+]\d{1,3}|-0\d*)$"


def row_uniforms(row_numbers: np.ndarray, seed: int, salt: str = "folds") -> np.ndarray:
    """A uniform number in [0, 1) for each row, from its number and the seed alone.

    Different salts give independent numbers. It is SplitMix64, jumped straight to each row's place.
    """
    if isinstance(seed, bool) or not isinstance(seed, Integral):
        raise OptionError(f"seed must be a whole number, not {seed!r}.")
    state = int.from_bytes(hashlib.sha256(f"{salt} {int(seed)}".encode()).digest()[:8], "little")
    mixed = _mixed(np.asarray(row_numbers).astype(np.uint64) * GOLDEN + np.uint64(state))
    return (mixed >> np.uint64(11)).view(np.int64) * 2.0**-53


def _mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer, in place."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words


def key_hashes(keys: pa.RecordBatch) -> np.ndarray:
    """A hash of each row's values, whatever types hold them. Missing values are alike.

    A value is hashed as text, in one spelling. That is coarser than a factor's levels, since a file's
    `073` is read as 73 for a model and as text for `keep=`, and must have one hash.
    """
    hashes = np.zeros(len(keys), np.uint64)
    for name, column in zip(keys.schema.names, keys.columns, strict=True):
        hashes = _mixed(hashes + GOLDEN) + _value_hashes(name, column)
    return hashes


def _value_hashes(name: str, column: pa.Array) -> np.ndarray:
    if column.null_count == len(column):
        return np.zeros(len(column), np.uint64)
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_nested(column.type):
        raise DataError(
            f"Column {name!r} has the type {column.type}, which cannot be a key; convert it first."
        )
    coded = column.dictionary_encode()
    hashes = text_hashes(_one_spelling(_as_text(name, coded.dictionary)))
    return by_code(hashes, coded.indices)


def _as_text(name: str, values: pa.Array) -> pa.Array:
    dtype = values.type
    if kind(dtype) in ("timestamp", "time", "duration"):
        seconds, rest = np.divmod(stored_values(values).astype(np.int64), TICKS_A_SECOND[dtype.unit])
        values = from_numpy(seconds * 10**9 + rest * (10**9 // TICKS_A_SECOND[dtype.unit]))
    elif pa.types.is_boolean(dtype):
        values = values.cast(pa.int8())
    elif pa.types.is_floating(dtype):
        values = _floats_as_text(name, values)
    elif dtype == pa.binary(16):
        values = pa.array([str(uuid.UUID(bytes=value)) for value in values.to_pylist()])
    elif pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype):
        return values.cast(pa.large_binary()).view(pa.large_string())
    return values.cast(pa.large_string())


def _floats_as_text(name: str, values: pa.Array) -> pa.Array:
    """Whole numbers exactly, and fractions as their shortest decimals, in which both widths agree."""
    import pyarrow.compute as pc

    numbers = np.from_dlpack(values)
    finite = np.where(np.isfinite(numbers), numbers, 0)
    if (np.abs(finite) >= 2**53).any():
        raise DataError(
            f"Column {name!r} holds floats so large that they have lost digits, and cannot be a key; "
            f"store it as text, or read it with scan(types={{{name!r}: 'text'}})."
        )
    whole = from_numpy(finite.astype(np.int64)).cast(pa.string())
    if not (fractions := numbers != np.rint(finite)).any():
        return whole
    spelt = pc.replace_substring(values.cast(pa.string()), "nan", "")
    return pc.if_else(from_numpy(fractions.view(np.uint8)).cast(pa.bool_()), spelt, whole)


def _one_spelling(texts: pa.Array) -> pa.Array:
    """Texts without padding or leading zeros, with numbers written plainly and accents composed."""
    import pyarrow.compute as pc

    texts = pc.ascii_trim_whitespace(texts)
    if (stored_text(texts)[0] >= 128).any():
        values = (value.decode(errors="replace") for value in texts.view(pa.large_binary()).to_pylist())
        texts = pa.array([unicodedata.normalize("NFC", value) for value in values], pa.large_string())
    stored = stored_text(texts)[0]
    if ((stored >= ord("+")) & (stored <= ord("."))).any():  # A sign or a decimal mark.
        odd = pc.match_substring_regex(texts, _ODD_NUMBER)
        if plain := [_plain_number(text) for text in texts.filter(odd).to_pylist()]:
            texts = pc.replace_with_mask(texts, odd, pa.array(plain, pa.large_string()))
    return pc.ascii_ltrim(texts, "+0")


def _plain_number(text: str) -> str:
    """A number without an exponent. As in a factor, a fraction has 15 digits."""
    number = Decimal(text.replace(",", "."))
    if number != number.to_integral():
        number = Decimal(f"{float(number):.15g}")
    return format(number.to_integral() if number == number.to_integral() else number, "f") if number else ""


def text_hashes(texts: pa.Array) -> np.ndarray:
    """The multilinear hash of large strings: the sum of their bytes, each times a word for its place."""
    stored, bounds = stored_text(texts)
    lengths = np.diff(bounds)
    words = _mixed(np.arange(1, lengths.max(initial=0) + 1, dtype=np.uint64) * GOLDEN)
    places = np.arange(len(stored)) - np.repeat(bounds[:-1], lengths)
    sums = np.zeros(len(stored) + 1, np.uint64)
    np.cumsum(words.take(places) * stored, out=sums[1:])
    return np.diff(sums.take(bounds))
