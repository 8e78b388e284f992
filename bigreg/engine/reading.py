"""Reading a partition inside a task: retried when that may help, and stopped when it is not needed."""

import math
import threading
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count
from typing import Any

from bigreg.engine.budget import return_freed_memory, reuse_freed_memory
from bigreg.engine.tree import cost
from bigreg.errors import BigregError
from bigreg.sanitize import safe_logger
from bigreg.sources.base import Batch, Partition
from bigreg.storage.fetching import Fetcher
from bigreg.storage.retries import TransientError, wait_or_give_up

log = safe_logger("bigreg.engine")


class Stopped(Exception):
    """The pass no longer needs this task."""


class Control:
    """What the tasks of one pass share within a process. Each worker process gets one copy."""

    def __init__(
        self,
        at_once: int,
        token: str | None = None,
        fetching: tuple[int, bool] | None = None,
        memory: int | None = None,
    ) -> None:
        """Let `at_once` tasks run. `fetching` is the fetcher's window, and whether it confirms."""
        self.token = token or uuid.uuid4().hex
        self.at_once, self.memory = at_once, memory
        self.gate = threading.Semaphore(at_once)
        self.fetcher = Fetcher(at_once, *fetching or ())
        self._fetching = fetching
        self._last = math.inf

    def stop(self, after: float = -1) -> None:
        """Stop the leaves that follow leaf `after`. Earlier ones go on: they may hold an earlier error."""
        with _lock:
            self._last = min(self._last, after)

    def check(self, place: int) -> None:
        if place > self._last:
            raise Stopped

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_here, (self.at_once, self.token, self._fetching, self.memory, self._last)


_lock = threading.Lock()
# Copies outlive their tasks, so that one which starts just after a stop still learns of it.
_copy = lru_cache(maxsize=256)(Control)


def _copy_here(
    at_once: int, token: str, fetching: tuple[int, bool] | None, memory: int | None, last: float
) -> Control:
    with _lock:
        control = _copy(at_once, token, fetching, memory)
    control.stop(after=last)
    return control


def faults_in_turn(stream: Iterable[Partition]) -> Iterator[Partition]:
    """A stream whose own error waits behind any in the rows before it, however far ahead it is read."""
    try:
        yield from stream
    except BigregError as error:
        yield _Fault(error)


@dataclass(frozen=True)
class _Fault(Partition):
    error: BigregError
    origin = "the stream"
    size = 0

    def batches(self, max_rows: int) -> Iterator[Batch]:
        raise self.error


def bound(partition: Partition, frames: Iterator[Any]) -> Partition:
    """The partition with its frame, if it depends on one: the next of `frames`, or else computed here."""
    delayed = partition.dependency
    if delayed is None:
        return partition
    frame = next(frames, None)
    return partition.bind(delayed.compute(scheduler="sync") if frame is None else frame)


def read(partition: Partition, max_rows: int, control: Control, place: int) -> Iterator[Batch]:
    """The batches of a partition, each once. After a passing fault it is reopened and read on.

    Their `progress` is in bytes of work.
    """
    reuse_freed_memory()
    delivered, work = 0, cost([partition])
    for attempt in count():
        control.check(place)
        try:
            for number, batch in enumerate(partition.through(control.fetcher).batches(max_rows)):
                control.check(place)
                if control.memory:
                    return_freed_memory(control.memory, glibc=False)  # The next batch reuses its heap.
                if number == delivered:
                    delivered += 1
                    yield replace(batch, progress=batch.progress * work)
            return
        except TransientError as error:
            wait_or_give_up(error, attempt, partial(control.check, place))
