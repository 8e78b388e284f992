"""How data will be read, as a table."""

import json
from collections import Counter
from typing import Any

import pyarrow as pa

from bigreg.engine import Execution
from bigreg.output.table import Table
from bigreg.output.text import Grid
from bigreg.sources import Source, open_source
from bigreg.sources.columns import kind
from bigreg.sources.files.formats import open_reader
from bigreg.sources.files.source import FileSource
from bigreg.sources.numbering import count_rows, row_counts

_LEVELS_SHOWN = 8


class Inspection(Table):
    """A row for each column, with its type and a note such as its declared levels or its date format.

    Attributes:
        files: The path or URL of each file.
        format: That of the first file, or "frame".
        dialect: That of the first file, if it is CSV, under the names of `scan`'s options.
        rows: Their number; None for a stream that counting would use up.
    """

    def __init__(self, source: Source) -> None:
        self.files, self.format, self.dialect = source.files(), "frame", {}
        if isinstance(source, FileSource):
            with open_reader(source.members[0], source.options) as reader:
                self.format, self.dialect = reader.format, reader.dialect()
        columns = _columns(source)
        self.rows = None if source.one_shot else _rows(source)
        count = len(self.files)
        facts = [f"{count:,} {self.format} file{'s' * (count > 1)}"] if count else []
        facts += [] if self.rows is None else [f"{self.rows:,} rows"]
        facts += [f"{len(columns['column']):,} columns"]
        title = f"{source.name}: {', '.join(facts)}\n"
        if self.dialect:
            title += ", ".join(f"{name}={value!r}" for name, value in self.dialect.items()) + "\n"
        super().__init__(columns, title)

    def _layout(self) -> tuple[Grid, str]:
        grid, legend = super()._layout()
        return Grid(grid.row_names, [cells for cells in grid.columns if any(cells[1:])]), legend


def inspect(data: Any) -> Inspection:
    """Show how `data` will be read. CSV is read once, to count and check its lines."""
    return Inspection(open_source(data))


def _columns(source: Source) -> dict[str, list[str]]:
    names, index = source.column_names(), source.index_columns()
    schema = source.schema([name for name, count in Counter(names).items() if count == 1])
    types = {
        field.name: "factor" if b"levels" in (field.metadata or ()) else kind(field.type) for field in schema
    }
    notes = {field.name: _note(field, field.name in index) for field in schema}
    return {
        "column": names,
        "type": [types.get(name, "doubled") for name in names],
        "note": [notes.get(name, "") for name in names],
    }


def _note(field: pa.Field, is_index: bool) -> str:
    metadata = field.metadata or {}
    notes = ["row names, left out of '.'"] if is_index else []
    if levels := json.loads(metadata.get(b"levels", "[]")):
        more = ", ..." if len(levels) > _LEVELS_SHOWN else ""
        notes.append(f"levels {', '.join(map(str, levels[:_LEVELS_SHOWN]))}{more}")
    if date_format := json.loads(metadata.get(b"spelling", "{}")).get("date_format"):
        notes.append(date_format)
    return "; ".join(notes)


def _rows(source: Source) -> int:
    parallel_map = Execution(scheduler="threads").workers().map
    partitions = source.partitions([], parallel_map)
    if isinstance(partitions, list):
        return sum(row_counts(partitions, parallel_map, {}))
    return sum(map(count_rows, partitions))
