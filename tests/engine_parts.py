"""Small sources and reductions for testing the engine. Workers import this module too."""

import os
import resource
import signal
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from bigreg.engine import Reduction, RowMap
from bigreg.errors import DataError
from bigreg.sources.base import Batch, Partition, Source
from bigreg.storage.retries import TransientError

PATIENCE = 120  # Seconds. Only a test that fails waits so long.


@dataclass(frozen=True)
class Part(Partition):
    """Seeded numbers, in `count` batches. It notes each batch that it decodes in the file `trace`."""

    number: int
    count: int = 2
    size: int = 2_000_000
    delay: float = 0.0
    bad: bool = False
    faults: int = 0  # How many readings fail after one batch.
    trace: Path | None = None
    stored: bool = True
    prelude: object = None  # A function that each reading calls first.
    is_file = True

    @property
    def origin(self):
        return f"part {self.number}"

    @property
    def key(self):
        return f"{self.number} {self.count}" if self.stored else None

    def batches(self, max_rows):
        if self.prelude:
            self.prelude()
        rng = np.random.default_rng(self.number)
        for index in range(self.count):
            time.sleep(self.delay)
            if self.bad:
                raise DataError(f"{self.origin} is bad.")
            if self.faults and index == 1 and decoded(self.trace).count((self.number, 0)) <= self.faults:
                raise TransientError(f"Cannot read {self.origin}: the connection was reset.")
            if self.trace:
                with open(self.trace, "a") as file:
                    file.write(f"{self.number} {index} {os.getpid()}\n")
            values = pa.py_buffer(rng.normal(size=10) * 10.0 ** rng.integers(-6, 6))
            table = pa.record_batch([pa.Array.from_buffers(pa.float64(), 10, [None, values])], ["x"])
            yield Batch(table, f"{self.number}.{index}", 1 / self.count)


def traced(trace):
    lines = trace.read_text().splitlines() if trace.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def decoded(trace):
    return [(number, index) for number, index, _ in traced(trace)]


class Parts(Source):
    name = "the parts"

    def __init__(self, parts):
        self.parts = parts

    @classmethod
    def of(cls, number, **settings):
        return cls([Part(place, **settings) for place in range(number)])

    def but(self, place, **settings):
        return Parts([replace(part, **settings) if part.number == place else part for part in self.parts])

    def column_names(self):
        return ["x"]

    def index_columns(self):
        return []

    def schema(self, columns):
        return pa.schema([("x", pa.float64())])

    def partitions(self, columns, parallel_map):
        return self.parts


@dataclass(frozen=True)
class Total(Reduction):
    """A sum, and a text that spells out the order of absorbing and merging."""

    columns: tuple = ("x",)
    state_bytes: int = 0

    def start(self):
        return np.zeros(1), ""

    def absorb(self, state, batch):
        return state[0] + np.from_dlpack(batch.table["x"]).sum(), f"{state[1]}{batch.origin};"

    def merge(self, left, right):
        return left[0] + right[0], f"({left[1]} {right[1]})"


@dataclass(frozen=True)
class Fatal(Total):
    """It kills the process `victim` once `trace` has more than 25 batches."""

    victim: int = 0
    trace: Path | None = None

    def absorb(self, state, batch):
        if os.getpid() == self.victim and len(traced(self.trace)) > 25:
            os.kill(self.victim, signal.SIGKILL)
        return super().absorb(state, batch)


@dataclass(frozen=True)
class Probe(Reduction):
    """The set of what `function` gives inside the tasks."""

    function: object
    columns: tuple = ("x",)

    def start(self):
        return frozenset()

    def absorb(self, state, batch):
        return state | {self.function()}

    def merge(self, left, right):
        return left | right


@dataclass(frozen=True)
class Origins(RowMap):
    columns: tuple = ("x",)

    def __call__(self, batch):
        return batch.origin


def bits(outcome):
    total, order = outcome.state
    return total.tobytes(), order


def blas_threads():
    from threadpoolctl import threadpool_info

    return tuple(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def write_months(folder, number, first=0, rows=6000):
    """Parquet files in which a new level appears every month."""
    import polars as pl

    folder.mkdir(exist_ok=True)
    for month in range(first, first + number):
        rng = np.random.default_rng(month)
        x, level = rng.normal(month, size=rows), rng.integers(0, month + 2, rows)
        frame = pl.DataFrame({"y": x + level + rng.normal(size=rows), "x": x, "g": level.astype(str)})
        frame.write_parquet(folder / f"{month:02}.parquet", compression="uncompressed")
    return folder


def fit_bits(fit):
    return fit.tidy().rows(), fit.glance().rows()


@contextmanager
def disk_of(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
