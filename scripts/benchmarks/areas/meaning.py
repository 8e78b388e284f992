"""Average marginal effects of a logistic regression, beside the fit itself and Python's marginaleffects."""

from functools import cache, partial
from typing import Any
from unittest import mock

from benchmarks.areas.glm import write_outcomes
from benchmarks.contenders import Answer, Job, Python
from benchmarks.datasets import Dataset
from benchmarks.workloads import API, Faster, Within, Workload


@cache
def our_model(formula: str, path: str) -> Any:
    import bigreg

    return bigreg.glm(formula, path, "binomial")


@cache
def their_model(formula: str, path: str) -> Any:
    import pandas as pd
    from statsmodels.formula.api import logit

    return logit(formula, pd.read_parquet(path)).fit(disp=False)


def ours(job: Job) -> Answer:
    table = our_model(job.formula, job.path).marginal_effects()
    return dict(zip(table["term"], table["estimate"], strict=True))


def theirs(job: Job) -> Answer:
    """Its rows are in memory already, and ours are read again."""
    import polars as pl
    from marginaleffects import avg_slopes

    def is_in(series: pl.Series, values: Any, usual: Any = pl.Series.is_in) -> Any:
        """marginaleffects 0.6 looks for [0, 1] among floats, which polars 2 refuses."""
        return usual(series, list(map(float, values)) if series.dtype.is_float() else values)

    with mock.patch.object(pl.Series, "is_in", is_in):
        table = avg_slopes(their_model(job.formula, job.path))
    return dict(zip(table["term"], table["estimate"], strict=True))


def fit(job: Job) -> Answer:
    our_model.__wrapped__(job.formula, job.path)
    return None


DATA = Dataset("margins.parquet", 500_000, 10, {}, partial(write_outcomes, "binomial"))
CONTENDERS = [
    Python(API, ours, ["bigreg"], lambda job: our_model(job.formula, job.path)),
    Python("bigreg glm", fit, ["bigreg"]),
    Python(
        "marginaleffects",
        theirs,
        ["marginaleffects", "statsmodels"],
        lambda job: their_model(job.formula, job.path),
    ),
]
WORKLOADS = [
    Workload(
        "marginal-effects",
        "Marginal effects of ten predictors in a logit, with their errors, Parquet",
        DATA,
        CONTENDERS,
        [Within(3, "bigreg glm"), Faster(20, ["marginaleffects"])],
        "y ~ " + " + ".join(DATA.numbers),
    )
]
