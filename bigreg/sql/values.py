"""The values of expressions as SQL, and the tests and look-ups of their levels."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigreg.expressions.dates import as_same_time
from bigreg.expressions.levels import level_label
from bigreg.expressions.vectors import Vector, constants, items
from bigreg.sql.dialects import Dialect, Inexpressible, case, number, total

Weighted = Callable[[np.ndarray], str]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sql(Vector):
    """A vector of no rows, or of constants, with the SQL that computes it. NULL is missing."""

    dialect: Dialect
    # A double, a condition or text; for a factor, the values that it crosses; for a matrix, its product.
    code: "str | tuple[Sql, ...] | Weighted"
    stored: str = ""  # A bare column of numbers in its own type, which may hold longer integers.
    epsilon: float = 0.0  # Within which two numbers are equal.

    @property
    def parts(self) -> tuple["Sql", ...]:
        return self.code if isinstance(self.code, tuple) else (self,)

    @property
    def sql(self) -> str:
        if len(self.parts) > 1 or not isinstance(code := self.parts[0].code, str):
            raise Inexpressible(f"a function of {self.text}")
        return code

    @property
    def double(self) -> str:
        logical = self.kind == "logical"
        return f"CAST(CAST({self.sql} AS INTEGER) AS DOUBLE PRECISION)" if logical else self.sql

    @property
    def truth(self) -> str:
        return self.sql if self.kind == "logical" else f"({self.sql} <> 0)"

    @property
    def label(self) -> str:
        """As text."""
        match self.parts[0]:
            case part if part.fixed:
                return "NULL" if (value := items(part)[0]) is None else self.dialect.text(level_label(value))
            case Sql(kind="text"):
                return self.sql
            case Sql(kind="logical"):
                return case([("TRUE", "'TRUE'"), ("FALSE", "'FALSE'")], of=self.sql)
            case Sql(kind="number", whole=True) as part:
                return f"CAST(CAST({part.stored or self.sql} AS BIGINT) AS TEXT)"
        raise Inexpressible(f"{self.text} as text")

    def weighted(self, weights: np.ndarray) -> str:
        """The sum of its columns times `weights`."""
        return self.code(weights) if callable(self.code) else f"{number(weights[0])} * {self.double}"

    def column(self, place: int) -> str:
        return self.code(np.eye(len(self.suffixes))[place]) if callable(self.code) else self.double

    def equals(self, level: Any) -> str:
        """The condition that it has a level, which may be given by its label."""
        if isinstance(self.code, tuple):
            if len(self.code) > 1 and not isinstance(level, tuple):
                raise Inexpressible(f"the labels of {self.text}")
            return has_levels(self.code, level if len(self.code) > 1 else [level])
        if self.kind == "text":  # A database may hold accents apart from their letters.
            spellings = dict.fromkeys([label := level_label(level), unicodedata.normalize("NFD", label)])
            return f"({self.sql} IN ({', '.join(map(self.dialect.text, spellings))}))"
        if self.kind == "logical":
            return self.sql if level in (True, "TRUE") else f"(NOT {self.sql})"
        if isinstance(level, str):
            try:
                level = int(level) if level.lstrip("-").isdecimal() else float(level)
            except ValueError:
                if self.kind == "number":
                    return f"({self.sql} <> {self.sql})"
                if re.search(r"\.\d{7}", level):
                    raise Inexpressible(f"the nanoseconds of {self.text}") from None
                level = as_same_time(self, constants([level]))[1].data[0]
        if level % 1 == 0:
            return f"({self.stored or self.sql} = {int(level)})"
        # Numbers that print alike are one level.
        reach = abs(level) * (2.3e-16 if self.kind == "time" else max(self.epsilon, 1e-15))
        return f"(abs({self.sql} - {number(level)}) <= {number(reach)})"


def has_levels(keys: Sequence[Sql], levels: Sequence[Any]) -> str:
    return total([key.equals(level) for key, level in zip(keys, levels, strict=False)], "AND")


def look_up(
    keys: Sequence[Sql], table: Iterable[tuple[Sequence[Any], str]], otherwise: str | None = None
) -> str:
    """The entry for the levels of some `keys`. Other levels get `otherwise`, and missing ones NULL."""
    tests = [(has_levels(keys, levels), value) for levels, value in table]
    present = " AND ".join(f"{part.sql} IS NOT NULL" for key in keys for part in key.parts)
    return case([*tests, (present, otherwise)] if otherwise else tests)
