"""Levels and cells whose outcome is predicted perfectly do not stop a glm."""

import numpy as np
import polars as pl
import pytest
from claims_cases import CLAIMS, R, assert_case
from glm_cases import name_of
from polars.testing import assert_frame_equal

import bigreg


@pytest.mark.parametrize("case", R["rare"], ids=name_of)
def test_the_other_estimates_are_those_of_r(case, tmp_path):
    assert_case(case, tmp_path, 2e-6)


def test_the_next_level_replaces_a_reference_that_is_set_aside():
    fit = bigreg.glm("count ~ x * zone", CLAIMS, "poisson")
    rest = bigreg.glm("count ~ x * zone", CLAIMS.filter(~pl.col("zone").is_in(["a", "z"])), "poisson")
    assert dict(fit.tidy().drop_nulls("estimate").select("term", "estimate").rows()) == pytest.approx(
        rest.coef()
    )
    assert fit.separated.rows() == [("zone", "a", 8), ("zone", "z", 3)]
    assert "Set aside as predicted perfectly: 11 row(s), in 2 level(s) of zone" in str(fit.summary())
    assert rest.separated.is_empty()


@pytest.mark.parametrize("contrast", ["sum", "helmert", "poly"])
def test_contrasts_change_no_prediction(contrast):
    plain, fit = (
        bigreg.glm("count ~ x + zone * h", CLAIMS, "poisson", contrasts=c) for c in ({}, {"zone": contrast})
    )
    assert fit.separated.rows() == [("zone", "a", 8), ("zone", "z", 3), ("zone:h", "e:q", 5)]
    assert fit.predict(CLAIMS)["fitted"].to_list() == pytest.approx(plain.predict(CLAIMS)["fitted"].to_list())


def test_setting_rows_aside_can_make_another_level_perfect():
    fit = bigreg.glm("I(count > 0) ~ x + zone + agent", CLAIMS, "binomial")
    assert fit.separated.rows()[-1] == ("agent", "n", 5)
    new = pl.DataFrame({"x": 0.0, "zone": ["a", "b", "b"], "agent": ["n", "n", "m"]})
    found = fit.predict(new, "confidence")
    assert found["fitted"][:2].to_list() == [0, 1]
    assert found["lower"].is_null().to_list() == [True, True, False]
    assert fit.predict(new, scale="link")["fitted"][:2].to_list() == [-np.inf, np.inf]


def test_models_compare_as_in_r():
    large = bigreg.glm("count ~ x + u + zone + h + agent", CLAIMS, "poisson")
    assert large.step().steps.tidy()["criterion"].to_list() == pytest.approx(np.atleast_1d(R["step"]))
    test = bigreg.anova(large.submodel(". ~ . - zone"), large).tidy().row(1, named=True)
    dropped = large.drop1().tidy().filter(term="zone").row(0, named=True)
    assert (test["df"], test["statistic"]) == pytest.approx((5, dropped["statistic"]))


@pytest.mark.parametrize(("name", "value"), [("zone", "c"), ("h", "q"), ("x", 1.0)])
def test_margins_move_rows_into_and_out_of_perfect_cells(name, value):
    fit = bigreg.glm("count ~ x + zone * h", CLAIMS, "poisson")
    wanted = fit.predict(CLAIMS.with_columns(pl.lit(value).alias(name)))["fitted"].mean()
    assert fit.margins(at={name: value})["estimate"][0] == pytest.approx(wanted)


def test_a_rare_level_with_a_high_rate_costs_few_passes():
    rng, n = np.random.default_rng(4), 150_000
    g = np.where(np.arange(n) % 3000, rng.integers(0, 5, n), 9)
    rows = pl.DataFrame({"g": g, "y": rng.poisson(0.2, n), "high": rng.poisson(np.where(g == 9, 4, 0.2))})
    old = bigreg.glm("y ~ factor(g)", rows, "poisson")
    fit = bigreg.glm("y ~ factor(g)", new := rows.with_columns(y="high"), "poisson", start=old)
    assert fit.run["rows_read"] <= 4 * n
    assert fit.predict(new.head(1))["fitted"][0] == pytest.approx(new.filter(g=9)["y"].mean())


