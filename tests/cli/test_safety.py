"""No output replaces an input, no message holds a secret, and a failing stream is no traceback."""

import os
import re
import subprocess
import sys
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import bigreg
from bigreg.cli import bigreg as command

ROWS = pl.DataFrame({"y": [1.0, 3, 2, 5, 4, 7], "x": [1.0, 2, 3, 4, 5, 6], "g": ["Łódź", "東京"] * 3})
URLS = [
    "http://me:hunter2@HOST/a.csv",
    f"simplecache::http://HOST/{'long/' * 20}a b.csv?X-Amz-Signature=hunter2",
    f"s3://id:/hunter2{'x' * 60}@bucket/a.csv",
]


class Refusing(BaseHTTPRequestHandler):
    def refuse(self):
        self.send_error(403)

    def log_message(self, *_):
        pass

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = refuse


@pytest.fixture(scope="module", params=URLS, ids=["http", "chain", "s3"])
def url(request):
    """A URL with a secret, of a server on loopback that refuses everything."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_ENDPOINT_URL_S3", f"http://{host}")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield request.param.replace("HOST", host)
        server.shutdown()


@pytest.fixture(autouse=True)
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("old.parquet", "0.parquet", "1.parquet"):
        ROWS.write_parquet(name)
    fit = bigreg.lm("y ~ x + g", "old.parquet")
    fit.save("m.bigreg")
    return fit


def run(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("matches", [["0.parquet", "1.parquet"], ["0.parquet"]])
@pytest.mark.parametrize(
    "start",
    [
        *(f"{name} y~x" for name in ("fit", "cv")),
        *(f"{name} m.bigreg" for name in ("extend", "step", "prune", "subsets", "merge")),
        *(f"{name} m.bigreg" for name in ("predict", "augment", "report", "plot")),
    ],
)
def test_a_glob_after_the_output_flag_loses_nothing(start, matches):
    before = contents()
    assert run(*start.split(), "-o", *matches).exit_code == 2
    assert contents() == before


def test_a_merger_replaces_only_an_input_or_an_earlier_merger():
    names = [f"{name}.bigreg" for name in "abc"]
    for name, data in zip(names, ("0.parquet", "1.parquet", "old.parquet"), strict=True):
        ROWS.with_columns(pl.col("y") + ord(name[0])).write_parquet(data)
        bigreg.lm("y ~ x", data).save(name)
    bigreg.lm("y ~ x", ROWS).extend(ROWS).save("frames.bigreg")
    assert run("merge", *names[:2], "-o", "ab.bigreg").exit_code == 0
    before = contents()
    for matches in (names, ["ab.bigreg", "c.bigreg"], ["frames.bigreg", *names]):
        assert "would be lost" in run("merge", "-o", *matches).stderr
    assert contents() == before
    for inputs, out in ((names[1:], "ab.bigreg"), (names, "a.bigreg")):
        assert run("merge", *inputs, "-o", out).exit_code == 0
        assert bigreg.load(out).nobs == 6 * len(inputs)


@pytest.mark.parametrize("call", ["step", "prune", "subsets", "extend"])
def test_a_glob_of_two_models_loses_neither(call):
    bigreg.lm("y ~ x", "old.parquet").save("a.bigreg")
    ROWS.with_columns(pl.col("y") + 1).write_parquet("0.parquet")
    before, data = contents(), ["0.parquet"] * (call == "extend")
    assert "would be lost" in run(call, "-o", "a.bigreg", "m.bigreg", *data).stderr
    assert contents() == before
    assert run(call, "m.bigreg", *data, "-o", "a.bigreg").exit_code == 0
    if call != "subsets":
        assert run(call, "-o", "a.bigreg", "m.bigreg", *data).exit_code == 0


def test_a_model_replaces_only_a_model(fit):
    before = contents()
    for model in (fit, bigreg.lm_by("y ~ x", ROWS, "g")):
        with pytest.raises(bigreg.OptionError, match="parquet is not a model"):
            model.save("0.parquet")
    assert contents() == before
    Path("empty").touch()
    Path("damaged.bigreg").write_bytes(b"PK")
    for name in ("empty", "empty", "damaged.bigreg"):
        fit.save(name)
        assert bigreg.load(name).coef() == fit.coef()


@pytest.mark.parametrize("name, verb", [("m.csv", "predict"), ("m.png", "plot"), ("m", "report")])
def test_nothing_else_replaces_a_model(name, verb, fit):
    fit.save(name)
    assert "is a model" in run(verb, name, "-o", name).stderr
    assert bigreg.load(name).coef() == fit.coef()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_under_any_name(link, fit):
    for name, write in {
        "rows.parquet": lambda out: fit.predict("0.parquet", out=out),
        "plot.png": lambda out: fit.plot(out=out, data="0.parquet"),
        "page.html": lambda out: fit.report(out, data="0.parquet"),
    }.items():
        link("0.parquet", name)
        with pytest.raises(bigreg.OptionError, match="is part of the data"):
            write(name)


def test_rows_replace_an_earlier_result_but_not_the_file_behind_a_frame(fit):
    for write in (fit.predict, fit.augment, fit.predict):
        write(keep=["x", "g"], out="rows.csv")
    assert pl.read_csv("rows.csv").columns == ["x", "g", "fitted"]
    with pytest.raises(bigreg.OptionError, match="holds data"):
        fit.predict(pl.scan_parquet("0.parquet"), out="0.parquet")


def test_a_partial_file_of_a_killed_writer_goes_at_a_later_write(fit):
    abandoned, live = (Path(f".m.bigreg.{digit * 12}.tmp") for digit in "ab")
    abandoned.touch()
    live.touch()
    os.utime(abandoned, (time.time() - 2 * 86400,) * 2)
    fit.save("m.bigreg")
    assert list(Path().glob(".*")) == [live]


@pytest.mark.parametrize(
    "call",
    [
        *("summary URL", "fit URL y~x", "cv URL 0.parquet", "URL", "effects m.bigreg URL", "cache prune URL"),
        *(f"fit y~x 0.parquet {flag} URL" for flag in ("-o", "--basis", "--format", "--memory", "--subset")),
        *(f"{name} m.bigreg -o URL" for name in ("predict", "report", "plot")),
    ],
)
def test_a_misplaced_url_keeps_its_secret(call, url):
    result = run(*(url if word == "URL" else word for word in call.split()))
    assert result.exit_code and "hunter2" not in result.output


def test_a_traceback_holds_no_secret(url, fit):
    for call in (bigreg.load, fit.save, fit.report, bigreg.prune_cache, lambda url: bigreg.lm(url, ROWS)):
        for given in (url, Path(url)):
            with pytest.raises(bigreg.BigregError) as raised:
                call(given)
            assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("words", [["token=hunter2=="], ["hunter2/+=="], ["key=a", "secret=hunter2"]])
def test_a_storage_option_keeps_its_secret(words):
    result = run("inspect", "memory://absent.csv", "--storage-option", *words)
    assert result.exit_code and "hunter2" not in result.output


def test_file_names_cannot_steer_a_terminal(caplog):
    name = "\x1b[2J\nforged"
    os.mkdir("data")
    ROWS.write_csv("data/a.csv")
    ROWS.write_csv(f"data/.{name}.csv")
    bigreg.lm("y ~ x", "data")
    assert r"\x1b[2J\nforged" in caplog.text
    with pytest.raises(bigreg.DataError, match=r"\\x1b\[2J"):
        bigreg.lm("y ~ x", f"{name}.csv")


def test_every_logger_is_a_safe_one():
    modules = Path(bigreg.__file__).parent.rglob("*.py")
    plain = [
        path.name for path in modules if re.search(r'getLogger\((?!"bigreg"\))', path.read_text("utf-8"))
    ]
    assert plain == ["sanitize.py"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8_is_not_called_damage():
    os.rename("0.parquet", b"caf\xe9.parquet")
    assert "its name is not UTF-8" in run("fit", "y ~ x", "caf*").stderr


def test_a_shell_need_not_expand_globs():
    for name in "01":
        bigreg.lm("y ~ x", ROWS.with_columns(pl.col("y") + int(name))).save(f"part-{name}.bigreg")
    assert "on 10 degrees of freedom" in run("merge", "part-*.bigreg").output


def shell(line, **environment):
    arguments = ["sh", "-c", f'"$0" -m bigreg {line}', sys.executable]
    return subprocess.run(arguments, capture_output=True, env=os.environ | environment)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
@pytest.mark.parametrize("line", ["--help >/dev/full", "--help >&-", "predict m.bigreg >/dev/full"])
def test_a_failing_standard_output_is_one_sentence(line):
    done = shell(line)
    assert done.returncode == 1
    assert done.stderr.startswith(b"Error: Cannot write to standard output") and done.stderr.count(b"\n") == 1


def test_an_encoding_that_lacks_a_letter():
    assert rb"g\u6771\u4eac" in shell("summary m.bigreg", PYTHONIOENCODING="cp1252").stdout
    assert "g東京" in shell("summary m.bigreg --format csv", PYTHONIOENCODING="cp1252").stdout.decode()
