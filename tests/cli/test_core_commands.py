"""The command: fit, summary, anova, predict and inspect."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import bigreg
from bigreg.cli import bigreg as commands

COMMAND = str(Path(sys.executable).with_name("bigreg"))
DATA = str(Path(__file__).parents[1] / "fixtures" / "linear.csv")
FORMULA = "y ~ x + g"


def run(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


def run_installed(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def fit():
    return bigreg.lm(FORMULA, DATA, weights="w")


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.bigreg"
    done = run_installed("fit", FORMULA, DATA, "--weights", "w", "-o", path)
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
    piped = run_installed("predict", saved, DATA, "--interval", "prediction").stdout
    assert pl.read_csv(io.StringIO(piped)).equals(expected)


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
def test_a_fault_gets_a_message_and_no_output(arguments, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run(*arguments)
    assert (done.exit_code, done.stdout, list(tmp_path.iterdir())) == (status, "", [])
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
    done = run_installed(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded and not loaded & unwanted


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
    assert done.exit_code == 2 and flags.split()[0] in done.stderr
