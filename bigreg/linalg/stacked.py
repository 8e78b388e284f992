"""The grouped factors of many small problems, updated together by Householder reflections.

The problems lie along the last axis of every array, so that one numpy call serves them all.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.storage import record

_SLAB = 160_000  # Numbers worked on at once, so that they stay in cache.
_LONG = 4096  # Rows from which a problem is worth calls of its own.
_MOST_VECTORISED = 12  # With more columns, a LAPACK call for each problem is quicker.


@record("stacked factor")
@dataclass(frozen=True, eq=False)
class StackedFactor:
    """A `GroupedFactor` for each problem, all with the same cells and columns. A cell may be empty."""

    weights: np.ndarray  # (cells, problems)
    origin: np.ndarray  # (columns, cells, problems) One of the cell's own rows, so constants stay exact.
    means: np.ndarray  # (columns, cells, problems) Of the rows less `origin`.
    within: np.ndarray  # (columns, columns, problems) The triangle of the rows less their cells' means.

    @classmethod
    def zeros(cls, columns: int, cells: int, problems: int) -> Self:
        """A problem's numbers lie together in memory, so that they are quick to take and to put back."""
        shapes = [(cells,), (columns, cells), (columns, cells), (columns, columns)]
        return cls(*(np.moveaxis(np.zeros((problems, *shape)), 0, -1) for shape in shapes))

    def grown(self, columns: int, cells: int, problems: int) -> Self:
        """A copy with room for more. A new column is zero on the rows so far."""
        result = self.zeros(columns, cells, problems)
        for old, new in zip(vars(self).values(), vars(result).values(), strict=True):
            new[tuple(map(slice, old.shape))] = old
        return result

    def take(self, problems: np.ndarray | slice) -> Self:
        """Some of the problems, in C order, which suits arithmetic on all of them at once."""
        return type(self)(
            *(np.moveaxis(np.moveaxis(array, -1, 0)[problems], 0, -1).copy() for array in vars(self).values())
        )

    def absorb(self, problems: np.ndarray, cells: np.ndarray, x: np.ndarray, weights: np.ndarray) -> None:
        """Add a slab in place, using `x` up. It is (columns, rows, problems); padding has zero weight."""
        own, (size, n_rows, count) = self.take(problems), x.shape
        spots = cells * count + np.arange(count)
        single = len(own.weights) == 1

        def sums(values: np.ndarray) -> np.ndarray:
            return np.bincount(spots.ravel(), values.ravel(), own.weights.size).reshape(-1, count)

        def by_row(table: np.ndarray) -> np.ndarray:
            return table if single else table.reshape(len(table), -1).take(spots, axis=1)

        added = weights.sum(axis=0, keepdims=True) if single else sums(weights)
        if (fresh := (own.weights == 0) & (added > 0)).any():
            # A row of slight weight may lie far from the others, and would make a poor origin.
            heavy = np.flatnonzero(2 * n_rows * weights > by_row(added[None])[0])
            chosen = np.zeros(added.size, np.intp)
            chosen[spots.take(heavy)] = heavy
            np.copyto(own.origin, x.reshape(size, -1).take(chosen.reshape(added.shape), axis=1), where=fresh)
        x -= by_row(own.origin)
        if single:
            totals = np.einsum("krp,rp->kp", x, weights)[:, None]
        else:
            totals = np.array([sums(column * weights) for column in x])
        means = _quotient(totals, added)
        gap, share = means - own.means, _quotient(added, own.weights + added)
        # About this point the rows have their own scatter plus that of the gap between the two means.
        x -= by_row(means - np.sqrt(_quotient(own.weights, own.weights + added)) * gap)
        x *= np.sqrt(weights)
        reflect(own.within, x)
        self._put(problems, own.weights + added, own.origin, own.means + share * gap, own.within)

    def add(self, other: Self, columns: np.ndarray, cells: np.ndarray, problems: np.ndarray) -> None:
        """Add the rows of `other` in place, given where its columns, cells and problems belong."""
        size, n_cells, _ = self.means.shape
        for chunk in chunks(len(problems), size * (size + n_cells)):
            own, theirs = self.take(problems[chunk]), other.take(chunk)
            new = type(self)(*map(np.zeros_like, vars(own).values()))
            spots = np.ix_(columns, cells)
            new.weights[cells], new.within[: len(columns), columns] = theirs.weights, theirs.within
            new.origin[spots], new.means[spots] = theirs.origin, theirs.means
            origin = np.where(own.weights > 0, own.origin, new.origin)
            gap = (new.origin - origin) + new.means - own.means
            share = _quotient(new.weights, own.weights + new.weights)
            rows = [new.within.transpose(1, 0, 2), np.sqrt(own.weights * share) * gap]
            reflect(own.within, np.ascontiguousarray(np.concatenate(rows, axis=1)))
            self._put(problems[chunk], own.weights + new.weights, origin, own.means + share * gap, own.within)

    def centred(self) -> tuple[np.ndarray, np.ndarray]:
        """An origin for each problem, (columns, problems), and the means of its cells less that."""
        origin = np.take_along_axis(self.origin, self.weights.argmax(axis=0)[None, None], axis=1)
        return origin[:, 0], np.where(self.weights > 0, (self.origin - origin) + self.means, 0)

    def dense(self) -> np.ndarray:
        """What `GroupedFactor.dense` gives, as (problems, rows, columns). No problem may be empty."""
        size, cells, problems = self.means.shape
        origin, means = (array.T for array in self.centred())
        weights = self.weights.T[:, :, None]
        total = weights.sum(axis=1, keepdims=True)
        shares = (weights / total).mT
        mean = shares @ means
        matrix = np.zeros((problems, 1 + cells + size, 1 + cells + size))
        matrix[:, :1] = np.sqrt(total) * np.dstack([np.ones_like(total), shares, origin[:, None] + mean])
        indicators = np.where(np.eye(cells, dtype=bool), (total - weights) / total, -shares)
        matrix[:, 1 : 1 + cells, 1:] = np.sqrt(weights) * np.dstack([indicators, means - mean])
        matrix[:, 1 + cells :, 1 + cells :] = self.within.transpose(2, 0, 1)
        return matrix

    def _put(self, problems: np.ndarray, *arrays: np.ndarray) -> None:
        for target, array in zip(vars(self).values(), arrays, strict=True):
            np.moveaxis(target, -1, 0)[problems] = np.moveaxis(array, -1, 0).copy()


