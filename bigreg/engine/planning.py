"""What every pass does first: find its partitions, fit it to the memory, and announce it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from operator import methodcaller
from typing import Self

from bigreg.engine.budget import KERNEL_BYTES, PROCESS_BYTES, Need, batch_rows, fetch_window, total_bytes
from bigreg.engine.cache import Cache
from bigreg.engine.job import fetching
from bigreg.engine.options import Execution
from bigreg.engine.progress import Progress
from bigreg.engine.protocols import Work
from bigreg.engine.reading import Control, faults_in_turn, log
from bigreg.engine.tree import Leaf, bundles, cost, dependencies, leaves_of, worth_bundling
from bigreg.engine.workers import Workers
from bigreg.sources.base import Partition, Source, map_in_groups
from bigreg.storage.retries import concurrently

_SMALL = 1_000_000  # Bytes of work that are not worth sharing out.
SMALL_JOB = 10_000_000  # Numbers. Up to here, the kernels would not win back the 0.4 s of loading numba.
_TEXT_BYTES = 16  # Of a number, where the rows are not counted.
_SHORT_STREAM = 8_000_000  # Bytes that are read ahead, to see whether a stream is a small job.


@dataclass(frozen=True)
class Plan:
    workers: Workers
    leaves: Iterable[Leaf]  # A list, or an iterator for a stream.
    max_rows: int
    cores: int  # Threads at once.
    slots: int  # Tasks, and so partitions, at once. If they are fewer, they share the cores.
    control: Control
    progress: Progress
    joined: bool  # The rows of a leaf's partitions are absorbed together.
    compiled: bool  # The route: whether rows go through the kernels.

    @classmethod
    def of(cls, work: Work, source: Source, execution: Execution) -> Self:
        workers = execution.workers()
        width, state_bytes = max(1, work.width), work.state_bytes
        max_rows = int(batch_rows(width) * work.stretch)
        with execution.planning() as parallel_map:
            partitions = source.partitions(work.columns, parallel_map)
        leaves: Iterable[Leaf]
        joined = False
        if isinstance(partitions, Sequence):
            joined = not work.by_file and worth_bundling(partitions, state_bytes)
            leaves = list(bundles(partitions) if joined else leaves_of(partitions, state_bytes))
            # Where the rows are not counted, each takes at least a byte.
            longest = max((part.rows or part.size or max_rows for part in partitions), default=0)
            rows = max_rows if joined else min(max_rows, longest)
            held = max((part.held for part in partitions), default=0)
            need = Need(8 * width * rows, state_bytes, max(1, len(leaves)), held)
            total, extent = cost(partitions), f"{len(partitions):,} partition(s)"
            small = total <= _SMALL and not dependencies(partitions)
            compiled = is_large(partitions, width)
        else:
            stream, compiled = _looked_into(faults_in_turn(partitions), width)
            leaves = leaves_of(stream, state_bytes)
            need = Need(8 * width * max_rows, state_bytes)
            total, extent, small = None, "a stream", False
        process, matrices = PROCESS_BYTES + KERNEL_BYTES * compiled, 8 * min(state_bytes, 8 * width**2)
        need = replace(need, process=process, matrices=matrices, stretch=work.stretch)
        need.check(memory := execution.memory)
        if memory and work.in_order:
            memory -= total_bytes(memory)
        window = fetch_window(memory, isinstance(partitions, Sequence) and all(p.rows for p in partitions))
        if memory and isinstance(partitions, Sequence) and any("://" in part.origin for part in partitions):
            memory -= window
        cores, at_once = (1, 1) if small and not workers.remote else workers.capacity(need, memory)
        log.info("pass over %s (%s): %s, %d at a time %s", source.name, work.label, extent, cores, workers)
        slots = cores
        if total is not None and not workers.remote:
            slots = min(need.readers(cores), need.leaves)
        progress = Progress(work.label, total, execution.progress)
        # Only a cache keeps what was read beyond the check at the end of the pass.
        control = Control(at_once, fetching=(window, execution.cache is not None), memory=execution.memory)
        return cls(workers, leaves, max_rows, cores, slots, control, progress, joined, compiled)

    def check_unchanged(self) -> None:
        """At the end of a pass, refuse a file that changed after it was read, reused or retained."""
        leaves = self.leaves if isinstance(self.leaves, list) else ()
        files = {part.origin: part for leaf in leaves for part in leaf if part.is_file}
        remote = [files.pop(origin) for origin in list(files) if "://" in origin]
        concurrently(methodcaller("check_unchanged"), remote)
        map_in_groups(methodcaller("check_unchanged"), list(files.values()), self.workers.map, 1000)

    def fetching(self, cache: Cache | None = None) -> AbstractContextManager[None]:
        """The span in which this process, if it runs the tasks, fetches ahead of them all."""
        is_here = isinstance(self.leaves, list) and not self.workers.remote
        return fetching(self.leaves if is_here else (), self.control, cache)


def is_large(partitions: Sequence[Partition], width: int) -> bool:
    """Whether a job takes the compiled route."""
    numbers = (part.size // _TEXT_BYTES if part.rows is None else part.rows * width for part in partitions)
    return sum(numbers) > SMALL_JOB


def _looked_into(stream: Iterator[Partition], width: int) -> tuple[Iterator[Partition], bool]:
    """The same stream, and whether it is a large job, as it is taken to be unless it ends soon."""
    head: list[Partition] = []
    for partition in stream:
        head.append(partition)
        if cost(head) > _SHORT_STREAM:
            return chain(iter(head), stream), True
    return iter(head), is_large(head, width)
