"""Object stores, on S3 and web servers on loopback, and on fsspec's store in memory."""

import gzip
import io
import logging
import re
import socket
import threading
import traceback
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import fsspec
import polars as pl
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from moto.server import ThreadedMotoServer
from sources.support import partitions, read
from stored_values import encoded, encoded_and_decoded

import bigreg
from bigreg import inspect
from bigreg.engine import reading
from bigreg.errors import BigregError, DataError
from bigreg.sanitize import public_url
from bigreg.sources import TransientError, open_source, scan
from bigreg.storage import retries

KEY, SECRET = "dummy-key-id", "dummy/secret+word"


@pytest.fixture(scope="module", autouse=True)
def dummy_environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield


@pytest.fixture(scope="module")
def bucket(dummy_environment):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    made = boto3.resource("s3", endpoint_url=endpoint, region_name="us-east-1").create_bucket(Bucket="trips")
    parquet = io.BytesIO()
    pl.DataFrame({"x": [1.0, 2.0]}).write_parquet(parquet)
    made.put_object(Key="data/k=a/0.parquet", Body=parquet.getvalue())
    made.put_object(Key="data/k=b/0.csv", Body=b"x\n3\n")
    made.put_object(Key="data/k=c/0.csv.gz", Body=gzip.compress(b"x\n4\n"))
    made.put_object(Key="data/_SUCCESS", Body=b"")
    yield made
    server.stop()


@pytest.fixture
def options(bucket):
    return {
        "key": KEY,
        "secret": SECRET,
        "client_kwargs": {"endpoint_url": bucket.meta.client.meta.endpoint_url},
    }


@pytest.mark.parametrize(
    "url, expected",
    [
        ("s3://trips/data/", {"x": [1, 2, 3, 4], "k": ["a", "a", "b", "c"]}),
        ("s3://trips/**/*.csv*", {"x": [3, 4], "k": ["b", "c"]}),
        ("s3://trips/data/k=?/*.parquet", {"x": [1, 2], "k": ["a", "a"]}),
        ("s3://trips/data/k=b/0.csv", {"x": [3]}),
    ],
)
def test_folders_globs_and_files(url, expected, options):
    assert read(scan(url, storage_options=options)) == expected


def test_tables_with_a_log(bucket, options, tmp_path):
    for values in ([1, 2], [3, 4]):
        write_deltalake(
            tmp_path, pa.table({"x": values, "k": ["a", "b"]}), mode="overwrite", partition_by="k"
        )
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        bucket.upload_file(path, f"lake/delta/{path.relative_to(tmp_path).as_posix()}")
    for name, values in [("delta", [3, 4]), ("delta/k=b/", [4]), ("delta/*/*.parquet", [3, 4])]:
        assert read(scan(f"s3://trips/lake/{name}", storage_options=options))["x"] == values
    for name in ("metadata/v1.metadata.json", "data/0.parquet"):
        bucket.put_object(Key=f"lake/iceberg/{name}", Body=b"{}")
    for name in ("", "data", "data/0.parquet"):
        with pytest.raises(DataError, match="Iceberg"):
            scan(f"s3://trips/lake/iceberg/{name}", storage_options=options)


def test_a_moved_object_is_not_fitted_again(bucket, options):
    for folder in ("inbox", "archive"):
        bucket.put_object(Key=f"{folder}/a.txt", Body=b"x,y\n1,2\n2,1\n3,5\n")
    fit = bigreg.lm("y ~ x", scan("s3://trips/inbox", storage_options=options))
    with pytest.raises(DataError, match="counted twice"):
        fit.extend(scan("s3://trips/archive", storage_options=options))


@pytest.mark.parametrize("more", [{"anon": "false"}, {"client_kwargs": None}, {"request_timeout": "30"}])
def test_options_may_be_text_or_none(more, options):
    given = options | options["client_kwargs"] | more
    assert read(scan("s3://trips/data/k=b/0.csv", storage_options=given)) == {"x": [3]}


def test_a_replaced_object_is_noticed(bucket, options):
    bucket.put_object(Key="changing.txt", Body=b"x\n1\n")
    (before,) = partitions(scan("s3://trips/changing.txt", storage_options=options))
    bucket.put_object(Key="changing.txt", Body=b"x\n2\n")
    assert partitions(scan("s3://trips/changing.txt", storage_options=options))[0].key != before.key
    with pytest.raises(DataError, match="changed while"):
        list(before.batches(8192))


