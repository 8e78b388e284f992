"""Indicator columns that stay codes, and their products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Self

import numpy as np

from bigreg.kernels.columns import code_columns, number_columns
from bigreg.kernels.route import is_compiled
from bigreg.kernels.scoring import add_predictor

if TYPE_CHECKING:
    from scipy import sparse

_CROSSED_CELLS = 128  # Tables of pairs of such cells stay in cache.
_RUN = 1024  # Rows of a predictor that are summed together.


@dataclass(frozen=True, eq=False)
class OneHot:
    """A one-hot term: `size` columns, where row i has `values[i]`, or else 1, in column `codes[i]`."""

    codes: np.ndarray
    size: int
    values: np.ndarray | None = None

    def sums(self, column: np.ndarray | None) -> np.ndarray:
        """The term's cross-product with a column, or with ones."""
        entries = _product(self.values, column)
        if self.size == 1:
            return np.array([len(self.codes) if entries is None else entries.sum()], dtype=float)
        return np.bincount(self.codes, entries, self.size).astype(float, copy=False)

    def times(self, effects: np.ndarray) -> np.ndarray:
        """The term's product with a vector."""
        entries = effects.take(self.codes)
        return entries if self.values is None else entries * self.values

    def scaled(self, factors: np.ndarray | None) -> Self:
        """The term with each row multiplied by its factor, if there are any."""
        return replace(self, values=_product(self.values, factors))

    def cross_dense(self, dense: np.ndarray) -> np.ndarray:
        """The term's cross-product with the columns that are the rows of `dense`."""
        if self.size == 1:
            return (dense.sum(axis=1) if self.values is None else np.dot(dense, self.values))[None]
        return np.array([self.sums(column) for column in dense]).reshape(len(dense), self.size).T

    def cross(self, other: "OneHot") -> np.ndarray:
        """The cross-product of two one-hot terms."""
        cells = OneHot(self.codes * other.size + other.codes, self.size * other.size, self.values)
        return cells.sums(other.values).reshape(self.size, other.size)

    def transposed(self) -> "sparse.csc_array":
        """The transpose as a scipy matrix, which sums all the columns of a C-ordered matrix in one sweep."""
        from scipy import sparse

        count = len(self.codes)
        values = np.ones(count) if self.values is None else self.values.astype(float, copy=False)
        return sparse.csc_array((values, self.codes, np.arange(count + 1)), (self.size, count))

    def rows(self, chosen: slice) -> Self:
        return type(self)(self.codes[chosen], self.size, None if self.values is None else self.values[chosen])


@dataclass(frozen=True, eq=False)
class Crossing:
    """Small factors crossed into larger ones, since sums cost as much for two levels as for a hundred.

    Twenty factors of two levels then take a third of the time.
    """

    one_hots: list[OneHot]
    sizes: list[list[int]]  # Of the factors in each.

    @classmethod
    def of(cls, one_hots: Sequence[OneHot]) -> Self:
        crossed: list[OneHot] = []
        sizes: list[list[int]] = []
        for one_hot in one_hots:
            if crossed and one_hot.values is None and 1 < one_hot.size <= _CROSSED_CELLS // crossed[-1].size:
                last = crossed.pop()
                crossed.append(OneHot(last.codes + last.size * one_hot.codes, last.size * one_hot.size))
                sizes[-1].append(one_hot.size)
            else:
                crossed.append(one_hot)
                sizes.append([one_hot.size])
        return cls(crossed, sizes)

    def margins(self, table: np.ndarray, start: int) -> np.ndarray:
        """A table with a row for each cell, from `start` on, as one with a row for each level."""
        if all(len(own) == 1 for own in self.sizes):
            return table
        parts = [table[:start]]
        for one_hot, own in zip(self.one_hots, self.sizes, strict=True):
            cells = table[start : start + one_hot.size].reshape(*own[::-1], table.shape[1])
            axes = range(len(own))
            parts += [cells.sum(axis=tuple(a for a in axes if a != kept)) for kept in reversed(axes)]
            start += one_hot.size
        return np.concatenate([*parts, table[start:]])


def predictor(
    n: int,
    constant: float,
    numbers: Sequence[np.ndarray],
    slopes: np.ndarray,
    terms: Sequence[tuple[OneHot, np.ndarray]],
) -> np.ndarray:
    """The linear predictor of numbers and one-hot terms. Both routes give the same bits."""
    assert len(slopes) == len(numbers) and all(one_hot.size == len(effects) for one_hot, effects in terms)
    result, terms = np.full(n, constant), sorted(terms, key=lambda term: term[0].values is not None)
    if is_compiled():
        one_hots = [one_hot for one_hot, _ in terms]
        effects = np.concatenate([np.zeros(0), *(effects for _, effects in terms)])
        slopes = np.ascontiguousarray(slopes, float)
        add_predictor(
            number_columns(numbers, n), slopes, *for_kernel(one_hots, n), effects, np.empty(_RUN), result
        )
        return result
    for column, slope in zip(numbers, slopes, strict=True):
        result += np.multiply(column, slope, dtype=float)
    for one_hot, effects in terms:
        result += one_hot.times(effects)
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


def for_kernel(one_hots: Sequence[OneHot], n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms as a kernel takes them: checked codes, the values of the last, and where each starts."""
    sizes, values = [s.size for s in one_hots], [s.values for s in one_hots if s.values is not None]
    starts = np.array([0, *accumulate(sizes)], np.int64)
    return code_columns([s.codes for s in one_hots], sizes, n), number_columns(values, n), starts


def _product(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    if left is None or right is None:
        return right if left is None else left
    return left * right
