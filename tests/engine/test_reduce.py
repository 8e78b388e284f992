import io
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import dask
import numpy as np
import pytest
from dask.callbacks import Callback
from engine_parts import PATIENCE, Part, Parts, Probe, Total, bits, blas_threads, decoded, wait_until
from threadpoolctl import threadpool_limits

from bigreg.engine import (
    Execution,
    Run,
    Together,
    progress,
    reduce,
    single_threaded_blas,
)
from bigreg.engine.budget import Need, batch_rows, cores
from bigreg.engine.tree import divide, leaves_of, walk
from bigreg.errors import DataError, ModelError, OptionError
from bigreg.storage import retries

SYNC = Execution.of(scheduler="sync")


@pytest.fixture(autouse=True)
def four_cores():
    with dask.config.set(num_workers=4):
        yield


def test_the_number_of_threads_may_come_from_the_environment(monkeypatch):
    monkeypatch.delitem(sys.modules, "dask.config")
    monkeypatch.delenv("DASK_NUM_WORKERS", raising=False)
    for given, expected in {"": cores(), "0": cores(), "7": 7}.items():
        monkeypatch.setenv("DASK_NUM_WORKERS", given)
        assert cores() == expected
    for given in ("many", "-1", "1.5"):
        monkeypatch.setenv("DASK_NUM_WORKERS", given)
        with pytest.raises(OptionError, match="DASK_NUM_WORKERS"):
            cores()


@dataclass(frozen=True)
class OneTotal(Total):
    in_order = True


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
def test_a_large_total_takes_the_batches_one_after_another(scheduler):
    outcome = reduce(Together((OneTotal(),)), Parts.of(4, count=1), Execution.of(scheduler=scheduler))
    assert outcome.state[0][1] == "(((( 0.0;) 1.0;) 2.0;) 3.0;)"
    assert outcome.run.rows_read == 40


def test_rows_are_merged_in_order_as_a_binary_tree():
    outcome = reduce(Total(), Parts.of(7, count=1), Execution())
    assert outcome.state[1] == "(((0.0; 1.0;) (2.0; 3.0;)) ((4.0; 5.0;) 6.0;))"
    assert outcome.run == Run(rows_read=70, partitions_read=7)
    assert outcome.run + Run(1, 2, 3) == Run(71, 9, 3)


@pytest.mark.parametrize("state_bytes", [0, 3_000_000])
@pytest.mark.parametrize("number", [0, 1, 2, 3, 11, 64, 333])
def test_same_bits_on_one_thread_many_threads_and_from_a_stream(number, state_bytes):
    sizes = np.random.default_rng(number).lognormal(14, 2, number)
    parts = [Part(place, size=int(size)) for place, size in enumerate(sizes)]
    total = Total(state_bytes=state_bytes)
    expected = bits(reduce(total, Parts(parts), SYNC))
    assert expected[1].count(";") == 2 * number
    assert bits(reduce(total, Parts(parts), Execution())) == expected
    assert bits(reduce(total, Parts(iter(parts)), Execution())) == expected
    assert bits(reduce(total, Parts(parts), Execution.of(memory="100MB"))) == expected


def test_a_pool_of_processes_serves_every_pass_and_then_ends(tmp_path):
    source = Parts.of(20)
    with dask.config.set(num_workers=2):
        execution = Execution.of(scheduler="processes")
        assert bits(reduce(Total(), source, execution)) == bits(reduce(Total(), source, SYNC))
        pids = reduce(Probe(os.getpid), source, execution).state
        pids |= reduce(Probe(os.getpid), source, execution).state
    assert os.getpid() not in pids
    assert len(pids) <= 2
    del execution
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_together_shares_one_pass(passes):
    both = reduce(Together((Total(), Probe(os.getpid))), Parts.of(5), Execution())
    assert passes() == 1
    assert both.state[0][1] == reduce(Total(), Parts.of(5), SYNC).state[1]
    assert both.state[1] == {os.getpid()}


def test_the_pass_is_a_dask_graph_on_every_core():
    together = threading.Barrier(4, timeout=PATIENCE)
    tasks = []
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        assert reduce(Probe(together.wait), Parts.of(4), Execution()).state == {0, 1, 2, 3}
    assert len(tasks) == 7


