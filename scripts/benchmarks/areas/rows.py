"""What reads the rows again: robust errors, prediction and the report."""

import logging.handlers
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Job, Python
from benchmarks.datasets import FACTORS, TALL, Dataset, frames, write_frames
from benchmarks.ours import map_row_groups
from benchmarks.peers import feols_absorbing
from benchmarks.workloads import API, Faster, Results, Under, Verdict, Within, Workload

CLUSTERS = {"firm": 1_000, "customer": 1_000_000}
FIT, PYFIXEST, COPYING = "one fit", "pyfixest", "reading and writing alone"
NEAR, AHEAD = Within(3, FIT), Faster(4, [PYFIXEST])


def write_clustered(data: Dataset, path: Path, rows: int) -> None:
    import numpy as np

    rng = np.random.default_rng(1)
    pieces = (
        frame.with_columns(**{name: rng.integers(count, size=len(frame)) for name, count in CLUSTERS.items()})
        for frame in frames(data, rows)
    )
    write_frames(pieces, path)


def fit(job: Job) -> Any:
    import bigreg

    return bigreg.lm(job.formula, job.path)


def fit_alone(job: Job) -> None:
    fit(job)


def errors(job: Job, **options: Any) -> Answer:
    return dict(fit(job).tidy(**options).select("term", "std_error").rows())


def pyfixest_errors(job: Job, vcov: Any) -> Answer:
    return feols_absorbing(job, vcov).se().to_dict()


def save_model(job: Job) -> None:
    if not Path(job.scratch, "model.bigreg").exists():
        fit(job).save(Path(job.scratch, "model.bigreg"))


def saved_model(job: Job) -> Any:
    import bigreg

    return bigreg.load(Path(job.scratch, "model.bigreg"))


def predict(job: Job) -> None:
    saved_model(job).predict(job.path, out=Path(job.scratch, "out.parquet"))


def predict_to_folder(job: Job) -> None:
    saved_model(job).predict(job.path, out=f"{job.scratch}/parts/")


def read_and_write(job: Job) -> None:
    """Decode the columns, and write one column of doubles as `predict` does: plain, and synced to disk."""
    import os

    import pyarrow as pa
    import pyarrow.parquet as pq

    groups = map_row_groups(job, lambda batches: [batch["y"] for batch in batches], 65_536)
    table = pa.table({"fitted": pa.chunked_array([array for group in groups for array in group])})
    with Path(job.scratch, "out.parquet").open("wb") as file:
        pq.write_table(table, file, use_dictionary=False, compression="none", write_statistics=False)
        file.flush()
        os.fsync(file.fileno())


def report(job: Job) -> Answer:
    log, records = logging.getLogger("bigreg.engine"), logging.handlers.BufferingHandler(10_000)
    log.setLevel(logging.INFO)
    log.addHandler(records)
    saved_model(job).report(Path(job.scratch, "report.html"))
    log.removeHandler(records)
    return {"passes": sum(record.getMessage().startswith("pass") for record in records.buffer)}


@dataclass(frozen=True)
class Passes:
    most: int

    def judge(self, results: Results) -> Verdict:
        passes = (results[API].answer or {}).get("passes") if API in results else None
        met = None if passes is None else passes <= self.most
        return Verdict(f"{API}: at most {self.most} passes", passes, " passes", met)


def robust(name: str, data: Dataset, cluster_by: str | None, *targets: Within | Faster) -> Workload:
    ours = {"cluster_by": cluster_by} if cluster_by else {"vcov": "HC1"}
    contenders = [
        Python(API, partial(errors, **ours), ["bigreg", "polars"]),
        Python(FIT, fit_alone, ["bigreg"]),
    ]
    if AHEAD in targets:
        theirs = partial(pyfixest_errors, vcov={"CRV1": cluster_by} if cluster_by else "HC1")
        contenders.append(Python(PYFIXEST, theirs, ["pyfixest", "polars", "pyarrow.parquet"]))
    title = f"a fit, then {f'errors clustered by {cluster_by}' if cluster_by else 'HC1 errors'}"
    return Workload(name, title, data, contenders, targets, floor=FIT)


def of_a_saved_model(data: Dataset) -> list[Workload]:
    stem = Path(data.name).stem
    predicting = [
        Python(API, predict, ["bigreg"], save_model),
        Python(COPYING, read_and_write, ["pyarrow.parquet"]),
    ]
    in_parts = [Python(API, predict_to_folder, ["bigreg"], save_model), predicting[1]]
    near_copying = [Within(1.2, COPYING), Under(500, who=API)]
    reporting = [
        Python(API, report, ["bigreg", "matplotlib"], save_model),
        Python(FIT, fit_alone, ["bigreg"]),
    ]
    return [
        Workload(
            f"{stem}-predict",
            "predictions to Parquet",
            data,
            predicting,
            [Within(1.5, COPYING)],
            floor=COPYING,
        ),
        Workload(f"{stem}-folder", "predictions to a folder", data, in_parts, near_copying, floor=COPYING),
        Workload(f"{stem}-report", "the whole report", data, reporting, [Passes(3)], floor=FIT),
    ]


TALL_CLUSTERED = replace(TALL, name="tall-clustered.parquet", write=write_clustered)
# pyfixest takes about 1.5 GB for each million of the tall rows, so it meets a fifth of them.
FIFTH = replace(TALL_CLUSTERED, name="tall-fifth.parquet", rows=TALL.rows // 5)
WORKLOADS = [
    robust("tall-hc1", TALL, None, NEAR),
    robust("tall-clusters", TALL_CLUSTERED, "firm", NEAR),
    robust("tall-million-clusters", TALL_CLUSTERED, "customer"),
    robust("tall-fifth-hc1", FIFTH, None, AHEAD),
    robust("tall-fifth-clusters", FIFTH, "firm", AHEAD),
    robust("factors-hc1", FACTORS, None, NEAR, AHEAD),
    robust("factors-clusters", FACTORS, "zone", NEAR, AHEAD),
    *of_a_saved_model(TALL),
    *of_a_saved_model(FACTORS),
]
