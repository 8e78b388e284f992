"""Finding the plain pages of a Parquet column that began with a dictionary, and presenting them on their own.

Writers try a dictionary on every column and give it up once it reaches about a megabyte. Arrow keeps that
dictionary, twice over, until the row group ends: 450 MB for 200 columns. A reader that starts at the first
plain page needs none of it. Headers and footers are in Thrift's compact protocol, with the field numbers of
the Parquet format's `parquet.thrift`.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_I32, _I64, _BINARY, _LIST, _STRUCT = 5, 6, 8, 9, 12
_PHYSICAL_TYPES = {"FLOAT": 4, "DOUBLE": 5}
_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1, "GZIP": 2, "BROTLI": 4, "ZSTD": 6}
_DICTIONARY_ENCODINGS = (2, 8)
_LONGEST_HEADER = 256


def dictionary_size(chunk: pq.ColumnChunkMetaData) -> int:
    """The stored size of a column's dictionary; 0 if it has none, or is not one that this module handles."""
    if chunk.physical_type not in _PHYSICAL_TYPES or chunk.compression not in _CODECS:
        return 0
    return chunk.data_page_offset - chunk.dictionary_page_offset if chunk.dictionary_page_offset else 0


def plain_tail(
    stream: pa.NativeFile, chunk: pq.ColumnChunkMetaData, optional: bool, most_rows: int
) -> tuple[int, pq.FileMetaData | None] | None:
    """How many rows use the dictionary, and metadata for a file of the later ones alone, if there are any.

    None if they are more than `most_rows`, or the pages are not as expected.
    """
    place, end = chunk.data_page_offset, chunk.dictionary_page_offset + chunk.total_compressed_size
    coded = 0
    while coded <= most_rows:
        if coded == chunk.num_values:
            return coded, None
        head = stream.read_at(_LONGEST_HEADER, place)
        rest = iter(head)
        try:
            header = _read_struct(rest)
            values, encoding = (header[5][1], header[5][2]) if 5 in header else (header[8][1], header[8][4])
            if encoding not in _DICTIONARY_ENCODINGS:
                return coded, _footer(chunk, optional, chunk.num_values - coded, place, end - place)
            place += len(head) - len(bytes(rest)) + header[3]
        except (StopIteration, LookupError, TypeError):
            return None
        if values <= 0 or not chunk.data_page_offset < place <= end:
            return None
        coded += values
    return None


def _read_struct(data: Iterator[int]) -> dict[int, Any]:
    fields: dict[int, Any] = {}
    number = 0
    while byte := next(data):
        number, kind = number + (byte >> 4), byte & 15
        if kind == _STRUCT:
            fields[number] = _read_struct(data)
        elif kind == _BINARY:
            fields[number] = [next(data) for _ in range(_read_varint(data))]
        elif kind in (_I32, _I64):
            fields[number] = _read_varint(data) >> 1
        elif kind > 2:  # A boolean is whole in its first byte.
            raise LookupError(kind)
    return fields


def _read_varint(data: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(data)) > 127:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift


def _footer(
    chunk: pq.ColumnChunkMetaData, optional: bool, rows: int, start: int, size: int
) -> pq.FileMetaData:
    """The metadata of a file with one column, whose pages are `size` bytes from `start`."""
    physical, name = _i32(_PHYSICAL_TYPES[chunk.physical_type]), (_BINARY, b"\x01x")
    schema = _list(_struct({4: name, 5: _i32(1)}), _struct({1: physical, 3: _i32(optional), 4: name}))
    described = {1: physical, 2: _list(_i32(0)), 3: _list(name), 4: _i32(_CODECS[chunk.compression])}
    placed = {5: _i64(rows), 6: _i64(size), 7: _i64(size), 9: _i64(start)}
    column = _struct({2: _i64(0), 3: _struct(described | placed)})
    group = _struct({1: _list(column), 2: _i64(size), 3: _i64(rows)})
    _, footer = _struct({1: _i32(1), 2: schema, 3: _i64(rows), 4: _list(group)})
    reader = pq.ParquetReader()
    reader.open(pa.py_buffer(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"))
    return reader.metadata


# A value to be written is its Thrift type and its bytes.
_Value = tuple[int, bytes]


def _i64(number: int) -> _Value:
    groups = [number << 1 >> shift & 127 for shift in range(0, number.bit_length() + 1, 7)]
    return _I64, bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def _i32(number: int) -> _Value:
    return _I32, _i64(number)[1]


def _list(*items: _Value) -> _Value:
    return _LIST, bytes([len(items) << 4 | items[0][0]]) + b"".join(data for _, data in items)


def _struct(fields: dict[int, _Value]) -> _Value:
    written, last = b"", 0
    for number, (kind, data) in fields.items():
        written, last = written + bytes([number - last << 4 | kind]) + data, number
    return _STRUCT, written + b"\0"
