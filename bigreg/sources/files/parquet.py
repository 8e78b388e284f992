"""Parquet files, streamed in flat memory."""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bigreg.arrays import blank_rows
from bigreg.lazy import cached_property
from bigreg.sources.batching import SHORT_TEXT, TEXT_BYTES, even_step, long_text_bytes, varies_in_size
from bigreg.sources.columns import ColumnsWhere, declared_levels, kind
from bigreg.sources.files.formats import Piece, cut
from bigreg.sources.files.listing import File
from bigreg.sources.files.options import ReadOptions
from bigreg.sources.files.typed import TypedReader, pandas_metadata
from bigreg.storage.ranges import Range

_LOCAL_BUFFER = 1 << 14
_SHORT_GROUP = 32 << 20  # Bytes of a row group that may be in memory at once.
_BUFFERS = 64 << 20  # Shared between the columns, where each read is a request.
_LARGE_FILE = 8 << 20
_PROBE = 64  # Rows that show how long values are, which their stored size may hide.
_DISTINCT_BYTES = 6  # Of dictionary for each row. Short text with more hardly repeats, and is quicker plain.
_CODE_BYTES = 3  # The most that a row takes in a column that is stored with a dictionary.
_MANY_COLUMNS = 32  # The dictionaries of fewer take less room than their batches.

_footers: dict[tuple[str, object], pq.FileMetaData] = {}  # Of the last two files.
_text_columns = ColumnsWhere(lambda dtype: kind(dtype) == "text")
_varied_columns = ColumnsWhere(varies_in_size)


