"""A block of rows whose factors stay codes, and its cross-products."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from bigreg.lazy import cached_property

if TYPE_CHECKING:
    from scipy import sparse

# Small factors are summed through their joint code, up to this many cells: such a table stays in cache.
_PACKED_CELLS = 1024
_CHUNK_NUMBERS, _CHUNK_ROWS = 400_000, (8_192, 32_768)  # Long enough to hide numpy's calls, and in cache.
_MOST_KEPT = 4_200_000  # Numbers of work space that a thread keeps between blocks.
_local = threading.local()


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

    def cross_dense(self, dense: np.ndarray) -> np.ndarray:
        """The strip's cross-product with the columns that are the rows of `dense`."""
        if self.size == 1:
            return np.dot(dense, _ones(len(self.codes)) if self.values is None else self.values)[None]
        return np.array([self.sums(column) for column in dense]).reshape(len(dense), self.size).T

    def cross(self, other: "Strip") -> np.ndarray:
        """The cross-product of two strips."""
        if other.codes is self.codes:
            return np.diag(self.sums(other.values))
        joint = self.codes * other.size
        joint += other.codes
        cells = Strip(joint, self.size * other.size, self.values)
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
class _Pack:
    """Strips that are margins of one finer strip."""

    joint: Strip
    columns: np.ndarray  # The places of the strips' columns in the block.
    margins: np.ndarray | None  # (columns, joint cells) Zeros and ones, or None for a lone strip.

    def fold(self, table: np.ndarray) -> np.ndarray:
        return table if self.margins is None else self.margins @ table


