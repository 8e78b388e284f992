"""Additive models of three smooths and a factor, beside mgcv's discretised bam."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Job, Python, R
from benchmarks.datasets import Dataset, frames, write_frames
from benchmarks.ours import DECODING
from benchmarks.workloads import API, Faster, Target, Under, Within, Workload

FORMULA = "y ~ s(x1) + s(x2) + s(x3) + g"
SPLINES = "y ~ ns(x1, 9) + ns(x2, 9) + ns(x3, 9) + g"


def write_curves(family: str, data: Dataset, path: Path, rows: int) -> None:
    import numpy as np
    import polars as pl

    def with_curves() -> Iterator[Any]:
        rng, centre, spread = np.random.default_rng(1), None, None
        for frame in frames(data, rows):
            x = frame.select(data.numbers).to_numpy()
            if centre is None:
                centre, spread = x.mean(axis=0), x.std(axis=0)
            a, b, c = ((x - centre) / spread).T
            level = frame["g"].str.slice(1).cast(pl.Int64).to_numpy()
            eta = np.sin(2 * a) + np.tanh(b) + np.exp(-c * c) + np.cos(level)
            noisy = eta + (rng.logistic if family == "binomial" else rng.normal)(size=len(x))
            yield frame.with_columns(
                y=pl.Series(noisy > 0 if family == "binomial" else noisy, dtype=pl.Float64)
            )

    write_frames(with_curves(), path)


def fit(job: Job, family: str) -> Answer:
    """The factor's coefficients, which do not depend on how the smooths are written."""
    import bigreg

    return {name: b for name, b in bigreg.gam(job.formula, job.path, family).coef().items() if name[0] == "g"}


def fit_splines(job: Job) -> Answer:
    import bigreg

    return {name: b for name, b in bigreg.lm(SPLINES, job.path).coef().items() if name[0] == "g"}


def workload(name: str, family: str) -> Workload:
    theirs = FORMULA.replace(")", ", bs = 'cr')")
    bam = R("bam", f"coef(bam({theirs}, {family}(), read_data(), discrete = TRUE, nthreads = 2))", ["mgcv"])
    contenders = [Python(API, partial(fit, family=family), ["bigreg"]), DECODING, bam]
    targets: list[Target] = [Faster(3, [bam.name]), Under(500, who=API)]
    if family == "gaussian":
        contenders.append(Python("bigreg lm with splines", fit_splines, ["bigreg"]))
        targets.append(Within(1.5, contenders[-1].name))
    data = Dataset(f"{name}.parquet", 5_000_000, 3, {"g": 12}, partial(write_curves, family))
    title = f"{family} additive model of three smooths and a factor, Parquet"
    return Workload(name, title, data, contenders, targets, FORMULA, DECODING.name)


WORKLOADS = [workload("smooths", "gaussian"), workload("smooths-logistic", "binomial")]
