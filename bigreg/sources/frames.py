"""Frames in memory: polars, pandas and Arrow."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from bigreg.arrays import blank_rows
from bigreg.errors import DataError
from bigreg.sources.base import Batch, ParallelMap, Partition, Source
from bigreg.sources.batching import cut_by_text, even_step
from bigreg.sources.columns import (
    check_names,
    conform,
    declared_levels,
    from_python,
    kind,
    merged_levels,
    model_field,
    verbatim_field,
)
from bigreg.sources.files.formats import piece_size
from bigreg.sources.files.typed import index_names, is_index_name

FRAME = "the data frame"


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: no object can come from a module that was never loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_frame(value: object) -> bool:
    return (
        isinstance(value, pa.Table | pa.RecordBatch)
        or is_instance(value, "polars", "DataFrame")
        or is_instance(value, "pandas", "DataFrame")
    )


def frame_names(frame: Any) -> list[str]:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return frame.schema.names
    return [*map(str, frame.columns), *_named_index(frame)]


def frame_index(frame: Any) -> list[str]:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return index_names(frame.schema)
    return [*filter(is_index_name, map(str, frame.columns)), *_named_index(frame)]


def _named_index(frame: Any) -> list[str]:
    """The levels of a pandas index that can be used as columns, as they can in the frame's Parquet file."""
    names = frame.index.names if is_instance(frame, "pandas", "DataFrame") else ()
    return [name for name in names if isinstance(name, str) and name not in frame.columns]


def frame_table(frame: Any, columns: Sequence[str], origin: str) -> pa.Table:
    """Some columns of a frame in Arrow's form, mostly without copying."""
    names = frame_names(frame)
    check_names(columns, names, origin)
    if not columns:
        return pa.Table.from_batches([blank_rows(len(frame))])
    if isinstance(frame, pa.Table | pa.RecordBatch):
        selected = frame.select(columns)
        return selected if isinstance(selected, pa.Table) else pa.Table.from_batches([selected])
    if is_instance(frame, "polars", "DataFrame"):
        arrays = [_from_polars(frame.get_column(column), origin) for column in columns]
    else:
        places = {name: place for place, name in enumerate(names)}
        index = _named_index(frame)
        series = (
            frame.index.get_level_values(name).to_series() if name in index else frame.iloc[:, places[name]]
            for name in columns
        )
        arrays = [_from_pandas(each, origin) for each in series]
    return pa.Table.from_arrays(arrays, list(columns))


def _from_polars(series: Any, origin: str) -> pa.ChunkedArray:
    import polars as pl

    if series.dtype == pl.Object:
        raise _mixed(series.name, origin)
    if series.dtype in (pl.Int128, pl.UInt128):
        largest = series.cast(pl.Float64).abs().max() or 0
        series = series.cast(pl.Decimal(38, 0) if largest < 1e38 else pl.String)
    # Text stays in polars' own form, which costs no copy.
    level = pl.CompatLevel.newest() if series.dtype == pl.String else pl.CompatLevel.oldest()
    column = series.to_frame().to_arrow(compat_level=level).column(0)
    if series.dtype != pl.Enum:
        return column
    levels = series.dtype.categories.to_arrow()
    ordered = [pa.DictionaryArray.from_arrays(chunk.indices, levels, ordered=True) for chunk in column.chunks]
    return pa.chunked_array(ordered) if ordered else column


