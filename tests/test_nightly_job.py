"""A job that keeps everything in a bucket: an S3 server, a dask scheduler and two workers, on loopback."""

import io
import json
import threading
from contextlib import ExitStack

import boto3
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from cluster_parts import dask_command, scheduler_process
from distributed import Client
from engine_parts import PATIENCE, wait_until
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import bigreg
from bigreg.cli import bigreg as commands
from bigreg.errors import BigregError, ModelError, OptionError

FORMULA = "y ~ poly(x, 2) + g"
SECRET = "dummy-secret-word"


@pytest.fixture(scope="module")
def watchers():
    """Functions that see each request before the server does, and may answer it with a status."""
    return []


@pytest.fixture(scope="module")
def s3(watchers):
    backend, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def application(request, respond):
        with lock:  # moto's buckets are not safe from threads.
            for watch in watchers:
                if status := watch(request["REQUEST_METHOD"], request["PATH_INFO"], request["QUERY_STRING"]):
                    respond(status, [])
                    return []
            return backend(request, respond)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_ENDPOINT_URL_S3", endpoint := f"http://127.0.0.1:{server.port}")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield boto3.resource("s3", endpoint_url=endpoint, region_name="us-east-1")
    server.shutdown()


@pytest.fixture
def bucket(s3, watchers):
    made = s3.create_bucket(Bucket="night")
    yield made
    watchers.clear()
    made.objects.delete()


def day(number, shift=0.0):
    random, rows = np.random.default_rng(number), 2000
    x, g = random.normal(shift, size=rows), random.choice([*"abc"], rows)
    y = x + (g == "b") + random.normal(size=rows)
    return pl.DataFrame({"id": np.arange(rows) + number * rows, "y": y, "x": x, "g": g})


def arrive(bucket, folder, days, shift=0.0):
    for number in days:
        day(number, shift).write_parquet(file := io.BytesIO())
        bucket.put_object(Key=f"{folder}/{number}.parquet", Body=file.getvalue())


def contents(bucket, prefix=""):
    found = bucket.objects.filter(Prefix=prefix)
    return {each.key: each.get()["Body"].read() for each in found if not each.key.endswith("/")}


def test_a_whole_night(bucket, watchers, tmp_path, monkeypatch):
    monkeypatch.setattr("bigreg.engine.cluster.CONNECT_SECONDS", PATIENCE)
    with ExitStack() as stack:
        _, address = stack.enter_context(scheduler_process(tmp_path))
        arguments = "worker", address, "--no-nanny", "--nthreads", "1"
        workers = [stack.enter_context(dask_command(*arguments, folder=tmp_path / name)) for name in "ab"]

        def run(*arguments, there=True, status=0):
            options = ["--format", "json", *(["--scheduler", address] * there)]
            done = CliRunner().invoke(commands, [*arguments, *options], catch_exceptions=False)
            assert done.exit_code == status, done.stderr
            return json.loads(done.stdout)

        yesterday, today = "s3://night/models/1.bigreg", "s3://night/models/2.bigreg"
        fit = "fit", FORMULA, "s3://night/rows/", "--cache", "s3://night/cache"
        arrive(bucket, "rows", range(3))
        arrive(bucket, "new", range(10, 18))
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=PATIENCE)
        run(*fit, "-o", yesterday)

        arrive(bucket, "rows", [3])
        report = run(*fit, "--basis", yesterday, "-o", today)["run"]
        assert (report["partitions_read"], report["partitions_reused"]) == (1, 3)
        here = bigreg.lm(FORMULA, "s3://night/rows/", basis=bigreg.load(yesterday), scheduler="sync")
        assert dict(bigreg.load(today).coef()) == dict(here.coef())

        assert not run("drift", today, "s3://night/new/", "--fail")["drifted"]
        arrive(bucket, "odd", [20], shift=1.0)
        odd = run("drift", today, "s3://night/odd/", "--fail", status=3)
        assert [row["column"] for row in odd["rows"] if row["drifted"]] == ["y", "x"]
        for model in (yesterday, today):
            errors = run("accuracy", model, "s3://night/new/")["rows"][0]
            assert errors["rmse"] == pytest.approx(1, abs=0.02)
        sizes = run("compare", yesterday, today, there=False)["statistics"]
        assert [each["nobs"] for each in sizes.values()] == [6000, 8000]

        uploads = []

        def kill_a_worker(method, path, query):
            if method == "POST" and "/scored/.rows." in path and "uploadId" in query:
                uploads.append(path)
                if len(uploads) == 3:
                    workers[0].kill()

        watchers.append(kill_a_worker)
        score = "predict", today, "s3://night/new/", "--keep", "id", "-o", "s3://night/scored/"
        assert run(*score)["scoring"]["scored"] == 16_000
        assert workers[0].wait(PATIENCE)
        wait_until(lambda: len(client.nthreads()) == 1)
        scored = contents(bucket, "scored/")
        assert list(scored) == ["scored/_SUCCESS", *(f"scored/rows-00000{n}.parquet" for n in range(8))]
        rows = pl.concat(pl.read_parquet(part) for part in scored.values() if part)
        assert rows.equals(here.predict("s3://night/new/", keep="id", scheduler="sync"))

        run(*score, there=False)
        assert contents(bucket, "scored/") == scored


