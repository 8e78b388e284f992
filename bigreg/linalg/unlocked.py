"""LAPACK without the GIL, through the addresses that scipy exports for Cython.

scipy's wrappers of these routines hold it, so on wide models threads would take turns. Its `dgeqrf` does
not, but takes 90 ms where `dtpqrt` takes 18 to merge two triangles of 1,000 columns.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def dtpqrt(top: np.ndarray, rows: np.ndarray, trapezoid: int, panel: int) -> np.ndarray:
    """The triangle of the square triangle `top` above `rows`, whose last `trapezoid` are triangular too."""
    count, size = rows.shape
    assert top.shape == (size, size) and count > 0 and 0 < panel <= size
    top, rows = (np.array(matrix, float, order="F") for matrix in (top, rows))
    reflectors, work = np.empty((2, panel * size))
    _call("dtpqrt", count, size, trapezoid, panel, top, size, rows, count, reflectors, panel, work)
    return top


def dpstrf(squares: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, int]:
    """Pivoted Cholesky down to the pivot `least`: a matrix with R in its upper part, the order, the rank."""
    size = len(squares)
    assert squares.shape == (size, size) and size > 0
    r, order, rank = np.array(squares, float, order="C"), np.empty(size, np.intc), np.zeros(1, np.intc)
    _call("dpstrf", b"L", size, r, size, order, rank, least, np.empty(2 * size))  # Lower, in Fortran's order.
    return r, order - 1, int(rank[0])


def dsyrk(columns: np.ndarray, count: int, products: np.ndarray) -> None:
    """Add the cross-products of the first `count` entries of some rows to the upper part of `products`."""
    size, length = columns.shape
    assert products.shape == (size, size) and 0 < count <= length
    assert all(array.flags.c_contiguous and array.dtype == float for array in (columns, products))
    _routine("dsyrk")(*map(_reference, (b"L", b"T", size, count, 1.0, columns, length, 1.0, products, size)))


def _call(name: str, *arguments: Any) -> None:
    info = ctypes.c_int()
    _routine(name)(*map(_reference, arguments), ctypes.byref(info))
    assert info.value >= 0, f"{name} refused its argument {-info.value}"


@cache
def _routine(name: str) -> Any:
    capsule = (cython_lapack.__pyx_capi__ | cython_blas.__pyx_capi__)[name]
    declaration = _capsule_name(capsule)
    assert b"int *" in declaration, f"scipy's {name} has other integers than C's: {declaration}"
    return ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, declaration))


def _reference(argument: Any) -> Any:
    match argument:
        case np.ndarray():
            return ctypes.c_void_p(argument.ctypes.data)
        case bytes():
            return ctypes.c_char_p(argument)
        case float():
            return ctypes.byref(ctypes.c_double(argument))
    return ctypes.byref(ctypes.c_int(argument))
