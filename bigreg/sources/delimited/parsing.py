"""From blocks of lines to batches: by polars where that is provably right, and else cell by cell."""

import re
from itertools import accumulate

import numpy as np
import polars as pl
import pyarrow as pa

from bigreg.arrays import blank_rows, is_null
from bigreg.errors import DataError
from bigreg.sources.columns import is_verbatim, kind
from bigreg.sources.delimited import cells, codes
from bigreg.sources.delimited.cells import BadCell, Spelling, cell_texts
from bigreg.sources.delimited.dialect import Dialect
from bigreg.sources.delimited.layout import Layout
from bigreg.sources.delimited.text import Text
from bigreg.sources.files.options import ReadOptions

_SHOWN = 60
_REFUSED = re.compile("could not parse `(.+?)` as")


class Parser:
    """Reads some columns from the blocks of one file."""

    def __init__(self, text: Text, dialect: Dialect, schema: pa.Schema, options: ReadOptions) -> None:
        self._text, self._schema, self._na = text, schema, options.na
        self._dialect, self._width = dialect, len(dialect.names)
        places = {name: place for place, name in enumerate(dialect.names)}
        self._fields = {places[field.name]: field for field in schema}
        self._spellings = {place: Spelling.of(field) for place, field in self._fields.items()}
        known = {field.name: codes.sampled_codes(field) for field in schema if not is_verbatim(field)}
        self._codes = {name: found for name, found in known.items() if found is not None}
        # The numbers that polars may parse, each with the one mark of a missing value that it is told of.
        self._marks = {
            place: "NA"
            for place, field in self._fields.items()
            if kind(field.type) == "number" and field.name not in self._codes
        }
        numbers = [self._spellings[place] for place in self._marks]
        self._comma = any(spelling.decimal == "," for spelling in numbers)
        self._doubts_points = self._comma or any(spelling.ambiguous for spelling in numbers)
        self._types = {str(place): pl.String() for place in range(self._width)} | {
            str(place): pl.Int64() if cells.is_long(self._fields[place]) else pl.Float64()
            for place in self._marks
        }

    def parse(self, layout: Layout, start: int) -> pa.RecordBatch:
        """The rows of a block that begins at the place `start`."""
        if not self._fields:
            return blank_rows(len(self._full_lines(layout, start)))
        columns = self._parse_quickly(layout, may_guess=True) if layout.is_plain else None
        if columns is None:
            columns = self._parse_carefully(layout, start)
        self._check_text(columns, layout, start)
        self._check_header(columns, layout, start)
        return pa.RecordBatch.from_arrays(columns, self._schema.names)

    def _parse_quickly(self, layout: Layout, may_guess: bool) -> list[pa.Array] | None:
        """The columns, or None if the block has anything unusual, such as a blank line or a fault."""
        # polars takes a point for a decimal mark even when told of commas.
        direct = not (self._doubts_points and b"." in layout.data)
        # Looking for a mark slows polars by a tenth.
        possible = {mark for mark in set(self._marks.values()) if mark.encode()[0] in layout.data}
        marks = {str(place): mark for place, mark in self._marks.items() if mark in possible}
        try:
            frame = pl.read_csv(
                layout.data,
                has_header=False,
                separator=layout.sep,
                quote_char=layout.quote or None,
                schema=self._types if direct else dict.fromkeys(self._types, pl.String()),
                columns=sorted(self._fields) if len(self._fields) < self._width else None,
                null_values=marks or None,
                decimal_comma=self._comma and direct,
            ).rechunk()
            columns = {place: self._finish(frame.get_column(str(place)), place) for place in self._fields}
        except (pl.exceptions.PolarsError, OSError, BadCell) as error:
            refused = _REFUSED.search(str(error))
            return self._parse_with_mark(layout, refused[1]) if refused and may_guess else None
        # polars pads short lines and may cut long ones. If the last column is full, no line is short, and
        # then the total of separators shows that none is long.
        last = columns.get(self._width - 1)
        empty_so_far = accumulate(map(is_null, columns.values()), np.logical_and)
        if last is not None and not last.null_count:
            sound = layout.separators == frame.height * (self._width - 1)
        elif not all(rows.any() for rows in empty_so_far):  # So no line is blank.
            sound = layout.is_rectangle(frame.height, self._width)
        else:
            sound = len(layout.widths) == frame.height and bool((layout.widths == self._width).all())
        return list(columns.values()) if sound else None

    def _parse_with_mark(self, layout: Layout, cell: str) -> list[pa.Array] | None:
        """Try a cell that polars refused as the mark of a missing value in every column, as it usually is."""
        if not pl.DataFrame([[cell]]).select(cells.is_missing(self._na)).item():
            return None
        before, self._marks = self._marks, dict.fromkeys(self._marks, cell)
        if (columns := self._parse_quickly(layout, may_guess=False)) is None:
            self._marks = {place: before[place] for place in self._marks}
        return columns

    def _finish(self, column: pl.Series, place: int) -> pa.Array:
        if column.dtype == pl.String:
            return self._convert(column, self._fields[place])
        if cells.outgrows(self._fields[place], column):
            self._leave_as_text(place)
            raise BadCell(0, None)
        return cells.without_marks(column, self._spellings[place], self._na).to_arrow()

    def _convert(self, texts: pl.Series, field: pa.Field) -> pa.Array:
        escapes = self._text.escapes
        values = cells.convert(texts.str.replace_many(escapes) if escapes else texts, field, self._na)
        if field.name in self._codes and (why := codes.confusion(texts, values, self._codes[field.name])):
            raise DataError(
                f"Column {field.name!r}, read from {self._text.file.path}, has {why}; give "
                f"types={{{field.name!r}: 'text'}} to keep them apart, or 'number' if that does no harm."
            )
        return values

    def _leave_as_text(self, place: int) -> None:
        del self._marks[place]
        self._types[str(place)] = pl.String()

    def _full_lines(self, layout: Layout, start: int) -> np.ndarray:
        """The lines that are not blank, all of which must have the header's width."""
        lines = np.flatnonzero(layout.widths)
        if len(ragged := lines[layout.widths[lines] != self._width]):
            line, found = int(ragged[0]), int(layout.widths[ragged[0]])
            if any(f"\\{layout.quote}".encode() in cell for cell in layout.line(line) if layout.quote):
                remedy = "give escape='\\\\' if a backslash marks the quotes inside cells"
            elif found > self._width:
                remedy = f"quote any cell that holds {layout.sep!r}, or give sep= or skip="
            else:
                remedy = "complete or delete it, or give sep= or skip="
            fault = f": the line has {found} field{'s' * (found != 1)}, but the header has {self._width}"
            raise self._error(layout, start, line, f"{fault}; {remedy}.")
        return lines

    def _error(self, layout: Layout, start: int, line: int, fault: str) -> DataError:
        """The error for a faulty line, which may be no row at all."""
        place = start + int(layout.starts[line])
        if self._is_header(layout, line):
            fault = ": here is a second header, as when files were joined; delete it, or read them as a list."
        elif place < self._dialect.captions_end:
            fault += f" If the rows begin further down, give skip_after_header={self._dialect.captions}."
        elif line and not any(layout.widths[line + 1 :] == self._width) and len(layout.ends) - line < _SHOWN:
            below = np.flatnonzero(layout.widths)[-1] + 1 - line
            fault += f" If the table ends above this line, give skip_footer={below}."
        return DataError(self._text.where(place) + fault)

    def _is_header(self, layout: Layout, line: int) -> bool:
        found = {
            cell.decode(errors="replace").strip(" \t\r\"'\ufeff").casefold() for cell in layout.line(line)
        }
        names = {name.casefold() for name in self._dialect.names}
        return 2 * len(found & names) > len(names)

    def _check_header(self, columns: list[pa.Array], layout: Layout, start: int) -> None:
        """Refuse a second header where only text is read, so that its names would pass for levels."""
        if self._width == 1 or not all(kind(field.type) == "text" for field in self._schema):
            return
        column = columns[0].dictionary if pa.types.is_dictionary(columns[0].type) else columns[0]
        if (pl.Series(column) == self._schema.names[0]).any():
            rows = (pl.Series(columns[0]) == self._schema.names[0]).arg_true().to_numpy()
            for line in np.flatnonzero(layout.widths)[rows[:_SHOWN]].tolist():
                if self._is_header(layout, line):
                    raise self._error(layout, start, line, "")

    def _parse_carefully(self, layout: Layout, start: int) -> list[pa.Array]:
        lines = self._full_lines(layout, start)
        columns, faults = [], []
        for place, field in self._fields.items():
            try:
                texts = cell_texts(layout.cells(lines, place, self._width), layout.quote, strict=True)
                columns.append(self._convert(texts, field))
            except BadCell as fault:
                faults.append((fault, field))
                continue
            if place in self._marks:
                self._learn(place, texts, columns[-1])
        if faults:
            bad, field = min(faults, key=lambda fault: fault[0].row)
            line = int(lines[bad.row])
            if bad.value is None:
                raise self._text.not_utf8(start + layout.starts[line])
            raise self._error(layout, start, line, f", column {field.name!r}: {_explained(bad.value, field)}")
        return columns

    def _learn(self, place: int, texts: pl.Series, numbers: pa.Array) -> None:
        """Help polars through later blocks: tell it a column's mark, or have it leave odd numbers as text."""
        missing = pl.Series(numbers.is_null())
        marks = texts.filter(missing & (texts != "")).unique()
        written = texts.filter(~missing).str.replace(self._spellings[place].decimal, ".", literal=True)
        if len(marks) > 1 or written.str.strip_chars_start().cast(pl.Float64, strict=False).has_nulls():
            self._leave_as_text(place)
        elif len(marks):
            self._marks[place] = marks[0]

    def _check_text(self, columns: list[pa.Array], layout: Layout, start: int) -> None:
        """Refuse numbers in a column that was judged text from the start of a file that cannot be sampled."""
        if self._text.seekable:
            return
        for column, (place, field) in zip(columns, self._fields.items(), strict=True):
            if field.type == pa.string() and not self._spellings[place].told and not is_verbatim(field):
                levels = pl.Series(column.dictionary)
                if len(levels) > 100 and levels.cast(pl.Float64, strict=False).null_count() < 10:
                    raise DataError(
                        f"{self._text.where(start)}: column {field.name!r} holds numbers here, but text at "
                        f"the start; name the marks of a missing value with na=, or give {_as_text(field)}."
                    )


