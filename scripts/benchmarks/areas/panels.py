"""Panels, from Parquet to clustered errors, against fereg and hdfe-stream. Answers are standard errors."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Command, Job, Python
from benchmarks.datasets import GROUP_ROWS, Dataset, write_frames
from benchmarks.workloads import API, COMMAND, Faster, Target, Under, Workload

_YEARS, _ROWS_PER_FIRM, _MOVING = 10, 125, 0.1
_GRAVITY_YEARS = 30


def _outcomes(data: Dataset, ids: dict[str, Any], effects: Any, rng: Any) -> Any:
    """The identifiers, numbers that the effects explain in part, a response `y`, and a count."""
    import numpy as np
    import polars as pl

    x = rng.normal(size=(data.width, len(effects))) + 0.3 * effects
    mean = np.linspace(1, -0.5, data.width) @ x + effects
    responses = {"y": mean + rng.normal(size=len(mean)), "count": rng.poisson(np.exp(0.3 * mean))}
    return pl.DataFrame(ids | dict(zip(data.numbers, x, strict=True)) | responses)


def write_panel(data: Dataset, path: Path, rows: int) -> None:
    """Ten years of each worker, who now and then moves: to any firm, or in a chain to a neighbour."""
    import numpy as np
    import polars as pl

    rng, firms = np.random.default_rng(0), rows // _ROWS_PER_FIRM
    worker, year = np.divmod(np.arange(rows), _YEARS)
    offers = rng.integers(firms, size=rows)
    if "chain" in data.name:
        offers = np.clip(offers[worker] + rng.integers(-2, 3, rows), 0, firms - 1)
    moves = (rng.random(rows) < _MOVING) | (year == 0)
    firm = offers[np.maximum.accumulate(np.arange(rows) * moves)]
    effects = rng.normal(size=rows)[worker] + rng.normal(size=firms)[firm] + year / 10
    frame = _outcomes(data, {"worker": worker, "firm": firm, "year": 2000 + year}, effects, rng)
    if "text" in data.name:
        frame = frame.with_columns(pl.format("id{}", name).alias(name) for name in ("worker", "firm"))
    write_frames(
        (frame[rng.permutation(rows)] if "shuffled" in data.name else frame).iter_slices(GROUP_ROWS), path
    )


def write_gravity(data: Dataset, path: Path, rows: int) -> None:
    import numpy as np

    rng, size = np.random.default_rng(0), round((rows / _GRAVITY_YEARS) ** 0.5)
    i, j, t = np.indices((size, size, _GRAVITY_YEARS)).reshape(3, -1)
    shocks = rng.normal(0, 0.5, (3, size, max(size, _GRAVITY_YEARS)))
    effects = shocks[0, i, t] + shocks[1, j, t] + shocks[2, i, j]
    frame = _outcomes(data, {"i": i, "j": j, "t": t, "pair": i * size + j}, effects, rng)
    write_frames(frame.filter(i != j).iter_slices(GROUP_ROWS), path)


def write_crossed(data: Dataset, path: Path, rows: int) -> None:
    import numpy as np

    rng = np.random.default_rng(0)

    def frame(size: int) -> Any:
        a, b = (rng.integers(count, size=size) for count in data.levels.values())
        return _outcomes(data, {"a": a, "b": b}, np.sin(a) + np.cos(b), rng)

    write_frames((frame(min(GROUP_ROWS, rows - start)) for start in range(0, rows, GROUP_ROWS)), path)


def _is_count(job: Job) -> bool:
    return job.formula.startswith("count")


def ours(by: str, memory: str | None, job: Job) -> Answer:
    import bigreg

    fit = partial(bigreg.glm, family="poisson") if _is_count(job) else bigreg.lm
    table = fit(job.formula, job.path, memory=memory).tidy(cluster_by=by, memory=memory)
    return dict(table["term", "std_error"].rows())


def arguments(by: str, memory: str | None, job: Job) -> list[str]:
    options = [
        *(["--family", "poisson"] if _is_count(job) else []),
        *(["--memory", memory] if memory else []),
    ]
    return ["fit", job.formula, job.path, "--cluster-by", by, "--format", "json", *options]


def printed_errors(output: str) -> Answer:
    return {row["term"]: row["std_error"] for row in json.loads(output)["coefficients"]}


def fereg_errors(by: str, job: Job) -> Answer:
    """It takes a polars frame as it is, and with `lean` keeps nothing for each row."""
    import fereg
    import polars as pl

    unused = "y" if _is_count(job) else "count"
    frame = pl.scan_parquet(job.path).drop(unused).collect()
    fit = (fereg.fepois if _is_count(job) else fereg.feols)(job.formula, frame, vcov={"CRV1": by}, lean=True)
    return dict(fit.se().to_dict())


def hdfe_stream_errors(by: str, job: Job) -> Answer:
    """It writes no residuals, and on chains has its multigrid preconditioner."""
    import hdfe_stream

    fit = hdfe_stream.fepois_stream if _is_count(job) else hdfe_stream.feols_stream
    options = {"save_resid": False, "verbose": False, "precond": "amg" if "chain" in job.path else "jacobi"}
    found = fit(job.formula, job.path, job.scratch, {"CRV1": by}, **options)
    return dict(zip(found.coefnames, found.se.tolist(), strict=True))


def workload(
    title: str, data: Dataset, response: str, targets: Sequence[Target], memory: str | None = None
) -> Workload:
    effects, by = {
        write_panel: ("worker + firm + year", "worker"),
        write_gravity: ("i^t + j^t + i^j", "pair"),
        write_crossed: ("a + b", "a"),
    }[data.write or write_panel]
    contenders = [
        Python(API, partial(ours, by, memory), ["bigreg"]),
        Command(COMMAND, partial(arguments, by, memory), printed_errors),
        *([] if memory else [Python("fereg", partial(fereg_errors, by), ["fereg", "polars"])]),
        Python("hdfe-stream", partial(hdfe_stream_errors, by), ["hdfe_stream"]),
    ]
    name = Path(data.name).stem + ("-poisson" if response == "count" else "")
    formula = f"{response} ~ {' + '.join(data.numbers)} | {effects}"
    return Workload(name, title, data, contenders, targets, formula)


def panel(kind: str) -> Dataset:
    return Dataset(f"panel-{kind}.parquet", 10_000_000, 3, write=write_panel)


GRAVITY = Dataset("gravity.parquet", 972_000, 1, write=write_gravity)
CROSSED = Dataset("panel-crossed.parquet", 100_000_000, 1, {"a": 100_000, "b": 20_000}, write_crossed)
_TWICE, _AS_FAST = Faster(2, ["fereg"]), Faster(1, ["fereg"])
_TITLE = "a million workers, 80,000 firms and 10 years"
WORKLOADS = [
    *(
        workload(f"{_TITLE}, {kind.replace('-', ', ids in ')}", panel(kind), "y", [_TWICE, Under(800)])
        for kind in ("sorted", "shuffled", "sorted-text", "shuffled-text")
    ),
    workload(f"{_TITLE}, Poisson", panel("sorted"), "count", [_TWICE, Under(1200)]),
    workload(f"{_TITLE}, where firms form a chain", panel("chain"), "y", [_AS_FAST]),
    workload("the gravity model, with three crossed effects", GRAVITY, "y", [_AS_FAST]),
    workload("the gravity model, Poisson", GRAVITY, "count", [_AS_FAST]),
    workload("100,000 and 20,000 levels crossed at random, in 600 MB", CROSSED, "y", [Under(600)], "600MB"),
]
