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
from bigreg.linalg.triangular import cross_products, solve_upper

_EPS = float(np.finfo(float).eps)
_SAFE_SHARE = 2e-3  # Long sums are off by some tens of eps, so this loses about 1e-12.
_REDUNDANT_SHARE = 1e-11  # In exact counts: above rounding, and below what one row in a block can add.
_TINY, _HUGE = 1e-200, 1e250  # Sums of squares beyond these have underflowed or may overflow.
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
        strips = cls(
            block, np.zeros((0, block.n_rows)), weights, sparse[: len(weights)], sparse[len(weights) :]
        )
        cross = np.zeros((block.width, len(block.numbers)))
        for chunk, dense in block.chunks() if block.numbers else ():
            cross[len(sparse) :] += cross_products(dense)
            if not cross[len(sparse) :].trace() < _HUGE:
                raise Unsuited
            cross[: len(sparse)] += block.sparse_cross(chunk, dense)
        return strips._widened(cross, strips.residuals)

    def with_residuals(self, coefficients: np.ndarray) -> Self:
        """Add the combinations of the groups and columns that `coefficients` gives."""
        block, count = self.block, coefficients.shape[1]
        residuals = np.empty((len(self.residuals) + count, block.n_rows))
        earlier, new = residuals[:-count], residuals[-count:]
        earlier[:] = self.residuals
        cross = np.zeros((block.width + len(residuals), count))
        for chunk, dense in block.chunks():
            values = block.times(chunk, dense, coefficients[: block.width])
            if len(earlier):
                values += np.dot(coefficients[block.width :].T, earlier[:, chunk])
            new[:, chunk] = values
            products = (np.dot(other, values.T) for other in (dense, earlier[:, chunk]))
            cross += np.vstack([block.sparse_cross(chunk, values), *products, cross_products(values)])
        return self._widened(cross, residuals)

    def _widened(self, cross: np.ndarray, residuals: np.ndarray) -> Self:
        """With new columns, given their cross-products with the groups, the columns and each other."""
        groups, known = self.sums.shape
        squares = np.empty((len(cross) - groups,) * 2)
        squares[:known, :known] = self.squares
        squares[:, known:], squares[known:] = cross[groups:], cross[groups:].T
        return type(self)(
            self.block, residuals, self.weights, np.hstack([self.sums, cross[:groups]]), squares
        )

    def cholesky(self, done: "_Pivots", columns: np.ndarray, share: float) -> "_Pivots":
        """Carry a pivoted Cholesky factor on through `columns`, as far as their pivots reach `share`."""
        scale = np.sqrt(self.squares[columns, columns])
        rest, earlier = self._within(columns, columns), len(done.good)
        if earlier:
            top = solve_upper(done.triangle, self._within(done.good, columns), transposed=True)
            rest -= top.T @ top
        rest /= np.outer(scale, scale)
        order, r = np.arange(len(columns)), rest[:0]
        if rest.diagonal().max(initial=0) > share:  # LAPACK would take any positive first pivot.
            r, order, rank, _ = lapack.dpstrf(rest.T, tol=share, overwrite_a=True)
            order -= 1
            r = np.triu(r[:rank]) * scale[order]
        if earlier:
            r = np.block([[done.triangle, top[:, order]], [np.zeros((len(r), earlier)), r]])
        return _Pivots(np.concatenate([done.good, columns[order]]), r)

    def regression(self, pivots: "_Pivots") -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the bad columns on the groups and on the good columns."""
        slopes = solve_upper(pivots.triangle, pivots.rows[:, len(pivots.good) :])
        sums = self.sums[:, pivots.bad] - self.sums[:, pivots.good] @ slopes
        return sums / self.weights[:, None], slopes

    def _within(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        between = self.sums[:, left].T @ (self.sums[:, right] / self.weights[:, None])
        return self.squares[left].take(right, axis=1) - between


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
    """The weights, means and within-group rows of a block whose first strips are indicators."""
    gram = _Gram.of(block)
    squares, groups = gram.squares.diagonal(), len(gram.weights)
    vanishing = np.flatnonzero(squares[len(squares) - len(block.numbers) :] < _TINY).tolist()
    if not squares.max() < _HUGE or any((block.numbers[j] != block.origin[j]).any() for j in vanishing):
        raise Unsuited

    columns, noise = np.flatnonzero(squares), _EPS**2 * squares
    if n_indicators == 1:
        factor = _guarded(gram, _NO_PIVOTS, columns, noise, _MAX_ROUNDS)
    else:
        counted, offsets, slopes = _redundant_indicators(gram, n_indicators)
        factor = _guarded(gram, _NO_PIVOTS, np.setdiff1d(columns, counted.bad), noise, _MAX_ROUNDS)
        factor[:, counted.bad] = factor[:, counted.good] @ slopes
        factor[:groups, counted.bad] += offsets
    return gram.weights, factor[:groups], factor[groups:]


def _redundant_indicators(gram: _Gram, n_indicators: int) -> tuple[_Pivots, np.ndarray, np.ndarray]:
    """The indicator columns that are exact sums of others, and their regression on those.

    Counts are exact, so they decide this whatever the weights, and no residual need be computed.
    """
    block = gram.block
    if block.strips[0].values is not None:
        unweighted = [Strip(strip.codes, strip.size) for strip in block.strips[:n_indicators]]
        gram = _Gram.of(Block(unweighted))
    indicators = np.arange(block.starts[n_indicators] - block.starts[1])
    pivots = gram.cholesky(_NO_PIVOTS, indicators, _REDUNDANT_SHARE)
    offsets, slopes = gram.regression(pivots)
    return pivots, _snapped(offsets), _snapped(slopes)


def _snapped(coefficients: np.ndarray) -> np.ndarray:
    whole = np.round(coefficients)
    return np.where(abs(coefficients - whole) < 1e-8, whole, coefficients)


def _guarded(gram: _Gram, done: _Pivots, columns: np.ndarray, noise: np.ndarray, rounds: int) -> np.ndarray:
    """Group means above within-group rows, for the good columns of `done` and for `columns`; zero for others.

    `noise` is the squared rounding of each column, or for a residual that of the column it came from.
    """
    pivots = gram.cholesky(done, columns, _SAFE_SHARE)
    (groups, known), good, bad = gram.sums.shape, pivots.good, pivots.bad
    if not (gram.squares[bad, bad] * _SAFE_SHARE > noise[bad]).any():
        result = np.zeros((groups + len(good), known))
        result[:groups, pivots.columns] = gram.sums[:, pivots.columns] / gram.weights[:, None]
        result[groups:, pivots.columns] = pivots.rows
        return result
    if not rounds:
        raise Unsuited
    if (len(gram.residuals) + len(bad)) * gram.block.n_rows > _MAX_RESIDUALS:
        raise TooLarge

    offsets, slopes = gram.regression(pivots)
    combination = np.zeros((groups + known, len(bad)))
    combination[:groups], combination[groups + good] = -offsets, -slopes
    combination[groups + bad, np.arange(len(bad))] = 1
    gram = gram.with_residuals(combination)
    residuals = known + np.flatnonzero(gram.squares.diagonal()[known:] > noise[bad])
    result = _guarded(gram, pivots, residuals, np.concatenate([noise, noise[bad]]), rounds - 1)
    result[:, bad] = result[:, known:] + result[:, good] @ slopes
    result[:groups, bad] += offsets
    return result[:, :known]
