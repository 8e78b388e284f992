"""Finding where a table ends: above its notes, a row of totals, or the lines that `skip_footer` names."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal

import numpy as np
import polars as pl

from bigreg.errors import DataError
from bigreg.sources.delimited.cells import cell_texts, to_numbers, without_units
from bigreg.sources.delimited.dialect import Dialect
from bigreg.sources.delimited.guess import number_spelling
from bigreg.sources.delimited.layout import Layout
from bigreg.sources.delimited.text import Block, Text
from bigreg.sources.files.options import ReadOptions

_LINES = 100  # The most that notes may take.
_COMPARED = 20  # The number of rows, and of columns, by which the last row is judged.
_FAR = 2.1  # A total is this many times any of its terms. A series that doubles is not.
_NOTE = re.compile(r"[#*†©]|[-=`]{3}|(?i:sources?|(foot)?notes?|quellen?|fuentes?) ?:|\(?\d+ rows?\b")
_PROSE = re.compile(r"[^\W\d]{2}[:,.]? +\(?[^\W\d]{2}|[^\W\d]: ")
_TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?(totals?|totale|totaal|gesamt|insgesamt|summe|合计|合計) ?:?")
_SUMMARY = re.compile(
    r"(?i).{0,30}\b(totals?|sum|all|overall|mean|average|avg|mittelwert|durchschnitt|moyenne|promedio)\b.{0,30}"
    r"|(median|min|max|minimum|maximum|count|std\.? ?dev):?"
)
_NUMBER = re.compile(r"[-+(]?[$€£]?[.,]?[0-9][0-9.,' \u00a0\u202f]*([eE][-+]?[0-9]+)?[%)]?")


class Footer:
    """The lines below the table of one file."""

    def __init__(self, text: Text, dialect: Dialect, options: ReadOptions) -> None:
        self._text, self._options, self._skip = text, options, options.skip_footer
        self._first, self._width = dialect.first, len(dialect.names)

    def removed(self, blocks: Iterator[Block], least: int) -> Iterator[Block]:
        """The blocks that end the file, without the footer. Those under `least` bytes join the one before."""
        if (held := next(blocks, None)) is None:
            return
        for block in blocks:
            if len(block.layout.data) < least or (self._skip and len(block.layout.ends) <= self._skip):
                quote = held.layout.quote or block.layout.quote
                joined = Layout(held.layout.data + block.layout.data, held.layout.sep, quote)
                held = Block(joined, held.start, held.stored + block.stored)
            else:
                yield held
                held = block
        layout, size = held.layout, self._size(held)
        if size < len(layout.data):
            held = held._replace(layout=Layout(layout.data[:size], layout.sep, layout.quote))
        if size:
            self._check_first_row(held)
            yield held

    def _size(self, block: Block) -> int:
        """The number of bytes above the footer."""
        if self._skip == 0:
            return len(block.layout.data)
        tail = block.layout if self._skip else block.layout.tail(max(1 << 13, self._width << 8))
        lines, before = np.flatnonzero(tail.widths), len(block.layout.data) - len(tail.data)
        if self._skip:
            line = int(lines[-1]) + 1 - self._skip if len(lines) else 0
            if line < 0 and block.start > self._first:
                raise DataError(f"{self._text.file.path} has too long a footer for skip_footer; delete it.")
            return int(tail.starts[max(line, 0)])
        rows = _above_notes(tail, lines.tolist(), self._width)
        rows = rows[: len(rows) - self._count_totals(block, tail, rows)]
        return before + (int(tail.starts[lines[len(rows)]]) if len(rows) < len(lines) else len(tail.data))

    def _count_totals(self, block: Block, tail: Layout, rows: list[int]) -> int:
        """How many of the last rows surely sum up the others. A row that only seems to is refused."""
        if len(rows) < 3 or (tail.widths[rows[-_COMPARED:]] != self._width).any():
            return 0
        labelled = 0
        while labelled < min(6, len(rows) - 2) and _label(_cells(tail, rows[-1 - labelled])) is not None:
            labelled += 1
        layout = block.layout
        for count in range(labelled or _stands_out(tail, rows), 0, -1):
            place = len(layout.data) - len(tail.data) + int(tail.starts[rows[-count]])
            lines = np.flatnonzero((layout.widths == self._width) & (layout.starts <= place))
            if (verdict := self._judge(block, lines)) == "certain":
                return count
            if verdict == "likely":
                skip = int(np.flatnonzero(tail.widths)[-1]) + 1 - rows[-count]
                raise DataError(
                    f"{self._text.where(block.start + place)}: this seems to be a row of totals; leave it "
                    f"out with skip_footer={skip}, or give skip_footer={skip - count} if it is data."
                )
        return 0

    def _check_first_row(self, block: Block) -> None:
        """Refuse totals that stand above their terms, in a block that is the whole table."""
        layout = block.layout
        if (
            self._skip == 0
            or block.start > self._first
            or not _TOTAL.search(layout.data[:80].decode(errors="ignore"))
        ):
            return
        lines = np.flatnonzero(layout.widths == self._width)
        if len(lines) > 2 and self._judge(block, np.roll(lines, -1)) == "certain":
            skip = self._options.skip_after_header + int(lines[0]) + 1
            raise DataError(
                f"{self._text.where(block.start + int(layout.starts[lines[0]]))}: this row holds the totals "
                f"of the others; leave it out with skip_after_header={skip}."
            )

    def _judge(self, block: Block, lines: np.ndarray) -> Literal["certain", "likely"] | None:
        """Whether the last of some lines sums up the others."""
        layout, is_whole = block.layout, block.start == self._first
        cells = _cells(layout, int(lines[-1]))

        def column(number: int) -> pl.Series:
            texts = cell_texts(layout.cells(np.sort(lines), number, self._width), layout.quote)
            return texts.gather(np.argsort(np.argsort(lines))).str.strip_chars()

        label = _label(cells)
        if label is not None and (column(label) == cells[label]).sum() > 1:  # A level like any other.
            return None
        numeric = [number for number, cell in enumerate(cells) if _NUMBER.fullmatch(cell)][:_COMPARED]
        if not (texts := [without_units(column(number)) for number in numeric]):
            return None
        spelling = number_spelling(pl.concat([text.tail(1000) for text in texts]), layout.sep, self._options)
        columns = [to_numbers(text, spelling, pl.Float64).to_numpy() for text in texts]
        sums = [values for values in columns if _ends_in_sum(values, is_whole)]
        is_far = any(abs(values[-1]) > _FAR * np.nanmax(np.abs(values[:-1])) for values in sums)
        is_named = label is not None and _TOTAL.fullmatch(cells[label])
        if is_whole and label is not None and sums and (is_named or is_far or len(sums) == len(columns)):
            return "certain"
        is_mean = label is not None and len(lines) > 5 and all(map(_ends_in_mean, columns))
        return "likely" if is_named or is_mean or (is_far and 2 * len(sums) >= len(columns)) else None


def _cells(layout: Layout, line: int) -> list[str]:
    return [cell.strip(b" \t\r\"'").decode(errors="replace") for cell in layout.line(line)]


def _above_notes(tail: Layout, lines: list[int], width: int) -> list[int]:
    """The lines less the notes. Those begin after a blank line or are plainly prose, as a cut row is not."""
    end = len(lines)
    for place in reversed(range(max(len(lines) - _LINES, 1), len(lines))):
        cells, above = _cells(tail, lines[place]), _cells(tail, lines[place - 1])
        filled = [cell for cell in cells if cell]
        if not filled or _NUMBER.fullmatch(filled[0]) or not re.search(r"[^\W\d]|[-#*=`]{3}", filled[0]):
            break
        is_marked, is_prose = _NOTE.match(filled[0]), _PROSE.search(filled[0])
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        if numbers > (len(cells) != width) or (len(cells) == width and not (is_marked or is_prose)):
            break
        is_apart = lines[place] > lines[place - 1] + 1 and (
            place < 2 or lines[place - 1] == lines[place - 2] + 1
        )
        is_narrow = len(cells) != width or len(filled) == 1 < width
        if is_narrow or any(map(_NUMBER.fullmatch, above)):
            is_alone = is_prose and len(filled) == 1 < width and _NUMBER.fullmatch(above[0])
            end = place if is_apart or is_alone or (is_marked and is_narrow) else end
    return lines[:end]


def _label(cells: list[str]) -> int | None:
    """The column in which a row is called a total, or its first with text if that may mean as much."""
    texts = [number for number, cell in enumerate(cells[:_COMPARED]) if cell and not _NUMBER.fullmatch(cell)]
    named = [number for number in texts if _TOTAL.fullmatch(cells[number])]
    return next(iter(named or [number for number in texts[:1] if _SUMMARY.fullmatch(cells[number])]), None)


def _stands_out(tail: Layout, rows: list[int]) -> bool:
    """Whether some number of the last row is far larger than those above it. A quick and rough test."""
    line, above = cache(tail.line), rows[-_COMPARED:-1]
    return len(above) > 3 and any(
        all(_FAR * _magnitude(line(row)[number], thousands) < size for row in above)
        for number, cell in enumerate(line(rows[-1])[:_COMPARED])
        for thousands in ((b",", b".") if tail.sep != "," or b"," in cell else (b",",))
        if (size := _magnitude(cell, thousands))
    )


def _magnitude(cell: bytes, thousands: bytes) -> float:
    """The absolute value of a number, or 0 for any other cell."""
    try:
        return abs(float(cell.translate(None, b"\"'$ " + thousands).replace(b",", b".")))
    except ValueError:
        return 0.0


def _ends_in_sum(values: np.ndarray, is_whole: bool) -> bool:
    """Whether the last value is the sum of the others, or of more like them if these are not all."""
    terms = values[:-1][np.isfinite(values[:-1])]
    if np.count_nonzero(terms) < 2:
        return False
    if is_whole:
        return bool(abs(values[-1] - terms.sum()) < 1e-3 * abs(values[-1]))
    return bool(abs(values[-1]) >= abs(terms.sum()) > 0.2 * np.abs(terms).sum() > 20 * np.abs(terms).max())


def _ends_in_mean(values: np.ndarray) -> bool:
    terms = values[:-1][np.isfinite(values[:-1])]
    return len(terms) > 1 and bool(abs(values[-1] - terms.mean()) < 0.02 * terms.std())
