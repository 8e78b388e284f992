"""What runs in a child process: one Python contender, or the writing of one dataset."""

import json
import sys
from pathlib import Path

from benchmarks.contenders import Job
from benchmarks.sweep.workloads import workload as swept
from benchmarks.workloads import all_workloads


def main(action: str, request: dict) -> None:
    """`request["data"]` is the name of the contender whose data is meant."""
    name = request["workload"]
    workload = swept(name) if "/" in name else all_workloads()[name]
    contender = next(each for each in workload.contenders if each.name == request["data"])
    data = contender.data or workload.data
    if action == "create":
        data.create(Path(request["folder"]), request["scale"])
    else:
        result = contender.measure_here(Job(**request | {"data": data}))
        print("\n" + json.dumps(vars(result), default=float))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
