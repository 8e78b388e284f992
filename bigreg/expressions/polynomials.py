"""`poly`: raw powers, and the polynomials that are orthonormal over all rows of a column.

Those polynomials depend on the column only through its moments up to twice the degree. Moments lose
their digits quickly, but a Gauss quadrature rule of degree + 1 points has the same ones and keeps
them. So rows are boiled down to such a rule, and two rules merge by boiling down their points.
"""

from dataclasses import dataclass
from itertools import product
from math import comb
from typing import NamedTuple, Self

import numpy as np

from bigreg.expressions.basis import Basis, Request, recall
from bigreg.expressions.calls import check_width, function
from bigreg.expressions.vectors import Misuse, Vector, matrix, numbers

MAX_DEGREE = 100
_CHUNK = 32_768  # Rows: few enough for the processor's cache, and enough that threads seldom wait.


class Recurrence(NamedTuple):
    """With t = x - origin, p[0] = 1/√rows and b[k]·p[k+1] = (t - a[k])·p[k] - b[k-1]·p[k-1]."""

    origin: float
    rows: float
    a: tuple[float, ...]
    b: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Quadrature:
    """At most `size` weighted points, at `origin + nodes`, that stand for any number of values.

    While there are no more distinct values than that, they are the points, and `origin` is zero.
    """

    size: int
    origin: float
    nodes: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, size: int) -> Self:
        rule = cls(size, 0.0, np.zeros(0), np.zeros(0))
        for first in range(0, len(values), _CHUNK):
            chunk = values[first : first + _CHUNK]
            if len(np.unique(chunk[: 4 * size])) > size:
                part = cls(size, 0.0, chunk, np.ones(len(chunk)))
            else:
                part = cls(size, 0.0, *np.unique(chunk, return_counts=True))
            rule = rule.merge(part._reduced())
        return rule

    def merge(self, other: Self) -> Self:
        origin = self.origin or other.origin
        shifted = np.concatenate([rule.nodes + (rule.origin - origin) for rule in (self, other)])
        nodes, place = np.unique(shifted, return_inverse=True)
        weights = np.bincount(place, np.concatenate([self.weights, other.weights]))
        return type(self)(self.size, origin, nodes, weights)._reduced()

    def recurrence(self) -> Recurrence:
        """The recurrence up to degree `size - 1`. There must be `size` points."""
        origin, a, b = self._lanczos()
        return Recurrence(origin, float(round(self.weights.sum())), tuple(a[:-1].tolist()), tuple(b.tolist()))

    def _reduced(self) -> Self:
        if len(self.nodes) <= self.size:
            return self
        origin, a, b = self._lanczos()
        nodes, vectors = np.linalg.eigh(np.diag(a) + np.diag(b, -1))
        return type(self)(self.size, origin, nodes, self.weights.sum() * vectors[0] ** 2)

    def _lanczos(self) -> tuple[float, np.ndarray, np.ndarray]:
        """A centre, and the diagonals of the Jacobi matrix about it."""
        shares = self.weights / self.weights.sum()
        origin = float(self.origin + shares @ self.nodes)
        t = self.nodes + (self.origin - origin)
        scale = np.abs(t).max()
        t /= scale
        q = np.empty((self.size, len(t)))
        q[0] = np.sqrt(shares)
        a, b = np.zeros(self.size), np.zeros(self.size - 1)
        # The three-term recurrence alone is quick, but loses orthogonality as soon as it resolves an outlier.
        for corrections in (0, 2):
            for k in range(self.size - 1):
                v = np.multiply(t, q[k], out=q[k + 1])
                a[k] = np.dot(v, q[k])
                v -= np.dot([b[k - 1], a[k]], q[k - 1 : k + 1]) if k else a[0] * q[0]
                for _ in range(corrections):
                    v -= np.dot(np.dot(q[: k + 1], v), q[: k + 1])
                b[k] = np.sqrt(np.dot(v, v))
                v /= b[k] or 1
            if np.abs(np.dot(q, q.T) - np.eye(self.size)).max() < 1e-14:
                break
        a[-1] = np.dot(t * q[-1], q[-1])
        return origin, a * scale, b * scale


@function("poly", "polym")
def poly(basis: Basis, x: Vector, *others: Vector, degree: int = 1, raw: bool = False) -> Vector:
    """R's `poly`: one further constant is the degree, and further columns give all their products."""
    if len(others) == 1 and others[0].fixed:
        given, others = numbers(others[0]), ()
        if len(given) != 1 or not given[0].is_integer():
            raise Misuse("The degree of poly() must be one whole number.")
        degree = int(given[0])
    if not 1 <= degree <= MAX_DEGREE:
        raise Misuse(f"The degree of poly() must be from 1 to {MAX_DEGREE}.")
    variables = (x, *others)
    if any(variable.fixed for variable in variables):
        raise Misuse("poly() takes columns and a degree; name its other arguments, as in raw = TRUE.")
    check_width(comb(degree + len(variables), degree) - 1)
    values = [numbers(variable) for variable in variables]
    if raw:
        bases = [np.array([column**power for power in range(1, degree + 1)]) for column in values]
    else:
        rules = recall(basis, *(Request("polynomials", variable.text, (degree,)) for variable in variables))
        bases = [_orthonormal(column, Recurrence(*rule)) for column, rule in zip(values, rules, strict=True)]
    if not others:
        return matrix(bases[0])
    powers: list[tuple[int, ...]] = [()]
    for _ in variables:
        powers = [(*rest, k) for k, rest in product(range(degree + 1), powers) if sum(rest) + k <= degree]
    columns = [np.prod([b[k - 1] for b, k in zip(bases, ks, strict=True) if k], axis=0) for ks in powers[1:]]
    return matrix(np.array(columns), [".".join(map(str, ks)) for ks in powers[1:]])


def _orthonormal(x: np.ndarray, rule: Recurrence) -> np.ndarray:
    columns = np.empty((len(rule.a), len(x)))
    for first in range(0, len(x), _CHUNK):
        t = x[first : first + _CHUNK] - rule.origin
        previous, current = 0.0, rule.rows**-0.5
        for column, a, b, b_before in zip(columns, rule.a, rule.b, (0.0, *rule.b), strict=False):
            following = np.subtract(t, a, out=column[first : first + _CHUNK])
            following *= current
            following -= b_before * previous
            following /= b
            previous, current = current, following
    columns[:, np.isinf(x)] = np.inf  # Not NaN, which would pass for a missing value.
    return columns
