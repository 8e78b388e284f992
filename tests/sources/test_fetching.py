"""Fetching ahead, from a store on loopback that counts its requests, and from a cold disk."""

import gzip
import os
import resource
import sys
import threading
from collections import Counter
from contextlib import closing, contextmanager
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from benchmarks.slow_store import BUCKET, SlowStore
from cluster_parts import local_client
from engine_parts import PATIENCE

import bigreg
from bigreg.engine import Execution, budget
from bigreg.engine.planning import Plan
from bigreg.engine.reading import Control, read
from bigreg.errors import DataError
from bigreg.sources import open_source, serial_map
from bigreg.sources.delimited.text import Text
from bigreg.sources.files import formats, parquet
from bigreg.storage import ranges, retries
from bigreg.storage.stores import Store

FORMULA = "y ~ x1 + x2 + g"
NUMBERS = ["y", *(f"x{number}" for number in range(1, 8))]


def settle():
    """Wait for requests that nobody else waits for."""
    for thread in threading.enumerate():
        if thread.name.startswith(("bigreg-fetch", "bigreg-plan")):
            thread.join()


class Counting(SlowStore):
    """Once `crowd` is set, requests that `joins` accepts are held until that many are in flight.

    So it must accept none that is rightly sent alone.
    """

    def __init__(self, folder):
        super().__init__(folder, latency=0, rate=float("inf"))
        self.changed = threading.Condition()
        self.reset()

    def reset(self, crowd=0, joins=lambda method, size: method == "GET" and size > 1 << 17):
        settle()
        self.crowd, self.joins, self.hook = crowd, joins, lambda method, start: None
        self.requests, self.waiting, self.most = [], 0, 0

    @contextmanager
    def answering(self, method, name, start, stop):
        with self.changed:
            self.requests.append((method, name, start, stop))
            if self.joins(method, stop - start):
                self.waiting += 1
                self.most = max(self.most, self.waiting)
                self.changed.notify_all()
                if not self.changed.wait_for(lambda: self.most >= self.crowd, PATIENCE):
                    self.crowd = 0
                self.waiting -= 1
        yield self.hook(method, start)

    def sent(self):
        return sum(stop - start for method, _, start, stop in self.requests if method == "GET")

    def scan(self, name, scheme="s3"):
        if scheme == "http":
            return bigreg.scan(f"{self.endpoint}/{BUCKET}/{name}")
        options = {"key": "dummy", "secret": "dummy", "region": "us-east-1", "endpoint_url": self.endpoint}
        options |= {"connect_timeout": PATIENCE, "request_timeout": 2 * PATIENCE}
        names = [name] if isinstance(name, str) else name
        return bigreg.scan([f"s3://{BUCKET}/{name}" for name in names], storage_options=options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("store"), np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(300_000, 8)), NUMBERS).with_columns(
        g=pl.Series(["a", "b", "c"]).gather(rng.integers(3, size=300_000))
    )
    for name, rows in (("groups", 30_000), ("small groups", 500), ("one group", len(frame))):
        pq.write_table(frame.to_arrow(), folder / name, rows, use_dictionary=["g"])
    frame.write_csv(folder / "text", float_precision=4)
    (folder / "packed").write_bytes(gzip.compress((folder / "text").read_bytes(), 0))
    frame.write_ipc_stream(folder / "stream")
    (folder / "many").mkdir()
    for number in range(40):
        frame.slice(100 * number, 100).write_parquet(folder / "many" / f"{number}.parquet")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with pytest.MonkeyPatch.context() as patch, Counting(folder) as server:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def store(server):
    server.reset()
    return server


def bits(data, formula=FORMULA, **options):
    return list(bigreg.lm(formula, data, **options).coef().values())


@pytest.mark.parametrize("scheme", ["s3", "http"])
@pytest.mark.parametrize("name", ["groups", "small groups", "one group", "text", "packed", "stream"])
def test_requests_overlap_and_change_no_bit(name, scheme, store, caplog):
    source, expected = store.scan(name, scheme), bits(store.folder / name, "y ~ .")
    caplog.set_level("INFO", "bigreg.engine")
    store.reset(4, lambda method, size: method == "GET" and size > 1 << 17 and "pass over" in caplog.text)
    assert bits(source, "y ~ .", scheduler="sync") == expected
    assert store.most >= 4
    assert len(store.requests) < 50


