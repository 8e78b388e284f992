"""Marginal effects, margins and contrasts, against marginaleffects and against `predict`."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bigreg
from bigreg.errors import BigregError

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = json.loads((FIXTURES / "margins.json").read_text())
ROWS = pl.read_csv(FIXTURES / "margins.csv", null_values="NA")
COMPLETE = ROWS.drop_nulls()


def mean_prediction(fit, rows=COMPLETE, **changes):
    return fit.predict(rows.with_columns(**changes))["fitted"].mean()


def slope(fit, name, rows=COMPLETE, step=1e-6):
    low, high = (mean_prediction(fit, rows, **{name: pl.col(name) + h}) for h in (-step, step))
    return (high - low) / (2 * step)


def assert_same(table, expected, keys):
    ours, theirs = (pl.DataFrame(each).sort(keys) for each in (table, expected))
    assert ours[keys].rows() == theirs[keys].rows()
    assert_allclose(ours["estimate"], theirs["estimate"], rtol=1e-5)
    assert_allclose(ours["std_error"], theirs["std.error"], rtol=1e-3)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']} {case['options']}")
def test_averages_agree_with_marginaleffects(case):
    fit = getattr(bigreg, case["call"])(case["formula"], ROWS, **case["options"] or {})
    assert_same(fit.marginal_effects(), case["effects"], ["term", "contrast"])
    assert_same(fit.marginal_effects(by="flag"), case["by"], ["term", "contrast", "flag"])
    assert_same(fit.margins("g", at={"x": [-1.5, 0.5]}), case["margins"], ["g", "x"])


KINDS = {
    "learned": lambda: bigreg.glm("yes ~ ns(x, 3) * g + poly(size, 2):scale(x)", ROWS, family="binomial"),
    "ar1": lambda: bigreg.lm("y ~ x * g", COMPLETE, ar1=True),
    "absorbed": lambda: bigreg.lm("y ~ x * g + I(x^2) | firm", ROWS),
    "absorbed glm": lambda: bigreg.glm("count ~ x * g | firm", ROWS, family="poisson"),
    "absorbed instruments": lambda: bigreg.lm("y ~ g | firm | x ~ z", ROWS),
    "lasso": lambda: bigreg.lm("y ~ x * g", ROWS).lasso(0.02),
    "gam": lambda: bigreg.gam('yes ~ s(x, k = 5) + g + s(firm, bs = "re")', ROWS, family="binomial"),
    "offset": lambda: bigreg.lm("y ~ g + x + offset(x^2)", ROWS),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_averages_its_own_predictions(kind):
    fit = KINDS[kind]()
    means = [mean_prediction(fit, g=pl.lit(level)) for level in "abc"]
    margins, effects = fit.margins("g"), fit.marginal_effects(terms=["g", "x"])
    assert_allclose(margins["estimate"], means)
    assert_allclose(effects["estimate"], [means[1] - means[0], means[2] - means[0], slope(fit, "x")], 1e-6)
    assert_allclose(fit.margins(at={"x": 0.3})["estimate"], [mean_prediction(fit, x=0.3)])
    assert ("std_error" in effects) == (kind != "lasso")
    assert ("std_error" in margins) == (kind != "lasso" and "absorbed" not in kind)
    assert_allclose(margins.pairwise().to_polars()[:2, 1:], effects.to_polars()[:2, 2:])
    assert_allclose(fit.marginal_effects(COMPLETE, ["g", "x"]).to_polars()[:, 2:], effects.to_polars()[:, 2:])


def test_absorbed_effects_give_the_errors_of_indicators():
    absorbed = bigreg.lm("y ~ x * g + log(size) | firm", ROWS).marginal_effects()
    plain = bigreg.lm("y ~ x * g + log(size) + firm", ROWS).marginal_effects(terms=["x", "g", "size"])
    assert_allclose(absorbed.to_polars()[:, 2:], plain.to_polars()[:, 2:], 1e-7)


@pytest.mark.parametrize("errors", [{}, {"vcov": "HC0"}, {"vcov": "HC0", "cluster_by": "age"}])
@pytest.mark.parametrize(
    ("effects", "indicators"),
    [("firm", "firm"), ("firm + gear", "firm + factor(gear)"), ("gear[z]", "factor(gear) * z")],
)
def test_under_a_link_the_errors_include_the_noise_of_absorbed_effects(
    effects, indicators, errors, monkeypatch
):
    monkeypatch.setattr("bigreg.interpretation.averages._GRADIENTS", 20)
    fits = [
        bigreg.glm(f"count ~ x * g {rest}", COMPLETE, "poisson", weights="size", **errors)
        for rest in (f"| {effects}", f"+ {indicators}")
    ]
    for ask in (
        lambda fit: fit.marginal_effects(terms=["x", "g"]),
        lambda fit: fit.marginal_effects(COMPLETE.head(90), "x", by="I(z > 0)"),
        lambda fit: fit.margins("g").pairwise(),
    ):
        # As shares of a coefficient's, since the small-sample factors differ.
        found, wanted = (
            np.divide(ask(fit)["std_error"], fit.tidy().filter(term="x")["std_error"][0]) for fit in fits
        )
        assert_allclose(found, wanted, 1e-5)


def test_a_regressor_that_the_effects_explain_has_no_marginal_effect_under_a_link():
    rows = COMPLETE.with_columns(ratio=pl.col("gear") / 2)
    found = bigreg.glm("count ~ ratio | gear", rows, "poisson").marginal_effects()
    assert found["estimate"] == found["std_error"] == [None]


def test_the_noise_of_several_effects_needs_the_rows_of_the_fit(tmp_path):
    (fit := bigreg.glm("count ~ x | firm + gear", COMPLETE, "poisson")).save(tmp_path / "fit.bigreg")
    loaded = bigreg.load(tmp_path / "fit.bigreg")
    assert_allclose(loaded.marginal_effects(COMPLETE)["std_error"], fit.marginal_effects()["std_error"])
    table = loaded.marginal_effects(COMPLETE.head(50))
    assert "std_error" not in table
    assert "out of reach" in table.notes[0]


def test_counts_of_trials_weigh_like_their_rows():
    cells = ROWS.group_by("g", "gear").agg(s=pl.sum("yes"), f=(1 - pl.col("yes")).sum())
    long = bigreg.glm("yes ~ g + gear", ROWS, family="binomial").marginal_effects()
    short = bigreg.glm("cbind(s, f) ~ g + gear", cells, family="binomial")
    for table in short.marginal_effects(), short.marginal_effects(cells):
        assert_allclose(table.to_polars()[:, 2:4], long.to_polars()[:, 2:4], 1e-4)
    assert len(short.marginal_effects(cells.select("g", "gear"))) == 3


def test_steps_are_contrasts_and_add_nothing_to_a_slope():
    fit = bigreg.lm("y ~ age + floor(age / 10) + I(age > 40) + cut(size, c(0, 1, 99))", ROWS)
    table = fit.marginal_effects()
    assert table["contrast"] == ["dY/dX", "TRUE - FALSE", "(1,99] - (0,1]"]
    assert_allclose(table["estimate"], np.array(list(fit.coef().values()))[[1, 3, 4]], 1e-8)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (0, 1e9), (1e8, 1)])
def test_slopes_follow_units_and_origin(origin, unit):
    expected = bigreg.lm("y ~ poly(x, 3)", COMPLETE).marginal_effects()["estimate"][0]
    moved = bigreg.lm("y ~ poly(x, 3)", COMPLETE.with_columns(x=origin + unit * pl.col("x")))
    assert_allclose(moved.marginal_effects()["estimate"][0] * unit, expected, 1e-6)


def test_a_date_has_a_slope_for_each_day():
    rows = ROWS.with_columns(day=pl.Series([date(2024, 1, 1) + timedelta(age) for age in ROWS["age"]]))
    dated, plain = bigreg.lm("y ~ poly(day, 2)", rows), bigreg.lm("y ~ poly(age, 2)", rows)
    assert_allclose(dated.marginal_effects()["estimate"], plain.marginal_effects()["estimate"], 1e-6)
    assert_allclose(
        dated.margins(at={"day": "2024-01-31"})["estimate"], plain.margins(at={"age": 30})["estimate"]
    )
    assert_allclose(dated.margins("day")["estimate"], plain.margins("age")["estimate"], atol=0.02)


def test_what_the_fit_does_not_determine_is_null():
    rows = COMPLETE.filter((pl.col("g") != "c") | ~pl.col("flag"))
    assert [value is None for value in bigreg.lm("y ~ g * flag", rows).margins("g")["estimate"]] == [0, 0, 1]
    twins = bigreg.lm("y ~ x + big + size", COMPLETE.with_columns(big=1e9 * pl.col("x")))
    assert [value is None for value in twins.marginal_effects()["estimate"]] == [1, 1, 0]
    assert bigreg.lm("y ~ sqrt(count)", ROWS).marginal_effects()["estimate"] == [None]


def test_contrasts_agree_with_wald_and_tidy():
    fit = bigreg.glm("count ~ x + g", ROWS, family="poisson", cluster_by="firm")
    assert_allclose(fit.contrast("gb - 2*gc + 1")["p_value"], fit.wald("gb - 2*gc = -1")["p_value"])
    assert_allclose(
        fit.contrast("x", "gb", exponentiate=True).to_polars()[:, 1:], fit.tidy(exponentiate=True)[1:3, 1:]
    )
    shrunk = bigreg.lm("y ~ x + g", ROWS).ridge(0.1)
    assert shrunk.contrast("2 * x").to_dicts() == [{"contrast": "2 * x", "estimate": 2 * shrunk.coef()["x"]}]


def test_a_plot_has_a_line_and_a_band_for_each_level(tmp_path):
    margins = bigreg.glm("yes ~ x * g", ROWS, family="binomial").margins("g", "x")
    (axes,) = margins.plot(tmp_path / "margins.png").axes
    assert len(axes.lines) == len(axes.collections) == 3
    assert_allclose(axes.lines[1].get_ydata(), margins.to_polars().filter(g="b")["estimate"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.margins("sise"), "did you mean 'size'"),
        (lambda fit: fit.margins("firm"), "not a predictor that can be varied"),
        (lambda fit: fit.margins(at={"g": "z"}), "g has no level 'z'"),
        (lambda fit: fit.margins(at={"size": "big"}), "size holds numbers"),
        (lambda fit: fit.margins(at={"size": [None]}), "size holds numbers"),
        (lambda fit: fit.margins(at={"size": -1}), r"log\(size\) is missing or infinite"),
        (lambda fit: fit.margins(at={"size": range(1, 10**12)}), "more than 10,000 combinations"),
        (lambda fit: fit.marginal_effects(ROWS.clear()), "No row|no rows"),
        (lambda fit: fit.contrast("g"), "several combinations"),
    ],
)
def test_wrong_questions_are_refused(call, message):
    with pytest.raises(BigregError, match=message):
        call(bigreg.lm("y ~ g + log(size) | firm", ROWS))


@pytest.mark.parametrize("formula", ["y ~ x * g + size", "y ~ x * g + size | age ~ z"])
def test_the_panel_of_a_predictor_in_an_interaction_has_its_margins(formula):
    fit = bigreg.lm(formula, ROWS)
    x, g = fit.plot("terms", ["x", "g"]).axes
    margins = fit.margins("x", "g").to_polars().filter(g="c")
    assert_allclose(x.lines[2].get_ydata(), margins["estimate"])
    assert_allclose(x.collections[2].get_paths()[0].vertices[:, 1].max(), margins["conf_high"].max())
    assert_allclose(g.lines[0].get_ydata(), fit.margins("g")["estimate"])


@pytest.mark.parametrize("formula", ["y ~ g + s(x, by = g)", "y ~ x:g"])
def test_a_number_that_is_only_in_an_interaction_has_a_panel(formula):
    fit = bigreg.gam(formula, ROWS)
    wanted = fit.margins("x", "g").to_polars().filter(g="c")["estimate"]
    for axes in (fit.plot("terms").axes[-1], *fit.plot("terms", "x").axes):
        assert_allclose(axes.lines[2].get_ydata(), wanted)


def test_lumped_numbers_have_the_effects_of_their_levels():
    fit = bigreg.lm("y ~ lump(gear, n = 2)", ROWS)
    assert_allclose(fit.marginal_effects()["estimate"], fit.tidy()["estimate"][1:])


def test_a_tiny_slope_does_not_put_the_other_effects_in_scientific_notation():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 50))
    rows = {"y": 20 * x + z + noise / 1e3, "x": x, "z": 1e7 * z}
    assert str(bigreg.lm("y ~ x + z", rows).marginal_effects()).split("dY/dX")[1].split()[0] == "20"
