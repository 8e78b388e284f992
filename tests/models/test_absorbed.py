"""Absorbed effects against lm with indicators and against fixest; see scripts/fixtures/absorbed.R."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import bigreg
from bigreg.cli import bigreg as command

FIXTURES = Path(__file__).parents[1] / "fixtures"
R = json.loads((FIXTURES / "absorbed.json").read_text())
CSV = str(FIXTURES / "absorbed.csv")
ROWS = pl.read_csv(CSV, null_values="NA")


def assert_close(got, expected, rtol=1e-9):
    np.testing.assert_allclose(np.array(list(got), float), np.array(expected, float), rtol, atol=1e-13)


def case_name(case):
    return " ".join(str(case[key]) for key in ("formula", "weights", "subset", "cluster_by") if case.get(key))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The rows in order, in files that each miss some levels."""
    folder = tmp_path_factory.mktemp("panel")
    for number, part in enumerate(ROWS.iter_slices(37)):
        part.write_parquet(folder / f"{number}.parquet")
    return str(folder)


@pytest.fixture
def short_tasks(monkeypatch):
    """Every partition is summarised on its own, so that levels and cells must be merged."""
    monkeypatch.setattr("bigreg.estimators.absorbed.moments.EffectMoments.state_bytes", 0)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("case", R["fits"], ids=case_name)
def test_like_lm_with_indicators(case, merged, files, short_tasks):
    fit = bigreg.lm(case["formula"], files if merged else CSV, weights=case["weights"], subset=case["subset"])
    table, glance = fit.tidy(), fit.glance().row(0, named=True)
    assert table["term"].to_list() == case["term"]
    assert_close(table["estimate"], case["estimate"])
    assert_close(table["std_error"], case["std_error"])
    assert {name: glance[name] for name in case["glance"]} == pytest.approx(case["glance"], rel=1e-10)
    assert_close(fit.anova()["sum_sq"], case["sum_sq"])
    assert "Absorbed effects" in str(fit.summary())
    if not case["subset"] and case["weights"] != "w0":
        assert_close(fit.predict()["fitted"][:12], case["fitted"])
        assert_close(fit.predict(ROWS[:12])["fitted"], case["fitted"])


@pytest.mark.parametrize("case", R["errors"], ids=case_name)
def test_robust_errors_like_fixest(case, files):
    fit = bigreg.lm(case["formula"], files, weights=case["weights"])
    table = fit.tidy(vcov="HC1", cluster_by=case["cluster_by"])
    assert_close(table["std_error"], case["std_error"], 1e-8)
    assert_close(table["p_value"], case["p_value"], 1e-6)


def test_influence_with_one_effect():
    fit = bigreg.lm("y ~ x + z | firm", CSV, weights="w")
    rows = fit.augment(dfbetas=True)[:12]
    for name, expected in R["influence"].items():
        regular = rows["hat"].to_numpy() < 1
        assert_close(rows[name].filter(regular), np.array(expected, float)[regular])
    assert_close(fit.tidy(vcov="HC3")["std_error"], R["hc3"])
    assert fit.influential(1)["cooks_d"][0] == pytest.approx(fit.augment()["cooks_d"].max())


def test_several_effects_give_residuals_and_no_leverage():
    fit = bigreg.lm("y ~ x + z | firm + year", CSV)
    rows = fit.augment(keep="y")
    assert rows.columns == ["y", "fitted", "resid"]
    assert_close(rows["fitted"] + rows["resid"], rows["y"])
    assert fit.accuracy(ROWS)["rmse"] == pytest.approx([(rows["resid"] ** 2).mean() ** 0.5])
    assert fit.summary(residuals=True, cluster_by="firm").residual_quantiles[2] == pytest.approx(
        rows["resid"].median()
    )
    for ask in (fit.influential, lambda: fit.tidy(vcov="HC3"), lambda: fit.augment(dfbetas=True)):
        with pytest.raises(bigreg.ModelError, match="only with one absorbed effect"):
            ask()


def test_effects_are_the_coefficients_of_indicators():
    effects = bigreg.lm("y ~ x + z | firm + year", CSV, subset="year > 2000").effects()
    names = [f"{e.replace('year', 'factor(year)')}{level}" for e, level in effects["effect", "level"].rows()]
    expected = {name: value for name, value in R["effects"].items() if name not in ("x", "z")}
    assert [name for name in names if name != "factor(year)2001"] == list(expected)
    assert_close(effects["estimate"], [expected.get(name, 0) for name in names])
    assert effects["nobs"].sum() == 2 * (ROWS["year"] > 2000).sum()


