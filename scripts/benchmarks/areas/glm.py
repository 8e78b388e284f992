"""Logistic and Poisson regression, beside glum in memory and R's bigglm."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Command, Job, Python, R
from benchmarks.datasets import Dataset, frames, write_frames
from benchmarks.ours import DECODING, fit_arguments, printed_coefficients
from benchmarks.peers import GLUM, glum_fit
from benchmarks.workloads import API, COMMAND, Faster, Results, Under, Verdict, Workload

PASSES = "<passes>"  # Travels among the coefficients. No peer has one of this name.


def write_outcomes(family: str, data: Dataset, path: Path, rows: int) -> None:
    """The linear predictor has a standard deviation of 1 for a logit, and of 0.5 for a log."""
    import numpy as np
    import polars as pl

    def with_outcomes() -> Iterator[Any]:
        rng, slopes = np.random.default_rng(1), None
        for frame in frames(data, rows):
            x = frame.select(data.numbers).to_numpy()
            if slopes is None:
                slopes = rng.uniform(0.5, 1.5, data.width) * rng.choice([-1, 1], data.width) / x.std(axis=0)
                centre, spread = (x @ slopes).mean(), (x @ slopes).std()
            eta = (x @ slopes - centre) / spread
            y = (
                rng.random(len(x)) < 1 / (1 + np.exp(1 - eta))
                if family == "binomial"
                else rng.poisson(np.exp(0.5 + eta / 2))
            )
            yield frame.with_columns(y=pl.Series(y, dtype=pl.Float64))

    write_frames(with_outcomes(), path)


def fit(job: Job, family: str) -> Answer:
    import bigreg

    model = bigreg.glm(job.formula, job.path, family)
    return {**model.coef(), PASSES: model.run["rows_read"] / model.run["rows_used"]}


@dataclass(frozen=True)
class FewPasses:
    most: int

    def judge(self, results: Results) -> Verdict:
        passes = (results[API].answer or {}).get(PASSES) if API in results else None
        met = None if passes is None else passes <= self.most
        return Verdict(f"{API}: at most {self.most} full passes", passes, " passes", met)


def workload(name: str, family: str) -> Workload:
    bigglm = R(
        "bigglm",
        f"coef(bigglm(formula, read_data(), family = {family}(), chunksize = 50000, maxit = 25))",
        ["biglm"],
    )
    contenders = [
        Python(API, partial(fit, family=family), ["bigreg"]),
        Command(COMMAND, lambda job: [*fit_arguments(job), "--family", family], printed_coefficients),
        DECODING,
        Python(GLUM.name, partial(glum_fit, family=family), GLUM.imports),
        bigglm,
    ]
    data = Dataset(f"{name}.parquet", 10_000_000, 20, write=partial(write_outcomes, family))
    targets = [
        Faster(2, [GLUM.name]),
        Faster(10, [bigglm.name]),
        Under(500),
        Under(500, who=API),
        FewPasses(4),
    ]
    return Workload(
        name, f"{name} regression on 20 numbers, Parquet", data, contenders, targets, floor=DECODING.name
    )


WORKLOADS = [workload("logistic", "binomial"), workload("poisson", "poisson")]
