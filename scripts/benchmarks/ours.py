"""bigreg's two interfaces, and the floors that no fit can beat."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Command, Job, Python
from benchmarks.datasets import GROUP_ROWS
from benchmarks.report import cores
from benchmarks.workloads import API, COMMAND


def fit(job: Job) -> Answer:
    import bigreg

    return dict(bigreg.lm(job.formula, job.path).coef())


def fit_arguments(job: Job) -> list[str]:
    return ["fit", job.formula, job.path, "--format", "json"]


def printed_coefficients(output: str) -> Answer:
    return {row["term"]: row["estimate"] for row in json.loads(output)["coefficients"]}


def map_row_groups(
    job: Job, function: Callable[[Iterator[Any]], Any], batch_rows: int, columns: list[str] | None = None
) -> list[Any]:
    """`function` of the batches of each row group, on a thread for each core."""
    import pyarrow.parquet as pq

    def task(path: Path, metadata: Any, groups: range | None) -> Any:
        options = {"read_dictionary": list(job.data.levels), "pre_buffer": False, "buffer_size": 1 << 16}
        with pq.ParquetFile(path, metadata=metadata, **options) as file:
            return function(file.iter_batches(batch_rows, groups, columns, use_threads=False))

    path = Path(job.path)
    if path.is_dir():
        tasks = [(file, None, None) for file in sorted(path.iterdir())]
    else:
        metadata = pq.read_metadata(path)
        groups = range(metadata.num_row_groups)
        step = max(1, GROUP_ROWS * len(groups) // metadata.num_rows)  # Tiny row groups share a task.
        tasks = [(path, metadata, groups[first : first + step]) for first in groups[::step]]
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(task, *zip(*tasks, strict=True)))


def decode(job: Job) -> None:
    map_row_groups(job, lambda batches: sum(batch.num_rows for batch in batches), 16_384)


def parse(job: Job) -> None:
    import polars as pl

    pl.read_csv(job.path)


BIGREG = Python(API, fit, ["bigreg"])
BIGREG_COMMAND = Command(COMMAND, fit_arguments, printed_coefficients)
DECODING = Python("decoding alone", decode, ["pyarrow.parquet"])
PARSING = Python("polars' parse alone", parse, ["polars"])
