"""Piecewise cubic polynomials."""

import numpy as np

from bigreg.kernels.compiler import Cube, Integers, OutTable, Vector, kernel

_RUN = 1024  # Rows whose pieces and distances stay in cache while every column is filled.


@kernel
def fill_cubics(table: Cube, pieces: Integers, distances: Vector, columns: OutTable) -> None:
    """Evaluate by Horner's rule. `table` has each column's coefficients on each piece, the constant first."""
    for first in range(0, len(pieces), _RUN):
        own, along = pieces[first : first + _RUN], distances[first : first + _RUN]
        for j in range(len(columns)):
            cubics, out = table[j].ravel(), columns[j, first : first + _RUN]
            for i in range(len(own)):
                at, t = 4 * own[i], along[i]
                high = cubics[np.uint64(at + 3)] * t + cubics[np.uint64(at + 2)]
                out[i] = (high * t + cubics[np.uint64(at + 1)]) * t + cubics[np.uint64(at)]
