"""Tasks in a pool of processes on this machine."""

import multiprocessing
import os
import pickle
import signal
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import cloudpickle

from bigreg.engine import budget
from bigreg.engine.reading import Control
from bigreg.engine.workers import Workers
from bigreg.errors import BigregError


class Processes(Workers):
    """A pool of processes, started at the first pass and kept until one fails or this object goes."""

    remote = True
    tasks_per_slot = 8
    shares_memory = True

    def __init__(self) -> None:
        self._pool: Any = None
        self._tidying: deque[Callable[[], Any]] = deque(maxlen=16)

    def __str__(self) -> str:
        return "in a pool of processes"

    def capacity(self, need: budget.Need, memory: int | None) -> tuple[int, int]:
        return min(budget.cores(), need.tasks_within(memory or budget.default_memory(), processes=True)), 1

    @contextmanager
    def running(self, control: Control, slots: int) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            if self._pool:
                self._hang_up.close()
                self._close()
                self._pool = None
            if isinstance(error, BrokenExecutor):
                raise BigregError(
                    "A worker process died: lower memory= if it ran out of memory, and in a script, make "
                    "the call under `if __name__ == '__main__':`."
                ) from error
            raise

    def submit(self, task: Callable[..., Any], needs: Sequence[Any] = (), home: int | None = None) -> Any:
        if self._pool is None:
            # A forked child would hang in polars.
            context = multiprocessing.get_context("spawn")
            lifeline, self._hang_up = context.Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(budget.cores(), context, _prepare_process, (lifeline,))
            self._close = weakref.finalize(self, self._pool.shutdown, cancel_futures=True)
        return self._pool.submit(_run_pickled, cloudpickle.dumps([*self._tidying, task]))

    def everywhere(self, task: Callable[[], Any]) -> None:
        # A pool cannot address its processes, so each tidies up before its next task.
        self._tidying.append(task)


def _run_pickled(tasks: bytes) -> Any:
    return [task() for task in pickle.loads(tasks)][-1]


def _prepare_process(lifeline: Any) -> None:
    """Leave Ctrl-C to the parent, and end as soon as it hangs up or is killed."""

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(0)

    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
