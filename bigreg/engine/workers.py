"""What runs tasks, and its simplest kind: the threads of this process."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import count
from typing import Any

from bigreg.engine import budget
from bigreg.engine.job import Job, Result
from bigreg.engine.progress import Progress
from bigreg.engine.reading import Control
from bigreg.engine.tree import Branch, Tree, dependencies, walk
from bigreg.storage.retries import concurrently

_PLANNING_THREADS = 8


class Workers(ABC):
    """Threads, processes or a cluster."""

    remote: bool  # Tasks run in other processes.
    tasks_per_slot: int  # More tasks share the work more evenly, and cost more to schedule.

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def capacity(self, need: budget.Need, memory: int | None) -> tuple[int, int]:
        """How many tasks may run at once: in all, and in one process."""

    @abstractmethod
    def running(self, control: Control, slots: int) -> AbstractContextManager[None]:
        """The span of a pass. Leaving it by an exception stops the tasks."""

    @abstractmethod
    def submit(self, task: Callable[..., Any], needs: Sequence[Any] = (), home: int | None = None) -> Any:
        """Start a task, and give a future.

        The task is given the values of the Delayed objects that it `needs`, or none, to compute them
        itself. Tasks with the same `home` go to the same worker where that can be arranged.
        """

    def result(self, future: Any) -> Any:
        return future.result()

    def everywhere(self, task: Callable[[], Any]) -> None:
        """Tidy up in every process that runs tasks. The task must bear repeating."""
        task()

    def sharing(self, work: object) -> AbstractContextManager[None]:
        """The span of tasks that all refer to `work`. If it is large, it need not travel with each."""
        return nullcontext()

    def hold(self, value: object) -> object:
        """Keep a copy of `value` alive in every process that runs tasks, while the answer is kept here."""
        return value

    def compute(self, tree: Tree, job: Job, slots: int, progress: Progress) -> Result:
        """Run the tree as a dask graph."""
        from dask.callbacks import Callback
        from dask.local import get_async

        graph, root = _graph(tree, job)
        branches = {key: key[1] for key in graph if key[0] == f"reduce-{job.control.token}"}

        def in_row_order(_: Any, state: dict[str, Any]) -> None:
            # dask's own order could leave an error in the first file for the middle of the pass.
            state["ready"].sort(key=lambda key: -branches.get(key, 0))

        def finished(key: Any, result: Any, *_: Any) -> None:
            if self.remote and key in branches:
                progress.finish(*result.tally())
                if result.error:
                    job.control.stop(after=result.last)

        callbacks = [*Callback.active, (None, in_row_order, None, finished, None)]
        return get_async(self._submit_call, slots, graph, root, callbacks=callbacks, chunksize=1)

    def _submit_call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.submit(partial(function, *arguments))

    def in_order(self, futures: Iterable[Any], ahead: int) -> Iterator[Any]:
        """The results of futures that are made on demand, at most `ahead` before they are taken."""
        pending: deque[Any] = deque()
        for future in futures:
            pending.append(future)
            if len(pending) >= ahead:
                yield self.result(pending.popleft())
        while pending:
            yield self.result(pending.popleft())

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], memory: int | None = None
    ) -> list[Any]:
        """An ordered, parallel map for planning, which mostly waits for storage."""
        most = budget.Need(0).tasks_within(memory) if memory else _PLANNING_THREADS
        return concurrently(function, items, min(most, _PLANNING_THREADS))


def _graph(tree: Tree, job: Job) -> tuple[dict[Any, Any], Any]:
    """A dask graph and the key of its result."""
    graph: dict[Any, Any] = {}
    included: dict[int, Any] = {}
    numbers = count()

    def add(kind: str, *task: Any) -> Any:
        key = (f"{kind}-{job.control.token}", next(numbers))
        graph[key] = task
        return key

    def reduce(branch: Branch) -> Any:
        needs = dependencies(branch.partitions)
        for delayed in needs:
            if id(delayed.dask) not in included:
                included[id(delayed.dask)] = delayed.dask
                graph.update(delayed.dask)
        return add("reduce", partial(job.reduce_branch, branch), *(delayed.key for delayed in needs))

    return graph, walk(tree, reduce, partial(add, "merge", job.merge))


class Threads(Workers):
    """Threads of this process, for one pass. With one slot, tasks run in the calling thread."""

    remote = False
    tasks_per_slot = 32

    def __init__(self, serial: bool) -> None:
        self._serial = serial
        self._pool: Executor | None = None

    def __str__(self) -> str:
        return "in this process"

    def capacity(self, need: budget.Need, memory: int | None) -> tuple[int, int]:
        slots = (
            1 if self._serial else min(budget.cores(), need.tasks_within(memory or budget.default_memory()))
        )
        return slots, slots

    @contextmanager
    def running(self, control: Control, slots: int) -> Iterator[None]:
        self._pool = ThreadPoolExecutor(slots, "bigreg") if slots > 1 else None
        try:
            yield
        finally:
            control.stop()
            if self._pool:
                self._pool.shutdown(cancel_futures=True)

    def submit(self, task: Callable[..., Any], needs: Sequence[Any] = (), home: int | None = None) -> Any:
        if self._pool:
            return self._pool.submit(task)
        future: Future[Any] = Future()
        future.set_result(task())
        return future

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], memory: int | None = None
    ) -> list[Any]:
        return concurrently(function, items, 1) if self._serial else super().map(function, items, memory)