@pytest.mark.parametrize("name", ["groups", "one group"])
def test_only_the_columns_that_are_read_are_fetched(name, store):
    bits(store.scan(name), "y ~ 1")
    assert store.sent() < (store.folder / name).stat().st_size / 6


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_many_files_are_opened_together_on_one_core(method, store):
    store.scan("many").schema(["y"])
    sampled = {name for _, name, *_ in store.requests}  # These are opened before the others.
    store.reset(30, lambda asked, size: asked == method and store.requests[-1][1] not in sampled)
    assert bits(store.scan("many"), scheduler="sync") == bits(store.folder / "many")
    assert store.most >= 30


def test_a_list_of_urls_is_looked_up_together(store):
    store.reset(40, lambda method, size: method == "HEAD")
    source = store.scan([f"many/{number}.parquet" for number in range(40)])
    assert store.most >= 40
    assert source.files() == tuple(f"s3://{BUCKET}/many/{number}.parquet" for number in range(40))


def test_the_files_are_checked_together_at_the_end(store):
    class Work:
        columns, width, state_bytes, stretch, by_file, in_order, label = ["y"], 1, 0, 1, False, False, ""

    plan = Plan.of(Work, store.scan("many"), Execution.of(scheduler="sync"))
    store.reset(40, lambda method, size: True)
    plan.check_unchanged()
    assert store.most >= 40


def test_workers_fetch_ahead_too(store):
    with local_client(1) as client:
        store.reset(crowd=3)
        found = bits(store.scan("one group"), scheduler=client)
    assert found == bits(store.folder / "one group") and store.most >= 3


@pytest.mark.parametrize("name", ["groups", "one group"])
def test_fetching_keeps_to_its_window(name, store, monkeypatch):
    monkeypatch.setattr(ranges, "_LONGEST", 1 << 18)
    monkeypatch.setattr(parquet, "_SHORT_GROUP", 4 << 20)
    partitions = store.scan(name).partitions(NUMBERS, serial_map)
    control, size = Control(1, fetching=(3 << 20, True)), (store.folder / name).stat().st_size
    store.reset()
    done = 0
    with control.fetcher.expecting(partition.order() for partition in partitions):
        for partition in partitions:
            for batch in read(partition, 8192, control, 0):
                done += len(batch.table)
                assert store.sent() < size * done / 300_000 + (7 << 20)
    assert done == 300_000 and store.sent() < 1.05 * size


def test_the_window_is_part_of_the_budget():
    for memory in (10**8, 3 * 10**8, 10**9, 10**12):
        assert 0 < budget.fetch_window(memory) < memory / 5


def test_an_abandoned_pass_stops_fetching(store):
    partitions, control = (
        store.scan("groups").partitions(NUMBERS, serial_map),
        Control(1, fetching=(4 << 20, True)),
    )
    store.reset()
    with (
        control.fetcher.expecting(partition.order() for partition in partitions),
        closing(read(partitions[0], 8192, control, 0)) as batches,
    ):
        next(batches)
    settle()
    assert store.sent() < 0.8 * (store.folder / "groups").stat().st_size


@pytest.mark.parametrize("options", [{"scheduler": "sync"}, {"memory": "100MB"}])
@pytest.mark.parametrize("name", ["text", "packed"])
def test_csv_keeps_to_one_thread_if_it_is_told_to(name, options, folder, monkeypatch):
    path, threads, blocks = folder / name, set(), Text.blocks

    def noted(*arguments):
        for block in blocks(*arguments):
            threads.add(threading.current_thread())
            yield block

    monkeypatch.setattr(Text, "blocks", noted)
    rows = bigreg.lm("y ~ x1", path, **options).predict(path, keep="x7", **options)
    assert len(rows) == 300_000 and threads == {threading.current_thread()}


def test_kept_columns_of_remote_csv_are_those_of_a_local_file(store):
    fit = bigreg.lm(FORMULA, store.folder / "groups")
    assert fit.predict(store.scan("text"), keep="x7").equals(fit.predict(store.folder / "text", keep="x7"))


def test_what_is_cached_is_not_fetched(store, tmp_path):
    first = bits(store.scan("groups"), cache=tmp_path)
    store.reset()
    assert bits(store.scan("groups"), cache=tmp_path) == first
    assert store.sent() < 1 << 18


def test_the_later_passes_of_a_fit_fetch_nothing(store, monkeypatch):
    ends, check_unchanged = [], Plan.check_unchanged

    def noted(plan):
        settle()
        ends.append(len(store.requests))
        check_unchanged(plan)

    monkeypatch.setattr(Plan, "check_unchanged", noted)
    bigreg.glm("I(y > 0) ~ .", store.scan("groups"), family="binomial")
    assert len(ends) > 1 and {method for method, *_ in store.requests[ends[0] :]} == {"HEAD"}