def test_it_costs_at_most_one_pass():
    rng = np.random.default_rng(2)
    x, g = rng.normal(size=200_000), rng.integers(0, 20, 200_000)
    rows = pl.DataFrame({"x": x, "g": g, "y": rng.random(len(x)) < 1 / (1 + np.exp(-x))})
    rare = pl.concat([rows, pl.DataFrame({"x": [0.3], "g": [77], "y": [False]})])
    plain, fit = (bigreg.glm("y ~ x + factor(g)", own, "binomial") for own in (rows, rare))
    assert fit.glance()["iterations"][0] <= plain.glance()["iterations"][0] + 1
    assert fit.coef()["x"] == pytest.approx(plain.coef()["x"])
    assert fit.separated.rows() == [("factor(g)", "77", 1)]


def test_absorbed_levels_are_listed_too():
    fit = bigreg.glm("count ~ x | zone", CLAIMS, "poisson")
    assert sorted(fit.separated.rows()) == [("zone", "a", 8), ("zone", "z", 3)]


@pytest.mark.parametrize("formula", ["I(g == 'b') ~ x + g", "I(count > 0) ~ x + as.numeric(zone == 'a')"])
def test_other_separation_is_refused(formula):
    with pytest.raises(bigreg.SeparationError, match="predicted perfectly"):
        bigreg.glm(formula, CLAIMS, "binomial")


@pytest.mark.parametrize(
    "fit",
    [
        lambda rates: bigreg.glm(rates, CLAIMS, "poisson").lasso(0.01),
        lambda rates: bigreg.glm(f"{rates} | h", CLAIMS, "poisson"),
        lambda rates: bigreg.glm_by(rates, CLAIMS, by="h", family="poisson"),
        lambda rates: bigreg.gam(rates.replace("x", "s(x, k = 4)"), CLAIMS, family="poisson"),
    ],
)
def test_no_exposure_predicts_zero_in_every_kind_of_model(fit):
    new = CLAIMS.head(2).with_columns(t=pl.Series([0.0, 1.0]))
    found = fit("count ~ x + offset(log(t))").predict(new)["fitted"]
    assert found[0] == 0 < found[1]


def test_diagnose_tells_perfect_levels_from_aliased_columns():
    fit = bigreg.glm("count ~ x + I(2 * x) + h + zone", CLAIMS.filter(pl.col("zone") != "a"), "poisson")
    perfect, aliased = fit.diagnose().findings[-2:]
    assert perfect.startswith("The rows with zone = z have one outcome")
    assert aliased.startswith("Other columns explain 1 of I(2 * x), zonez exactly")


def test_no_exposure_predicts_zero():
    fit = bigreg.glm("count ~ x + offset(log(t))", CLAIMS, "poisson")
    found = fit.predict(pl.DataFrame({"x": 1.0, "t": [0.0, 1.0]}), "confidence")
    assert found.row(0) == (0, 0, 0)
    assert found["fitted"][1] == pytest.approx(np.exp(sum(fit.coef().values())))
    with pytest.raises(bigreg.DataError, match="infinite"):
        fit.predict(pl.DataFrame({"x": 1.0, "t": [np.inf]}))


@pytest.mark.parametrize(("term", "kept"), [("lump(zone, min = 12)", "bcde"), ("lump(zone, n = 3)", "bcd")])
def test_lump_pools_rare_and_unseen_levels(term, kept, tmp_path):
    bigreg.lm(f"t ~ {term}", CLAIMS).save(tmp_path / "fit.bigreg")
    fit = bigreg.load(tmp_path / "fit.bigreg")
    assert list(fit.coef())[1:] == [term + level for level in [*kept[1:], "Other"]]
    other = CLAIMS.filter(~pl.col("zone").is_in(list(kept)))["t"].mean()
    found = fit.predict(pl.DataFrame({"zone": ["a", "new", None]}))["fitted"].to_list()
    assert found == [pytest.approx(other), pytest.approx(other), None]