class ParquetReader(TypedReader):
    format = "parquet"

    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        super().__init__(file, stream, options)
        # Every piece of a file needs its footer, which can take longer to parse than the piece.
        is_large = not isinstance(stream, pa.BufferReader) and stream.size() > _LARGE_FILE
        self._parquet = self._open(stream, metadata=_shared_footer(file) if is_large else None)
        self._metadata = self._parquet.metadata
        self.stored = self._parquet.schema_arrow
        self.names = self.stored.names

    def _open(self, stream: pa.NativeFile, **options: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        # Read as nanoseconds, INT96 timestamps overflow silently outside the years 1677 to 2262.
        reader.open(
            stream,
            **{"buffer_size": _LOCAL_BUFFER, **options},
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
        )
        return reader

    @cached_property
    def _leaves(self) -> dict[str, list[int]]:
        """The stored columns under each name: one, unless it is nested."""
        if self._metadata.num_columns == len(self.names):
            return {name: [number] for number, name in enumerate(self.names)}
        leaves: dict[str, list[int]] = {}
        for number, path in enumerate(self._parquet.column_paths):
            leaves.setdefault(path[0], []).append(number)
        return leaves

    def _leaves_of(self, columns: Sequence[str]) -> list[int]:
        return [leaf for column in columns for leaf in self._leaves[column]]

    def _rows(self, group: int) -> int:
        """The rows of a row group. Some writers leave the footer's total at 0, so that is never used."""
        return self._metadata.row_group(group).num_rows

    def is_empty(self) -> bool:
        return not any(map(self._rows, range(self._metadata.num_row_groups)))

    def has_values(self, column: str) -> bool:
        groups = range(self._metadata.num_row_groups)
        batches = self._parquet.iter_batches(8192, groups, self._leaves[column], use_threads=False)
        return any(batch.column(0).null_count < len(batch) for batch in batches)

    def levels(self, column: str) -> list[list[object]]:
        field = self.stored.field(column)
        if (declared := declared_levels(field, None)) is not None:
            return [declared]
        if pa.types.is_dictionary(field.type) and (field.type.ordered or self._written_by_r):
            groups = list(filter(self._rows, range(self._metadata.num_row_groups)))
            heads = (
                _validated(head)
                for number in groups[:: len(groups) // 16 + 1]
                for head in islice(self._parquet.iter_batches(1, [number], self._leaves[column]), 1)
            )
            return [head.column(0).dictionary.to_pylist() for head in heads]
        # Parquet stores a pandas categorical of numbers as plain numbers; only the metadata tells.
        return [[]] if kind(field.type) == "number" and column in self._pandas_categoricals else []

    @property
    def _written_by_r(self) -> bool:
        """A dictionary is then a factor's levels in their order. Other writers list them as they come."""
        return b"r" in (self.stored.metadata or {}) or "nanoparquet" in (self._metadata.created_by or "")

    @cached_property
    def _pandas_categoricals(self) -> set[str]:
        described = pandas_metadata(self.stored).get("columns", ())
        return {entry.get("field_name") for entry in described if entry.get("pandas_type") == "categorical"}

    def pieces(self, columns: Sequence[str]) -> list[Piece]:
        rows = [self._rows(group) for group in range(self._metadata.num_row_groups)]
        pieces = cut([8 * max(len(columns), 1) * count for count in rows], rows)
        long = next((piece for piece in pieces if piece.indivisible), None)
        if long is None or len(columns) < _MANY_COLUMNS:
            return pieces
        held = self._streaming_bytes(long.start, self._leaves_of(columns))
        return [replace(p, held=min(held, p.size)) if p.indivisible else p for p in pieces]

    def _streaming_bytes(self, group: int, leaves: list[int]) -> int:
        """About what Arrow holds while it streams a row group: each column's dictionary, twice, and a page.

        Either may take a megabyte, so 200 columns can take 600 MB.
        """
        some = leaves[:: len(leaves) // 4 + 1]
        # Damaged metadata of a column is an error to the reader, but aborts the process if it is asked for.
        next(self._parquet.iter_batches(1, [group], some, use_threads=False), None)
        chunks = map(self._metadata.row_group(group).column, some)
        sizes = (2 * _dictionary_size(chunk) + _page_size(chunk, self.stream) for chunk in chunks)
        return sum(sizes) * len(leaves) // len(some)

    def _groups(self, piece: Piece) -> range:
        return range(piece.start, self._metadata.num_row_groups if piece.stop is None else piece.stop)

    def ranges(self, piece: Piece, columns: Sequence[str]) -> list[list[Range]]:
        groups, leaves = self._groups(piece), self._leaves_of(columns)
        if not leaves or not self._has_sound_chunks(groups, leaves):
            return []
        found = [list(map(_range, map(self._metadata.row_group(group).column, leaves))) for group in groups]
        if piece.held == piece.size:  # As `_whole` reads them.
            return [[each] for group in found for each in group]
        return found

    def _has_sound_chunks(self, groups: range, leaves: list[int]) -> bool:
        """Whether the metadata of column chunks may be asked for, which aborts the process if it is damaged.

        To buffer them, Arrow checks them all before it reads any.
        """
        blank, reader = _Blank(self.stream.size()), pq.ParquetReader()
        with suppress(OSError, pa.ArrowException):
            reader.open(pa.PythonFile(blank, "r"), metadata=self._metadata, pre_buffer=True)
            next(reader.iter_batches(1, groups, leaves, use_threads=False), None)
        return blank.asked

    def read(self, piece: Piece, schema: pa.Schema, max_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        groups = self._groups(piece)
        rows = sum(map(self._rows, groups)) if piece.rows is None else piece.rows
        if not len(schema):
            yield blank_rows(rows), 1.0
            return
        names, stored_text = schema.names, _text_columns(self.stored)
        text = [name for name in names if name in stored_text]
        checked = _validated if text and pa.string() in schema.types else lambda batch: batch

        def batches(codable: list[str]) -> Iterator[pa.RecordBatch]:
            coded, most = self._text_plan(groups, names, codable)
            reader = self._reader_of(coded, len(schema), piece)
            return self._batches(reader, groups, names, piece, min(max_rows, most))

        done = 0
        try:
            for batch in batches(text):
                done += len(batch)
                yield checked(batch), len(batch) / rows
        except OSError as error:
            # Arrow makes no dictionary of text in a DELTA encoding, which may begin on any page. The
            # column's metadata would tell, but asking for that aborts the process if it is damaged.
            if not text or "Not yet implemented" not in str(error):
                raise
            for batch in batches([]):
                if len(rest := batch.slice(min(done, len(batch)))):
                    yield checked(rest), len(rest) / rows
                done -= len(batch) - len(rest)

    def _text_plan(self, groups: range, names: list[str], codable: list[str]) -> tuple[list[str], int]:
        """Which columns to read as dictionaries, and how many rows of the others fit in a batch.

        Arrow's dictionary gathers every value of a row group, so it suits only columns that are stored small.
        """
        stored_varied = _varied_columns(self.stored)
        if not (varied := [name for name in names if name in stored_varied]):
            return codable, sys.maxsize
        filled = list(map(self._metadata.row_group, filter(self._rows, groups)))
        is_small = varied == codable and sum(group.total_byte_size for group in filled) <= TEXT_BYTES
        if not filled or is_small or not self._has_sound_chunks(groups, self._leaves_of(varied)):
            return codable, sys.maxsize
        coded, row_bytes = [], 0.0
        for name in varied:
            leaves = self._leaves[name]
            stored = [(sum(g.column(k).total_uncompressed_size for k in leaves), g.num_rows) for g in filled]
            small = name in codable and all(
                size - _CODE_BYTES * rows <= 2 * TEXT_BYTES for size, rows in stored
            )
            if small and any(
                _dictionary_size(g.column(leaves[0])) < _DISTINCT_BYTES * g.num_rows for g in filled
            ):
                coded.append(name)
                continue
            heads = islice(self._parquet.iter_batches(_PROBE, groups, leaves, use_threads=False), 1)
            probed = (long_text_bytes(_validated(head)) / len(head) for head in heads)
            excess = max(0, *probed, *(size / rows - SHORT_TEXT for size, rows in stored))
            if small and excess:
                coded.append(name)
            else:
                row_bytes += excess
        return coded, int(TEXT_BYTES / row_bytes) + 1 if row_bytes else sys.maxsize

    def _batches(
        self, reader: pq.ParquetReader, groups: range, names: list[str], piece: Piece, max_rows: int
    ) -> Iterator[pa.RecordBatch]:
        counts, leaves = list(map(self._rows, groups)), self._leaves_of(names)
        # Long row groups go singly: a batch that spans two is copied to join their dictionaries.
        short = 4 * sum(counts) < len(groups) * max_rows
        for run, count in [(groups, sum(counts))] if short else zip(zip(groups), counts, strict=True):
            step = even_step(count, max_rows)
            if piece.held == piece.size:  # The decoded columns take less room than their dictionaries.
                yield from self._whole(reader, run, names).to_batches(step)
            else:
                yield from reader.iter_batches(step, run, leaves, use_threads=False)

    def _whole(self, reader: pq.ParquetReader, groups: Sequence[int], names: list[str]) -> pa.Table:
        """Row groups, decoded a few columns at a time. Arrow's threads do it, as ours have no batch yet."""
        shares = (names[start : start + _MANY_COLUMNS] for start in range(0, len(names), _MANY_COLUMNS))
        tables = (reader.read_row_groups(groups, self._leaves_of(share)) for share in shares)
        return pa.Table.from_arrays([column for table in tables for column in table.columns], names)

    def _reader_of(self, text: list[str], width: int, piece: Piece) -> pq.ParquetReader:
        """A reader that gives the columns `text` as dictionaries."""
        stream = self.stream
        if self.file.contents and piece.requests:
            stream = self.file.open(once=True)
            # Without a buffer, Arrow takes whole chunks, and decodes the fetched bytes where they lie.
            is_short = sum(each.wanted for each in piece.requests) <= _SHORT_GROUP * len(self._groups(piece))
            buffer = 0 if is_short else min(max(_BUFFERS // 8 // width, _LOCAL_BUFFER), 1 << 18)
        elif self.file.store.scheme:
            buffer = min(max(_BUFFERS // width, 1 << 19), 8 << 20)
        elif text:
            buffer = _LOCAL_BUFFER
        else:
            return self._parquet
        coded = self._leaves_of(text)
        return self._open(stream, metadata=self._metadata, read_dictionary=coded, buffer_size=buffer)


def _range(chunk: pq.ColumnChunkMetaData) -> Range:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _dictionary_size(chunk: pq.ColumnChunkMetaData) -> int:
    """The uncompressed bytes of a dictionary, supposing that it shrank like the rest of its column."""
    stored = chunk.data_page_offset - chunk.dictionary_page_offset if chunk.dictionary_page_offset else 0
    return max(stored * chunk.total_uncompressed_size // max(chunk.total_compressed_size, 1), 0)


def _page_size(chunk: pq.ColumnChunkMetaData, stream: pa.NativeFile) -> int:
    """The first page's uncompressed size: the second field of its header, a zigzag varint."""
    field = re.match(rb"(?s)\x15.\x15([\x80-\xff]*.)", stream.read_at(8, chunk.data_page_offset))
    return sum((byte & 127) << 7 * place for place, byte in enumerate(field[1] if field else b"")) // 2


def _shared_footer(file: File) -> pq.FileMetaData | None:
    """The parsed footer that a file's pieces share. Its stamp keeps it from serving a replaced file.

    A web server's stamp may be coarse, so there a footer serves one pass.
    """
    version = file.contents.token if file.contents else not file.store.scheme and file.store.stamp(file.path)
    if not version:
        return None
    if (footer := _footers.get((file.path, version))) is None:
        with file.open() as stream:
            reader = pq.ParquetReader()
            reader.open(stream)
        for older in list(_footers)[:-1]:
            _footers.pop(older, None)
        footer = _footers[file.path, version] = reader.metadata
    return footer


class _Blank(io.RawIOBase):
    """A file of some size that gives no bytes, and notes whether it was asked for any."""

    def __init__(self, size: int) -> None:
        self._size, self.asked = size, False

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._size

    def read(self, size: int = -1) -> bytes:
        self.asked = True
        return b""


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Refuse the codes out of range, and the text that is not UTF-8, which Arrow's reader lets through."""
    batch.validate(full=True)
    return batch
