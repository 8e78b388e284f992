"""Solve many small least-squares problems of one shape, by the rules of `solve`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.linalg.solve import Solution, Tolerance
from bigreg.linalg.stacked import triangles
from bigreg.linalg.triangular import column_norms


@dataclass(frozen=True, eq=False)
class Solutions:
    """The solutions of problems that keep the same columns, which lie along the first axis."""

    kept: np.ndarray
    inverse: np.ndarray
    effects: np.ndarray
    estimates: np.ndarray
    rss: np.ndarray

    @classmethod
    def of_one(cls, one: Solution) -> Self:
        return cls(one.kept, one.inverse[None], one.effects[None], one.estimates[None], np.array([one.rss]))


def solve_each(
    factors: np.ndarray, tolerance: Tolerance, max_rank: np.ndarray
) -> Iterator[tuple[np.ndarray, Solutions]]:
    """Solve from square triangles of [X y]. Each argument has a first axis for the problems.

    It gives some problems at a time, with their solutions.
    """
    limits = np.maximum(tolerance.rounding, tolerance.floor)
    waiting = [(np.arange(len(factors)), np.arange(limits.shape[1]), factors)]
    while waiting:
        problems, kept, reduced = waiting.pop()
        rank, chosen = len(kept), np.ix_(problems, kept)
        r = reduced[:, :rank, :rank]
        with np.errstate(all="ignore"):  # Only the columns before the first that is lost matter.
            inverse = _solve_upper(r, np.broadcast_to(np.eye(rank), r.shape), triangular=True)
            lost = ~(np.einsum("pi,pij->pj", tolerance.rounding[chosen], abs(inverse)) < 1)
        lost |= abs(r.diagonal(axis1=1, axis2=2)) <= limits[chosen]
        lost |= np.arange(rank) >= max_rank[problems, None]
        first = np.column_stack([lost, np.ones(len(problems), bool)]).argmax(axis=1)
        for column in np.unique(first).tolist():
            some = first == column
            if column < rank:
                without = triangles(np.delete(reduced[some], column, axis=2))
                waiting.append((problems[some], np.delete(kept, column), without))
                continue
            effects = reduced[some, :rank, rank:]
            rss = np.where(max_rank[problems[some]] == rank, 0, reduced[some, rank, rank] ** 2)
            estimates = _solve_upper(r[some], effects)[..., 0]
            yield problems[some], Solutions(kept, inverse[some], effects[..., 0], estimates, rss)


def stacked_norms(matrices: np.ndarray) -> np.ndarray:
    """The norms of each matrix's columns."""
    count, rows, columns = matrices.shape
    return column_norms(matrices.transpose(1, 0, 2).reshape(rows, count * columns)).reshape(count, columns)


def _solve_upper(r: np.ndarray, right: np.ndarray, triangular: bool = False) -> np.ndarray:
    """Back substitution. If `right` is triangular, a zero pivot spoils only its own and later columns."""
    result = np.zeros(right.shape)
    for row in reversed(range(r.shape[1])):
        columns = slice(row if triangular else 0, None)
        known = (r[:, row, None, row + 1 :] @ result[:, row + 1 :, columns])[:, 0]
        result[:, row, columns] = (right[:, row, columns] - known) / r[:, row, row, None]
    return result