def test_memory_limits_the_tasks_at_once():
    source = Parts.of(8, delay=0.002)
    assert len(reduce(Probe(threading.get_ident), source, Execution.of(memory="175MB")).state) == 1
    assert Need(24_000_000).tasks_within(500e6) == 3
    assert Need(24_000_000, 200_000_000, leaves=4).tasks_within(2e9) == 2
    assert [Need(50_000_000, held=400_000_000).readers(threads) for threads in (2, 60)] == [1, 20]
    assert Need(50_000_000, held=80_000_000).readers(60) == 60


def test_a_state_too_large_for_the_memory_is_refused_before_reading(tmp_path):
    source = Parts.of(3, trace=tmp_path / "trace")
    with pytest.raises(OptionError, match=r"needs about 834\.0 MB .* memory is 500\.0 MB; raise it"):
        reduce(Total(state_bytes=200_000_000), source, Execution.of(memory="500MB"))
    assert decoded(tmp_path / "trace") == []


def test_batches_follow_from_the_width():
    assert [batch_rows(width) for width in (1, 21, 201, 5000)] == [262_144, 142_336, 32_768, 8192]


@pytest.mark.parametrize("size", [1000, 10**8])
def test_the_graph_of_100_000_files_stays_small(size):
    tree = divide([(Part(0, size=size),)] * 100_000, tasks=3200)
    assert 1000 <= walk(tree, lambda branch: 1, int.__add__) <= 4000
    assert walk(tree, lambda branch: len(branch.leaves), int.__add__) == 100_000


def test_large_states_absorb_many_small_files_but_not_across_large_ones():
    small = list(leaves_of(Parts.of(100, size=1_000_000).parts, 5_000_000))
    assert [len(leaf) for leaf in small] == [40, 40, 20]
    assert len(list(leaves_of(Parts.of(100, size=6_000_000).parts, 5_000_000))) == 100


def test_a_stream_is_held_a_few_partitions_at_a_time():
    alive, most = weakref.WeakSet(), 0

    def stream():
        nonlocal most
        for number in range(300):
            alive.add(part := Part(number))
            most = max(most, len(alive))
            yield part

    assert reduce(Total(), Parts(stream()), Execution()).run.partitions_read == 300
    assert most <= 12


@pytest.mark.parametrize("wrap", [list, iter])
def test_the_earliest_error_is_reported_and_later_work_stops(tmp_path, wrap):
    failed = threading.Event()
    source = Parts.of(40, count=PATIENCE * 100, delay=0.01, trace=tmp_path / "trace").but(0, count=2)
    source = source.but(1, bad=True, prelude=lambda: failed.wait(PATIENCE)).but(
        3, bad=True, prelude=failed.set
    )
    with pytest.raises(DataError, match=r"^part 1 is bad\.$"):
        reduce(Total(), Parts(wrap(source.parts)), Execution())
    assert failed.is_set()
    assert len(decoded(tmp_path / "trace")) < PATIENCE * 100


def test_an_error_in_the_rows_of_a_stream_precedes_its_own():
    def stream():
        yield Part(0, bad=True, delay=0.05)
        raise DataError("The stream broke.")

    with pytest.raises(DataError, match="part 0 is bad"):
        reduce(Total(), Parts(stream()), Execution())


@dataclass(frozen=True)
class Unmergeable(Total):
    fault: type = ModelError

    def merge(self, left, right):
        raise self.fault(left[1])


@pytest.mark.parametrize("fault", [ModelError, ZeroDivisionError])
def test_a_failed_merge_stops_the_pass(tmp_path, fault):
    with pytest.raises(fault):
        reduce(Unmergeable(fault=fault), Parts.of(100, delay=0.002, trace=tmp_path / "trace"), Execution())
    assert len(decoded(tmp_path / "trace")) < 100


def test_passing_faults_are_retried_without_counting_rows_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_WAITS", (0.001,) * 4)
    source = Parts.of(3, trace=tmp_path / "trace")
    assert bits(reduce(Total(), source.but(1, faults=4), SYNC)) == bits(reduce(Total(), source, SYNC))
    with pytest.raises(DataError, match=r"part 1: the connection was reset\. It was tried 5 times"):
        reduce(Total(), source.but(1, faults=99), SYNC)


