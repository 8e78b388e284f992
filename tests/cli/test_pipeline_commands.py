"""What a scheduled job relies on. Where logs, signals or limits matter, the command has a process."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from engine_parts import PATIENCE, wait_until, write_months

import bigreg
from bigreg.cli import bigreg as commands

FORMULA = "y ~ x * g"
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))"
# After 30 batches, it makes a file and waits until its standard input is closed.
HELD = """
import itertools, os, pathlib, signal
from bigreg.engine import progress

# Whoever started the tests may ignore these.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
batches, advance = itertools.count(), progress.Progress.advance

def held(*arguments):
    advance(*arguments)
    if next(batches) >= 30:
        pathlib.Path({!r}).touch()
        os.read(0, 1)

progress.Progress.advance, progress._DELAY = held, 0
"""


def start(arguments, prelude="", stderr=subprocess.PIPE):
    script = f"{prelude}\nfrom bigreg.cli import main\nmain()"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)


def run(*arguments, status=0, prelude=""):
    if prelude or {"-v", "-q"} & set(arguments):
        with start(arguments, prelude) as process:
            output, messages = process.communicate(timeout=PATIENCE)
        ended = process.returncode
    else:
        done = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
        ended, output, messages = done.exit_code, done.stdout, done.stderr
    assert ended == status, messages
    return output, messages


def run_json(*arguments, **options):
    output, messages = run(*arguments, "--format", "json", **options)
    return json.loads(output, parse_constant=pytest.fail), messages


def check_estimates(document, model):
    found = {row["term"]: row["estimate"] for row in document["coefficients"]}
    assert found == pytest.approx(model.coef(), rel=1e-10)


def reasons(messages):
    return {Path(name).name: why for name, why in re.findall(r"cache miss for '(.*)': (.*)", messages)}


@pytest.fixture
def months(tmp_path):
    return write_months(tmp_path / "months", 3)


@pytest.fixture
def old_model(tmp_path):
    (tmp_path / "out").mkdir()
    path = tmp_path / "out" / "model.bigreg"
    path.write_text("yesterday's")
    return path


def check_intact(path):
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "yesterday's"


def test_a_nightly_job_reads_what_is_new_or_replaced_and_says_why(months, tmp_path):
    job = ("fit", FORMULA, months, "--cache", tmp_path / "cache")
    first, messages = run_json(*job, prelude="pass")
    rows = len(pl.read_parquet(months / "00.parquet"))
    assert messages == ""
    assert first["run"] == {
        "rows_read": 3 * rows,
        "rows_used": first["statistics"]["nobs"],
        "rows_dropped": 3 * rows - first["statistics"]["nobs"],
        "partitions_read": 3,
        "partitions_reused": 0,
    }

    write_months(months, 1, first=3)
    (months / "00.parquet").unlink()
    pl.read_parquet(months / "01.parquet").with_columns(pl.col("y") + 1).write_parquet(months / "01.parquet")
    second, messages = run_json(*job, "-v")
    check_estimates(second, bigreg.lm(FORMULA, months))
    assert [second["run"][key] for key in ("rows_read", "partitions_read", "partitions_reused")] == [
        2 * rows,
        2,
        1,
    ]
    why = reasons(messages)
    assert list(why) == ["01.parquet", "03.parquet"]
    assert "has changed" in why["01.parquet"]
    assert "is new" in why["03.parquet"]


def test_a_basis_keeps_the_cache_valid_and_may_be_the_output(months, tmp_path):
    model, formula = tmp_path / "model.bigreg", "y ~ poly(x, 2)"
    job = ("fit", formula, months, "--cache", tmp_path / "cache")
    run(*job, "-o", model)
    write_months(months, 1, first=3)
    frozen, messages = run_json(*job, "-v", "--basis", model, "-o", model)
    assert (frozen["run"]["partitions_reused"], list(reasons(messages))) == (3, ["03.parquet"])
    check_estimates(frozen, bigreg.lm(formula, months, basis=bigreg.load(model)))
    relearned, messages = run_json(*job, "-v")
    assert relearned["run"]["partitions_reused"] == 0
    assert "basis" in reasons(messages)["00.parquet"]


def test_quiet_keeps_results_and_errors_but_not_warnings(months, tmp_path):
    def after_damage(*flags):
        for entry in (tmp_path / "cache").iterdir():
            entry.write_bytes(b"torn")
        return run("fit", FORMULA, months, "--cache", tmp_path / "cache", *flags, prelude="pass")

    bigreg.lm(FORMULA, months, cache=tmp_path / "cache")
    output, messages = after_damage()
    assert "damaged" in messages
    assert after_damage("-q") == (output, "")
    assert run("fit", "y ~ absent", months, "-q", status=1)[1].startswith("Error: Column 'absent'")


@pytest.fixture(scope="module")
def slow_files(tmp_path_factory):
    """A batch in each of 60 files."""
    folder, rng = tmp_path_factory.mktemp("slow"), np.random.default_rng(0)
    frame = pl.DataFrame({"y": rng.normal(size=50_000), "x": rng.normal(size=50_000)})
    for number in range(60):
        frame.write_parquet(folder / f"{number:02}.parquet", compression="uncompressed")
    return folder


@pytest.fixture
def interrupted(tmp_path):
    def outcome(arguments, action, **options):
        """The exit status, output and messages of a command to which `action` happens halfway."""
        with start(arguments, HELD.format(str(mark := tmp_path / "held")), **options) as process:
            try:
                wait_until(lambda: mark.exists() or process.poll() is not None)
                action(process)
                output, messages = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        return process.returncode, output, messages

    return outcome


def test_sigterm_during_a_fit_keeps_the_old_model_and_the_work_done(
    interrupted, slow_files, old_model, tmp_path
):
    arguments = ("fit", "y ~ x", slow_files, "--cache", tmp_path / "cache", "-o", old_model)
    assert interrupted(arguments, subprocess.Popen.terminate) == (143, "", "")
    check_intact(old_model)
    assert 0 < run_json(*arguments)[0]["run"]["partitions_reused"] < 60


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_fit(interrupted, slow_files, old_model):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    arguments, shown = ("fit", "y ~ x", slow_files, "-o", old_model), b""
    assert interrupted(arguments, lambda fit: fit.send_signal(signal.SIGINT), stderr=terminal)[0] == 130
    os.write(terminal, b"\0")
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"rows/s" in shown and b" left" in shown
    check_intact(old_model)


def test_a_file_that_changes_during_a_fit_fails_it(interrupted, slow_files, old_model):
    last = slow_files / "59.parquet"

    def rewrite(_):
        pl.read_parquet(last).reverse().write_parquet(last, compression="uncompressed")

    arguments = ("fit", "y ~ x", slow_files, "-o", old_model, "--scheduler", "sync")
    status, output, messages = interrupted(arguments, rewrite)
    assert (status, output) == (1, "")
    assert f"{last} changed while" in messages
    check_intact(old_model)


@pytest.mark.parametrize("name, end", [("scored.csv", signal.SIGTERM), ("scored.parquet", signal.SIGHUP)])
def test_a_signal_or_a_full_disk_while_writing_keeps_the_old_output(
    interrupted, slow_files, old_model, tmp_path, name, end
):
    model, out = tmp_path / "fit.bigreg", old_model.rename(old_model.with_name(name))
    bigreg.lm("y ~ x", slow_files / "00.parquet").save(model)
    arguments = ("predict", model, slow_files, "-o", out)

    def when_half_written(process):
        wait_until(lambda: any(path.stat().st_size > 100_000 for path in out.parent.iterdir()))
        process.send_signal(end)

    assert interrupted(arguments, when_half_written) == (128 + end, "", "")
    check_intact(out)
    _, messages = run(*arguments, status=1, prelude=FULL_DISK.format(100_000))
    assert messages.startswith(f"Error: Cannot write {out}")
    check_intact(out)


def test_merge_and_extend(months, tmp_path):
    files, (first, second, both) = sorted(months.iterdir()), (tmp_path / name for name in "abc")
    bigreg.lm(FORMULA, files[0]).save(first)
    bigreg.lm(FORMULA, files[1]).save(second)
    check_estimates(run_json("merge", first, second, "-o", both)[0], bigreg.lm(FORMULA, files[:2]))

    before, extend = both.read_bytes(), ("extend", both, files[2], "-o", both)
    run(*extend, status=1, prelude=FULL_DISK.format(500))
    assert both.read_bytes() == before
    extended, _ = run_json(*extend)
    check_estimates(extended, bigreg.lm(FORMULA, files))
    assert extended["run"]["partitions_read"] == 1
    assert "counted twice" in run(*extend, status=1)[1]


def test_fit_by_group(months, tmp_path):
    model, fits = tmp_path / "groups.bigreg", bigreg.lm_by("y ~ x", months, "g")
    document, _ = run_json("fit", "y ~ x", months, "--by", "g", "-o", model)
    assert document["rows"] == fits.tidy().drop("conf_low", "conf_high").to_dicts()
    assert document["run"] == fits.run
    assert run("summary", model)[0] == f"{fits.summary()}\n"
    assert pl.read_csv(run("predict", model, months)[0].encode()).equals(fits.predict(months))
    assert "counted twice" in run("extend", model, months, status=1)[1]
