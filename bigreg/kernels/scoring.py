"""The linear predictor X b, from numbers and from factors that stay codes."""

import numpy as np

from bigreg.kernels.columns import Columns, codes_of, doubles_of, read_numbers
from bigreg.kernels.compiler import Integers, OutVector, Vector, kernel


@kernel
def add_predictor(
    numbers: Columns,
    slopes: Vector,
    codes: Columns,
    values: Columns,
    starts: Integers,
    effects: Vector,
    buffer: OutVector,
    result: OutVector,
) -> None:
    """Add the numbers times their slopes, and then each code's effect, the last of them times `values`.

    `starts` says where the effects of each column of codes begin. The arithmetic is strict, so equal rows
    get equal results wherever they lie.
    """
    plain = len(codes) - len(values)
    for first in range(0, len(result), len(buffer)):
        total = result[first : first + len(buffer)]
        part = buffer[: len(total)]
        start = 0
        while start + 4 <= len(numbers) and not numbers[start : start + 4, 2].any():
            # Doubles need no copy, and memory delivers four columns at once faster than in turn.
            a, b = doubles_of(numbers, start)[first:], doubles_of(numbers, start + 1)[first:]
            c, d = doubles_of(numbers, start + 2)[first:], doubles_of(numbers, start + 3)[first:]
            p, q, r, s = slopes[start], slopes[start + 1], slopes[start + 2], slopes[start + 3]
            for i in range(len(total)):
                total[i] = total[i] + a[i] * p + b[i] * q + c[i] * r + d[i] * s
            start += 4
        for j in range(start, len(numbers)):
            read_numbers(numbers, j, first, 0.0, part)
            slope = slopes[j]
            for i in range(len(total)):
                total[i] += part[i] * slope
        for k in range(len(codes)):
            own, table = codes_of(codes, k)[first:], effects[starts[k] :]
            if k < plain:
                for i in range(len(total)):
                    total[i] += table[np.uint64(own[i])]
            else:
                read_numbers(values, k - plain, first, 0.0, part)
                for i in range(len(total)):
                    total[i] += table[np.uint64(own[i])] * part[i]
