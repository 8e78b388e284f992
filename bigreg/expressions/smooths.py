"""`s`: the bases of a `gam`'s smooth terms, with their penalties (Wood 2017, sections 5.3.1 and 5.3.2)."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from bigreg.errors import DataError, suggestion
from bigreg.expressions.basis import Basis, Request, recall
from bigreg.expressions.calls import Numbers, function
from bigreg.expressions.factors import as_factor
from bigreg.expressions.values import RANDOM
from bigreg.expressions.vectors import Misuse, Vector, count_below, numbers
from bigreg.formula import Constant, Expr
from bigreg.kernels.columns import checked_codes
from bigreg.kernels.piecewise import fill_cubics
from bigreg.kernels.route import is_compiled

MAX_KNOTS = 500
_KINDS = ("cr", "cc", "re")


@dataclass(frozen=True, eq=False)
class Spline:
    """A basis of cubic splines: natural ones, which are straight past the ends, or cyclic ones.

    The first column is constant. Each of the others is one at a knot and zero at the rest, so its
    coefficient is the rise to that knot from the middle one, which has no column. An end in its place would
    leave the others nearly collinear.
    """

    knots: np.ndarray
    cyclic: bool
    table: np.ndarray  # (columns, pieces, 4) Powers of the distance from a piece's knot. Two lie outside.
    penalty: np.ndarray  # Its square gives the integral of the squared second derivative. Of full row rank.

    def wrapped(self, x: np.ndarray) -> np.ndarray:
        """Values moved into the period, if there is one."""
        low, high = self.knots[[0, -1]]
        return np.where((x < low) | (x > high), low + (x - low) % (high - low), x) if self.cyclic else x

    def columns(self, x: np.ndarray) -> np.ndarray:
        """A row for each column."""
        x = self.wrapped(x)
        pieces = count_below(self.knots, x, inclusive=True)
        distances = x - np.append(self.knots[0], self.knots).take(pieces)
        columns = np.empty((len(self.table), len(x)))
        if is_compiled():
            fill_cubics(self.table, checked_codes(pieces, self.table.shape[1]), distances, columns)
            return columns
        for cubics, out in zip(self.table, columns, strict=True):
            a, b, c, d = cubics.T.take(pieces, axis=1)
            out[:] = ((d * distances + c) * distances + b) * distances + a
        return columns


@dataclass(frozen=True, eq=False)
class SplineVector(Vector):
    """The columns of a spline, which tell the estimator their penalty."""

    spline: Spline = field(kw_only=True)


@function("s")
def s(
    basis: Basis,
    x: Vector,
    *others: Vector,
    k: int | None = None,
    bs: str = "cr",
    by: Expr | None = None,
    knots: Numbers | None = None,
) -> Vector:
    """The columns of a smooth of `x`. The formula multiplies them by `by`, as in an interaction."""
    # The formula has taken out the x of s(g, x, bs = "re"), as it does a `by`.
    if len(others) > (paired := bs == "re" and len(others) == 1 and others[0].expr == Constant(())):
        raise Misuse("s() takes one variable; name its options, as in s(x, k = 20) or s(x, by = g).")
    if paired and not x.coded:
        raise Misuse(f'{x.text} is a number; put the factor first, as in s(factor(g), x, bs = "re").')
    if bs not in _KINDS:
        raise Misuse(f"s() has no basis {bs!r}{suggestion(bs, _KINDS)}")
    if bs == "re" and (k is not None or knots is not None):
        raise Misuse("A random effect has a coefficient for each level, and takes neither k nor knots.")
    if x.fixed or x.data.ndim > 1 or (x.coded and bs != "re"):
        hint = f'; for a random intercept write s({x.text}, bs = "re")' * x.coded
        raise Misuse(f"A smooth needs one column of numbers, and {x.text} is not{hint}.")
    if bs == "re":
        return replace(as_factor(x), contrast=RANDOM, ordered=False)
    spline, values = cubic_spline(_knots(basis, x, k, knots), bs == "cc"), numbers(x)
    columns = spline.columns(values)
    if (odd := np.isinf(values)).any():
        columns[:, odd] = values[odd]
    return SplineVector(columns.T, suffixes=tuple(f".{j + 1}" for j in range(len(columns))), spline=spline)


def _knots(basis: Basis, x: Vector, k: int | None, given: Numbers | None) -> Numbers:
    """The knots: those given, or `k` evenly spaced between two given ends, or else `k` quantiles."""
    count = k if k is not None else len(given) if given and len(given) > 2 else 10
    if not 3 <= count <= MAX_KNOTS:
        raise Misuse(f"A smooth takes from 3 to {MAX_KNOTS} knots, not {count:,}.")
    if given is not None:
        if len(given) not in (2, count) or len(set(given)) < len(given) or not np.isfinite(given).all():
            raise Misuse(f"The knots must be {count} different, finite numbers, or just the two ends.")
        return tuple(sorted(given) if len(given) == count else np.linspace(min(given), max(given), count))
    found: Numbers = recall(basis, Request("knots", x.text, tuple(np.linspace(0, 1, count).tolist())))[0]
    if not np.isfinite(found).all():
        raise DataError(f"{x.text} has an infinite value; make it missing with ifelse(), or give knots=.")
    if len(found) < count:
        remedy = f"give k = {len(found)} or less, or use" if len(found) > 2 else "in place of a smooth, use"
        raise DataError(
            f"{x.text} has only {len(found)} distinct value{'s' * (len(found) > 1)}, too few for a smooth "
            f"with k = {count} knots; {remedy} {x.text} or factor({x.text}) as a term."
        )
    return tuple(found)


@lru_cache(maxsize=64)
def cubic_spline(knots: Numbers, cyclic: bool) -> Spline:
    """The values at the knots fix the second derivatives there, and the two fix each piece."""
    size, h = len(knots) - cyclic, np.diff(knots)[:, None]
    # Each piece's ends, among the knots. A cycle's last knot is its first.
    left, right = (np.eye(size)[(np.arange(len(h)) + end) % size] for end in (0, 1))
    rises = (right - left) / h
    bends = (left - right).T @ rises
    overlaps = (left.T @ (h * (2 * left + right)) + right.T @ (h * (left + 2 * right))) / 6
    free, curvatures = slice(None) if cyclic else slice(1, -1), np.zeros((size, size))
    curvatures[free] = np.linalg.solve(overlaps[free, free], bends[free])

    before, after, flat = left @ curvatures, right @ curvatures, np.zeros(size)
    slopes = rises - h * (2 * before + after) / 6
    last_slope = (rises + h * (before + 2 * after) / 6)[-1]
    inside = np.stack([left, slopes, before / 2, (after - before) / (6 * h)], axis=1)
    pieces = np.array([[left[0], slopes[0], flat, flat], *inside, [right[-1], last_slope, flat, flat]])
    order = [size // 2, *np.delete(np.arange(size), size // 2)]
    table = np.ascontiguousarray(pieces.transpose(2, 0, 1)[order])
    table[0] = 1, 0, 0, 0
    root = np.linalg.cholesky(overlaps[free, free]).T @ curvatures[free]
    return Spline(
        np.array(knots), cyclic, table, np.pad(np.linalg.qr(root[:, order[1:]], mode="r"), ((0, 0), (1, 0)))
    )
