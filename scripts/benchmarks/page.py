"""The manual's table of a run: a row for each workload, with the fastest peer and the floor."""

import re
from pathlib import Path
from typing import Any

from benchmarks.report import machine_markdown
from benchmarks.workloads import COMMAND

Row = dict[str, Any]

_HEADER = "| Workload | Rows | bigreg | Command | Peak MB | Fastest peer | Lead | Floor, or beside |"
_SECTION = re.compile(r"(?<=\n## Results\n\n).*?(?=\n## )", re.DOTALL)


def write(run: dict[str, Any], path: Path) -> None:
    """Replace the page's section of results."""
    lines = [_HEADER, "|---|--:|--:|--:|--:|---|--:|---|", *map(_line, run["workloads"])]
    section = "\n".join([*lines, "", machine_markdown(run)])
    path.write_text(_SECTION.sub(lambda _: section, path.read_text("utf-8")), "utf-8")


def fastest_peers(record: dict[str, Any]) -> list[Row]:
    timed = (row for row in record["contenders"] if row["peer"] and row["seconds"])
    return sorted(timed, key=lambda row: row["seconds"])


def _line(record: dict[str, Any]) -> str:
    ours, *others = record["contenders"]
    if not ours["seconds"]:
        return f"| `{record['name']}` | | not measured | | | | | |"
    others = [row for row in others if row["seconds"] and not row["peer"]]
    command = next((row for row in (ours, *others) if row["name"] == COMMAND), None)
    peer = next(iter(fastest_peers(record)), None)
    cells = [
        f"`{record['name']}`: {record['title']}",
        _count(ours["rows"]),
        "" if ours is command else _seconds(ours),
        _seconds(command) if command else "",
        f"{(command or ours)['peak_mb']:,.0f}",
        f"{peer['name']} {_seconds(peer)}, {peer['peak_mb'] / 1000:.1f} GB" if peer else "",
        f"{peer['seconds'] / ours['seconds']:,.1f}" if peer else "",
        "; ".join(_beside(row, record) for row in others if row is not command),
    ]
    return f"| {' | '.join(cells)} |"


def _beside(row: Row, record: dict[str, Any]) -> str:
    memory = f", {row['peak_mb']:,.0f} MB" if record["name"].endswith("-memory") else ""
    return f"{row['name']} {_seconds(row)}{memory}"


def _seconds(row: Row) -> str:
    return f"{row['seconds']:.2g}" if row["seconds"] < 9.95 else f"{row['seconds']:.0f}"


def _count(rows: int) -> str:
    return f"{rows / 1e6:,g}M" if rows >= 1e6 else f"{rows:,}"