@pytest.mark.parametrize("in_url", [False, True])
def test_credentials_appear_nowhere(in_url, options, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "bigreg")
    prefix = f"s3://{KEY}:{SECRET}@" if in_url else "s3://"
    given = options["client_kwargs"] if in_url else options
    source = scan(f"{prefix}trips/data", storage_options=given)
    shown = [source, source.name, source.describe(), source.files(), inspect(source), partitions(source)]
    shown.append(encoded(source.describe())[0])
    for url, extra in (("trips/none", {}), ("nowhere/a.csv", {}), ("trips/data", {"pasword": SECRET})):
        with pytest.raises(BigregError) as raised:
            read(scan(prefix + url, storage_options=given | extra))
        shown.append(traceback.format_exception(raised.value))
    assert KEY not in repr(shown) + caplog.text
    assert "secret+word" not in repr(shown) + caplog.text
    # The endpoint was saved, and the credentials now come from the environment.
    assert read(open_source(encoded_and_decoded(source.describe()))) == read(source)


def test_a_server_that_is_down_invites_a_retry():
    from pyarrow.fs import AwsStandardS3RetryStrategy

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        given = {"key": KEY, "secret": SECRET, "retry_strategy": AwsStandardS3RetryStrategy(1)}
        with pytest.raises(TransientError, match="s3://trips/data"):
            scan(
                "s3://trips/data",
                storage_options=given | {"endpoint_url": "http://{}:{}".format(*closed.getsockname())},
            )


