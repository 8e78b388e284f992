"""Evening out the sizes of batches."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import pyarrow as pa

from bigreg.sources.base import Batch

# Copying costs more than a batch's fixed overhead once it is this large.
_LARGE_ENOUGH = 4 << 20


def even_step(rows: int, max_rows: int) -> int:
    """The length that cuts `rows` into the fewest parts of at most `max_rows`, all about equal."""
    return -(-rows // -(-rows // max_rows)) if rows else max_rows


def even_batches(
    chunks: Iterable[tuple[pa.RecordBatch, float]], max_rows: int, origin: str
) -> Iterator[Batch]:
    """Batches of nearly `max_rows` rows from chunks of any size, each given with its share of the work.

    Long chunks are sliced into equal parts and short ones are joined.
    """
    for _, alike in groupby((chunk for chunk in chunks if len(chunk[0])), lambda chunk: chunk[0].schema):
        held: list[pa.RecordBatch] = []
        rows, progress = 0, 0.0
        for chunk, share in alike:
            step = even_step(len(chunk), max_rows)
            for start in range(0, len(chunk), step):
                part = chunk if step == len(chunk) else chunk.slice(start, min(step, len(chunk) - start))
                if rows + len(part) > max_rows:
                    yield Batch(_joined(held), origin, progress)
                    held, rows, progress = [], 0, 0.0
                held.append(part)
                rows += len(part)
                progress += share * len(part) / len(chunk)
                if 2 * len(part) > max_rows or 8 * len(part) * part.num_columns >= _LARGE_ENOUGH:
                    yield Batch(_joined(held), origin, progress)
                    held, rows, progress = [], 0, 0.0
        if held:
            yield Batch(_joined(held), origin, progress)


def _joined(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    return parts[0] if len(parts) == 1 else pa.concat_batches(parts)
