"""LAPACK without Python's lock. scipy's wrappers hold it, so on wide models threads would take turns."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def dtpqrt(top: np.ndarray, rows: np.ndarray, panel: int) -> np.ndarray:
    """The triangle of the square triangle `top` above `rows`, which are at least one."""
    count, size = rows.shape
    assert top.shape == (size, size) and count > 0 and 0 < panel <= size
    top, rows = (np.array(matrix, float, order="F") for matrix in (top, rows))
    reflectors, work = np.empty((2, panel * size))
    arguments = (count, size, 0, panel, top, size, rows, count, reflectors, panel, work, 0)
    _routine("dtpqrt")(*map(_reference, arguments))
    return top


@cache
def _routine(name: str) -> Any:
    capsule = cython_lapack.__pyx_capi__[name]
    return ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, _capsule_name(capsule)))


def _reference(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    return ctypes.byref(ctypes.c_int(argument))
