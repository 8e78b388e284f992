"""A sample of the rows, in memory, from whose fit an iterated estimator starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from typing import Any, TypeVar

import pyarrow as pa

from bigreg.engine.budget import (
    BATCH_BYTES,
    KERNEL_BYTES,
    PROCESS_BYTES,
    Need,
    allowance,
    batch_rows,
    cores,
    fetch_window,
)
from bigreg.engine.job import fetching
from bigreg.engine.lanes import reduce_apart
from bigreg.engine.options import Execution
from bigreg.engine.planning import is_large
from bigreg.engine.protocols import Reduction, Work
from bigreg.engine.reading import Control, bound, log, read
from bigreg.engine.tree import dependencies
from bigreg.errors import BigregError, DataError
from bigreg.kernels.route import route
from bigreg.sources.base import Batch, Partition, Source
from bigreg.sources.batching import TEXT_BYTES, joined, long_text_bytes, rows_between, sliced

T = TypeVar("T")

_PLACES = 16  # Partitions that give rows to a sample.
_STREAM_PLACES = 4  # A stream can be sampled only at its start.
_SAMPLE_ROWS, _ROWS_PER_COLUMN, _MOST_NUMBERS = 262_144, 200, 8_000_000
_AT_ONCE = 2  # Partitions that are read for it.
_READ_WHOLE = 128 << 20  # Bytes of a kept partition.
_PIECES = 4  # The fewest into which it is cut, for threads to share.
_WORTH_SAMPLING = 1_000_000  # Bytes of work.


@dataclass(frozen=True, eq=False)
class Sample:
    """The first rows of partitions that are spread over the data. Which rows depends on the data alone."""

    batches: Sequence[Batch] = ()
    threads: int = 1
    compiled: bool = False  # The route of the whole job.
    memory: int | None = None

    @classmethod
    def of(cls, work: Work, source: Source, execution: Execution) -> "Sample":
        """A sample for passes like `work`. It is empty if the data is so small that passes cost no more."""
        workers, width = execution.workers(), work.width
        wanted = min(
            max(min(2 * batch_rows(width), _SAMPLE_ROWS), _ROWS_PER_COLUMN * width), _MOST_NUMBERS // width
        )
        partitions = source.partitions(work.columns, workers.map)
        try:
            if not isinstance(partitions, Sequence):
                partitions = list(islice(partitions, _STREAM_PLACES))
            if sum(part.size for part in partitions) < _WORTH_SAMPLING and len(dependencies(partitions)) < 2:
                return cls()
            count = min(len(partitions), _PLACES)
            chosen = [partitions[(2 * place + 1) * len(partitions) // (2 * count)] for place in range(count)]
            log.info("sampling %d partition(s) of %s", count, source.name)
            heads = _heads(chosen, -(-wanted // count), execution)
        except BigregError:
            return cls()  # The first pass will meet the fault, and knows which one comes first.
        step = wanted // _PIECES + count
        batches = list(joined((part for head in heads for part in sliced(head, step)), step, math.inf))
        threads = 1 if execution.scheduler == "sync" else min(cores(), len(batches))
        return cls(batches, threads, is_large(partitions, width), execution.memory)

    def reduce(self, reduction: Reduction[T]) -> T:
        if not self.batches:
            raise DataError("There is no sample.")
        with route(self.compiled), allowance(self.memory):
            return reduce_apart(reduction, self.batches, self.threads)


def _heads(partitions: Sequence[Partition], rows: int, execution: Execution) -> list[Batch]:
    """The first rows of each partition.

    Those that this process keeps are read to their ends, so that the passes need not decode them again.
    """
    workers, memory = execution.workers(), execution.memory
    is_kept = not workers.remote and not execution.cache
    whole = [is_kept and part.stays and part.size <= _READ_WHOLE for part in partitions]
    need = Need(BATCH_BYTES, held=max(part.held for part in partitions), process=PROCESS_BYTES + KERNEL_BYTES)
    slots, at_once = workers.capacity(need, memory)
    slots = slots if any(whole) else min(slots, _AT_ONCE)
    control = Control(at_once, fetching=(fetch_window(memory), False), memory=memory)
    ahead = fetching(zip(compress(partitions, whole)), control, None)
    with ahead, workers.running(control, slots):
        futures = (
            workers.submit(partial(_head, part, rows, to_end, control), dependencies([part]))
            for part, to_end in zip(partitions, whole, strict=True)
        )
        return [batch for head in workers.in_order(futures, 2 * slots) for batch in head]


def _head(partition: Partition, rows: int, to_end: bool, control: Control, *frames: Any) -> list[Batch]:
    """The first `rows` rows of a partition, however it is cut into batches."""
    taken, left = [], rows
    for batch in read(bound(partition, iter(frames)), rows, control, 0):
        if left:
            part = rows_between(batch, 0, min(left, len(batch.table)))
            # A copy, for the batch may be a slice that would keep all of its partition alive.
            taken.append(replace(part, table=pa.concat_batches([part.table])))
            left = 0 if long_text_bytes(part.table) > TEXT_BYTES // _PLACES else left - len(part.table)
        if not (left or to_end):
            break
    return list(joined(taken, rows, math.inf))
