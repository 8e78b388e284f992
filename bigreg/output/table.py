"""The one kind of result table: plain columns that print as R's tables do."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bigreg.errors import OptionError, suggestion
from bigreg.output import numbers
from bigreg.output.text import Grid, paragraphs
from bigreg.sanitize import visible_lines

if TYPE_CHECKING:
    import polars as pl

# R's significant digits for a table of coefficients, a table of tests, and any other table.
COEFFICIENT_DIGITS, _TEST_DIGITS, _PLAIN_DIGITS = 4, 5, 7
_ARRAY_KINDS: dict[str, type] = {"U": str, "b": bool, "i": int, "u": int, "f": float}


class UnknownColumnError(OptionError, KeyError):
    """A table has no column of this name."""

    __str__ = OptionError.__str__


class Table:
    """Named columns of equal length, in which None and NaN are null.

    The first text column names the rows, and `headers` gives the printed names of the others. The
    columns decide the look. With `estimate` and `std_error` it is R's block of coefficients; otherwise
    with `p_value` or `sum_sq` it is R's ANOVA table; otherwise it is a data frame or a matrix.
    """

    def __init__(
        self,
        columns: Mapping[str, Sequence[Any] | np.ndarray],
        title: str = "",
        notes: Sequence[str] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.columns = {name: _as_list(values) for name, values in columns.items()}
        self.title, self.notes, self.headers = title, tuple(notes), dict(headers or {})
        if len({len(values) for values in self.columns.values()}) > 1:
            raise ValueError("The columns of a table must have one length.")
        self._kinds = {name: _kind(columns[name], values) for name, values in self.columns.items()}

    @staticmethod
    def of_row(row: Mapping[str, Any], title: str = "", notes: Sequence[str] = ()) -> "Table":
        return Table({name: [value] for name, value in row.items()}, title, notes)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> list[Any]:
        """A column as a list, with None for null."""
        if name not in self.columns:
            raise UnknownColumnError(f"The table has no column {name!r}{suggestion(str(name), self.columns)}")
        return list(self.columns[name])

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dict for each row, with None for null."""
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*self.columns.values(), strict=True)]

    def to_polars(self) -> "pl.DataFrame":
        import polars as pl

        types = {str: pl.String, bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
        return pl.DataFrame(
            {
                name: pl.Series(values, dtype=types.get(self._kinds[name]), strict=False)
                for name, values in self.columns.items()
            }
        )

    def tidy(self) -> "pl.DataFrame":
        """`to_polars`, under the name that models and broom have for it."""
        return self.to_polars()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets `pl.DataFrame(table)`, `pa.table(table)` and their like convert it."""
        return self.to_polars().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        grid, legend = self._layout()
        title = [visible_lines(self.title)] if self.title else []
        footer = (["---", legend] if legend else []) + [visible_lines(note) for note in self.notes]
        return "\n".join([*title, *grid.lines(), *footer])

    def _repr_html_(self) -> str:
        grid, legend = self._layout()
        return (
            f"<div>{paragraphs([self.title.strip()])}{grid.html()}{paragraphs([legend, *self.notes])}</div>"
        )

    def _layout(self) -> tuple[Grid, str]:
        """The printed cells, and the legend if any row has earned a significance code."""
        label = next((name for name, kind in self._kinds.items() if kind is str), None)
        rows = [_text(row) for row in (range(1, len(self) + 1) if label is None else self.columns[label])]
        shown = [name for name in self.columns if name != label]
        # The columns of a square matrix are named after the user's variables, whose names mean nothing.
        meant = set() if shown == rows else {name for name in shown if self._kinds[name] in (int, float)}
        if {"estimate", "std_error"} <= meant:
            cells = self._coefficient_cells()
        else:
            digits = _TEST_DIGITS if meant & {"p_value", "sum_sq"} else _PLAIN_DIGITS
            cells = {name: [cell or "" for cell in self._format(name, digits)] for name in shown}
        columns = [[self.headers.get(name, name), *cells[name]] for name in shown]
        codes = numbers.stars(self["p_value"]) if "p_value" in meant else None
        if codes:
            columns.insert(shown.index("p_value") + 1, ["", *codes])
        like_r = bool(meant & {"estimate", "conf_low", "p_value", "sum_sq"})
        return Grid(rows, columns, like_r), numbers.LEGEND if codes else ""

    def _coefficient_cells(self) -> dict[str, list[str]]:
        """An aliased row reads NA, and a number that cannot be computed for an estimate reads NaN."""
        cells = {name: self._format(name, COEFFICIENT_DIGITS) for name in self.columns}
        both = self._estimate_cells()
        cells["estimate"], cells["std_error"] = both[: len(self)], both[len(self) :]
        nulls = ["NA" if estimate is None else "NaN" for estimate in self["estimate"]]
        return {
            name: [null if cell is None else cell for cell, null in zip(column, nulls, strict=True)]
            for name, column in cells.items()
        }

    def _estimate_cells(self) -> numbers.Cells:
        return numbers.format_estimates(self["estimate"] + self["std_error"], COEFFICIENT_DIGITS)

    def _format(self, name: str, digits: int) -> numbers.Cells:
        values = self.columns[name]
        if self._kinds[name] is not float:
            return [_text(value) for value in values]
        if digits == _PLAIN_DIGITS or name.startswith("df"):
            return numbers.format_numbers(values, digits)
        if name == "p_value":
            return numbers.format_p_values(values, digits - 1)
        if name == "statistic":
            return numbers.format_rounded(values, digits - 1, digits)
        if digits == _TEST_DIGITS:
            return numbers.format_zapped(values, digits, kept=digits)
        return numbers.format_numbers(values, digits)


class SummaryTable(Table):
    """A table whose rows are on different scales, so that each number is rounded by itself."""

    def _format(self, name: str, digits: int) -> numbers.Cells:
        if name in ("statistic", "p_value"):
            return super()._format(name, digits)
        return [numbers.format_numbers([v], 4)[0] if isinstance(v, float) else _text(v) for v in self[name]]

    def _estimate_cells(self) -> numbers.Cells:
        return self._format("estimate", 4) + self._format("std_error", 4)


def plain(value: Any) -> Any:
    """A numpy scalar as Python's own, and NaN as None."""
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and value != value else value


def _as_list(values: Sequence[Any] | np.ndarray) -> list[Any]:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f" and not np.isnan(values).any():
        return values.tolist()  # A covariance matrix may have millions of cells.
    return [plain(value) for value in values]


def _kind(given: Sequence[Any] | np.ndarray, values: list[Any]) -> type:
    if isinstance(given, np.ndarray) and given.dtype.kind in _ARRAY_KINDS:
        return _ARRAY_KINDS[given.dtype.kind]
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) == 1:
        return kinds.pop()
    return float if kinds <= {int, float} else str


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    if isinstance(value, bool):
        return str(value).upper()
    return "" if value is None else str(value)
