"""How data will be read, as a table."""

from typing import Any

from bigreg import sources
from bigreg.output.table import Table
from bigreg.output.text import Grid


class Inspection(Table):
    """A row for each column, with `files`, `format`, `dialect` and the number of `rows` as attributes."""

    def __init__(self, found: sources.Inspection) -> None:
        self.files, self.format, self.dialect, self.rows = (
            found.files,
            found.format,
            found.dialect,
            found.rows,
        )
        facts = (
            [f"{len(found.files):,} {found.format} file{'s' * (len(found.files) > 1)}"] if found.files else []
        )
        facts += [] if found.rows is None else [f"{found.rows:,} rows"]
        title = f"{found.name}: {', '.join([*facts, f'{len(found.columns):,} columns'])}\n"
        if found.dialect:
            title += ", ".join(f"{name}={value!r}" for name, value in found.dialect.items()) + "\n"
        columns = {
            "column": [column.name for column in found.columns],
            "type": [column.type for column in found.columns],
            "note": [column.note for column in found.columns],
        }
        super().__init__(columns, title)

    def _layout(self) -> tuple[Grid, str]:
        grid, legend = super()._layout()
        return Grid(grid.row_names, [cells for cells in grid.columns if any(cells[1:])]), legend


def inspect(data: Any) -> Inspection:
    """Show how `data` will be read. CSV is read once, to count and check its lines."""
    return Inspection(sources.inspect(data))
