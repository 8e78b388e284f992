"""The tasks of a reduction: reduce a branch, and merge two results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.cache import Cache
from bigreg.engine.progress import Progress
from bigreg.engine.protocols import Reduction, Run
from bigreg.engine.reading import Control, Stopped, bound, read
from bigreg.engine.tree import Branch, Leaf, cost, fold
from bigreg.errors import BigregError


@dataclass(frozen=True)
class Partial:
    """The result of consecutive leaves. A user's error travels as a value, so that the earliest wins."""

    last: int  # The place of the last leaf.
    state: Any = None
    run: Run = Run()  # noqa: RUF009
    work: int = 0
    warnings: frozenset[str] = frozenset()
    error: Exception | None = None

    def tally(self) -> tuple[int, int]:
        return self.run.rows_read, self.work


@dataclass(frozen=True)
class Job:
    """One pass of a reduction."""

    reduction: Reduction[Any]
    max_rows: int
    cache: Cache | None
    control: Control
    progress: Progress | None  # Only for tasks that run in the calling process.

    def reduce_branch(self, branch: Branch, *frames: Any) -> Partial:
        """`frames` are the values of the partitions' dependencies."""
        with self.control.gate, single_threaded_blas():
            partial = fold(self._partials(branch, iter(frames)), self.merge)
        assert partial is not None
        return partial

    def merge(self, left: Partial, right: Partial) -> Partial:
        if left.error or right.error:
            return left if left.error else right
        try:
            self.control.check(right.last)
            with single_threaded_blas():
                state = self.reduction.merge(left.state, right.state)
        except (BigregError, Stopped) as error:
            return self._failure(right.last, error)
        return Partial(
            right.last, state, left.run + right.run, left.work + right.work, left.warnings | right.warnings
        )

    def _partials(self, branch: Branch, frames: Iterator[Any]) -> Iterator[Partial]:
        for place, leaf in enumerate(branch.leaves, branch.first):
            try:
                self.control.check(place)
                yield self._reuse_or_read(leaf, place, frames)
            except (BigregError, Stopped) as error:
                yield self._failure(place, error)
                return

    def _failure(self, place: int, error: Exception) -> Partial:
        self.control.stop(after=place)
        return Partial(place, error=error)

    def _reuse_or_read(self, leaf: Leaf, place: int, frames: Iterator[Any]) -> Partial:
        entry = self.cache.entry(leaf) if self.cache else None
        if entry is None:
            return self._read(leaf, place, frames)
        if found := entry.load():
            if self.progress:
                self.progress.skip(cost(leaf))
            return Partial(place, found[0], Run(partitions_reused=len(leaf)), cost(leaf))
        partial = self._read(leaf, place, frames)
        entry.save(partial.state)
        return replace(partial, warnings=frozenset(entry.warnings))

    def _read(self, leaf: Leaf, place: int, frames: Iterator[Any]) -> Partial:
        state, rows = self.reduction.start(), 0
        for partition in leaf:
            work = cost([partition])
            for batch in read(bound(partition, frames), self.max_rows, self.control, place):
                state = self.reduction.absorb(state, batch)
                rows += batch.table.num_rows
                if self.progress:
                    self.progress.advance(batch.table.num_rows, batch.progress * work)
        return Partial(place, state, Run(rows, len(leaf)), cost(leaf))
