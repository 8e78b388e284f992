"""Functions that make factors, reorder their levels, or turn them into numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from bigreg.errors import DataError, suggestion
from bigreg.expressions.arrow import encode_numbers
from bigreg.expressions.basis import Basis, Request, recall
from bigreg.expressions.calls import Items, function
from bigreg.expressions.canonical import composed
from bigreg.expressions.dates import time_labels
from bigreg.expressions.levels import Order, level_label, positions
from bigreg.expressions.values import CONTRASTS, Level
from bigreg.expressions.vectors import Misuse, Vector, all_fixed, numbers, recode
from bigreg.formula import Call, Constant, Expr, Name, deparse


@function("as.factor")
def as_factor(x: Vector) -> Vector:
    if x.kind in ("date", "time"):
        return replace(time_labels(x), kind="factor", expr=x.expr)
    return replace(x if x.coded else encode_numbers(x), kind="factor", expr=x.expr)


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
    return _declare(coded, levels, levels if labels is None else checked_labels(labels, len(levels)))


def checked_labels(labels: Items, count: int) -> list[Level]:
    if len(labels) != count or None in labels:
        raise Misuse(f"There are {count} levels, so labels must be {count} values, none of them NA.")
    return [level_label(label) for label in labels]


@function("ordered", "as.ordered")
def ordered(basis: Basis, x: Vector, levels: Items | None = None, labels: Items | None = None) -> Vector:
    return factor(basis, x, levels, labels, ordered=True)


@function("droplevels")
def droplevels(basis: Basis, x: Vector) -> Vector:
    return factor(basis, x)


@function("lump")
def lump(basis: Basis, x: Vector, *, min: float | None = None, n: int | None = None) -> Vector:
    """Pool the levels with fewer than `min` rows, or all but the `n` commonest and their ties.

    Levels that are new when predicting join them, in the last level "Other".
    """
    coded, given = as_factor(x), [value for value in (min, n) if value is not None]
    if len(given) != 1 or not given[0] >= 1:
        raise Misuse(
            "lump() needs either min or n, of 1 or more, as in lump(g, min = 100) or lump(g, n = 20)."
        )
    (common,) = recall(basis, Request("common", x.text, (min, n)))
    kept = [level for level in common if level != "Other"]
    levels = ["Other" if place < 0 else kept[place] for place in positions(coded.levels, kept)]
    order = Order((*kept, "Other"), complete=True)
    return replace(recode(coded, levels), order=order, dropped=True, reference=None)


@function("relevel")
def relevel(basis: Basis, x: Vector, ref: Items) -> Vector:
    """A factor or text with the level `ref` first: a level in quotes or, as in R, its position."""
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
        case Call("Treatment", (Constant(str() | float() | int() as reference),), (None | "reference",)):
            return replace(_put_first(coded, composed(reference)), contrast="treatment")
        case Name(name) | Constant(str(name)) | Call(name, ()):
            if (contrast := name.removeprefix("contr.").lower()) in CONTRASTS:
                return replace(coded, contrast=contrast)
    raise Misuse(f"{deparse(contr)} is not a contrast; C() takes {', '.join(CONTRASTS)}.")


@function("i")
def indicators(
    basis: Basis,
    factor_var: Vector,
    var: Expr | None = None,
    ref: Items | None = None,
    *,
    ref2: Items | None = None,
) -> Vector:
    """fixest's `i`: a factor whose references are one, first level. The formula multiplies it by `var`."""
    coded = replace(as_factor(factor_var), ordered=False, contrast="treatment")
    if ref is None or (len(ref) == 1 and ref[0] is True and factor_var.kind != "logical"):
        return coded
    if not ref or None in ref:
        raise Misuse("The ref of i() must be one or more of the factor's values.")
    if len(ref) > 1:
        places = positions(ref, known := all_levels(basis, coded))
        if -1 in places:
            missing = level_label(ref[places.index(-1)])
            raise Misuse(
                f"{missing!r} is not a level of {coded.text}{suggestion(missing, map(level_label, known))}"
            )
        merged = zip(coded.levels, positions(coded.levels, ref), strict=True)
        coded = recode(coded, [level if place < 0 else known[places[0]] for level, place in merged])
    return _put_first(coded, ref[0])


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


@function("as.numeric", "as.double", "float")
def as_numeric(basis: Basis, x: Vector) -> Vector:
    """A factor gives the positions of its levels, and text the numbers that it spells, as in R."""
    if x.kind == "text":
        return Vector(x.lookup([_spelt_number(str(level)) for level in x.levels], np.nan), fixed=x.fixed)
    if x.kind != "factor":
        return Vector(numbers(x), fixed=x.fixed, exact=x.exact)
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
    if x.exact is not None and x.exact.dtype != object:
        return replace(x, whole=True)
    values = as_numeric(basis, x).data
    return Vector(np.where(np.isfinite(values), np.trunc(values), np.nan), fixed=x.fixed, whole=True)
