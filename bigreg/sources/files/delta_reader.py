"""A Parquet file of a Delta table, with the columns that the table's log gives it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from bigreg.arrays import blank_rows, from_numpy, text_array
from bigreg.sources.columns import kind
from bigreg.sources.files.formats import Piece
from bigreg.sources.files.listing import File
from bigreg.sources.files.options import ReadOptions
from bigreg.sources.files.parquet import ParquetReader
from bigreg.sources.files.typed import TypedReader
from bigreg.storage.ranges import Range


class DeltaReader(TypedReader):
    """A file of a Delta table. Renamed columns have their new names, and those added since are null."""

    format = "delta"

    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        super().__init__(file, stream, options)
        assert file.delta
        table, self._parquet = file.delta.table, ParquetReader(file, stream, options)
        self.stored, self.names = table.schema, table.schema.names
        self._partition = dict(zip(table.partition_columns, file.delta.partition, strict=True))
        physical = _physical_names(table.schema, self._parquet.stored, table.column_mapping)
        self._physical = {name: found for name, found in physical.items() if name not in self._partition}

    def is_empty(self) -> bool:
        return self._parquet.is_empty()

    def has_values(self, column: str) -> bool:
        return True  # The table's type holds in any case.

    def levels(self, column: str) -> list[list[object]]:
        return []

    def pieces(self, columns: Sequence[str]) -> list[Piece]:
        return self._parquet.pieces(self._stored(columns))

    def ranges(self, piece: Piece, columns: Sequence[str]) -> list[list[Range]]:
        return self._parquet.ranges(piece, self._stored(columns))

    def _stored(self, columns: Sequence[str]) -> list[str]:
        return [self._physical[name] for name in columns if name in self._physical]

    def read(self, piece: Piece, schema: pa.Schema, max_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        present = [field for field in schema if field.name in self._physical]
        physical = pa.schema([field.with_name(self._physical[field.name]) for field in present])
        for chunk, share in self._parquet.read(piece, physical, max_rows):
            for start in range(0, len(chunk), max_rows):  # A chunk without columns may be of any length.
                rows = (
                    chunk.slice(start, max_rows) if present else blank_rows(min(len(chunk) - start, max_rows))
                )
                columns = [self._column(rows, field) for field in schema]
                batch = pa.RecordBatch.from_arrays(columns, schema.names) if columns else rows
                yield batch, share * len(rows) / len(chunk)

    def _column(self, chunk: pa.RecordBatch, field: pa.Field) -> pa.Array:
        dtype = self.stored.field(field.name).type
        if field.name in self._physical:
            column = chunk.column(self._physical[field.name])
            # Spark stores instants without their zone, and a date may have been widened since.
            return column.cast(dtype, safe=False) if kind(dtype) == "timestamp" else column
        if (value := self._partition.get(field.name)) is None:
            return pa.nulls(len(chunk), dtype)
        codes = from_numpy(np.zeros(len(chunk), np.int32))
        return pa.DictionaryArray.from_arrays(codes, text_array(value).cast(dtype), safe=False)


def _physical_names(table: pa.Schema, file: pa.Schema, mapping: str) -> dict[str, str]:
    """The name in a file of each of the table's columns that it has."""
    if mapping == "id":
        stored = {(field.metadata or {}).get(b"PARQUET:field_id"): field.name for field in file}
        wanted = [field.metadata[b"delta.columnMapping.id"] for field in table]
    else:  # Delta's names ignore case.
        stored = {name.lower(): name for name in file.names}
        renamed = b"delta.columnMapping.physicalName"
        wanted = [(f.metadata[renamed].decode() if mapping == "name" else f.name).lower() for f in table]
    return {name: stored[key] for name, key in zip(table.names, wanted, strict=True) if key in stored}
