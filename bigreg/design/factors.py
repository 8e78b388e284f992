"""Functions that make factors, reorder their levels, or turn them into numbers and text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import cast

import numpy as np

from bigreg.design.arrow import encode_numbers
from bigreg.design.basis import Basis, Request, recall
from bigreg.design.calls import Items, Numbers, check_width, function
from bigreg.design.dates import format_time
from bigreg.design.levels import Order, level_label, positions
from bigreg.design.summaries import moments
from bigreg.design.values import Level
from bigreg.design.vectors import Misuse, Vector, all_fixed, count_below, logical, numbers, recode
from bigreg.errors import DataError, suggestion
from bigreg.formula import Call, Constant, Expr, Name, deparse

_CONTRASTS = ("treatment", "sum", "helmert", "poly")


def as_factor(x: Vector) -> Vector:
    if x.kind in ("date", "time"):
        return replace(format_time(x), kind="factor", expr=x.expr)
    return replace(x if x.coded else encode_numbers(x), kind="factor", expr=x.expr)


@function("as.character")
def as_text(x: Vector) -> Vector:
    return _map_text(x, str)


def _map_text(x: Vector, change: Callable[[str], str]) -> Vector:
    coded = as_factor(x)
    return recode(Vector(coded.data, "text", x.fixed), [change(level_label(v)) for v in coded.levels])


def all_levels(basis: Basis, x: Vector) -> tuple[Level, ...]:
    """Every level in order. Unless they are declared, that takes a pass."""
    if x.order.complete and not x.dropped:
        return x.order.leading
    if x.fixed:
        return tuple(x.order.sort(x.levels))
    return recall(basis, Request("levels", x.text))[0]


def _declare(x: Vector, levels: Sequence[Level], labels: Sequence[Level]) -> Vector:
    """Rename `levels` as `labels`, in that order. Any other level becomes missing."""
    renamed = recode(x, [None if place < 0 else labels[place] for place in positions(x.levels, levels)])
    return replace(
        renamed, order=Order(tuple(dict.fromkeys(labels)), complete=True), dropped=False, reference=None
    )


@function("factor")
def factor(
    basis: Basis,
    x: Vector,
    levels: Items | None = None,
    labels: Items | None = None,
    exclude: Items = [None],  # noqa: B006
    ordered: bool | None = None,
) -> Vector:
    coded = as_factor(x)
    ordered = coded.ordered if ordered is None else ordered
    coded = replace(coded, dropped=True, ordered=ordered, contrast=None)
    if not exclude:
        raise Misuse("NA cannot be kept as a level; use ifelse(is.na(x), 'missing', x).")
    excluded = [item for item in exclude if item is not None]
    if levels is not None:
        levels = [level for level in levels if level is not None]
        if len(set(levels)) < len(levels):
            raise Misuse("The levels of a factor must differ from one another.")
    elif labels is not None:
        levels = list(all_levels(basis, coded))
    if levels is None and not excluded:
        return coded
    if levels is None:
        places = positions(coded.levels, excluded)
        return recode(coded, [v if k < 0 else None for v, k in zip(coded.levels, places, strict=True)])
    levels = [v for v, k in zip(levels, positions(levels, excluded), strict=True) if k < 0]
    if labels and labels[0] is not None and len(labels) == 1 < len(levels):
        labels = [f"{level_label(labels[0])}{number + 1}" for number in range(len(levels))]
    return _declare(coded, levels, levels if labels is None else _labels(labels, len(levels)))


def _labels(labels: Items, count: int) -> list[Level]:
    if len(labels) != count or None in labels:
        raise Misuse(f"There are {count} levels, so labels must be {count} values, none of them NA.")
    return [level_label(label) for label in labels]


@function("ordered", "as.ordered")
def ordered(basis: Basis, x: Vector, levels: Items | None = None, labels: Items | None = None) -> Vector:
    return factor(basis, x, levels, labels, ordered=True)


@function("as.factor")
def to_factor(x: Vector) -> Vector:
    return as_factor(x)


@function("droplevels")
def droplevels(basis: Basis, x: Vector) -> Vector:
    return factor(basis, x)


@function("relevel")
def relevel(basis: Basis, x: Vector, ref: Items) -> Vector:
    """`ref` is a level in quotes or, as in R, a level's position. Text is taken as a factor."""
    coded = as_factor(x)
    if coded.ordered:
        raise Misuse("relevel() cannot change the order of an ordered factor.")
    if len(ref) != 1 or ref[0] is None:
        raise Misuse("The ref of relevel() must be one level.")
    if isinstance(ref[0], str | bool):
        return _put_first(coded, ref[0])
    levels = all_levels(basis, coded)
    if ref[0] not in range(1, len(levels) + 1):
        raise Misuse(
            f"A number as ref is a position from 1 to {len(levels)}; "
            f'to name a level, put it in quotes: "{level_label(ref[0])}".'
        )
    return _put_first(coded, levels[int(ref[0]) - 1])


