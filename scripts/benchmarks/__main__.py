"""Time bigreg beside its peers, and print the tables as Markdown."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import chart, page, report
from benchmarks.contenders import Contender, Job, Result, create_data, warm
from benchmarks.workloads import Workload, all_workloads


def parse_arguments(workloads: dict[str, Workload]) -> argparse.Namespace:
    names = sorted({contender.name for workload in workloads.values() for contender in workload.contenders})
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        choices=workloads,
        default=list(workloads),
        metavar="NAME",
        help="workloads to run",
    )
    add("--contenders", nargs="+", choices=names, default=names, metavar="NAME", help="contenders to run")
    add("--without", nargs="+", choices=names, default=[], metavar="NAME", help="contenders to leave out")
    add("--list", action="store_true", help="name the workloads and their contenders")
    add("--scale", type=float, default=1.0, help="share of the rows, such as 0.01 for a quick run")
    add("--data", type=Path, default=Path(__file__).parents[2] / ".benchmark", help="folder for the data")
    add("--json", type=Path, metavar="FILE", help="keep the measurements here, beside earlier ones")
    add("--page", type=Path, metavar="FILE", help="also rewrite the results in this page of the manual")
    add("--chart", type=Path, metavar="FILE", help="also draw the headline workloads here, as PNG")
    add("--rscript", default="Rscript", help="R's Rscript (default: the one on PATH)")
    add("--timeout", type=float, default=900, help="seconds allowed to a contender's process (default: 900)")
    options = parser.parse_args()
    if not options.scale > 0:
        parser.error("--scale must be above 0")
    return options


def measure(workload: Workload, contender: Contender, options: argparse.Namespace) -> Result:
    data = contender.data or workload.data
    folder = options.data.resolve() / ("" if options.scale == 1 else f"scale-{options.scale:g}")
    path = create_data(workload.name, contender.name, data, folder, options.scale)
    print(f"Timing {workload.name}: {contender.name}", file=sys.stderr)
    warm(folder / (data.of or data).name)
    with tempfile.TemporaryDirectory(prefix=".scratch-", dir=folder) as scratch:
        formula, rscript = workload.formula or data.formula, shutil.which(options.rscript)
        return contender.attempt(
            Job(workload.name, data, str(path), formula, scratch, rscript, options.timeout)
        )


def main() -> None:
    workloads = all_workloads()
    options = parse_arguments(workloads)
    earlier = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    same_scale = earlier.get("scale") == options.scale
    records = {record["name"]: record for record in earlier["workloads"]} if same_scale else {}
    run = {"scale": options.scale, "machine": report.machine(), "workloads": []}
    wanted = set(options.contenders) - set(options.without)
    for workload in (workloads[name] for name in options.only):
        chosen = [contender for contender in workload.contenders if contender.name in wanted]
        if options.list:
            print(
                f"{workload.name}: {workload.title}\n    {'; '.join(contender.name for contender in chosen)}"
            )
        elif chosen:
            results = {contender.name: measure(workload, contender, options) for contender in chosen}
            records[workload.name] = report.workload_record(workload, results, options.scale)
            print(report.workload_markdown(records[workload.name]), flush=True)
            run["workloads"] = [records[name] for name in workloads if name in records]
            if options.json:
                options.json.write_text(json.dumps(run, indent=2) + "\n")
    if run["workloads"]:
        print(report.machine_markdown(run))
        if options.page:
            page.write(run, options.page)
        if options.chart:
            chart.draw(run, options.chart)


if __name__ == "__main__":
    main()
