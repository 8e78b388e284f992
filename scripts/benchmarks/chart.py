"""The headline workloads as a picture."""

from pathlib import Path
from typing import Any

from benchmarks.workloads import API

HEADLINES = {
    "tall": "20M rows, 20 numbers",
    "wide": "1M rows, 200 numbers",
    "factors": "10M rows, 6 numbers, 300 levels",
    "csv": "1 GB of CSV",
}
_PEERS = {"polars-ds", "duckdb", "glum", "dask tsqr", "biglm", "pyfixest"}
_SHOWN = 4


def draw(run: dict[str, Any], path: Path) -> None:
    """bigreg beside its fastest peers, on each headline workload that was run."""
    from matplotlib.figure import Figure

    records = {record["name"]: record for record in run["workloads"]}
    figure = Figure(figsize=(9, 3.9), dpi=110, layout="constrained")
    for axes, (name, title) in zip(figure.subplots(2, 2).flat, HEADLINES.items(), strict=True):
        timed = [row for row in records.get(name, {}).get("contenders", ()) if row["seconds"]]
        rows = sorted((row for row in timed if row["name"] in {API, *_PEERS}), key=lambda row: row["seconds"])
        rows = rows[:_SHOWN]
        colours = ["#1f6fb2" if row["name"] == API else "#b4bac1" for row in rows]
        bars = axes.barh([row["name"] for row in rows], [row["seconds"] for row in rows], color=colours)
        axes.bar_label(
            bars, [f"{row['seconds']:.1f} s, {row['peak_mb'] / 1000:.1f} GB" for row in rows], padding=4
        )
        axes.set(xticks=[], ylim=(_SHOWN - 0.5, -0.5))
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.margins(x=0.42)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(path)
