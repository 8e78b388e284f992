"""Measurements as plain values, and those as Markdown."""

import math
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Result
from benchmarks.workloads import PEERS, Results, Workload

_OUR_STACK = ("bigreg", "numpy", "scipy", "pyarrow", "polars", "dask")


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": cores(),
        "memory_gb": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"Python": platform.python_version(), **{n: metadata.version(n) for n in _OUR_STACK}},
    }


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workload_record(workload: Workload, results: Results, scale: float) -> dict[str, Any]:
    ours = results.get(workload.contenders[0].name, Result())
    floor = results.get(workload.floor, Result()).seconds
    contenders = []
    for contender in workload.contenders:
        if (result := results.get(contender.name)) is None:
            continue
        difference, compared = _difference(result.answer, ours.answer) if result is not ours else (None, 0)
        contenders.append(
            {
                "name": contender.name,
                "peer": contender.name in PEERS,
                "rows": (contender.data or workload.data).rows_at(scale),
                "seconds": result.seconds,
                "times_floor": result.seconds / floor if result.seconds and floor else None,
                "difference": difference,
                "compared": compared,
                **{name: value for name, value in vars(result).items() if name != "answer"},
            }
        )
    verdicts = [vars(target.judge(results)) for target in workload.targets]
    return {"name": workload.name, "title": workload.title, "contenders": contenders, "targets": verdicts}


def workload_markdown(record: dict[str, Any]) -> str:
    header = ["Contender", "Rows", "Seconds", "x floor", "Peak MB", "Difference", "Note"]
    rows = [
        [
            row["name"],
            f"{row['rows']:,}",
            _cell(row["seconds"], ".3f"),
            _cell(row["times_floor"], ".2f"),
            _cell(row["peak_mb"], ",.0f"),
            f"{row['difference']:.0e} ({row['compared']})" if row["compared"] else "",
            _note(row),
        ]
        for row in record["contenders"]
    ]
    parts = [f"## {record['name']}: {record['title']}", _table(header, rows)]
    if record["targets"]:
        parts.append(_table(["Target", "Measured", "Result"], list(map(_verdict_cells, record["targets"]))))
    return "\n\n".join(parts) + "\n"


def machine_markdown(run: dict[str, Any]) -> str:
    host = run["machine"]
    peers = (row["versions"] for workload in run["workloads"] for row in workload["contenders"])
    versions = host["versions"] | {name: version for peer in peers for name, version in peer.items()}
    scaled = (
        f" The data is at scale {run['scale']:g}; targets are set for scale 1." if run["scale"] != 1 else ""
    )
    return (
        f"{host['processor']}, {host['cores']} cores, {host['memory_gb']:.0f} GB, {host['system']}. "
        f"{', '.join(f'{name} {version}' for name, version in versions.items())}.{scaled}\n"
    )


def _difference(theirs: Answer, ours: Answer) -> tuple[float | None, int]:
    """The largest relative difference, and of how many numbers. A number against a null counts as 1."""
    differences = []
    for name in (theirs or {}).keys() & (ours or {}).keys():
        pair = [value for value in (theirs[name], ours[name]) if value is not None and math.isfinite(value)]
        if len(pair) == 2:
            differences.append(abs(pair[0] - pair[1]) / (max(map(abs, pair)) or 1))
        else:
            differences.append(float(len(pair)))
    return max(differences, default=None), len(differences)


def _note(row: dict[str, Any]) -> str:
    for outcome in ("skipped", "failed"):
        if row[outcome]:
            return f"{outcome}: {row[outcome]}".replace("|", "\\|")
    return "one run" if len(row["times"]) == 1 else ""


def _verdict_cells(verdict: dict[str, Any]) -> list[str]:
    measured = _cell(verdict["measured"], ",.0f" if verdict["unit"] == " MB" else ".2f")
    outcome = {True: "met", False: "**missed**", None: "not measured"}[verdict["met"]]
    return [
        verdict["target"],
        measured and measured + verdict["unit"],
        f"{outcome} {verdict['remark']}".strip(),
    ]


def _cell(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def _table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
