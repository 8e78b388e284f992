"""Evening out the sizes of batches."""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from bigreg.arrays import by_code, is_null, stored_text
from bigreg.sources.base import SEVERAL_FILES, Batch
from bigreg.sources.columns import ColumnsWhere

T = TypeVar("T", pa.Table, pa.RecordBatch)

TEXT_BYTES = 6 << 20  # Of long text in a batch. Functions of text make several copies.
SHORT_TEXT = 32  # Bytes of a value that the number of rows allows for.
_WITH_OFFSETS = {pa.string().id, pa.binary().id, pa.large_string().id, pa.large_binary().id}
_VIEWS = {pa.string_view().id, pa.binary_view().id}
_DICTIONARY = pa.dictionary(pa.int8(), pa.string()).id
# Copying costs more than a batch's fixed overhead once it is this large.
_LARGE_ENOUGH = 4 << 20


def even_step(rows: int, max_rows: int) -> int:
    """The length that cuts `rows` into the fewest parts of at most `max_rows`, all about equal."""
    return -(-rows // -(-rows // max_rows)) if rows else max_rows


def sliced(batch: Batch, max_rows: int) -> Iterator[Batch]:
    """Any number of rows as batches of equal length."""
    rows, step = len(batch.table), even_step(len(batch.table), max_rows)
    for start in range(0, rows, step):
        yield batch if step == rows else rows_between(batch, start, min(start + step, rows))


def rows_between(batch: Batch, start: int, stop: int) -> Batch:
    """A slice of a batch."""
    numbers = (None if each is None else each[start:stop] for each in (batch.row_numbers, batch.file_rows))
    share = (stop - start) / len(batch.table)
    return Batch(batch.table.slice(start, stop - start), batch.origin, batch.progress * share, *numbers)


def cut_by_text(table: T) -> list[T]:
    """The rows in parts that hold about `TEXT_BYTES` of long text at most, unless one row has more."""
    if (sizes := _long_text(table)) is None or sizes.sum() <= TEXT_BYTES:
        return [table]
    ends: np.ndarray = np.cumsum(sizes)
    parts: np.ndarray = (ends - 1).clip(0) // even_step(int(ends[-1]), TEXT_BYTES)
    bounds = [0, *(np.flatnonzero(np.diff(parts)) + 1).tolist(), len(table)]
    return [table.slice(start, stop - start) for start, stop in pairwise(bounds)]


def long_text_bytes(table: pa.Table | pa.RecordBatch) -> int:
    """The room that rows take beyond what their number suggests."""
    return 0 if (sizes := _long_text(table)) is None else int(sizes.sum())


def varies_in_size(dtype: pa.DataType) -> bool:
    """Whether a type holds text, bytes or nested values."""
    return dtype.id in _WITH_OFFSETS or dtype.id in _VIEWS or dtype.id == _DICTIONARY or dtype.num_fields > 0


_varied_columns = ColumnsWhere(varies_in_size)


def _long_text(table: pa.Table | pa.RecordBatch) -> np.ndarray | None:
    """For each row, the bytes by which its values are longer than short text. None if none are."""
    total = None
    for column in map(table.column, _varied_columns(table.schema).values() if len(table) else ()):
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        found = [_excess(chunk) for chunk in chunks]
        if any(sizes.any() for sizes in found):
            own = np.concatenate(list(map(np.broadcast_to, found, map(len, chunks))))
            total = own if total is None else total + own
    return total


def _excess(column: pa.Array) -> np.ndarray:
    """By how much each value, taken out of any dictionary, is longer than short text; or one size for all."""
    rows, first, dtype = len(column), column.offset, column.type
    if not rows or not varies_in_size(dtype):
        return np.zeros(1, np.int64)
    if dtype.id == _DICTIONARY:
        if not (sizes := _excess(column.dictionary)).any():
            return sizes[:1]
        return by_code(sizes, column.indices)
    if dtype.id in _WITH_OFFSETS:
        lengths = np.diff(stored_text(column)[1])
    elif dtype.id in _VIEWS:  # A view is four integers, of which the first is its length.
        lengths = np.frombuffer(column.buffers()[1], "i4", 4 * (first + rows))[4 * first :: 4]
        lengths = lengths * ~is_null(column)
    else:
        lengths = np.array([column.nbytes // rows])
    if lengths.max() <= SHORT_TEXT:
        return np.zeros(1, np.int64)
    return (lengths - SHORT_TEXT).clip(0).astype(np.int64)


def joined(batches: Iterable[Batch], max_rows: int, enough: float = _LARGE_ENOUGH) -> Iterator[Batch]:
    """The same rows, with batches of less than `enough` bytes joined up to `max_rows` and `TEXT_BYTES`."""
    for _, alike in groupby(batches, lambda batch: batch.table.schema):
        held: list[Batch] = []
        total = total_text = 0
        for batch in alike:
            rows, text = len(batch.table), long_text_bytes(batch.table)
            if held and (total + rows > max_rows or total_text + text > TEXT_BYTES):
                yield _one_batch(held)
                total = total_text = 0
            held.append(batch)
            total, total_text = total + rows, total_text + text
            if 2 * rows > max_rows or 8 * rows * batch.table.num_columns >= enough:
                yield _one_batch(held)
                total = total_text = 0
        if held:
            yield _one_batch(held)


def _one_batch(held: list[Batch]) -> Batch:
    """The batches as one. It empties the list, which would keep the parts alive beside their copy."""
    parts, first = held.copy(), held[0]
    held.clear()
    if len(parts) == 1:
        return first
    numbered = all(part.row_numbers is not None for part in parts)  # A split may lie beside plain files.
    return Batch(
        pa.concat_batches([part.table for part in parts]),
        first.origin if all(part.origin == first.origin for part in parts) else SEVERAL_FILES,
        sum(part.progress for part in parts),
        np.concatenate([part.row_numbers for part in parts]) if numbered else None,
        np.concatenate([part.file_rows for part in parts]) if numbered else None,
    )
