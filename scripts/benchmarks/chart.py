"""The headline workloads as a picture."""

from pathlib import Path
from typing import Any

from benchmarks.page import fastest_peers

HEADLINES = {
    "tall": "Least squares: 20M rows, 20 numbers",
    "factors": "Least squares: 10M rows, 300 levels",
    "logistic": "Logistic regression: 10M rows, 20 numbers",
    "panel-sorted": "A panel: 10M rows, a million workers",
}
_SHOWN = 3


def draw(run: dict[str, Any], path: Path) -> None:
    """bigreg beside its fastest peers, on each headline workload."""
    from matplotlib.figure import Figure

    records = {record["name"]: record for record in run["workloads"]}
    figure = Figure(figsize=(9, 3.2), dpi=110, layout="constrained")
    for axes, (name, title) in zip(figure.subplots(2, 2).flat, HEADLINES.items(), strict=True):
        rows = [records[name]["contenders"][0], *fastest_peers(records[name])][:_SHOWN]
        colours = ["#b4bac1" if row["peer"] else "#1f6fb2" for row in rows]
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
