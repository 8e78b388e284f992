"""Decoded batches kept in memory between the passes of an iterated fit."""

import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from bigreg.engine import budget
from bigreg.engine.options import Execution
from bigreg.sources.base import Batch, ParallelMap, Partition, Source, WrappedPartition, WrappedSource
from bigreg.sources.fetching import Order

_DEFAULT_MEMORY = 500_000_000
_FILL = 0.6  # Of the free memory: the allocator rounds buffers up, and leaves gaps between them.
IDLE_SECONDS = 600.0


@contextmanager
def retained(source: Source, columns: Sequence[str], execution: Execution) -> Iterator[Source]:
    """`source`, keeping what it decodes of `columns` as far as the memory allows, until the block ends.

    Batches stay in the process that read them. They serve later passes of the same columns and
    width, which therefore see exactly the batches that they would have read. Number the rows of
    a source before retaining it, not after.
    """
    workers = execution.workers()
    token = uuid.uuid4().hex
    try:
        yield _RetainedSource(source, frozenset(columns), token, execution)
    finally:
        workers.everywhere(partial(_release, token))


class _Store:
    """What one process keeps for one `retained` block."""

    def __init__(self, token: str, room: int) -> None:
        self.room = room
        self.batches: dict[Any, list[Batch]] = {}
        self.whole: set[Any] = set()  # The partitions that are kept.
        self.lock = threading.Lock()
        self.used, self.released = threading.Event(), threading.Event()
        threading.Thread(target=self._expire, args=(token,), name="bigreg-expiry", daemon=True).start()

    def _expire(self, token: str) -> None:
        """A caller that is killed never ends its block, and its workers live on."""
        while not self.released.wait(IDLE_SECONDS):
            if not self.used.is_set():
                _release(token)
            self.used.clear()

    def reserve(self, size: int) -> bool:
        """Take `size` bytes if they are free; a negative size gives them back."""
        with self.lock:
            if size > self.room:
                return False
            self.room -= size
            return True


_stores: dict[str, _Store] = {}
_opening = threading.Lock()


def _store(token: str, room: int) -> _Store:
    with _opening:
        store = _stores[token] = _stores.get(token) or _Store(token, room)
    store.used.set()
    return store


def _release(token: str) -> None:
    with _opening:
        store = _stores.pop(token, None)
    if store:
        store.batches.clear()
        store.released.set()
        pa.default_memory_pool().release_unused()


@dataclass(frozen=True)
class _RetainedPartition(WrappedPartition):
    name: tuple[str, tuple[str, ...], int]  # The store, the columns, and the partition's place.
    room: int
    stays = True  # Its tasks should go to the same worker in every pass.

    def order(self) -> Order | None:
        store = _stores.get(self.name[0])
        return None if store and self.name in store.whole else self.inner.order()

    def batches(self, max_rows: int) -> Iterator[Batch]:
        store = _store(self.name[0], self.room)
        if (found := store.batches.get((self.name, max_rows))) is not None:
            yield from found
            return
        kept: list[Batch] | None = []
        reserved = 0
        try:
            for batch in self.inner.batches(max_rows):
                if kept is not None and store.reserve(size := batch.table.get_total_buffer_size()):
                    kept.append(batch)
                    reserved += size
                else:
                    store.reserve(-reserved)
                    kept, reserved = None, 0
                yield batch
            if kept is not None:
                store.batches[self.name, max_rows], reserved = kept, 0
                store.whole.add(self.name)
        finally:
            store.reserve(-reserved)


class _RetainedSource(WrappedSource):
    def __init__(self, inner: Source, columns: frozenset[str], token: str, execution: Execution) -> None:
        super().__init__(inner)
        self._columns, self._token, self._execution = columns, token, execution
        self._plans: dict[tuple[str, ...], list[Partition]] = {}

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Iterable[Partition]:
        names = tuple(columns)
        if names not in self._plans:
            partitions = self._inner.partitions(columns, parallel_map)
            if not isinstance(partitions, Sequence) or not self._columns.issuperset(names):
                return partitions
            room = self._room(partitions)
            self._plans[names] = [
                part if part.key is None else _RetainedPartition(part, (self._token, names, place), room)
                for place, part in enumerate(partitions)
            ]
        return self._plans[names]

    def _room(self, partitions: Sequence[Partition]) -> int:
        """What each process has left once its running tasks are served."""
        memory = self._execution.memory
        need = budget.Need(budget.BATCH_BYTES)
        workers = self._execution.workers()
        slots, at_once = workers.capacity(need, memory) if len(partitions) > 1 else (1, 1)
        share = (memory or _DEFAULT_MEMORY) // (slots if workers.shares_memory else 1)
        return int(_FILL * (share - budget.PROCESS_BYTES - at_once * need.task))
