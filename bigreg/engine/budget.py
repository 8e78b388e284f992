"""How large a batch is, and how many tasks fit in memory at once."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from bigreg.engine.units import format_bytes
from bigreg.errors import OptionError
from bigreg.kernels.route import is_compiled

BATCH_BYTES = 24_000_000
_WIDE_BATCH_BYTES = 54_000_000
PROCESS_BYTES = 170_000_000  # Python with numpy, scipy, pyarrow, polars and dask loaded.
KERNEL_BYTES = 110_000_000  # numba, once a job is large enough to load it.
_LEAST_ROOM = 150_000_000  # For a pass, however little a budget leaves beside the libraries.
BATCH_COPIES = 4  # A batch as stored, as decoded, as numbers, and a working copy.
_LEAST_TASK = 64_000_000  # However narrow a batch is, it may hold long text, or come from a block of CSV.
_TOTAL_BYTES = 240_000_000  # Without a budget.
_WINDOW_BYTES = 96_000_000  # Without a budget. It hides 40 ms a request at about 1 GB/s.
_SLIGHT_BYTES = 600_000_000  # Without a budget, a smaller process keeps the memory that it frees.
_STATE_COPIES = 3  # Two states and their merger.
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_memory: ContextVar[int | None] = ContextVar("memory", default=None)


def batch_rows(width: int) -> int:
    """The rows in a batch. They follow from the width alone, since they decide the order of sums."""
    # Each column of a batch costs some Python calls, so wide batches may be larger.
    rows = max(BATCH_BYTES // (8 * width), min(_WIDE_BATCH_BYTES // (8 * width), 32_768))
    return min(max(rows // 1024 * 1024, 8192), 262_144)


def total_bytes(memory: int | None) -> int:
    """What the total of a reduction that merges in order may hold. The rest of a budget is for the tasks."""
    if memory is None:
        return _TOTAL_BYTES
    return max(0, memory - PROCESS_BYTES - KERNEL_BYTES - BATCH_COPIES * BATCH_BYTES) // 2


def fetch_window(memory: int | None, columnar: bool = False) -> int:
    """The bytes that a process may fetch ahead of its readers, who get through columns faster than text."""
    if memory is None:
        return _WINDOW_BYTES * (1 + columnar)
    return min(max((memory - PROCESS_BYTES) // 6, 16_000_000), 500_000_000)


@dataclass(frozen=True)
class Need:
    """The memory that a pass takes."""

    batch: int
    state: int = 0
    leaves: int = 1
    held: int = 0  # By the reader of a partition.
    process: int = PROCESS_BYTES
    matrices: int = 0  # To factor a batch and merge it takes eight squares of its width.
    stretch: float = 1  # The batch is joined from so many, which are decoded one at a time.

    @property
    def task(self) -> int:
        rows = max(BATCH_COPIES * self.batch, _LEAST_TASK)
        return rows + _STATE_COPIES * self.state + self.held + self.matrices

    @property
    def waiting(self) -> int:
        """States wait for their neighbours, one at each level of the merge tree."""
        return self.state * int(math.log2(self.leaves))

    def check(self, memory: int | None) -> None:
        """Refuse a budget that one task alone would break. A reader that holds pages holds a batch too."""
        bare = self.batch + _STATE_COPIES * self.state + self.waiting + self.held
        least = bare + self.batch / self.stretch + min(self.batch, self.held) + self.matrices
        if memory is not None and (bare > memory or least > max(memory - self.process, _LEAST_ROOM)):
            enough = format_bytes(self.process + self.task + self.waiting)
            remedy = ", or use a model with fewer columns" if max(self.state, self.held) > self.batch else ""
            raise OptionError(
                f"This pass needs about {enough} even with one task at a time, and memory is "
                f"{format_bytes(memory)}; raise it{remedy}."
            )

    def tasks_within(self, memory: float, processes: bool = False) -> int:
        """How many tasks may run at once; with `processes`, each pays for an interpreter."""
        each = self.task + (self.process if processes else 0)
        return max(1, int((memory - self.process - self.waiting) // each))

    def readers(self, threads: int) -> int:
        """How many partitions `threads` should have open: few, if their readers hold much."""
        return max(1, threads // (self.task // (self.task - self.held)))


@contextmanager
def allowance(memory: int | None) -> Iterator[None]:
    """Set this thread's budget, for needs that only the rows reveal, such as a factor's levels."""
    token = _memory.set(memory)
    try:
        yield
    finally:
        _memory.reset(token)


def check_room(size: int, what: str, remedy: str) -> None:
    """Refuse `size` bytes that outgrow both the budget and what any task may hold."""
    memory, process = _memory.get(), PROCESS_BYTES + KERNEL_BYTES * is_compiled()
    if memory is not None and size > max(memory - process, BATCH_COPIES * BATCH_BYTES):
        raise OptionError(
            f"{what} needs about {format_bytes(process + size)}, and memory is {format_bytes(memory)}; "
            f"raise it, or {remedy}."
        )


@cache
def reuse_freed_memory() -> None:
    """Keep glibc from returning a batch's arrays to the system, only to fault them in again for the next.

    It raises its thresholds to the size of the largest block that was freed (see mallopt(3)). This
    one is never touched, so it costs nothing, there or elsewhere. Without it, glm and robust errors on
    one thread take 1.5 to 1.9 times as long.
    """
    np.empty(30 << 20, np.uint8)


def return_freed_memory(memory: int | None, glibc: bool = True) -> None:
    """Make Arrow's allocator and glibc's give back what they keep for reuse, once near the budget."""
    import psutil

    if psutil.Process().memory_info().rss <= (memory or _SLIGHT_BYTES) - BATCH_COPIES * BATCH_BYTES:
        return
    pa.default_memory_pool().release_unused()
    if glibc and sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def cores() -> int:
    """dask's `num_workers`, or else the cores that this process's affinity and cgroups allow.

    dask would count them, but takes longer to import than a pass over a million rows.
    """
    config = sys.modules.get("dask.config")
    chosen = str((config.get("num_workers", None) if config else os.environ.get("DASK_NUM_WORKERS")) or 0)
    if not chosen.strip().isdecimal():
        raise OptionError(
            f"DASK_NUM_WORKERS, or dask's num_workers, is {chosen!r}; give a number of threads, or 0 for all."
        )
    if int(chosen):
        return int(chosen)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                count = min(count, math.ceil(quota / period))
    return count


def default_memory() -> float:
    """Half of what the machine has, or of what a container, systemd or Slurm allows."""
    import psutil

    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [limit for folder in _cgroups("memory") for limit in _numbers(folder, *names)]
    return min([psutil.virtual_memory().total, *limits]) / 2


def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and of those above it, whose limits all apply (see cgroups(7)).

    dask looks above it for no limit, and for memory only at the root.
    """
    folders = []
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            folders += [_CGROUPS / (controllers and controller) / part for part in (own, *own.parents)]
    return folders


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in a cgroup's files. A limit that is not set is "max" or -1, and is left out."""
    return [int(word) for name in names for word in _read(folder / name).split() if word.isdecimal()]


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
