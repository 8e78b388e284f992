"""A block of rows whose factors stay codes, and its cross-products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from bigreg.kernels.columns import number_columns
from bigreg.kernels.products import LANES, add_tiles
from bigreg.kernels.route import is_compiled
from bigreg.lazy import cached_property
from bigreg.linalg.one_hot import Crossing, OneHot, for_kernel

WIDE = 256  # Columns from which BLAS forms the cross-products. At 200, the kernel is faster even on AVX2.
_TILE_ROWS, _BLAS_ROWS = 256, 2048
_RUN = 32_768  # Rows that are added to a level's sums one by one. Longer sums would lose digits.
_RUN_NUMBERS = 400_000  # Enough to hide numpy's calls, and in cache.
_ORIGIN_SAMPLE = 15
_TINY, _HUGE = 1e-200, 1e250
_LINE = 8  # Numbers in a line of the cache.


class CrossProducts(NamedTuple):
    """The weighted cross-products of a block's columns."""

    weights: np.ndarray  # Of each group.
    numbers: np.ndarray  # Of every column with the numbers.
    one_hots: np.ndarray  # Of every one-hot term with the one-hot terms after the first.


@dataclass(frozen=True, eq=False)
class Block:
    """The matrix [one-hot terms, numbers - origin], whose rows may have weights.

    The first one-hot term marks the groups of a `GroupedFactor`. Those with values come last.
    """

    one_hots: Sequence[OneHot]
    numbers: Sequence[np.ndarray]
    origin: np.ndarray
    weights: np.ndarray | None = None

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each one-hot term's columns start, and last where the numbers do."""
        return np.array([0, *accumulate(one_hot.size for one_hot in self.one_hots)], np.int64)

    @property
    def n_rows(self) -> int:
        return len(self.one_hots[0].codes)

    @property
    def width(self) -> int:
        return int(self.starts[-1]) + len(self.numbers)

    def rows(self, chosen: slice) -> Self:
        one_hots = [one_hot.rows(chosen) for one_hot in self.one_hots]
        weights = None if self.weights is None else self.weights[chosen]
        return type(self)(one_hots, [column[chosen] for column in self.numbers], self.origin, weights)

    def widened(self, numbers: np.ndarray) -> Self:
        """The block with further numbers, which are the rows of an array."""
        origin = np.concatenate([self.origin, np.zeros(len(numbers))])
        return replace(self, numbers=[*self.numbers, *numbers], origin=origin)

    def is_finite(self) -> bool:
        columns = [
            *self.numbers,
            *(one_hot.values for one_hot in self.one_hots if one_hot.values is not None),
        ]
        return all(np.isfinite(column).all() for column in columns)

    def to_dense(self) -> np.ndarray:
        """All columns after the first one-hot term, as the rows of an array, without the weights."""
        starts = self.starts[1:] - self.starts[1]
        result = np.zeros((starts[-1] + len(self.numbers), self.n_rows))
        for one_hot, start in zip(self.one_hots[1:], starts, strict=False):
            result[start + one_hot.codes, np.arange(self.n_rows)] = (
                1 if one_hot.values is None else one_hot.values
            )
        self._fill(slice(None), result[starts[-1] :])
        return result

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """Combinations of the columns, without the weights: a row for each column of `coefficients`."""
        result, slopes = np.empty((coefficients.shape[1], self.n_rows)), coefficients[self.starts[-1] :].T
        for run, dense in self._runs():
            result[:, run] = np.dot(slopes, dense)
        for one_hot, start in zip(self.one_hots, self.starts, strict=False):
            for combination, table in zip(result, coefficients[start : start + one_hot.size].T, strict=True):
                if table.any():
                    combination += (
                        table if one_hot.size == 1 and one_hot.values is None else one_hot.times(table)
                    )
        return result

    def cross_products(self, known: int = 0) -> CrossProducts:
        """The cross-products of all columns, or only those with the numbers after the `known` first."""
        groups, crossing = self.one_hots[0].size, Crossing.of(self.one_hots[1:])
        block = replace(self, one_hots=[self.one_hots[0], *crossing.one_hots])
        weights, numbers, pairs = block._by_kernel(known) if is_compiled() else block._by_numpy(known)
        if not known:
            if len(crossing.one_hots) > 1:
                pairs[groups:] += np.triu(pairs[groups:], 1).T
            pairs = crossing.margins(crossing.margins(pairs, groups).T, 0).T
        return CrossProducts(weights, crossing.margins(numbers, groups), pairs)

    def _by_kernel(self, known: int) -> CrossProducts:
        n, groups, end, width = self.n_rows, self.one_hots[0].size, self.starts[-1], 1 + len(self.numbers)
        wide, coded = width > WIDE, self.one_hots if end > 1 else []  # A lone group is the tile's first row.
        step = _BLAS_ROWS if wide else _TILE_ROWS
        tile, (codes, slopes, starts) = new_tile(width, step), for_kernel(coded, n)
        inputs = (
            number_columns(self.numbers, n),
            self.origin,
            np.zeros(0) if self.weights is None else np.ascontiguousarray(self.weights, float).reshape(n),
            *(codes, slopes, starts),
        )
        entries, products = np.empty((len(slopes), step)), np.zeros((len(tile),) * 2)
        sums, pairs = np.zeros((end, width)), np.zeros((0 if known else end, end - groups))
        run, start = step if wide else _RUN if coded else n, known and 1 + known
        for first in range(0, n, run):
            last, part = min(first + run, n), np.zeros(sums.shape)
            add_tiles(
                *inputs, first, last, start, tile, entries, products[: 0 if wide else None], part, pairs
            )
            sums += part
            if wide:
                filled = tile[:, : last - first]
                products[:, start:] += filled @ filled[start:].T

        sums = sums if coded else products[:1]
        numbers = np.concatenate([sums[:, 1 + known : width], products[1:width, 1 + known : width]])
        return CrossProducts(sums[:groups, 0], numbers, pairs)

    def _by_numpy(self, known: int) -> CrossProducts:
        one_hots = [one_hot.scaled(self.weights) for one_hot in self.one_hots]
        numbers = np.zeros((self.width, len(self.numbers) - known))
        for run, dense in self._runs():
            later = dense[known:] if self.weights is None else dense[known:] * self.weights[run]
            sums = (one_hot.rows(run).cross_dense(later) for one_hot in self.one_hots)
            numbers += np.concatenate([*sums, np.dot(dense, later.T)])
        starts, groups = self.starts, one_hots[0].size
        pairs = np.zeros((0 if known else starts[-1], starts[-1] - groups))
        for k in range(1, 0 if known else len(one_hots)):
            table = np.concatenate([left.cross(self.one_hots[k]) for left in one_hots[: k + 1]])
            pairs[: len(table), starts[k] - groups : starts[k + 1] - groups] = table
        return CrossProducts(one_hots[0].sums(None), numbers, pairs)

    def _runs(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows, each with its centred numbers as the rows of an array."""
        step = min(max(_RUN_NUMBERS // (1 + len(self.numbers)), _BLAS_ROWS), _RUN)
        for first in range(0, self.n_rows, step):
            run = slice(first, min(first + step, self.n_rows))
            yield run, self._fill(run, np.empty((len(self.numbers), run.stop - first)))

    def _fill(self, run: slice, dense: np.ndarray) -> np.ndarray:
        for column, centre, out in zip(self.numbers, self.origin, dense, strict=True):
            np.subtract(column[run], centre, out=out)
        return dense


def origin_of(numbers: Sequence[np.ndarray]) -> np.ndarray:
    """A middling value of each column. Taking it off costs no pass, and makes a constant exactly zero."""
    sample = np.array([column[:: -(-len(column) // _ORIGIN_SAMPLE)] for column in numbers], float)
    return np.sort(sample)[:, sample.shape[1] // 2].copy()


def squares_in_range(squares: np.ndarray, numbers: Sequence[np.ndarray], origin: np.ndarray) -> bool:
    """Whether no sum of squares has underflowed or may overflow. The last are those of `numbers - origin`."""
    vanishing = np.flatnonzero(squares[len(squares) - len(numbers) :] < _TINY).tolist()
    return squares.max() < _HUGE and all((numbers[j] == origin[j]).all() for j in vanishing)


def new_tile(columns: int, rows: int) -> np.ndarray:
    """A kernel's tile. Its rows start on a line of the cache, and are padded so as not to share its sets."""
    shape = -(-columns // LANES) * LANES, rows + _LINE
    space = np.zeros(shape[0] * shape[1] + _LINE)
    tile = space[-space.ctypes.data // 8 % _LINE :][: shape[0] * shape[1]].reshape(shape)
    tile[0] = 1
    return tile
