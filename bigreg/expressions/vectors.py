"""The values that expressions compute with, and R's conversions between their kinds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np

from bigreg.expressions.canonical import LONG, as_python, nanoseconds
from bigreg.expressions.levels import Order, level_label
from bigreg.expressions.values import Level
from bigreg.formula import Expr, deparse

Kind = Literal["number", "date", "time", "logical", "text", "factor"]
KIND_WORDS: dict[Kind, str] = {
    "number": "numbers",
    "date": "dates",
    "time": "timestamps",
    "logical": "TRUE or FALSE",
    "text": "text",
    "factor": "a factor",
}
SECONDS_A_DAY = 86_400


class Misuse(Exception):
    """A function or operator cannot take its arguments. The interpreter adds the place."""


@dataclass(frozen=True, eq=False)
class Vector:
    """A value for each row or, if `fixed`, constants such as `c(1, 5)`.

    Numbers, dates (days since 1970) and times (seconds) have NaN where they are missing. The other
    kinds are codes into `levels`, with -1 where they are missing.
    """

    data: np.ndarray
    kind: Kind = "number"
    fixed: bool = False
    suffixes: tuple[str, ...] = ("",)  # More than one make `data` a matrix.
    whole: bool = False  # R would hold these numbers as integers, which it labels 100000, not 1e+05.
    # The numbers unrounded, if some are too long for doubles: integers, or Python's own numbers.
    exact: np.ndarray | None = None
    clock: tuple[np.ndarray, np.ndarray] | None = None  # Times unrounded: seconds, and nanoseconds past them.
    zone: str | None = None
    levels: tuple[Level, ...] = ()
    order: Order = Order()  # noqa: RUF009
    dropped: bool = False  # The levels of `order` that occur in no row have no position.
    ordered: bool = False
    contrast: str | None = None
    reference: "Level | None" = None  # A level that the formula puts first, and that has to turn up.
    expr: Expr | None = None  # What the user wrote, for an argument of a function.

    @property
    def coded(self) -> bool:
        return self.kind in ("logical", "text", "factor")

    @property
    def textual(self) -> bool:
        return self.kind in ("text", "factor")

    @property
    def text(self) -> str:
        return deparse(self.expr, exact=True) if self.expr else "this value"

    def missing(self) -> np.ndarray:
        return self.data < 0 if self.coded else np.isnan(self.data if self.data.ndim == 1 else numbers(self))

    def lookup(self, table: Sequence[Any] | np.ndarray, missing: float) -> np.ndarray:
        """For each row, the entry of `table` that its level has."""
        return np.append(np.asarray(table, type(missing)), missing).take(self.data)


def constants(values: Sequence[Any]) -> Vector:
    """A fixed vector of the widest kind among `values`, in which None is NA."""
    if any(isinstance(value, str) for value in values):
        labels = [None if value is None else level_label(value) for value in values]
        return recode(Vector(np.arange(len(values)), "text", fixed=True), labels)
    if all(value is None or isinstance(value, bool) for value in values):
        codes = np.array([-1 if value is None else value for value in values], np.int8)
        return Vector(codes, "logical", fixed=True, levels=(False, True))
    data = np.array(values, np.float64)
    if not (np.isfinite(data) & (np.abs(data) >= LONG)).any():
        return Vector(data, fixed=True)
    given = [
        value if isinstance(value, int) else own for value, own in zip(values, as_python(data), strict=True)
    ]
    return Vector(data, fixed=True, exact=np.array(given, object))


def items(x: Vector) -> list[Any]:
    """The values of a fixed vector, with None for NA."""
    if x.coded:
        return [None if code < 0 else x.levels[code] for code in x.data]
    values = [None if np.isnan(value) else int(value) if x.whole else value for value in x.data.tolist()]
    if x.exact is None:
        return values
    return [
        own if value is not None and own != value else value
        for value, own in zip(values, x.exact, strict=True)
    ]


def unrounded(x: Vector, rows: np.ndarray) -> np.ndarray:
    """Python's numbers for some rows, none of them missing. Those of times are nanoseconds."""
    rows = rows if len(x.data) > 1 else np.zeros_like(rows)
    if x.clock is not None:
        return as_python(nanoseconds(*(part[rows] for part in x.clock)))
    if x.exact is not None:
        return as_python(x.exact[rows])
    return as_python(numbers(x)[rows])


def logical(truth: np.ndarray, missing: np.ndarray | None = None, fixed: bool = False) -> Vector:
    codes = truth.view(np.int8)
    if missing is not None and missing.any():
        codes = codes | -missing.view(np.int8)
    return Vector(codes, "logical", fixed, levels=(False, True))


def numbers(x: Vector, matrix: bool = False) -> np.ndarray:
    """The values in float64, with TRUE as 1."""
    if x.textual:
        raise Misuse(f"{x.text} is {KIND_WORDS[x.kind]}, but numbers are needed here.")
    if x.data.ndim > 1 and not matrix:
        raise Misuse(f"{x.text} has several columns, but a single one is needed here.")
    if x.kind == "logical":
        return x.lookup([0, 1], np.nan)
    return x.data.astype(np.float64, copy=False)


def truths(x: Vector) -> np.ndarray:
    """The codes of a condition: 1, 0, or -1 for NA. A number is true unless it is zero."""
    if x.textual:
        raise Misuse(f"{x.text} is {KIND_WORDS[x.kind]}, but a condition is needed here; compare it with ==.")
    return x.data if x.kind == "logical" else logical(numbers(x) != 0, x.missing()).data


def all_fixed(*operands: Vector) -> bool:
    """Whether a result computed row by row is fixed. Constants must fit the rows, or one another."""
    fixed = all(operand.fixed for operand in operands)
    length = max(len(operand.data) for operand in operands) if fixed else 1
    for operand in operands:
        if operand.fixed and len(operand.data) not in (1, length):
            raise Misuse(
                f"{operand.text} has {len(operand.data)} values where one is needed; "
                "to compare with several values, use %in%."
            )
    return fixed


def matrix(columns: np.ndarray, suffixes: Sequence[str] | None = None) -> Vector:
    """Numbers from an array with one row for each column. R gives a lone column no suffix."""
    if len(columns) == 1:
        return Vector(columns[0])
    return Vector(columns.T, suffixes=tuple(suffixes or map(str, range(1, len(columns) + 1))))


def recode(x: Vector, levels: "Sequence[Level | None]") -> Vector:
    """Give each code of `x` a new level. Equal levels merge, and None makes its rows missing."""
    if len(unique := set(levels)) == len(levels) and None not in unique:
        return replace(x, levels=cast("tuple[Level, ...]", tuple(levels)))
    distinct = tuple(level for level in dict.fromkeys(levels) if level is not None)
    code: dict[Level | None, int] = {level: number for number, level in enumerate(distinct)}
    return replace(x, data=x.lookup([code.get(level, -1) for level in levels], -1), levels=distinct)


def count_below(breaks: np.ndarray, x: np.ndarray, inclusive: bool) -> np.ndarray:
    """How many of the sorted `breaks` lie below each value. The count for NaN is arbitrary."""
    if len(breaks) > 64:
        return np.searchsorted(breaks, x, "right" if inclusive else "left")
    # A binary search of shuffled values mispredicts every other branch; comparisons have none.
    count = np.zeros(len(x), np.uint8)
    for value in breaks:
        count += (x >= value if inclusive else x > value).view(np.uint8)
    return count.astype(np.intp)
