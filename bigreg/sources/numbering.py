"""Each row's place in the whole data, and random splits that follow from it or from a key."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigreg import storage
from bigreg.arrays import take_rows
from bigreg.sources.base import (
    Batch,
    ParallelMap,
    Partition,
    Source,
    WrappedPartition,
    WrappedSource,
    compute_bound,
    map_in_groups,
)
from bigreg.sources.columns import kind
from bigreg.sources.hashing import key_hashes, row_uniforms


@dataclass(frozen=True)
class Share:
    """The rows of a source whose uniform number is at least `low` and below `high`."""

    source: Any
    low: float
    high: float
    seed: int
    depth: int  # How many splits this one lies inside, so that they are independent.
    by: tuple[str, ...] = ()  # The columns from which the number follows, in place of the row's place.

    def choose(self, batch: Batch) -> Batch:
        keys = key_hashes(batch.table.select(self.by)) if self.by else batch.row_numbers
        uniforms = row_uniforms(keys, self.seed, f"split {self.depth}")
        return rows_where(batch, (uniforms >= self.low) & (uniforms < self.high))


def rows_where(batch: Batch, wanted: np.ndarray) -> Batch:
    """Some rows of a numbered batch, which keep their numbers."""
    if len(chosen := np.flatnonzero(wanted)) == len(wanted):
        return batch
    table = take_rows(batch.table, chosen)
    return Batch(table, batch.origin, batch.progress, batch.row_numbers[chosen], batch.file_rows[chosen])


@dataclass(frozen=True, eq=False)
class NumberedPartition(WrappedPartition):
    first_row: int
    file_start: int  # The number of its file's first row.
    inner_rows: int
    shares: tuple[Share, ...]
    hidden: int = 0  # The last columns are read only as the keys of splits.

    @property
    def rows(self) -> int | None:
        return None if self.shares else self.inner_rows

    @property
    def key(self) -> str | None:
        key = self.inner.key
        return key and storage.digest([key, self.first_row, self.shares, self.hidden])

    def batches(self, max_rows: int) -> Iterator[Batch]:
        start = self.first_row
        for batch in self.inner.batches(max_rows):
            stop = start + len(batch.table)
            numbers = np.arange(start, stop, dtype=np.int64)
            file_rows = numbers - self.file_start if batch.file_rows is None else batch.file_rows
            batch = dataclasses.replace(batch, row_numbers=numbers, file_rows=file_rows)
            for share in self.shares:
                batch = share.choose(batch)
            if self.hidden:
                shown = batch.table.select(range(batch.table.num_columns - self.hidden))
                batch = dataclasses.replace(batch, table=shown)
            if len(batch.table):
                yield batch
            start = stop


class NumberedSource(WrappedSource):
    """A source whose batches carry row numbers, less the rows that splits leave out."""

    def __init__(
        self, inner: Source, shares: tuple[Share, ...] = (), counts: dict[str, int] | None = None
    ) -> None:
        super().__init__(inner)
        self.name = f"a split of {inner.name}" if shares else inner.name
        self._shares = shares
        self._counts = {} if counts is None else counts  # By the partitions' keys, so never out of date.

    def __repr__(self) -> str:
        return f"<bigreg source: {self.name}>"

    def describe(self) -> Any:
        described = self._inner.describe()
        for share in self._shares if described is not None else ():
            described = dataclasses.replace(share, source=described)
        return described

    def verbatim(self, columns: Sequence[str]) -> "NumberedSource":
        # Passed through, the times of a CSV file may be text, which would hash differently.
        times = [field.name for field in self.schema(self._keys) if kind(field.type) == "timestamp"]
        inner = self._inner.verbatim([column for column in columns if column not in times])
        return NumberedSource(inner, self._shares, self._counts)

    def in_fixed_order(self) -> "NumberedSource":
        source = copy.copy(self)
        source._inner = self._inner.in_fixed_order()
        return source

    def reopened(self) -> "NumberedSource":
        return NumberedSource(self._inner.reopened(), self._shares, self._counts)

    def share(self, low: float, high: float, seed: int, by: tuple[str, ...] = ()) -> "NumberedSource":
        """The rows whose uniform number is in a range. They keep their numbers in the whole data."""
        share = Share(None, low, high, seed, len(self._shares), by)
        return NumberedSource(self._inner, (*self._shares, share), self._counts)

    @property
    def _keys(self) -> list[str]:
        return list(dict.fromkeys(column for share in self._shares for column in share.by))

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Iterable[Partition]:
        hidden = [key for key in self._keys if key not in columns]
        partitions = self._inner.partitions([*columns, *hidden], parallel_map)
        if not isinstance(partitions, list):
            return self._number(partitions, count_rows, len(hidden))
        counts = iter(row_counts(partitions, parallel_map, self._counts))
        return list(self._number(partitions, lambda _: next(counts), len(hidden)))

    def _number(
        self, partitions: Iterable[Partition], count: Callable[[Partition], int], hidden: int
    ) -> Iterator[Partition]:
        first_row, file_start, origin = 0, 0, None
        for partition in partitions:
            rows = count(partition)
            if partition.origin != origin:
                file_start, origin = first_row, partition.origin
            yield NumberedPartition(partition, first_row, file_start, rows, self._shares, hidden)
            first_row += rows


def numbered(source: Source, checked: bool = True) -> NumberedSource:
    """The source with `row_numbers` in its batches. CSV and dask frames pay for it with a counting pass.

    If `checked`, it is refused unless the numbers mean the same rows in every pass.
    """
    source = source if isinstance(source, NumberedSource) else NumberedSource(source)
    return source.in_fixed_order() if checked else source


def count_rows(partition: Partition) -> int:
    return partition.count_rows()


def row_counts(partitions: Sequence[Any], parallel_map: ParallelMap, known: dict[str, int]) -> list[int]:
    """The number of rows of each partition. `known` holds earlier counts by key, and gains the new ones."""
    counts = {i: known.get(p.key) if p.rows is None else p.rows for i, p in enumerate(partitions)}
    unknown = [i for i, count in counts.items() if count is None]
    if delayed := [i for i in unknown if partitions[i].dependency is not None]:
        lengths = compute_bound(count_rows, [partitions[i] for i in delayed])
        counts.update(zip(delayed, lengths, strict=True))
    if stored := [i for i in unknown if counts[i] is None]:
        counted = map_in_groups(count_rows, [partitions[i] for i in stored], parallel_map)
        for i, count in zip(stored, counted, strict=True):
            counts[i] = count
            if key := partitions[i].key:
                known[key] = count
    return [count or 0 for count in counts.values()]
