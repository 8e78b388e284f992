"""The triangular factors of many keys, updated in place by Householder reflections.

For each key there is a triangle of the rows less the means of their cells, and for each cell a weight and
a mean. A mean is kept as the sum of two doubles, so that neither a far origin nor many updates cost digits.
The arrays are `weights` (keys, cells), `high` and `low` (keys, cells, columns) and `triangles`
(keys, columns, columns), in which a triangle is transposed.
"""

import math

import numpy as np

from bigreg.kernels.columns import Columns, codes_of, doubles_of
from bigreg.kernels.compiler import (
    Cube,
    Integers,
    IntegerTable,
    OutCube,
    OutIntegers,
    OutTable,
    Table,
    Vector,
    kernel,
    summing_kernel,
)

TILE_ROWS = 256  # The most that a run may have.
_PADDING = 8  # Rows are made up to a multiple of this, so that vector instructions take them all.
_TINY, _HUGE = 1e-280, 1e280  # Sums of squares beyond these have underflowed or may overflow.


@kernel
def sort_by_key(keys: Integers, size: int, block: int, order: OutIntegers, ends: OutIntegers) -> None:
    """Order each `block` of rows by key. `ends` are zeros, and become the end of each key in each block."""
    for first in range(0, len(keys), block):
        own, last = ends[first // block * size :], min(first + block, len(keys))
        for row in range(np.uint64(first), np.uint64(last)):
            own[np.uint64(keys[row])] += 1
        start = first
        for key in range(size):
            start, own[key] = start + own[key], start
        for row in range(np.uint64(first), np.uint64(last)):
            place = np.uint64(keys[row])
            order[np.uint64(own[place])] = row
            own[place] += 1


@summing_kernel
def _reflect(triangles: OutCube, key: int, tile: OutTable, count: int) -> None:
    """Add the first `count` rows of a tile, which is (columns, rows) and is used up, to a key's triangle."""
    rows, width = np.uint64(-(-count // _PADDING) * _PADDING), np.uint64(len(tile))
    for j in range(width):
        for i in range(np.uint64(count), rows):
            tile[j, i] = 0
    for j in range(width):
        top, squares = triangles[key, j, j], 0.0
        for i in range(rows):
            squares += tile[j, i] * tile[j, i]
        norm = math.sqrt(top * top + squares)
        if not (squares > _TINY and norm * norm < _HUGE):
            norm = 0.0
            for i in range(rows):
                if tile[j, i] != 0:
                    norm = math.hypot(norm, tile[j, i])
            if norm == 0:
                continue
            norm = math.hypot(norm, top)
        norm = math.copysign(norm, top)
        scale, factor = 1 / (top + norm), (top + norm) / norm
        for i in range(rows):
            tile[j, i] *= scale
        triangles[key, j, j] = -norm
        for k in range(j + np.uint64(1), width):
            dot = triangles[key, k, j]
            for i in range(rows):
                dot += tile[j, i] * tile[k, i]
            dot *= factor
            triangles[key, k, j] -= dot
            for i in range(rows):
                tile[k, i] -= dot * tile[j, i]


@kernel
def _pool(
    weights: OutTable,
    high: OutCube,
    low: OutCube,
    key: int,
    count: int,
    cells: Integers,
    added: Vector,
    tile: OutTable,
    rest: Table,
) -> None:
    """Pool each of `count` points with its cell, and leave in its place the row that the scatter gains.

    A point is a row of the tile plus that of `rest`, and has the weight `added`.
    """
    k = np.uint64(key)
    for i in range(np.uint64(count)):
        c = np.uint64(cells[i])
        before, weight = weights[k, c], added[i]
        weights[k, c] = before + weight
        inverse = 1 / (before + weight)
        root = math.sqrt(before * inverse * weight)
        # The mean moves from the heavier side, for a point of slight weight may lie far from all others.
        heavier = weight > before
        share = -before * inverse if heavier else weight * inverse
        for j in range(np.uint64(len(tile))):
            base, small = high[k, c, j], low[k, c, j]
            gap = (tile[j, i] - base) + (rest[j, i] - small)
            if heavier:
                base, small = tile[j, i], rest[j, i]
            step = small + share * gap
            high[k, c, j] = base + step
            low[k, c, j] = step - ((base + step) - base)
            tile[j, i] = root * gap


@summing_kernel
def _centre(tile: OutTable, count: int, rest: OutTable) -> None:
    """Turn `count` rows of unit weight into their mean, the first plus `rest`, and their scatter."""
    rows = np.uint64(count)
    for j in range(np.uint64(len(tile))):
        a, b, c = tile[j, 0], tile[j, count // 2], tile[j, count - 1]
        origin, total = max(min(a, b), min(max(a, b), c)), 0.0  # Their median, as one may lie far out.
        for i in range(rows):
            tile[j, i] -= origin
        for i in range(rows):
            total += tile[j, i]
        shift = (total + math.sqrt(count) * tile[j, 0]) / (count + math.sqrt(count))
        for i in range(rows):
            tile[j, i] -= shift
        tile[j, 0], rest[j, 0] = origin, total / count


@kernel
def add_rows(
    weights: OutTable,
    high: OutCube,
    low: OutCube,
    triangles: OutCube,
    order: Integers,
    runs: IntegerTable,
    cells: Integers,
    row_weights: Vector,
    numbers: Columns,
    places: Integers,
    spots: Columns,
    values: Columns,
) -> None:
    """Add runs of rows with positive weights. `cells` and `row_weights` may be empty, for zeros and ones.

    A run is a key, a start in `order` and a count. The columns `numbers` belong at `places`. Each of
    `values` belongs, row by row, at the one of `spots`.
    """
    width = triangles.shape[1]
    tile, rest = np.zeros((width, TILE_ROWS + _PADDING)), np.zeros((width, TILE_ROWS + _PADDING))
    own_cells, added = np.zeros(TILE_ROWS, np.int64), np.ones(TILE_ROWS)
    for run in range(len(runs)):
        key, at, count = runs[run, 0], np.uint64(runs[run, 1]), np.uint64(runs[run, 2])
        for j in range(width if width > len(numbers) else 0):
            for i in range(count):
                tile[j, i] = 0
        for j in range(len(numbers)):
            column, place = doubles_of(numbers, j), np.uint64(places[j])
            for i in range(count):
                tile[place, i] = column[np.uint64(order[at + i])]
        for j in range(len(values)):
            column, own = doubles_of(values, j), codes_of(spots, j)
            for i in range(count):
                tile[own[order[at + i]], i] = column[order[at + i]]
        for i in range(count if len(cells) else np.uint64(0)):
            own_cells[i] = cells[np.uint64(order[at + i])]
        for i in range(count if len(row_weights) else np.uint64(0)):
            added[i] = row_weights[np.uint64(order[at + i])]
        points = int(count)
        if not (len(cells) or len(row_weights)):
            _centre(tile, points, rest)
            points, added[0] = 1, count
        _pool(weights, high, low, key, points, own_cells, added, tile, rest)
        _reflect(triangles, key, tile, int(count))


@kernel
def add_factors(
    weights: OutTable,
    high: OutCube,
    low: OutCube,
    triangles: OutCube,
    keys: Integers,
    cells: Integers,
    places: Integers,
    other_weights: Table,
    other_high: Cube,
    other_low: Cube,
    other_triangles: Cube,
) -> None:
    """Add other factors, whose keys, cells and columns belong at `keys`, `cells` and `places`."""
    width, size = triangles.shape[1], len(places)
    shape = width, len(cells) + size + _PADDING
    tile, rest, own_cells, added = np.zeros(shape), np.zeros(shape), cells.copy(), np.zeros(len(cells))
    for other in range(len(keys)):
        for j in range(width if width > size else 0):
            for i in range(shape[1]):
                tile[j, i] = 0
        count = 0
        for cell in range(len(cells)):
            own_cells[count], added[count] = cells[cell], other_weights[other, cell]
            if added[count] > 0:
                for j in range(size):
                    tile[places[j], count] = other_high[other, cell, j]
                    rest[places[j], count] = other_low[other, cell, j]
                count += 1
        _pool(weights, high, low, keys[other], count, own_cells, added, tile, rest)
        for j in range(size):
            for i in range(size):
                tile[places[j], count + i] = other_triangles[other, j, i]
        _reflect(triangles, keys[other], tile, count + size)
