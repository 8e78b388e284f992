"""The QR decomposition of a block of rows: by Householder reflections, or if it is large by Cholesky-QR."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigreg.errors import DataError
from bigreg.linalg.block import Block, origin_of
from bigreg.linalg.cholesky_qr import TooLarge, Unsuited, cholesky_qr
from bigreg.linalg.grouped import GroupedFactor
from bigreg.linalg.one_hot import OneHot
from bigreg.linalg.triangular import triangle

_SMALL_WORK = 1_000_000  # Up to about this many flops, Householder QR beats the guard's fixed cost.
_MAX_DENSE = 3_000_000  # Numbers in a block whose factors are spelled out.


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of the rows: an indicator column for each group, and one for each group and slope."""

    codes: np.ndarray  # intp. Every code below `size` occurs.
    size: int
    slopes: Sequence[np.ndarray] = ()


@np.errstate(over="ignore", invalid="ignore")
def factor_rows(
    groupings: Sequence[Grouping], numbers: Sequence[np.ndarray], weights: np.ndarray | None = None
) -> GroupedFactor:
    """The factor of rows with positive weights, grouped by the first grouping, or all in one group.

    Its columns are the other groupings' indicators, then every grouping's slopes, then `numbers`. A value
    that is not finite is an error, and is noticed at no cost.
    """
    n = len(numbers[0])
    groupings = groupings or [Grouping(np.broadcast_to(np.intp(0), n), 1)]

    origin = origin_of(numbers)
    one_hots = [OneHot(grouping.codes, grouping.size) for grouping in groupings]
    moved = []
    for number, grouping in enumerate(groupings):
        for slope in grouping.slopes:
            centres = np.empty(grouping.size)
            centres[grouping.codes] = slope
            values = slope - centres.take(grouping.codes)
            moved.append((number, len(one_hots), centres))
            one_hots.append(OneHot(grouping.codes, grouping.size, values))

    block = Block(one_hots, numbers, origin, weights)
    factor = _factor_block(block, len(groupings))
    starts = block.starts - block.starts[1]
    for indicators, one_hot, centres in moved:
        columns = starts[one_hot] + np.arange(len(centres))
        if indicators == 0:
            factor.means[np.arange(len(centres)), columns] += centres
        else:
            for rows in (factor.means, factor.within):
                rows[:, columns] += rows[:, starts[indicators] : starts[indicators + 1]] * centres
    factor.origin[starts[-1] :] = origin
    return factor


def _factor_block(block: Block, n_indicators: int) -> GroupedFactor:
    size = block.width - block.one_hots[0].size
    try:
        if block.n_rows > size and block.n_rows * size * (size + 10) > _SMALL_WORK:
            weights, means, within = cholesky_qr(block, n_indicators)
            return GroupedFactor(weights, np.zeros(size), means, within)
    except TooLarge:
        halves = _pieces(block, -(-block.n_rows // 2))
        return _merged(block, ((_factor_block(half, n_indicators), kept) for half, kept in halves))
    except Unsuited:
        pass
    if not block.is_finite():
        raise DataError("A product of the model's variables is too large for a number; rescale them.")
    if block.n_rows * size <= _MAX_DENSE:
        return _householder(block)
    pieces = _pieces(block, _MAX_DENSE // size)
    return _merged(block, ((_householder(piece), kept) for piece, kept in pieces))


def _householder(block: Block) -> GroupedFactor:
    groups, x = replace(block.one_hots[0], values=block.weights), block.to_dense()
    weights = groups.sums(None)
    means = np.zeros((groups.size, len(x)))
    for _ in range(2):  # The second centring removes the rounding of the first.
        step = groups.cross_dense(x) / weights[:, None]
        means += step
        for column, centres in zip(x, step.T, strict=True):
            column -= centres if groups.size == 1 else centres.take(groups.codes)
    if block.weights is not None:
        x *= np.sqrt(block.weights)
    return GroupedFactor(weights, np.zeros(len(x)), means, triangle(x.T))


def _pieces(block: Block, rows: int) -> Iterator[tuple[Block, np.ndarray]]:
    """Runs of rows without their empty columns, each with the places of the columns that it keeps."""
    for first in range(0, block.n_rows, rows):
        piece = block.rows(slice(first, first + rows))
        one_hots, kept = [], []
        for one_hot, start in zip(piece.one_hots, block.starts, strict=False):
            met, codes = np.unique(one_hot.codes, return_inverse=True)
            one_hots.append(OneHot(codes, len(met), one_hot.values))
            kept.append(start + met)
        yield (
            replace(piece, one_hots=one_hots),
            np.concatenate([*kept, np.arange(block.starts[-1], block.width)]),
        )


def _merged(block: Block, factors: Iterator[tuple[GroupedFactor, np.ndarray]]) -> GroupedFactor:
    groups = block.one_hots[0].size
    size = block.width - groups
    total = GroupedFactor(np.zeros(groups), np.zeros(size), np.zeros((groups, size)), np.zeros((size, size)))
    for factor, kept in factors:
        total = total.merge(factor, kept[kept < groups], kept[kept >= groups] - groups)
    return total