def _explained(value: str, field: pa.Field) -> str:
    """What is wrong with a cell, and how to mend it."""
    spelling, what = Spelling.of(field), kind(field.type)
    shown = repr(value if len(value) <= _SHOWN else f"{value[:_SHOWN]}...")
    if what in ("date", "timestamp"):
        if spelling.ambiguous:
            return (
                f"{shown} is ambiguous, as the day or the month may come first; "
                f"give date_format={spelling.date_format!r} or the reverse."
            )
        zoned = bool(re.search(cells.ZONE, value))
        if what == "timestamp" and re.search(cells.CLOCK, value) and zoned != bool(field.type.tz):
            return (
                f"{shown} has {'a' if zoned else 'no'} time zone, unlike the others; give all one, or none."
            )
        what, remedy = f"{what} like the others ({spelling.date_format})", "give date_format="
    elif what == "number" and re.fullmatch(cells.ANSWERS, value):
        return (
            f"{shown} may be a number or a list of answers; give decimal=',' for a number, or "
            f"{_as_text(field)}."
        )
    elif what == "number" and re.fullmatch(rf"[-+]?\d*([.,'{cells.SPACES}]\d+)+", value):
        if cells.is_long(field):
            return f"{shown} is not a whole number; give types={{{field.name!r}: 'number'}}."
        is_ambiguous = re.fullmatch(r"[-+]?\d{1,3}[.,]\d{3}", value)
        doubt = "is ambiguous" if is_ambiguous else "is unlike the other numbers"
        return f"{shown} {doubt}; say how numbers are written with decimal= and thousands=."
    elif what == "number" and not spelling.told and set(value) & set(cells.UNITS):
        remedy = f"give types={{{field.name!r}: 'number'}} to drop the sign"
    elif what == "number" and not spelling.told and re.fullmatch(r"\([0-9.,]+\)", value):
        remedy = f"give types={{{field.name!r}: 'number'}} to read it as negative"
    else:
        remedy = "give it as na= if it marks a missing value"
    return f"{shown} is not a {what}; correct it, {remedy}, or give {_as_text(field)}."


def _as_text(field: pa.Field) -> str:
    return f"types={{{field.name!r}: 'text'}} to make the column a factor"
