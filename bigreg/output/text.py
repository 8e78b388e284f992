"""Users' text kept as text, and grids of it laid out for a terminal or a web page."""

import html
import shutil
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bigreg.sanitize import visible, visible_lines

_R_WIDTH = 80


def escaped(text: str) -> str:
    """`text` for a web page. Notebooks would read what lies between two `$` as mathematics."""
    return html.escape(visible_lines(text)).replace("$", "<span>$</span>")


def paragraphs(texts: Iterable[str]) -> str:
    """An HTML paragraph for each text that is not empty."""
    return "".join(f'<p style="white-space: pre-wrap">{escaped(text)}</p>' for text in texts if text)


@dataclass(frozen=True)
class Grid:
    """Formatted cells: named rows, and columns that each start with their header."""

    row_names: Sequence[str]
    columns: Sequence[Sequence[str]]
    names_first: bool = False  # However long they are, as in the tables that R also prints.

    def lines(self) -> list[str]:
        """As R prints a matrix: columns that overflow the terminal continue in a block below.

        Long names, such as formulas and paths, would leave room for one column a block, so they go last.
        """
        limit = max(_R_WIDTH, shutil.get_terminal_size().columns)
        names, margin = _aligned(["", *self.row_names], left=True)
        columns = [_aligned(column, left=False) for column in self.columns]
        needed = sum(1 + width for _, width in columns)
        if not self.names_first and margin > limit / 2 and needed < limit <= margin + needed:
            rows = zip(*(cells for cells, _ in columns), names, strict=True)
            return [f"{' '.join(cells)}  {name}".rstrip() for *cells, name in rows]
        blocks: list[list[list[str]]] = [[names]]
        used = margin
        for cells, width in columns:
            if used + 1 + width >= limit and len(blocks[-1]) > 1:
                blocks.append([names])
                used = margin
            blocks[-1].append(cells)
            used += 1 + width
        return [" ".join(row) for block in blocks for row in zip(*block, strict=True)]

    def html(self) -> str:
        header, *rows = zip(["", *self.row_names], *self.columns, strict=True)
        head = "".join(f"<th>{escaped(cell)}</th>" for cell in header)
        body = "".join(
            f'<tr><th style="text-align: left">{escaped(name)}</th>'
            + "".join(f"<td>{escaped(cell.strip())}</td>" for cell in cells)
            + "</tr>"
            for name, *cells in rows
        )
        return f'<table style="text-align: right"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def _aligned(cells: Sequence[str], left: bool) -> tuple[list[str], int]:
    plain = (joined := "".join(cells)).isascii() and joined.isprintable()
    shown = cells if plain else [visible(cell) for cell in cells]
    widths = list(map(len if plain else _display_width, shown))
    width = max(widths)
    gaps = (" " * (width - own) for own in widths)
    return [cell + gap if left else gap + cell for cell, gap in zip(shown, gaps, strict=True)], width


def _display_width(text: str) -> int:
    letters = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)


def by_column(counts: Mapping[str, int], shown: int = 5) -> str:
    """The largest of some counts, each after its column's name."""
    return ", ".join(f"{name}: {count:,}" for name, count in Counter(counts).most_common(shown))
