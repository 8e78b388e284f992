"""Files that are not at hand: in a distant store, or on a disk and not in the page cache."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from benchmarks.areas.files import write_csv, write_small_files
from benchmarks.contenders import Answer, Job, Python
from benchmarks.datasets import TALL, Dataset
from benchmarks.ours import BIGREG
from benchmarks.slow_store import BUCKET
from benchmarks.workloads import API, Results, Under, Verdict, Within, Workload

READING = "polars' read alone"
PLAIN_READ, WARM = "a plain read", "bigreg, warm"


@cache
def store(folder: Path) -> tuple[str, subprocess.Popen[str]]:
    """The address of a store in a process of its own, which ends with this one."""
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", "benchmarks.slow_store", str(folder)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    if not (endpoint := process.stdout.readline().strip()):  # A client would take that for Amazon's.
        raise RuntimeError("The slow store did not start.")
    return endpoint, process


def located(scheme: str, job: Job) -> tuple[str, dict[str, str] | None]:
    """The URL of the job's data, and its storage options."""
    path = Path(job.path)
    endpoint, name = store(path.parent)[0], path.name + "/" * path.is_dir()
    if scheme == "http":
        return f"{endpoint}/{BUCKET}/{name}", None
    options = {"aws_access_key_id": "key", "aws_secret_access_key": "secret", "aws_region": "us-east-1"}
    return f"s3://{BUCKET}/{name}", options | {"aws_endpoint_url": endpoint}


def fit(scheme: str, job: Job) -> Answer:
    import bigreg

    url, options = located(scheme, job)
    return dict(bigreg.lm(job.formula, bigreg.scan(url, storage_options=options)).coef())


def read(scheme: str, job: Job) -> None:
    import polars as pl

    url, options = located(scheme, job)
    (pl.scan_csv if url.endswith(".csv") else pl.scan_parquet)(url, storage_options=options).collect()


def slow_store(name: str, title: str, scheme: str, data: Dataset) -> Workload:
    start = partial(located, scheme)
    return Workload(
        name,
        f"{title}, from a store with 40 ms a request and 60 MB/s a connection",
        data,
        [
            Python(API, partial(fit, scheme), ["bigreg", "pyarrow.fs", "fsspec.implementations.http"], start),
            Python(READING, partial(read, scheme), ["polars"], start),
        ],
        [Within(2, READING), Under(700, who=API)],
        floor=READING,
    )


def evict(job: Job) -> None:
    with open(job.path, "rb") as file:
        os.fsync(file.fileno())
        if sys.platform == "linux":
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def plain_read(job: Job) -> None:
    buffer = bytearray(1 << 20)
    with open(job.path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def polars_sum(job: Job) -> None:
    import polars as pl

    pl.scan_parquet(job.path).sum().collect(engine="streaming")


class Overlapped:
    """A cold fit takes little longer than the slower of reading and of fitting."""

    def judge(self, results: Results) -> Verdict:
        verdicts = [Within(1.25, other).judge(results) for other in (PLAIN_READ, WARM)]
        target = f"{API}: at most 1.25x the slower of {PLAIN_READ} and the warm fit"
        if any(verdict.measured is None for verdict in verdicts):
            return Verdict(target)
        return replace(min(verdicts, key=lambda verdict: verdict.measured), target=target)


REMOTE = Dataset("remote.parquet", 3_000_000, 20)
WORKLOADS = [
    slow_store("s3", "20 numbers, 500 MB of Parquet on S3", "s3", REMOTE),
    slow_store("http", "20 numbers, 500 MB of Parquet over HTTP", "http", REMOTE),
    slow_store(
        "s3-csv",
        "20 numbers, 500 MB of CSV on S3",
        "s3",
        Dataset("remote.csv", 2_500_000, 20, write=write_csv),
    ),
    slow_store(
        "s3-small-files",
        "10 numbers, 500 Parquet files of 1,000 rows on S3",
        "s3",
        Dataset("remote-files", 500_000, 10, write=write_small_files),
    ),
    Workload(
        "cold",
        "20 numbers, Parquet that is not in the page cache (on Linux)",
        TALL,
        [
            replace(BIGREG, prepare=evict),
            replace(BIGREG, name=WARM),
            Python(PLAIN_READ, plain_read, prepare=evict),
            Python("polars' sum", polars_sum, ["polars"], evict),
        ],
        [Overlapped(), Under(500, who=API)],
        floor=PLAIN_READ,
    ),
]
