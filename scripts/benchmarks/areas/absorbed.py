"""Absorbed effects: two large crossed ones, and the badly connected workers and firms."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import Answer, Contender, Job, R
from benchmarks.datasets import GROUP_ROWS, Dataset, frames, write_frames
from benchmarks.ours import BIGREG, BIGREG_COMMAND, DECODING
from benchmarks.peers import PYFIXEST, feols
from benchmarks.workloads import Faster, Workload

FIXEST = R(
    "fixest",
    """
    setFixest_nthreads(0)
    coef(feols(formula, as.data.frame(read_parquet(path)), vcov = "iid", lean = TRUE, fixef.rm = "none"))
    """,
    ["fixest"],
)
_YEARS, _MOVING = 10, 0.03


def write_numbered(data: Dataset, path: Path, rows: int) -> None:
    import polars as pl

    numbered = pl.col(list(data.levels)).str.slice(1).cast(pl.Int32)
    write_frames((frame.with_columns(numbered) for frame in frames(data, rows)), path)


def write_careers(data: Dataset, path: Path, rows: int) -> None:
    """Ten rows for each worker, who now and then moves to a nearby firm."""
    import numpy as np
    import polars as pl

    rng, workers = np.random.default_rng(1), -(-rows // _YEARS)
    firms = max(workers * data.levels["firm"] // data.levels["worker"], 2)
    moves = np.rint(30 * rng.standard_cauchy((workers, _YEARS))) * (rng.random((workers, _YEARS)) < _MOVING)
    firm = ((rng.integers(firms, size=(workers, 1)) + moves.cumsum(axis=1)) % firms).astype(np.int32).ravel()
    worker = np.repeat(np.arange(workers, dtype=np.int32), _YEARS)
    ids = pl.DataFrame({"worker": worker, "firm": firm})[:rows].iter_slices(GROUP_ROWS)
    effects = pl.col("y") + pl.col("worker").sin() + pl.col("firm").cos()
    plain = frames(Dataset(data.name, rows, data.width), rows)
    write_frames((a.hstack(b).with_columns(effects) for a, b in zip(plain, ids, strict=True)), path)


def pyfixest_as_stored(job: Job) -> Answer:
    """Numbered levels need no conversion to categories."""
    import pyarrow.parquet as pq

    text = [] if job.data.write else list(job.data.levels)
    frame = pq.read_table(job.path, read_dictionary=text).to_pandas(split_blocks=True)
    return feols(job.formula, frame).coef().to_dict()


PEERS = (FIXEST, replace(PYFIXEST, run=pyfixest_as_stored))


def workload(title: str, data: Dataset, times: float, peers: Sequence[Contender] = PEERS) -> Workload:
    return Workload(
        Path(data.name).stem,
        title,
        data,
        [BIGREG, BIGREG_COMMAND, DECODING, *peers],
        [Faster(times, [peer.name for peer in peers])],
        formula=f"y ~ {' + '.join(data.numbers)} | {' + '.join(data.levels)}",
        floor=DECODING.name,
    )


CROSSED = {"firm": 100_000, "day": 1_000}
WORKLOADS = [
    workload(
        "5 numbers and effects of 100,000 and 1,000 numbered levels, Parquet",
        Dataset("absorbed.parquet", 10_000_000, 5, CROSSED, write_numbered),
        2,
    ),
    workload("the same with levels in text", Dataset("absorbed-text.parquet", 10_000_000, 5, CROSSED), 2),
    workload(
        "2 numbers, a million workers and 100,000 firms that few of them link",
        Dataset(
            "absorbed-careers.parquet", 10_000_000, 2, {"worker": 1_000_000, "firm": 100_000}, write_careers
        ),
        1,
        [FIXEST],  # pyfixest needs over a minute for a tenth of these rows.
    ),
]
