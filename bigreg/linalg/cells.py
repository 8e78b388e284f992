"""The cells of absorbed effects: their connected components, their singletons, and their Schur complement."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import compress, pairwise
from operator import add
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bigreg.kernels.effects import add_complement, group, link
from bigreg.storage.retries import at_once

_GROUPED = 2_000_000  # Cells that a thread sorts at once, or a few for each level if that is more.
_BORDER = 4_000_000  # Entries of the complement's dense columns.
_MOST_ENTRIES = 4_500_000  # Of its sparse triangle, or a few for each level if that is more.
_LISTED = 250_000  # Entries between two looks at their number.


class Cells(NamedTuple):
    """A run of rows, as the effects see them. Rows that agree may be one cell, and cells may repeat.

    Each effect is a set of columns, one for each level. The levels of all sets are numbered together.
    """

    levels: np.ndarray  # (sets, cells), as uint32.
    weights: np.ndarray = np.zeros(0)  # Empty if all are one.
    values: np.ndarray = np.zeros((0, 0))  # (sets, cells) The entries. Empty if all are one.


@dataclass(frozen=True, eq=False)
class Components:
    """The sets of levels of two effects that rows link to each other. Each makes one level redundant."""

    count: int
    left: np.ndarray  # The component of each level of the first effect.
    right: np.ndarray

    @classmethod
    def of(cls, cells: Iterable[Cells], starts: np.ndarray, i: int, j: int) -> Self:
        """The components of the sets i < j. It stops once the levels of j are linked, as i's then are."""
        parents = np.arange(starts[j + 1], dtype=np.uint32)
        left, right = slice(*starts[i : i + 2]), slice(*starts[j : j + 2])
        count = len(parents[right])
        for run in cells:
            if (count := count - link(run.levels[i], run.levels[j], parents)) == 1:
                return cls(1, np.zeros(len(parents[left]), np.int32), np.zeros(len(parents[right]), np.int32))
        while not np.array_equal(above := parents.take(parents[right]), parents[right]):
            parents[right] = above
        numbers = np.unique(above, return_inverse=True)[1].astype(np.int32)
        return cls(count, numbers.take(parents[left] - starts[j]), numbers)


