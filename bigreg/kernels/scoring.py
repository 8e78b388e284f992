"""The linear predictor X b, from numbers and from factors that stay codes."""

import numpy as np

from bigreg.kernels.columns import Columns, codes_of, read_numbers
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
        for j in range(len(numbers)):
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
