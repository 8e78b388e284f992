"""A function of each batch, on threads.

Each open partition is a lane. One thread at a time decodes a lane's next batch, and then maps it
while another decodes. So threads share both many small partitions and one huge one.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.protocols import Reduction
from bigreg.engine.tree import fold
from bigreg.sources.base import Batch

_END = object()
_AHEAD = 3  # Results that a lane may hold before its turn.


@dataclass
class _Lane:
    batches: Iterator[Batch]
    results: deque[Future[Any]] = field(default_factory=deque)
    free: bool = True  # It has not ended, and no thread is decoding it.


def map_apart(
    function: Callable[[Any], Any], batches: Iterable[Any], threads: int
) -> AbstractContextManager[Iterator[Any]]:
    """The function of each batch of one lane, in order. Leaving the context stops the threads."""
    return closing(Lanes(function, threads).map(iter([iter(batches)])))


def reduce_apart(reduction: Reduction[Any], batches: Iterable[Batch], threads: int) -> Any:
    """Reduce batches on threads. Each makes a state of its own, so the threads do not affect the result."""
    with map_apart(lambda batch: reduction.absorb(reduction.start(), batch), batches, threads) as states:
        state = fold(states, reduction.merge)
    return reduction.start() if state is None else state


class Lanes:
    def __init__(self, function: Callable[[Batch], Any], threads: int, width: int = 1) -> None:
        """At most `width` lanes are open at once."""
        self._function, self._threads, self._width = function, threads, width
        self._lanes: deque[_Lane] = deque()
        self._changed = threading.Condition()
        self._closed = False

    def map(self, partitions: Iterator[Iterator[Batch]]) -> Generator[Any, None, None]:
        """The function of every batch, in order."""
        if self._threads == 1:
            yield from map(self._function, chain.from_iterable(partitions))
            return
        # Daemons, so that an iterator that was never closed does not keep Python from exiting.
        threads = [
            threading.Thread(target=copy_context().run, args=(self._work,), name="bigreg", daemon=True)
            for _ in range(self._threads)
        ]
        for thread in threads:
            thread.start()
        try:
            while True:
                self._open(partitions)
                if not self._lanes:
                    return
                while (result := self._take().result()) is not _END:
                    yield result
                with self._changed:
                    self._lanes.popleft()
                    self._changed.notify_all()
        finally:
            with self._changed:
                self._closed = True
                self._changed.notify_all()
            for thread in threads:
                if thread is not threading.current_thread():
                    thread.join()

    def _open(self, partitions: Iterator[Iterator[Batch]]) -> None:
        while len(self._lanes) < self._width:
            batches = next(partitions, None)
            if batches is None:
                return
            with self._changed:
                self._lanes.append(_Lane(batches))
                self._changed.notify_all()

    def _take(self) -> Future[Any]:
        with self._changed:
            self._changed.wait_for(lambda: self._lanes[0].results)
            self._changed.notify_all()
            return self._lanes[0].results.popleft()

    def _next_lane(self) -> _Lane | None:
        for place, lane in enumerate(self._lanes):
            if lane.free and len(lane.results) < (_AHEAD if place else max(_AHEAD, self._threads)):
                return lane
        return None

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._next_lane())
                if self._closed or (lane := self._next_lane()) is None:
                    return
                result: Future[Any] = Future()
                lane.free = False
                lane.results.append(result)
                self._changed.notify_all()
            try:
                result.set_result(self._step(lane))
            except BaseException as error:
                result.set_exception(error)

    def _step(self, lane: _Lane) -> Any:
        batch = next(lane.batches, None)
        if batch is None:
            return _END
        with self._changed:
            lane.free = True
            self._changed.notify_all()
        with single_threaded_blas():
            return self._function(batch)