@pytest.mark.parametrize("effects", ["island + firm", "year + age + firm", "region:year + firm"])
def test_effects_add_up_to_the_fitted_values(effects):
    fit, total = bigreg.lm(f"y ~ x | {effects}", CSV), 0
    for name in effects.split(" + "):
        levels = ROWS.select(pl.concat_str(name.split(":"), separator=":")).to_series()
        total += levels.replace_strict(dict(fit.effects(name)["level", "estimate"].rows()))
    assert_close(total + fit.coef()["x"] * ROWS["x"], fit.predict()["fitted"])


def test_each_component_has_a_level_at_zero():
    effects = bigreg.lm("y ~ x | firm + island", CSV).effects("island")
    assert effects.filter(pl.col("estimate") == 0)["level"].to_list() == ["1", "11", "21"]


def test_predictions_that_the_fit_does_not_determine():
    fit = bigreg.lm("y ~ x + g | firm + island", CSV)
    new = pl.DataFrame(
        {
            "firm": ["f01", "new", "f01", None, "f01", "f02"],
            "island": [11, 11, 21, 11, 11, 22],
            "g": [*"uuuu?v"],
        }
    ).with_columns(x=1.0)
    assert fit.predict(new, unseen="null")["fitted"].is_null().to_list() == [0, 1, 1, 1, 1, 0]
    with pytest.raises(bigreg.DataError, match="firm has the level 'new'"):
        fit.predict(new)
    with pytest.raises(bigreg.DataError, match="firm 'f01' and island '21', which no rows of the fit link"):
        fit.predict(new[2:3])
    cohorts = bigreg.lm("y ~ x | firm + year + age", CSV, subset="year > 2000")
    new = pl.DataFrame({"firm": "f01", "year": 2003, "age": [22, 21], "x": 0})
    assert cohorts.predict(new, unseen="null")["fitted"].is_null().to_list() == [False, True]


@pytest.mark.parametrize(
    ("column", "effect", "first"),
    [
        (pl.col("id") + 2**60, "k", str(2**60 + 1000)),
        (pl.col("id").cast(pl.UInt64) + pl.lit(2**63, pl.UInt64), "k", str(2**63 + 1000)),
        (pl.col("id") / 16_000, "factor(k)", "0.0625"),
        (pl.col("id").cast(pl.Float32), "factor(k)", "1000"),
        (pl.col("id").cast(pl.Date), "k", "1972-09-27"),
        (pl.col("firm").cast(pl.Categorical), "k", "f01"),
        (pl.col("firm").cast(pl.Enum(ROWS["firm"].unique().sort(descending=True))), "k", "f37"),
        (pl.col("firm"), "toupper(k)", "F01"),
        (pl.col("id"), "factor(k / 1000)", "1"),
    ],
)
def test_any_type_names_levels(column, effect, first):
    rows = ROWS.with_columns(k=pl.when(pl.col("holey").is_not_null()).then(column))
    fit, plain = bigreg.lm(f"y ~ x | {effect} + flag", rows), bigreg.lm("y ~ x | holey + flag", ROWS)
    assert fit.coef() == pytest.approx(plain.coef(), rel=1e-12)
    assert fit.summary().missing == {"k": ROWS["holey"].null_count()}
    assert_close(fit.predict(rows)["fitted"], plain.predict()["fitted"])
    assert fit.effects()["level"][0] == first


def test_new_data_may_hold_levels_in_another_type():
    fit = bigreg.lm("y ~ x | id + year", ROWS.with_columns(pl.col("year").cast(pl.String)))
    assert fit.predict(ROWS.with_columns(pl.col("id").cast(pl.Float64))).equals(fit.predict())


def test_a_fraction_in_float32_is_its_shortest_decimal():
    rows = ROWS.with_columns(k=pl.col("year").cast(pl.String).str.replace("20", "0.").cast(pl.Float64))
    both = rows, rows.cast({"k": pl.Float32})
    for fitted, new in (both, both[::-1]):
        fit = bigreg.lm("y ~ x | factor(k)", fitted)
        assert fit.predict(new).equals(fit.predict())
        assert "0.01" in fit.effects()["level"]


@pytest.mark.parametrize("effect", ["z", "year + log(z)", "year:z"])
def test_a_fraction_after_the_bar_is_not_taken_for_a_level(effect):
    with pytest.raises(bigreg.FormulaError, match=r"an instrument is written.*factor\("):
        bigreg.lm(f"y ~ x | {effect}", ROWS.with_columns(z=pl.col("x").abs() + 0.5))


