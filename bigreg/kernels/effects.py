"""Sweeps over the cells of absorbed effects.

A cell has a level in each set of columns, and the levels of all sets are numbered together. Empty `weights`
or `values` stand for ones.
"""

from typing import Annotated, TypeAlias

import numpy as np

from bigreg.kernels.compiler import (
    Array,
    Integers,
    OutIntegers,
    OutTable,
    OutVector,
    Table,
    Vector,
    loop_kernel,
    prefetch,
)
from bigreg.kernels.lanes import LANES, add_to_row, plus_row

Codes: TypeAlias = Annotated[np.ndarray, Array("uint32")]
CodeTable: TypeAlias = Annotated[np.ndarray, Array("uint32", 2)]
OutCodes: TypeAlias = Annotated[np.ndarray, Array("uint32", written=True)]
OutCodeTable: TypeAlias = Annotated[np.ndarray, Array("uint32", 2, written=True)]

# Of a sweep: from the later sets to the first, from the first to the later, and from all to the later.
INWARD, OUTWARD, THROUGH = range(3)
_TILE = 512  # Rows, whose entries stay in cache from one column to the next.
_AHEAD = 48  # Rows, by which the entries of a large table are asked for early.
_CACHED = 1 << 20  # Bytes of a table that is not large.


def aligned_zeros(rows: int, width: int) -> np.ndarray:
    """A table that starts on a line of the cache. Rows that straddle two lines double a sweep's time."""
    room = np.zeros(rows * width + 7)
    return room[-room.ctypes.data % 64 // 8 :][: rows * width].reshape(rows, width)


@loop_kernel
def sweep(levels: CodeTable, weights: Vector, values: Table, way: int, x: Table, out: OutTable) -> None:
    """Add Z' W Y x to `out`. The `way` leads from the sets Y to the sets Z."""

    def between(start: int, stop: int, first: int, last: int, sloped: bool) -> None:
        count, reads, writes = levels.shape[1], np.int64(x.ctypes.data), np.int64(out.ctypes.data)
        for i in range(count):
            ahead = np.uint64(min(i + _AHEAD, count - 1))
            prefetch((writes if start else reads) + 8 * LANES * np.int64(levels[0, ahead]))
            prefetch((reads if start else writes) + 8 * LANES * np.int64(levels[1, ahead]))
            total = plus_row(None, x, levels[start, i], values[start, i] if sloped else 1.0)
            for j in range(start + 1, stop):
                total = plus_row(total, x, levels[j, i], values[j, i] if sloped else 1.0)
            w = weights[i] if len(weights) else 1.0
            for j in range(first, last):
                add_to_row(total, out, levels[j, i], w * values[j, i] if sloped else w)

    # With constant bounds the inner loops are unrolled, which halves the time.
    def among(sets: int, sloped: bool) -> None:
        if way == INWARD:
            between(1, sets, 0, 1, sloped)
        elif way == OUTWARD:
            between(0, 1, 1, sets, sloped)
        else:
            between(0, sets, 1, sets, sloped)

    if len(values) or len(levels) > 3:
        among(len(levels), len(values) > 0)
    elif len(levels) == 2:
        among(2, False)
    else:
        among(3, False)


@loop_kernel
def add_shares(levels: CodeTable, weights: Vector, values: Table, totals: Vector, out: OutVector) -> None:
    """Add to each later level the part of its cells' squares that their first levels explain, each alone."""
    for j in range(1, len(levels)):
        for i in range(levels.shape[1]):
            entry = (weights[i] if len(weights) else 1.0) * (values[j, i] if len(values) else 1.0)
            out[levels[j, i]] += entry / totals[levels[0, i]] * entry


@loop_kernel
def link(left: Codes, right: Codes, parents: OutCodes) -> int:
    """Join the trees of each cell's two levels, and count the joins. A tree's root is its last level."""
    joins = 0
    for i in range(len(left)):
        a, b = parents[left[i]], parents[right[i]]
        if a == b:
            continue
        while parents[a] != a:
            parents[a] = parents[parents[a]]
            a = parents[a]
        while parents[b] != b:
            parents[b] = parents[parents[b]]
            b = parents[b]
        joins += a != b and a != left[i]
        parents[a] = parents[b] = parents[left[i]] = parents[right[i]] = max(a, b)
    return joins


@loop_kernel
def group(
    levels: CodeTable,
    weights: Vector,
    values: Table,
    low: int,
    start: int,
    cursors: OutIntegers,
    grouped_levels: OutCodeTable,
    grouped_weights: OutVector,
    grouped_values: OutTable,
) -> None:
    """Copy each cell whose first level has a cursor, counted from `low`, to the row at that cursor.

    The copies lack the first set, and their levels count from `start`.
    """
    chosen, rows = np.empty(_TILE, np.uint64), np.empty(_TILE, np.uint64)
    for first in range(0, levels.shape[1], _TILE):
        # In three short loops without branches, the misses of the cache overlap.
        count = 0
        for i in range(first, min(first + _TILE, levels.shape[1])):
            chosen[count] = i
            count += (levels[0, i] >= low) & (levels[0, i] < low + len(cursors))
        for k in range(count):
            own = np.uint64(levels[0, chosen[k]]) - np.uint64(low)
            rows[k] = cursors[own]
            cursors[own] += 1
        for j in range(1, len(levels)):
            for k in range(count):
                grouped_levels[rows[k], j - 1] = levels[j, chosen[k]] - start
        for j in range(1, len(values)):
            for k in range(count):
                grouped_values[rows[k], j - 1] = values[j, chosen[k]]
        for k in range(count if len(grouped_weights) else 0):
            grouped_weights[rows[k]] = weights[chosen[k]] if len(weights) else 1.0


@loop_kernel
def add_complement(
    levels: CodeTable,
    weights: Vector,
    values: Table,
    bounds: Integers,
    enough: int,
    diagonal: OutVector,
    border: OutTable,
    places: OutCodeTable,
    entries: OutVector,
) -> tuple[int, int]:
    """Add the cross-products, about their means, of the groups of cells between `bounds`.

    Levels count from the second set. A product off the diagonal is added once: to `border` if it lies in
    the last columns, and otherwise to the lists `places` and `entries`. It stops when those hold `enough` or
    are too short, and gives the numbers of groups done and of entries.
    """
    size, sets, width = len(diagonal), levels.shape[1], border.shape[1]
    near, count = np.uint32(size - width), 0
    sums, seen = np.zeros(size), np.zeros(size, np.bool_)
    met, columns, totals = np.empty(size, np.uint32), np.empty(width, np.uint32), np.empty(width)

    def put(a: int, b: int, product: float, count: int) -> int:
        if count < len(entries):
            places[0, count], places[1, count], entries[count] = a, b, product
        return count + 1

    for done in range(len(bounds) - 1):
        if count >= enough:
            return done, count
        listed, dense, total = 0, 0, 0.0
        for i in range(np.uint64(bounds[done]), np.uint64(bounds[done + 1])):
            ahead = levels[np.minimum(np.int64(i) + _AHEAD, len(levels) - 1), 0]
            row = np.int64(border.ctypes.data) + 8 * width * np.int64(ahead)
            prefetch(row)
            prefetch(row + 8 * width - 1)
            w = weights[i] if len(weights) else 1.0
            total += w
            for j in range(sets):
                a, v = levels[i, j], values[i, j] if len(values) else 1.0
                if not seen[a] and a < near:
                    met[listed], listed = a, listed + 1
                elif not seen[a]:
                    columns[dense], dense = a - near, dense + 1
                seen[a] = True
                sums[a] += w * v
                diagonal[a] += w * v * v
                for k in range(j):
                    product = w * v * values[i, k] if len(values) else w
                    if a < near:
                        count = put(levels[i, k], a, product, count)
                    else:
                        border[levels[i, k], a - near] += product
        for k in range(dense):
            met[listed + k], totals[k] = columns[k] + near, sums[columns[k] + near]
        for j in range(listed + dense):
            a = met[j]
            share = sums[a] / total
            diagonal[a] -= share * sums[a]
            for k in range(j + 1, listed):
                count = put(a, met[k], -share * sums[met[k]], count)
            for k in range(np.uint64(max(j + 1 - listed, 0)), np.uint64(dense)):
                border[a, columns[k]] -= share * totals[k]
            sums[a], seen[a] = 0, False
            if count > len(entries):
                return done, count
    return len(bounds) - 1, count


@loop_kernel
def add_shifted(places: Integers, columns: Integers, shifts: Vector, rows: Table, sums: OutTable) -> None:
    """Add each of the rows, plus its first entry times `shifts`, to `sums` at its place and at `columns`."""
    start, size = np.int64(sums.ctypes.data), 8 * sums.shape[1]
    for i in range(len(places)):
        ahead = start + size * places[min(i + _AHEAD, len(places) - 1)]
        prefetch(ahead)
        prefetch(ahead + size - 1)
        place, weight = np.uint64(places[i]), rows[i, 0]
        for j in range(len(columns)):
            sums[place, np.uint64(columns[j])] += rows[i, j] + weight * shifts[j]


@loop_kernel
def subtract_at(places: Integers, scales: Vector, table: Table, columns: OutTable) -> None:
    """Take the table's row at each place, times its scale if there are any, off that row of some columns."""
    start, size = np.int64(table.ctypes.data), 8 * table.shape[1]
    for first in range(0, len(places), _TILE):
        own, factors = places[first : first + _TILE], scales[first : first + _TILE]
        for place in own[: _TILE * (size * len(table) > _CACHED)]:
            prefetch(start + size * place)
            prefetch(start + size * place + size - 1)
        for j in range(len(columns)):
            column = columns[j, first : first + _TILE]
            for i in range(len(own)):
                column[i] -= table[np.uint64(own[i]), j] * (factors[i] if len(factors) else 1.0)
