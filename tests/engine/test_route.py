"""The size of the whole job decides whether its rows go through the kernels."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigreg
from bigreg.engine import Execution, Reduction, map_rows, reduce
from bigreg.kernels.route import is_compiled
from bigreg.sources import open_source


@dataclass(frozen=True)
class Routes(Reduction):
    columns = ("x",)

    def start(self):
        return frozenset()

    def absorb(self, state, batch):
        return state | {is_compiled()}

    def merge(self, left, right):
        return left | right | {is_compiled()}

    def __call__(self, batch):
        return is_compiled()


def frames(count, rows):
    return (pa.table({"x": pa.repeat(1.0, rows)}) for _ in range(count))


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
@pytest.mark.parametrize(("limit", "expected"), [(1_199_999, True), (1_200_000, False)])
def test_every_task_takes_the_route_of_the_whole_job(monkeypatch, scheduler, limit, expected):
    monkeypatch.setattr("bigreg.engine.planning.SMALL_JOB", limit)
    source, execution = open_source(pa.concat_tables(frames(4, 300_000))), Execution.of(scheduler=scheduler)
    assert reduce(Routes(), source, execution).state == {expected}
    assert set(map_rows(Routes(), source, execution)) == {expected}
    assert not is_compiled()


@pytest.mark.parametrize(("rows", "expected"), [(100, False), (400_000, True)])
def test_a_stream_is_small_only_if_it_ends_soon(rows, expected):
    outcome = reduce(Routes(), open_source(frames(5, rows)), Execution.of())
    assert (outcome.state, outcome.run.rows_read) == ({expected}, 5 * rows)


def test_the_routes_do_not_share_cache_entries(tmp_path, request):
    pq.write_table(pa.table({"x": [1.0, 2, 4], "y": [1.0, 3, 2]}), path := tmp_path / "a.parquet")

    def reused():
        return bigreg.lm("y ~ x", path, cache=tmp_path / "cache").run["partitions_reused"]

    assert [reused(), reused()] == [0, 1]
    request.getfixturevalue("compiled")
    assert [reused(), reused()] == [0, 1]
