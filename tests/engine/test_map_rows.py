import threading
import time
from dataclasses import dataclass

import dask
import pytest
from engine_parts import PATIENCE, Origins, Part, Parts, decoded

from bigreg.engine import Execution, RowMap, map_rows
from bigreg.errors import DataError


@pytest.fixture(autouse=True)
def three_cores():
    with dask.config.set(num_workers=3):
        yield


@pytest.mark.parametrize("scheduler", ["sync", "threads", "processes"])
def test_results_come_in_row_order(scheduler):
    counts = [3, 0, 17, 1, 4, 8, 0]
    parts = [Part(place, count, delay=0.001 * (place % 2)) for place, count in enumerate(counts)]
    expected = [f"{place}.{index}" for place, count in enumerate(counts) for index in range(count)]
    execution = Execution.of(scheduler=scheduler)
    assert list(map_rows(Origins(), Parts(parts), execution)) == expected
    assert list(map_rows(Origins(), Parts(iter(parts)), execution)) == expected
    assert list(map_rows(Origins(), Parts([]), execution)) == []


@dataclass(frozen=True)
class Meeting(RowMap):
    barrier: threading.Barrier
    columns: tuple = ("x",)

    def __call__(self, batch):
        return self.barrier.wait()


def test_one_huge_partition_is_mapped_on_every_core():
    results = map_rows(Meeting(threading.Barrier(3, timeout=PATIENCE)), Parts.of(1, count=6), Execution())
    assert sorted(results) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("partitions", [1, 50])
def test_look_ahead_is_bounded_and_closing_stops_the_work(tmp_path, partitions):
    before = set(threading.enumerate())
    results = map_rows(Origins(), Parts.of(partitions, count=1000, trace=tmp_path / "trace"), Execution())
    assert next(results) == "0.0"
    time.sleep(0.1)  # Time to run too far. The bound holds however long or short it is.
    results.close()
    assert len(decoded(tmp_path / "trace")) <= 10
    assert "bigreg" not in {thread.name for thread in set(threading.enumerate()) - before}


@pytest.mark.parametrize("scheduler", ["sync", "threads", "processes"])
def test_an_error_comes_in_its_turn(scheduler):
    def stream():
        yield Part(0, delay=0.02)
        raise DataError("The stream broke.")

    execution = Execution.of(scheduler=scheduler)
    for source, message in [(Parts(stream()), "broke"), (Parts.of(3, bad=True).but(0, bad=False), "part 1")]:
        results = map_rows(Origins(), source, execution)
        assert [next(results), next(results)] == ["0.0", "0.1"]
        with pytest.raises(DataError, match=message):
            next(results)
