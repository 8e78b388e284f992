"""Any number of columns as one argument of a kernel: a table of their addresses, lengths and types."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from bigreg.kernels.compiler import Address, Array, OutVector, inner_kernel, kernel

Columns: TypeAlias = Annotated[np.ndarray, Array("uint64", 2)]  # A row for each column.

_TYPES = {np.dtype(name): number for number, name in enumerate(["float64", "float32", "int64", "int32"])}


class _Carray:
    """numba's `carray`, which kernels can name before numba is loaded."""

    @property
    def _numba_type_(self) -> Any:
        import numba
        from numba.core.registry import cpu_target

        return cpu_target.typing_context.resolve_value_type(vars(numba)["carray"])

    def __call__(self, address: int, size: int, dtype: Any) -> np.ndarray:
        return np.frombuffer(
            (np.ctypeslib.as_ctypes_type(dtype) * int(size)).from_address(int(address)), dtype
        )


carray: Any = _Carray()


class _Owner(np.ndarray):
    """A table that keeps its columns alive."""

    arrays: Sequence[np.ndarray]


def number_columns(arrays: Sequence[np.ndarray], rows: int) -> Columns:
    """Columns of any numeric type, for `read_numbers`. Those of the usual types are not copied."""
    return _table([np.ascontiguousarray(a, None if a.dtype in _TYPES else float) for a in arrays], rows)


def double_columns(arrays: Sequence[np.ndarray], rows: int) -> Columns:
    """Columns as doubles, for `doubles_of`."""
    return _table([np.ascontiguousarray(array, float) for array in arrays], rows)


def code_columns(arrays: Sequence[np.ndarray], sizes: Sequence[int], rows: int) -> Columns:
    """Columns of checked codes, for `codes_of`."""
    return _table([checked_codes(codes, size) for codes, size in zip(arrays, sizes, strict=True)], rows)


def checked_codes(codes: np.ndarray, size: int) -> np.ndarray:
    """Codes as a kernel takes them. It would write anywhere for one that is not below `size`."""
    codes = np.ascontiguousarray(codes, np.int64)
    if len(codes) and codes.view(np.uint64).max() >= size:
        raise IndexError(f"Codes from {codes.min()} to {codes.max()} do not fit {size} levels.")
    return codes


def _table(arrays: Sequence[np.ndarray], rows: int) -> Columns:
    if any(array.shape != (rows,) for array in arrays):
        raise IndexError(f"Not every column has {rows} rows.")
    table = _Owner((len(arrays), 3), np.uint64)
    table.arrays = arrays
    table[:, 0] = [array.ctypes.data for array in arrays]
    table[:, 1] = rows
    table[:, 2] = [_TYPES[array.dtype] for array in arrays]
    return np.asarray(table)


@inner_kernel
def _pointer(address: Address) -> Address:
    return address


@inner_kernel
def doubles_of(columns: Columns, place: int) -> np.ndarray:
    """Inside a kernel, one of `double_columns`."""
    return carray(_pointer(columns[place, 0]), columns[place, 1], np.float64)


@inner_kernel
def codes_of(columns: Columns, place: int) -> np.ndarray:
    """Inside a kernel, one of `code_columns`."""
    return carray(_pointer(columns[place, 0]), columns[place, 1], np.int64)


@kernel
def read_numbers(columns: Columns, place: int, first: int, origin: float, out: OutVector) -> None:
    """Fill `out` with one of `number_columns`, from the row `first` on, less `origin`."""
    address, rows, kind = _pointer(columns[place, 0]), columns[place, 1], columns[place, 2]
    # Unsigned indices spare the test for negative ones, which would keep the loops from being vectorised.
    start, count = np.uint64(first), np.uint64(len(out))
    if kind == 0:
        doubles = carray(address, rows, np.float64)
        for i in range(count):
            out[i] = doubles[start + i] - origin
    elif kind == 1:
        singles = carray(address, rows, np.float32)
        for i in range(count):
            out[i] = singles[start + i] - origin
    elif kind == 2:
        longs = carray(address, rows, np.int64)
        for i in range(count):
            out[i] = longs[start + i] - origin
    else:
        ints = carray(address, rows, np.int32)
        for i in range(count):
            out[i] = ints[start + i] - origin
