"""The tasks of a reduction: reduce a branch, and merge two results."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import pyarrow as pa

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.budget import allowance
from bigreg.engine.cache import Cache
from bigreg.engine.lanes import reduce_apart
from bigreg.engine.progress import Progress
from bigreg.engine.protocols import Reduction, Run
from bigreg.engine.reading import Control, Stopped, bound, read
from bigreg.engine.tree import BLOCK, Branch, Leaf, cost, fold, is_shared
from bigreg.errors import BigregError
from bigreg.kernels.route import route
from bigreg.sources.base import Batch, Partition
from bigreg.sources.batching import joined
from bigreg.storage.fetching import FetchOrder


@dataclass(frozen=True)
class Result:
    """The result of consecutive leaves. A user's error travels as a value, so that the earliest wins."""

    last: int  # The place of the last leaf.
    state: Any = None
    run: Run = Run()  # noqa: RUF009
    work: int = 0
    warnings: frozenset[str] = frozenset()
    entries: tuple[str, ...] = ()  # The leaves' cache entries, as long as they are less than a block.
    error: Exception | None = None

    def tally(self) -> tuple[int, int]:
        return self.run.rows_read, self.work


def until_failure(results: Iterator[Result]) -> Iterator[Result]:
    for result in results:
        yield result
        if result.error:
            return


def fetching(leaves: Iterable[Leaf], control: Control, cache: Cache | None) -> AbstractContextManager[None]:
    """The span in which this process reads some leaves. Those that are not cached are fetched ahead."""

    def orders(leaf: Leaf) -> list[FetchOrder | None]:
        found = [partition.order() for partition in leaf]
        return [] if any(found) and cache and (name := cache.name(leaf)) and cache.touch(name) else found

    return control.fetcher.expecting(order for leaf in leaves for order in orders(leaf))


@dataclass(frozen=True)
class Job:
    """One pass of a reduction."""

    reduction: Reduction[Any]
    max_rows: int
    cache: Cache | None
    control: Control
    progress: Progress | None  # Only for tasks that run in the calling process.
    joined: bool  # The rows of a leaf's partitions may share batches.
    threads: int  # That a task may use.
    compiled: bool  # The route.

    def reduce_branch(self, branch: Branch, *frames: Any) -> Result:
        """The result of a branch's leaves. `frames` are the values of the partitions' dependencies."""
        ahead = fetching(() if self.progress else branch.leaves, self.control, self.cache)
        with ahead, self.control.gate, self._working():
            return self._merged(self._blocks(branch, iter(frames)))

    def merge(self, left: Result, right: Result) -> Result:
        if left.error or right.error:
            return left if left.error else right
        try:
            self.control.check(right.last)
            with self._working():
                state = self.reduction.merge(left.state, right.state)
        except (BigregError, Stopped) as error:
            return self._failure(right.last, error)
        warnings = left.warnings | right.warnings
        entries = left.entries + right.entries if left.entries and right.entries else ()
        if self.cache and (name := self.cache.block_name(entries)):
            warnings, entries = warnings | self.cache.save(name, state), ()
        return Result(right.last, state, left.run + right.run, left.work + right.work, warnings, entries)

    @contextmanager
    def _working(self) -> Iterator[None]:
        with single_threaded_blas(), route(self.compiled), allowance(self.control.memory):
            yield

    def _merged(self, results: Iterator[Result]) -> Result:
        merged = fold(until_failure(results), self.merge)
        assert merged is not None
        return merged

    def _blocks(self, branch: Branch, frames: Iterator[Any]) -> Iterator[Result]:
        for start in range(0, len(branch.leaves), BLOCK):
            first, leaves = branch.first + start, branch.leaves[start : start + BLOCK]
            yield self._cached_block(leaves, first) or self._merged(
                self._leaf(leaf, place, frames) for place, leaf in enumerate(leaves, first)
            )

    def _cached_block(self, leaves: Sequence[Leaf], first: int) -> Result | None:
        if self.cache is None or len(leaves) < BLOCK:
            return None
        names = [self.cache.name(leaf) for leaf in leaves]
        name = self.cache.block_name(names)
        # The leaves' own entries stay in use: they serve when a rolling window shifts the blocks.
        if name and all(map(self.cache.touch, [name, *filter(None, names)])):
            return self._reused(name, [part for leaf in leaves for part in leaf], first + BLOCK - 1)
        return None

    def _leaf(self, leaf: Leaf, place: int, frames: Iterator[Any]) -> Result:
        try:
            self.control.check(place)
            return self._reuse_or_read(leaf, place, frames)
        except (BigregError, Stopped) as error:
            return self._failure(place, error)

    def _failure(self, place: int, error: Exception) -> Result:
        self.control.stop(after=place)
        return Result(place, error=error)

    def _reuse_or_read(self, leaf: Leaf, place: int, frames: Iterator[Any]) -> Result:
        if self.cache is None or (name := self.cache.name(leaf)) is None:
            return self._read(leaf, place, frames)
        warnings: frozenset[str] = frozenset()
        if self.cache.touch(name):
            if reused := self._reused(name, leaf, place):
                return replace(reused, entries=(name,))
            warnings |= {f"cache miss for {leaf[0].origin!r}: its entry was damaged, so it was read again"}
        result = self._read(leaf, place, frames)
        return replace(result, warnings=warnings | self.cache.save(name, result.state), entries=(name,))

    def _reused(self, name: str, partitions: Sequence[Partition], last: int) -> Result | None:
        found = self.cache and self.cache.load(name)
        if not found:
            return None
        if self.progress:
            self.progress.skip(cost(partitions))
        return Result(last, found[0], Run(partitions_reused=len(partitions)), cost(partitions))

    def _read(self, leaf: Leaf, place: int, frames: Iterator[Any]) -> Result:
        rows = 0

        def counted(batches: Iterator[Batch]) -> Iterator[Batch]:
            nonlocal rows
            for batch in batches:
                yield batch
                rows += batch.table.num_rows
                if self.progress:
                    self.progress.advance(batch.table.num_rows, batch.progress)

        batches = (batch for part in leaf for batch in self._batches(bound(part, frames), place))
        if is_shared(leaf):
            state = reduce_apart(self.reduction, counted(batches), self.threads)
        elif len(leaf) > 1 and self.joined:
            try:
                state = self._absorbed(counted(joined(batches, self.max_rows)))
            except (BigregError, pa.ArrowException):  # One by one, the message names the right file.
                return replace(self, joined=False)._read(leaf, place, frames)
        else:
            state = self._absorbed(counted(batches))
        return Result(place, state, Run(rows, len(leaf)), cost(leaf))

    def _batches(self, partition: Partition, place: int) -> Iterator[Batch]:
        batches = read(partition, self.max_rows, self.control, place)
        return joined(batches, self.max_rows, math.inf) if self.reduction.stretch > 1 else batches

    def _absorbed(self, batches: Iterable[Batch]) -> Any:
        return reduce(self.reduction.absorb, batches, self.reduction.start())
