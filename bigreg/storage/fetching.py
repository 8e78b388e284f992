"""Fetching bytes ahead of their readers, from object stores and from disks that are not in the page cache.

A reader says beforehand which ranges it will read. That only affects speed: any other range is
requested when it is read. A local file is fetched into the page cache, and its reader opens it as usual.
"""

import sys
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from bigreg.storage.contents import LEAST_REQUEST, Contents
from bigreg.storage.ranges import RangeRequest
from bigreg.storage.retries import REQUESTS, retried
from bigreg.storage.stores import Stamp, Store

_DISK_REQUESTS = 4  # The system reads ahead of each.
_STRIDE = 32 << 20  # Bytes that the reader of a local file passes before more are requested.


@dataclass(frozen=True)
class FetchOrder:
    """The requests for one partition of one pass."""

    path: str
    store: Store = field(compare=False)
    stamp: Stamp
    token: str  # Of the pass.
    place: int  # Of the partition in its file.
    requests: tuple[RangeRequest, ...] = field(compare=False)


class _Part:
    """A request under way."""

    def __init__(self, request: RangeRequest) -> None:
        self.start, self.stop, self.wanted = request
        self.cost = max(self.stop - self.start, LEAST_REQUEST)
        self.data: Future[pa.Buffer] | None = None  # None before it is sent, and once it is dropped.
        self.sent = False


class Delivery(Contents):
    """Contents that an order's requests fill. The fetcher's lock guards its parts."""

    def __init__(self, order: FetchOrder, fetcher: "Fetcher") -> None:
        super().__init__(order.path, order.store, order.stamp, order.token)
        parts = [_Part(request) for request in order.requests]
        self.unsent, self._awaited, self.held, self._closed = deque(parts), len(parts), 0, False
        self._kept = [part for part in parts if not part.wanted]
        self._streamed = sorted((part for part in parts if part.wanted), key=lambda part: part.start)
        self._unpassed, self._total, self._passed = deque(parts), sum(part.cost for part in parts), 0.0
        self._fetcher, self._unplanned = fetcher, False
        self._changed: Future[bool] = Future()

    def read(self, start: int, stop: int, once: bool) -> pa.Buffer:
        place = bisect_right(self._streamed, start, key=lambda part: part.start)
        nearest = self._streamed[max(place - 1, 0) : place]
        for part in (*nearest, *self._kept) if once else (*self._kept, *nearest):
            if part.start <= start < part.stop:
                taken = min(stop, part.stop) - start if once else 0
                if coming := self._fetcher.take(self, part, taken):
                    return coming.result()[start - part.start : stop - part.start]
        self._unplanned = True
        return super().read(start, stop, once)

    def advance(self, share: float) -> None:
        """Note that a local file's reader, whose reads are not seen, has passed a share of its partition."""
        self._passed += share * self._total
        if self.store.scheme or self._passed < _STRIDE:
            return
        with self._fetcher.lock:
            while self._unpassed and self._unpassed[0].cost <= self._passed:
                self._passed -= (part := self._unpassed.popleft()).cost
                self._fetcher.drop(self, part)
            self._fetcher.start()

    def has_changed(self) -> bool:
        if self.store.scheme and not self._fetcher.confirms:
            return False
        is_sent = all(part.sent for part in (*self._kept, *self._streamed))
        if self._unplanned or not is_sent or not self.store.scheme:
            return super().has_changed()
        return self._changed.result()

    def send(self, part: _Part, data: Future[pa.Buffer]) -> None:
        """Make a request. After the last, look at the file again, so that its reader need not wait."""
        self._settle(data, lambda: self.fetch(part.start, part.stop))
        with self._fetcher.lock:
            self._awaited -= 1
            is_last = not self._awaited
        if is_last and self.store.scheme and self._fetcher.confirms:
            self._settle(self._changed, super().has_changed)

    def close(self) -> None:
        self.held, self._closed, self._kept, self._streamed = 0, True, [], []
        self.unsent.clear()
        self._unpassed.clear()

    def _settle(self, future: Future[Any], request: Callable[[], Any]) -> None:
        try:
            future.set_result(retried(lambda _: request(), None, self._check))
        except BaseException as error:
            future.set_exception(error)

    def _check(self) -> None:
        if self._closed:
            raise InterruptedError