def test_saving_and_the_command(tmp_path, files):
    fit = bigreg.lm("y ~ x + g | firm + region:year", files).with_vcov(cluster_by="firm")
    fit.save(path := str(tmp_path / "model.bigreg"))
    loaded = bigreg.load(path)
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.predict(ROWS).equals(fit.predict(ROWS))
    assert loaded.tidy(cluster_by="year").equals(fit.tidy(cluster_by="year"))
    printed = CliRunner().invoke(command, ["effects", path, "--effect", "firm", "--format", "json"])
    assert json.loads(printed.stdout)["rows"] == fit.effects("firm").to_dicts()


def test_slopes_on_the_command_line(tmp_path):
    ROWS.write_parquet(path := str(tmp_path / "rows.parquet"))
    printed = CliRunner().invoke(command, ["fit", formula := "y ~ x | firm[year]", path, "--format", "json"])
    assert json.loads(printed.stdout)["coefficients"][0]["estimate"] == bigreg.lm(formula, path).coef()["x"]


def test_tests_of_terms_are_those_of_indicators():
    terms, sums = "x * g + z", {"g": "sum"}
    fit = bigreg.lm(f"y ~ {terms} | firm + year", CSV, contrasts=sums)
    spelled = bigreg.lm(f"y ~ firm + factor(year) + {terms}", CSV, contrasts=sums)
    for kind in (2, 3):
        assert_close(fit.anova(kind)["p_value"], spelled.anova(kind)["p_value"][2:])
    for options in ({}, {"vcov": "HC0"}, {"vcov": "HAC", "lags": 3}):
        got, expected = (model.wald("g", "x + z = 1", **options) for model in (fit, spelled))
        assert_close(got["p_value"], expected["p_value"])
    by_default = bigreg.lm(f"y ~ {terms} | firm + year", CSV).anova(3)
    assert_close(by_default["p_value"], fit.anova(3)["p_value"])


def test_anova_tests_the_effects():
    formulas = ["y ~ x", "y ~ x + region | year", "y ~ x | region + firm", "y ~ x + z | firm:region + year"]
    spelled = ["y ~ x", "y ~ x + region + factor(year)", "y ~ x + firm", "y ~ x + z + firm + factor(year)"]
    fits, plain = ([bigreg.lm(formula, CSV, weights="w") for formula in some] for some in (formulas, spelled))
    for i, j in [(0, 2), (1, 3), (3, 2)]:
        rss, df = np.array([plain[k].glance()["deviance", "df_residual"].row(0) for k in (i, j)]).T
        expected = (rss[0] - rss[1]) / (df[0] - df[1]) / (rss / df)[df.argmin()]
        assert bigreg.anova(fits[i], fits[j])["statistic"][1] == pytest.approx(expected, rel=1e-9)
    with pytest.raises(bigreg.ModelError, match="not nested"):
        bigreg.anova(fits[1], fits[2])
    with pytest.raises(bigreg.ModelError, match="different rows"):
        bigreg.anova(fits[2], bigreg.lm("y ~ x | firm", CSV))


def test_update_fits_afresh():
    updated = bigreg.lm("y ~ x | firm", CSV).update(". ~ . + z | . + year", weights="w", data=ROWS)
    assert updated.tidy().equals(bigreg.lm("y ~ x + z | firm + year", ROWS, weights="w").tidy())


def test_passes(passes):
    for formula, count in {"x + flag": 1, "x * g": 1, "x + near": 2, "g + size": 2}.items():
        bigreg.lm(f"y ~ {formula} | firm + year", ROWS)
        assert passes() == count


def test_same_bits_on_any_scheduler_and_from_the_cache(files, tmp_path, short_tasks):
    runs = [{"scheduler": "sync"}, {"scheduler": "threads"}, {"cache": tmp_path}, {"cache": tmp_path}]
    first, *others = (bigreg.lm("y ~ x + z | firm + year + shift", files, weights="w", **run) for run in runs)
    assert all(fit.tidy().equals(first.tidy()) and fit.effects().equals(first.effects()) for fit in others)
    once, again = (bigreg.lm("y ~ x + z | firm", files, weights="w", cache=tmp_path) for _ in range(2))
    assert again.effects().equals(once.effects())
    assert again.run["partitions_read"] == 0
    assert first.run["partitions_read"] == once.run["partitions_read"] > 1


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_sorted_panel_beside_shuffled_rows(weights, short_tasks):
    parts = [pl.concat([ROWS] * 3).sort("firm", "year"), ROWS]
    fit = bigreg.lm("y ~ x + z | firm + year", parts, weights=weights)
    assert fit.coef() == pytest.approx(bigreg.lm(fit.formula, ROWS, weights=weights).coef(), rel=1e-11)


