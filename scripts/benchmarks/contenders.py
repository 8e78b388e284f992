"""The three ways to run a contender, each in a process of its own: Python, a command, or R."""

import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.datasets import Dataset

REPEATS = 3
LONG_SECONDS = 15  # A contender that takes longer runs once.
BIGREG = str(Path(sys.executable).with_name("bigreg"))

# Numbers by name, usually R's coefficient names. They are compared with ours on the shared names.
Answer = dict[str, float | None] | None


@dataclass(frozen=True)
class Job:
    """What a contender is asked to do."""

    workload: str
    data: Dataset
    path: str
    formula: str
    scratch: str  # An empty folder, which all runs of the contender share.
    rscript: str | None
    timeout: float
    long_seconds: float = LONG_SECONDS


@dataclass
class Result:
    times: list[float] = field(default_factory=list)
    peak_mb: float | None = None
    answer: Answer = None
    versions: dict[str, str] = field(default_factory=dict)
    skipped: str = ""
    failed: str = ""

    @property
    def seconds(self) -> float | None:
        return min(self.times, default=None)


class ContenderError(Exception):
    """A contender's process failed."""


@dataclass(frozen=True)
class Contender(ABC):
    """One row of a workload's table. `data` replaces the workload's own."""

    name: str
    _: KW_ONLY
    data: Dataset | None = None

    @abstractmethod
    def measure(self, job: Job) -> Result: ...

    def attempt(self, job: Job) -> Result:
        try:
            return self.measure(job)
        except ContenderError as error:
            return Result(failed=str(error))


@dataclass(frozen=True)
class Python(Contender):
    """A function, timed after `imports`. `prepare` is called before each run, and is not timed."""

    run: Callable[[Job], Answer]
    imports: Sequence[str] = ()
    prepare: Callable[[Job], object] | None = None

    def measure(self, job: Job) -> Result:
        request = json.dumps({**vars(job), "data": self.name})
        return _reported([sys.executable, "-m", "benchmarks.child", "run", request], job)

    def measure_here(self, job: Job) -> Result:
        try:
            modules = [importlib.import_module(name) for name in self.imports]
        except ModuleNotFoundError as error:
            return Result(skipped=f"{error.name} is not installed")
        result = Result(versions={m.__name__: m.__version__ for m in modules if "__version__" in vars(m)})
        while _needs_a_run(result.times, job):
            if self.prepare:
                self.prepare(job)
            start = time.perf_counter()
            result.answer = self.run(job)
            result.times.append(time.perf_counter() - start)
        return result


@dataclass(frozen=True)
class Command(Contender):
    """The `bigreg` command, start-up included. `parse` takes the answer from its standard output."""

    arguments: Callable[[Job], Sequence[str]]
    parse: Callable[[str], Answer] | None = None

    def measure(self, job: Job) -> Result:
        result = Result()
        while _needs_a_run(result.times, job):
            output, seconds, peak_mb = _spawn([BIGREG, *self.arguments(job)], job.timeout)
            result.times.append(seconds)
            result.peak_mb = max(result.peak_mb or 0, peak_mb)
            result.answer = self.parse(output) if self.parse else None
        return result


@dataclass(frozen=True)
class R(Contender):
    """R code, timed after `packages` are attached, whose value is a named vector.

    It can use `path`, `formula`, and `read_data()`, which gives the file with its text as factors.
    """

    code: str
    packages: Sequence[str] = ()

    def measure(self, job: Job) -> Result:
        if job.rscript is None:
            return Result(skipped="Rscript is not on PATH")
        driver = str(Path(__file__).with_name("driver.R"))
        code = Path(job.scratch, "contender.R")
        code.write_text(self.code)
        arguments = [job.path, job.formula, str(code), str(REPEATS), str(job.long_seconds), *self.packages]
        return _reported([job.rscript, driver, *arguments], job)


def create_data(workload: str, contender: str, data: Dataset, folder: Path, scale: float) -> Path:
    """Have a child write the data, unless it is there: this process's size counts in its children's peaks."""
    path = folder / data.name
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        request = {"workload": workload, "data": contender, "folder": str(folder), "scale": scale}
        subprocess.run([sys.executable, "-m", "benchmarks.child", "create", json.dumps(request)], check=True)
    return path


def warm(path: Path) -> None:
    """Read the data into the page cache, from which a hungry contender may have pushed it."""
    buffer = bytearray(1 << 20)
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def _needs_a_run(times: list[float], job: Job) -> bool:
    return not times or (len(times) < REPEATS and times[0] <= job.long_seconds)


def _reported(command: list[str], job: Job) -> Result:
    """The result that a child prints as its last line."""
    output, _, peak_mb = _spawn(command, job.timeout)
    fields: dict[str, Any] = json.loads(output.splitlines()[-1])
    return Result(**fields | {"peak_mb": None if fields.get("skipped") else peak_mb})


def _spawn(command: list[str], timeout: float) -> tuple[str, float, float]:
    """A command's output, its seconds, and the peak resident megabytes of its largest process."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=messages)
        timer = threading.Timer(timeout, os.kill, (process.pid, signal.SIGKILL))
        timer.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            timer.cancel()
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if seconds >= timeout:
            raise ContenderError(f"stopped after {timeout:g} s")
        if process.returncode:
            messages.seek(0)
            lines = [
                line for line in messages.read().splitlines() if line.strip() not in ("", "Execution halted")
            ]
            raise ContenderError(f"exit status {process.returncode}: {''.join(lines[-1:])[:200]}")
        output.seek(0)
        return output.read(), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