def _put_first(x: Vector, level: Level) -> Vector:
    leading = list(x.order.leading)
    if (place := positions([level], leading)[0]) >= 0:
        level = leading.pop(place)
    elif x.order.complete:
        label = level_label(level)
        raise Misuse(f"{label!r} is not a level of {x.text}{suggestion(label, map(level_label, leading))}")
    order = replace(x.order, leading=(level, *leading))
    return replace(x, order=order, reference=level if place < 0 else None)


@function("C")
def with_contrast(
    basis: Basis, x: Vector, contr: Expr | None = None, *, levels: Items | None = None
) -> Vector:
    """R's `C(x, sum)` and `C(x, "contr.sum")`, and patsy's `C(x, Sum)` and `C(x, Treatment("b"))`."""
    coded = as_factor(x) if levels is None else factor(basis, x, levels)
    match contr:
        case None:
            return coded
        case Call("Treatment", (Constant(str() | float() as reference),), (None | "reference",)):
            return replace(_put_first(coded, reference), contrast="treatment")
        case Name(name) | Constant(str(name)) | Call(name, ()):
            if (contrast := name.removeprefix("contr.").lower()) in _CONTRASTS:
                return replace(coded, contrast=contrast)
    raise Misuse(f"{deparse(contr)} is not a contrast; C() takes {', '.join(_CONTRASTS)}.")


@function("interaction")
def interaction(
    x: Vector, *others: Vector, drop: bool = False, sep: str = ".", lex_order: bool = False
) -> Vector:
    return cross([x, *others], sep, first_varies_fastest=not lex_order)


def cross(factors: Sequence[Vector], separator: str, first_varies_fastest: bool) -> Vector:
    """The factor of the combinations that occur."""
    fixed, parts = all_fixed(*factors), [as_factor(part) for part in factors]
    if len(parts) == 1:
        return parts[0]
    codes: np.ndarray = np.zeros(1, np.intp)
    combinations: list[tuple[Level, ...]] = [()]
    missing: np.ndarray = np.zeros(1, bool)
    for part in parts:
        levels = part.levels or ("",)
        missing = missing | part.missing()
        pairs = encode_numbers(Vector(codes * len(levels) + np.maximum(part.data, 0), whole=True))
        split = [divmod(pair, len(levels)) for pair in cast(tuple[int, ...], pairs.levels)]
        codes, combinations = pairs.data.astype(np.intp), [(*combinations[a], levels[b]) for a, b in split]
    ending = () if separator == "." else ((separator,),)
    return Vector(
        np.where(missing, -1, codes),
        "factor",
        fixed,
        levels=tuple((*combination, *ending) for combination in combinations),
        order=Order(parts=tuple(part.order for part in parts), first_varies_fastest=first_varies_fastest),
    )


