"""Linear models on Parquet: speed, flat memory and start-up."""

from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import Command, Job, Python
from benchmarks.datasets import FACTORS, TALL, WIDE, Dataset, frames, write_frames
from benchmarks.ours import BIGREG, BIGREG_COMMAND, DECODING
from benchmarks.peers import BARE_SCRIPT, BIGLM, DUCKDB, GLUM, POLARS_DS, PYFIXEST, TSQR
from benchmarks.workloads import API, COMMAND, Faster, Under, Within, Workload

OURS = [BIGREG, BIGREG_COMMAND, DECODING]
DENSE_PEERS = [POLARS_DS, DUCKDB, GLUM, TSQR, BIGLM]
TWICE_THE_FASTEST = Faster(2, [peer.name for peer in DENSE_PEERS])
SAME_MEMORY = 1.15  # Peak memory varies by about this much with the threads' timing.


def write_one_row_group(data: Dataset, path: Path, rows: int) -> None:
    import polars as pl

    write_frames(iter([pl.concat(frames(data, rows), rechunk=False)]), path)


def fit_ten_responses(job: Job) -> None:
    import bigreg

    bigreg.lm(job.formula.replace("y", f"cbind(y, {', '.join(job.data.numbers[20:])})"), job.path).tidy()


def memory_workload(data: Dataset, limit_mb: int) -> Workload:
    stem = Path(data.name).stem
    variants = {
        "ten times the rows": data.linked(f"{stem}-x10", 10),
        "one row group": replace(data, name=f"{stem}-one-group.parquet", write=write_one_row_group),
    }
    contenders = [BIGREG_COMMAND, *(replace(BIGREG_COMMAND, name=n, data=d) for n, d in variants.items())]
    targets = [Under(limit_mb, who=contender.name) for contender in contenders]
    targets.append(Within(SAME_MEMORY, COMMAND, who="ten times the rows", quantity="peak_mb"))
    return Workload(
        f"{stem}-memory", f"the command on other cuts of the {stem} data", data, contenders, targets
    )


WORKLOADS = [
    Workload(
        "tall",
        "20 numbers, Parquet",
        TALL,
        [*OURS, BARE_SCRIPT, *DENSE_PEERS],
        [TWICE_THE_FASTEST, Faster(20, [BIGLM.name]), Within(1, BARE_SCRIPT.name), Under(500)],
        floor=DECODING.name,
    ),
    Workload(
        "wide",
        "200 numbers, Parquet",
        WIDE,
        [*OURS, BARE_SCRIPT, *DENSE_PEERS],
        [TWICE_THE_FASTEST, Under(1000)],
        floor=DECODING.name,
    ),
    Workload(
        "factors",
        "6 numbers and three factors with 300 levels in all, Parquet",
        FACTORS,
        [*OURS, GLUM, PYFIXEST],
        [Faster(8, [GLUM.name, PYFIXEST.name]), Under(500)],
        floor=DECODING.name,
    ),
    Workload(
        "responses",
        "ten responses on 20 numbers, Parquet",
        Dataset("responses.parquet", 10_000_000, 29),
        [Python(API, fit_ten_responses, ["bigreg", "polars"]), replace(BIGREG, name="one response")],
        [Within(1.5, "one response")],
        formula=TALL.formula,
        floor="one response",
    ),
    memory_workload(TALL, 500),
    memory_workload(WIDE, 1000),
    memory_workload(FACTORS, 500),
    Workload(
        "billion", "the tall file 50 times", TALL.linked("tall-x50", 50), [BIGREG_COMMAND], [Under(500)]
    ),
    Workload(
        "start-up",
        "the command on a small file",
        Dataset("small.parquet", 1_000, 3, {"group": 4}),
        [BIGREG_COMMAND, Command("bigreg --help", lambda job: ["--help"])],
        [Under(0.7, "seconds"), Under(0.2, "seconds", who="bigreg --help")],
    ),
]