def _from_pandas(series: Any, origin: str) -> pa.Array | pa.ChunkedArray:
    if series.dtype == "category":
        levels = series.cat.categories
        if levels.dtype.kind not in "iufb":  # Such as the intervals of pandas.cut.
            series = series.cat.rename_categories([str(level) for level in levels])
        series = series.cat.as_ordered()
    elif hasattr(series.array, "to_dense"):
        series = series.sparse.to_dense()
    try:
        return from_python(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise _mixed(series.name, origin) from error


def _mixed(column: object, origin: str) -> DataError:
    return DataError(
        f"Column {column!r} of {origin} holds mixed or unknown objects; make it numbers or text."
    )


def _has_objects(frame: Any, columns: Sequence[str]) -> bool:
    """Whether only their values can tell the types of some columns of a pandas frame."""
    typed = {str(name) for name, dtype in frame.dtypes.items() if dtype != "object"}
    return not typed.issuperset(columns)


def table_schema(table: pa.Table, verbatim: frozenset[str]) -> pa.Schema:
    """The schema that a source gives to the columns of `table`."""
    fields = []
    for field, column in zip(table.schema, table.columns, strict=True):
        if field.name in verbatim:
            fields.append(verbatim_field(field.name, field.type))
            continue
        levels: list[object] | None = None
        if pa.types.is_dictionary(field.type):
            declared = (declared_levels(field, chunk) for chunk in column.chunks)
            try:
                orders = [order for order in declared if order is not None]
            except pa.ArrowInvalid as error:
                raise DataError(f"The frame is damaged ({error}); make it again.") from error
            if orders:
                levels = merged_levels(orders)
            elif kind(field.type) == "number":
                levels = []
        fields.append(model_field(field.name, field.type, levels))
    return pa.schema(fields)


@dataclass(frozen=True, eq=False)
class TablePartition(Partition):
    table: pa.Table
    schema: pa.Schema
    origin: str = "the data frame"

    @property
    def rows(self) -> int:
        return len(self.table)

    @property
    def size(self) -> int:
        return 8 * self.rows * max(len(self.schema), 1)

    def batches(self, max_rows: int) -> Iterator[Batch]:
        # Bounds must not depend on how the frame happens to be chunked.
        step = even_step(self.rows, max_rows)
        for start in range(0, self.rows, step):
            rows = min(step, self.rows - start)
            parts = cut_by_text(self.table.slice(start, rows))
            chunks = (chunk for part in parts for chunk in part.combine_chunks().to_batches())
            for chunk in chunks if self.schema else [blank_rows(rows)]:
                yield Batch(conform(chunk, self.schema, self.origin), self.origin, len(chunk) / self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would send the whole frame along with every slice of it.
        # So would the buffers of string views.
        fields = [
            f.with_type(pa.large_string()) if f.type == pa.string_view() else f for f in self.table.schema
        ]
        table = self.table.cast(pa.schema(fields)) if fields else self.table
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return _unpacked, (sink.getvalue(), self.schema, self.origin)


def _unpacked(packed: pa.Buffer, schema: pa.Schema, origin: str) -> TablePartition:
    return TablePartition(pa.ipc.open_stream(packed).read_all(), schema, origin)


def table_partitions(table: pa.Table, schema: pa.Schema, origin: str) -> list[TablePartition]:
    """A table in slices of equal length."""
    rows = len(table)
    size = 8 * rows * max(len(schema), 1)
    count = max(min(round(size / piece_size(size)), rows), 1)
    bounds = [(rows * part // count, rows * (part + 1) // count) for part in range(count)]
    return [TablePartition(table.slice(start, stop - start), schema, origin) for start, stop in bounds]


class FrameSource(Source):
    name = FRAME

    def __init__(self, frame: Any, verbatim: frozenset[str] = frozenset()) -> None:
        self._frame, self._verbatim = frame, verbatim

    def column_names(self) -> list[str]:
        return frame_names(self._frame)

    def index_columns(self) -> list[str]:
        return frame_index(self._frame)

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        frame = self._frame
        if is_instance(frame, "pandas", "DataFrame") and not _has_objects(frame, columns):
            frame = frame.head(1)  # Converting takes a look at every number.
        return table_schema(frame_table(frame, columns, self.name), self._verbatim)

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Sequence[Partition]:
        table = frame_table(self._frame, list(dict.fromkeys(columns)), self.name)
        return table_partitions(table, table_schema(table, self._verbatim), self.name)

    def verbatim(self, columns: Sequence[str]) -> Self:
        return type(self)(self._frame, self._verbatim | frozenset(columns))