@function("cut")
def cut(
    basis: Basis,
    x: Vector,
    breaks: Numbers,
    labels: Items | None = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = False,
) -> Vector:
    values = numbers(x)
    edges = _even_breaks(basis, x, breaks[0]) if len(breaks) == 1 else np.sort(breaks)
    if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise Misuse("The breaks of cut() must differ from one another; use fewer.")
    above = values >= edges[0] if include_lowest or not right else values > edges[0]
    below = values <= edges[-1] if include_lowest or right else values < edges[-1]
    codes = np.where(above & below, count_below(edges[1:-1], values, inclusive=not right), -1)
    if labels == [False] and labels[0] is False:
        return Vector(np.where(codes < 0, np.nan, codes + 1), fixed=x.fixed, whole=True)
    if labels is None:
        names = _interval_labels(edges, right, include_lowest, dig_lab)
    else:
        names = _labels(labels, len(edges) - 1)
    order = Order(tuple(dict.fromkeys(names)), complete=True)
    return recode(Vector(codes, "factor", x.fixed, order=order, ordered=ordered_result), names)


def _even_breaks(basis: Basis, x: Vector, count: float) -> np.ndarray:
    """Equal intervals over the range, with the outer breaks moved out by a thousandth of it."""
    if count < 2:
        raise Misuse("cut() needs at least 2 intervals.")
    check_width(count)
    low, high = moments(basis, x, "min", "max")
    margin = (high - low or abs(low) or 1) / 1000
    if low == high:
        return np.linspace(low - margin, high + margin, int(count) + 1)
    return np.array([low - margin, *np.linspace(low, high, int(count) + 1)[1:-1], high + margin])


def _interval_labels(edges: np.ndarray, right: bool, closed: bool, digits: int) -> list[Level]:
    """R's names, with as many digits as it takes to tell the breaks apart."""
    count, digits = len(edges) - 1, min(max(digits, 1), 50)
    for shown in range(digits, max(digits, 12) + 1):
        ends = [f"{edge + 0.0:.{shown}g}".replace("inf", "Inf") for edge in edges]
        if ends[0] == "-Inf" and ends[-1] == "Inf":  # R pads the infinities to one width.
            ends[-1] = " Inf"
        if len(set(ends)) == len(ends):
            opening = ["[" if not right or (closed and k == 0) else "(" for k in range(count)]
            closing = ["]" if right or (closed and k == count - 1) else ")" for k in range(count)]
            return [f"{opening[k]}{a},{b}{closing[k]}" for k, (a, b) in enumerate(pairwise(ends))]
    return [f"Range_{number + 1}" for number in range(count)]


@function("as.numeric", "as.double", "float")
def as_numeric(basis: Basis, x: Vector) -> Vector:
    """A factor gives the positions of its levels, and text the numbers that it spells, as in R."""
    if x.kind == "text":
        return Vector(x.lookup([_spelt_number(str(level)) for level in x.levels], np.nan), fixed=x.fixed)
    if x.kind != "factor":
        return Vector(numbers(x), fixed=x.fixed)
    values = x.lookup(np.array(positions(x.levels, all_levels(basis, x))) + 1, np.nan)
    if (unseen := values == 0).any():
        level = level_label(x.levels[x.data[unseen.argmax()]])
        raise DataError(f"{x.text} has the level {level!r}, which has no number as the fit did not see it.")
    return Vector(values, fixed=x.fixed)


def _spelt_number(text: str) -> float:
    try:
        return np.nan if "_" in text else float(text)
    except ValueError:
        return np.nan


@function("as.integer", "int")
def as_integer(basis: Basis, x: Vector) -> Vector:
    values = as_numeric(basis, x).data
    return Vector(np.where(np.isfinite(values), np.trunc(values), np.nan), fixed=x.fixed, whole=True)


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
    """As in R, missing text does not match. polars matches in linear time, whatever the pattern."""
    import polars as pl

    text = as_text(x)
    regex = ("(?i)" if ignore_case and not fixed else "") + pattern
    try:
        # The extra string has the pattern checked even when there are no rows.
        found = pl.Series([*text.levels, ""]).str.contains(regex, literal=fixed).to_list()[:-1]
    except (pl.exceptions.ComputeError, UnicodeError):
        raise Misuse(f"{pattern!r} is not a regular expression; fixed = TRUE matches it as it is.") from None
    return logical(text.lookup(found, False), fixed=x.fixed)
