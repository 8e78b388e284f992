"""Evening out the sizes of batches."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from bigreg.sources.base import SEVERAL_FILES, Batch

# Copying costs more than a batch's fixed overhead once it is this large.
_LARGE_ENOUGH = 4 << 20


def even_step(rows: int, max_rows: int) -> int:
    """The length that cuts `rows` into the fewest parts of at most `max_rows`, all about equal."""
    return -(-rows // -(-rows // max_rows)) if rows else max_rows


def sliced(table: pa.RecordBatch, max_rows: int, origin: str, progress: float) -> Iterator[Batch]:
    """Any number of rows as batches of equal length."""
    rows, step = len(table), even_step(len(table), max_rows)
    for start in range(0, rows, step):
        part = table if step == rows else table.slice(start, min(step, rows - start))
        yield Batch(part, origin, progress * len(part) / rows)


def joined(batches: Iterable[Batch], max_rows: int, enough: float = _LARGE_ENOUGH) -> Iterator[Batch]:
    """The same rows, with batches of less than `enough` bytes joined up to `max_rows`."""
    for _, alike in groupby(batches, lambda batch: batch.table.schema):
        held: list[Batch] = []
        total = 0
        for batch in alike:
            rows = len(batch.table)
            if held and total + rows > max_rows:
                yield _one_batch(held)
                total = 0
            held.append(batch)
            total += rows
            if 2 * rows > max_rows or 8 * rows * batch.table.num_columns >= enough:
                yield _one_batch(held)
                total = 0
        if held:
            yield _one_batch(held)


def _one_batch(held: list[Batch]) -> Batch:
    """It empties the list, which would keep the parts alive beside their copy."""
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
