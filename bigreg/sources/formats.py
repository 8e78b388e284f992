"""What a file format offers, and which format a file has."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Self

import pyarrow as pa

from bigreg.errors import DataError
from bigreg.sources.columns import widest_field
from bigreg.sources.listing import File, named_format
from bigreg.sources.options import ReadOptions

_TINY_FILE = 1 << 19
_READERS = {"parquet": "parquet:ParquetReader", "arrow": "ipc:IpcReader", "csv": "delimited.reader:CsvReader"}
_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"SQLite format": "a database",
    b"ORC\x11": "an ORC file",
    b"Obj\x01": "an Avro file",
    b"\xfd7zXZ": "compressed with xz",
}


@dataclass(frozen=True, slots=True)
class Piece:
    """A range of a file, in the format's own unit: row groups, record batches or bytes."""

    size: int
    start: int = 0
    stop: int | None = None  # None is the end of the file.
    rows: int | None = None
    indivisible: bool = True  # It is the whole file, or a unit that is far longer than a piece should be.
    held: int = 0  # Bytes that its reader keeps beside the batches, if they are many.


class Reader(ABC):
    """An open file of one format."""

    format: str
    names: list[str]
    index: list[str]  # The row-name and index columns.

    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        self.file, self.stream, self.options = file, stream, options

    @classmethod
    @abstractmethod
    def fields(cls, readers: Sequence[Self], columns: Sequence[str]) -> list[pa.Field]:
        """The columns' types, judged from some files together; the null type where they hold no value."""

    @abstractmethod
    def exact_types(self, fields: Sequence[pa.Field]) -> list[set[pa.DataType]]:
        """For each of the fields, the types that hold parts of this file's values without loss."""

    @classmethod
    def exact_field(cls, field: pa.Field, dtypes: Collection[pa.DataType], origin: str) -> pa.Field:
        """The field as it is passed through, given the exact types of all the files."""
        return widest_field(field.name, dtypes, origin)

    @abstractmethod
    def pieces(self, columns: Sequence[str]) -> list[Piece]:
        """The file cut for parallel reading, in a way that depends only on it and the columns."""

    @abstractmethod
    def read(self, piece: Piece, schema: pa.Schema, max_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Chunks with the schema's columns, each with its share of the piece."""

    def is_empty(self) -> bool:
        """Whether the file is known to have no rows, in which case its columns do not matter."""
        return False

    def dialect(self) -> dict[str, object]:
        """How the text is laid out, for people to check."""
        return {}


def _format_of(file: File, stream: pa.NativeFile, options: ReadOptions) -> str:
    """The format that was given, or else the one that the first bytes show, or else the name."""
    if options.format:
        return options.format
    head = stream.read_at(16, 0)
    if not head:
        raise DataError(f"{file.path} is empty, without even a header; write it again, or leave it out.")
    for signature, what in _FOREIGN.items():
        if head.startswith(signature):
            raise DataError(f"{file.path} is {what}; save its table as CSV or Parquet.")
    shown = (name for signature, name in _SIGNATURES.items() if head.startswith(signature))
    return next(shown, None) or named_format(file.path) or "csv"


@contextmanager
def open_reader(file: File, options: ReadOptions) -> Iterator[Reader]:
    """Open a file. Whatever goes wrong with reading inside the block is blamed on it."""
    with file.store.reading(file.path), file.store.open(file.path) as stream:
        # A tiny file is fetched at once, rather than by a request for each column.
        size = stream.size()
        whole = stream if size > _TINY_FILE else pa.BufferReader(stream.read_at(size, 0) if size else b"")
        yield _reader_type(_format_of(file, whole, options))(file, whole, options)


@cache
def _reader_type(name: str) -> type[Reader]:
    """Each is imported when it is first needed, since its library takes time to load."""
    return resolve_name(f"bigreg.sources.{_READERS[name]}")


def cut(sizes: Sequence[int], rows: Sequence[int] | None = None) -> list[Piece]:
    """Group consecutive units of the given decoded sizes into pieces."""
    target = piece_size(sum(sizes))
    pieces, start, size = [], 0, 0
    for stop, unit in enumerate(sizes, 1):
        size += unit
        if stop == len(sizes) or size + sizes[stop] // 2 > target:
            count = None if rows is None else sum(rows[start:stop])
            indivisible = size > 2 * target or stop - start == len(sizes)
            pieces.append(Piece(size, start, stop, count, indivisible))
            start, size = stop, 0
    return pieces


def piece_size(total: int) -> int:
    """Pieces long enough to hide a task's overhead, and enough of them to keep several cores busy."""
    return min(max(total // 16, 8 << 20), 64 << 20)
