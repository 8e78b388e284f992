"""Arrow columns become vectors."""

import dataclasses
import json
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from bigreg.arrays import NUMBER_TYPES, TICKS_A_SECOND, from_numpy, stored_values
from bigreg.errors import DataError
from bigreg.expressions.canonical import (
    LONG,
    as_doubles,
    as_python,
    composed,
    composed_array,
    is_long,
    narrowed,
)
from bigreg.expressions.levels import Order, level_label, positions
from bigreg.expressions.values import Level
from bigreg.expressions.vectors import KIND_WORDS, SECONDS_A_DAY, Kind, Vector, logical, numbers, recode


@dataclass(frozen=True)
class Column:
    """What a column was when the model was fitted. Later data is read as the same kind."""

    name: str
    kind: Kind
    whole: bool = False
    zone: str | None = None
    levels: tuple[Level, ...] = ()  # A declared order.
    spelling: str = dataclasses.field(default="", compare=False)  # As the CSV reader noted it.
    # False in models of version 0.1.0, whose levels are text as it was spelt, and rounded times and decimals.
    canonical: bool = False


def describe_column(field: pa.Field) -> Column:
    if declared := (field.metadata or {}).get(b"levels"):
        levels = tuple(dict.fromkeys(map(composed, json.loads(declared))))
        whole = all(type(level) is int for level in levels)
        return Column(field.name, "factor", whole, levels=levels, canonical=True)
    kind = _kind(field.name, field.type)
    whole = pa.types.is_integer(field.type) or pa.types.is_decimal(field.type)
    zone, spelling = getattr(field.type, "tz", None), (field.metadata or {}).get(b"spelling", b"").decode()
    return Column(field.name, kind, whole, zone, spelling=spelling, canonical=True)


def read_numbers(array: pa.Array) -> np.ndarray | None:
    """Plain numbers in their own type, which nulls turn to float. None for any other column."""
    if array.type.id not in NUMBER_TYPES:
        return None
    # A wide batch comes here for each column, and DLPack's read-only view is the quickest to make.
    return _nulls_as_nan(stored_values(array), array) if array.null_count else np.from_dlpack(array)


def read_integers(array: pa.Array) -> np.ndarray:
    """Integers of any type, or decimals without a fraction, as plain or wide numbers. Nulls are arbitrary."""
    values = stored_values(array)
    return values if values.ndim == 1 else narrowed(values)


def read_column(array: pa.Array, column: Column) -> Vector:
    """The values of `array` as the kind that `column` says."""
    if array.null_count == len(array):
        found = Vector(np.full(len(array), np.nan), column.kind)
        if found.coded:
            levels = (False, True) if column.kind == "logical" else ()
            found = Vector(np.full(len(array), -1), column.kind, levels=levels)
    else:
        found = _read(array, _kind(column.name, array.type), column.canonical)
    if found.kind != column.kind or column.levels:
        found = _convert(found, column)
    order = Order(column.levels, complete=bool(column.levels))
    return replace(found, kind=column.kind, whole=column.whole, zone=column.zone, order=order)


def encode_numbers(x: Vector) -> Vector:
    """The distinct values of numbers, dates or times, as the levels of a factor."""
    if x.exact is not None:
        return _encode_long(x, x.exact)
    values = x.data if x.data.ndim == 1 else numbers(x)
    if (encoded := _encode_close_integers(values)) is None:
        hashed = from_numpy(values).dictionary_encode()
        encoded = stored_values(hashed.indices), stored_values(hashed.dictionary)
    codes, distinct = encoded
    if distinct.dtype.kind != "f":
        # Past 2**53, floats would merge distinct identifiers.
        as_floats = not x.whole and (np.abs(distinct) < LONG).all()
        levels = (distinct.astype(np.float64) if as_floats else distinct).tolist()
        return Vector(codes, "factor", x.fixed, levels=tuple(levels))
    # As in R, numbers that print alike are one level.
    found = [_number_level(value, x.whole) for value in as_doubles(distinct).tolist()]
    return recode(Vector(codes, "factor", x.fixed), found)


def _encode_long(x: Vector, exact: np.ndarray) -> Vector:
    present = np.flatnonzero(~x.missing())
    codes, values = np.full(len(exact), -1), exact.take(present)
    if values.dtype != object:
        coded = encode_numbers(Vector(values, whole=x.whole))
        codes[present] = coded.data
        return replace(coded, data=codes)
    places: dict[float, int] = {}
    codes[present] = [places.setdefault(value, len(places)) for value in values.tolist()]
    found = [v if isinstance(v, int) and abs(v) >= LONG else _number_level(float(v), x.whole) for v in places]
    return recode(Vector(codes, "factor", x.fixed), found)


def _number_level(value: float, whole: bool) -> "Level | None":
    if value.is_integer():
        return int(value) if whole else value + 0.0
    return None if value != value else float(f"{value:.15g}")