def test_lump_pools_a_level_that_is_common_only_outside_the_subset():
    fit = bigreg.lm("t ~ lump(zone, n = 3)", CLAIMS, subset="zone != 'c'")
    new = pl.DataFrame({"zone": ["c", "new"]})
    other = CLAIMS.filter(~pl.col("zone").is_in(list("bcd")))["t"].mean()
    assert fit.predict(new)["fitted"].to_list() == pytest.approx([other, other])
    assert "'c'" not in fit.to_sql()


def test_lump_keeps_ties_and_orders_numbers_by_value():
    rows = pl.DataFrame({"k": [10, 10, 9, 9, 2, 2, 2, 1, None], "y": np.arange(9.0)})
    assert list(bigreg.lm("y ~ 0 + lump(k, n = 2)", rows).coef()) == [
        f"lump(k, n = 2){level}" for level in (2, 9, 10, "Other")
    ]
    with pytest.raises(bigreg.FormulaError, match="either min or n"):
        bigreg.lm("y ~ lump(k)", rows)


@pytest.mark.parametrize("sign", "+|")
def test_a_lump_that_pooled_nothing_says_so_of_a_new_level(sign):
    with pytest.raises(bigreg.DataError, match=r"new or rare level .* pooled no rows"):
        bigreg.lm(f"t ~ x {sign} lump(zone, min = 1)", CLAIMS).predict({"x": 0, "zone": "new"})


def test_the_margin_of_a_level_set_aside_is_its_limit():
    found = bigreg.glm("count ~ x + zone", CLAIMS, "poisson").margins("zone").tidy()
    limits = found.filter(pl.col("zone").is_in(["a", "z"]))
    assert limits.select("estimate", "std_error").rows() == [(0, None)] * 2
    assert found["std_error"].count() == len(found) - 2


def test_robust_tests_survive_a_reference_that_is_set_aside():
    rest = CLAIMS.filter(~pl.col("zone").is_in(["a", "z"]))
    fit, plain = (bigreg.glm("count ~ x + zone + h", rows, "poisson", vcov="HC0") for rows in (CLAIMS, rest))
    for ask in (lambda model: model.drop1(), lambda model: model.anova(2)):
        assert_frame_equal(*(ask(own).tidy().select("df", "statistic") for own in (fit, plain)))


@pytest.mark.parametrize("power", [1.5, 1.8])
def test_tweedie_folds_and_smooths_settle_with_levels_that_have_no_claims(power):
    rng = np.random.default_rng(0)
    x, zone = rng.normal(size=300), np.repeat(list("abcdef"), 50)
    cost = rng.gamma(2, np.exp(x / 2)) * (rng.random(300) < 0.5) * (zone < "e")
    rows = pl.DataFrame({"cost": cost, "x": x, "zone": zone, "fold": np.arange(300) % 2})
    tweedie = {"family": "tweedie", "power": power}
    held_out = [
        bigreg.glm("cost ~ x + zone", rows, subset=f"fold != {fold}", **tweedie).accuracy(
            rows, subset=f"fold == {fold}"
        )["mean_deviance"][0]
        for fold in (0, 1)
    ]
    folds = bigreg.cv("cost ~ x + zone", rows, folds="fold", **tweedie)
    assert folds["mean_deviance"] == pytest.approx([np.mean(held_out)], rel=1e-6)
    smooth = bigreg.gam("cost ~ s(x) + zone", rows, **tweedie).predict(rows)["fitted"]
    assert smooth[200:].max() < 1e-9
    assert smooth[:200].mean() == pytest.approx(cost[:200].mean(), rel=0.1)


@pytest.mark.parametrize("link", ["logit", "cauchit", "cloglog"])
def test_clusters_that_are_set_aside_still_count(link):
    fit = bigreg.glm("I(count > 0) ~ x + zone", CLAIMS, "binomial", link)
    rest = CLAIMS.filter(~pl.col("zone").is_in(fit.separated["level"].to_list()))
    errors = []
    for model, rows in ((fit, CLAIMS), (bigreg.glm(fit.formula, rest, "binomial", link), rest)):
        count = rows["zone"].n_unique()
        errors.append(model.tidy(vcov="HC0", cluster_by="zone")["std_error"][1] ** 2 * (count - 1) / count)
    assert len(rest) < len(CLAIMS) and errors[0] == pytest.approx(errors[1])


