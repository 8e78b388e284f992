"""The installed command: fit, summary, anova, predict and inspect."""

import io
import json
import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bigreg

COMMAND = str(Path(sys.executable).with_name("bigreg"))
DATA = str(Path(__file__).parents[1] / "fixtures" / "linear.csv")
FORMULA = "y ~ x + g"


def run(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def fit():
    return bigreg.lm(FORMULA, DATA, weights="w")


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.bigreg"
    done = run("fit", FORMULA, DATA, "--weights", "w", "-o", path)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{fit.summary()}\n", "")
    return path


def test_summary_as_json(fit, saved):
    result = json.loads(run("summary", saved, "--format", "json").stdout)
    assert {row["term"]: row["estimate"] for row in result["coefficients"]} == fit.coef()
    assert (result["run"]["rows_used"], result["missing"]) == (88, {"x": 2})


def test_anova_as_csv(fit, saved):
    assert pl.read_csv(io.StringIO(run("anova", saved, "--format", "csv").stdout)).equals(
        pl.DataFrame(fit.anova())
    )


def test_predict_to_a_file_and_to_a_pipe(fit, saved, tmp_path):
    expected = fit.predict(DATA, "prediction")
    run("predict", saved, DATA, "--interval", "prediction", "-o", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(expected)
    assert pl.read_csv(io.StringIO(run("predict", saved, DATA, "--interval", "prediction").stdout)).equals(
        expected
    )


def test_inspect():
    result = json.loads(run("inspect", DATA, "--type", "z=text", "--format", "json").stdout)
    types = {row["column"]: row["type"] for row in result["rows"]}
    assert (result["n_rows"], types["x"], types["z"], types["flag"]) == (90, "number", "text", "boolean")


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["fit", "y ~ xx", DATA, "-o", "m"], 1, "did you mean 'x'"),
        (["fit", "y ~ (x", DATA, "-o", "m"], 1, "^"),
        (["fit", FORMULA, "none/*.parquet", "-o", "m"], 1, "none/*.parquet"),
        (["fit", FORMULA, DATA, "--memory", "lots"], 2, "memory"),
        (["fit", FORMULA, DATA, "-o", "nowhere/m"], 2, "nowhere/m"),
        (["fit", FORMULA], 2, "DATA"),
        (["summary", DATA], 1, "not a bigreg model"),
    ],
)
def test_a_fault_gets_a_message_and_no_output(arguments, status, message, tmp_path):
    done = run(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (status, "", [])
    assert message in done.stderr and "Traceback" not in done.stderr


def test_advice_names_the_flag(saved, tmp_path):
    (tmp_path / "new.csv").write_text("x,g\n1,zz\n")
    assert '--unseen "null"' in run("predict", saved, tmp_path / "new.csv").stderr


@pytest.mark.parametrize(
    "arguments, unwanted",
    [
        (["--help"], {"numpy"}),
        (["fit", FORMULA, DATA], {"pandas", "scipy.stats", "distributed", "matplotlib"}),
    ],
)
def test_heavy_libraries_stay_unloaded(arguments, unwanted):
    done = run(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded and not loaded & unwanted


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_fit(tmp_path):
    values = np.random.default_rng(0).normal(size=(1_000_000, 2))
    pl.DataFrame(values, schema=["y", "x"]).write_parquet(tmp_path / "0.parquet")
    for number in range(1, 20_000):  # Minutes of work.
        os.link(tmp_path / "0.parquet", tmp_path / f"{number}.parquet")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = subprocess.Popen([COMMAND, "fit", "y ~ x", tmp_path, "-o", tmp_path / "m"], stderr=terminal)
    os.close(terminal)
    try:
        shown = b""
        while b" left" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    finally:
        process.kill()
        os.close(screen)
    assert b"rows/s" in shown and not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    "formula, flags, expected",
    [
        ("flag ~ x", "--family binomial --link probit", lambda f: bigreg.glm(f, DATA, "binomial", "probit")),
        ("flag ~ x + z", "--family binomial --step", lambda f: bigreg.glm(f, DATA, "binomial").step()),
        ("y ~ x", "--psi bisquare --k 4", lambda f: bigreg.rlm(f, DATA, "bisquare", k=4)),
        ("y ~ z", "--ar1", lambda f: bigreg.lm(f, DATA, ar1=True)),
        ("y ~ z", "--refine", lambda f: bigreg.lm(f, DATA, refine=True)),
        ("y ~ x | g", "--cluster-by g", lambda f: bigreg.lm(f, DATA).with_vcov(cluster_by="g")),
        (
            "y ~ x + z + w + h",
            "--step --criterion bic --force w --vcov hc3",
            lambda f: bigreg.lm(f, DATA).step(criterion="bic", force=["w"]).with_vcov("HC3"),
        ),
    ],
)
def test_every_kind_of_fit_is_the_apis(formula, flags, expected, tmp_path):
    done = run("fit", formula, DATA, *flags.split(), "-o", tmp_path / "m")
    model = expected(formula)
    assert done.stdout.endswith(f"{model.summary()}\n"), done.stderr
    assert bigreg.load(tmp_path / "m").tidy().equals(model.tidy())


@pytest.mark.parametrize("flags", ["--family poisson --psi huber", "--criterion bic", "--by g --vcov HC1"])
def test_options_that_clash_are_a_wrong_call(flags):
    done = run("fit", FORMULA, DATA, *flags.split())
    assert done.returncode == 2 and flags.split()[0] in done.stderr
