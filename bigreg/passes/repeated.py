"""Rows that are read again and again: kept decoded as far as memory allows, with a sample to start from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa

from bigreg.engine import Execution, Reduction, Run, reduce, retained, single_threaded_blas
from bigreg.engine.budget import batch_rows, cores
from bigreg.engine.lanes import reduce_apart
from bigreg.engine.planning import is_large
from bigreg.engine.reading import Control, bound, log, read
from bigreg.engine.tree import dependencies
from bigreg.errors import BigregError, DataError
from bigreg.kernels.route import route
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Counts
from bigreg.passes.questions import Question, answer
from bigreg.sources.base import Batch, Partition, Source
from bigreg.sources.batching import even_step

T = TypeVar("T")

_PLACES = 16  # Partitions that give rows to a sample.
_STREAM_PLACES = 4  # A stream can be sampled only at its start.
_SAMPLE_ROWS, _ROWS_PER_COLUMN, _MOST_NUMBERS = 262_144, 200, 8_000_000
_AT_ONCE = 2  # Partitions that are read for it.
_PIECES = 4  # The fewest into which it is cut, for threads to share.
_WORTH_SAMPLING = 1_000_000  # Bytes of work.


@dataclass
class Repeated:
    """Answers questions that yield reductions over batches, and counts what that reads."""

    source: Source
    execution: Execution
    run: Run = Run()  # noqa: RUF009

    def answer(self, question: Question[T]) -> T:
        return answer(question, self._reduce)

    def _reduce(self, reduction: Reduction[Any]) -> Any:
        outcome = reduce(reduction, self.source, self.execution)
        self.run += outcome.run
        return outcome.state


@contextmanager
def repeated(source: Source, columns: Sequence[str], execution: Execution) -> Iterator[Repeated]:
    check_repeatable(source)
    with retained(source, columns, execution) as kept:
        yield Repeated(kept, execution)


def once(reduction: Reduction[T]) -> Question[T]:
    """The question that one pass answers."""
    return (yield reduction)


def check_repeatable(source: Source) -> None:
    if source.one_shot:
        raise DataError(
            f"This fit reads its rows several times, and those of {source.name} can be read only once; save "
            "them to Parquet files, or pass a list of frames."
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """The first rows of partitions that are spread over the data. Which rows depends on the data alone."""

    batches: Sequence[Batch] = ()
    threads: int = 1
    compiled: bool = False  # The route of the whole job.

    @classmethod
    def of(cls, plain: LeastSquares, source: Source, execution: Execution) -> "Sample":
        """Empty if the data is so small that passes cost no more."""
        check_repeatable(source)
        workers, width = execution.workers(), plain.width
        wanted = min(
            max(min(2 * batch_rows(width), _SAMPLE_ROWS), _ROWS_PER_COLUMN * width), _MOST_NUMBERS // width
        )
        partitions = source.partitions(plain.columns, workers.map)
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

    def answer(self, question: Question[T]) -> T | None:
        """None where the sample cannot say, as when it holds one level of a factor."""
        try:
            return answer(question, self._reduce) if self.batches else None
        except BigregError:
            return None

    def _reduce(self, reduction: Reduction[Any]) -> Any:
        with single_threaded_blas(), route(self.compiled):
            return reduce_apart(reduction, self.batches, self.threads)


def check_sample(counts: Counts) -> None:
    if counts.nobs < 100:
        raise DataError("The sample has too few usable rows.")


def _head(rows: int, control: Control, partition: Partition, *frames: Any) -> Batch | None:
    batch = next(read(bound(partition, iter(frames)), rows, control, 0), None)
    # A copy, for the batch may be a slice that would keep all of its partition alive.
    return batch and replace(batch, table=pa.concat_batches([batch.table]))