@dataclass(frozen=True, eq=False)
class Slabs:
    """Rows arranged by problem. A slab holds problems with about as many rows, padded to one length."""

    slabs: list[tuple[np.ndarray, slice]]  # Each one's problems, and its run of the arranged rows.
    places: np.ndarray  # Where each row goes. Within a slab, the problem varies fastest.

    @classmethod
    def of(cls, codes: np.ndarray, size: int, width: int) -> Self:
        """`codes` has each row's problem among `size`, and a row is `width` numbers."""
        order, counts = sorted_by_code(codes, size)
        ranked = np.argsort(counts, kind="stable")
        lengths = counts[ranked]
        starts, strides = np.zeros((2, size), np.intp)
        slabs, first, start = [], int(np.searchsorted(lengths, 1)), 0
        while first < size:
            shortest = int(lengths[first])
            room = 1 if shortest >= _LONG else max(1, _SLAB // (width * (shortest + width)))
            stop = min(first + room, int(np.searchsorted(lengths, shortest * 3 // 2 + 4)))
            problems = ranked[first:stop]
            starts[problems], strides[problems] = start + np.arange(len(problems)), len(problems)
            end = start + len(problems) * int(lengths[stop - 1])
            step = len(problems) * max(2 * _LONG, _SLAB // width)
            slabs += [(problems, slice(row, min(row + step, end))) for row in range(start, end, step)]
            first, start = stop, end
        starts -= strides * (np.cumsum(counts) - counts)
        places = np.empty(len(codes), np.intp)
        places[order] = np.arange(len(codes))
        places *= strides.take(codes)
        places += starts.take(codes)
        return cls(slabs, places)

    def arrange(self, values: np.ndarray | float, dtype: type = float) -> np.ndarray:
        """With zeros for padding. Scattered writes are several times quicker than scattered reads."""
        result: np.ndarray = np.zeros(self.slabs[-1][1].stop, dtype)
        result[self.places] = values
        return result


def sorted_by_code(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of `codes`, and how often each occurs."""
    narrow = codes.astype(np.min_scalar_type(size))  # numpy has a radix sort for 16 bits or fewer.
    return np.argsort(narrow, kind="stable"), np.bincount(codes, minlength=size)


def chunks(count: int, numbers_each: int) -> Iterator[slice]:
    """The places 0 to `count`, in runs that stay in cache."""
    step = max(1, _SLAB // max(1, numbers_each))
    return (slice(first, first + step) for first in range(0, count, step))


def reflect(r: np.ndarray, x: np.ndarray) -> None:
    """Add rows to the triangles `r` in place, using `x` up. It is (columns, rows, problems)."""
    done = 0
    if len(x) <= _MOST_VECTORISED:
        work = np.empty_like(x[1:])
        while done < len(x) and _reflect_column(r[done, done:], x[done:], work[done:]):
            done += 1
    if size := len(x) - done:
        stacked = np.empty((x.shape[2], size, size + x.shape[1]))
        stacked[..., :size], stacked[..., size:] = r[done:, done:].T, x[done:].transpose(2, 0, 1)
        r[done:, done:] = triangles(stacked.mT).transpose(1, 2, 0)


def triangles(matrices: np.ndarray) -> np.ndarray:
    """The square triangle of each matrix along the first axis."""
    count, rows, size = matrices.shape
    result = np.zeros((count, size, size))
    result[:, :rows] = np.linalg.qr(matrices, mode="r")
    return result


def _reflect_column(top: np.ndarray, x: np.ndarray, work: np.ndarray) -> bool:
    """Clear x[0] into the triangles' row `top`. Declines if squares are out of range, as LAPACK scales."""
    with np.errstate(over="ignore", invalid="ignore"):
        dots = np.einsum("rp,krp->kp", x[0], x)
        squares = top[0] ** 2 + dots[0]
    tiny = squares < 1e-150
    if not (squares.max() < 1e150 and abs(dots).max() < 1e200):
        return False
    if tiny.any() and (top[0, tiny].any() or x[0][:, tiny].any()):
        return False
    norm = np.copysign(np.sqrt(squares), top[0])
    head = top[0] + norm
    scale = _quotient(head * top[1:] + dots[1:], norm * head)
    top[0] = -norm
    top[1:] -= head * scale
    x[1:] -= np.multiply(x[0], scale[:, None], out=work)
    return True


def _quotient(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """For a `top` that is zero wherever `bottom` is, and then gives zero."""
    return top / (bottom + (bottom == 0))
