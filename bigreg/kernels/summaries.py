"""The count, sums and range of each of some columns, and the counts of codes, in one look at each."""

import numpy as np

from bigreg.kernels.columns import Columns, doubles_of, read_numbers
from bigreg.kernels.compiler import OutIntegers, OutTable, OutVector, Table, Vector, kernel, summing_kernel

_BLOCK = 2048
_MAGNITUDE = 2**63 - 1


@kernel
def _ordered(bits: int) -> int:
    """The bits of a double as an integer of the same order, and back. Only their minimum is vectorised."""
    return bits ^ (bits >> 63 & _MAGNITUDE)


@summing_kernel
def _add_block(values: Vector, holes: Vector, sums: OutVector) -> None:
    bits, origin = values.view(np.int64), sums[5]
    count, total, squares, low, high = len(values), 0.0, 0.0, _MAGNITUDE, -_MAGNITUDE
    for i in range(0 if len(holes) else count):
        total += values[i] - origin
        squares += (values[i] - origin) ** 2
        low, high = min(low, _ordered(bits[i])), max(high, _ordered(bits[i]))
    if len(holes) or np.isnan(total):
        count, total, squares, low, high = 0, 0.0, 0.0, _MAGNITUDE, -_MAGNITUDE
        skipped, nans = holes if len(holes) else values, 0
        for i in range(len(values)):
            used, key = (values[i] == values[i]) & (skipped[i] == skipped[i]), _ordered(bits[i])
            deviation = values[i] - origin if used else 0.0
            count, total, squares = count + used, total + deviation, squares + deviation**2
            low, high = min(low, key if used else _MAGNITUDE), max(high, key if used else -_MAGNITUDE)
            nans += values[i] != values[i]
        sums[6] += nans
    if count:
        sums[0], sums[1], sums[2] = sums[0] + count, sums[1] + total, sums[2] + squares
        sums[3] = min(sums[3], np.int64(_ordered(low)).view(np.float64))
        sums[4] = max(sums[4], np.int64(_ordered(high)).view(np.float64))


@kernel
def add_summaries(columns: Columns, holes: Vector, sums: OutTable) -> None:
    """Fill in each column's count, sum, squares, least, greatest, origin of the sums, and count of NaN.

    NaN is skipped. `holes` is empty, or has NaN for each row to skip.
    """
    room = np.empty(_BLOCK)
    for place in range(len(columns)):
        rows, own = np.int64(columns[place, 1]), sums[place]
        for first in range(0, rows, _BLOCK):
            if columns[place, 2] == 0:
                block = doubles_of(columns, place)[first : first + _BLOCK]
            else:
                block = room[: min(_BLOCK, rows - first)]
                read_numbers(columns, place, first, 0.0, block)
            skipped = holes[first : first + _BLOCK]
            for i in range(0 if own[0] else len(block)):
                if np.isfinite(block[i] + (skipped[i] if len(holes) else 0.0)):
                    own[5] = block[i]
                    break
            _add_block(block, skipped, own)


@kernel
def add_counts(column: Columns, holes: Vector, low: float, counts: OutIntegers) -> None:
    """Count the whole numbers of one column, from `low` on. The last of `counts` takes all the others."""
    rows, last = np.int64(column[0, 1]), len(counts) - 1.0
    room, places = np.empty(_BLOCK), np.empty(_BLOCK, np.uint32)
    for first in range(0, rows, _BLOCK):
        block = room[: min(_BLOCK, rows - first)]
        read_numbers(column, 0, first, low, block)
        if len(holes):
            block += holes[first : first + _BLOCK]
        for i in range(len(block)):
            places[i] = np.int32(block[i] if (block[i] >= 0) & (block[i] < last) else last)
        for i in range(len(block)):
            counts[places[i]] += 1


@kernel
def copy_inside(values: Vector, ends: Table, out: OutVector) -> int:
    """Copy the values that lie in any of some closed intervals, and give their number."""
    wanted, count = np.empty(_BLOCK, np.uint8), 0
    for first in range(0, len(values), _BLOCK):
        block = values[first : first + _BLOCK]
        wanted[:] = 0
        for k in range(len(ends)):
            low, high = ends[k, 0], ends[k, 1]
            for i in range(len(block)):
                wanted[i] |= (block[i] >= low) & (block[i] <= high)
        for word, any_wanted in enumerate(wanted.view(np.uint64)):
            for i in range(8 * word, 8 * word + 8 if any_wanted else 0):
                if wanted[i]:
                    out[count], count = block[i], count + 1
    return count
