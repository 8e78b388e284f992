"""Orthogonal reduction to a triangle, and solving with one."""

import numpy as np
from scipy.linalg import bandwidth, lapack

from bigreg.linalg.unlocked import dtpqrt

_PANEL = 16  # LAPACK's block size. Larger ones only pay from thousands of columns on.


def triangle(rows: np.ndarray, onto: np.ndarray | None = None, more: np.ndarray | None = None) -> np.ndarray:
    """The square upper triangle with the cross-product of `rows`, plus those of a triangle and `more`."""
    size = rows.shape[1]
    if onto is None:
        result = np.zeros((size, size))
        if rows.size:
            reflected = lapack.dgeqrf(rows, lwork=64 * size)[0]
            top = reflected[:size]
            np.copyto(result[: len(top)], top, where=~np.tri(len(top), size, -1, dtype=bool))
        return result
    trapezoid = size if is_triangle(rows) else 0
    rows = rows if more is None else np.concatenate([more, rows])
    if not rows.size:
        return onto
    return dtpqrt(onto, rows, trapezoid, min(size, max(_PANEL, size // 32)))


def is_triangle(rows: np.ndarray) -> bool:
    """Whether a matrix is square, and zero below its diagonal."""
    return rows.shape[0] == rows.shape[1] and (not rows.size or bandwidth(rows)[0] == 0)


def solve_upper(r: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Solve r x = right, or r' x = right, for an upper triangle without zeros on its diagonal."""
    if not right.size:
        return np.zeros(right.shape)
    return lapack.dtrtrs(r, right, trans=int(transposed))[0]


def invert_upper(r: np.ndarray) -> np.ndarray:
    """The inverse of an upper triangle without zeros on its diagonal."""
    return lapack.dtrtri(r)[0] if r.size else r


def column_norms(matrix: np.ndarray) -> np.ndarray:
    """Euclidean norms, which neither overflow nor underflow whatever the columns' units."""
    squares = np.einsum("ij,ij->j", matrix, matrix)
    norms = np.sqrt(squares)
    extreme = ~((squares > 1e-280) & (squares < np.inf))
    norms[extreme] = np.hypot.reduce(matrix[:, extreme], axis=0, initial=0.0)
    return norms


def norm(vector: np.ndarray) -> float:
    """The Euclidean norm, which neither overflows nor underflows."""
    return float(column_norms(vector[:, None])[0])
