"""Tasks in a pool of processes on this machine."""

import multiprocessing
import os
import pickle
import signal
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import cloudpickle

from bigreg.engine import budget
from bigreg.engine.job import Job, Result
from bigreg.engine.progress import Progress
from bigreg.engine.reading import Control
from bigreg.engine.tree import Branch, Tree, dependencies, walk
from bigreg.engine.workers import Workers
from bigreg.errors import BigregError


class Processes(Workers):
    """Processes that start when they are first needed, and last until one fails or this object goes."""

    remote = True
    tasks_per_slot = 8

    def __init__(self) -> None:
        self._pools: list[ProcessPoolExecutor] = []  # One for each process, so that a task can choose.
        self._unfinished: list[set[Future[Any]]] = []
        self._slots = 1
        self._held: weakref.WeakSet[Any] = weakref.WeakSet()
        weakref.finalize(self, _shut_down, self._pools)

    def __str__(self) -> str:
        return "in a pool of processes"

    def capacity(self, need: budget.Need, memory: int | None) -> tuple[int, int]:
        return min(budget.cores(), need.tasks_within(memory or budget.default_memory(), processes=True)), 1

    @contextmanager
    def running(self, control: Control, slots: int) -> Iterator[None]:
        self._slots = slots
        try:
            yield
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            if self._pools:
                self._hang_up.close()
                _shut_down(self._pools)
            if isinstance(error, BrokenExecutor):
                raise BigregError(
                    "A worker process died: lower memory= if it ran out of memory, and in a script, make "
                    "the call under `if __name__ == '__main__':`."
                ) from error
            raise

    def submit(self, task: Callable[..., Any], needs: Sequence[Any] = (), home: int | None = None) -> Any:
        # A forked child would hang in polars.
        context = multiprocessing.get_context("spawn")
        if not self._pools:
            self._lifeline, self._hang_up = context.Pipe(duplex=False)
            self._unfinished = []
        while len(self._pools) < self._slots:
            self._pools.append(ProcessPoolExecutor(1, context, _prepare_process, (self._lifeline,)))
            self._unfinished.append(set())
        loads = [sum(not future.done() for future in list(own)) for own in self._unfinished[: self._slots]]
        place = loads.index(min(loads)) if home is None else home % self._slots
        future = self._pools[place].submit(_run_pickled, cloudpickle.dumps((task, list(self._held))))
        self._unfinished[place].add(future)
        future.add_done_callback(self._unfinished[place].discard)
        return future

    def everywhere(self, task: Callable[[], Any]) -> None:
        for pool in self._pools:
            with suppress(RuntimeError):  # The process has died, or Python is ending.
                pool.submit(task)

    def hold(self, value: object) -> object:
        self._held.add(holder := lambda: value)
        return holder

    def compute(self, tree: Tree, job: Job, slots: int, progress: Progress) -> Result:
        branches = walk(tree, lambda branch: [branch], list.__add__)
        if not branches[0].partitions[0].stays or any(dependencies(each.partitions) for each in branches):
            return super().compute(tree, job, slots, progress)
        futures = (self.submit(partial(job.reduce_branch, b), home=n) for n, b in enumerate(branches))
        results = self.in_order(futures, 2 * slots)

        def take(_: Branch) -> Result:
            result: Result = next(results)
            if result.error:
                raise result.error
            progress.finish(*result.tally())
            return result

        return walk(tree, take, job.merge)


def _shut_down(pools: list[ProcessPoolExecutor]) -> None:
    while pools:
        pools.pop().shutdown(cancel_futures=True)


_held: list[Any] = []  # What the caller last asked this process to keep alive.


def _run_pickled(pickled: bytes) -> Any:
    task, _held[:] = pickle.loads(pickled)
    return task()


def _prepare_process(lifeline: Any) -> None:
    """Leave Ctrl-C to the parent, and end as soon as it hangs up or is killed."""

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(0)

    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
