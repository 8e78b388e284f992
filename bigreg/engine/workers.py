"""What runs tasks on this machine: threads, or a pool of processes."""

import os
import signal
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count
from typing import Any

from bigreg.engine import budget
from bigreg.engine.job import Job, Partial
from bigreg.engine.reading import Control
from bigreg.engine.tree import Branch, Tree, dependencies, walk
from bigreg.errors import BigregError

_FEW = 8  # Items that are planned faster than threads are started.


class Workers(ABC):
    """Threads, processes or a cluster."""

    remote: bool  # Tasks run in other processes.
    tasks_per_slot: int  # More tasks share the work more evenly, and cost more to schedule.
    shares_memory = False  # `memory=` is divided among its processes.

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def capacity(self, need: budget.Need, memory: int | None) -> tuple[int, int]:
        """How many tasks may run at once: in all, and in one process."""

    @abstractmethod
    def running(self, control: Control, slots: int) -> AbstractContextManager[None]:
        """The span of a pass. Leaving it by an exception stops the tasks."""

    @abstractmethod
    def submit(self, task: Callable[..., Any], needs: Sequence[Any] = (), home: Any = None) -> Any:
        """Start a task, and give a future.

        The task is given the values of the Delayed objects that it `needs`, or none, to compute them
        itself. Tasks with the same `home` go to the same worker where that can be arranged.
        """

    def result(self, future: Any) -> Any:
        return future.result()

    def everywhere(self, task: Callable[[], Any]) -> None:
        """Tidy up in every process that has run tasks and outlives the call."""
        task()

    def compute(self, tree: Tree, job: Job, slots: int, done: Callable[[Partial], None]) -> Partial:
        """Run the tree as a dask graph, telling `done` of each branch's result."""
        from dask.callbacks import Callback
        from dask.local import get_async

        graph, root = _graph(tree, job)

        def finished(key: Any, result: Any, *_: Any) -> None:
            if key[0] == f"reduce-{job.control.token}":
                done(result)

        callbacks = [*Callback.active, (None, None, None, finished, None)]
        return get_async(self._submit_call, slots, graph, root, callbacks=callbacks, chunksize=1)

    def _submit_call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.submit(partial(function, *arguments))

    def in_order(self, futures: Iterable[Any], ahead: int) -> Iterator[Any]:
        """The results of futures that are made on demand, at most `ahead` before they are taken."""
        pending: deque[Any] = deque()
        try:
            for future in futures:
                pending.append(future)
                if len(pending) >= ahead:
                    yield self.result(pending.popleft())
        except BigregError:
            # The error of a stream comes after any in the rows that it has already given.
            yield from map(self.result, pending)
            raise
        while pending:
            yield self.result(pending.popleft())

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """An ordered, parallel map for planning, which mostly waits for storage."""
        if len(items) <= _FEW:
            return each(function, items)
        pool = ThreadPoolExecutor(_FEW, "bigreg-plan")
        try:
            chunks = pool.map(partial(each, function), chunked(items, min(len(items) // _FEW, 32)))
            return [result for chunk in chunks for result in chunk]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def each(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [function(item) for item in items]


def chunked(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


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

    def submit(self, task: Callable[..., Any], needs: Sequence[Any] = (), home: Any = None) -> Any:
        if self._pool:
            return self._pool.submit(task)
        future: Future[Any] = Future()
        future.set_result(task())
        return future

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return each(function, items) if self._serial else super().map(function, items)


class Processes(Workers):
    """A pool of processes, started at the first pass and kept until one fails or this object goes."""

    remote = True
    tasks_per_slot = 8
    shares_memory = True

    def __init__(self) -> None:
        self._pool: Any = None

    def __str__(self) -> str:
        return "in a pool of processes"

    def capacity(self, need: budget.Need, memory: int | None) -> tuple[int, int]:
        return min(budget.cores(), need.tasks_within(memory or budget.default_memory(), processes=True)), 1

    @contextmanager
    def running(self, control: Control, slots: int) -> Iterator[None]:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        if self._pool is None:
            # A forked child would hang in polars.
            context = multiprocessing.get_context("spawn")
            lifeline, self._hang_up = context.Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(slots, context, _prepare_process, (lifeline,))
            self._close = weakref.finalize(self, self._pool.shutdown, cancel_futures=True)
        try:
            yield
        except BaseException as error:
            self._hang_up.close()
            self._close()
            self._pool = None
            if isinstance(error, BrokenExecutor):
                raise BigregError(
                    "A worker process died: lower memory= if it ran out of memory, and in a script, make "
                    "the call under `if __name__ == '__main__':`."
                ) from error
            raise

    def submit(self, task: Callable[..., Any], needs: Sequence[Any] = (), home: Any = None) -> Any:
        import cloudpickle

        return self._pool.submit(_run_pickled, cloudpickle.dumps(task))


def _run_pickled(task: bytes) -> Any:
    import pickle

    return pickle.loads(task)()


def _prepare_process(lifeline: Any) -> None:
    """Leave Ctrl-C to the parent, and end as soon as it hangs up or is killed."""

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(0)

    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
