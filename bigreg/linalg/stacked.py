"""The grouped factors of many small problems in shared arrays, whose last axis is the problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.errors import DataError
from bigreg.kernels import by_key
from bigreg.kernels.columns import checked_codes, code_columns, double_columns
from bigreg.linalg.grouped import GroupedFactor, dense_factor
from bigreg.linalg.one_hot import OneHot
from bigreg.linalg.triangular import triangle


@dataclass(frozen=True, eq=False)
class StackedFactor:
    """A `GroupedFactor` for each problem, all with the same cells and columns. A cell may be empty."""

    weights: np.ndarray  # (cells, problems)
    origin: np.ndarray  # (columns, cells, problems) Near the cell's mean, and equal to a constant column.
    means: np.ndarray  # (columns, cells, problems) Of the rows less `origin`.
    within: np.ndarray  # (columns, columns, problems) The triangle of the rows less their cells' means.

    @classmethod
    def zeros(cls, columns: int, cells: int, problems: int) -> Self:
        """A problem's numbers lie together in memory, as the kernels need them."""
        shapes = [(cells,), (columns, cells), (columns, cells), (columns, columns)]
        return cls(*(np.zeros((*shape, problems), order="F") for shape in shapes))

    @classmethod
    def of_one(cls, one: GroupedFactor) -> Self:
        origin = np.broadcast_to(one.origin, one.means.shape)
        return cls(
            *(array[..., None] for array in (one.weights, origin.T, one.means.T, triangle(one.within)))
        )

    def grown(self, columns: int, cells: int, problems: int) -> Self:
        """A copy with room for more. A new column is zero on the rows so far."""
        result = self.zeros(columns, cells, problems)
        for old, new in zip(vars(self).values(), vars(result).values(), strict=True):
            new[tuple(map(slice, old.shape))] = old
        return result

    def take(self, problems: np.ndarray) -> Self:
        return type(self)(*(array.T[problems].T for array in vars(self).values()))

    def add_rows(
        self,
        problems: np.ndarray,
        cells: np.ndarray | None,
        numbers: Sequence[np.ndarray],
        places: np.ndarray,
        one_hots: Sequence[OneHot],
        weights: np.ndarray | None,
    ) -> None:
        """Add rows in place. `places` and the one-hot terms' codes are among the columns."""
        (width, n_cells, count), rows = self.means.shape, len(problems)
        values = [np.ones(rows) if one_hot.values is None else one_hot.values for one_hot in one_hots]
        assert len(places) == len(numbers) and all(len(a) == rows for a in (cells, weights) if a is not None)
        by_key.add_rows(
            *self._transposed(),
            *runs_by_key(problems, count, weights),
            np.zeros(0, np.int64) if cells is None else checked_codes(cells, n_cells),
            np.zeros(0) if weights is None else np.ascontiguousarray(weights, float),
            double_columns(numbers, rows),
            checked_codes(places, width),
            code_columns([one_hot.codes for one_hot in one_hots], [width] * len(one_hots), rows),
            double_columns(values, rows),
        )
        if not np.isfinite(self.within.diagonal()).all():
            raise DataError("A product of the model's variables is too large for a number; rescale them.")

    def add(self, other: Self, columns: np.ndarray, cells: np.ndarray, problems: np.ndarray) -> None:
        """Add the rows of `other` in place, given where its columns, cells and problems belong."""
        assert other.means.shape == (len(columns), len(cells), len(problems))
        places = map(checked_codes, (problems, cells, columns), self.means.T.shape)
        by_key.add_factors(*self._transposed(), *places, *map(np.ascontiguousarray, other._transposed()))

    def root(self, problem: int) -> np.ndarray:
        """Rows whose cross-product is the scatter of one problem within its cells."""
        return self.within[..., problem]

    def centred(self) -> tuple[np.ndarray, np.ndarray]:
        """An origin for each problem, (columns, problems), and the means of its cells less that."""
        origin = np.take_along_axis(self.origin, self.weights.argmax(axis=0)[None, None], axis=1)
        return origin[:, 0], np.where(self.weights > 0, (self.origin - origin) + self.means, 0)

    def dense(self) -> np.ndarray:
        """What `GroupedFactor.dense` gives, as (problems, rows, columns). No problem may be empty."""
        origin, means = self.centred()
        return dense_factor(self.weights.T, origin.T, means.T, self.within.transpose(2, 0, 1))

    def _transposed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.weights.T, self.origin.T, self.means.T, self.within.T


def runs_by_key(keys: np.ndarray, size: int, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows, and its runs as a key, a start and a count. Rows of zero weight are in none.

    The rows are sorted a block at a time, so that a block stays in cache, and keys that are equally
    common have one run in it.
    """
    longest = by_key.TILE_ROWS
    keys, block = checked_codes(keys, size), size * (longest * 7 // 8)
    if weights is not None and not weights.all():
        keys = np.where(weights > 0, keys, size)
    order, bounds = np.empty(len(keys), np.int64), np.zeros(-(-len(keys) // block) * (size + 1) + 1, np.int64)
    by_key.sort_by_key(keys, size + 1, block, order, bounds[1:])
    pieces = -(-np.diff(bounds) // longest)
    pieces[size :: size + 1] = 0
    whole = np.repeat(np.arange(len(pieces)), pieces)
    starts = bounds[whole] + longest * (np.arange(len(whole)) - (np.cumsum(pieces) - pieces)[whole])
    return order, np.column_stack(
        [whole % (size + 1), starts, np.minimum(bounds[whole + 1] - starts, longest)]
    )


def triangles(matrices: np.ndarray) -> np.ndarray:
    """The square triangle of each matrix along the first axis."""
    count, rows, size = matrices.shape
    result = np.zeros((count, size, size))
    result[:, :rows] = np.linalg.qr(matrices, mode="r")
    return result