def test_blas_has_one_thread_in_concurrent_passes_and_is_restored():
    with single_threaded_blas():
        libraries = len(blas_threads())
    seen = []

    def fit():
        seen.append(reduce(Probe(blas_threads), Parts.of(3), Execution()).state)

    with threadpool_limits(3, "blas"):
        threads = [threading.Thread(target=fit) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert blas_threads() == (3,) * libraries
    assert seen == [{(1,) * libraries}] * 3


def test_blas_is_restored_when_the_first_thread_in_is_not_the_last_out():
    import scipy.linalg  # noqa: F401

    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as other:
        theirs = single_threaded_blas()
        with single_threaded_blas():
            other.submit(theirs.__enter__).result()
        assert set(blas_threads()) == {1}
        other.submit(theirs.__exit__, None, None, None).result()
        assert set(blas_threads()) == {3}


def python(code, **settings):
    script = f"from engine_parts import *; from bigreg.engine import *; import sys\n{code}"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "2"}
    return subprocess.Popen([sys.executable, "-c", script], env=environment, text=True, **settings)


def test_a_small_pass_imports_little_and_holds_a_late_scipy_to_one_thread():
    code = """
def probe():
    import scipy.linalg
    return max(blas_threads())
print(*reduce(Probe(probe), Parts.of(3, size=1000), Execution()).state)
print(*{'dask', 'distributed', 'tqdm', 'pandas'} & sys.modules.keys())"""
    assert python(code, stdout=subprocess.PIPE).communicate()[0].split() == ["1"]


@pytest.mark.parametrize(
    "call",
    [
        "reduce(Total(), source, Execution())",
        "reduce(Total(), source, Execution('processes'))",
        "list(map_rows(Origins(), source, Execution()))",
    ],
)
def test_ctrl_c_stops_a_pass_that_would_take_hours(tmp_path, call):
    trace = tmp_path / "trace"
    code = f"source = Parts.of(8, count=10**6, delay=0.01, trace=Path({str(trace)!r}))\n"
    code += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = python(f"{code}try: {call}\nexcept KeyboardInterrupt: sys.exit(7)", stderr=subprocess.PIPE)
    try:
        wait_until(lambda: len({number for number, index in decoded(trace) if index}) > 1)  # All has begun.
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[1] == ""
        assert process.returncode == 7
    finally:
        process.kill()


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("screen", "wanted", "shown"),
    [
        (Terminal, None, True),
        (Notebook, None, True),
        (io.StringIO, None, False),
        (io.StringIO, True, True),
        (Terminal, False, False),
    ],
)
def test_the_bar_is_shown_to_those_who_watch(monkeypatch, screen, wanted, shown):
    monkeypatch.setattr(progress, "_DELAY", 0)
    monkeypatch.setattr(sys, "stderr", screen())
    reduce(Total(), Parts.of(4), Execution.of(progress=wanted))
    text = sys.stderr.getvalue()
    assert all(part in text for part in ("Reading", "%", "rows/s", " left")) if shown else text == ""


@pytest.mark.parametrize(
    ("memory", "size"), [("2GB", 2 * 10**9), ("1.5 GiB", 3 * 2**29), ("500m", 5 * 10**8), (4e9, 4 * 10**9)]
)
def test_memory_is_a_size(memory, size):
    assert Execution.of(memory=memory).memory == size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memroy": 1}, "did you mean 'memory'"),
        ({"memory": "lots"}, "a size such as '2GB'"),
        ({"memory": -1}, "a size such as"),
        ({"memory": True}, "a size such as"),
        ({"memory": float("nan")}, "a size such as"),
        ({"scheduler": "thread"}, "did you mean 'threads'"),
        ({"scheduler": 4}, "a dask Client"),
        ({"cache": True}, "path of a folder"),
        ({"scratch": "memory://scratch"}, "not a URL"),
        ({"progress": "yes"}, "True, False or None"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        Execution.of(**options)