def test_each_request_is_retried_by_itself(store, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_WAITS", (0.001,) * 4)
    partitions, tries = store.scan("groups", "http").partitions(NUMBERS, serial_map), Counter()

    def fail_twice(method, start):
        tries[method, start] += 1
        return 503 if method == "GET" and start and tries[method, start] % 3 else None

    store.hook = fail_twice
    assert (
        sum(len(batch.table) for part in partitions for batch in read(part, 8192, Control(1), 0)) == 300_000
    )
    store.hook = lambda method, start: 503 if method == "GET" and start > 5 << 20 else None
    with pytest.raises(DataError, match="tried 5 times"):
        [list(read(part, 8192, Control(1), 0)) for part in partitions]


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_file_that_changes_between_requests_is_refused_and_not_cached(scheme, store, tmp_path):
    path = store.folder / "one group"

    def touch(method, start):
        if 1 << 20 < start < 10 << 20:
            os.utime(path, (later, later))

    for cache in (None, tmp_path):
        store.reset()
        store.hook, later = touch, path.stat().st_mtime + 2
        with pytest.raises(DataError, match="changed while"):
            bits(store.scan("one group", scheme), cache=cache)
    assert not list(tmp_path.iterdir())


def test_a_damaged_footer_is_an_error_and_no_crash(store):
    sound, rng = (store.folder / "one group").read_bytes(), np.random.default_rng(1)
    footer, refused = int.from_bytes(sound[-8:-4], "little"), 0
    (path := store.folder / "damaged").write_bytes(sound)
    file = open_source(path).members[0]
    options = open_source(path).options
    for place in range(len(sound) - 8 - footer, len(sound) - 8):
        with path.open("r+b", buffering=0) as stream:
            stream.seek(place)
            stream.write(bytes([sound[place] ^ 1 << rng.integers(8)]))
            try:
                with formats.open_reader(file, options) as reader:
                    refused += not reader.ranges(formats.Piece(0), reader.names)
            except DataError:
                pass
            stream.seek(place)
            stream.write(sound[place : place + 1])
    assert refused


@pytest.mark.parametrize("seed", range(20))
def test_requests_cover_what_is_read_once(seed):
    rng = np.random.default_rng(seed)
    bounds = np.cumsum(rng.lognormal(12, 2.5, 61).astype(int) + 1).tolist()
    chunks = list(pairwise(bounds))
    groups = [
        [chunk for chunk in chunks[first : first + 6] if rng.random() < 0.6] for first in range(0, 60, 6)
    ]
    requests = sorted(ranges.requests_for(groups))
    assert all(one.stop <= other.start for one, other in pairwise(requests))
    for request in requests:
        inside = (
            min(stop, request.stop) - max(start, request.start) for group in groups for start, stop in group
        )
        assert request.wanted == sum(size for size in inside if size > 0)
    assert sum(r.wanted for r in requests) == sum(stop - start for group in groups for start, stop in group)


@pytest.mark.parametrize("name", ["groups", "one group", "text"])
def test_a_cold_file_is_fetched_ahead_and_a_warm_one_is_not(name, folder, monkeypatch):
    settle()
    source, fetched, fetch = open_source(folder / name), [], Store.fetch

    def rows(is_cold):
        monkeypatch.setattr(Store, "is_slow", lambda *_: is_cold)
        parts = source.partitions(NUMBERS, serial_map)
        return pa.Table.from_batches(batch.table for part in parts for batch in part.batches(8192))

    def noted(*arguments):
        fetched.append(threading.current_thread().name)
        return fetch(*arguments)

    monkeypatch.setattr(Store, "fetch", noted)
    warm = rows(is_cold=False)
    assert not fetched
    assert rows(is_cold=True).equals(warm)
    settle()
    assert set(fetched) == {"bigreg-fetch"}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells what is in the page cache.")
def test_a_file_is_slow_until_it_is_in_the_page_cache(tmp_path, monkeypatch):
    """The page cache is a model, since no test can tell the system what to keep and what to evict."""
    size, cached, usage = 1 << 30, set(), SimpleNamespace(ru_inblock=7)
    (path := tmp_path / "file").touch()

    def read_page(descriptor, count, place):
        usage.ru_inblock += 8 * (place >> 12 not in cached)
        cached.add(place >> 12)

    monkeypatch.setattr(os, "pread", read_page)
    monkeypatch.setattr(resource, "getrusage", lambda who: usage)
    assert Store().is_slow(str(path), size)
    cached.update(range(size >> 12))
    assert not Store().is_slow(str(path), size)
