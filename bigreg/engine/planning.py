"""What every pass does first: find its partitions, fit it to the memory, and announce it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Self

from bigreg.engine.budget import Need, batch_rows
from bigreg.engine.options import Execution
from bigreg.engine.progress import Progress
from bigreg.engine.protocols import Work
from bigreg.engine.reading import Control, faults_in_turn, log
from bigreg.engine.tree import Leaf, bundles, cost, dependencies, leaves_of, worth_bundling
from bigreg.engine.workers import Workers
from bigreg.sources.base import Source, map_in_groups

_SMALL = 1_000_000  # Bytes of work that are not worth sharing out.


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

    @classmethod
    def of(cls, work: Work, source: Source, execution: Execution) -> Self:
        workers = execution.workers()
        width, state_bytes = max(1, work.width), work.state_bytes
        max_rows = batch_rows(width) * work.stretch
        with execution.planning():
            partitions = source.partitions(work.columns, workers.map)
        leaves: Iterable[Leaf]
        joined = False
        if isinstance(partitions, Sequence):
            joined = not work.by_file and worth_bundling(partitions, state_bytes)
            leaves = list(bundles(partitions) if joined else leaves_of(partitions, state_bytes))
            # Where the rows are not counted, each takes at least a byte.
            longest = max((part.rows or part.size or max_rows for part in partitions), default=0)
            rows = max_rows if joined else min(max_rows, longest)
            held = max((getattr(part, "held", 0) for part in partitions), default=0)
            need = Need(8 * width * rows, state_bytes, max(1, len(leaves)), held)
            total, extent = cost(partitions), f"{len(partitions):,} partition(s)"
            small = total <= _SMALL and not dependencies(partitions)
        else:
            leaves = leaves_of(faults_in_turn(partitions), state_bytes)
            need = Need(8 * width * max_rows, state_bytes)
            total, extent, small = None, "a stream", False
        need.check(execution.memory)
        cores, at_once = (1, 1) if small and not workers.remote else workers.capacity(need, execution.memory)
        log.info("pass over %s (%s): %s, %d at a time %s", source.name, work.label, extent, cores, workers)
        slots = cores
        if total is not None and not workers.remote:
            slots = min(need.readers(cores), need.leaves)
        progress = Progress(work.label, total, execution.progress)
        return cls(workers, leaves, max_rows, cores, slots, Control(at_once), progress, joined)

    def check_unchanged(self) -> None:
        """At the end of a pass, refuse a file that changed after it was read, reused or retained."""
        leaves = self.leaves if isinstance(self.leaves, list) else ()
        files = {part.origin: part for leaf in leaves for part in leaf if hasattr(part, "check_unchanged")}
        # Each look at an object store is a request, which is worth sharing out.
        least = 4 if any("://" in origin for origin in files) else 1000
        map_in_groups(methodcaller("check_unchanged"), list(files.values()), self.workers.map, least)
