"""Choosing among models: stepwise search, best subsets and cross-validation, the fit included."""

from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Job, Python, R
from benchmarks.datasets import TALL, Dataset, frames, write_frames
from benchmarks.ours import BIGREG
from benchmarks.workloads import API, Faster, Under, Within, Workload

_fits: dict[str, Any] = {}


def write_weak_signal(data: Dataset, path: Path, rows: int) -> None:
    """Half of the predictors matter, some barely, so that a search has work to do."""
    import numpy as np

    rng = np.random.default_rng(1)
    frame = next(frames(data, rows, rows))
    x = frame.select(data.numbers).to_numpy()
    slopes = rng.normal(size=data.width) * (np.arange(data.width) % 2) * 8 / np.sqrt(rows) / x.std(axis=0)
    frame = frame.with_columns(y=x @ slopes + rng.normal(size=rows))
    if path.suffix == ".csv":
        frame.write_csv(path)
    else:
        write_frames(iter([frame]), path)


def fitted(job: Job) -> Any:
    import bigreg

    return bigreg.lm(job.formula, job.path)


def stepwise(job: Job) -> Answer:
    return dict(fitted(job).step().coef())


def exhaustive(job: Job) -> Answer:
    found = fitted(job).subsets(None)
    return dict(zip(map(str, found["size"]), found["rss"], strict=True))


def fit_beforehand(job: Job) -> None:
    _fits[job.path] = fitted(job)


def after_the_pass(name: str, start: str) -> Python:
    def run(job: Job) -> None:
        _fits[job.path].step(start=start)

    return Python(name, run, ["bigreg"], fit_beforehand)


def cross_validate(job: Job) -> Answer:
    import bigreg

    return dict(bigreg.cv(job.formula, job.path).best.coef())


R_STEP = R("R step", "data <- read_data(); coef(step(do.call(lm, list(formula, quote(data))), trace = 0))")
LEAPS = R(
    "leaps",
    "rss <- summary(regsubsets(formula, read_data(), nvmax = 40))$rss; setNames(rss, seq_along(rss))",
    ["leaps"],
)
SEARCHES = [after_the_pass("from the full model", "full"), after_the_pass("from the null model", "null")]

WORKLOADS = [
    Workload(
        "stepwise",
        "stepwise search among 40 numbers",
        Dataset("stepwise.parquet", 100_000, 40, write=write_weak_signal),
        [Python(API, stepwise, ["bigreg"]), R_STEP],
        [Faster(100, [R_STEP.name])],
    ),
    Workload(
        "subsets",
        "the best subset of every size among 40 correlated numbers",
        Dataset("subsets.csv", 5_000, 40, write=write_weak_signal),
        [Python(API, exhaustive, ["bigreg"]), LEAPS],
        [Faster(2, [LEAPS.name])],
    ),
    Workload(
        "stepwise-wide",
        "stepwise search among 500 numbers, after the pass",
        Dataset("stepwise-wide.parquet", 20_000, 500, write=write_weak_signal),
        SEARCHES,
        [Under(2, "seconds", who=search.name) for search in SEARCHES],
    ),
    Workload(
        "cv",
        "one fit of 20 numbers, beside its ten-fold cross-validation",
        TALL,
        [BIGREG, Python("ten folds", cross_validate, ["bigreg"])],
        [Within(1.5, API, who="ten folds")],
    ),
]
