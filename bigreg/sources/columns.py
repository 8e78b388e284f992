"""The kinds of column, and bringing a batch's columns to the kinds that a schema promises."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from bigreg.errors import DataError, suggestion

_UUIDS = (pa.uuid(), pa.binary(16))
_LONG_INTEGERS = pa.decimal128(38, 0)
_KINDS = {
    "number": (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal),
    "text": (
        *(pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
        *(pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view),
        lambda dtype: dtype in _UUIDS,
    ),
    "boolean": (pa.types.is_boolean,),
    "date": (pa.types.is_date,),
    "timestamp": (pa.types.is_timestamp,),
    "time": (pa.types.is_time,),
    "duration": (pa.types.is_duration,),
    "empty": (pa.types.is_null,),
}
_ENUM_LENGTH = re.compile(rb"(\d{1,10});")
_UTC = re.compile(r"(?i)(Etc/)?(UTC|GMT)|Z|[-+]00:?00")
_CHANGED = "write it with one type throughout"


def plain(dtype: pa.DataType) -> pa.DataType:
    """The type of the values, without dictionary encoding."""
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def kind(dtype: pa.DataType) -> str:
    """What a type holds, in a word. Types of one kind may alternate between files."""
    dtype = plain(dtype)
    for name, tests in _KINDS.items():
        for test in tests:
            if test(dtype):
                return name
    return str(dtype)


class ColumnsWhere:
    """The places of the columns whose type passes a test. The last answer is kept, for runs of tiny files."""

    def __init__(self, test: Callable[[pa.DataType], bool]) -> None:
        self._test = test
        self._last: tuple[pa.Schema, dict[str, int]] = pa.schema([]), {}

    def __call__(self, schema: pa.Schema) -> dict[str, int]:
        known, found = self._last
        if not schema.equals(known):
            found = {field.name: place for place, field in enumerate(schema) if self._test(field.type)}
            self._last = schema, found
        return found


def zone_words(zone: str | None) -> str:
    """A timestamp's zone, for messages and for comparing: UTC has one spelling."""
    return f"the time zone {'UTC' if _UTC.fullmatch(zone) else zone}" if zone else "no time zone"


def check_zone(name: str, dtype: pa.DataType, wanted: pa.DataType, origin: str) -> None:
    """Refuse timestamps in another zone than the rest of their column, whose hours and days would shift."""
    if kind(dtype) == kind(wanted) == "timestamp":
        here, elsewhere = zone_words(plain(dtype).tz), zone_words(plain(wanted).tz)
        if here != elsewhere:
            raise DataError(
                f"Column {name!r} has {here} in {origin} but {elsewhere} elsewhere; "
                "give it one zone throughout."
            )


def check_names(columns: Sequence[str], names: Sequence[str], origin: str) -> None:
    """Refuse a column that is not among `names`, or is there twice."""
    counts = Counter(names)
    for column in columns:
        if not counts[column]:
            raise DataError(f"Column {column!r} is not in {origin}{suggestion(column, names)}")
        if counts[column] > 1:
            raise DataError(f"{origin} has {counts[column]} columns named {column!r}; rename all but one.")


def model_field(name: str, dtype: pa.DataType, levels: Sequence[object] | None = None) -> pa.Field:
    """A stored column as a model sees it, with its declared levels if it has any."""
    dtype = plain(dtype)
    if kind(dtype) == "text":
        dtype = pa.string()
    elif pa.types.is_decimal(dtype):
        dtype = _LONG_INTEGERS if dtype.scale == 0 and dtype.precision > 15 else pa.float64()
    elif pa.types.is_float16(dtype):
        dtype = pa.float32()
    declared = levels is not None and kind(dtype) in ("text", "number", "boolean")
    return pa.field(name, dtype, metadata={"levels": json.dumps(levels, default=float)} if declared else None)


def verbatim_field(name: str, dtype: pa.DataType) -> pa.Field:
    """A stored column that is only passed through."""
    dtype = plain(dtype)
    if pa.types.is_string(dtype) or pa.types.is_string_view(dtype) or dtype in _UUIDS:
        dtype = pa.large_string()
    return pa.field(name, dtype, metadata={"verbatim": "true"})


def is_verbatim(field: pa.Field) -> bool:
    return b"verbatim" in (field.metadata or ())


