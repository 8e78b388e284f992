"""Functions of text. They work on each level once, rather than on each row."""

from collections.abc import Callable

import numpy as np

from bigreg.expressions.calls import function
from bigreg.expressions.factors import as_factor, cross
from bigreg.expressions.levels import level_label
from bigreg.expressions.vectors import Misuse, Vector, logical, recode


@function("as.character")
def as_text(x: Vector) -> Vector:
    return _map_text(x, str)


def _map_text(x: Vector, change: Callable[[str], str]) -> Vector:
    coded = as_factor(x)
    return recode(Vector(coded.data, "text", x.fixed), [change(level_label(v)) for v in coded.levels])


@function("paste")
def paste(x: Vector, *others: Vector, sep: str = " ") -> Vector:
    """Unlike R's, it leaves a row missing if any part is."""
    return as_text(cross([x, *others], sep, first_varies_fastest=False))


@function("paste0")
def paste0(x: Vector, *others: Vector) -> Vector:
    return paste(x, *others, sep="")


@function("tolower")
def tolower(x: Vector) -> Vector:
    return _map_text(x, str.lower)


@function("toupper")
def toupper(x: Vector) -> Vector:
    return _map_text(x, str.upper)


@function("trimws")
def trimws(x: Vector) -> Vector:
    return _map_text(x, lambda text: text.strip(" \t\r\n"))


@function("substr", "substring")
def substr(x: Vector, start: int, stop: int = 1_000_000) -> Vector:
    return _map_text(x, lambda text: text[max(start, 1) - 1 : max(stop, 0)])


@function("nchar")
def nchar(x: Vector) -> Vector:
    text = as_text(x)
    return Vector(text.lookup([len(str(level)) for level in text.levels], np.nan), fixed=x.fixed, whole=True)


@function("startsWith")
def starts_with(x: Vector, prefix: str) -> Vector:
    text = as_text(x)
    found = text.lookup([str(level).startswith(prefix) for level in text.levels], False)
    return logical(found, text.missing(), x.fixed)


@function("grepl")
def grepl(pattern: str, x: Vector, ignore_case: bool = False, *, fixed: bool = False) -> Vector:
    """Whether text matches a pattern, in linear time. As in R, missing text does not."""
    import polars as pl

    text = as_text(x)
    regex = ("(?i)" if ignore_case and not fixed else "") + pattern
    try:
        # The extra string has the pattern checked even when there are no rows.
        found = pl.Series([*text.levels, ""]).str.contains(regex, literal=fixed).to_list()[:-1]
    except (pl.exceptions.ComputeError, UnicodeError):
        raise Misuse(f"{pattern!r} is not a regular expression; fixed = TRUE matches it as it is.") from None
    return logical(text.lookup(found, False), fixed=x.fixed)
