"""Finding the separator and the header of delimited text."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, pairwise

import numpy as np

from bigreg.errors import DataError
from bigreg.sources.delimited.layout import Layout
from bigreg.sources.delimited.text import LONGEST_LINE, Text
from bigreg.sources.files.options import ReadOptions
from bigreg.sources.files.typed import is_index_name

_SEPARATORS = "\t;|,"  # Commas are the likeliest to be text, so they lose a tie.
_LINES = 200
_CAPTIONS = 10  # The most lines of questions or units that an error takes for such.
_BOM = b"\xef\xbb\xbf"
_PADDING = b" \t\r\"'"
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")
_DECLARED = re.compile(rb'"?sep=([ -~\t])"?(?:\r\n?|\n)')  # As Excel writes it.
_VALUE = re.compile(rb"""\s*["']?[-+]?[.,]?\d[\d.,:/ T-]*([eE][-+]?\d+)?["']?\s*""")
_FRACTION = re.compile(rb"\s*[-+]?\d*[.,]\d+([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Dialect:
    sep: str
    names: list[str]
    index: list[str]
    skip: int  # The number of lines above the header.
    first: int  # The place of the first row.
    captions: int = 0  # The skip_after_header that would leave out lines of text above the first numbers.
    captions_end: int = 0  # The place after those lines.


def find_dialect(text: Text, options: ReadOptions) -> Dialect:
    """Judge from the first lines what `options` leave open."""
    head, start = _head(text, options.skip or 0, options.skip_after_header)
    seps = options.sep or ""
    if options.skip is None and (declared := _DECLARED.match(head, start)):
        seps, start = seps or declared[1].decode(), declared.end()
    body = head[start:]
    tables = [_Table(body, sep, options) for sep in seps or _SEPARATORS if seps or sep.encode() in body]
    table = max(tables, key=lambda table: table.score, default=None)
    if table is None or not (seps or table.score):
        spaced = _Table(body, " ", options)
        table = spaced if spaced.score else _Table(body, ",", options, width=1)
    layout = table.layout
    if not table.lines:
        if layout.ends_inside_quotes:
            raise text.unclosed(start + layout.open_quote())
        raise DataError(
            f"{text.file.path} has no header and no rows; check the file, and skip= if it is given."
        )
    line = table.lines[table.header]
    above = start + int(layout.starts[line])
    skip = len(_LINE.findall(head, 0, above))
    if options.header is False:
        first = start + table.place(line + options.skip_after_header)
        return Dialect(layout.sep, [f"V{n + 1}" for n in range(layout.widths[line])], [], skip, first)
    cells = table.cells(table.header)
    if options.header is None and all(map(_VALUE.fullmatch, cells)) and any(map(_FRACTION.fullmatch, cells)):
        raise DataError(
            f"{text.where(above)}: the header should be here, but these are numbers; give header=False to "
            "call the columns V1, V2 and so on, or header=True if these are their names."
        )
    if (place := layout.unclosed_quote()) is not None and place < layout.ends[line]:
        raise text.unclosed(start + place)
    try:
        labels = table.with_unnamed([_unquoted(cell.decode(), options.quote, text) for cell in cells])
    except UnicodeDecodeError as error:
        raise text.not_utf8(above) from error
    if labels is None:
        raise DataError(
            f"{text.where(above)}: the header has one name fewer than the rows have cells, and either the "
            f"first column or the last may lack it; add a {layout.sep!r} at that end of the header."
        )
    taken = set(labels)
    spare = (name for n in count() if (name := f"X.{n}" if n else "X") not in taken)
    names = [label or next(spare) for label in labels]
    index = [name for name, label in zip(names, labels, strict=True) if is_index_name(label)]
    first, numbers = start + table.place(line + 1 + options.skip_after_header), table.first_numbers()
    return Dialect(layout.sep, names, index, skip, first, numbers - line - 1, start + table.place(numbers))


def _head(text: Text, skip: int, more: int) -> tuple[bytes, int]:
    """The first lines, with `more` than usual, and the place after the `skip` that are not wanted."""
    size = 1 << 14
    while True:
        head, is_all = text.head(size)
        if head.startswith((b"\xff\xfe", b"\xfe\xff")) or head.count(0, 0, 100) > 4:
            raise text.not_utf8(0)
        lines = (head + b"\n" if is_all else head).splitlines(keepends=True)
        if is_all or len(lines) > skip + more + (_LINES if size < 1 << 18 else 5):
            break
        if size >= LONGEST_LINE:
            raise text.too_long(0)
        size *= 4
    lines = (lines if is_all else lines[:-1])[: skip + more + _LINES]
    return b"".join(lines), sum(map(len, lines[:skip])) or len(_BOM) * head.startswith(_BOM)


def _unquoted(cell: str, quote: str, text: Text) -> str:
    cell = cell.strip()
    if quote and len(cell) > 1 and cell[0] == cell[-1] == quote:
        cell = cell[1:-1].replace(2 * quote, quote).strip()
    for mask, character in text.escapes.items():
        cell = cell.replace(mask, character)
    return cell


class _Table:
    """The first lines, if `sep` separates their cells. Its rows are the lines that are not blank."""

    def __init__(self, body: bytes, sep: str, options: ReadOptions, width: int | None = None) -> None:
        self.layout = Layout(body, sep, options.quote)
        self.lines: list[int] = np.flatnonzero(self.layout.widths).tolist()
        self._widths: list[int] = self.layout.widths[self.lines].tolist()
        layout, lines = self.layout, self.lines  # Through self, the cache would keep the bytes in a cycle.
        self.cells = lru_cache(None)(lambda row: layout.line(lines[row]))
        counts = Counter(self._widths)
        self._width = width or max(counts, key=lambda w: (w * counts[w] * (w > 1), w), default=1)
        self.header = self.score = 0
        self._captions = options.skip_after_header
        if not self.lines:
            return
        if options.skip is None:
            self.header = (
                self._widths.index(self._width)
                if options.header is False and self._width in counts
                else self._find_header()
            )
        below = self._widths[self.header :]
        fitting = 1 + below[1:].count(self._width)
        if (
            self._width > 1
            and below[0] > 1
            and (2 * fitting > len(below) or (sep != " " and not self.header))
        ):
            self.score = fitting

    def place(self, line: int) -> int:
        """Where a line starts, or else where the last one ends."""
        return int(self.layout.ends[:line][-1]) + 1 if line else 0

    def first_numbers(self) -> int:
        """The first line with values, if it comes soon after the header; else the header's."""
        rows = filter(self._has_values, range(self.header + 1, self.header + _CAPTIONS))
        return self.lines[next(rows, self.header)]

    def _filled(self, row: int) -> list[bool]:
        return [bool(cell.strip(_PADDING)) for cell in self.cells(row)]

    def _extent(self, row: int) -> int:
        """The number of cells up to the last one that is not empty."""
        cells = self.cells(row)
        return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip(_PADDING)), 0)

    def _has_values(self, row: int) -> bool:
        return row < len(self.lines) and any(map(_VALUE.fullmatch, self.cells(row)))

    def _find_header(self) -> int:
        """The first line that spans the table and is no title; if it holds values, the names above them."""
        full = [row for row, width in enumerate(self._widths) if width == self._width]
        if not full:
            return 0
        # Neither notes below the table nor one remark beside it tell how far it extends.
        extents = sorted(map(self._extent, full[:: -(len(full) // 6 + 1)]))
        extent = extents[-2 if len(extents) > 2 else -1]
        if full[0] and self._widths[full[0] - 1] > self._width == self._extent(full[0] - 1):
            full.insert(0, full[0] - 1)  # Separators end the header alone.
        header = next(row for row in full if self._extent(row) >= extent and not self._is_title(row, full))
        if header == 1 and self._widths[0] == self._width - 1 > 1 and self._has_row_names(1):
            return 0
        names = header
        while self._has_values(names) and names and self.lines[names - 1] == self.lines[names] - 1:
            names -= 1
        return names if not self._has_values(names) and sum(self._filled(names)) > 1 else header

    def _is_title(self, row: int, full: list[int]) -> bool:
        """Whether a line of the table's width is a comment or a title, and the names come next."""
        if row + 1 not in full:
            return False
        apart = self.lines[row + 1] > self.lines[row] + 1 or self.cells(row)[0].startswith(b"#")
        names_next = not self._has_values(row + 1) and self._has_values(row + 2)
        return apart and names_next and self._extent(row + 1) >= self._extent(row)

    def _has_row_names(self, first: int) -> bool:
        """Whether the rows start with names or rising numbers, as R writes them."""
        rows = [row for row in range(first, len(self.lines)) if self._widths[row] == self._width]
        names = [self.cells(row)[0] for row in rows]
        if all(name.isdigit() and len(name) < 19 for name in names):
            return all(int(a) < int(b) for a, b in pairwise(names))
        return len(set(names)) == len(names) and all(n[:1] == b'"' or not _VALUE.fullmatch(n) for n in names)

    def with_unnamed(self, labels: list[str]) -> list[str] | None:
        """The header's labels, made as many as the cells of a row. None if it is unclear which is unnamed.

        Row names have no label, nor has what follows a separator that ends every row. Separators may also
        end the header alone.
        """
        below = [
            row for row, line in enumerate(self.lines) if line > self.lines[self.header] + self._captions
        ]
        if not below or self._widths[below[0]] == len(labels):
            return labels
        if (width := self._widths[below[0]]) < len(labels):
            return labels if any(labels[width:]) else labels[:width]
        if len(labels) != self._width - 1:
            return labels
        rows = [self.cells(row) for row in below if self._widths[row] == self._width]
        remarks = [cell for cells in rows if (cell := cells[-1].strip(_PADDING))]
        has_names, is_sparse = self._has_row_names(below[0]), 2 * len(remarks) <= len(rows)
        if not is_sparse:
            return ["", *labels] if has_names else labels
        if has_names and re.fullmatch(rb'"[0-9]+"', rows[0][0]) and any(c[:1] not in b'"' for c in rows[0]):
            return ["", *labels]  # R quotes row names even where it leaves numbers bare.
        is_remark = len(remarks) <= max(1, len(rows) // 5) and not any(map(_VALUE.fullmatch, remarks))
        return [*labels, ""] if is_remark else None