def test_what_is_in_a_bucket_is_not_lost(bucket):
    arrive(bucket, "rows", range(2))
    arrive(bucket, "new", range(2))
    model = bigreg.lm(FORMULA, "s3://night/rows/")
    model.save("s3://night/model.csv")
    before = contents(bucket)
    for out, message in [
        ("s3a://night/rows/0.parquet", "part of the data"),
        ("s3://night/rows/", "part of the data"),
        ("s3://night/new/0.parquet", "holds data"),
        ("s3://night/new/", "holds 0.parquet"),
        ("s3://night/model.csv", "is a model"),
    ]:
        with pytest.raises(OptionError, match=message):
            model.predict(day(5), out=out)
    with pytest.raises(OptionError, match="not a model"):
        model.save("s3://night/new/0.parquet")
    with pytest.raises(ModelError, match="no such file"):
        bigreg.load("s3://night/none.bigreg")
    assert contents(bucket) == before


def test_a_refused_upload_leaves_the_old_file_and_shows_no_secret(bucket, watchers, caplog):
    arrive(bucket, "rows", [0])
    root = f"s3://dummy:{SECRET}@night"
    model = bigreg.lm(FORMULA, f"{root}/rows/", cache=f"{root}/cache")
    model.save(f"{root}/m.bigreg")
    before = contents(bucket)
    assert not any(SECRET.encode() in content for content in before.values())

    watchers.append(lambda method, path, query: "403 Forbidden" if method == "PUT" else None)
    other = bigreg.lm("y ~ x", f"{root}/rows/", cache=f"{root}/cache")
    with pytest.raises(BigregError, match=r"Cannot write s3://night/m\.bigreg") as raised:
        other.save(f"{root}/m.bigreg")
    assert "cannot write to the cache" in caplog.text and SECRET not in f"{raised.value}{caplog.text}"
    assert contents(bucket) == before


@pytest.mark.parametrize("root", ["s3://night", "memory://night"])
def test_every_kind_of_output_in_a_store(bucket, root, tmp_path):
    day(0).write_parquet(data := tmp_path / "rows.parquet")
    for reused in (0, 1):
        model = bigreg.lm("y ~ x", data, cache=f"{root}/cache/")
        assert model.run["partitions_reused"] == reused
        model.save(f"{root}/m.bigreg")
        for out in ("one.parquet", "one.csv.gz", "parts/"):
            bigreg.load(f"{root}/m.bigreg").predict(data, keep="y", out=f"{root}/{out}")
            assert bigreg.lm("y ~ fitted", f"{root}/{out}").coef()["fitted"] == pytest.approx(1)
    assert bigreg.prune_cache(f"{root}/cache", older_than="1d").entries == 0
    assert bigreg.prune_cache(f"{root}/cache", max_size=1).entries == 1
    assert bigreg.lm("y ~ x", data, cache=f"{root}/cache").run["partitions_reused"] == 0
