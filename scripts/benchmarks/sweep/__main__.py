"""Time features on shapes of data, and print a line of a Markdown table for each pair."""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import BIGREG, LONG_SECONDS, Contender, Job, Result, create_data, warm
from benchmarks.datasets import Dataset
from benchmarks.sweep.features import FEATURES, MODEL, Feature
from benchmarks.sweep.shapes import PLAIN, SHAPES, SIZES, Shape
from benchmarks.sweep.workloads import FLOOR, workload

_ON_EVERY_SHAPE = ("glm", "cv", "hc1", "predict", "diagnose")
_LONG_SECONDS = 2
_PEER_CELLS = {"glum": 100_000_000, "pyfixest": 20_000_000}  # Beyond these they outgrow 24 GB.
_HEADER = ("Feature", "Shape", "Rows", "API s", "Command s", "x floor", "Peak MB", "Peer")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark-sweep", description=__doc__)
    parser.epilog = (
        "By default every feature is timed on the plain shape, lm on all, and at the middle size also "
        f"{', '.join(_ON_EVERY_SHAPE)}. "
        f"Features: {', '.join(FEATURES)}. Shapes: {', '.join(SHAPES)}."
    )
    add = parser.add_argument
    add("--features", nargs="+", choices=FEATURES, metavar="NAME")
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), metavar="NAME")
    add("--rows", nargs="+", type=int, default=SIZES)
    add("--api-only", action="store_true", help="leave out the commands and the peers")
    add("--data", type=Path, default=Path(__file__).parents[3] / ".benchmark", help="folder for the data")
    add("--timeout", type=float, default=120, help="seconds allowed to a process (default: 120)")
    return parser.parse_args()


def sweep(shape: Shape, size: int, options: argparse.Namespace) -> None:
    data, folder = shape.dataset(size), options.data.resolve() / "sweep"
    usual = ["lm", *_ON_EVERY_SHAPE] if size == SIZES[1] else ["lm"]
    names = options.features or (list(FEATURES) if shape is PLAIN else usual)
    features = [FEATURES[name] for name in names if FEATURES[name].reads or size == max(options.rows)]
    path = create_data(f"lm/{shape.name}/{size}", FLOOR, data, folder, 1)
    with tempfile.TemporaryDirectory(prefix=".scratch-", dir=folder) as scratch:
        fit = [BIGREG, "fit", data.formula, path, "-q", "-o", Path(scratch, MODEL)]
        subprocess.run(fit, check=True, stdout=subprocess.DEVNULL)
        job = Job("", data, str(path), data.formula, scratch, None, options.timeout, _LONG_SECONDS)
        floor = None
        for feature in features:
            work = workload(f"{feature.name}/{shape.name}/{size}")
            job = replace(job, workload=work.name)
            warm(path)
            floor = floor or work.contenders[0].attempt(job).seconds
            chosen = work.contenders[1 : 2 if options.api_only else None]
            # A peer's first run compiles code or faults in gigabytes, so it is repeated more readily.
            patient = replace(job, long_seconds=LONG_SECONDS * 2)
            results = {
                each.name: each.attempt(patient if each is feature.peer else job)
                for each in chosen
                if _can_hold(each, data)
            }
            print(_line(_cells(feature, shape, data, results, floor)), flush=True)


def _can_hold(contender: Contender, data: Dataset) -> bool:
    return data.rows * (data.width + 4) <= _PEER_CELLS.get(contender.name, sys.maxsize)


def _cells(
    feature: Feature, shape: Shape, data: Dataset, results: dict[str, Result], floor: float | None
) -> list[str]:
    api, *others = results.values()
    command = others[0] if feature.command and others else Result()
    peer = results.get(feature.peer.name) if feature.peer else None
    return [
        feature.name,
        shape.name,
        f"{data.rows:,}",
        _seconds(api),
        _seconds(command),
        f"{api.seconds / floor:.1f}" if api.seconds and floor and feature.reads else "",
        f"{peak:,.0f}" if (peak := command.peak_mb or api.peak_mb) else "",
        f"{feature.peer.name} {_seconds(peer)}" if feature.peer and peer else "",
    ]


def _seconds(result: Result) -> str:
    return (
        f"{result.seconds:.3g}" if result.seconds else (result.failed or result.skipped).replace("|", "\\|")
    )


def _line(cells: list[str] | tuple[str, ...]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    options = parse_arguments()
    print(_line(_HEADER), "|" + "---|" * len(_HEADER), sep="\n")
    for shape in (SHAPES[name] for name in options.shapes):
        for size in sorted({shape.dataset(size).rows: size for size in options.rows[::-1]}.values()):
            sweep(shape, size, options)


if __name__ == "__main__":
    main()
