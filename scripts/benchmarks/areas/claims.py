"""Models of claims with 150 levels: families, cross-validation and the lasso."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Job, Python
from benchmarks.datasets import Dataset, frames, write_frames
from benchmarks.peers import GLUM, glum_fit, pandas_frame
from benchmarks.workloads import API, Faster, Under, Within, Workload

POISSON = "bigreg, Poisson"


def write_claims(amounts: bool, data: Dataset, path: Path, rows: int) -> None:
    """Counts with a mean near 0.3 and a theta of 2, or the sums of their gamma amounts."""
    import numpy as np
    import polars as pl

    def with_claims() -> Iterator[Any]:
        rng, scale = np.random.default_rng(1), None
        for frame in frames(data, rows):
            signal = frame["y"].to_numpy()
            centre, spread = scale = scale or (signal.mean(), signal.std())
            rate = 0.25 * np.exp((signal - centre) / spread / 2) * rng.gamma(2, 0.5, len(signal))
            counts = rng.poisson(rate)
            yield frame.with_columns(
                y=pl.Series(rng.gamma(2 * counts, 500) if amounts else counts, dtype=pl.Float64)
            )

    write_frames(with_claims(), path)


def fit(job: Job, **family: Any) -> Answer:
    import bigreg

    return bigreg.glm(job.formula, job.path, **family).coef()


def poisson(job: Job) -> None:
    """Another model, so it has no answer to compare."""
    fit(job, family="poisson")


def validate(job: Job) -> None:
    import bigreg

    bigreg.cv(job.formula, job.path, folds=10, family="poisson")


def lasso(job: Job) -> Answer:
    """The coefficients half way along the default path."""
    import bigreg

    path = bigreg.glm(job.formula, job.path, "poisson").lasso()
    return dict(zip(path.terms, path.estimates[50], strict=True))


def glum_lasso(job: Job) -> Answer:
    """The numbers' slopes alone: within glum's tolerance, the levels' tiny effects have few digits."""
    from glum import GeneralizedLinearRegressor

    frame = pandas_frame(job)
    model = GeneralizedLinearRegressor(
        family="poisson",
        l1_ratio=1,
        alpha_search=True,
        min_alpha_ratio=1e-4,
        scale_predictors=True,
        drop_first=True,
        categorical_format="{name}{category}",
    ).fit(frame[[*job.data.numbers, *job.data.levels]], frame["y"].to_numpy())
    return dict(zip(job.data.numbers, model.coef_path_[50], strict=False))


def claims(name: str, amounts: bool) -> Dataset:
    return Dataset(f"{name}.parquet", 5_000_000, 10, {"g1": 100, "g2": 50}, partial(write_claims, amounts))


WORKLOADS = [
    Workload(
        "tweedie",
        "Tweedie regression on 10 numbers and 150 levels, Parquet",
        claims("amounts", amounts=True),
        [
            Python(API, partial(fit, family="tweedie", power=1.5), ["bigreg"]),
            Python(GLUM.name, partial(glum_fit, family="tweedie(1.5)"), GLUM.imports),
        ],
        [Faster(4, [GLUM.name]), Under(500, who=API)],
    ),
    Workload(
        "negative-binomial",
        "negative binomial regression with theta estimated, on 10 numbers and 150 levels, Parquet",
        claims("counts", amounts=False),
        [
            Python(API, partial(fit, family="negative_binomial"), ["bigreg"]),
            Python(POISSON, poisson, ["bigreg"]),
        ],
        [Within(2, POISSON), Under(500, who=API)],
    ),
    Workload(
        "glm-cv",
        "ten-fold cross-validation of a Poisson regression on 10 numbers and 150 levels, Parquet",
        claims("counts", amounts=False),
        [Python(API, validate, ["bigreg"]), Python(POISSON, poisson, ["bigreg"])],
        [Within(3, POISSON), Under(500, who=API)],
    ),
    Workload(
        "glm-lasso",
        "100 penalties of a Poisson lasso on 10 numbers and 150 levels, Parquet",
        claims("counts", amounts=False),
        [Python(API, lasso, ["bigreg"]), Python(GLUM.name, glum_lasso, GLUM.imports)],
        [Faster(2, [GLUM.name]), Under(500, who=API)],
    ),
]
