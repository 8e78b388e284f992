"""`drift` notices each kind of change in its column, and neither chance nor what is slight."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import bigreg
from bigreg.cli import bigreg as command


def sample(n=5000, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.normal(size=n), "u": rng.random(n), "skewed": rng.lognormal(size=n)}
    columns |= {
        "g": rng.choice(["a", "b", "c"], n),
        "k": rng.integers(0, 4, n),
        "id": rng.integers(0, 1500, n),
    }
    return pl.DataFrame(columns | {"y": rng.normal(size=n)})


def drifted(table):
    return [row["column"] for row in table.to_dicts() if row["drifted"]]


@pytest.fixture(scope="module")
def model():
    return bigreg.lm("y ~ x + u + log(skewed) + g + factor(k) | id", sample(30_000))


EVERY = pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("name", "change", "measure", "value"),
    [
        ("x", pl.col("x") + 0.5, "mean_shift", 0.5),
        ("x", pl.col("x") * 0.5, "sd_ratio", 0.5),
        ("x", pl.when(EVERY % 10 > 0).then("x"), "missing", 0.1),
        ("x", pl.lit(None), "missing", 1),
        ("u", pl.col("u") + 0.04, "outside", 0.04),
        ("g", pl.when(EVERY % 50 > 0).then("g").otherwise(pl.lit("new")), "unseen", 0.02),
        ("g", pl.col("g").replace("a", "b"), "share_change", 1 / 3),
        ("k", pl.col("k") + 1, "unseen", 0.25),
        ("id", pl.col("id") + 150, "unseen", 0.1),
        ("y", pl.col("y") - 1, "mean_shift", -1),
    ],
)
def test_a_change_is_measured_and_blamed_on_its_column(model, name, change, measure, value):
    found = model.drift(sample(seed=1).with_columns(change.alias(name)))
    assert drifted(found) == [name]
    assert found[measure][found["column"].index(name)] == pytest.approx(value, rel=0.15)
    assert found.notes[0].startswith(name)


@pytest.mark.parametrize(("old", "new"), [(40, 40), (40, 3000), (3000, 5), (1000, 1000)])
def test_chance_is_seldom_drift(old, new):
    fits = [bigreg.lm("y ~ x + u + skewed + g", sample(old, seed)) for seed in range(25)]
    assert sum(len(drifted(fit.drift(sample(new, 100 + k)))) for k, fit in enumerate(fits)) <= 2


def test_a_slight_change_in_many_rows_is_not_drift(model):
    assert drifted(model.drift(sample(200_000, 1).with_columns(pl.col("x") + 0.05))) == []


def test_only_the_predictors_are_needed(model):
    assert "y" not in model.drift(sample().drop("y"))["column"]
    assert model.submodel(". ~ x").drift(sample())["column"] == ["y", "x", "id"]
    with pytest.raises(bigreg.DataError, match="'x'"):
        model.drift(sample().drop("x"))


def test_a_subset_chooses_the_new_rows():
    model = bigreg.lm("y ~ x", sample(), subset="x > 0 & k < 3")
    assert drifted(model.drift(sample(seed=1))) == ["x"]
    assert drifted(model.drift(sample(seed=1), subset="x > 0 & k < 3")) == []
    assert drifted(model.drift(sample(seed=1), subset="x > 0 * mean(x) & k < 3")) == []


def test_the_fit_s_own_rows_have_not_drifted_where_gaps_are_not_random():
    rows = sample().with_columns(pl.when(pl.col("x") < 0, pl.col("g") != "a").then("u"))
    found = bigreg.lm("y ~ x + u + g", rows).drift(rows)
    assert drifted(found) == []
    assert found["mean_shift"][:3] == pytest.approx([0, 0, 0], abs=1e-12)
    assert found["outside"][:3] == [0, 0, 0]


def test_later_dates_are_measured_but_are_not_drift():
    rows = sample().with_columns(day=pl.col("id").cast(pl.Date))
    later = rows.with_columns(day=(pl.col("id") + 1500).cast(pl.Date))
    found = bigreg.lm("y ~ weekdays(day)", rows).drift(later)
    assert (drifted(found), found["outside"][1]) == ([], 1)


def test_groups_are_compared_together():
    models = bigreg.lm_by("y ~ x", sample(), "g")
    assert drifted(models.drift(sample(seed=1).filter(pl.col("g") != "a"))) == ["g"]
    with pytest.raises(bigreg.ModelError, match="one group's"):
        models["a"].drift(sample())


def test_a_model_of_format_1_says_what_it_lacks():
    path = min((Path(__file__).parents[1] / "fixtures" / "format-1").glob("*.bigreg"))
    with pytest.raises(bigreg.ModelError, match="format 1"):
        bigreg.load(path).drift(sample())


@pytest.mark.parametrize(("shift", "flags", "status"), [(0, ["--fail"], 0), (1, [], 0), (1, ["--fail"], 3)])
def test_the_command_turns_drift_into_a_status(model, tmp_path, shift, flags, status):
    model.save(saved := str(tmp_path / "m.bigreg"))
    sample(seed=1).with_columns(pl.col("x") + shift).write_csv(new := str(tmp_path / "new.csv"))
    result = CliRunner().invoke(command, ["drift", saved, new, "--format", "json", *flags])
    assert result.exit_code == status
    assert json.loads(result.stdout)["drifted"] is bool(shift)
