"""A block of rows whose factors stay codes, and its cross-products."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

# Small factors are summed through their joint code, up to this many cells: such a table stays in cache.
_PACKED_CELLS = 1024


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

    def cross(self, other: "Strip") -> np.ndarray:
        """The cross-product of two strips."""
        if other.codes is self.codes:
            return np.diag(self.sums(other.values))
        joint = self.codes * other.size
        joint += other.codes
        cells = Strip(joint, self.size * other.size, self.values)
        return cells.sums(other.values).reshape(self.size, other.size)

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
    """The matrix [strips dense']. The first strip marks the groups of a `GroupedFactor`.

    Rows are already multiplied by the roots of their weights.
    """

    strips: Sequence[Strip]
    dense: np.ndarray  # (columns, rows), so that each column is contiguous.

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each strip's columns start, and last where the dense ones do."""
        return np.cumsum([0, *(strip.size for strip in self.strips)])

    @property
    def n_rows(self) -> int:
        return self.dense.shape[1]

    @property
    def width(self) -> int:
        return int(self.starts[-1]) + len(self.dense)

    def rows(self, chosen: slice) -> Self:
        return type(self)([strip.rows(chosen) for strip in self.strips], self.dense[:, chosen])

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

    def sparse_cross(self, dense: np.ndarray) -> np.ndarray:
        """The cross-products of the strips with the columns that are the rows of `dense`."""
        result = np.empty((self.starts[-1], len(dense)))
        for pack in self._packs:
            strip = pack.joint
            if strip.size == 1:
                sums = np.dot(dense, np.ones(self.n_rows) if strip.values is None else strip.values)[None]
            else:
                sums = np.array([strip.sums(column) for column in dense]).T
            result[pack.columns] = pack.fold(sums)
        return result

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """Combinations of the columns, one for each column of `coefficients`, laid out like `dense`."""
        result = coefficients[self.starts[-1] :].T @ self.dense
        for strip, start in zip(self.strips, self.starts, strict=False):
            for combination, table in zip(result, coefficients[start : start + strip.size].T, strict=True):
                if table.any():
                    combination += _product(table.take(strip.codes), strip.values)
        return result

    def to_dense(self) -> np.ndarray:
        """All columns after the first strip, laid out like `dense`."""
        starts = self.starts[1:] - self.starts[1]
        result = np.zeros((starts[-1] + len(self.dense), self.n_rows))
        for strip, start in zip(self.strips[1:], starts, strict=False):
            result[start + strip.codes, np.arange(self.n_rows)] = 1 if strip.values is None else strip.values
        result[starts[-1] :] = self.dense
        return result

    @cached_property
    def _packs(self) -> list[_Pack]:
        bins: list[list[int]] = []
        for number, strip in enumerate(self.strips):
            for members in bins:
                cells = strip.size * np.prod([self.strips[member].size for member in members])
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
        cells = split_codes(np.arange(np.prod(sizes)), sizes)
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


def _product(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    if left is None or right is None:
        return right if left is None else left
    return left * right