@dataclass(frozen=True, eq=False)
class Block:
    """The matrix [strips dense]. The first strip marks the groups of a `GroupedFactor`.

    The dense columns are `numbers` less `origin`, times the roots of the weights, which are the first
    strip's values. They are formed a chunk at a time, so that the data is fetched from memory once.
    """

    strips: Sequence[Strip]
    numbers: Sequence[np.ndarray] = ()
    origin: Sequence[np.float64] = ()

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each strip's columns start, and last where the dense ones do."""
        return np.cumsum([0, *(strip.size for strip in self.strips)])

    @property
    def n_rows(self) -> int:
        return len(self.strips[0].codes)

    @property
    def width(self) -> int:
        return int(self.starts[-1]) + len(self.numbers)

    def rows(self, chosen: slice) -> Self:
        strips = [strip.rows(chosen) for strip in self.strips]
        return type(self)(strips, [column[chosen] for column in self.numbers], self.origin)

    def is_finite(self) -> bool:
        columns = [*self.numbers, *(strip.values for strip in self.strips if strip.values is not None)]
        return all(np.isfinite(column).all() for column in columns)

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows, each with its dense columns as the rows of an array that this thread reuses."""
        width = max(len(self.numbers), 1)
        longest = min(max(_CHUNK_NUMBERS // width, _CHUNK_ROWS[0]), _CHUNK_ROWS[1], _MOST_KEPT // width)
        step = -(-self.n_rows // -(-self.n_rows // longest))
        buffer = _scratch(len(self.numbers) * step)
        for first in range(0, self.n_rows, step):
            size = min(step, self.n_rows - first)
            chunk, dense = slice(first, first + size), buffer[: len(self.numbers) * size].reshape(-1, size)
            self._fill(chunk, dense)
            yield chunk, dense

    def _fill(self, chunk: slice, dense: np.ndarray) -> None:
        for column, centre, out in zip(self.numbers, self.origin, dense, strict=True):
            np.subtract(column[chunk], centre, out=out)
        if (root := self.strips[0].values) is not None:
            dense *= root[chunk]

    def sparse_gram(self) -> tuple[np.ndarray, np.ndarray]:
        """The strips' cross-products: the first one's diagonal, and every strip's with the later columns."""
        groups, end = self.strips[0].size, self.starts[-1]
        gram = np.zeros((end, end - groups))
        diagonal = np.zeros(end)

        def put(rows: np.ndarray, columns: np.ndarray, table: np.ndarray) -> None:
            later = columns >= groups
            gram[np.ix_(rows, columns[later] - groups)] = table[:, later]

        for number, pack in enumerate(self._packs):
            squares = pack.joint.sums(pack.joint.values)
            diagonal[pack.columns] = pack.fold(squares)
            if pack.margins is not None:
                put(pack.columns, pack.columns, (pack.margins * squares) @ pack.margins.T)
            for other in self._packs[:number]:
                table = other.fold(pack.fold(pack.joint.cross(other.joint)).T)
                put(other.columns, pack.columns, table)
                put(pack.columns, other.columns, table.T)
        np.fill_diagonal(gram[groups:], diagonal[groups:])
        return diagonal[:groups], gram

    def sparse_cross(self, chunk: slice, dense: np.ndarray) -> np.ndarray:
        """The cross-products of the strips, on some rows, with the columns that are the rows of `dense`."""
        result = np.empty((self.starts[-1], len(dense)))
        for pack in self._packs:
            result[pack.columns] = pack.fold(pack.joint.rows(chunk).cross_dense(dense))
        return result

    def times(self, chunk: slice, dense: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Combinations of a chunk's columns, one for each column of `coefficients`, laid out like `dense`."""
        result = np.dot(coefficients[self.starts[-1] :].T, dense)
        for strip, start in zip((strip.rows(chunk) for strip in self.strips), self.starts, strict=False):
            for combination, table in zip(result, coefficients[start : start + strip.size].T, strict=True):
                if table.any():
                    entries = table if strip.size == 1 else table.take(strip.codes)
                    combination += _product(entries, strip.values)
        return result

    def to_dense(self) -> np.ndarray:
        """All columns after the first strip, as the rows of an array."""
        starts = self.starts[1:] - self.starts[1]
        result = np.zeros((starts[-1] + len(self.numbers), self.n_rows))
        for strip, start in zip(self.strips[1:], starts, strict=False):
            result[start + strip.codes, np.arange(self.n_rows)] = 1 if strip.values is None else strip.values
        self._fill(slice(None), result[starts[-1] :])
        return result

    @cached_property
    def _packs(self) -> list[_Pack]:
        bins: list[list[int]] = []
        for number, strip in enumerate(self.strips):
            for members in bins:
                cells = strip.size * math.prod(self.strips[member].size for member in members)
                if self.strips[members[0]].values is strip.values and cells <= _PACKED_CELLS:
                    members.append(number)
                    break
            else:
                bins.append([number])
        return [self._pack(members) for members in bins]

    def _pack(self, members: list[int]) -> _Pack:
        strips = [self.strips[member] for member in members]
        columns = np.concatenate([np.arange(*self.starts[member : member + 2]) for member in members])
        if len(strips) == 1:
            return _Pack(strips[0], columns, None)
        sizes = [strip.size for strip in strips]
        codes = joint_codes([strip.codes for strip in strips], sizes)
        cells = split_codes(np.arange(math.prod(sizes)), sizes)
        margins = np.vstack(
            [np.arange(size)[:, None] == cell for size, cell in zip(sizes, cells, strict=True)]
        )
        return _Pack(Strip(codes, margins.shape[1], strips[0].values), columns, margins.astype(float))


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


def _scratch(size: int) -> np.ndarray:
    """This thread's work space. dask's workers hand freed memory straight back, to be faulted in anew."""
    if not hasattr(_local, "space") or len(_local.space) < size:
        _local.space = np.empty(size)
    return _local.space


@lru_cache(maxsize=4)
def _ones(size: int) -> np.ndarray:
    ones = np.ones(size)
    ones.flags.writeable = False
    return ones


def _product(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    if left is None or right is None:
        return right if left is None else left
    return left * right
