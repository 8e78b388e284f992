"""A block of rows whose factors stay codes, and its cross-products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from bigreg.kernels.columns import code_columns, number_columns
from bigreg.kernels.products import LANES, add_tiles
from bigreg.kernels.route import is_compiled
from bigreg.kernels.scoring import add_predictor
from bigreg.lazy import cached_property

if TYPE_CHECKING:
    from scipy import sparse

WIDE = 256  # Columns from which BLAS forms the cross-products. At 200, the kernel is faster even on AVX2.
_TILE_ROWS, _BLAS_ROWS = 256, 2048
_RUN = 32_768  # Rows that are added to a level's sums one by one. Longer sums would lose digits.
_RUN_NUMBERS = 400_000  # Enough to hide numpy's calls, and in cache.
_CROSSED_CELLS = 128
_LINE = 8  # Numbers in a line of the cache.


@dataclass(frozen=True, eq=False)
class Strip:
    """`size` columns with one entry in each row: `values[i]`, or else 1, in column `codes[i]`."""

    codes: np.ndarray
    size: int
    values: np.ndarray | None = None

    def sums(self, column: np.ndarray | None) -> np.ndarray:
        """The strip's cross-product with a column, or with ones."""
        entries = _product(self.values, column)
        if self.size == 1:
            return np.array([len(self.codes) if entries is None else entries.sum()], dtype=float)
        return np.bincount(self.codes, entries, self.size).astype(float, copy=False)

    def times(self, effects: np.ndarray) -> np.ndarray:
        """The strip's product with a vector."""
        entries = effects.take(self.codes)
        return entries if self.values is None else entries * self.values

    def cross_dense(self, dense: np.ndarray) -> np.ndarray:
        """The strip's cross-product with the columns that are the rows of `dense`."""
        if self.size == 1:
            return (dense.sum(axis=1) if self.values is None else np.dot(dense, self.values))[None]
        return np.array([self.sums(column) for column in dense]).reshape(len(dense), self.size).T

    def cross(self, other: "Strip") -> np.ndarray:
        """The cross-product of two strips."""
        cells = Strip(self.codes * other.size + other.codes, self.size * other.size, self.values)
        return cells.sums(other.values).reshape(self.size, other.size)

    def transposed(self) -> "sparse.csc_array":
        """As a scipy matrix, which sums all the columns of a C-ordered matrix in one sweep."""
        from scipy import sparse

        count = len(self.codes)
        values = np.ones(count) if self.values is None else self.values.astype(float, copy=False)
        return sparse.csc_array((values, self.codes, np.arange(count + 1)), (self.size, count))

    def rows(self, chosen: slice) -> Self:
        return type(self)(self.codes[chosen], self.size, None if self.values is None else self.values[chosen])


@dataclass(frozen=True, eq=False)
class _Crossing:
    """Small factors crossed into larger ones, since sums cost as much for two levels as for a hundred.

    Twenty factors of two levels then take a third of the time.
    """

    strips: list[Strip]
    sizes: list[list[int]]  # Of the factors in each.

    @classmethod
    def of(cls, strips: Sequence[Strip]) -> Self:
        crossed: list[Strip] = []
        sizes: list[list[int]] = []
        for strip in strips:
            if crossed and strip.values is None and 1 < strip.size <= _CROSSED_CELLS // crossed[-1].size:
                last = crossed.pop()
                crossed.append(Strip(last.codes + last.size * strip.codes, last.size * strip.size))
                sizes[-1].append(strip.size)
            else:
                crossed.append(strip)
                sizes.append([strip.size])
        return cls(crossed, sizes)

    def margins(self, table: np.ndarray, start: int) -> np.ndarray:
        """A table with a row for each cell, from `start` on, as one with a row for each level."""
        if all(len(own) == 1 for own in self.sizes):
            return table
        parts = [table[:start]]
        for strip, own in zip(self.strips, self.sizes, strict=True):
            cells = table[start : start + strip.size].reshape(*own[::-1], table.shape[1])
            axes = range(len(own))
            parts += [cells.sum(axis=tuple(a for a in axes if a != kept)) for kept in reversed(axes)]
            start += strip.size
        return np.concatenate([*parts, table[start:]])


class CrossProducts(NamedTuple):
    """Those of a block, with its weights."""

    weights: np.ndarray  # Of each group.
    numbers: np.ndarray  # Of every column with the numbers.
    strips: np.ndarray  # Of every strip with the strips after the first.


