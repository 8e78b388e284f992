"""What the formats that store their own types share."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa

from bigreg.errors import OptionError
from bigreg.lazy import cached_property
from bigreg.sources.columns import kind, merged_levels, model_field, plain
from bigreg.sources.files.formats import Piece, Reader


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
        given = dict(readers[0].options.types).get(column)
        if given == "text" and kind(dtype) == "number":
            levels = levels or []
        elif given and kind(dtype) not in ("empty", given.replace("integer", "number")):
            raise OptionError(
                f"Column {column!r} is stored as {kind(dtype)} in {readers[0].file.path}, and types cannot "
                f"make it {given}; convert it in the formula, as with as.numeric()."
            )
        return model_field(column, dtype, levels)

    def exact_types(self, fields: Sequence[pa.Field], piece: Piece) -> list[set[pa.DataType]]:
        """The stored type of each field that has values. The first piece answers for the file."""
        return [
            {plain(self.stored.field(field.name).type)}
            if not piece.start and self.has_values(field.name)
            else set()
            for field in fields
        ]
