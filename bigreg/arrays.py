"""Arrow arrays as numpy's and back, through their buffers. pyarrow's own conversions would import pandas."""

import numpy as np
import pyarrow as pa

NUMBER_TYPES = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])
}
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def from_numpy(values: np.ndarray, arrow_type: pa.DataType | None = None) -> pa.Array:
    """An Arrow view of numbers."""
    arrow_type = arrow_type or pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(arrow_type, len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])


def text_array(value: str) -> pa.Array:
    """An array of one string."""
    encoded = value.encode()
    offsets = pa.py_buffer(np.array([0, len(encoded)], np.int32))
    return pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(encoded)])


def blank_rows(count: int) -> pa.RecordBatch:
    """Rows with no columns."""
    return pa.RecordBatch.from_arrays([pa.nulls(count)], ["_"]).select([])


def take_rows(table: pa.RecordBatch, chosen: np.ndarray | None) -> pa.RecordBatch:
    """The rows at the places `chosen`, or for None all."""
    if chosen is None:
        return table
    return table.take(from_numpy(chosen)) if table.num_columns else blank_rows(len(chosen))


def stored_values(array: pa.Array) -> np.ndarray:
    """A view of the values of a fixed width. Any may lie under a null.

    Numbers have their own type, dates and times are integers, and values of 16 bytes are pairs of int64.
    """
    if (dtype := NUMBER_TYPES.get(array.type.id)) is None:
        dtype = np.dtype("(2,)i8" if array.type.byte_width == 16 else f"i{array.type.byte_width}")
    if not len(array):
        return np.zeros(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    values.flags.writeable = False  # The memory may be the user's own frame.
    return values


def stored_text(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A view of the bytes of strings or binaries, and the bounds of each value among them."""
    if not len(array):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = array.buffers()
    width = 4 if array.type in (pa.string(), pa.binary()) else 8
    bounds = np.frombuffer(offsets, f"i{width}", len(array) + 1, width * array.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def is_null(array: pa.Array) -> np.ndarray:
    """Where a column of any type is null or NaN."""
    return np.from_dlpack(array.is_null(nan_is_null=True).cast(pa.uint8())).view(bool)


def by_code(values: np.ndarray, codes: pa.Array) -> np.ndarray:
    """For each row the value of its entry in a dictionary, or 0 where it is null."""
    return np.where(is_null(codes), 0, values.take(stored_values(codes).astype(np.intp), mode="clip"))
