"""How data will be read."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bigreg.sources.base import ParallelMap, Source
from bigreg.sources.columns import kind
from bigreg.sources.files import FileSource
from bigreg.sources.formats import open_reader
from bigreg.sources.numbering import count_rows, row_counts
from bigreg.sources.opening import open_source


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # number, text, factor, boolean, date, timestamp, empty, doubled, or the name of another type.
    note: str = ""  # Such as the declared levels or the date format.


@dataclass(frozen=True)
class Inspection:
    name: str
    files: tuple[str, ...]
    format: str  # csv, parquet or arrow (that of the first file), or "frame".
    dialect: dict[str, Any]  # Of the first file, if it is CSV, under the names of `scan`'s options.
    columns: tuple[Column, ...]
    rows: int | None  # None for a stream that counting would use up.


def inspect(data: Any, parallel_map: ParallelMap | None = None) -> Inspection:
    """The files, dialect, column types and number of rows. CSV is read once, to count and check its lines."""
    source = open_source(data)
    file_format, dialect = "frame", {}
    if isinstance(source, FileSource):
        with open_reader(source.members[0], source.options) as reader:
            file_format, dialect = reader.format, reader.dialect()
    names = source.column_names()
    schema = source.schema([name for name, count in Counter(names).items() if count == 1])
    index = source.index_columns()
    columns = tuple(
        _column(schema.field(name), name in index) if name in schema.names else Column(name, "doubled")
        for name in names
    )
    return Inspection(source.name, source.files(), file_format, dialect, columns, _rows(source, parallel_map))


def _column(field: pa.Field, is_index: bool) -> Column:
    metadata = field.metadata or {}
    notes = ["row names, left out of '.'"] if is_index else []
    if levels := json.loads(metadata.get(b"levels", "[]")):
        notes.append(f"levels {', '.join(map(str, levels[:8]))}{', ...' if len(levels) > 8 else ''}")
    if date_format := json.loads(metadata.get(b"spelling", "{}")).get("date_format"):
        notes.append(date_format)
    return Column(field.name, "factor" if b"levels" in metadata else kind(field.type), "; ".join(notes))


def _rows(source: Source, parallel_map: ParallelMap | None) -> int | None:
    if source.one_shot:
        return None
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parallel_map = parallel_map or (lambda function, items: list(pool.map(function, items)))
        partitions = source.partitions([], parallel_map)
        if isinstance(partitions, list):
            return sum(row_counts(partitions, parallel_map, {}))
        return sum(map(count_rows, partitions))
