"""Streams of rows written to a file or to standard output, in memory that does not grow with them."""

import gzip
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import pyarrow as pa

from bigreg.errors import DataError, OptionError, check_choice
from bigreg.sanitize import public_url, visible_lines
from bigreg.storage import PathLike, atomic_path

if TYPE_CHECKING:
    import polars as pl

_PARQUET = (".parquet", ".pq")
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}
# Rows are gathered up to these sizes: into row groups that readers like, and into pieces of text that
# are worth polars' threads and whose memory is reused.
_GROUP_ROWS, _GROUP_BYTES, _TEXT_BYTES = 1 << 20, 32 << 20, 2 << 20


def output_suffix(path: PathLike) -> str:
    """The suffix that decides how `path` is written. Call it to refuse a path before any work is done."""
    name, suffixes = public_url(os.fspath(path)), (*_PARQUET, *_SEPARATORS)
    for suffix in suffixes:
        if name.lower().endswith(suffix):
            return suffix
    raise OptionError(
        f"Cannot tell how to write {name}; end its name with one of {', '.join(suffixes)}, or for a folder /."
    )


def write_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: PathLike) -> None:
    """Write Parquet or CSV, by the suffix. If anything fails, what was at `path` stays as it was."""
    suffix = output_suffix(path)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        if suffix in _PARQUET:
            write_parquet(batches, schema, temporary)
            return
        for piece in _csv_pieces(batches, schema, _SEPARATORS[suffix]):
            # Gzip members may follow one another. Higher levels take five times as long on digits.
            file.write(gzip.compress(piece, 1, mtime=0) if suffix.endswith(".gz") and piece else piece)


def stream_batches(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    stream: BinaryIO,
    format: str = "csv",
    extra: Callable[[], Mapping[str, Any]] = dict,
) -> None:
    """Write CSV, or the JSON object `{"rows": [...]}` with `extra` after the rows, to an open stream.

    Nothing is written until the first rows have come, so an early error leaves the stream empty.
    """
    check_choice("format", format, ("csv", "json"))
    on_terminal = stream.isatty()
    for piece in (
        _csv_pieces(batches, schema, ",") if format == "csv" else _json_pieces(batches, schema, extra)
    ):
        stream.write(visible_lines(piece.decode()).encode() if on_terminal else piece)
    stream.flush()


def to_frame(table: pa.Table) -> "pl.DataFrame":
    """A table as a polars frame. Times in a zone that polars lacks, such as +05:30, are given in UTC."""
    import polars as pl

    for place, field in enumerate(table.schema):
        if not _polars_has(field.type):
            if not _polars_has(in_utc := _in_utc(field.type)):
                raise DataError(
                    f"Column {field.name!r} holds {field.type} values; leave it out or write Parquet."
                )
            table = table.set_column(place, field.name, table.column(place).cast(in_utc))
    return pl.DataFrame(table)


@cache
def _polars_has(dtype: pa.DataType) -> bool:
    import polars as pl

    try:
        pl.DataFrame(pa.Table.from_batches([], pa.schema({"column": dtype})))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return False
    return True


def _in_utc(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(dtype):
        return pa.struct([field.with_type(_in_utc(field.type)) for field in dtype])
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype):
        return pa.large_list(_in_utc(dtype.value_type))
    return pa.timestamp(dtype.unit, "UTC") if pa.types.is_timestamp(dtype) and dtype.tz else dtype


def write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path | pa.NativeFile) -> None:
    import pyarrow.parquet as pq

    # Computed doubles don't compress. Indicators repeat, and other columns soon outgrow a small dictionary.
    others = [field.name for field in schema if not pa.types.is_floating(field.type)]
    codecs = dict.fromkeys(schema.names, "none") | dict.fromkeys(others, "snappy")
    with pq.ParquetWriter(
        path, schema, compression=codecs, write_statistics=others, dictionary_pagesize_limit=1 << 15
    ) as writer:
        for group in _gathered(batches, schema, _GROUP_BYTES):
            writer.write_table(group, row_group_size=max(1, group.num_rows))


def _csv_pieces(batches: Iterable[pa.RecordBatch], schema: pa.Schema, separator: str) -> Iterator[bytes]:
    from bigreg.output.cells import csv_header, csv_rows

    header = csv_header(schema.names, separator)
    for frame in _frames(batches, schema):
        rows = csv_rows(frame, separator)
        yield from (header, rows)
        header = b""
    yield header


def _json_pieces(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, extra: Callable[[], Mapping[str, Any]]
) -> Iterator[bytes]:
    from bigreg.output.cells import json_rows

    started = False
    for frame in _frames(batches, schema):
        rows = json_rows(frame)
        yield from (b",\n" if started else b'{"rows": [\n', rows)
        started = True
    more = "".join(f", {json.dumps(key)}: {json.dumps(value)}" for key, value in extra().items())
    yield (b"\n]" if started else b'{"rows": []') + f"{more}}}\n".encode()


def _frames(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator["pl.DataFrame"]:
    for table in _gathered(batches, schema, _TEXT_BYTES):
        yield from to_frame(table).iter_slices(-(-len(table) // max(table.nbytes // _TEXT_BYTES, 1)))


def _gathered(batches: Iterable[pa.RecordBatch], schema: pa.Schema, limit: int) -> Iterator[pa.Table]:
    """Consecutive batches as tables of about `limit` bytes, none of them empty."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if batch.num_rows:
            held.append(batch)
            rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= _GROUP_ROWS or size >= limit:
            yield pa.Table.from_batches(held, schema)
            held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held, schema)
