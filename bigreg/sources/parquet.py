"""Parquet files, streamed in flat memory."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bigreg.lazy import cached_property
from bigreg.sources.batching import even_step, recut
from bigreg.sources.columns import blank_rows, declared_levels, kind
from bigreg.sources.formats import Piece, cut
from bigreg.sources.listing import File
from bigreg.sources.options import ReadOptions
from bigreg.sources.parquet_pages import dictionary_size, plain_tail
from bigreg.sources.typed import TypedReader, pandas_metadata

_LOCAL_BUFFER = 1 << 14
_REMOTE_BUFFERS = 64 << 20  # Shared between the columns: a request to an object store should be large.
_HEAVY_DICTIONARIES = 40 << 20
_LARGE_FILE = 16 << 20


class ParquetReader(TypedReader):
    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        super().__init__(file, stream, options)
        # Every piece of a large file needs its footer, which can take longer to parse than the piece.
        shared = stream.size() > _LARGE_FILE and not file.store.scheme
        self._parquet = self._open(
            metadata=_footer(file.path, file.store.stamp(file.path)) if shared else None
        )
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
        groups = range(self._metadata.num_row_groups)
        batches = self._parquet.iter_batches(8192, groups, self._leaves[column], use_threads=False)
        return any(batch.column(0).null_count < len(batch) for batch in batches)

    def levels(self, column: str) -> list[list[object]]:
        field = self.stored.field(column)
        if (declared := declared_levels(field, None)) is not None:
            return [declared]
        if pa.types.is_dictionary(field.type) and field.type.ordered:
            groups = [number for number, group in enumerate(self._groups()) if group.num_rows]
            heads = (
                _validated(head)
                for number in groups[:: len(groups) // 16 + 1]
                for head in islice(self._parquet.iter_batches(1, [number], self._leaves[column]), 1)
            )
            return [head.column(0).dictionary.to_pylist() for head in heads]
        # Parquet stores a pandas categorical of numbers as plain numbers; only the metadata tells.
        return [[]] if kind(field.type) == "number" and column in self._pandas_categoricals else []

    @cached_property
    def _pandas_categoricals(self) -> set[str]:
        described = pandas_metadata(self.stored).get("columns", ())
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
        reader = self._reader_of(schema, len(leaves))
        batches: Iterator[pa.RecordBatch]
        if self._has_heavy_dictionaries(groups[0], leaves, schema):
            batches = (b for group in groups for b in self._by_column(reader, group, schema.names, max_rows))
        else:
            # Long row groups go singly: a batch that spans two is copied to join their dictionaries.
            runs = [([group], self._metadata.row_group(group).num_rows) for group in groups]
            if 4 * rows < len(groups) * max_rows:
                runs = [(list(groups), rows)]
            batches = chain.from_iterable(
                reader.iter_batches(even_step(count, max_rows), run, leaves, use_threads=False)
                for run, count in runs
            )
        has_text = pa.string() in schema.types
        for batch in batches:
            yield _validated(batch) if has_text else batch, len(batch) / rows

    def _reader_of(self, schema: pa.Schema, width: int) -> pq.ParquetReader:
        """A reader that gives the text of a model as dictionaries."""
        text = [
            f.name for f in schema if f.type == pa.string() and kind(self.stored.field(f.name).type) == "text"
        ]
        remote = self.file.store.scheme
        if not text and not remote:
            return self._parquet
        buffer = min(max(_REMOTE_BUFFERS // width, 1 << 19), 8 << 20) if remote else _LOCAL_BUFFER
        return self._open(metadata=self._metadata, read_dictionary=self._leaves_of(text), buffer_size=buffer)

    def _has_heavy_dictionaries(self, group: int, leaves: list[int], schema: pa.Schema) -> bool:
        chunks = self._metadata.row_group(group)
        # Walking through page headers would cost an object store a request each.
        if self.file.store.scheme or chunks.total_byte_size < _HEAVY_DICTIONARIES:
            return False
        flat = not any(self.stored.field(name).type.num_fields for name in schema.names)
        return flat and sum(dictionary_size(chunks.column(leaf)) for leaf in leaves) > _HEAVY_DICTIONARIES

    def _by_column(
        self, reader: pq.ParquetReader, group: int, names: list[str], max_rows: int
    ) -> Iterator[pa.RecordBatch]:
        """A row group's batches, with each column let go of its dictionary as soon as it can be."""
        rows = self._metadata.row_group(group).num_rows
        step = even_step(rows, max_rows // 3)  # The dictionaries leave little room for batches.
        columns = [recut(self._column(reader, group, leaf, step), step) for leaf in self._leaves_of(names)]
        for arrays in zip(*columns, strict=True):
            yield pa.RecordBatch.from_arrays(list(arrays), names)

    def _column(self, reader: pq.ParquetReader, group: int, leaf: int, step: int) -> Iterator[pa.Array]:
        def arrays(source: pq.ParquetReader, group: int, leaf: int, rows: int) -> Iterator[pa.Array]:
            return (
                batch.column(0) for batch in source.iter_batches(rows, [group], [leaf], use_threads=False)
            )

        chunk = self._metadata.row_group(group).column(leaf)
        optional = self._metadata.schema.column(leaf).max_definition_level > 0
        size = dictionary_size(chunk)
        # Decoded rows are worth holding in place of the dictionary only while they take less room.
        found = plain_tail(self.stream, chunk, optional, most_rows=size // 2) if size else None
        if found is None:
            yield from arrays(reader, group, leaf, step)
            return
        coded, tail = found
        if coded:
            yield next(arrays(self._open(metadata=self._metadata), group, leaf, coded))
        if tail:
            yield from arrays(self._open(metadata=tail), 0, 0, step)


@lru_cache(maxsize=2)
def _footer(path: str, stamp: object) -> pq.FileMetaData:
    with pa.OSFile(path) as stream:
        reader = pq.ParquetReader()
        reader.open(stream)
        return reader.metadata


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Refuse the codes out of range, and the text that is not UTF-8, which Arrow's reader lets through."""
    batch.validate(full=True)
    return batch
