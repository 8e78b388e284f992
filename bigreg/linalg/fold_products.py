"""The cross-products of folds, with a guard that keeps the digits of every training set.

Adding cross-products takes a third of the work of reflecting rows, and needs no decomposition for each fold
of each batch. It loses digits with the square of the condition number, but only that of the rows which
are solved together matters. So a batch's folds are put in two halves, of which each training set holds
at least one. If both are well conditioned, then so are the batch's rows in any training set, and so is a
sum of such batches.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.kernels.by_key import TILE_ROWS
from bigreg.kernels.columns import checked_codes, double_columns
from bigreg.kernels.products import add_runs
from bigreg.linalg.block import WIDE, new_tile, origin_of, squares_in_range
from bigreg.linalg.stacked import StackedFactor, runs_by_key
from bigreg.linalg.unlocked import dpstrf, dsyrk

_SAFE_SHARE = 5e-4  # Of a batch's sums of squares, that each half must keep in any direction.


@dataclass(frozen=True, eq=False)
class FoldProducts(StackedFactor):
    """A stacked factor of plain numbers whose `within` holds cross-products, on and below the diagonal."""

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(
        cls,
        folds: np.ndarray,
        cells: np.ndarray | None,
        shape: tuple[int, int],
        numbers: Sequence[np.ndarray],
        weights: np.ndarray | None,
    ) -> Self | None:
        """The cross-products of a batch, or None if it fails the guard. `shape` is (folds, cells)."""
        origin, own = origin_of(numbers), slice(1, 1 + len(numbers))
        products, sums = _summed(folds, cells, shape, numbers, origin, weights)
        scatter, totals = products[:, own, own], sums[:, :, 0].copy()
        squares = scatter.diagonal(axis1=1, axis2=2).sum(axis=0)
        if not squares_in_range(squares, numbers, origin):
            return None
        means = sums[:, :, own] / np.where(totals > 0, totals, 1)[..., None]
        for fold in range(len(scatter)):
            scatter[fold] -= np.dot(means[fold].T * totals[fold], means[fold])
        filled = np.flatnonzero(totals.any(axis=1))
        if not all(_is_safe(scatter, half, squares) for half in (filled[::2], filled[1::2]) if len(half)):
            return None
        return cls(totals.T, np.tile(origin, (*shape, 1)).T, means.T, scatter.T)

    def add(self, other: Self, columns: np.ndarray, cells: np.ndarray, problems: np.ndarray) -> None:
        weights, origins, means, scatter = self._transposed()
        spots, added = np.ix_(problems, cells), other.weights.T
        before = weights[spots]
        origins[spots] = origin = np.where(before[..., None] > 0, origins[spots], other.origin.T)
        gaps = (other.origin.T - origin) + other.means.T - means[spots]
        shares = added / np.where(added > 0, before + added, 1)
        weights[spots] += added
        means[spots] += shares[..., None] * gaps
        for problem, theirs, gap, weight in zip(problems, other.within.T, gaps, before * shares, strict=True):
            scatter[problem] += theirs
            scatter[problem] += np.dot(gap.T * weight, gap)

    def root(self, problem: int) -> np.ndarray:
        scatter = self.within[..., problem]
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(scatter).T
        # A fold by itself may be singular.
        scale = np.sqrt(np.where(scatter.diagonal() > 0, scatter.diagonal(), 1))
        r, order, rank = dpstrf(scatter.T / np.outer(scale, scale), -1.0)
        return np.triu(r[:rank])[:, np.argsort(order)] * scale


def _summed(
    folds: np.ndarray,
    cells: np.ndarray | None,
    shape: tuple[int, int],
    numbers: Sequence[np.ndarray],
    origin: np.ndarray,
    weights: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """For each fold, the cross-products of a one and the numbers less `origin`, and their sums by cell."""
    rows, tile = len(folds), new_tile(1 + len(numbers), TILE_ROWS)
    order, runs = runs_by_key(folds, shape[0], weights)
    products, sums = np.zeros((shape[0], len(tile), len(tile))), np.zeros((*shape, len(tile)))
    inputs = (
        double_columns(numbers, rows),
        origin,
        np.zeros(0) if weights is None else np.ascontiguousarray(weights, float).reshape(rows),
        np.zeros(0, np.int64) if cells is None else checked_codes(cells, shape[1]).reshape(rows),
        order,
    )
    if len(numbers) < WIDE:
        add_runs(*inputs, runs, tile, products, sums)
    else:
        for run in runs:
            add_runs(*inputs, run[None], tile, products[:0], sums)
            dsyrk(tile, int(run[2]), products[run[0]])
    return products, products[:, :1] if cells is None else sums


def _is_safe(scatter: np.ndarray, half: np.ndarray, squares: np.ndarray) -> bool:
    total = scatter[half[0]].copy()
    for fold in half[1:]:
        total += scatter[fold]
    # A constant column is exactly zero, and is let through.
    total.flat[:: len(total) + 1] -= np.where(squares > 0, _SAFE_SHARE * squares, -1)
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(total.T)
        return True
    return False
