"""Tasks on a dask cluster.

A task travels as opaque bytes, with a small opener that is pickled by value. So the scheduler needs
no bigreg, a worker that lacks it can say so, and dask's logs never show a task's arguments, which
may hold credentials.
"""

import io
import os
import pickle
import socket
import uuid
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import cloudpickle
import dask.config

from bigreg import __version__
from bigreg.engine.budget import Need
from bigreg.engine.job import Job, Result
from bigreg.engine.progress import Progress
from bigreg.engine.reading import Control, Stopped, log
from bigreg.engine.tree import Branch, Tree, dependencies, walk
from bigreg.engine.workers import Workers
from bigreg.errors import BigregError, DataError, import_extra
from bigreg.storage.retries import retried

distributed = import_extra("distributed", "cluster", "Running on a cluster")

CONNECT_SECONDS = 5.0
_PLANNED_HERE = 4  # So few items are planned sooner by this process's threads.
_ROWS_INSIDE = 1_000_000
_WORTH_SHARING = 100_000  # Bytes.
_WORKER_SHARE = 0.6  # Of a worker's memory limit: beyond it, dask starts to spill.


class Cluster(Workers):
    """The workers of a Client, or of an address. A connection made here closes when this object goes."""

    remote = True
    tasks_per_slot = 8

    def __init__(self, scheduler: Any) -> None:
        self._client = scheduler
        if isinstance(scheduler, str):
            self._client = _connect(scheduler)
            weakref.finalize(self, self._client.close)
        self._check_open()
        self._address = self._client.scheduler.address
        self._open = _opener()
        self._threads: list[str] = []  # A worker's address for each of its threads.
        self._shared: dict[int, Any] = {}  # Futures, by the identity of their values.

    def __str__(self) -> str:
        return f"on the cluster at {self._address}"

    def capacity(self, need: Need, memory: int | None) -> tuple[int, int]:
        with self._explained():
            answers = self._client.run(self._open, None, on_error="return")
            for answer in answers.values():
                if isinstance(answer, ImportError):
                    raise answer
        # A worker that did not answer is on its way out.
        found = {address: answer for address, answer in sorted(answers.items()) if isinstance(answer, tuple)}
        if not found:
            log.warning("waiting for workers to join the cluster at %s", self._address)
        limits = [_WORKER_SHARE * limit for _, limit in found.values() if limit]
        at_once = max((threads for threads, _ in found.values()), default=64)
        if memory or limits:
            at_once = min(at_once, need.tasks_within(memory or min(limits)))
        self._threads = [name for turn in range(at_once) for name in found if turn < found[name][0]]
        return len(self._threads) or 16, at_once

    @contextmanager
    def running(self, control: Control, slots: int) -> Iterator[None]:
        try:
            with self._explained():
                yield
        except BaseException:
            self.everywhere(control.stop)
            raise

    def submit(self, task: Callable[..., Any], needs: Sequence[Any] = (), home: int | None = None) -> Any:
        return self._submit("task", task, self._client.compute(list(needs)) if needs else (), home)

    def result(self, future: Any) -> Any:
        result = future.result()
        if isinstance(result, _Failed):
            raise result.error
        return result

    def everywhere(self, task: Callable[[], Any]) -> None:
        if self._client.status == "running":
            with suppress(OSError, CancelledError):
                self._client.run(self._open, _packed(task), on_error="ignore")

    @contextmanager
    def sharing(self, work: object) -> Iterator[None]:
        # As the input of tasks it is copied once to each worker, and made again if they are all lost.
        future = None
        if len(cloudpickle.dumps(work)) > _WORTH_SHARING and id(work) not in self._shared:
            with self._explained():
                future = self._shared[id(work)] = self._submit("share", lambda: work)
        try:
            yield
        finally:
            if future is not None:
                self._shared.pop(id(work)).release()

    def hold(self, value: object) -> object:
        # The scheduler drops the results of a caller that is killed.
        with self._explained():
            payload = _packed(lambda: value)
            return [
                self._client.submit(
                    self._open, payload, key=f"bigreg-hold-{uuid.uuid4().hex}", workers=[name]
                )
                for name in self._client.nthreads()
            ]

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], memory: int | None = None
    ) -> list[Any]:
        if len(items) <= _PLANNED_HERE:
            return super().map(function, items, memory)
        with self._explained():
            ahead = 2 * max(8, sum(self._client.nthreads().values()))
            futures = (self._submit("plan", partial(retried, function, item)) for item in items)
            return list(self.in_order(futures, ahead))

    def compute(self, tree: Tree, job: Job, slots: int, progress: Progress) -> Result:
        needs = walk(tree, lambda branch: dependencies(branch.partitions), list.__add__)
        # Frames are made last of all, so that each is reduced and dropped before they pile up.
        frames = deque(self._client.compute(needs, priority=-1) if needs else ())
        numbers = count()
        nodes: deque[tuple[Any, Any]] = deque()  # Futures, children first, each with one for its progress.

        def reduce(branch: Branch) -> Any:
            own = [frames.popleft() for _ in dependencies(branch.partitions)]
            home = next(numbers) if branch.leaves[0][0].stays else None
            future = self._submit("reduce", partial(job.reduce_branch, branch), own, home)
            nodes.append((future, self._submit("count", Result.tally, [future]) if progress.shown else None))
            return future

        def merge(left: Any, right: Any) -> Any:
            nodes.append((self._submit("merge", job.merge, [left, right]), None))
            return nodes[-1][0]

        try:
            root = walk(tree, reduce, merge)
            # Waiting in this order meets the earliest error first, and fetches no state but the last.
            while nodes:
                future, tally = nodes[0]
                if future.exception() is not None or future.type is _Failed:
                    self.result(future)
                if tally is not None:
                    progress.finish(*self.result(tally))
                nodes.popleft()
            return self.result(root)
        finally:
            for node in nodes:
                for future in filter(None, node):
                    future.release()

    def _submit(
        self, kind: str, task: Callable[..., Any], inputs: Sequence[Any] = (), home: int | None = None
    ) -> Any:
        place = {}
        if home is not None and self._threads:
            place = {"workers": [self._threads[home % len(self._threads)]], "allow_other_workers": True}
        key = f"bigreg-{kind}-{uuid.uuid4().hex}"
        if self._shared:
            pickler = _Referring(dict(self._shared))
            pickler.dump(task)
            task = partial(_resolved, pickler.file.getvalue(), len(pickler.used))
            inputs = [*pickler.used, *inputs]
        payload = _packed(partial(_call, task))
        # Rows in memory must travel, and only a few tasks' worth are under way at once.
        quiet = {"distributed.admin.large-graph-warning-threshold": 2**62}
        with dask.config.set(quiet) if len(payload) > _ROWS_INSIDE else nullcontext():
            return self._client.submit(self._open, payload, *inputs, key=key, fifo_timeout="0 ms", **place)

    def _check_open(self) -> None:
        if self._client.status != "running" or self._client.asynchronous:
            raise BigregError("The dask Client is closed or asynchronous; give an open, blocking one.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self._check_open()
        try:
            yield
        except ImportError as error:
            if error.name != "bigreg":
                raise
            raise BigregError(str(error)) from None
        except distributed.KilledWorker as error:
            raise BigregError(
                f"One task killed several workers, the last being {error.last_worker.address}; "
                "give the workers more memory, or lower memory=."
            ) from error
        except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
            if isinstance(error, OSError) and self._client.status == "running":
                raise
            raise BigregError(
                f"The dask scheduler at {self._address} was lost or cancelled the work; "
                "run again, with cache= to keep what was finished."
            ) from error


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise BigregError(
            f"Cannot reach a dask scheduler at {address}; check the address, and that it is running."
        ) from error


def _packed(task: Callable[..., Any]) -> bytes:
    pickled = cloudpickle.dumps(task)
    # Lists of files shrink manyfold; anything larger is rows, which would hardly shrink.
    return zlib.compress(pickled, 1 if len(pickled) < _ROWS_INSIDE else 0)


class _Referring(cloudpickle.Pickler):
    """Pickles a shared value as its place among the futures `used`."""

    def __init__(self, shared: dict[int, Any]) -> None:
        super().__init__(file := io.BytesIO())
        self.file, self._shared = file, shared
        self.used: list[Any] = []

    def persistent_id(self, value: object) -> int | None:
        if id(value) not in self._shared:
            return None
        self.used.append(self._shared[id(value)])
        return len(self.used) - 1


def _resolved(task: bytes, count: int, *inputs: Any) -> Any:
    """Run a task whose first `count` inputs are the shared values that it refers to."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return inputs[place]

    return Unpickler(io.BytesIO(task)).load()(*inputs[count:])


def _opener() -> Callable[..., Any]:
    """A function that runs a packed task on a worker, or given none, tells its threads and memory.

    It must use nothing of this module, since the worker may not have it.
    """
    version, caller = __version__, (socket.gethostname(), os.getpid())

    def run(payload: bytes | None, *inputs: Any, dask_worker: Any = None) -> Any:
        import os
        import pickle
        import socket
        import zlib

        from distributed import get_worker

        worker = dask_worker or get_worker()
        if (socket.gethostname(), os.getpid()) != caller:
            os.environ.setdefault("POLARS_MAX_THREADS", str(worker.state.nthreads))
        try:
            import bigreg

            if (theirs := getattr(bigreg, "__version__", "of no version")) == version:
                if payload is None:
                    return worker.state.nthreads, worker.memory_manager.memory_limit
                return pickle.loads(zlib.decompress(payload))(*inputs)
            fault = f"has bigreg {theirs}"
        except ImportError as error:
            fault = f"cannot import {error.name or 'bigreg'}"
        message = f"The worker {worker.address} {fault}; install bigreg {version} on every worker."
        raise ImportError(message, name="bigreg")

    return run


@dataclass(frozen=True)
class _Failed:
    """An error as a result: raised in a task, it would be printed by the worker too."""

    error: Exception


def _call(task: Callable[..., Any], *inputs: Any) -> Any:
    if failed := [given for given in inputs if isinstance(given, _Failed)]:
        return failed[0]
    try:
        result = task(*inputs)
    except (BigregError, Stopped) as error:
        return _Failed(_located(error))
    return _Failed(_located(result.error)) if isinstance(result, Result) and result.error else result


def _located(error: Exception) -> Exception:
    """Name the worker if it could not open a file that the caller had found."""
    if not isinstance(error.__cause__, FileNotFoundError | PermissionError):
        return error
    return DataError(
        f"On the worker {distributed.get_worker().address}: {error} "
        "Every worker must see the files at the same paths."
    )
