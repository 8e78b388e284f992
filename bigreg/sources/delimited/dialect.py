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
from bigreg.sources.options import ReadOptions
from bigreg.sources.typed import is_index_name

_SEPARATORS = "\t;|,"  # Commas are the likeliest to be text, so they lose a tie.
_LINES = 200
_BOM = b"\xef\xbb\xbf"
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


def find_dialect(text: Text, options: ReadOptions) -> Dialect:
    """Judge from the first lines what `options` leave open."""
    head, start = _head(text, options.skip or 0)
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
        return Dialect(layout.sep, [f"V{n + 1}" for n in range(layout.widths[line])], [], skip, above)
    cells = table.cells(table.header)
    if options.header is None and all(map(_VALUE.fullmatch, cells)) and any(map(_FRACTION.fullmatch, cells)):
        raise DataError(
            f"{text.where(above)}: the header should be here, but these are numbers; give header=False to "
            "call the columns V1, V2 and so on, or header=True if these are their names."
        )
    if (place := layout.unclosed_quote()) is not None and place < layout.ends[line]:
        raise text.unclosed(start + place)
    try:
        labels = table.with_unnamed([_unquoted(cell.decode(), options.quote) for cell in cells])
    except UnicodeDecodeError as error:
        raise text.not_utf8(above) from error
    taken = set(labels)
    spare = (name for n in count() if (name := f"X.{n}" if n else "X") not in taken)
    names = [label or next(spare) for label in labels]
    index = [name for name, label in zip(names, labels, strict=True) if is_index_name(label)]
    return Dialect(layout.sep, names, index, skip, start + int(layout.ends[line]) + 1)


def _head(text: Text, skip: int) -> tuple[bytes, int]:
    """The first lines, and the place after the `skip` that are not wanted."""
    size = 1 << 14
    while True:
        head, is_all = text.head(size)
        if head.startswith((b"\xff\xfe", b"\xfe\xff")) or head.count(0, 0, 100) > 4:
            raise text.not_utf8(0)
        lines = (head + b"\n" if is_all else head).splitlines(keepends=True)
        if is_all or len(lines) > skip + (_LINES if size < 1 << 18 else 5):
            break
        if size >= LONGEST_LINE:
            raise text.too_long(0)
        size *= 4
    lines = (lines if is_all else lines[:-1])[: skip + _LINES]
    return b"".join(lines), sum(map(len, lines[:skip])) or len(_BOM) * head.startswith(_BOM)


def _unquoted(cell: str, quote: str) -> str:
    cell = cell.strip()
    if quote and len(cell) > 1 and cell[0] == cell[-1] == quote:
        return cell[1:-1].replace(2 * quote, quote).strip()
    return cell


class _Table:
    """The first lines, if `sep` separates their cells. Its rows are the lines that are not blank."""

    def __init__(self, body: bytes, sep: str, options: ReadOptions, width: int | None = None) -> None:
        self.layout = Layout(body, sep, options.quote)
        self.lines: list[int] = np.flatnonzero(self.layout.widths).tolist()
        self._widths: list[int] = self.layout.widths[self.lines].tolist()
        self.cells = lru_cache(None)(lambda row: self.layout.line(self.lines[row]))
        counts = Counter(self._widths)
        self._width = width or max(counts, key=lambda w: (w * counts[w] * (w > 1), w), default=1)
        self.header = self.score = 0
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

    def _filled(self, row: int) -> list[bool]:
        return [bool(cell.strip(b" \t\r\"'")) for cell in self.cells(row)]

    def _extent(self, row: int) -> int:
        """The number of cells up to the last one that is not empty."""
        return max((place + 1 for place, filled in enumerate(self._filled(row)) if filled), default=0)

    def _has_values(self, row: int) -> bool:
        return row < len(self.lines) and any(map(_VALUE.fullmatch, self.cells(row)))

    def _find_header(self) -> int:
        """The first line that spans the table and is no title; if it holds values, the names above them."""
        full = [row for row, width in enumerate(self._widths) if width == self._width]
        if not full:
            return 0
        extent = max(map(self._extent, full[-3:]))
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

    def with_unnamed(self, labels: list[str]) -> list[str]:
        """The header's labels, with an empty one for row names or for a separator that ends every row."""
        if len(labels) != self._width - 1:
            return labels
        rows = [row for row in range(self.header + 1, len(self.lines)) if self._widths[row] == self._width]
        if len(rows) < len(self.lines) - self.header - 1 and self._widths[self.header + 1] == len(labels):
            return labels
        if not any(self.cells(row)[-1].strip() for row in rows):
            return [*labels, ""]
        return ["", *labels] if self._has_row_names(self.header + 1) else labels
