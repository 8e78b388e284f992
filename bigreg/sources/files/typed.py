"""What the formats that store their own types share."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from bigreg.errors import DataError, OptionError
from bigreg.lazy import cached_property
from bigreg.sources.columns import kind, merged_levels, model_field, plain
from bigreg.sources.files.formats import Piece, Reader

_CONVERTIBLE = {"number": pa.float64(), "integer": pa.int64(), "boolean": pa.bool_(), "text": pa.string()}


def pandas_metadata(schema: pa.Schema) -> dict[str, Any]:
    """What pandas noted about the frame that it stored."""
    try:
        return schema.pandas_metadata or {}
    except ValueError as error:
        raise pa.ArrowInvalid("pandas' metadata is not JSON") from error


def index_names(schema: pa.Schema) -> list[str]:
    """The columns in which pandas stored a frame's index."""
    listed = pandas_metadata(schema).get("index_columns", ())
    return [name for name in schema.names if name in listed or is_index_name(name)]


def is_index_name(name: str) -> bool:
    """Whether a name is one that pandas, dask or R gives to row names."""
    return re.fullmatch(r"|__index_level_\d+__|__null_dask_index__|Unnamed: 0", name) is not None


def retyped(
    batch: pa.RecordBatch, schema: pa.Schema, types: Mapping[str, str], origin: str
) -> pa.RecordBatch:
    """A batch whose columns named in `types` hold the schema's kind: numbers, booleans or text."""
    for name in types.keys() & schema.names & set(batch.schema.names) if types else ():
        column, wanted = batch[name], pa.float64() if types[name] == "number" else schema.field(name).type
        if _converts(column.type, wanted):
            try:
                batch = batch.set_column(batch.schema.get_field_index(name), name, _converted(column, wanted))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(
                    f"Column {name!r} of {origin} cannot be read as {kind(wanted)} ({error}); mend the file."
                ) from error
    return batch


def _converts(dtype: pa.DataType, wanted: pa.DataType) -> bool:
    return len({kind(dtype), kind(wanted)} & _CONVERTIBLE.keys()) == 2


def _converted(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    import pyarrow.compute as pc

    if kind(column.type) == "boolean":  # As R spells it.
        return (
            pc.if_else(column, "TRUE", "FALSE").cast(wanted)
            if kind(wanted) == "text"
            else column.cast(wanted)
        )
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))  # So that 2 is no boolean.
    if pa.types.is_floating(column.type):  # Arrow would spell an id as 1.2345678901e+10.
        whole = column.cast(pa.int64(), safe=False)
        text = pc.if_else(pc.equal(whole.cast(column.type, safe=False), column), whole.cast(text.type), text)
        text = pc.if_else(pc.is_nan(column), None, text)
    return pc.if_else(pc.is_in(text, pa.array(["", "NA"], text.type)), None, text).cast(wanted)


class TypedReader(Reader):
    stored: pa.Schema

    @cached_property
    def index(self) -> list[str]:
        return index_names(self.stored)

    @abstractmethod
    def has_values(self, column: str) -> bool:
        """Whether a column has any value. Without one, its stored type means little."""

    @abstractmethod
    def levels(self, column: str) -> list[list[object]]:
        """The orders of levels that parts of the file declare for a column."""

    @classmethod
    def fields(cls, readers: Sequence[Self], columns: Sequence[str]) -> list[pa.Field]:
        return [cls._field(readers, column) for column in columns]

    @classmethod
    def _field(cls, readers: Sequence[Self], column: str) -> pa.Field:
        dtypes, orders = [], []
        kinds = {kind(reader.stored.field(column).type) for reader in readers}
        for reader in readers:
            with reader.file.store.reading(reader.file.path):
                if len(kinds) == 1 or reader.has_values(column):
                    dtypes.append(reader.stored.field(column).type)
                    orders += reader.levels(column)
        dtype = dtypes[0] if dtypes else pa.null()
        levels = merged_levels(orders) if orders else None
        given = dict(readers[0].options.types).get(column, "")
        held = {kind(own) for own in dtypes}
        if given == "text" and held == {"number"}:
            levels = levels or []
        elif any(readers[0]._as_given(column, own) != own for own in dtypes):
            dtype, levels = _CONVERTIBLE[given], None
        elif given and kind(dtype) not in ("empty", given.replace("integer", "number")):
            raise OptionError(
                f"Column {column!r} is stored as {kind(dtype)} in {readers[0].file.path}, and types cannot "
                f"make it {given}; convert it in the formula, as with as.numeric()."
            )
        return model_field(column, dtype, levels)

    def _as_given(self, column: str, dtype: pa.DataType) -> pa.DataType:
        """The type that `types` turns a stored one into."""
        wanted = _CONVERTIBLE.get(dict(self.options.types).get(column, ""), dtype)
        return wanted if _converts(dtype, wanted) else dtype

    def exact_types(self, fields: Sequence[pa.Field], piece: Piece) -> list[set[pa.DataType]]:
        """The stored type of each field that has values. The first piece answers for the file."""
        types = (self.stored.field(field.name).type for field in fields)
        return [
            {plain(own if kind(own) == kind(field.type) else self._as_given(field.name, own))}
            if not piece.start and self.has_values(field.name)
            else set()
            for field, own in zip(fields, types, strict=True)
        ]
