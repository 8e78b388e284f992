"""A feature on a shape at a size, as a workload that a child process can find by name."""

from benchmarks.contenders import Job, Python
from benchmarks.ours import map_row_groups
from benchmarks.sweep.features import FEATURES
from benchmarks.sweep.shapes import SHAPES
from benchmarks.workloads import Workload

FLOOR = "reading alone"


def read(job: Job) -> None:
    """Decode the model's columns, and do nothing with them."""
    import polars as pl

    columns = ["y", *job.data.numbers, *job.data.levels]
    if job.path.endswith(".parquet"):
        map_row_groups(job, lambda batches: sum(map(len, batches)), 16_384, columns)
    else:
        pl.read_csv(job.path, columns=columns)


def workload(name: str) -> Workload:
    """`name` is feature/shape/rows. The first contender is the floor."""
    feature, shape, size = name.split("/")
    contenders = [Python(FLOOR, read, ["polars", "pyarrow.parquet"]), *FEATURES[feature].contenders]
    return Workload(name, name, SHAPES[shape].dataset(int(size)), contenders, floor=FLOOR)
