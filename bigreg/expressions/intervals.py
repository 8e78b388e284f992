"""`cut`: numbers become a factor of intervals."""

from itertools import pairwise

import numpy as np

from bigreg.expressions.aggregates import moments
from bigreg.expressions.basis import Basis
from bigreg.expressions.calls import Items, Numbers, check_width, function
from bigreg.expressions.factors import checked_labels
from bigreg.expressions.levels import Order
from bigreg.expressions.values import Level
from bigreg.expressions.vectors import Misuse, Vector, count_below, numbers, recode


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
    edges = breaks_of(basis, x, breaks)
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
        names = checked_labels(labels, len(edges) - 1)
    order = Order(tuple(dict.fromkeys(names)), complete=True)
    return recode(Vector(codes, "factor", x.fixed, order=order, ordered=ordered_result), names)


def breaks_of(basis: Basis, x: Vector, breaks: Numbers) -> np.ndarray:
    """The sorted breaks. One number asks for equal intervals over the range, widened by a thousandth."""
    if len(breaks) != 1:
        return np.sort(breaks)
    if (count := breaks[0]) < 2:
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