def widest_field(name: str, dtypes: Collection[pa.DataType], origin: str) -> pa.Field:
    """The pass-through column that can hold all of `dtypes`."""
    if pa.uint64() in dtypes and any(map(pa.types.is_signed_integer, dtypes)):
        dtypes = {_LONG_INTEGERS if pa.types.is_integer(dtype) else dtype for dtype in dtypes}
    try:
        schemas = [pa.schema([verbatim_field(name, dtype)]) for dtype in dtypes]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException as error:
        types = " and ".join(sorted(map(str, dtypes)))
        raise DataError(f"Column {name!r} has the types {types} in {origin}; {_CHANGED}.") from error


def declared_levels(field: pa.Field, column: pa.Array | None) -> list[object] | None:
    """The order that a polars Enum or an ordered dictionary declares."""
    metadata = field.metadata or {}
    if packed := metadata.get(b"_PL_ENUM_VALUES2") or metadata.get(b"_PL_ENUM_VALUES"):  # Before polars 1.32.
        return _enum_levels(field.name, packed)
    if pa.types.is_dictionary(field.type) and field.type.ordered and column is not None:
        return column.dictionary.to_pylist()
    return None


def _enum_levels(name: str, packed: bytes) -> list[object]:
    """The levels of a polars Enum, each stored as its length in bytes, a semicolon, and its text."""
    levels: list[object] = []
    end = 0
    with suppress(UnicodeError):
        while (length := _ENUM_LENGTH.match(packed, end)) and length.end() + int(length[1]) <= len(packed):
            stop = length.end() + int(length[1])
            levels.append(packed[length.end() : stop].decode())
            end = stop
    if end < len(packed) or len(set(levels)) < len(levels):
        raise pa.ArrowInvalid(f"the levels of the Enum {name!r} are not a list")
    return levels


def merged_levels(orders: Sequence[Sequence[object]]) -> list[object]:
    """One order of levels from several, each perhaps of only some of them. Earlier orders prevail."""
    merged = list(orders[0])
    for order in orders[1:]:
        known, place = set(merged), len(merged)
        if known.issuperset(order):
            continue
        for level in reversed(order):
            if level in known:
                place = merged.index(level)
            else:
                merged.insert(place, level)
    return merged


def conform(batch: pa.RecordBatch, schema: pa.Schema, origin: str) -> pa.RecordBatch:
    """The columns of `schema` from `batch`, as `Batch` promises them."""
    if batch.schema.equals(schema):
        return batch
    batch = batch.select(schema.names)
    if batch.schema.equals(schema):
        return batch
    columns = [_conform(column, field, origin) for column, field in zip(batch.columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema.names)


def _conform(column: pa.Array, field: pa.Field, origin: str) -> pa.Array:
    dtype, wanted = column.type, field.type
    if dtype == wanted or (pa.types.is_dictionary(dtype) and _is_coded_text(column, field)):
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), wanted)
    try:
        if pa.types.is_dictionary(dtype):
            return _conform_dictionary(column, field, origin)
        if kind(dtype) != kind(wanted):
            raise DataError(
                f"Column {field.name!r} is of type {kind(dtype)} in {origin} but {kind(wanted)} "
                f"elsewhere; {_CHANGED}, or for files name one with scan(types=)."
            )
        check_zone(field.name, dtype, wanted, origin)
        if is_verbatim(field):
            return _cast_exactly(column, wanted)
        if pa.types.is_string_view(dtype):
            return _conform_dictionary(column.dictionary_encode(), field, origin)
        if pa.types.is_decimal(dtype):
            _check_digits(column, field.name, origin)
            return _from_decimals(column)
        if dtype in _UUIDS:
            return _spelt_uuids(column)
        if pa.types.is_float16(dtype):
            return column.cast(pa.float32())
        if kind(dtype) == "text" and not pa.types.is_large_string(dtype):
            return column.cast(pa.large_string())
        if pa.types.is_timestamp(dtype) and dtype.tz != wanted.tz:
            return column.cast(pa.timestamp(dtype.unit, wanted.tz))
        return column
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"Column {field.name!r} of {origin} cannot be read as {wanted} ({error}); {_CHANGED}."
        ) from error