@pytest.mark.parametrize(
    ("response", "family"),
    [("count", "poisson"), ("count", "negative_binomial"), ("I(count > 0)", "binomial")],
)
@pytest.mark.parametrize(("terms", "effect"), [("x + zone", "agent"), ("x * zone + agent", "h")])
def test_absorbed_effects_change_nothing(response, family, terms, effect, tmp_path):
    rows = CLAIMS.filter(~pl.col("zone").is_in(["e"]))
    plain = bigreg.glm(f"{response} ~ {terms} + {effect}", rows, family)
    fit = bigreg.glm(f"{response} ~ {terms} | {effect}", rows, family)
    assert fit.coef() == pytest.approx({name: plain.coef()[name] for name in fit.coef()}, abs=1e-6)
    assert set(fit.separated["level"]) == set(plain.separated["level"])
    for name in ("deviance", "null_deviance", "aic", "df_residual", "n_separated"):
        assert fit.glance()[name][0] == pytest.approx(plain.glance()[name][0])
    for table in (lambda model: model.drop1(), lambda model: model.anova(type=2)):
        found, wanted = (
            table(model).tidy().filter(pl.col("term").str.contains("zone")) for model in (fit, plain)
        )
        assert_frame_equal(*(own.select("df", "statistic") for own in (found, wanted)), abs_tol=1e-5)
    fit.save(tmp_path / "fit.bigreg")
    found = bigreg.load(tmp_path / "fit.bigreg").predict(rows)["fitted"]
    assert found.filter(rows["zone"] == "z").to_list() == [0, 0, 0]
    wanted = plain.predict(rows)["fitted"].filter(found.is_not_null())
    assert found.drop_nulls().to_list() == pytest.approx(wanted.to_list(), rel=1e-5)


def test_beside_absorbed_effects_a_perfect_level_costs_one_pass():
    rows = CLAIMS.filter(pl.col("zone") != "a")
    fit, rest = (
        bigreg.glm("count ~ x + zone | h", own, "poisson")
        for own in (rows, rows.filter(pl.col("zone") != "z"))
    )
    assert fit.run["partitions_read"] == rest.run["partitions_read"] + 1


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("I(count > 0)", "binomial")])
def test_a_gam_sets_levels_aside_but_not_random_ones(response, family, tmp_path):
    formula = f"{response} ~ s(x, knots = c(-3, 3)) + zone + s(agent, bs = 're')"
    bigreg.gam(formula, CLAIMS, family).save(tmp_path / "fit.bigreg")
    fit, perfect = bigreg.load(tmp_path / "fit.bigreg"), pl.col("zone").is_in(["a", "z"])
    rest = bigreg.gam(formula, CLAIMS.filter(~perfect), family)
    assert fit.separated.rows() == [("zone", "a", 8), ("zone", "z", 3)]
    assert fit.coef()["zonec"] == pytest.approx(rest.coef()["zonec"], rel=1e-4)
    assert fit.glance()["df_residual"][0] == pytest.approx(rest.glance()["df_residual"][0] + 11 - 2, abs=1e-3)
    assert set(fit.predict(CLAIMS.filter(perfect))["fitted"]) == {0}
    assert_frame_equal(*(own.predict(CLAIMS.filter(~perfect), se=True) for own in (fit, rest)), rel_tol=1e-4)


def test_partial_correlations_leave_out_a_level_that_is_set_aside():
    rest = CLAIMS.filter(~pl.col("zone").is_in(["a", "z"]))
    found, wanted = (
        np.asarray(bigreg.glm("count ~ x + zone | h", rows, "poisson").partial_correlations())
        for rows in (CLAIMS, rest)
    )
    np.testing.assert_allclose(found, wanted)
