"""Decoded batches kept in scratch files between the passes of a fit.

The first reading of a partition decodes all the kept columns, and records its batches. Every pass cuts its
own batches from those, whether they are decoded or played back, so no result depends on what was recorded.
"""

import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from bigreg import storage
from bigreg.engine.options import Execution
from bigreg.engine.reading import log
from bigreg.engine.scratch import ScratchError, ScratchFile, Stored
from bigreg.errors import BigregError
from bigreg.sources.base import Batch, ParallelMap, Partition, Source, WrappedPartition, WrappedSource
from bigreg.sources.batching import joined, sliced
from bigreg.storage.fetching import FetchOrder

_FILES = 8  # In each process, since one file is written by one thread at a time.


class KeptSource(WrappedSource):
    """A source that decodes `columns` once, in batches of `max_rows`. Number its rows before, not after."""

    def __init__(self, inner: Source, columns: Sequence[str], max_rows: int, execution: Execution) -> None:
        super().__init__(inner)
        self.columns, self._max_rows, self._execution = tuple(columns), max_rows, execution
        self._schema = inner.schema(columns)
        self._store = _Store(uuid.uuid4().hex, execution.scratch)
        self._holds: list[object] = []
        self._seen: list[Partition] = []
        self._rest: Iterator[Partition] | None = None  # Of a stream.
        self._fault: BigregError | None = None
        self._planned = False

    def serves(self, columns: Sequence[str]) -> bool:
        """Whether it has `columns`, read as the source would now read them, which `expect_codes` changes."""
        is_current = self.one_shot or self._schema.equals(self.schema(self.columns), check_metadata=True)
        return is_current and set(self.columns).issuperset(columns)

    def close(self) -> None:
        """Give up the scratch files, here and on the workers."""
        self._holds.clear()
        self._seen.clear()
        self._store.close()

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Iterable[Partition]:
        if not self._planned:
            self._plan(parallel_map)
        self._holds.append(self._execution.workers().hold(self._store))
        names = list(dict.fromkeys(columns))
        whole = self._seen if self._rest is None else self._stream(self._rest)
        kept = (
            _KeptPartition(part, names, self._max_rows, self._store, n, tuple(names) == self.columns)
            for n, part in enumerate(whole)
        )
        return list(kept) if self._rest is None else kept

    def _plan(self, parallel_map: ParallelMap) -> None:
        partitions = self._inner.partitions(self.columns, parallel_map)
        if isinstance(partitions, Sequence):
            self._seen = list(partitions)
        else:
            self._seen, self._rest = [], iter(partitions)
        self._planned = True

    def _stream(self, rest: Iterator[Partition]) -> Iterator[Partition]:
        """The partitions that have come, and then the others. A pass may stop anywhere."""
        for place in count():
            if place == len(self._seen):
                if self._fault:
                    raise self._fault
                try:
                    if (partition := next(rest, None)) is None:
                        return
                    self._seen.append(self._spilled(partition))
                except BigregError as error:
                    if isinstance(error, ScratchError) and not self.one_shot:
                        self._planned = False  # The next pass runs the query again.
                        yield from filter(None, [partition])
                        yield from rest
                        return
                    self._fault = error
                    raise
            yield self._seen[place]

    def _spilled(self, partition: Partition) -> Partition:
        """A partition that holds no rows in memory."""
        if partition.key or partition.dependency is not None:
            return partition
        recording = Recording(self._store.file(0, sparing=not self.one_shot))
        for batch in partition.batches(self._max_rows):
            recording.append(batch)
        return _SpilledPartition(recording, partition.origin, partition.size, partition.rows)


class _Store:
    """The recordings of one kept source in one process. Sent to another, it becomes the store there."""

    def __init__(self, token: str, folder: str | None) -> None:
        self._token, self._folder = token, folder
        self._files: dict[int, ScratchFile] = {}
        self.recordings: dict[int, Recording] = {}  # By the place of their partition.
        self.full = False

    def file(self, place: int, sparing: bool = True) -> ScratchFile:
        """The file for a partition. If `sparing`, the store leaves as much of the disk free as it takes."""
        with _lock:
            if (file := self._files.get(place % _FILES)) is None:
                file = self._files[place % _FILES] = ScratchFile(self._folder)
            taken = sum(each.size for each in self._files.values())
        if sparing and taken > file.free_bytes():
            raise ScratchError("Half of the scratch disk's free space is in use.")
        return file

    def close(self) -> None:
        self.full = True
        self.recordings.clear()
        for file in self._files.values():
            file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _store_here, (self._token, self._folder)


_lock = threading.Lock()
_stores: weakref.WeakValueDictionary[str, _Store] = weakref.WeakValueDictionary()  # See `Workers.hold`.


def _store_here(token: str, folder: str | None) -> _Store:
    with _lock:
        return _stores.setdefault(token, _Store(token, folder))


@dataclass
class Recording:
    """Batches in a scratch file. Sent to another process, it becomes a list of them."""

    file: ScratchFile
    entries: list[tuple[Stored, str, float, Stored | None]] = field(default_factory=list)

    def append(self, batch: Batch) -> None:
        numbered = batch.row_numbers is not None
        numbers = self.file.write(np.array([batch.row_numbers, batch.file_rows])) if numbered else None
        self.entries.append((self.file.write_table(batch.table), batch.origin, batch.progress, numbers))

    def __iter__(self) -> Iterator[Batch]:
        for table, origin, progress, numbers in self.entries:
            numbering = () if numbers is None else self.file.read(numbers)
            yield Batch(self.file.read_table(table), origin, progress, *numbering)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


@dataclass(frozen=True, eq=False)
class _SpilledPartition(Partition):
    """Rows of a stream, in the batches in which they were recorded."""

    recording: Iterable[Batch]
    origin: str = ""
    size: int = 0
    rows: int | None = None

    def batches(self, max_rows: int) -> Iterator[Batch]:
        return iter(self.recording)


@dataclass(frozen=True, eq=False)
class _KeptPartition(WrappedPartition):
    columns: list[str]
    recorded_rows: int  # In a batch.
    store: _Store
    place: int
    is_whole: bool  # It has all the columns of `inner`.

    @property
    def key(self) -> str | None:
        key = self.inner.key
        return key and storage.digest([key, self.columns, self.recorded_rows])

    def batches_key(self, max_rows: int) -> str | None:
        # The entries of a fit that learned its basis then serve one that is given it, and keeps nothing.
        return self.inner.key if self.is_whole and max_rows == self.recorded_rows else self.key

    @property
    def stays(self) -> bool:
        return self.inner.is_file

    def order(self) -> FetchOrder | None:
        return None if self.place in self.store.recordings else self.inner.order()

    def batches(self, max_rows: int) -> Iterator[Batch]:
        whole = self.store.recordings.get(self.place) or self._decoded()
        batches = (replace(batch, table=batch.table.select(self.columns)) for batch in whole)
        if max_rows == self.recorded_rows:
            return batches
        return joined((part for batch in batches for part in sliced(batch, max_rows)), max_rows)

    def _decoded(self) -> Iterator[Batch]:
        store, recording = self.store, None
        for batch in self.inner.batches(self.recorded_rows):
            try:
                if self.stays and not store.full:
                    file = store.file(self.place)
                    recording = recording or Recording(file)
                    recording.append(batch)
            except ScratchError as error:
                store.full = True
                log.warning("some rows will be decoded again in each pass: %s", error)
            yield batch
        if recording and not store.full:
            store.recordings[self.place] = recording
