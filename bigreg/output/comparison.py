"""Models side by side, as text, HTML, Markdown or LaTeX."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from bigreg.output.table import Table
from bigreg.output.text import Grid
from bigreg.sanitize import visible

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#!^@{}]|:(?=//)|(?<=www)\.")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # Which `\\` would take as its own.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
    }
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "²": r"\textsuperscript{2}"}
)


class Comparison(Table):
    """Its columns have a row for each model and term, and `statistics` has each model's other facts.

    It prints as `blocks`: runs of rows, each a name and a cell for each model.
    """

    def __init__(
        self,
        columns: Mapping[str, Sequence[Any]],
        statistics: Mapping[str, Mapping[str, Any]],
        blocks: Sequence[Sequence[Sequence[str]]],
        notes: Sequence[str],
    ) -> None:
        super().__init__(columns, notes=notes)
        self.statistics, self._blocks = statistics, [[["", *statistics]], *filter(None, blocks)]

    def to_html(self) -> str:
        return self._repr_html_()

    def to_markdown(self) -> str:
        """A table as GitHub and pandoc read it."""
        rows = [[_markdown(cell) for cell in row] for block in self._blocks for row in block]
        rows.insert(1, [":--", *["--:"] * len(self.statistics)])
        return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in rows), *map(_markdown, self.notes)])

    def to_latex(self) -> str:
        """A `tabular`, which needs no package."""
        count = len(self.statistics)
        lines = [rf"\begin{{tabular}}{{l{'c' * count}}}", r"\hline"]
        for block in self._blocks:
            lines += [*(" & ".join(map(_latex, row)) + r" \\" for row in block), r"\hline"]
        lines += [
            rf"\multicolumn{{{count + 1}}}{{l}}{{\footnotesize {_latex(note)}}} \\" for note in self.notes
        ]
        return "\n".join([*lines, r"\end{tabular}"])

    def _layout(self) -> tuple[Grid, str]:
        names, *columns = zip(*(row for block in self._blocks for row in block), strict=True)
        return Grid(names[1:], columns, names_first=True), ""


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", visible(text).strip())


def _latex(text: str) -> str:
    text = re.sub("-(?=-)", "-{}", visible(text).strip().translate(_LATEX))
    return re.sub(r"^-(?=\d)", "$-$", text)
