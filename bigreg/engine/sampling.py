"""A sample of the rows, in memory, from whose fit an iterated estimator starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa

from bigreg.engine.budget import batch_rows, cores
from bigreg.engine.lanes import reduce_apart
from bigreg.engine.options import Execution
from bigreg.engine.planning import is_large
from bigreg.engine.protocols import Reduction, Work
from bigreg.engine.reading import Control, bound, log, read
from bigreg.engine.tree import dependencies
from bigreg.errors import BigregError, DataError
from bigreg.kernels.route import route
from bigreg.sources.base import Batch, Partition, Source
from bigreg.sources.batching import even_step

T = TypeVar("T")

_PLACES = 16  # Partitions that give rows to a sample.
_STREAM_PLACES = 4  # A stream can be sampled only at its start.
_SAMPLE_ROWS, _ROWS_PER_COLUMN, _MOST_NUMBERS = 262_144, 200, 8_000_000
_AT_ONCE = 2  # Partitions that are read for it.
_PIECES = 4  # The fewest into which it is cut, for threads to share.
_WORTH_SAMPLING = 1_000_000  # Bytes of work.


@dataclass(frozen=True, eq=False)
class Sample:
    """The first rows of partitions that are spread over the data. Which rows depends on the data alone."""

    batches: Sequence[Batch] = ()
    threads: int = 1
    compiled: bool = False  # The route of the whole job.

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
            control = Control(_AT_ONCE)
            first_rows = partial(_head, -(-wanted // count), control)
            with workers.running(control, _AT_ONCE):
                futures = (workers.submit(partial(first_rows, p), dependencies([p])) for p in chosen)
                heads = [batch for batch in workers.in_order(futures, _AT_ONCE) if batch]
        except BigregError:
            return cls()  # The first pass will meet the fault, and knows which one comes first.
        step = even_step(max((len(head.table) for head in heads), default=0), wanted // _PIECES + count)
        batches = [
            replace(head, table=head.table.slice(start, step))
            for head in heads
            for start in range(0, len(head.table), step)
        ]
        threads = 1 if execution.scheduler == "sync" else min(cores(), len(batches))
        return cls(batches, threads, is_large(partitions, width))

    def reduce(self, reduction: Reduction[T]) -> T:
        if not self.batches:
            raise DataError("There is no sample.")
        with route(self.compiled):
            return reduce_apart(reduction, self.batches, self.threads)


def _head(rows: int, control: Control, partition: Partition, *frames: Any) -> Batch | None:
    batch = next(read(bound(partition, iter(frames)), rows, control, 0), None)
    # A copy, for the batch may be a slice that would keep all of its partition alive.
    return batch and replace(batch, table=pa.concat_batches([batch.table]))
