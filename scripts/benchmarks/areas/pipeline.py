"""Clusters, the cache, and models by group."""

import atexit
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Job, Python
from benchmarks.datasets import TALL, Dataset, frames, write_frames
from benchmarks.ours import BIGREG
from benchmarks.peers import INTERCEPT, indicators, lin_reg, scan
from benchmarks.workloads import API, Faster, Within, Workload

FILES = 100
KEY = "store"


@cache
def two_workers() -> Any:
    from distributed import Client

    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    atexit.register(client.shutdown)
    return client


def fit(job: Job, data: Any = None, **options: Any) -> Answer:
    import bigreg

    return dict(bigreg.lm(job.formula, data or job.path, **options).coef())


def fit_on_two_threads(job: Job) -> Answer:
    import dask.config

    with dask.config.set(num_workers=2):
        return fit(job, scheduler="threads")


def write_files(data: Dataset, path: Path, rows: int) -> None:
    path.mkdir()
    for number, frame in enumerate(frames(data, rows, -(-rows // FILES))):
        write_frames(iter([frame]), path / f"{number:03}.parquet")


def cache_folder(job: Job) -> Path:
    return Path(job.scratch, "cache")


def fit_with_cache(job: Job) -> Answer:
    return fit(job, cache=cache_folder(job))


def empty_the_cache(job: Job) -> None:
    shutil.rmtree(cache_folder(job), ignore_errors=True)


def cache_all_but_the_last_file(job: Job) -> None:
    empty_the_cache(job)
    fit(job, sorted(Path(job.path).iterdir())[:-1], cache=cache_folder(job))


def fit_by_group(job: Job) -> Answer:
    import bigreg

    tidy = bigreg.lm_by(job.formula, job.path, KEY).tidy().head(100)
    return {f"{key} {term}": value for key, term, value in tidy.select(KEY, "term", "estimate").rows()}


def polars_ds_by_group(job: Job) -> Answer:
    """Coefficients alone, where bigreg also gives their standard errors and tests."""
    dummies = indicators(job, but=KEY)
    terms = [*job.data.numbers, *dummies]
    fits = scan(job).with_columns(**dummies).group_by(KEY).agg(lin_reg(terms)).sort(KEY).collect()
    return {
        f"{key} {term}": value
        for key, values in fits.head(20).rows()
        for term, value in zip([*terms, INTERCEPT], values or (), strict=False)
    }


def by_group(name: str, title: str, levels: dict[str, int], peers: list[Python]) -> Workload:
    data = Dataset(f"{name}.parquet", 10_000_000, 5, levels)
    formula = replace(data, levels={key: n for key, n in levels.items() if key != KEY}).formula
    targets = [Faster(2, [peer.name for peer in peers])] if peers else []
    return Workload(name, title, data, [Python(API, fit_by_group, ["bigreg"]), *peers], targets, formula)


THREADS = Python("two threads", fit_on_two_threads, ["bigreg", "dask"])
WORKERS = Python(
    "two worker processes",
    lambda job: fit(job, scheduler=two_workers()),
    ["bigreg", "distributed"],
    prepare=lambda job: two_workers(),
)
COLD = Python("an empty cache", fit_with_cache, ["bigreg"], prepare=empty_the_cache)
WARM = Python("one new file", fit_with_cache, ["bigreg"], prepare=cache_all_but_the_last_file)
POLARS_DS = Python("polars-ds", polars_ds_by_group, ["polars", "polars_ds"])

WORKLOADS = [
    Workload(
        "cluster",
        "20 numbers, Parquet, on a dask cluster that is already running",
        TALL,
        [THREADS, WORKERS],
        [Within(1.25, THREADS.name, who=WORKERS.name)],
    ),
    Workload(
        "cache",
        f"20 numbers in {FILES} Parquet files",
        replace(TALL, name="nightly", write=write_files),
        [BIGREG, COLD, WARM],
        [Within(1.1, API, who=COLD.name), Within(0.05, COLD.name, who=WARM.name)],
    ),
    by_group("groups", "5 numbers in each of 10,000 groups", {KEY: 10_000}, [POLARS_DS]),
    by_group(
        "groups-factor",
        "5 numbers and 4 levels in each of 10,000 groups",
        {KEY: 10_000, "season": 4},
        [POLARS_DS],
    ),
    by_group("groups-levels", "5 numbers and 300 levels in each of 5 groups", {KEY: 5, "zone": 300}, []),
]
