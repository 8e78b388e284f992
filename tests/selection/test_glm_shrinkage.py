"""A glm's ridge and lasso equal glmnet's, and its cross-validation equals fitting without each fold."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import bigreg
from bigreg.cli import bigreg as command

CSV = Path(__file__).parents[1] / "fixtures" / "absorbed.csv"
CASES = json.loads(CSV.with_name("glm_selection.json").read_text())
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['family']} {case['link']}")


def settings(case):
    return {"family": case["family"], "link": case["link"], "weights": "w"}


@each_case
def test_paths_equal_glmnet_s(case):
    fit = bigreg.glm(case["formula"], CSV, **settings(case))
    for path in case["paths"]:
        found = fit.lasso(case["penalties"], path["l1_ratio"])
        assert_allclose(found.estimates, path["estimates"], rtol=1e-5, atol=1e-6)
    alone = fit.ridge(case["penalties"][2])
    assert_allclose(alone.tidy()["estimate"], case["paths"][0]["estimates"][2], rtol=1e-5, atol=1e-6)


@each_case
def test_held_out_deviance_equals_r_s(case):
    folds = bigreg.cv(case["formula"], CSV, "year %% 4", **settings(case))
    assert_allclose(folds.score()["mean_deviance"], case["cv"], rtol=1e-6)
    assert_allclose(folds.lasso(case["penalties"])["mean_deviance"], case["cv_lasso"], rtol=1e-6)


def test_a_path_runs_from_no_slopes_to_the_fit_in_few_passes(passes):
    fit = bigreg.glm(CASES[2]["formula"], CSV, "poisson")
    passes()
    path = fit.lasso()
    assert passes() < 3 * len(path)
    assert path["df"][0] == 0 < path["df"][1]
    assert_allclose(
        [path["deviance"][0], path["deviance"][-1]], fit.glance()["null_deviance", "deviance"].row(0), 1e-5
    )


def test_a_rare_level_reaches_its_limit_among_many_rows():
    """At the minimum, the level's score balances its penalty."""
    rng, n, penalty = np.random.default_rng(0), 120_000, 1e-5
    rare = np.arange(n) < 3
    rows = pl.DataFrame({"x": rng.normal(size=n), "rare": rare, "y": rng.poisson(0.2, n) * ~rare})
    fit = bigreg.glm("y ~ x + rare", rows, "poisson").lasso(penalty)
    assert_allclose(fit.predict(rows.head(3))["fitted"].sum() / n, penalty * rare.std(), rtol=1e-4)


def test_a_shrunk_glm_predicts_means_and_is_saved_and_updated(tmp_path):
    formula = "factor(y > -199) ~ x + z + g"
    bigreg.glm(formula, CSV, "binomial").lasso(0.02).save(tmp_path / "model")
    model = bigreg.load(tmp_path / "model")
    linear = model.model_matrix().to_numpy() @ model.tidy()["estimate"].to_numpy()
    assert_allclose(model.predict()["fitted"], 1 / (1 + np.exp(-linear)))
    assert_allclose(model.accuracy()["mean_deviance"], model.glance()["deviance"] / model.nobs)
    smaller = bigreg.glm("I(y > -199) ~ x + z", CSV, "binomial").lasso(0.02)
    assert model.update(". ~ . - g").coef() == pytest.approx(smaller.coef())


@pytest.mark.parametrize("rare", [False, True])
@pytest.mark.parametrize(("family", "link"), [("poisson", "log"), ("binomial", "cloglog")])
def test_many_rows_take_one_step_only_where_that_is_enough(family, link, rare, passes):
    rng, n = np.random.default_rng(1), 200_000
    x, g = rng.normal(size=n), np.where(np.arange(n) < 40 * rare, 3, rng.integers(0, 3, n))
    rows = pl.DataFrame(
        {"y": (rng.random(n) < 0.3 + 0.2 * np.tanh(x)) * 1, "x": x, "g": g, "f": np.arange(n) % 3}
    )
    fit = lambda data: bigreg.glm("y ~ x + factor(g)", data, family, link)  # noqa: E731
    held = [fit(rows.filter(pl.col("f") != f)).accuracy(rows.filter(f=f)) for f in range(3)]
    wanted = sum(own["mean_deviance"][0] * own["nobs"][0] for own in held) / n
    passes()
    fit(rows)
    alone = passes()
    found = bigreg.cv("y ~ x + factor(g)", rows, "f", family=family, link=link)
    assert_allclose(found["mean_deviance"], wanted, rtol=1e-6)
    assert rare or link != "log" or passes() == alone + 2


def test_a_gaussian_family_has_the_folds_and_errors_of_least_squares():
    for folds in (5, 100):
        plain, general = (
            bigreg.cv(["y ~ x + firm", "y ~ z"], CSV, folds, 3, family=f) for f in (None, "gaussian")
        )
        assert_allclose(general["mean_deviance"], np.square(plain.score()["rmse"]))


def test_smooths_keep_their_penalty_in_the_folds():
    x, error = np.random.default_rng(0).normal(size=(2, 300))
    rows = pl.DataFrame({"x": x, "y": np.sin(2 * x) + error / 2})
    found = bigreg.cv(["y ~ x", "y ~ s(x, k = 30)", "y ~ ns(x, 29)"], rows, family="gaussian")
    assert found.best.formula == "y ~ s(x, k = 30)" and 0.25 * 0.8 < found["mean_deviance"][1] < 0.25 * 1.25
    assert found.plot().axes


def test_the_command_cross_validates_a_lasso(tmp_path):
    case, saved = CASES[0], str(tmp_path / "best.bigreg")
    arguments = ["cv", case["formula"], str(CSV), "--family", "binomial", "--folds", "2", "--search", "ridge"]
    printed = json.loads(CliRunner().invoke(command, [*arguments, "-o", saved, "--format", "json"]).stdout)
    best = min(printed["rows"], key=lambda row: row["mean_deviance"])
    assert bigreg.load(saved).glance()["penalty"][0] == best["penalty"]


def test_held_out_deviances_have_no_absolute_error():
    found = bigreg.cv("I(y > -199) ~ x", CSV, 2, family="binomial")
    assert found.tidy(mae=False)["mean_deviance"].to_list() == found["mean_deviance"]
    with pytest.raises(bigreg.OptionError, match="mae is for least squares"):
        found.tidy(mae=True)