@dataclass(frozen=True, eq=False)
class Block:
    """The matrix [strips, numbers - origin], whose rows may have weights.

    The first strip marks the groups of a `GroupedFactor`. Strips with values come after those without.
    """

    strips: Sequence[Strip]
    numbers: Sequence[np.ndarray]
    origin: np.ndarray
    weights: np.ndarray | None = None

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each strip's columns start, and last where the numbers do."""
        return np.array([0, *accumulate(strip.size for strip in self.strips)], np.int64)

    @property
    def n_rows(self) -> int:
        return len(self.strips[0].codes)

    @property
    def width(self) -> int:
        return int(self.starts[-1]) + len(self.numbers)

    def rows(self, chosen: slice) -> Self:
        strips, numbers = [s.rows(chosen) for s in self.strips], [column[chosen] for column in self.numbers]
        return type(self)(
            strips, numbers, self.origin, None if self.weights is None else self.weights[chosen]
        )

    def widened(self, numbers: np.ndarray) -> Self:
        """With further numbers, which are the rows of an array."""
        origin = np.concatenate([self.origin, np.zeros(len(numbers))])
        return replace(self, numbers=[*self.numbers, *numbers], origin=origin)

    def is_finite(self) -> bool:
        columns = [*self.numbers, *(strip.values for strip in self.strips if strip.values is not None)]
        return all(np.isfinite(column).all() for column in columns)

    def to_dense(self) -> np.ndarray:
        """All columns after the first strip, as the rows of an array, without the weights."""
        starts = self.starts[1:] - self.starts[1]
        result = np.zeros((starts[-1] + len(self.numbers), self.n_rows))
        for strip, start in zip(self.strips[1:], starts, strict=False):
            result[start + strip.codes, np.arange(self.n_rows)] = 1 if strip.values is None else strip.values
        self._fill(slice(None), result[starts[-1] :])
        return result

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """Combinations of the columns, without the weights: a row for each column of `coefficients`."""
        result, slopes = np.empty((coefficients.shape[1], self.n_rows)), coefficients[self.starts[-1] :].T
        for run, dense in self._runs():
            result[:, run] = np.dot(slopes, dense)
        for strip, start in zip(self.strips, self.starts, strict=False):
            for combination, table in zip(result, coefficients[start : start + strip.size].T, strict=True):
                if table.any():
                    combination += table if strip.size == 1 and strip.values is None else strip.times(table)
        return result

    def cross_products(self, known: int = 0) -> CrossProducts:
        """Given a count of `known` numbers, only the products with the later ones."""
        groups, crossing = self.strips[0].size, _Crossing.of(self.strips[1:])
        block = replace(self, strips=[self.strips[0], *crossing.strips])
        weights, numbers, pairs = block._by_kernel(known) if is_compiled() else block._by_numpy(known)
        if not known:
            if len(crossing.strips) > 1:
                pairs[groups:] += np.triu(pairs[groups:], 1).T
            pairs = crossing.margins(crossing.margins(pairs, groups).T, 0).T
        return CrossProducts(weights, crossing.margins(numbers, groups), pairs)

    def _by_kernel(self, known: int) -> CrossProducts:
        n, groups, end, width = self.n_rows, self.strips[0].size, self.starts[-1], 1 + len(self.numbers)
        wide, coded = width > WIDE, self.strips if end > 1 else []  # A lone group is the tile's first row.
        step = _BLAS_ROWS if wide else _TILE_ROWS
        tile, (codes, slopes, starts) = new_tile(width, step), _coded(coded, n)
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
        strips = [replace(strip, values=_product(strip.values, self.weights)) for strip in self.strips]
        numbers = np.zeros((self.width, len(self.numbers) - known))
        for run, dense in self._runs():
            later = dense[known:] if self.weights is None else dense[known:] * self.weights[run]
            sums = (strip.rows(run).cross_dense(later) for strip in self.strips)
            numbers += np.concatenate([*sums, np.dot(dense, later.T)])
        starts, groups = self.starts, strips[0].size
        pairs = np.zeros((0 if known else starts[-1], starts[-1] - groups))
        for k in range(1, 0 if known else len(strips)):
            table = np.concatenate([left.cross(self.strips[k]) for left in strips[: k + 1]])
            pairs[: len(table), starts[k] - groups : starts[k + 1] - groups] = table
        return CrossProducts(strips[0].sums(None), numbers, pairs)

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


def predictor(
    n: int,
    constant: float,
    numbers: Sequence[np.ndarray],
    slopes: np.ndarray,
    terms: Sequence[tuple[Strip, np.ndarray]],
) -> np.ndarray:
    """A constant, plus numbers times slopes, plus strips times effects. Both routes give the same bits."""
    assert len(slopes) == len(numbers) and all(strip.size == len(effects) for strip, effects in terms)
    result, terms = np.full(n, constant), sorted(terms, key=lambda term: term[0].values is not None)
    if is_compiled():
        strips = [strip for strip, _ in terms]
        effects = np.concatenate([np.zeros(0), *(effects for _, effects in terms)])
        slopes = np.ascontiguousarray(slopes, float)
        add_predictor(
            number_columns(numbers, n), slopes, *_coded(strips, n), effects, np.empty(_TILE_ROWS * 4), result
        )
        return result
    for column, slope in zip(numbers, slopes, strict=True):
        result += np.multiply(column, slope, dtype=float)
    for strip, effects in terms:
        result += strip.times(effects)
    return result


def joint_codes(codes: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    """One code for each combination of several, the first varying fastest."""
    joint = codes[-1].astype(np.intp, copy=len(codes) > 1)
    for code, size in zip(codes[-2::-1], sizes[-2::-1], strict=True):
        joint *= size
        joint += code
    return joint


def split_codes(joint: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """The inverse of `joint_codes`."""
    codes = []
    for size in sizes:
        joint, code = np.divmod(joint, size)
        codes.append(code)
    return codes


def _coded(strips: Sequence[Strip], n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Strips as a kernel takes them: their checked codes, the values of the last, and where each starts."""
    sizes, values = [s.size for s in strips], [s.values for s in strips if s.values is not None]
    starts = np.array([0, *accumulate(sizes)], np.int64)
    return code_columns([s.codes for s in strips], sizes, n), number_columns(values, n), starts


def new_tile(columns: int, rows: int) -> np.ndarray:
    """A kernel's tile. Its rows start on a line of the cache, and are padded so as not to share its sets."""
    shape = -(-columns // LANES) * LANES, rows + _LINE
    space = np.zeros(shape[0] * shape[1] + _LINE)
    tile = space[-space.ctypes.data // 8 % _LINE :][: shape[0] * shape[1]].reshape(shape)
    tile[0] = 1
    return tile


def _product(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    if left is None or right is None:
        return right if left is None else left
    return left * right
