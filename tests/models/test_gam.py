"""Additive models, against mgcv's answers and against what must hold on any data."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import stats

import bigreg
from bigreg.cli import bigreg as command
from bigreg.engine import sampling
from bigreg.estimators.gam.significance import chi_squared_tail

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = json.loads((FIXTURES / "gam.json").read_text())["fits"]
DATA = pl.read_csv(FIXTURES / "gam.csv", null_values="NA")


def fitted(model, data=DATA):
    return model.predict(data)["fitted"].to_numpy()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['family']}: {case['formula']}")
def test_like_mgcv(case):
    fit = bigreg.gam(case["formula"], DATA, case["family"], case["link"], weights=case["weights"])
    close = {"rtol": 2e-4, "atol": 2e-5}
    found = fit.predict(DATA.head(8), "confidence", scale="link")
    df = np.inf if case["family"] in ("binomial", "poisson") else case["df_residual"]
    expected = np.array([case["link_fitted"], case["link_std_error"]], float)
    assert_allclose(found["fitted"], expected[0], **close)
    assert_allclose((found["upper"] - found["fitted"]) / stats.t.ppf(0.975, df), expected[1], **close)

    smooths, theirs = fit.smooths(), case["smooths"]
    assert [name.replace("ordered(g)", "rank") for name in smooths["term"]] == theirs["term"]
    # The statistic, unlike its p-value, depends on how the basis is centred, in which bam differs from gam.
    for name in ("edf", "ref_df", "statistic")[: 2 + (case["family"] == "gaussian")]:
        assert_allclose(smooths[name], theirs[name], rtol=5e-4, err_msg=name)
    assert_allclose(smooths["p_value"], theirs["p_value"], rtol=1e-3, atol=2e-5)  # mgcv's own accuracy.

    shown, theirs = fit.summary().coefficients, case["coefficients"]
    assert shown["term"] == theirs["term"]
    if None not in shown["estimate"]:
        assert_allclose(shown["estimate"], theirs["estimate"], **close)
        assert_allclose(shown["std_error"], theirs["std_error"], **close)
        tests, count = fit.anova(), len(case["terms"]["term"])
        assert tests["term"] == case["terms"]["term"] + smooths["term"]
        assert_allclose(tests["p_value"][:count], case["terms"]["p_value"], rtol=1e-3)
    overall = fit.glance().row(0, named=True)
    for name in ("dispersion", "df_residual", "deviance"):
        assert overall[name] == pytest.approx(case[name], rel=1e-4)
    if "offset" not in case["formula"]:  # Which mgcv often leaves out of its null model.
        assert overall["deviance_explained"] == pytest.approx(case["explained"], rel=1e-4)


def test_random_combinations_keep_the_first_level_of_an_ordered_factor():
    plain, ordered = (bigreg.gam(f"y ~ s(shop, {g}, bs = 're')", DATA) for g in ("g", "ordered(g)"))
    assert_allclose(fitted(ordered), fitted(plain))


def test_a_random_slope_needs_its_factor_first():
    with pytest.raises(bigreg.FormulaError, match="z is a number; put the factor first"):
        bigreg.gam("y ~ s(z, shop, bs = 're')", DATA)


FORMULA = "y ~ g + s(x, by = g) + s(hour, bs = 'cc') + s(site, bs = 're')"


def test_halves_merge_and_extend_to_the_whole():
    whole = bigreg.gam(FORMULA, DATA, weights="w")
    halves = DATA.filter(pl.col("site") < "s05"), DATA.filter(pl.col("site") >= "s05")
    first, second = (bigreg.gam(FORMULA, half, weights="w", basis=whole) for half in halves)
    for joined in (bigreg.merge(first, second), first.extend(halves[1])):
        assert_allclose(list(joined.coef().values()), list(whole.coef().values()), atol=1e-7)
        assert_allclose(joined.glance().row(0), whole.glance().row(0), rtol=1e-7)
    assert first.extend(halves[1]).run["rows_read"] == len(halves[1])


def test_a_gaussian_fit_takes_one_pass_and_is_cached(tmp_path):
    DATA.write_parquet(path := tmp_path / "rows.parquet")
    cold, warm = (bigreg.gam(FORMULA, path, cache=tmp_path / "cache") for _ in range(2))
    assert (cold.run["rows_read"], warm.run["rows_read"]) == (len(DATA), 0)
    assert cold.coef() == warm.coef()
    path.unlink()
    smaller = cold.submodel(". ~ . - s(x, by = g)")
    assert smaller.formula == 'y ~ g + s(hour, bs = "cc") + s(site, bs = "re")'
    assert_allclose(fitted(smaller), fitted(bigreg.gam(smaller.formula, DATA)), atol=1e-8)


def test_a_stream_needs_only_its_knots():
    formula = "y ~ s(x, knots = c(0, 10)) + s(site, bs = 're')"
    assert_allclose(
        fitted(bigreg.gam(formula, DATA.iter_slices(100))), fitted(bigreg.gam(formula, DATA)), atol=1e-8
    )


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("yes", "binomial")])
def test_a_saved_model_gives_the_same_bits(tmp_path, response, family):
    fit = bigreg.gam(response + FORMULA[1:], DATA, family, vcov="HC1")
    fit.save(tmp_path / "model")
    loaded = bigreg.load(tmp_path / "model")
    assert isinstance(loaded, bigreg.AdditiveModel)
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.predict(DATA, se=True).equals(fit.predict(DATA, se=True))


def test_random_levels_shrink_by_their_counts_and_unseen_ones_are_zero():
    fit = bigreg.gam("y ~ s(site, bs = 're')", DATA)
    levels = DATA.group_by("site").agg(pl.col("y").mean(), pl.len())
    intercept = fit.coef()["(Intercept)"]
    kept = (fitted(fit, levels) - intercept) / (levels["y"].to_numpy() - intercept)
    ratios = levels["len"].to_numpy() * (1 / kept - 1)  # Each is the ratio of the two variances.
    assert ratios[0] > 0
    assert_allclose(ratios, ratios[0], rtol=1e-6)
    unseen = fit.predict(pl.DataFrame({"site": ["new", None]}), se=True)
    assert unseen.row(0) == pytest.approx((intercept, fit.tidy()["std_error"][0]))
    assert unseen.row(1) == (None, None)


def test_splines_are_straight_past_their_ends_or_else_periodic():
    beyond = fitted(bigreg.gam("y ~ s(x)", DATA), pl.DataFrame({"x": [-3.0, -2, -1, 11, 12, 13]})).reshape(
        2, 3
    )
    assert_allclose(np.diff(beyond, 2), 0, atol=1e-12)
    cyclic = bigreg.gam("y ~ s(hour, bs = 'cc', knots = c(0, 24))", DATA)
    assert np.ptp(fitted(cyclic, pl.DataFrame({"hour": [-21.0, 3, 27, 243]}))) < 1e-12


@pytest.mark.parametrize(
    "formula", ["y ~ s(1.7e9 + 1e3 * x)", "y ~ s(x / 1e12)", "y ~ x + s(x)", "y ~ s(x) + x"]
)
def test_units_and_a_redundant_line_change_nothing(formula):
    assert_allclose(fitted(bigreg.gam(formula, DATA)), fitted(bigreg.gam("y ~ s(x)", DATA)), atol=1e-6)


@pytest.mark.parametrize("rows", [2_000, 200_000])
def test_tied_quantiles_give_way_to_those_of_the_distinct_values(rows):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(rows) < 0.6, 0, rng.uniform(0, 9, rows))
    fit = bigreg.gam("y ~ s(x)", pl.DataFrame({"x": x, "y": np.sin(x) + rng.normal(size=rows)}))
    (knots,) = fit.spec.basis.values()
    assert_allclose(
        knots, np.quantile(np.unique(x), np.linspace(0, 1, 10)), atol=1e-12 if rows < 65_536 else 0.1
    )


def test_without_smooths_it_is_a_glm():
    ours, plain = (fit("count ~ x + g + offset(log(w))", DATA, "poisson") for fit in (bigreg.gam, bigreg.glm))
    assert_allclose(ours.tidy()[:, 1:3], plain.tidy()[:, 1:3], rtol=1e-4)
    names = ["null_deviance", "deviance", "aic", "df_residual"]
    assert_allclose(ours.glance()[names], plain.glance()[names], rtol=1e-8)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_comparisons_count_effective_degrees_of_freedom(response, family):
    large = bigreg.gam(f"{response} ~ s(x) + s(site, bs = 're')", DATA, family)
    small = bigreg.gam(f"{response} ~ s(x)", DATA, family)
    (edf, aic), (fewer, other_aic) = (each.glance()["edf", "aic"].row(0) for each in (large, small))
    assert bigreg.anova(small, large)["df"][1] == pytest.approx(edf - fewer)
    dropped = large.drop1()
    assert dropped["df"][2] == pytest.approx(edf - fewer)
    assert dropped["aic"][::2] == pytest.approx([aic, other_aic])
    assert "gappy" not in large.update(". ~ . + s(gappy)").step(criterion="bic").formula


def test_robust_errors_keep_the_share_of_the_prior():
    fit = bigreg.gam("y ~ z + s(x)", DATA)
    x, residuals = fit.model_matrix().to_numpy(), DATA["y"].to_numpy() - fitted(fit)
    bayesian, scale = np.asarray(fit.vcov()), fit.glance()["dispersion"][0]
    excess = (x.T * (residuals**2 - scale)) @ x / scale**2
    assert_allclose(np.asarray(fit.vcov(vcov="HC0")), bayesian + bayesian @ excess @ bayesian, atol=1e-9)


def test_a_level_without_weight_has_no_test():
    found = bigreg.gam("y ~ g + s(x, by = g)", DATA, weights="1 * (g != 'a')").smooths()
    assert found["p_value"][0] is None and max(found["p_value"][1:]) < 1e-4


@pytest.mark.parametrize("df", [np.inf, 3, 500])
@pytest.mark.parametrize("count", [1, 4, 2000])
def test_the_tail_of_equal_weights_is_that_of_f(count, df):
    law = stats.chi2(count) if np.isinf(df) else stats.f(count, df, scale=count)
    for chance in (1 - 1e-12, 0.999, 0.5, 0.01, 1e-12):
        assert chi_squared_tail(law.isf(chance) / 7, np.full(count, 1 / 7), df) == pytest.approx(
            chance, rel=1e-4
        )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(wins)", "wins has only 7 distinct values.*give k = 7 or less"),
        ("y ~ s(g)", 'bs = "re"'),
        ("y ~ s(x, z)", "takes one variable"),
        ("y ~ s(x, bs = 'tp')", "no basis 'tp'"),
        ("y ~ s(x, k = 2)", "from 3 to 500 knots"),
        ("y ~ s(x, knots = c(1, 1, 2))", "3 different"),
        ("y ~ s(x) * g", r"write s\(x, by = g\)"),
        ("y ~ I(s(x)^2)", "a term of its own"),
        ("y ~ s(x) | g", "cannot absorb"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(bigreg.BigregError, match=message):
        bigreg.gam(formula, DATA)


def test_a_perfect_classifier_is_refused():
    with pytest.raises(bigreg.SeparationError, match="perfectly"):
        bigreg.gam("x > 5 ~ s(x)", DATA, "binomial", max_iterations=40)


@pytest.mark.parametrize("fit", [bigreg.lm, bigreg.glm, bigreg.rlm])
def test_other_estimators_point_to_gam(fit):
    with pytest.raises(bigreg.FormulaError, match=r"smoothness of s\(x\); use bigreg.gam"):
        fit("y ~ s(x)", DATA)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_diagnose_says_when_k_is_too_small(family):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(0, 10, (2, 4000))
    y = 2 * np.sin(4 * x) + np.sin(z) + rng.logistic(size=len(x))
    data = pl.DataFrame({"x": x, "z": z, "y": y > 0 if family == "binomial" else y})
    few, enough = (bigreg.gam(f"y ~ s(z) + s(x, k = {k})", data, family).diagnose() for k in (8, 40))
    assert "s(x, k = 8) has too few knots" in few.findings[0]
    assert "knots" not in " ".join(enough.findings)


def test_diagnose_suggests_a_smooth_for_curvature():
    assert "s(x)" in bigreg.lm("I(y + x^2) ~ x", DATA).diagnose().findings[0]


def test_the_command_fits_a_formula_with_smooths(tmp_path):
    model, runner = str(tmp_path / "model"), CliRunner()
    arguments = ["fit", "yes ~ s(x)", str(FIXTURES / "gam.csv"), "--family", "binomial", "-o", model]
    printed = json.loads(runner.invoke(command, [*arguments, "--format", "json"]).stdout)
    listed = json.loads(runner.invoke(command, ["smooths", model, "--format", "json"]).stdout)
    assert (
        printed["smooths"]
        == listed["rows"]
        == bigreg.gam("yes ~ s(x)", FIXTURES / "gam.csv", "binomial").smooths().to_dicts()
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_cross_validation_chooses_the_smoothness_without_each_fold(weights):
    formula, data = FORMULA + " + s(size, by = z)", DATA.with_columns(fold=pl.int_range(pl.len()) % 3)
    whole, folds = (
        bigreg.gam(formula, data, weights=weights),
        bigreg.cv(["y ~ x", formula], data, "fold", weights=weights),
    )
    errors = np.zeros(len(data))
    for fold in range(3):
        held = (data["fold"] == fold).to_numpy()
        trained = bigreg.gam(formula, data.filter(~held), weights=weights, basis=whole)
        errors[held] = data["y"].filter(held) - fitted(trained, data.filter(held))
    found = folds.tidy(mae=True).row(1, named=True)
    assert found["rmse"] ** 2 == pytest.approx(np.average(errors**2, weights=weights and data["w"]))
    assert found["mae"] == pytest.approx(np.average(abs(errors), weights=weights and data["w"]))
    assert_allclose(folds.best.glance().row(0), whole.glance().row(0), rtol=1e-6)
    assert folds.models[0].extend(DATA).nobs == 2 * len(DATA)


def test_smooths_are_not_shrunk_a_second_time():
    with pytest.raises(bigreg.ModelError, match=r"ridge needs .* a gam does not have"):
        bigreg.cv("y ~ s(x)", DATA).ridge()


def test_a_sample_that_misses_a_season_does_not_derail_the_fit(monkeypatch, passes):
    monkeypatch.setattr(sampling, "_SAMPLE_ROWS", 4000)
    monkeypatch.setattr(sampling, "_WORTH_SAMPLING", 0)
    day = np.repeat(np.arange(100.0), 80)
    events = np.random.default_rng(3).random(len(day)) < np.where(day < 50, 0.9 - (day / 52) ** 4, 0.5)
    rows = pl.DataFrame({"day": day, "y": events, "g": np.where(day < 95, np.tile(["a", "b"], 4000), "c")})
    (by_date, count), (shuffled, usual) = (
        (bigreg.gam("y ~ g + s(day, k = 15)", own, family="binomial"), passes())
        for own in (rows, rows.sample(fraction=1, shuffle=True, seed=1))
    )
    assert_allclose(fitted(by_date, rows), fitted(shuffled, rows), atol=1e-6)
    assert count <= usual + 4


def test_a_search_that_keeps_every_term_returns_the_fit():
    rng = np.random.default_rng(0)
    x, z, g = rng.uniform(0, 3, 600), rng.uniform(0, 3, 600), rng.integers(0, 2, 600)
    y = rng.poisson(np.exp(np.sin(3 * x) * (2 * g - 1) + z / 2 + g))
    rows = pl.DataFrame({"x": x, "z": z, "g": g.astype(str), "y": y})
    fit = bigreg.gam("y ~ s(x, by = g) + g + s(z)", rows, "poisson")
    assert fit.step().coef() == fit.coef()