def _encode_close_integers(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Codes and distinct values by subtraction, if the values are whole and lie close together."""
    if not len(values):
        return np.zeros(0, np.intp), values
    low, high = np.fmin.reduce(values).item(), np.fmax.reduce(values).item()
    if not (low > -LONG and high < LONG and high - low < max(4 * len(values), 256)):
        return None
    codes = values.astype(np.intp)
    missing = codes != values if values.dtype.kind == "f" else np.False_
    if gaps := missing.any():
        if not np.array_equal(missing, np.isnan(values)):
            return None
        codes[missing] = low
    codes -= int(low)
    distinct = np.arange(int(low), int(high) + 1)
    if len(distinct) > 256:
        seen = np.zeros(len(distinct), bool)
        seen[codes] = True
        codes, distinct = (np.cumsum(seen) - 1).take(codes), distinct[seen]
    if gaps:
        codes[missing] = -1
    return codes, distinct


def _kind(name: str, arrow_type: pa.DataType) -> Kind:
    types = pa.types
    if arrow_type.id in NUMBER_TYPES or types.is_null(arrow_type) or types.is_decimal(arrow_type):
        return "number"
    if types.is_string(arrow_type) or types.is_large_string(arrow_type) or types.is_dictionary(arrow_type):
        return "text"
    if types.is_boolean(arrow_type):
        return "logical"
    if types.is_temporal(arrow_type) and not types.is_interval(arrow_type):
        return "date" if types.is_date(arrow_type) else "time" if types.is_timestamp(arrow_type) else "number"
    raise DataError(f"Column {name!r} has the type {arrow_type}, which a model cannot use; convert it first.")


def _read(array: pa.Array, kind: Kind, canonical: bool) -> Vector:
    if kind == "text":
        if not pa.types.is_dictionary(array.type):
            array = array.dictionary_encode()
        codes = stored_values(array.indices).astype(np.intp)
        if array.indices.null_count:
            codes |= _bits(array.indices, 0).view(np.int8) - np.int8(1)
        dictionary = array.dictionary
        if len(dictionary) > max(len(array), 256):  # A slice of a frame carries the whole frame's dictionary.
            used, codes = np.unique(codes, return_inverse=True)
            dictionary = dictionary.take(from_numpy(used[used >= 0]))
            codes -= used[0] < 0
        return recode(
            Vector(codes, kind), (composed_array(dictionary) if canonical else dictionary).to_pylist()
        )
    if kind == "logical":
        return logical(_bits(array, 1), ~_bits(array, 0) if array.null_count else None)
    if (values := read_numbers(array)) is not None:
        whole = pa.types.is_integer(array.type)
        long = whole and array.type.bit_width == 64 and is_long(values)
        return Vector(values, whole=whole, exact=read_integers(array) if long else None)
    if pa.types.is_decimal(array.type):
        integers = read_integers(array)
        integers = integers if integers.ndim == 1 else as_python(integers)
        values = _nulls_as_nan(integers.astype(np.float64), array)
        return Vector(values, whole=True, exact=integers if canonical and is_long(values) else None)
    ticks = stored_values(array)
    if kind == "date":
        return Vector(
            _nulls_as_nan(ticks / (SECONDS_A_DAY * 1000 if ticks.itemsize == 8 else 1), array), kind
        )
    # Nanoseconds since 1970 do not fit a float64, so whole seconds are taken out first.
    a_second = TICKS_A_SECOND[array.type.unit]
    seconds, rest = np.divmod(ticks, a_second)
    clock = (seconds, rest * (10**9 // a_second)) if canonical and kind == "time" else None
    return Vector(_nulls_as_nan(seconds + rest / a_second, array), kind, clock=clock)


def _convert(found: Vector, column: Column) -> Vector:
    """Read a column as the kind that it had in the fit, where the meaning is plain."""
    match column.kind, found.kind:
        case "number", "logical":
            return Vector(numbers(found))
        case "logical", "number" if np.isin(found.data[~found.missing()], (0, 1)).all():
            return logical(found.data == 1, found.missing())
        case "date", "time":
            return Vector(np.floor(found.data / SECONDS_A_DAY))
        case "time", "date":
            seconds = np.nan_to_num(found.data).astype(np.int64) * SECONDS_A_DAY
            return Vector(
                found.data * SECONDS_A_DAY, clock=(seconds, 0 * seconds) if column.canonical else None
            )
        case (("text" | "factor"), ("number" | "logical" | "text" | "factor")):
            coded = found if found.coded else encode_numbers(replace(found, whole=True))
            places = positions(coded.levels, column.levels)
            spelt = map(level_label, coded.levels) if column.kind == "text" else coded.levels
            return recode(
                coded, [v if k < 0 else column.levels[k] for k, v in zip(places, spelt, strict=True)]
            )
    raise DataError(
        f"Column {column.name!r} holds {KIND_WORDS[found.kind]} here, but the model was fitted on "
        f"{KIND_WORDS[column.kind]}; convert the column, or set its type with scan(types=)."
    )


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def _nulls_as_nan(values: np.ndarray, array: pa.Array) -> np.ndarray:
    if array.null_count:  # Twice as quick as `np.where`.
        values = values.astype(np.result_type(values, np.nan))
        values[np.flatnonzero(~_bits(array, 0))] = np.nan
    return values
