"""One pass of a reduction."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.budget import return_freed_memory
from bigreg.engine.cache import Cache
from bigreg.engine.job import Job, Result, until_failure
from bigreg.engine.mapping import map_planned
from bigreg.engine.options import Execution
from bigreg.engine.planning import Plan
from bigreg.engine.protocols import Outcome, Reduction, RowMap, Run
from bigreg.engine.reading import log
from bigreg.engine.tree import Branch, dependencies, divide, fold
from bigreg.errors import BigregError
from bigreg.sources.base import SEVERAL_FILES, Batch, Source

S = TypeVar("S")

_ROWS_IN_GRAPH = 8_000_000  # Bytes. A graph for other processes holds a copy of its rows in memory.


def reduce(reduction: Reduction[S], source: Source, execution: Execution) -> Outcome[S]:
    """The state of all the rows of `source`, the same to the bit whatever `execution` says.

    Of several errors in the data, the one in the earliest rows is raised.
    """
    if reduction.in_order:
        return _reduce_in_order(reduction, source, execution, joined=not reduction.by_file)
    started = time.perf_counter()
    plan = Plan.of(reduction, source, execution)
    cache = Cache.open(execution.cache, reduction, plan.max_rows, plan.compiled) if execution.cache else None
    if cache and isinstance(plan.leaves, list):
        cache.log_misses(plan.leaves)
    progress = None if plan.workers.remote else plan.progress
    threads = plan.cores // plan.slots
    job = Job(reduction, plan.max_rows, cache, plan.control, progress, plan.joined, threads, plan.compiled)
    with (
        closing(plan.progress),
        single_threaded_blas(),
        plan.fetching(cache),
        plan.workers.running(plan.control, plan.slots),
        plan.workers.sharing(reduction),
    ):
        result = _run(plan, job)
    if result is None:
        return Outcome(reduction.start(), Run())
    if result.error:
        raise result.error
    plan.check_unchanged()
    for warning in sorted(result.warnings):
        log.warning("%s", warning)
    log.info(
        "read %s rows from %d partition(s) and reused %d in %.2f s",
        f"{result.run.rows_read:,}",
        result.run.partitions_read,
        result.run.partitions_reused,
        time.perf_counter() - started,
    )
    return Outcome(result.state, result.run)


@dataclass(frozen=True)
class _EachBatch(RowMap[tuple[Any, int]]):
    """The state of each batch, and its number of rows."""

    reduction: Reduction[Any]
    joined: bool  # Whether tiny files may share their batches.

    in_order = True

    @property
    def columns(self) -> tuple[str, ...]:
        return self.reduction.columns

    @property
    def width(self) -> int:
        return 3 * self.reduction.width  # Several states wait for their turn, each as large as a batch.

    @property
    def label(self) -> str:
        return self.reduction.label

    @property
    def by_file(self) -> bool:
        return not self.joined

    def __call__(self, batch: Batch) -> tuple[Any, int]:
        return self.reduction.absorb(self.reduction.start(), batch), batch.table.num_rows


def _reduce_in_order(
    reduction: Reduction[S], source: Source, execution: Execution, joined: bool
) -> Outcome[S]:
    total, rows = reduction.start(), 0
    return_freed_memory(execution.memory)  # What earlier passes left for reuse cannot serve the total.
    try:
        plan = Plan.of(each := _EachBatch(reduction, joined), source, execution)
        with closing(map_planned(each, plan)) as states:
            for state, count in states:
                total, rows = reduction.merge(total, state), rows + count
    except (BigregError, pa.ArrowException) as error:
        if not joined or (isinstance(error, BigregError) and SEVERAL_FILES not in str(error)):
            raise
        return _reduce_in_order(reduction, source, execution, joined=False)  # To name the file.
    return_freed_memory(execution.memory)
    return Outcome(total, Run(rows, sum(map(len, plan.leaves)) if isinstance(plan.leaves, list) else 1))


def _run(plan: Plan, job: Job) -> Result | None:
    workers, leaves = plan.workers, plan.leaves
    if not isinstance(leaves, list) or not leaves:
        return fold(until_failure(_one_by_one(plan, job)), job.merge)
    whole = Branch(0, leaves)
    if workers.remote:
        in_memory = (part for part in whole.partitions if part.dependency is None and part.key is None)
        if sum(part.size for part in in_memory) > _ROWS_IN_GRAPH:
            return fold(until_failure(_one_by_one(plan, job)), job.merge)
    elif plan.slots == 1 and not dependencies(whole.partitions):
        return job.reduce_branch(whole)
    cached = job.cache.blocks_held(leaves) if job.cache else ()
    tree = divide(leaves, plan.slots * workers.tasks_per_slot, cached)
    return workers.compute(tree, job, plan.slots, plan.progress)


def _one_by_one(plan: Plan, job: Job) -> Iterator[Result]:
    """A task for each leaf, made only when there is room for it."""
    futures = (
        plan.workers.submit(partial(job.reduce_branch, Branch(place, [leaf])), dependencies(leaf))
        for place, leaf in enumerate(plan.leaves)
    )
    for result in plan.workers.in_order(futures, plan.slots + 1):
        if plan.workers.remote:
            plan.progress.finish(*result.tally())
        yield result
