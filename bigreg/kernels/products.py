"""Cross-products of numbers and of factors that stay codes.

Rows are centred and weighted into a tile that stays in cache, so each is fetched from memory once. The
tile has a row for each column, after one for the roots of the weights, and zeros up to a multiple of three.
"""

import numpy as np

from bigreg.kernels.columns import Columns, codes_of, doubles_of, read_numbers
from bigreg.kernels.compiler import (
    Integers,
    IntegerTable,
    OutCube,
    OutTable,
    Table,
    Vector,
    kernel,
    summing_kernel,
)

LANES = 3  # Nine running sums and their six factors fit the sixteen registers of AVX2.


@kernel
def _fill_tile(
    numbers: Columns, origin: Vector, weights: Vector, first: int, count: int, tile: OutTable
) -> None:
    """Take `count` rows from `first` on, less `origin`. Without `weights`, the first row is left as it is."""
    for i in range(count if len(weights) else 0):
        tile[0, i] = np.sqrt(weights[np.uint64(first + i)])
    for j in range(len(numbers)):
        read_numbers(numbers, j, first, origin[j], tile[j + 1, :count])
        for i in range(count if len(weights) else 0):
            tile[j + 1, i] *= tile[0, i]


@summing_kernel
def _add_products(tile: Table, count: int, known: int, products: OutTable) -> None:
    """Add the cross-products of the tile's rows with those from `known` on."""
    for k in range(known - known % LANES, len(tile), LANES):
        for j in range(0, k + 1, LANES):
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for i in range(count):
                a0, a1, a2 = tile[j, i], tile[j + 1, i], tile[j + 2, i]
                b0, b1, b2 = tile[k, i], tile[k + 1, i], tile[k + 2, i]
                s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
                s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
            for place, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                row, column = j + place // LANES, k + place % LANES
                products[row, column] += total
                if j < k:
                    products[column, row] = products[row, column]


@kernel
def _add_by_code(tile: Table, known: int, codes: Integers, entries: Vector, sums: OutTable) -> None:
    """Add each row of the data, times its entry, to the sums of its level, from the column `known` on."""
    for i in range(len(codes)):
        level, entry = np.uint64(codes[i]), entries[i]
        for j in range(np.uint64(known), np.uint64(sums.shape[1])):
            sums[level, j] += entry * tile[j, i]


@kernel
def add_tiles(
    numbers: Columns,
    origin: Vector,
    weights: Vector,
    codes: Columns,
    slopes: Columns,
    starts: Integers,
    first: int,
    last: int,
    known: int,
    tile: OutTable,
    entries: OutTable,
    products: OutTable,
    sums: OutTable,
    pairs: OutTable,
) -> None:
    """Add the weighted cross-products of the rows from `first` to `last`, a tile at a time.

    Each column of `codes` stands for indicators, the last of them times `slopes`; `starts` says where they
    lie. `products` gets the numbers with each other, `sums` the indicators with the numbers, and `pairs`
    the indicators with those after the first set, on and above the diagonal. An empty one is skipped.
    """
    step, plain = entries.shape[1], len(codes) - len(slopes)
    for row in range(first, last, step):
        count = min(step, last - row)
        _fill_tile(numbers, origin, weights, row, count, tile)
        if len(products):
            _add_products(tile, count, known, products)
        for k in range(len(codes)):
            own, right = codes_of(codes, k)[row : row + count], tile[0]
            if k >= plain:
                right = entries[k - plain]
                read_numbers(slopes, k - plain, row, 0.0, right[:count])
                for i in range(count):
                    right[i] *= tile[0, i]
            _add_by_code(tile, known, own, right, sums[starts[k] : starts[k + 1]])
            for j in range(k + 1 if k and len(pairs) else 0):
                other, left = (
                    codes_of(codes, j)[row : row + count],
                    entries[j - plain] if j >= plain else tile[0],
                )
                top, side = starts[j], starts[k] - starts[1]
                for i in range(count):
                    pairs[np.uint64(top + other[i]), np.uint64(side + own[i])] += left[i] * right[i]


@kernel
def add_runs(
    numbers: Columns,
    origin: Vector,
    weights: Vector,
    cells: Integers,
    order: Integers,
    runs: IntegerTable,
    tile: OutTable,
    products: OutCube,
    sums: OutCube,
) -> None:
    """As `add_tiles` for one factor, `cells`, but by key. A run is a key, a start in `order` and a count."""
    codes = np.zeros(tile.shape[1], np.int64)
    for run in range(len(runs)):
        key, rows = runs[run, 0], order[runs[run, 1] : runs[run, 1] + runs[run, 2]]
        count, padded = len(rows), -(-len(rows) // 8) * 8  # So that vector instructions take all the rows.
        for i in range(count):
            tile[0, i] = np.sqrt(weights[rows[i]]) if len(weights) else 1.0
        for j in range(len(numbers)):
            column, centre = doubles_of(numbers, j), origin[j]
            for i in range(count):
                tile[j + 1, i] = column[np.uint64(rows[i])] - centre
            for i in range(count if len(weights) else 0):
                tile[j + 1, i] *= tile[0, i]
        for j in range(len(tile)):
            for i in range(count, padded):
                tile[j, i] = 0
        if len(products):
            _add_products(tile, padded, 0, products[key])
        if len(cells):
            for i in range(count):
                codes[i] = cells[np.uint64(rows[i])]
            _add_by_code(tile, 0, codes[:count], tile[0], sums[key])
