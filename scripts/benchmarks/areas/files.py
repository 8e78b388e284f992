"""Files as people have them, and formulas beyond a sum of columns."""

from pathlib import Path

from benchmarks.datasets import FACTORS, Dataset, frames, write_frames
from benchmarks.ours import BIGREG, BIGREG_COMMAND, DECODING, PARSING
from benchmarks.peers import DUCKDB, GLUM, POLARS_DS, PYFIXEST
from benchmarks.workloads import Faster, Under, Within, Workload

OURS = [BIGREG, BIGREG_COMMAND]
ROWS_IN_A_SMALL_FILE = 1_000


def write_csv(data: Dataset, path: Path, rows: int) -> None:
    with path.open("wb") as file:
        for number, frame in enumerate(frames(data, rows)):
            frame.write_csv(file, include_header=number == 0, float_precision=6)


def write_compact(data: Dataset, path: Path, rows: int) -> None:
    """zstd and float32, with 1% of each column null."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(1)
    holed = (
        frame.select(pl.when(pl.Series(rng.random(len(frame)) > 0.01)).then(name) for name in frame.columns)
        for frame in frames(data, rows)
    )
    write_frames((frame.cast(pl.Float32) for frame in holed), path, "zstd")


def write_small_files(data: Dataset, path: Path, rows: int) -> None:
    path.mkdir()
    for number, frame in enumerate(frames(data, rows, ROWS_IN_A_SMALL_FILE)):
        write_frames(iter([frame]), path / f"{number:05}.parquet")


WORKLOADS = [
    Workload(
        "csv",
        "20 numbers, 1 GB of CSV",
        Dataset("numbers.csv", 5_000_000, 20, write=write_csv),
        [*OURS, PARSING, POLARS_DS, DUCKDB],
        [Faster(1.5, [POLARS_DS.name, DUCKDB.name]), Within(1.2, PARSING.name), Under(500)],
        floor=PARSING.name,
    ),
    Workload(
        "csv-text",
        "6 numbers and three text columns, CSV",
        Dataset("text.csv", 5_000_000, 6, FACTORS.levels, write_csv),
        [*OURS, PARSING, GLUM, PYFIXEST],
        [Under(500)],
        floor=PARSING.name,
    ),
    Workload(
        "zstd-nulls",
        "20 float32 numbers with 1% nulls in each, zstd Parquet",
        Dataset("compact.parquet", 10_000_000, 20, write=write_compact, has_nulls=True),
        [*OURS, DECODING, POLARS_DS, DUCKDB],
        [Under(500)],
        floor=DECODING.name,
    ),
    Workload(
        "small-files",
        "10 numbers, Parquet files of 1,000 rows each",
        Dataset("small-files", 5_000 * ROWS_IN_A_SMALL_FILE, 10, write=write_small_files),
        [*OURS, DECODING, POLARS_DS, DUCKDB],
        [Under(500)],
        floor=DECODING.name,
    ),
    Workload(
        "interactions",
        "slopes that differ between the levels of a factor, Parquet",
        FACTORS,
        [*OURS, DECODING, GLUM],
        [Under(500)],
        formula="y ~ (x1 + x2) * hour + x3 * month + x4 + x5 + x6 + zone",
        floor=DECODING.name,
    ),
    Workload(
        "splines",
        "two B-splines with knots at exact quantiles and 4 numbers, Parquet",
        Dataset("six.parquet", 10_000_000, 6),
        [*OURS, DECODING, GLUM],
        [Under(500)],
        formula="y ~ bs(x1, df = 8) + bs(x2, df = 6) + x3 + x4 + x5 + x6",
        floor=DECODING.name,
    ),
]
