"""The spelling of SQL: names, constants, sums, choices and piecewise polynomials."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count, pairwise

import numpy as np


class Inexpressible(Exception):
    """What a dialect cannot compute, as a noun."""


@dataclass(frozen=True)
class Dialect:
    """The templates in which engines differ. Dates are days since 1970, and times seconds."""

    name: str
    quote: str = '"'
    double: str = "NULLIF(CAST({} AS DOUBLE PRECISION), 'NaN')"
    seconds: str = "CAST(extract(epoch FROM {}) AS DOUBLE PRECISION)"
    calendar: str = "CAST(extract({part} FROM DATE '1970-01-01' + CAST({0} AS INTEGER)) AS DOUBLE PRECISION)"
    local: str | None = "CAST(extract(epoch FROM timezone({1}, to_timestamp({0}))) AS DOUBLE PRECISION)"
    extremes: tuple[str, str] = ("least", "greatest")
    character: str = "chr"
    position: str = "strpos"
    infinity: str = "CAST('Infinity' AS DOUBLE PRECISION)"
    fence: str = ""  # Keeps the engine from copying a subquery into each use of it.

    def column(self, name: str) -> str:
        return self.quote + name.replace(self.quote, 2 * self.quote) + self.quote

    def text(self, value: str) -> str:
        """Control characters and backslashes are spelt by number, so no setting or terminal reads them."""
        if "\0" in value:
            raise Inexpressible("text with a zero byte")
        odd = "".join(own for own in set(value) if own == "\\" or not own.isprintable()) or "\0"
        pieces = re.split(f"([{re.escape(odd)}])", value.replace("'", "''"))
        spelt = [f"{self.character}({ord(own)})" if k % 2 else f"'{own}'" for k, own in enumerate(pieces)]
        return spelt[0] if len(spelt) == 1 else f"({' || '.join(spelt)})"

    def extreme(self, greatest: bool, values: Sequence[str], skip_null: bool = False) -> str:
        if skip_null and len(values) > 1:
            values = [f"coalesce({', '.join([own, *values])})" for own in values]
        chosen = f"{self.extremes[greatest]}({', '.join([*values, values[0]][: max(len(values), 2)])})"
        return case([(" AND ".join(f"{own} IS NOT NULL" for own in values), chosen)])

    def clipped(self, x: str, low: float, high: float) -> str:
        least, greatest = self.extremes
        return case([(f"{x} IS NOT NULL", f"{least}({greatest}({x}, {number(low)}), {number(high)})")])

    def normal(self, x: str) -> str:
        """The normal distribution function, which the engines lack. Like R's probit link, it stops at eps."""
        from scipy import special

        reach = -float(special.ndtri(np.finfo(float).eps))
        name = next(own for k in count() if (own := f"z{k}") not in x.lower())  # It must hide no column.
        curve = piecewise(name, lambda z: special.ndtr(z)[:, None], np.linspace(-reach, reach, 33), 15)
        argument = f"SELECT {self.clipped(x, -reach, reach)} AS {name}{self.fence}"
        return f"(SELECT {curve(np.ones(1))} FROM ({argument}) AS {name})"


DIALECTS = {
    "duckdb": Dialect("DuckDB", seconds="(epoch_us({}) / 1e6)"),
    "postgresql": Dialect("PostgreSQL", fence=" OFFSET 0"),
    "sqlite": Dialect(
        "SQLite",
        quote="`",  # It takes an unknown name in double quotes for text.
        double="CAST(NULLIF({}, '') AS REAL)",  # Its import of CSV leaves empty text for a missing number.
        seconds="(strftime('%s', {0}) + (strftime('%f', {0}) - strftime('%S', {0})))",
        calendar="CAST(strftime('%{letter}', {0} * 86400, 'unixepoch') AS REAL)",
        local=None,
        extremes=("min", "max"),
        character="char",
        position="instr",
        infinity="9e999",
        fence=" LIMIT 1",
    ),
}


def number(value: float) -> str:
    """A constant with an exponent, without which DuckDB takes it for a decimal."""
    if math.isnan(value):
        return "CAST(NULL AS DOUBLE PRECISION)"
    text = repr(min(max(float(value), -1e308), 1e308))
    text += "" if "e" in text else "e0"
    return f"({text})" if text[0] == "-" else text


def total(parts: Sequence[str], operator: str = "+") -> str:
    """A sum, in groups, since the engines limit the depth of an expression."""
    while len(parts) > 50:
        parts = [total(parts[first : first + 50], operator) for first in range(0, len(parts), 50)]
    return parts[0] if len(parts) == 1 else f"({f' {operator} '.join(parts)})"


def case(branches: Iterable[tuple[str, str]], otherwise: str | None = None, of: str = "") -> str:
    if not (chosen := "".join(f" WHEN {test} THEN {value}" for test, value in branches)):
        return otherwise or "NULL"
    return f"CASE{of and ' '}{of}{chosen}{f' ELSE {otherwise}' if otherwise else ''} END"


def piecewise(
    x: str,
    columns: Callable[[np.ndarray], np.ndarray],
    knots: np.ndarray,
    degree: int,
    straight: bool = False,
) -> Callable[[np.ndarray], str]:
    """For any weights, the sum of some `columns` of `x` that are polynomials between the knots.

    Past the ends they continue, or are `straight`. Each piece is interpolated at Chebyshev points.
    """
    width = knots[-1] - knots[0]
    edges = np.array([knots[0] - width, *knots, knots[-1] + width]) if straight else knots
    pieces = []
    for place, (low, high) in enumerate(pairwise(edges)):
        middle, half = (high + low) / 2, (high - low) / 2
        size = 2 if straight and place in (0, len(edges) - 2) else degree + 1
        points = middle + half * np.polynomial.chebyshev.chebpts1(size)
        powers = np.linalg.solve(np.vander((points - middle) / half), columns(points))
        pieces.append((f"(({x} - {number(middle)}) / {number(half)})", powers))

    def weighted(weights: np.ndarray) -> str:
        *inner, last = (
            reduce(lambda sum_, next_: f"({sum_} * {t} + {next_})", map(number, powers @ weights))
            for t, powers in pieces
        )
        return case(zip((f"{x} < {number(edge)}" for edge in edges[1:-1]), inner, strict=True), last)

    return weighted
