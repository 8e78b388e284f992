"""`bs` and `ns`: the B-spline and natural cubic spline bases of R's splines package."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from bigreg.errors import DataError
from bigreg.expressions.aggregates import moments
from bigreg.expressions.basis import Basis, Request, recall
from bigreg.expressions.calls import Numbers, check_width, function
from bigreg.expressions.vectors import Misuse, Vector, count_below, matrix, numbers
from bigreg.formula import Call, Constant, Group, Operation

MAX_DEGREE = 25
_CHUNK = 32_768  # Rows: few enough for the processor's cache, and enough that threads seldom wait.


@function("bs")
def bs(
    basis: Basis,
    x: Vector,
    df: int | None = None,
    knots: Numbers | None = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Numbers | None = None,
) -> Vector:
    """R's `bs`. Past the boundary knots, the outermost polynomial pieces continue."""
    if not 1 <= degree <= MAX_DEGREE:
        raise Misuse(f"The degree of bs() must be from 1 to {MAX_DEGREE}.")
    inner, ends = knots_of(
        basis, x, knots, boundary_knots, 0 if df is None else df - degree - intercept, False
    )
    values = numbers(x)
    columns = _b_splines(values, np.sort([*inner, *ends * (degree + 1)]), ends, degree)
    return _finish(columns if intercept else columns[1:], values)


@function("ns")
def ns(
    basis: Basis,
    x: Vector,
    df: int | None = None,
    knots: Numbers | None = None,
    intercept: bool = False,
    boundary_knots: Numbers | None = None,
) -> Vector:
    """Cubic B-splines, combined so that they have no curvature at the boundary and are straight past it."""
    inner, ends = knots_of(basis, x, knots, boundary_knots, 0 if df is None else df - 1 - intercept, True)
    values, first = numbers(x), 0 if intercept else 1
    all_knots, slopes, combinations = _natural(tuple(inner), tuple(ends), first)
    inside = np.clip(values, ends[0], ends[1])
    columns = np.empty((len(combinations), len(values)))
    for start in range(0, len(values), _CHUNK):
        rows = slice(start, start + _CHUNK)
        np.matmul(combinations, _b_splines(inside[rows], all_knots, ends, 3)[first:], out=columns[:, rows])
    for slope, beyond in zip((combinations @ slopes).T, (values < ends[0], values > ends[1]), strict=True):
        past = np.flatnonzero(beyond)
        columns[:, past] += np.outer(slope, values[past] - inside[past])
    return _finish(columns, values)


