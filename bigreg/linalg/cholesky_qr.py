"""The factor of a block from its cross-products, with a guard that keeps QR's accuracy.

A Cholesky pivot that is the share s of its column's sum of squares has a relative error near eps / s.
Columns with a fair share are taken from the cross-products. Each of the others is replaced by its
residual on those, computed row by row, and the step is repeated. So a collinear column or a nearly
perfect fit costs one more look at the block, and digits are lost no faster than in Householder QR.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from bigreg.linalg.block import Block, squares_in_range
from bigreg.linalg.triangular import solve_upper
from bigreg.linalg.unlocked import dpstrf

_EPS = float(np.finfo(float).eps)
_SAFE_SHARE = 2e-3  # Long sums are off by some tens of eps, so this loses about 1e-12.
_REDUNDANT_SHARE = 1e-11  # In exact counts: above rounding, and below what one row in a block can add.
_MAX_ROUNDS = 6  # Each gains at least eight digits, unless the columns form a long chain of near-copies.
_MAX_RESIDUALS = 6_000_000  # Numbers held at once.


class Unsuited(Exception):
    """The block needs Householder QR: its squares are out of range, or the guard keeps failing."""


class TooLarge(Exception):
    """The block must be split, for its residuals would take too much memory."""


@dataclass(frozen=True, eq=False)
class _Gram:
    """The cross-products of a block, and of residual columns that were added to it."""

    block: Block
    weights: np.ndarray  # (groups,)
    sums: np.ndarray  # (groups, columns)
    squares: np.ndarray  # (columns, columns)
    n_residuals: int = 0  # The last of the block's numbers.

    @classmethod
    def of(cls, block: Block) -> Self:
        weights, numbers, one_hots = block.cross_products()
        groups = len(weights)
        return cls(block, weights, *_bordered(one_hots[:groups], one_hots[groups:], numbers))

    def with_residuals(self, coefficients: np.ndarray) -> Self:
        """Add the combinations of the groups and columns that `coefficients` gives."""
        block = self.block.widened(self.block.times(coefficients))
        cross = block.cross_products(known=len(self.block.numbers)).numbers
        count = self.n_residuals + coefficients.shape[1]
        return type(self)(block, self.weights, *_bordered(self.sums, self.squares, cross), count)

    def cholesky(self, done: "_Pivots", columns: np.ndarray, share: float) -> "_Pivots":
        """Carry a pivoted Cholesky factor on through `columns`, as far as their pivots reach `share`."""
        scale = np.sqrt(self.squares.diagonal().take(columns))
        rest, earlier = self._within(columns, columns), len(done.good)
        if earlier:
            top = solve_upper(done.triangle, self._within(done.good, columns), transposed=True)
            rest -= top.T @ top
        rest /= scale
        rest /= scale[:, None]
        r, order = _pivoted_cholesky(rest, share)
        r *= scale[order]
        if earlier:
            r = np.block([[done.triangle, top[:, order]], [np.zeros((len(r), earlier)), r]])
        return _Pivots(np.concatenate([done.good, columns[order]]), r)

    def regression(self, pivots: "_Pivots") -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the bad columns on the groups and on the good columns."""
        slopes = solve_upper(pivots.triangle, pivots.rows[:, len(pivots.good) :])
        sums = self.sums[:, pivots.bad] - self.sums[:, pivots.good] @ slopes
        return sums / self.weights[:, None], slopes

    def _within(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        result = self.squares.take(left, axis=0).take(right, axis=1)
        result -= np.dot(
            self.sums.take(left, axis=1).T, self.sums.take(right, axis=1) / self.weights[:, None]
        )
        return result


def _pivoted_cholesky(squares: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the factor whose pivots reach `share`, and the order of its columns."""
    as_given = np.arange(len(squares))
    if not squares.diagonal().max(initial=0) > share:  # LAPACK would take any positive first pivot.
        return np.zeros((0, len(squares))), as_given
    r, order, rank = dpstrf(squares, share)
    if rank == len(squares):  # Then any order is as accurate, and triangles merge five times as fast.
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(squares.T).T, as_given
    return np.triu(r[:rank]), order


def _bordered(sums: np.ndarray, squares: np.ndarray, cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`sums` and `squares` with new columns, given those columns' cross-products with all."""
    groups, known = sums.shape
    if not known:
        return cross[:groups], cross[groups:]
    result = np.empty((len(cross) - groups,) * 2)
    result[:known, :known] = squares
    result[:, known:], result[known:] = cross[groups:], cross[groups:].T
    return np.hstack([sums, cross[:groups]]), result


@dataclass(frozen=True, eq=False)
class _Pivots:
    """The rows of a Cholesky factor that stopped early. The good columns gave them, and the bad did not."""

    columns: np.ndarray
    rows: np.ndarray

    @property
    def good(self) -> np.ndarray:
        return self.columns[: len(self.rows)]

    @property
    def bad(self) -> np.ndarray:
        return self.columns[len(self.rows) :]

    @property
    def triangle(self) -> np.ndarray:
        return self.rows[:, : len(self.rows)]


_NO_PIVOTS = _Pivots(np.zeros(0, np.intp), np.zeros((0, 0)))


def cholesky_qr(block: Block, n_indicators: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights, means and within-group rows of a block whose first one-hot terms are indicators."""
    gram = _Gram.of(block)
    squares, groups = gram.squares.diagonal(), len(gram.weights)
    if not squares_in_range(squares, block.numbers, block.origin):
        raise Unsuited

    # Each further factor's indicators add up to one, so its heaviest follows from the others.
    ends = (block.starts[1 : n_indicators + 1] - groups).tolist()
    implied = [start + int(squares[start:end].argmax()) for start, end in pairwise(ends)]
    noise, wanted = _EPS**2 * squares, squares > 0
    wanted[implied] = False
    pivots = gram.cholesky(_NO_PIVOTS, wanted.nonzero()[0], _SAFE_SHARE)
    if implied and (pivots.bad < ends[-1]).any():
        counted, offsets, slopes = _redundant_indicators(gram, n_indicators)
        columns = np.setdiff1d(np.flatnonzero(squares), counted.bad)
        factor = _guarded(gram, gram.cholesky(_NO_PIVOTS, columns, _SAFE_SHARE), noise, _MAX_ROUNDS)
        factor[:, counted.bad] = factor[:, counted.good] @ slopes
        factor[:groups, counted.bad] += offsets
    else:
        factor = _guarded(gram, pivots, noise, _MAX_ROUNDS)
        for column, (start, end) in zip(implied, pairwise(ends), strict=True):
            factor[:, column] = -factor[:, start:end].sum(axis=1)
            factor[:groups, column] = gram.sums[:, column] / gram.weights
    return gram.weights, factor[:groups], factor[groups:]


def _redundant_indicators(gram: _Gram, n_indicators: int) -> tuple[_Pivots, np.ndarray, np.ndarray]:
    """The indicator columns that are exact sums of others, and their regression on those.

    Counts are exact, so they decide this whatever the weights, and no residual need be computed.
    """
    block = gram.block
    if block.weights is not None:
        gram = _Gram.of(Block(block.one_hots[:n_indicators], [], np.zeros(0)))
    indicators = np.arange(block.starts[n_indicators] - block.starts[1])
    pivots = gram.cholesky(_NO_PIVOTS, indicators, _REDUNDANT_SHARE)
    offsets, slopes = gram.regression(pivots)
    return pivots, _snapped(offsets), _snapped(slopes)


def _snapped(coefficients: np.ndarray) -> np.ndarray:
    whole = np.round(coefficients)
    return np.where(abs(coefficients - whole) < 1e-8, whole, coefficients)


def _guarded(gram: _Gram, pivots: _Pivots, noise: np.ndarray, rounds: int) -> np.ndarray:
    """Group means above within-group rows, for the columns of `pivots`; zero for others.

    `noise` is the squared rounding of each column, or for a residual that of the column it came from.
    """
    (groups, known), good, bad = gram.sums.shape, pivots.good, pivots.bad
    if not (len(bad) and (gram.squares[bad, bad] * _SAFE_SHARE > noise[bad]).any()):
        result = np.zeros((groups + len(good), known))
        result[:groups, pivots.columns] = gram.sums[:, pivots.columns] / gram.weights[:, None]
        result[groups:, pivots.columns] = pivots.rows
        return result
    if not rounds:
        raise Unsuited
    if (gram.n_residuals + len(bad)) * gram.block.n_rows > _MAX_RESIDUALS:
        raise TooLarge

    offsets, slopes = gram.regression(pivots)
    combination = np.zeros((groups + known, len(bad)))
    combination[:groups], combination[groups + good] = -offsets, -slopes
    combination[groups + bad, np.arange(len(bad))] = 1
    gram = gram.with_residuals(combination)
    residuals = known + np.flatnonzero(gram.squares.diagonal()[known:] > noise[bad])
    result = _guarded(
        gram, gram.cholesky(pivots, residuals, _SAFE_SHARE), np.concatenate([noise, noise[bad]]), rounds - 1
    )
    result[:, bad] = result[:, known:] + result[:, good] @ slopes
    result[:groups, bad] += offsets
    return result[:, :known]
