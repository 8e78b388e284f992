"""One pass of a row map."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.lanes import Lanes
from bigreg.engine.options import Execution
from bigreg.engine.planning import Plan
from bigreg.engine.protocols import RowMap
from bigreg.engine.reading import Control, bound, read
from bigreg.engine.tree import Leaf, cost, dependencies
from bigreg.kernels.route import route
from bigreg.sources.base import Batch, Source
from bigreg.sources.batching import joined

T = TypeVar("T")
U = TypeVar("U")
Mapped = tuple[Any, int, float]  # A batch's result, rows and work.

_STRETCH = 4  # Batches whose results travel together from another process.
_WHOLE = 1 << 30


def map_rows(row_map: RowMap[T], source: Source, execution: Execution) -> Generator[T, None, None]:
    """`row_map` of every batch, in row order, computed a few batches ahead. Closing it stops the work."""
    yield from map_planned(row_map, Plan.of(row_map, source, execution))


def map_planned(row_map: RowMap[T], plan: Plan) -> Generator[T, None, None]:
    run = _elsewhere if plan.workers.remote else _here
    with (
        closing(plan.progress),
        single_threaded_blas(),
        plan.fetching(),
        plan.workers.sharing(row_map),
        closing(run(partial(_apply, row_map, plan.compiled), plan)) as mapped,
    ):
        for result, rows, work in mapped:
            plan.progress.advance(rows, work)
            yield result
    plan.check_unchanged()


def map_partitions(
    row_map: RowMap[T], consume: Callable[[Iterator[T]], U], source: Source, execution: Execution
) -> list[U]:
    """For each partition in order, what `consume` makes of `row_map` of its batches, on the worker.

    A task may be run again, so `consume` must bear repeating.
    """
    plan = Plan.of(row_map, source, execution)
    workers, results = plan.workers, []
    task = partial(_consume, partial(_apply, row_map, plan.compiled), consume, plan.max_rows, plan.control)
    futures = (workers.submit(partial(task, leaf), dependencies(leaf)) for leaf in plan.leaves)
    with (
        closing(plan.progress),
        plan.fetching(),
        workers.running(plan.control, plan.slots),
        workers.sharing(row_map),
    ):
        for result, rows, work in workers.in_order(futures, 2 * plan.slots):
            plan.progress.advance(rows, work)
            results.append(result)
    plan.check_unchanged()
    return results


def _consume(
    function: Callable[[Batch], Mapped],
    consume: Callable[[Iterator[Any]], Any],
    max_rows: int,
    control: Control,
    leaf: Leaf,
    *frames: Any,
) -> Mapped:
    count = 0

    def results() -> Iterator[Any]:
        nonlocal count
        for result, rows, _ in map(function, _batches(leaf, max_rows, control, *frames)):
            count += rows
            yield result

    with control.gate, single_threaded_blas():
        return consume(results()), count, cost(leaf)


def _apply(row_map: RowMap[Any], compiled: bool, batch: Batch) -> Mapped:
    with route(compiled):
        return row_map(batch), batch.table.num_rows, batch.progress


def _batches(leaf: Leaf, max_rows: int, control: Control, *frames: Any) -> Iterator[Batch]:
    batches = (batch for part in leaf for batch in read(bound(part, iter(frames)), max_rows, control, 0))
    return joined(batches, max_rows) if len(leaf) > 1 else batches


def _here(function: Callable[[Batch], Mapped], plan: Plan) -> Generator[Mapped, None, None]:
    partitions = (_batches(leaf, plan.max_rows, plan.control) for leaf in plan.leaves)
    with closing(Lanes(function, plan.cores, plan.slots).map(partitions)) as results:
        try:
            for result in results:  # noqa: UP028
                yield result
        finally:
            plan.control.stop()  # Before the threads are waited for.


# The partitions that this process has read part of: by pass and place, the next batch and the rest.
_readers: dict[tuple[str, int], tuple[int, Iterator[Batch]]] = {}


@dataclass(frozen=True)
class _Stretch:
    """A task that maps a few batches, going on from where this process left the partition if it can."""

    function: Callable[[Batch], Mapped]
    leaf: Leaf
    max_rows: int
    control: Control
    place: int
    start: int = 0

    @property
    def length(self) -> int:
        # A frame in memory is mapped whole: sent or computed again, its rows might come in another order.
        return _STRETCH if all(part.key for part in self.leaf) else _WHOLE

    def __call__(self, *frames: Any) -> list[Mapped]:
        key = self.control.token, self.place
        for other in list(_readers):
            # The oldest are likely to have been finished by another process.
            if len(_readers) > 4 * self.control.at_once and other != key:
                _readers.pop(other, None)
        position, batches = _readers.pop(key, (0, None))
        if batches is None or position > self.start:
            position, batches = 0, _batches(self.leaf, self.max_rows, self.control, *frames)
        skipped = self.start - position
        with self.control.gate, single_threaded_blas():
            results = list(map(self.function, islice(batches, skipped, skipped + self.length)))
        if len(results) == self.length:
            _readers[key] = self.start + self.length, batches
        return results


def _forget_readers(token: str) -> None:
    for key in list(_readers):
        if key[0] == token:
            _readers.pop(key, None)


def _elsewhere(function: Callable[[Batch], Mapped], plan: Plan) -> Generator[Mapped, None, None]:
    workers = plan.workers

    def submit(task: _Stretch) -> tuple[_Stretch, Any]:
        return task, workers.submit(task, dependencies(task.leaf), home=task.place)

    tasks = (
        _Stretch(function, leaf, plan.max_rows, plan.control, place) for place, leaf in enumerate(plan.leaves)
    )
    pending: deque[tuple[_Stretch, Any]] = deque()
    try:
        with workers.running(plan.control, plan.slots):
            while True:
                pending.extend(map(submit, islice(tasks, plan.slots + 1 - len(pending))))
                if not pending:
                    return
                task, future = pending.popleft()
                results = workers.result(future)
                if len(results) == task.length:
                    pending.appendleft(submit(replace(task, start=task.start + task.length)))
                yield from results
    finally:
        workers.everywhere(partial(_forget_readers, plan.control.token))
