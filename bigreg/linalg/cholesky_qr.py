"""The factor of a block from its cross-products, with a guard that keeps QR's accuracy.

A Cholesky pivot that is the share s of its column's sum of squares has a relative error near eps / s.
Columns with a fair share are taken from the cross-products. Each of the others is replaced by its
residual on those, computed row by row, and the step is repeated. So a collinear column or a nearly
perfect fit costs one more look at the block, and digits are lost no faster than in Householder QR.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from bigreg.linalg.block import Block, Strip
from bigreg.linalg.triangular import solve_upper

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
    residuals: np.ndarray
    weights: np.ndarray  # (groups,)
    sums: np.ndarray  # (groups, columns)
    squares: np.ndarray  # (columns, columns)

    @classmethod
    def of(cls, block: Block) -> Self:
        weights, sparse = block.sparse_gram()
        groups = len(weights)
        # Unlike `@`, `dot` releases the GIL however few the columns.
        dense = np.dot(block.dense, block.dense.T)
        strips = cls(block, block.dense[:0], weights, sparse[:groups], sparse[groups:])
        return strips._widened(block.dense, dense, strips.residuals) if len(dense) else strips

    def with_residuals(self, coefficients: np.ndarray) -> Self:
        """Add the combinations of the groups and columns that `coefficients` gives."""
        width = self.block.width
        new = self.block.times(coefficients[:width])
        if len(self.residuals):
            new += coefficients[width:].T @ self.residuals
        dense = np.vstack([np.dot(earlier, new.T) for earlier in (self.block.dense, self.residuals, new)])
        return self._widened(new, dense, np.vstack([self.residuals, new]))

    def _widened(self, new: np.ndarray, dense: np.ndarray, residuals: np.ndarray) -> Self:
        groups, known = self.sums.shape
        cross = np.vstack([self.block.sparse_cross(new), dense])
        squares = np.empty((known + len(new),) * 2)
        squares[:known, :known] = self.squares
        squares[:, known:], squares[known:] = cross[groups:], cross[groups:].T
        return type(self)(
            self.block, residuals, self.weights, np.hstack([self.sums, cross[:groups]]), squares
        )

    def cholesky(self, columns: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Pivoted Cholesky within groups, which stops at `share`: the order taken, and the rows made."""
        if not len(columns):
            return columns, np.zeros((0, 0))
        scale = np.sqrt(self.squares[columns, columns])
        between = self.sums[:, columns] / np.sqrt(self.weights)[:, None] / scale
        within = self.squares[np.ix_(columns, columns)] / scale / scale[:, None] - between.T @ between
        if within.diagonal().max() <= share:  # LAPACK takes any positive first pivot.
            return np.arange(len(columns)), np.zeros((0, len(columns)))
        r, order, rank, _ = lapack.dpstrf(within.T, tol=share, overwrite_a=True)
        order -= 1
        return order, np.triu(r[:rank]) * scale[order]

    def regression(self, good: np.ndarray, bad: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the columns `bad` on the groups and on `good`, from their Cholesky rows."""
        slopes = solve_upper(r[:, : len(good)], r[:, len(good) :])
        return (self.sums[:, bad] - self.sums[:, good] @ slopes) / self.weights[:, None], slopes


def cholesky_qr(block: Block, n_indicators: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights, means and within-group rows of a block whose first strips are indicators."""
    with np.errstate(over="ignore", invalid="ignore"):
        gram = _Gram.of(block)
    squares, groups = gram.squares.diagonal(), len(gram.weights)
    vanishing = np.flatnonzero(squares[len(squares) - len(block.dense) :] < 1e-200)
    if not squares.max() < 1e250 or block.dense[vanishing].any():
        raise Unsuited

    redundant, others, offsets, slopes = _redundant_indicators(gram, n_indicators)
    taken = squares > 0
    taken[redundant] = False
    columns = np.flatnonzero(taken)
    rows = _guarded(gram, columns, _EPS**2 * squares[columns], _MAX_ROUNDS)

    factor = np.zeros((len(rows), len(squares)))
    factor[:, columns] = rows
    factor[:, redundant] = factor[:, others] @ slopes
    factor[:groups, redundant] += offsets
    return gram.weights, factor[:groups], factor[groups:]


def _redundant_indicators(gram: _Gram, n_indicators: int) -> tuple[np.ndarray, ...]:
    """The indicator columns that are exact sums of others, with those others and their coefficients.

    Counts are exact, so they decide this whatever the weights, and no residual need be computed.
    """
    block = gram.block
    if n_indicators > 1 and block.strips[0].values is not None:
        unweighted = [Strip(strip.codes, strip.size) for strip in block.strips[:n_indicators]]
        gram = _Gram.of(Block(unweighted, block.dense[:0]))
    indicators = np.arange(block.starts[n_indicators] - block.starts[1])
    order, r = gram.cholesky(indicators, _REDUNDANT_SHARE)
    others, redundant = order[: len(r)], order[len(r) :]
    return redundant, others, *map(_snapped, gram.regression(others, redundant, r))


def _snapped(coefficients: np.ndarray) -> np.ndarray:
    whole = np.round(coefficients)
    return np.where(abs(coefficients - whole) < 1e-8, whole, coefficients)


def _guarded(gram: _Gram, columns: np.ndarray, noise: np.ndarray, rounds: int) -> np.ndarray:
    """The group means of `columns` above their within-group rows. `noise` is each one's squared rounding."""
    order, r = gram.cholesky(columns, _SAFE_SHARE)
    (groups, known), rank = gram.sums.shape, len(r)
    good, bad = columns[order[:rank]], columns[order[rank:]]
    result = np.vstack([gram.sums[:, columns[order]] / gram.weights[:, None], r])

    squares = gram.squares[bad, bad]
    # What is left of a residual may be no more than the rounding of the column that it came from.
    if (squares * _SAFE_SHARE > noise[order[rank:]]).any():
        if not rounds:
            raise Unsuited
        if (len(gram.residuals) + len(bad)) * gram.block.n_rows > _MAX_RESIDUALS:
            raise TooLarge
        offsets, slopes = gram.regression(good, bad, r)
        combination = np.zeros((groups + known, len(bad)))
        combination[:groups], combination[groups + good] = -offsets, -slopes
        combination[groups + bad, np.arange(len(bad))] = 1
        gram = gram.with_residuals(combination)

        replaced = np.concatenate([good, known + np.arange(len(bad))])
        nonzero = gram.squares[replaced, replaced] > 0
        rows = _guarded(gram, replaced[nonzero], noise[order][nonzero], rounds - 1)
        result = np.zeros((len(rows), len(columns)))
        result[:, nonzero] = rows
        result[:, rank:] += result[:, :rank] @ slopes
        result[:groups, rank:] += offsets
    return result[:, np.argsort(order)]