class Fetcher:
    """The requests of one pass in one process. They run ahead of the readers by up to `window` bytes.

    A request that a reader waits for is sent in any case. `threads` is how many may work for one reader.
    If it `confirms`, a remote file is checked after each partition, and else only at the end of the pass.
    """

    def __init__(self, threads: int = 1, window: int = 16 << 20, confirms: bool = True) -> None:
        self.window, self.threads, self.confirms = window, threads, confirms
        self.lock = threading.RLock()  # An abandoned reader is closed by the collector, at any moment.
        self._expected: dict[FetchOrder, Delivery | None] = {}  # Those that no reader has opened.
        self._queue: deque[FetchOrder] = deque()  # The same in row order, until all their requests are sent.
        self._open: list[Delivery] = []
        self._held = self._senders = 0

    @contextmanager
    def expecting(self, orders: Iterable[FetchOrder | None]) -> Iterator[None]:
        """The span in which some orders will be opened, in about this sequence."""
        given = list(dict.fromkeys(order for order in orders if order and order not in self._expected))
        with self.lock:
            self._expected |= dict.fromkeys(given)
            self._queue += given
            self.start()
        try:
            yield
        finally:
            with self.lock:
                for order in given:
                    if delivery := self._expected.pop(order, None):
                        self._close(delivery)
                self.start()

    @contextmanager
    def opened(self, order: FetchOrder) -> Iterator[Delivery]:
        """The contents of a file for the reader of one partition, whose requests now come first."""
        with self.lock:
            delivery = self._expected.pop(order, None) or Delivery(order, self)
            self._open.append(delivery)
            self.start()
        try:
            yield delivery
        finally:
            with self.lock:
                self._open.remove(delivery)
                self._close(delivery)
                self.start()

    def take(self, delivery: Delivery, part: _Part, size: int) -> Future[pa.Buffer] | None:
        """A part of which the reader takes `size` bytes. None if it was dropped."""
        with self.lock:
            if not part.sent:
                self._spawn(delivery, part)
            data = part.data
            if data and part.wanted:
                part.wanted -= size
                if part.wanted <= 0:
                    self.drop(delivery, part)
                    self.start()
            return data

    def drop(self, delivery: Delivery, part: _Part) -> None:
        """Make room for other requests."""
        freed = part.cost if part.data else 0
        part.sent, part.data = True, None
        delivery.held -= freed
        self._held -= freed

    def _close(self, delivery: Delivery) -> None:
        self._held -= delivery.held
        delivery.close()

    def _next(self) -> tuple[Delivery, _Part] | None:
        """The request to send now, if there is room. The open order that holds least goes first."""
        delivery = min(filter(_has_unsent, self._open), key=lambda each: each.held, default=None)
        while delivery is None and self._queue:
            if (order := self._queue[0]) in self._expected:
                first = self._expected[order] = self._expected[order] or Delivery(order, self)
                delivery = first if _has_unsent(first) else None
            if delivery is None:
                self._queue.popleft()
        if delivery is None or self._held + delivery.unsent[0].cost > self.window:
            return None
        if self._senders >= (REQUESTS if delivery.store.scheme else _DISK_REQUESTS):
            return None
        return delivery, delivery.unsent.popleft()

    def start(self) -> None:
        """Send the requests for which there is room."""
        # A pass that was left open is closed when Python exits, and no thread can start then.
        while not sys.is_finalizing() and (found := self._next()):
            self._spawn(*found)

    def _spawn(self, delivery: Delivery, part: _Part) -> None:
        jobs = [self._booked(delivery, part)]
        threading.Thread(target=self._send, args=(jobs,), name="bigreg-fetch", daemon=False).start()

    def _booked(self, delivery: Delivery, part: _Part) -> tuple[Delivery, _Part, Future[pa.Buffer]]:
        part.sent, part.data = True, Future()
        self._senders += 1
        delivery.held += part.cost
        self._held += part.cost
        return delivery, part, part.data

    def _send(self, jobs: list[tuple[Delivery, _Part, Future[pa.Buffer]]]) -> None:
        """A thread lasts while there is room for requests, so none is left waiting if a pass is abandoned."""
        while jobs:
            Delivery.send(*jobs.pop())
            with self.lock:
                self._senders -= 1
                if found := self._next():
                    jobs.append(self._booked(*found))


def _has_unsent(delivery: Delivery) -> bool:
    while delivery.unsent and delivery.unsent[0].sent:
        delivery.unsent.popleft()
    return bool(delivery.unsent)
