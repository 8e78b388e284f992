"""Orthogonal reduction to a triangle, and solving with one."""

import numpy as np
from scipy.linalg import lapack

from bigreg.linalg.unlocked import dtpqrt

_PANEL = 16  # LAPACK's block size. Larger ones only pay from thousands of columns on.
_FEW_COLUMNS = 7  # Up to here, matrix-vector products beat the packing that BLAS does for a matrix product.


def triangle(rows: np.ndarray, onto: np.ndarray | None = None) -> np.ndarray:
    """The square upper triangle whose cross-product is that of `rows`, plus that of the triangle `onto`."""
    size = rows.shape[1]
    if onto is None:
        result = np.zeros((size, size))
        if rows.size:
            reflected = lapack.dgeqrf(rows, lwork=64 * size)[0]
            result[: len(rows)] = np.triu(reflected[:size])
        return result
    if not rows.size:
        return onto
    return dtpqrt(onto, rows, min(size, max(_PANEL, size // 32)))


def solve_upper(r: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Solve r x = right, or r' x = right, for an upper triangle without zeros on its diagonal."""
    if not right.size:
        return np.zeros(right.shape)
    return lapack.dtrtrs(r, right, trans=int(transposed))[0]


def invert_upper(r: np.ndarray) -> np.ndarray:
    """The inverse of an upper triangle without zeros on its diagonal."""
    return lapack.dtrtri(r)[0] if r.size else r


def cross_products(columns: np.ndarray) -> np.ndarray:
    """The cross-products of the rows of an array. Unlike `@`, `dot` releases the GIL however few they are."""
    if len(columns) > _FEW_COLUMNS:
        return np.dot(columns, columns.T)
    result = np.empty((len(columns),) * 2)
    for place, column in enumerate(columns):
        result[place, place:] = result[place:, place] = np.dot(columns[place:], column)
    return result


def column_norms(matrix: np.ndarray) -> np.ndarray:
    """Euclidean norms, which neither overflow nor underflow whatever the columns' units."""
    squares = np.einsum("ij,ij->j", matrix, matrix)
    norms = np.sqrt(squares)
    extreme = ~((squares > 1e-280) & (squares < np.inf))
    norms[extreme] = np.hypot.reduce(matrix[:, extreme], axis=0, initial=0.0)
    return norms
