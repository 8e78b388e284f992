"""What every source of rows offers: a schema, and partitions that yield batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from bigreg.storage.fetching import Fetcher, FetchOrder

# An ordered, possibly parallel `map`, which the engine hands in for planning.
ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

SEVERAL_FILES = "several files"  # The origin of a batch in which the engine has joined tiny ones.


def serial_map(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The `ParallelMap` that works on the calling thread."""
    return [function(item) for item in items]


# What `schema` may use where it must read all of the data.
planning_map: ContextVar[ParallelMap] = ContextVar("planning_map", default=serial_map)


def map_in_groups(
    function: Callable[[Any], Any], items: Sequence[Any], parallel_map: ParallelMap, least: int = 1
) -> list[Any]:
    """A parallel map in at most a thousand tasks, each of at least `least` items."""
    step = max(-(-len(items) // 1000), least)
    groups = [items[start : start + step] for start in range(0, len(items), step)]
    return [result for group in parallel_map(partial(serial_map, function), groups) for result in group]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one partition, or of a few tiny ones.

    A column has the kind that `Source.schema` gives it, though not always the very type: numbers are
    any integer or floating type, and text is a string or a dictionary array. Any column may have
    the null type. Dictionaries differ from batch to batch and may hold unused entries.
    """

    table: pa.RecordBatch
    origin: str  # The file, or words such as "the data frame". For messages; holds no credentials.
    progress: float  # The share of the partition that this batch stands for; only for display.
    row_numbers: Any = None  # For a numbered pass: an int64 array of each row's place in the whole data.
    file_rows: Any = None  # Likewise its place in its file, which survives splits of joined sources.


class Partition(ABC):
    """A piece of a source that one task reads. It can be sent to a worker, and read more than once."""

    __slots__ = ()

    @property
    @abstractmethod
    def origin(self) -> str:
        """The file, or words such as "the data frame"."""

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many bytes of work it is."""

    @abstractmethod
    def batches(self, max_rows: int) -> Iterator[Batch]:
        """The rows in order, in batches whose bounds depend on the partition and `max_rows` alone."""

    @property
    def rows(self) -> int | None:
        """The number of rows, if it is known without reading."""
        return None

    @property
    def key(self) -> str | None:
        """Changes whenever the rows might: the file's identity, the range and how it is read.

        None for rows in memory, which are never cached.
        """
        return None

    def batches_key(self, max_rows: int) -> str | None:
        """Changes also whenever the bounds of `batches(max_rows)` might."""
        return self.key

    @property
    def is_file(self) -> bool:
        """Whether its origin is a file, which may change."""
        return False

    @property
    def indivisible(self) -> bool:
        """Whether it could not be cut as short as the others."""
        return False

    @property
    def held(self) -> int:
        """The bytes that its reader keeps beside the batches, if they are many."""
        return 0

    @property
    def stays(self) -> bool:
        """Whether its tasks should go to the same worker in every pass."""
        return False

    @property
    def dependency(self) -> Any:
        """The dask Delayed whose frame it must be bound to, if there is one."""
        return None

    def bind(self, frame: Any) -> "Partition":
        """The partition that reads the computed frame of its `dependency`."""
        return self

    def order(self) -> FetchOrder | None:
        """The bytes that reading it here and now would wait for, if any."""
        return None

    def through(self, fetcher: Fetcher) -> "Partition":
        """The same partition, taking those bytes from `fetcher`."""
        return self

    def count_rows(self) -> int:
        """The number of rows, by the cheapest means that it has."""
        return sum(len(batch.table) for batch in self.batches(1 << 18)) if self.rows is None else self.rows

    def check_unchanged(self) -> None:  # noqa: B027
        """Refuse a file that is not what it was when the pass was planned."""


@dataclass(frozen=True, eq=False)
class WrappedPartition(Partition):
    """A partition that changes the batches of another, and is otherwise like it."""

    inner: Partition

    @property
    def origin(self) -> str:
        return self.inner.origin

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def rows(self) -> int | None:
        return self.inner.rows

    @property
    def key(self) -> str | None:
        return self.inner.key

    @property
    def is_file(self) -> bool:
        return self.inner.is_file

    @property
    def indivisible(self) -> bool:
        return self.inner.indivisible

    @property
    def held(self) -> int:
        return self.inner.held

    @property
    def dependency(self) -> Any:
        return self.inner.dependency

    def bind(self, frame: Any) -> Self:
        return replace(self, inner=self.inner.bind(frame))

    def order(self) -> FetchOrder | None:
        return self.inner.order()

    def through(self, fetcher: Fetcher) -> Self:
        return replace(self, inner=self.inner.through(fetcher))

    def check_unchanged(self) -> None:
        self.inner.check_unchanged()


def compute_bound(function: Callable[[Partition], Any], partitions: Sequence[Partition]) -> list[Any]:
    """A function of each partition of a dask frame, computed where its frame is."""
    import dask

    tasks = (dask.delayed(_of_bound)(function, part.bind, part.dependency) for part in partitions)
    return list(dask.compute(*tasks))


def _of_bound(function: Callable[[Partition], Any], bind: Callable[[Any], Partition], frame: Any) -> Any:
    return function(bind(frame))


class Source(ABC):
    """Rows, in partitions. Making one reads no rows."""

    name: str  # For messages.
    one_shot: bool = False  # Its rows can be read only once.

    @property
    def costly(self) -> bool:
        """Whether reading it again would take much longer than reading a copy on a local disk."""
        return False

    @abstractmethod
    def column_names(self) -> list[str]:
        """Every column."""

    @abstractmethod
    def index_columns(self) -> list[str]:
        """The row-name and index columns, which `.` leaves out."""

    @abstractmethod
    def schema(self, columns: Sequence[str]) -> pa.Schema:
        """The types of `columns`. An unknown or doubled one is a DataError.

        A declared order of levels is a JSON list under the field's metadata key `levels`. Such a column
        is a factor even if it holds numbers; an empty list declares a factor and no order.
        """

    @abstractmethod
    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Iterable[Partition]:
        """Partitions that read `columns`, in row order: a list, or an iterator if the source is a stream."""

    def describe(self) -> Any:
        """A storable value, free of rows and credentials, from which `open_source` opens this source again.

        None for rows in memory.
        """
        return None

    def files(self) -> tuple[str, ...]:
        """The canonical path or URL of every file. Empty for rows in memory."""
        return ()

    def expect_codes(self, columns: Sequence[str]) -> None:  # noqa: B027
        """From now on, refuse text in `columns` that differs where its numbers would not, as 073 and 0073."""

    def verbatim(self, columns: Sequence[str]) -> "Source":
        """The same rows, with `columns` made fit to be passed through rather than modelled.

        They lose nothing (leading zeros, long integers, decimals), and have in every batch the very type
        that `schema` gives. Finding that type costs CSV a pass. The other columns are read as
        before, and `schema` gives them a type to which every batch can be cast.
        """
        return self

    def in_fixed_order(self) -> "Source":
        """The same source, refusing a pass whose rows come in another order than before.

        Only rows that are computed anew for each pass can.
        """
        return self

    def reopened(self) -> "Source":
        """The same source, having forgotten what its files looked like.

        A source refuses a file that changed since it first looked, so each fit starts from a reopened one.
        """
        return self


class WrappedSource(Source):
    """A source with the columns and the files of another."""

    def __init__(self, inner: Source) -> None:
        self.name, self.one_shot, self._inner = inner.name, inner.one_shot, inner

    @property
    def costly(self) -> bool:
        return self._inner.costly

    def column_names(self) -> list[str]:
        return self._inner.column_names()

    def index_columns(self) -> list[str]:
        return self._inner.index_columns()

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        return self._inner.schema(columns)

    def describe(self) -> Any:
        return self._inner.describe()

    def files(self) -> tuple[str, ...]:
        return self._inner.files()

    def expect_codes(self, columns: Sequence[str]) -> None:
        self._inner.expect_codes(columns)

    def verbatim(self, columns: Sequence[str]) -> Source:
        return self._inner.verbatim(columns)