def test_origin_and_units_do_not_matter():
    rows = ROWS.with_columns((pl.col("x") * 1000).round())
    plain = bigreg.lm("y ~ x + z | firm + year", rows).tidy()
    moved = rows.with_columns(pl.col("x") + 1e12, pl.col("z") * 1e-100)
    assert_close(bigreg.lm("y ~ x + z | firm + year", moved).tidy()["statistic"], plain["statistic"], 1e-11)


@pytest.mark.parametrize(
    ("effects", "terms"),
    [
        ("firm[year]", "firm + firm:I(year - 2000)"),
        ("firm[year] + year", "firm + firm:I(year - 2000) + factor(year)"),
        ("shift + firm[[z]]", "shift + firm:z"),
        ("region^shift[z, log(w)] + firm", "region:shift + region:shift:z + region:shift:log(w) + firm"),
        ("firm[size] + shift[flag]", "firm + shift + shift:flag"),
    ],
)
def test_slopes_by_level_are_like_interactions(effects, terms, files, tmp_path):
    fit, plain = (
        bigreg.lm(f"y ~ x | {effects}", files, weights="w"),
        bigreg.lm(f"y ~ x + {terms}", CSV, weights="w"),
    )
    fit.save(tmp_path / "fit.bigreg")
    assert_close(fit.tidy().row(0)[1:], plain.tidy().row(1)[1:], 1e-8)
    assert_close(
        bigreg.load(tmp_path / "fit.bigreg").predict(ROWS)["fitted"], plain.predict()["fitted"], 1e-8
    )
    assert fit.update(". ~ .").coef() == pytest.approx(fit.coef(), rel=1e-10)


def test_slopes_are_listed_and_may_be_undetermined():
    fit = bigreg.lm("y ~ x | firm[year]", CSV)
    level, slope = (fit.effects(name)["estimate"][0] for name in ("firm", "firm[[year]]"))
    new = pl.DataFrame({"firm": ["f01", "f31", "f31"], "year": [2020, 2001, 2002], "x": 0})
    fitted = fit.predict(new, unseen="null")["fitted"]
    assert fitted[0] == pytest.approx(level + 2020 * slope)
    assert fitted.is_null().to_list() == [False, False, True]
    assert fit.update(". ~ . | . - firm[[year]]").formula == "y ~ x | firm"
    assert bigreg.anova(bigreg.lm("y ~ x | firm", CSV), fit)["df"][1] == 31  # Six firms have one year.


def test_as_many_levels_as_rows():
    fit = bigreg.lm("y ~ x | k + year", ROWS.with_row_index("k"))
    assert fit.coef() == {"x": None}
    assert fit.glance()["df_residual"][0] == 0


def test_the_intercept_is_always_absorbed():
    assert bigreg.lm("y ~ 0 + g + x | firm", CSV).coef() == bigreg.lm("y ~ g + x | firm", CSV).coef()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bigreg.lm("y ~ x | firm", CSV, ar1=True), "both absorbed effects and ar1"),
        (lambda: bigreg.lm("y ~ x | firm", CSV, refine=True), "both absorbed effects and refine"),
        (lambda: bigreg.lm("y ~ x | poly(z, 2)", CSV), "several columns"),
        (lambda: bigreg.lm("y ~ x | firm[g]", CSV), "g is text or a factor"),
        (lambda: bigreg.lm("y ~ x | firm[[z]]", CSV), "need an effect with intercepts"),
        (lambda: bigreg.lm("y ~ x | firm[]", CSV), "Between the brackets"),
        (lambda: bigreg.lm("y ~ x[z] | firm", CSV), "cannot index"),
        (lambda: bigreg.lm("y ~ x | y", CSV), "is the response"),
        (lambda: bigreg.lm("y ~ x | firm", CSV, subset="x > 99"), "no usable rows"),
        (lambda: bigreg.lm("y ~ x | firm", CSV).predict(interval="confidence"), "An interval needs"),
        (lambda: bigreg.lm("y ~ x | firm", CSV).effects("frim"), "did you mean 'firm'"),
        (lambda: bigreg.lm("y ~ x | firm", CSV).tidy(vcov="HC1", data=ROWS[1:]), "not those of the fit"),
        (lambda: bigreg.cv("y ~ x | firm", CSV), "absorb"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(bigreg.BigregError, match=words):
        call()