def peeled(
    cells: Iterable[Cells], tallies: np.ndarray, fitted: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """What is left of each level's tallies of rows, once levels that are `fitted` are left out, repeatedly.

    With several tallies, a row's weight less one says which it is in.
    """
    tallies, marks = tallies.copy(), np.zeros(len(tallies), np.uint8)  # 1 for going, and 2 for gone.
    while (going := fitted(tallies) & (marks == 0)).any():
        marks[going] = 1
        for run in cells:
            rows = np.flatnonzero(marks.take(run.levels).max(axis=0) == 1)
            kinds = run.weights[rows].astype(np.intp) - 1 if tallies.shape[1] > 1 else np.zeros_like(rows)
            np.subtract.at(tallies, (run.levels[:, rows], kinds), 1)
        marks[going] = 2
    return tallies


@dataclass(frozen=True, eq=False)
class Complement:
    """A symmetric matrix: its diagonal, and half its other entries, which are dense in the last columns."""

    diagonal: np.ndarray  # As a column.
    half: sparse.csr_array
    border: np.ndarray

    def __add__(self, other: Self) -> Self:
        return type(self)(self.diagonal + other.diagonal, self.half + other.half, self.border + other.border)

    def scaled(self, scale: np.ndarray) -> Self:
        """With its rows and columns times a column. It uses up this one."""
        half, border = self.half, self.border
        half.data *= scale[half.indices, 0] * np.repeat(scale, np.diff(half.indptr))
        border *= scale * scale[len(scale) - border.shape[1] :].T
        return type(self)(self.diagonal * scale**2, half, border)

    def dot(self, x: np.ndarray, threads: int) -> np.ndarray:
        last, rows = slice(len(x) - self.border.shape[1], None), np.ascontiguousarray(x)
        halves = [partial(own.dot, rows) for own in (self.half, self.half.T)]
        product, other = at_once(halves, threads if self.half.nnz > _LISTED else 1)
        product += other
        product += self.border @ x[last]
        product[last] += self.border.T @ x
        return np.asfortranarray(product) + self.diagonal * x

    def whole(self) -> tuple[sparse.csr_array, np.ndarray]:
        """All of its sparse square, and of its last columns."""
        near = len(self.border) - self.border.shape[1]
        half, border = self.half[:near, :near], self.border.copy()
        border[near:] += border[near:].T + np.diag(self.diagonal[near:, 0])
        return half + sparse.diags_array(self.diagonal[:near, 0], format="csr") + half.T, border


def complement(
    cells: Iterable[Cells], starts: np.ndarray, counts: np.ndarray, thrifty: bool, threads: int
) -> Complement | None:
    """The normal equations of the later sets, with the first eliminated. `counts` are its levels' cells.

    It is None if it outgrows the levels or, if `thrifty`, as soon as it shows that it outgrows the cells.
    Many cells are cut in halves, however many the threads, so that the order of the sums is fixed.
    """
    size, bounds, sets = starts[-1] - starts[1], np.append(0, np.cumsum(counts)), len(starts) - 2
    span, most = max(_GROUPED, 2 * len(counts)), max(_MOST_ENTRIES, 4 * starts[-1])
    if counts.max() > 2 * span:
        return None
    span, width = (
        max(span, counts.max()),
        max(own for own in starts[-1] - starts[1:] if own * size <= _BORDER),
    )
    runs = [(len(run.weights), len(run.values), run.levels[0].min(), run.levels[0].max()) for run in cells]
    weighted, sloped = np.any(runs, axis=0)[:2]

    def part(level: int, end: int) -> Complement | None:
        diagonal, border = np.zeros(size), np.zeros((size, width))
        places, entries = np.empty((2, _MOST_ENTRIES), np.uint32), np.empty(_MOST_ENTRIES)
        triangle, held, listed, first = sparse.csr_array((size, size)), 0, 0, bounds[level]
        room, lists = min(span, bounds[end] - first), [(places[:, :0], entries[:0])]
        grouped = (
            np.empty((room, sets), np.uint32),
            np.empty(room * weighted),
            np.empty((room * sloped, sets)),
        )

        def summed() -> sparse.csr_array:
            where, values = (np.concatenate(own, axis=-1) for own in zip(*lists, strict=True))
            lists.clear()
            return triangle + sparse.csr_array((values, where.view(np.int32)), (size, size))

        while level < end:
            low, high = level, min(int(bounds.searchsorted(bounds[level] + span, "right")) - 1, end)
            own = bounds[low : high + 1] - bounds[low]
            cursors = own[:-1].copy()
            for run in compress(cells, (least < high and greatest >= low for *_, least, greatest in runs)):
                group(*run, low, starts[1], cursors, *grouped)
            while level < high:
                if held > _MOST_ENTRIES // 4:
                    triangle, held = summed(), 0
                done, count = add_complement(
                    *grouped, own[level - low :], _LISTED, diagonal, border, places, entries
                )
                level, held, listed = level + done, held + count, listed + count
                wasteful = thrifty and listed > 2 * (bounds[level] - first) + _LISTED // 2
                if count > len(entries) or triangle.nnz > most or wasteful:
                    return None
                lists.append((places[:, :count].copy(), entries[:count].copy()))
        del grouped
        return Complement(diagonal[:, None], summed(), border)

    cuts = [0, *[int(bounds.searchsorted(bounds[-1] // 2))] * int(bounds[-1] > span), len(counts)]
    parts = at_once([partial(part, *own) for own in pairwise(cuts)], threads)
    return whole if all(parts) and (whole := reduce(add, parts)).half.nnz <= most else None
