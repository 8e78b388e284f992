"""Every command on every kind of saved model, and the commands that mirror one method."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import bigreg
from bigreg.cli import bigreg as command

FORMULA = "y ~ x + z + near"
KINDS = {
    "lm": lambda: bigreg.lm(FORMULA, "rows.csv"),
    "refined": lambda: bigreg.lm(FORMULA, "rows.csv", refine=True),
    "glm": lambda: bigreg.glm("I(y > 0) ~ x + z", "rows.csv", family="binomial"),
    "rlm": lambda: bigreg.rlm(FORMULA, "rows.csv"),
    "absorbed": lambda: bigreg.lm(f"{FORMULA} | g", "rows.csv"),
    "ar1": lambda: bigreg.lm(FORMULA, "rows.csv", ar1=True),
    "by": lambda: bigreg.lm_by(FORMULA, "rows.csv", by="g"),
    "shrunk": lambda: bigreg.lm(FORMULA, "rows.csv").lasso(0.01),
}
ARGUMENTS = {
    "predict": "new.csv",
    "extend": "new.csv",
    "drift": "new.csv",
    "wald": "x",
    "contrast": "x-z",
    "plot": "--kind coefficients -o plot.svg",
}
TAKE_A_MODEL = [
    name for name, one in command.commands.items() if any("model_file" in p.name for p in one.params)
]


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, z, noise, error = np.random.default_rng(0).normal(size=(4, 120))
    frame = pl.DataFrame({"y": x + error, "x": x, "z": z, "near": x + noise / 10, "g": ["a", "b"] * 60})
    frame[:80].write_csv("rows.csv")
    frame[80:].write_csv("new.csv")
    return frame


def run(arguments):
    return CliRunner().invoke(command, arguments.split(), catch_exceptions=False)


@pytest.mark.parametrize("kind", KINDS)
def test_a_command_works_or_says_what_the_model_lacks(kind):
    KINDS[kind]().save("m.bigreg")
    # A report is slow to draw, and that of each kind is drawn with the tests of every method.
    names = [name for name in TAKE_A_MODEL if name != "report" or kind in ("glm", "by", "shrunk")]
    results = {name: run(f"{name} m.bigreg {ARGUMENTS.get(name, '')}") for name in names}
    refused = {name: result.stderr for name, result in results.items() if result.exit_code}
    assert all("does not have" in message for message in refused.values()), refused
    assert not refused.keys() & {"summary", "predict", "extend", "merge"}
    if kind in ("lm", "refined"):
        assert refused.keys() == {"effects", "instruments", "smooths"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("collinearity m.bigreg", lambda fit: fit.vif()),
        ("collinearity m.bigreg --measure condition-indices --center", lambda f: f.condition_indices(True)),
        ("collinearity m.bigreg --measure partial-correlations", lambda fit: fit.partial_correlations()),
        ("accuracy m.bigreg new.csv", lambda fit: fit.accuracy("new.csv")),
        ("accuracy m.bigreg --subset x>0 --weights z^2", lambda f: f.accuracy(subset="x>0", weights="z^2")),
        ("calibration m.bigreg new.csv --bins 3", lambda fit: fit.calibration("new.csv", 3)),
        ("marginal-effects m.bigreg --term x --by g", lambda fit: fit.marginal_effects(terms="x", by="g")),
        ("margins m.bigreg new.csv --at x=1,2", lambda fit: fit.margins(at={"x": [1, 2]}, data="new.csv")),
        ("contrast m.bigreg x-z --vcov HC3", lambda fit: fit.contrast("x-z", vcov="HC3")),
        ("summary m.bigreg --exponentiate --vcov HC3", lambda fit: fit.tidy(exponentiate=True, vcov="HC3")),
        ("compare m.bigreg m.bigreg", lambda fit: bigreg.compare(fit, fit)),
        ("drop1 m.bigreg --criterion bic", lambda fit: fit.drop1(criterion="bic")),
        ("wald m.bigreg x=1 z --vcov HC3", lambda fit: fit.wald("x=1", "z", vcov="HC3")),
    ],
)
def test_a_command_gives_its_method_s_table(arguments, expected):
    (fit := KINDS["lm"]()).save("m.bigreg")
    assert json.loads(run(f"{arguments} --format json").stdout)["rows"] == expected(fit).to_dicts()


@pytest.mark.parametrize(
    ("flags", "how"),
    [
        ("", {}),
        ("--split-fraction 0.5 --split-seed 3 --split-by z", {"fraction": 0.5, "seed": 3, "by": "z"}),
    ],
)
def test_the_sides_of_a_split_are_those_of_python(flags, how):
    train, test = bigreg.split("rows.csv", **how)
    run(f"fit y~x rows.csv --split train {flags} -o m.bigreg")
    found = json.loads(run(f"accuracy m.bigreg rows.csv --split test {flags} --format json").stdout)
    assert found["rows"] == bigreg.lm("y ~ x", train).accuracy(test).to_dicts()
    assert run("fit y~x rows.csv --split-seed 1").exit_code == 2


def test_prune_keeps_what_is_forced():
    KINDS["lm"]().save("m.bigreg")
    run("prune m.bigreg --force near -o less.bigreg")
    assert bigreg.load("less.bigreg").formula == "y ~ z + near"


def test_a_glm_refits_on_moved_files():
    (fit := KINDS["glm"]()).save("m.bigreg")
    expected, table = fit.step().formula, fit.anova()
    Path("rows.csv").rename("moved.csv")
    assert json.loads(run("step m.bigreg --data moved.csv --format json").stdout)["formula"] == expected
    assert run("anova m.bigreg --data moved.csv").stdout.strip() == str(table).strip()


def test_data_before_the_formula_is_a_wrong_call():
    result = run("fit rows.csv y~x")
    assert (result.exit_code, "The formula comes first" in result.stderr) == (2, True)


@pytest.mark.parametrize("kind", [*KINDS, "split", "extended by a frame"])
def test_a_loaded_model_spares_its_own_files(kind, rows):
    others = {
        "split": lambda: bigreg.lm(FORMULA, bigreg.split("rows.csv")[0]),
        "extended by a frame": lambda: KINDS["lm"]().extend(rows[80:]),
    }
    (KINDS | others)[kind]().save("m.bigreg")
    model, before = bigreg.load("m.bigreg"), Path("rows.csv").read_bytes()
    writers = [model.save, lambda path: model.predict("new.csv", out=path)]
    if kind not in ("by", "shrunk"):
        writers.append(lambda path: model.report(path, data="new.csv"))
    if kind not in ("by", "extended by a frame"):
        writers.append(lambda path: model.augment(data="new.csv", out=path))
    for write in writers:
        with pytest.raises(bigreg.OptionError, match="part of the data"):
            write("rows.csv")
    assert Path("rows.csv").read_bytes() == before


def test_advice_is_in_the_command_s_terms(rows):
    bigreg.lm(FORMULA, rows).save("frame.bigreg")
    assert "pass them as DATA." in run("diagnose frame.bigreg").stderr
    KINDS["ar1"]().save("m.bigreg")
    assert "fit without --ar1" in run("summary m.bigreg --vcov HC1").stderr


def test_inspect_prints_no_empty_column():
    assert "note" not in run("inspect rows.csv").stdout


def test_a_model_outlives_a_rewrite_of_the_same_rows_only(rows):
    (fit := KINDS["lm"]()).save("m.bigreg")
    models = [fit, bigreg.load("m.bigreg")]
    before = [model.loocv().to_dicts() for model in models]
    Path("rows.csv").unlink()
    rows[:80].write_csv("rows.csv", line_terminator="\r\n")
    assert [model.loocv().to_dicts() for model in models] == before
    rows[1:81].write_csv("rows.csv")
    for model in models:
        with pytest.raises(bigreg.BigregError, match="rows"):
            model.loocv()