@pytest.mark.parametrize(
    "url, shown",
    [
        ("https://me:p@ss@example.test/a.csv?sig=abc", "https://example.test/a.csv"),
        ("https://example.test:8080/a@2.csv", "https://example.test:8080/a@2.csv"),
        ("https://token@example.test/a.csv", "https://example.test/a.csv"),
        ("s3://id:se/cret@bucket/a?.csv", "s3://bucket/a?.csv"),
        ("s3://bucket/a.csv?secret_key=ab/c", "s3://bucket/a.csv"),
        ("simplecache::s3://id:secret@bucket/a.csv", "simplecache::s3://bucket/a.csv"),
        ("s3://id:/secret@bucket/a.csv", "s3://bucket/a.csv"),
        ("s3://id:12/se?c@ret@bucket/a.csv", "s3://bucket/a.csv"),
        ("https://me:/secret@example.test/a.csv", "https://example.test/a.csv"),
        ("https://example.test?for=me@home&sig=abc", "https://example.test"),
        ("HTTPS://example.test/a.csv?abc", "HTTPS://example.test/a.csv"),
        ("https://example.test/a.csv#access_token=abc", "https://example.test/a.csv"),
        ("simplecache::https://example.test/a?X-Amz-Signature=abc", "simplecache::https://example.test/a"),
        ("zip://a.csv::https://me:pw@example.test/a.zip?abc", "zip://a.csv::https://example.test/a.zip"),
        ("abfs://container@account.test/a.csv?sig=abc", "abfs://container@account.test/a.csv"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert public_url(url) == shown


class Site(BaseHTTPRequestHandler):
    """Serves `content` under any name, or `contents` by name, after answering with each status in `failures`.

    Like many servers, it compresses unless it is asked not to.
    """

    def do_GET(self):
        site = self.server
        if site.failures:
            self.send_error(site.failures.pop())
            return
        site.paths.append(self.path)
        if self.path.startswith("/moved"):
            self.send_response(302)
            self.send_header("Location", self.path.replace("/moved", "/data"))
            self.end_headers()
            return
        content = site.contents.get(self.path, site.content)
        if compressed := "gzip" in self.headers.get("Accept-Encoding", ""):
            content = gzip.compress(content)
        asked = site.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = content[int(asked[1]) : int(asked[2]) + 1] if asked else content
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", len(body))
        if compressed:
            self.send_header("Content-Encoding", "gzip")
        if site.version:
            self.send_header(site.version, hash(site.content))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # The client may hang up.
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.content, server.failures, server.ranges, server.version = b"x\n1\n", [], True, "ETag"
        server.contents, server.paths, server.root = {}, [], f"http://127.0.0.1:{server.server_port}"
        server.url = f"{server.root}/data?sig=secret"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
def test_a_web_server_is_read_in_ranges(write, site):
    frame = pl.select(x=pl.int_range(100_000).sqrt())
    write(frame, content := io.BytesIO())
    site.content = content.getvalue()
    assert read(site.url) == frame.to_dict(as_series=False)
    site.ranges = False
    with pytest.raises(DataError, match="/data: its server does not send parts of files"):
        read(site.url)


@pytest.mark.parametrize("version", ["ETag", "Last-Modified", None])
def test_a_file_replaced_on_a_web_server_is_read_again(version, site, tmp_path):
    site.version = version
    for mean, reused in ((2, False), (3, False), (3, bool(version))):
        site.content = f"y\n{mean - 1}\n{mean + 1}\n".encode()
        fit = bigreg.lm("y ~ 1", site.url, cache=tmp_path)
        assert (fit.coef()["(Intercept)"], fit.run["partitions_reused"]) == (pytest.approx(mean), reused)


@pytest.mark.parametrize("status, words", [(404, "no such file"), (403, "credentials"), (503, "try again")])
def test_the_failures_of_a_web_server_are_told_apart(status, words, site):
    site.failures = [status] * 9
    with pytest.raises(DataError, match=words) as raised:
        read(site.url)
    assert "secret" not in str(raised.value)


def test_a_busy_web_server_is_asked_again(site, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_WAITS", (0.001,) * 4)
    (partition,) = partitions(site.url)
    site.failures = [503] * 4
    assert [len(batch.table) for batch in reading.read(partition, 10, reading.Control(1), 0)] == [1]


@pytest.mark.parametrize("chain", ["", "simplecache::"])
@pytest.mark.parametrize("name", ["data", "moved"])
def test_a_signed_url_is_sent_as_it_is_spelt_and_is_not_saved(chain, name, site, tmp_path):
    site.content, query = b"y\n1\n3\n", "?X-Amz-Credential=a%2Fb%3A&X-Amz-Signature=secret%7E%3D&token=secret"
    fit = bigreg.lm("y ~ 1", f"{chain}{site.root}/{name}{query}")
    assert set(site.paths) == {f"/data{query}", f"/{name}{query}"}
    fit.save(tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as saved:
        assert b"secret" not in b"".join(map(saved.read, saved.namelist())) + repr(fit).encode()


def test_a_url_as_typed_is_encoded(site):
    assert read(f"{site.root}/año 100%.csv") == {"x": [1]}
    assert set(site.paths) == {"/a%C3%B1o%20100%25.csv"}


def test_urls_that_differ_in_their_query_are_different_files(site, tmp_path):
    site.contents = {"/data?id=1&sig=a": b"y\n1\n3\n", "/data?id=2&sig=a": b"y\n5\n7\n"}
    one, two = (site.root + path for path in site.contents)
    fits = [bigreg.lm("y ~ 1", data, cache=tmp_path) for data in (one, two, [one, two])]
    fits[0].save(tmp_path / "m")
    loaded = bigreg.load(tmp_path / "m")
    means = [fit.coef()["(Intercept)"] for fit in (*fits, loaded.extend(two))]
    assert means == pytest.approx([2, 6, 4, 4])
    site.content = b"y\n5\n7\n"  # What the address gives without a query.
    for reread in (loaded.augment, lambda: loaded.update(subset="y > 0", cache=tmp_path)):
        with pytest.raises(DataError, match="rows"):
            reread()
    site.failures = [400] * 2
    with pytest.raises(DataError, match="does not keep a URL's query"):
        loaded.augment()
    assert len(loaded.augment(data=one)) == 2


def test_a_url_that_is_signed_anew_is_the_same_file(site, tmp_path):
    site.content = b"y\n1\n3\n"
    first, second = (f"{site.root}/data?id=1&Expires={n}&Signature={n}" for n in (1, 2))
    fit = bigreg.lm("y ~ 1", first, cache=tmp_path)
    assert bigreg.lm("y ~ 1", second, cache=tmp_path).run["partitions_reused"] == 1
    with pytest.raises(DataError, match="twice"):
        fit.extend(second)


def test_other_stores_go_through_fsspec():
    memory = fsspec.filesystem("memory")
    memory.pipe({"/sources/1.csv": b"x\n1\n", "/sources/2.csv": b"x\n2\n"})
    try:
        assert read("memory://sources") == read("memory://sources/*.csv") == {"x": [1, 2]}
    finally:
        memory.rm("/sources", recursive=True)
    with pytest.raises(DataError, match="nonsense://a"):
        open_source("nonsense://a/b.csv")
