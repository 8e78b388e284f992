"""What a file format offers, and which format a file has."""

import re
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
from bigreg.sources.files.compression import compression_of, unpacked
from bigreg.sources.files.listing import File
from bigreg.sources.files.names import named_format
from bigreg.sources.files.options import ReadOptions
from bigreg.storage.ranges import Range, RangeRequest

TINY_FILE = 1 << 19
_HEAD = 512
_READERS = {
    "parquet": "files.parquet:ParquetReader",
    "arrow": "files.ipc:IpcReader",
    "csv": "delimited.reader:CsvReader",
    "delta": "files.delta_reader:DeltaReader",
}
_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}
_CONVERT = "save its table as CSV or Parquet"
# Formats that are not read, by a pattern for their first bytes.
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": f"a spreadsheet; {_CONVERT}",
    rb"SQLite format|\0\x01\0\0Standard (Jet|ACE) DB": f"a database; {_CONVERT}",
    rb".{8}DUCK.{0,7}\0": "a DuckDB database; pass a relation, as in duckdb.connect(path).table(name)",
    rb"<stata_dta>|[f-s][\x01\x02]\x01\0": "a Stata file; pass a frame, such as pandas.read_stata(path)",
    rb"\$FL[23]@\(#\)": "an SPSS file; pass a frame, such as pandas.read_spss(path)",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "a SAS file; pass a frame, such as pandas.read_sas(path)",
    rb"(RD[AX][23]\n)?X\n\0\0\0[\x02\x03]": f"an R data file; {_CONVERT}",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"\n]+"\s*:': (
        "JSON; pass a frame, such as polars.scan_ndjson(path) for JSON lines, or polars.read_json(path)"
    ),
    rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype html|html)[ >]": f"XML or a web page; {_CONVERT}",
    rb"ORC.{0,32}[\0-\x08]": f"an ORC file; {_CONVERT}",
    rb"Obj\x01": f"an Avro file; {_CONVERT}",
    rb"\x89HDF\r\n|CDF[\x01\x02\x05]|MATLAB \d\.\d MAT": f"an HDF5, NetCDF or MATLAB file; {_CONVERT}",
    rb"\x93NUMPY": f"a NumPy array; {_CONVERT}",
    rb"\x80[\x02-\x05]": f"a Python pickle; {_CONVERT}",
    rb"FEA1": f"a Feather file of version 1; {_CONVERT}",
    rb"%PDF-": f"a PDF document; {_CONVERT}",
    rb"PK\x05\x06": "an empty zip archive; write it again, or leave it out",
    rb"\xfd7zXZ": "compressed with xz; unpack it",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "a 7z, RAR or tar archive; unpack it",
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
    requests: tuple[RangeRequest, ...] = ()  # For its bytes, if the file was slow when the pass was planned.


class Reader(ABC):
    """An open file of one format."""

    format: str
    names: list[str]
    index: list[str]  # The row-name and index columns.
    threads = 1  # How many may work on one piece.

    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        self.file, self.stream, self.options = file, stream, options

    @classmethod
    @abstractmethod
    def fields(cls, readers: Sequence[Self], columns: Sequence[str]) -> list[pa.Field]:
        """The columns' types, judged from some files together; the null type where they hold no value."""

    @abstractmethod
    def exact_types(self, fields: Sequence[pa.Field], piece: Piece) -> list[set[pa.DataType]]:
        """For each of the fields, the types that hold parts of a piece's values without loss."""

    @classmethod
    def exact_field(cls, field: pa.Field, dtypes: Collection[pa.DataType], origin: str) -> pa.Field:
        """The field as it is passed through, given the exact types of all the files."""
        return widest_field(field.name, dtypes, origin)

    @abstractmethod
    def pieces(self, columns: Sequence[str]) -> list[Piece]:
        """The file cut for parallel reading, in a way that depends only on it and the columns."""

    def ranges(self, piece: Piece, columns: Sequence[str]) -> list[list[Range]]:
        """The bytes that reading a piece takes, if they are known: in groups that are read side by side."""
        return []

    @abstractmethod
    def read(self, piece: Piece, schema: pa.Schema, max_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Chunks with the schema's columns, each with its share of the piece."""

    def is_empty(self) -> bool:
        """Whether the file is known to have no rows, in which case its columns do not matter."""
        return False

    def dialect(self) -> dict[str, object]:
        """How the text is laid out, for people to check."""
        return {}


def _format_of(file: File, stream: pa.NativeFile, size: int, options: ReadOptions) -> str:
    """The format that was given, or else the one that the first bytes show, or else the name."""
    if file.delta:
        return "delta"
    if options.format:
        return options.format
    if not size or not (head := stream.read_at(min(_HEAD, size), 0)):
        raise DataError(f"{file.path} is empty, without even a header; write it again, or leave it out.")
    return _signed_format(head) or _unsigned_format(file, head, options)


def _signed_format(head: bytes) -> str | None:
    return next((name for signature, name in _SIGNATURES.items() if head.startswith(signature)), None)


def _unsigned_format(file: File, head: bytes, options: ReadOptions) -> str:
    """The format that the name announces, unless the bytes, once unpacked, show one that is not read."""
    if compression := compression_of(head):
        head = _unpacked_head(file, compression)
        if inner := _signed_format(head):
            raise DataError(f"{file.path} is {inner.title()} compressed with {compression}; unpack it.")
    for signature, what in _FOREIGN.items() if options.skip is None else ():
        if re.match(signature, head, re.DOTALL):
            raise DataError(f"{file.path} is {what}.")
    return named_format(file.path) or "csv"


def _unpacked_head(file: File, compression: str) -> bytes:
    # Unpacking closes what it reads, so it gets a stream of its own.
    with file.open() as raw, unpacked(raw, compression, file.path) as text:
        return text.read(_HEAD)


@contextmanager
def open_reader(file: File, options: ReadOptions) -> Iterator[Reader]:
    """Open a file. Whatever goes wrong with reading inside the block is blamed on it."""
    with file.store.reading(file.path), file.open() as stream:
        # A tiny file is fetched at once, rather than by a request for each column.
        size = stream.size()
        whole = stream if size > TINY_FILE else pa.BufferReader(stream.read_buffer(size) if size else b"")
        yield _reader_type(_format_of(file, whole, size, options))(file, whole, options)


@cache
def _reader_type(name: str) -> type[Reader]:
    """The reader of a format, imported when first needed, since its library takes time to load."""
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
