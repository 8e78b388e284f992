"""The accuracy of a glm, beside its predictions for the same rows."""

from functools import partial
from pathlib import Path

from benchmarks.areas.glm import write_outcomes
from benchmarks.areas.rows import saved_model
from benchmarks.contenders import Job, Python
from benchmarks.datasets import Dataset
from benchmarks.workloads import API, Under, Within, Workload

PREDICT = "predict"


def save_model(job: Job, family: str) -> None:
    import bigreg

    if not (path := Path(job.scratch, "model.bigreg")).exists():
        bigreg.glm(job.formula, job.path, family).save(path)


def accuracy(job: Job) -> None:
    saved_model(job).accuracy(job.path)


def predict(job: Job) -> None:
    saved_model(job).predict(job.path)


def workload(name: str, family: str) -> Workload:
    prepare = partial(save_model, family=family)
    contenders = [Python(API, accuracy, ["bigreg"], prepare), Python(PREDICT, predict, ["bigreg"], prepare)]
    data = Dataset(f"{name}.parquet", 10_000_000, 20, write=partial(write_outcomes, family))
    targets = [Within(2, PREDICT), Under(500, who=API)]
    return Workload(
        f"{name}-accuracy", f"accuracy of a {name} regression, Parquet", data, contenders, targets
    )


WORKLOADS = [workload("logistic", "binomial"), workload("poisson", "poisson")]
