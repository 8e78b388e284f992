"""Describing data and checking it for drift, beside a fit of the same columns."""

from pathlib import Path

from benchmarks.areas.rows import FIT, fit_alone, save_model, saved_model
from benchmarks.contenders import Job, Python
from benchmarks.datasets import FACTORS, TALL, Dataset
from benchmarks.workloads import API, Under, Within, Workload


def describe(job: Job) -> None:
    import bigreg

    bigreg.describe(job.path)


def drift(job: Job) -> None:
    saved_model(job).drift(job.path)


def beside_a_fit(data: Dataset, name: str, title: str, ours: Python, times: float) -> Workload:
    contenders = [ours, Python(FIT, fit_alone, ["bigreg"])]
    targets = [Within(times, FIT), Under(500, who=API)]
    return Workload(f"{Path(data.name).stem}-{name}", title, data, contenders, targets, floor=FIT)


WORKLOADS = [
    beside_a_fit(data, *job)
    for data in (TALL, FACTORS)
    for job in (
        ("describe", "every column, with exact quartiles", Python(API, describe, ["bigreg"]), 3),
        ("drift", "drift from a saved model", Python(API, drift, ["bigreg"], save_model), 1.5),
    )
]