@lru_cache(maxsize=64)
def _natural(inner: Numbers, ends: Numbers, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All the knots of `ns`, its B-splines' slopes at the boundary, and the combinations that it takes."""
    knots = np.sort([*inner, *ends * 4])
    slopes, curvatures = (_derivatives(knots, ends, 3, order)[first:] for order in (1, 2))
    # R's basis is the last columns of Householder's Q. A zero pivot must count as positive, so not be -0.
    return knots, slopes, np.linalg.qr(curvatures + 0.0, mode="complete").Q[:, 2:].T


def knots_of(
    basis: Basis, x: Vector, inner: Numbers | None, ends: Numbers | None, count: int, natural: bool
) -> tuple[Numbers, Numbers]:
    """The interior and boundary knots: those given, or else `count` quantiles and the range."""
    check_width(count)
    if x.fixed or x.expr is None or x.textual or x.data.ndim > 1:
        raise Misuse(f"A spline needs one column of numbers, and {x.text} is not.")
    if ends is not None:
        ends = _checked_ends(x, tuple(sorted(ends)))
    if inner is None and count > 0:
        probabilities = tuple(np.linspace(0, 1, count + 2).tolist())
        inward = partial(_moved_inside, x.text, natural, ends)
        if ends is None:
            low, *found, high = recall(basis, Request("quantiles", x.text, probabilities, inward))[0]
            inner, ends = tuple(found), (low, high)
        else:
            tests = [
                Operation((op,), (Group(x.expr), Constant(end)))
                for op, end in zip((">=", "<="), ends, strict=True)
            ]
            within = Call("ifelse", (Operation(("&",), tuple(tests)), x.expr, Constant(None)), (None,) * 3)
            inner = recall(
                basis, Request("quantiles", replace(x, expr=within).text, probabilities[1:-1], inward)
            )[0]
    if not np.isfinite(inner or ()).all():
        raise Misuse(f"The knots of a spline must be finite; look for infinite values in {x.text}.")
    return inner or (), _checked_ends(x, ends or moments(basis, x, "min", "max"))


def _moved_inside(text: str, natural: bool, ends: Numbers | None, quantiles: Numbers) -> Numbers:
    """Quantiles as knots: one that is on the boundary moves an eighth of the way to the next, as in R 4.5.

    Without `ends`, the first and the last are the boundary. This is done when they are learned, so a saved
    model keeps the knots that it was fitted with.
    """
    knots = np.array(quantiles)
    inner = knots if ends else knots[1:-1]
    low, high = ends or (knots[0], knots[-1])
    for end in (low, high) if low < high else ():
        if len(others := inner[inner != end]):
            inner[inner == end] += (others[abs(others - end).argmin()] - end) / 8
        elif natural:
            raise DataError(
                f"So many values of {text} are {end:g} that all the knots of ns() fall on that boundary; "
                "give knots=, or a larger df."
            )
    return tuple(knots.tolist())


def _checked_ends(x: Vector, ends: Numbers) -> Numbers:
    if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        raise Misuse(
            f"A spline of {x.text} needs two different, finite boundary knots, not "
            f"{' and '.join(f'{end:g}' for end in ends) or 'none'}; unless given, they are its range."
        )
    return ends


def _b_splines(x: np.ndarray, knots: np.ndarray, ends: Numbers, degree: int) -> np.ndarray:
    """A row for each B-spline, by de Boor's recurrence, whose zeros are exact."""
    columns = np.zeros((len(knots) - degree - 1, len(x)))
    # Each piece is named by the last of the knots at its left end.
    pieces = np.flatnonzero((knots[:-1] < knots[1:]) & (knots[:-1] >= ends[0]) & (knots[1:] <= ends[1]))
    before, after = np.split(knots[pieces + np.arange(1 - degree, degree + 1)[:, None]], 2)
    for first in range(0, len(x), _CHUNK):
        chunk = x[first : first + _CHUNK]
        which = count_below(knots[pieces[1:]], chunk, inclusive=True)
        left, right = before.take(which, axis=1, mode="clip"), after.take(which, axis=1, mode="clip")
        np.subtract(chunk, left, out=left)
        right -= chunk
        values = np.ones((degree + 1, len(chunk)))
        for order in range(1, degree + 1):
            shares = right[:order] + left[-order:]
            np.divide(values[:order], shares, out=shares)
            np.multiply(shares, right[:order], out=values[:order])
            shares *= left[-order:]
            values[1:order] += shares[:-1]
            values[order] = shares[-1]
        places = ((pieces - degree) * len(x)).take(which) + np.arange(first, first + len(chunk))
        for step, value in enumerate(values):
            columns.reshape(-1)[step * len(x) :][places] = value
    return columns


def _derivatives(knots: np.ndarray, ends: Numbers, degree: int, order: int) -> np.ndarray:
    """A derivative of each B-spline at the two boundary knots, from the inside."""
    if order == 0:
        return _b_splines(np.array(ends), knots, ends, degree)
    spans = (knots[degree:] - knots[:-degree])[:, None]
    lower = np.where(spans > 0, _derivatives(knots, ends, degree - 1, order - 1) / spans, 0)
    return degree * (lower[:-1] - lower[1:])


def _finish(columns: np.ndarray, x: np.ndarray) -> Vector:
    if (odd := ~np.isfinite(x)).any():
        columns[:, odd] = x[odd]
    return matrix(columns)
