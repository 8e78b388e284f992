"""Real clusters on loopback: a LocalCluster, and `dask scheduler` with `dask worker` processes."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import dask.dataframe as dd
import polars as pl
import pytest
from cluster_parts import NO_BIGREG, dask_command, local_client, scheduler_process
from distributed import Client
from engine_parts import (
    PATIENCE,
    Fatal,
    Origins,
    Parts,
    Probe,
    Total,
    bits,
    blas_threads,
    decoded,
    fit_bits,
    traced,
    wait_until,
    write_months,
)

import bigreg
from bigreg.engine import Execution, Run, cluster, map_rows, reduce
from bigreg.engine.budget import batch_rows
from bigreg.engine.retention import KeptSource
from bigreg.errors import BigregError, DataError

SYNC = Execution.of(scheduler="sync")


@pytest.fixture(autouse=True)
def patient_connections(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", PATIENCE)


@pytest.fixture(scope="module")
def client():
    with local_client(2) as client:
        yield client


@pytest.fixture
def execution(client):
    return Execution.of(scheduler=client)


@pytest.mark.parametrize("source", [Parts.of(1), Parts.of(45), Parts.of(9, stored=False), Parts([])])
def test_same_bits_as_one_thread(execution, source):
    expected = bits(reduce(Total(), source, SYNC))
    assert bits(reduce(Total(), source, execution)) == expected
    assert bits(reduce(Total(), Parts(iter(source.parts)), execution)) == expected


def test_large_work_travels_once_a_pass(execution, monkeypatch):
    sizes, packed = [], cluster._packed
    monkeypatch.setattr(
        cluster, "_packed", lambda task: sizes.append(len(payload := packed(task))) or payload
    )
    ballast = os.urandom(300_000)
    assert reduce(Probe(partial(len, ballast)), Parts.of(20), execution).state == {300_000}
    assert len(sizes) > 20
    assert sum(size > 300_000 for size in sizes) == 1


def test_the_active_client_is_used_unless_a_scheduler_is_named(client):
    with Client(client.scheduler.address):
        assert os.getpid() not in reduce(Probe(os.getpid), Parts.of(1, size=10), Execution()).state
        assert reduce(Probe(os.getpid), Parts.of(3), Execution.of(scheduler="threads")).state == {os.getpid()}
    assert reduce(Probe(os.getpid), Parts.of(3), Execution()).state == {os.getpid()}


def test_a_fit_inside_a_task_runs_on_its_worker(client):
    def fit():
        from distributed import get_client

        get_client()
        return reduce(Probe(os.getpid), Parts.of(3), Execution()).state == {os.getpid()}

    assert client.submit(fit).result(timeout=PATIENCE)


def test_one_connection_serves_a_call_and_then_closes(client):
    def clients():
        return client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.clients))

    before = clients()
    execution = Execution.of(scheduler=client.scheduler.address.removeprefix("tcp://"))
    reduce(Total(), Parts.of(3), execution)
    first = clients() - before
    reduce(Total(), Parts.of(3), execution)
    assert len(first) == 1
    assert clients() - before == first
    del execution
    wait_until(lambda: not clients() & first)


def test_workers_are_not_oversubscribed(execution):
    def threads():
        import polars

        return polars.thread_pool_size(), *blas_threads()

    (counts,) = reduce(Probe(threads), Parts.of(4), execution).state
    assert set(counts) == {1}


def test_the_earliest_data_error_comes_back_once_and_work_stops(client, execution, tmp_path, capfd):
    trace = tmp_path / "trace"
    source = Parts.of(8, count=10**6, delay=0.01, trace=trace).but(0, count=20).but(1, bad=True)
    with pytest.raises(DataError, match=r"^part 1 is bad\.$"):
        reduce(Total(), source.but(2, bad=True), execution)
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))
    assert "is bad" not in str(client.get_worker_logs()) + capfd.readouterr().err


def test_passing_faults_are_retried(execution, tmp_path):
    source = Parts.of(4, trace=tmp_path / "trace")
    assert bits(reduce(Total(), source.but(2, faults=1), execution)) == bits(reduce(Total(), source, SYNC))


def test_workers_fill_and_use_the_cache_and_report_progress(client, tmp_path, capsys):
    execution = Execution.of(scheduler=client, cache=tmp_path, progress=True)
    assert reduce(Total(), Parts.of(9), execution).run == Run(180, 9, 0)
    assert "rows/s" in capsys.readouterr().err
    assert reduce(Total(), Parts.of(10), Execution.of(cache=tmp_path)).run == Run(20, 1, 9)
    assert reduce(Total(), Parts.of(10), execution).run == Run(0, 0, 10)


def test_rows_are_mapped_in_order_and_a_huge_partition_in_stretches(execution, tmp_path):
    source = Parts.of(5, count=9)
    assert list(map_rows(Origins(), source, execution)) == list(map_rows(Origins(), source, SYNC))
    results = map_rows(Origins(), Parts.of(1, count=10**6, trace=tmp_path / "trace"), execution)
    assert [next(results) for _ in range(40)] == [f"0.{index}" for index in range(40)]
    results.close()
    assert len(decoded(tmp_path / "trace")) < 100


@pytest.mark.parametrize("ending", ["the call ends", "the caller is lost"])
def test_workers_keep_batches_in_their_own_folders_for_a_while(client, tmp_path, ending):
    def stores(dask_worker):
        from bigreg.engine.retention import _stores

        folders = {file.folder for store in _stores.values() for file in store._files.values()}
        assert folders <= {dask_worker.local_directory}
        return len(folders)

    source = Parts.of(6, trace=tmp_path / "trace")
    with Client(client.scheduler.address, set_as_default=False) as caller:
        execution = Execution.of(scheduler=caller)
        kept = KeptSource(source, ["x"], batch_rows(1), execution)
        results = [bits(reduce(Total(), kept, execution)) for _ in range(5)]
        assert any(client.run(stores).values())
        kept.close() if ending == "the call ends" else caller.close()
        wait_until(lambda: not any(client.run(stores).values()))
    assert len(decoded(tmp_path / "trace")) <= 24  # An idle worker may take another's task.
    assert results == [bits(reduce(Total(), source, SYNC))] * 5


@pytest.mark.parametrize("kind", ["parquet", "csv", "polars", "dask", "large frame", "split"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_fits_and_predictions_have_the_same_bits(client, tmp_path, kind):
    data = write_months(tmp_path / "months", 12, rows=70_000 if kind == "large frame" else 6000)
    frame = pl.read_parquet(data)
    if kind == "csv":
        frame.write_csv(data := tmp_path / "all.csv")
    elif kind == "dask":
        data = dd.from_pandas(frame.to_pandas(), npartitions=5)
    elif kind != "parquet":
        data = bigreg.split(data)[0] if kind == "split" else frame
    formula = "y ~ poly(x, 2) + factor(g)"
    here = bigreg.lm(formula, data, scheduler="sync")
    assert fit_bits(bigreg.lm(formula, data, scheduler=client)) == fit_bits(here)
    assert fit_bits(bigreg.lm(formula, data)) == fit_bits(here)
    assert here.predict(data, scheduler=client).equals(here.predict(data))


def test_the_command_runs_on_a_cluster_and_reports_a_data_error_as_it_does_here(client, tmp_path):
    def fit(formula, *options):
        command = [sys.executable, "-m", "bigreg", "fit", formula, tmp_path, *options]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    write_months(tmp_path, 12)
    for formula, status in [("y ~ x + g", 0), ("y ~ I(x / 0)", 1)]:
        there = fit(formula, "--scheduler", client.scheduler.address)
        assert there == fit(formula)
        assert there[0] == status


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_without_the_files_is_named(client, tmp_path, monkeypatch):
    monkeypatch.chdir(write_months(tmp_path, 1))
    # This path leads somewhere else in each process, as a local path does on each machine.
    with pytest.raises(DataError, match=r"On the worker tcp://127.0.0.1:\d+: .*00.parquet.* same paths"):
        bigreg.lm("y ~ x", "/proc/self/cwd/00.parquet", scheduler=client)


def test_many_files_are_planned_on_the_workers(execution):
    results = execution.workers().map(lambda item: (item, os.getpid()), range(40))
    assert [item for item, _ in results] == list(range(40))
    assert os.getpid() not in {pid for _, pid in results}


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(BigregError, match=f"Cannot reach a dask scheduler at {address}"):
            reduce(Total(), Parts.of(1), Execution.of(scheduler=address))


def test_a_closed_client_is_refused(client):
    with Client(client.scheduler.address, set_as_default=False) as closed:
        execution = Execution.of(scheduler=closed)
        reduce(Total(), Parts.of(1), execution)
    for each in (execution, Execution.of(scheduler=closed)):
        with pytest.raises(BigregError, match="closed"):
            reduce(Total(), Parts.of(1), each)


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    with (
        scheduler_process(tmp_path_factory.mktemp("scheduler")) as (_, address),
        Client(address, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def add_worker(remote, tmp_path):
    with ExitStack() as stack:

        def add(package=None):
            before = set(remote.nthreads())
            arguments = "worker", remote.scheduler.address, "--no-nanny", "--nthreads", "1"
            process = stack.enter_context(
                dask_command(*arguments, folder=tmp_path / "worker", package=package)
            )
            wait_until(lambda: set(remote.nthreads()) - before)
            (process.address,) = set(remote.nthreads()) - before
            return process

        yield add
    wait_until(lambda: not remote.nthreads())


def test_same_bits_when_a_worker_is_killed_and_another_joins(remote, add_worker, tmp_path):
    trace = tmp_path / "trace"
    first = add_worker()
    source, execution = Parts.of(16, count=5, trace=trace), Execution.of(scheduler=remote.scheduler.address)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(reduce, Fatal(victim=first.pid, trace=trace), source, execution)
        first.wait(PATIENCE)
        second = add_worker()
        outcome = running.result(timeout=PATIENCE)
    assert {pid for _, _, pid in traced(trace)} == {first.pid, second.pid}
    assert bits(outcome) == bits(reduce(Total(), Parts.of(16, count=5), SYNC))
    assert outcome.run == Run(800, 16, 0)


@pytest.mark.parametrize(
    ("package", "fault"), [(NO_BIGREG, "cannot import bigreg"), ("__version__ = '0.0.1'", "has bigreg 0.0.1")]
)
def test_an_unfit_worker_is_named_whenever_it_joins(remote, add_worker, caplog, package, fault):
    execution = Execution.of(scheduler=remote)
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(reduce, Total(), Parts.of(4), execution)
        wait_until(lambda: "waiting for workers" in caplog.text)
        worker = add_worker(package)
        late = pool.submit(reduce, Total(), Parts.of(4), execution)
    for attempt in (early, late):
        with pytest.raises(BigregError) as raised:
            attempt.result()
        assert str(raised.value) == (
            f"The worker {worker.address} {fault}; install bigreg {bigreg.__version__} on every worker."
        )


def test_a_lost_scheduler_is_named(tmp_path, monkeypatch):
    def connected(address):
        client = connect(address)
        client._timeout = 0.1  # From now on, this is how long it tries to connect again.
        return client

    connect = cluster._connect
    monkeypatch.setattr(cluster, "_connect", connected)
    with scheduler_process(tmp_path) as (process, address), ThreadPoolExecutor(1) as pool:
        running = pool.submit(reduce, Total(), Parts.of(4), Execution.of(scheduler=address))
        with Client(address, set_as_default=False) as watcher:
            wait_until(
                lambda: watcher.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) >= 7
            )
        process.kill()
        with pytest.raises(BigregError, match=f"scheduler at {address} was lost"):
            running.result(timeout=PATIENCE)