def _is_coded_text(column: pa.DictionaryArray, field: pa.Field) -> bool:
    coded = column.type.value_type in (pa.string(), pa.large_string()) and not column.dictionary.null_count
    return coded and field.type == pa.string() and not is_verbatim(field)


def _conform_dictionary(column: pa.DictionaryArray, field: pa.Field, origin: str) -> pa.Array:
    values = column.dictionary
    values = _conform(
        values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values, field, origin
    )
    coded = pa.DictionaryArray.from_arrays(column.indices, values, safe=False)
    return coded if _is_coded_text(coded, field) else values.take(column.indices)


def kept_as(column: pa.Array, field: pa.Field, origin: str) -> pa.Array:
    """A column of a batch in just the type of `field`, with no value changed."""
    try:
        return column if column.type == field.type else _cast_exactly(column, field.type)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Column {field.name!r} of {origin} cannot be kept as {field.type} ({error}); store it as "
            "integers or text, with one type throughout."
        ) from error


def _cast_exactly(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    """A cast that changes no value. Arrow's would round long decimals, and change a float32's 0.1."""
    if column.type in _UUIDS:
        column = _spelt_uuids(column)
    elif pa.types.is_decimal(column.type) and pa.types.is_floating(wanted):
        if pa.types.is_decimal((column := _from_decimals(column)).type):
            raise pa.ArrowInvalid("its numbers have too many digits")
    elif column.type == pa.float32() and wanted == pa.float64():
        import pyarrow.compute as pc

        decimals = column.cast(pa.string()).cast(wanted)
        return pc.if_else(pc.equal(pc.floor(column), column), column.cast(wanted), decimals)
    return column.cast(wanted)


def _spelt_uuids(column: pa.Array) -> pa.Array:
    """UUIDs as their usual text, so that they equal those stored as text."""
    validity, data = column.buffers()
    count = column.offset + len(column)
    digits = np.frombuffer(data[: 16 * count].hex().lower(), np.uint8).reshape(count, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    buffers = [validity, pa.py_buffer(36 * np.arange(count + 1, dtype=np.int64)), pa.py_buffer(text.ravel())]
    return pa.Array.from_buffers(pa.large_string(), len(column), buffers, offset=column.offset)


def _check_digits(column: pa.Array, name: str, origin: str) -> None:
    """Refuse decimals so long that distinct ids would become one."""
    import pyarrow.compute as pc

    most = _LONG_INTEGERS.precision
    if column.type.precision - column.type.scale > most and (pc.max(pc.abs(column)).as_py() or 0) >= 10**most:
        raise DataError(
            f"Column {name!r} of {origin} has numbers of over {most} digits; store it as text if they are "
            "ids, and otherwise as floats."
        )


def _from_decimals(column: pa.Array) -> pa.Array:
    """Doubles, unless the numbers are whole and doubles would round them."""
    import pyarrow.compute as pc

    doubles = _decimal_to_float(column)
    if column.type.precision - column.type.scale > 15 and (pc.max(pc.abs(doubles)).as_py() or 0) >= 2**53:
        with suppress(pa.ArrowInvalid):
            return column.cast(_LONG_INTEGERS)
    return doubles


def _decimal_to_float(column: pa.Array) -> pa.Array:
    """Decimals as correctly rounded doubles, which Arrow's own cast does not give."""
    scale = column.type.scale
    if column.type.bit_width == 128 and 0 <= scale <= 22:
        words = np.frombuffer(column.buffers()[1], np.int64, 2 * (column.offset + len(column)))
        low, high = words[0::2], words[1::2]
        if np.array_equal(high, low >> 63) and low.min() >= -(2**53) and low.max() <= 2**53:
            # Both operands are exact, so the division rounds once.
            buffers = [column.buffers()[0], pa.py_buffer(low / float(10**scale))]
            return pa.Array.from_buffers(pa.float64(), len(column), buffers, offset=column.offset)
    return column.cast(pa.string()).cast(pa.float64())


def from_python(values: Any, from_pandas: bool = False) -> pa.Array:
    """`pa.array`, in which integers beyond int64 become decimals."""
    try:
        return pa.array(values, from_pandas=from_pandas)
    except OverflowError:
        return pa.array(values, _LONG_INTEGERS, from_pandas=from_pandas)
