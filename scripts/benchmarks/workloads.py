"""How an area declares its workloads and their targets."""

import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchmarks.contenders import Contender, Result
from benchmarks.datasets import Dataset

API, COMMAND = "bigreg", "bigreg command"
PEERS = {
    *("polars-ds", "duckdb", "glum", "dask tsqr", "pyfixest", "fereg", "hdfe-stream", "marginaleffects"),
    *("biglm", "bigglm", "fixest", "bam", "leaps", "R step"),
}
Results = Mapping[str, Result]


@dataclass(frozen=True)
class Verdict:
    target: str
    measured: float | None = None
    unit: str = ""
    met: bool | None = None  # None if something that it needs was not measured.
    remark: str = ""


class Target(Protocol):
    def judge(self, results: Results) -> Verdict: ...


@dataclass(frozen=True)
class Workload:
    """Contenders that do one job. Answers are compared with the first one's, and times with `floor`'s."""

    name: str
    title: str
    data: Dataset
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()
    formula: str = ""  # By default, the response on all other columns.
    floor: str = ""


@dataclass(frozen=True)
class Faster:
    """`who` is at least `times` as fast as the fastest of `peers`."""

    times: float
    peers: Sequence[str]
    who: str = API

    def judge(self, results: Results) -> Verdict:
        rivals = self.peers[0] if len(self.peers) == 1 else f"the fastest of {', '.join(self.peers)}"
        target = f"{self.who}: at least {self.times:g}x as fast as {rivals}"
        ours = _value(results, self.who, "seconds")
        timed = {name: seconds for name in self.peers if (seconds := _value(results, name, "seconds"))}
        if not ours or not timed:
            return Verdict(target)
        ratio = min(timed.values()) / ours
        absent = [name for name in self.peers if name not in timed]
        return Verdict(
            target, ratio, "x", ratio >= self.times, f"without {', '.join(absent)}" if absent else ""
        )


@dataclass(frozen=True)
class Within:
    """The "seconds" or the "peak_mb" of `who` are at most `times` those of `other`."""

    times: float
    other: str
    who: str = API
    quantity: str = "seconds"

    def judge(self, results: Results) -> Verdict:
        noun = "time" if self.quantity == "seconds" else "memory"
        target = f"{self.who}: at most {self.times:g}x the {noun} of {self.other}"
        ours, theirs = (_value(results, name, self.quantity) for name in (self.who, self.other))
        if not ours or not theirs:
            return Verdict(target)
        return Verdict(target, ours / theirs, "x", ours / theirs <= self.times)


@dataclass(frozen=True)
class Under:
    """The "peak_mb" or the "seconds" of `who` stay under `limit`."""

    limit: float
    quantity: str = "peak_mb"
    who: str = COMMAND

    def judge(self, results: Results) -> Verdict:
        unit = " s" if self.quantity == "seconds" else " MB"
        value = _value(results, self.who, self.quantity)
        met = None if value is None else value < self.limit
        return Verdict(f"{self.who}: under {self.limit:g}{unit}", value, unit, met)


def all_workloads() -> dict[str, Workload]:
    """The workloads of every module in `areas/`, by name. The core ones come first."""
    areas = pkgutil.iter_modules([str(Path(__file__).with_name("areas"))])
    ordered = sorted(areas, key=lambda area: (area.name not in ("core", "files"), area.name))
    modules = (importlib.import_module(f"benchmarks.areas.{area.name}") for area in ordered)
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}


def _value(results: Results, name: str, quantity: str) -> float | None:
    return getattr(results[name], quantity) if name in results else None
