"""Parquet files, streamed in flat memory."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bigreg.sources.batching import read_ahead
from bigreg.sources.columns import blank_rows, declared_levels, kind, plain
from bigreg.sources.formats import Piece, cut
from bigreg.sources.listing import File
from bigreg.sources.options import ReadOptions
from bigreg.sources.typed import TypedReader

_LOCAL_BUFFER = 1 << 16
_REMOTE_BUFFERS = 64 << 20  # Shared between the columns: a request to an object store should be large.
_HUGE_PIECE = 128 << 20


class ParquetReader(TypedReader):
    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        super().__init__(file, stream, options)
        self._parquet = self._open()
        self._metadata = self._parquet.metadata
        self.stored = self._parquet.schema_arrow
        self.names = self.stored.names

    def _open(self, **options: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        # Read as nanoseconds, INT96 timestamps overflow silently outside the years 1677 to 2262.
        reader.open(
            self.stream,
            **{"buffer_size": _LOCAL_BUFFER, **options},
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
        )
        return reader

    @cached_property
    def _leaves(self) -> dict[str, list[int]]:
        """The stored columns under each name: one, unless it is nested."""
        leaves: dict[str, list[int]] = {}
        for number, path in enumerate(self._parquet.column_paths):
            leaves.setdefault(path[0], []).append(number)
        return leaves

    def _leaves_of(self, columns: Sequence[str]) -> list[int]:
        return [leaf for column in columns for leaf in self._leaves[column]]

    def _groups(self) -> list[pq.RowGroupMetaData]:
        return [self._metadata.row_group(number) for number in range(self._metadata.num_row_groups)]

    def is_empty(self) -> bool:
        return self._metadata.num_rows == 0

    def has_values(self, column: str) -> bool:
        if self.stored.field(column).type.num_fields:
            return not self.is_empty()
        for number in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(number)
            statistics = group.column(self._leaves[column][0]).statistics
            if group.num_rows and (statistics is None or statistics.null_count != group.num_rows):
                return True
        return False

    def levels(self, column: str) -> list[list[object]]:
        field = self.stored.field(column)
        if (declared := declared_levels(field, None)) is not None:
            return [declared]
        if pa.types.is_dictionary(field.type) and field.type.ordered:
            groups = [number for number, group in enumerate(self._groups()) if group.num_rows]
            heads = (
                next(self._parquet.iter_batches(1, [number], self._leaves[column], use_threads=False))
                for number in groups[:: len(groups) // 16 + 1]
            )
            return [head.column(0).dictionary.to_pylist() for head in heads]
        # Parquet stores a pandas categorical of numbers as plain numbers; only the metadata tells.
        return [[]] if kind(field.type) == "number" and column in self._pandas_categoricals else []

    @cached_property
    def _pandas_categoricals(self) -> set[str]:
        described = json.loads((self.stored.metadata or {}).get(b"pandas", "{}")).get("columns", ())
        return {entry.get("field_name") for entry in described if entry.get("pandas_type") == "categorical"}

    def pieces(self, columns: Sequence[str]) -> list[Piece]:
        rows = [group.num_rows for group in self._groups()]
        return cut([8 * max(len(columns), 1) * count for count in rows], rows)

    def read(self, piece: Piece, schema: pa.Schema, max_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        groups = range(piece.start, self._metadata.num_row_groups if piece.stop is None else piece.stop)
        rows = self._metadata.num_rows if piece.rows is None else piece.rows
        if not len(schema):
            yield blank_rows(rows), 1.0
            return
        leaves = self._leaves_of(schema.names)
        text = [
            f.name
            for f in schema
            if f.type == pa.string() and kind(plain(self.stored.field(f.name).type)) == "text"
        ]
        reader = self._parquet
        if text or self.file.store.scheme:
            remote = min(max(_REMOTE_BUFFERS // len(leaves), 1 << 19), 8 << 20)
            buffer = remote if self.file.store.scheme else _LOCAL_BUFFER
            reader = self._open(
                metadata=self._metadata, read_dictionary=self._leaves_of(text), buffer_size=buffer
            )
        even = -(-rows // -(-rows // max_rows))
        batches = reader.iter_batches(even, groups, leaves, use_threads=False)
        if 8 * rows * len(leaves) > _HUGE_PIECE:
            batches = read_ahead(batches)
        for batch in batches:
            yield batch, len(batch) / rows
