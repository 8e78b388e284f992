"""The benchmark's harness, on a few thousand rows. No time is judged."""

import json
import os
import subprocess
import sys
from pathlib import Path


def run(module, *arguments):
    return subprocess.run(
        [sys.executable, "-m", module, *arguments],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "scripts")},
        capture_output=True,
        text=True,
        check=True,
    )


def test_the_sweep_times_both_interfaces(tmp_path):
    chosen = ["--features", "accuracy", "--shapes", "gzip", "--rows", "500"]
    done = run("benchmarks.sweep", *chosen, "--data", tmp_path)
    feature, shape, rows, *measured, _ = done.stdout.splitlines()[-1][2:-2].split(" | ")
    assert (feature, shape, rows) == ("accuracy", "gzip", "500")
    assert [float(cell.replace(",", "")) >= 0 for cell in measured] == [True] * 4


def test_contenders_are_measured_compared_or_skipped(tmp_path):
    contenders = ["bigreg", "bigreg command", "decoding alone", "bare script", "biglm"]
    options = [
        "--scale",
        "0.0001",
        "--data",
        tmp_path,
        "--json",
        tmp_path / "run.json",
        "--rscript",
        "absent",
    ]
    (page := tmp_path / "page.md").write_text("# Times\n\n## Results\n\nold\n\n## Method\n")
    done = run("benchmarks", "--only", "tall", "--contenders", *contenders, *options, "--page", page)
    lines = page.read_text().splitlines()
    assert lines[6].startswith("| `tall`: 20 numbers, Parquet | 5,000 | ") and "decoding alone" in lines[6]
    assert "old" not in lines and lines[-1] == "## Method"
    (workload,) = json.loads((tmp_path / "run.json").read_text())["workloads"]
    rows = {row["name"]: row for row in workload["contenders"]}
    assert [row["failed"] for row in rows.values()] == [""] * len(contenders)
    for name in ["bigreg command", "bare script"]:
        assert (len(rows[name]["times"]), rows[name]["compared"]) == (3, 21)
        assert rows[name]["difference"] < 1e-9
    assert "skipped: Rscript is not on PATH" in done.stdout
    assert [target["met"] is None for target in workload["targets"]] == [True, True, False, False]
