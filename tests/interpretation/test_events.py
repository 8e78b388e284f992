"""`i()`, against fixest, and the plot of its coefficients."""

import json
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import bigreg

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = json.loads((FIXTURES / "events.json").read_text())
ROWS = pl.read_csv(FIXTURES / "margins.csv", null_values="NA")
STUDY = "y ~ x + i(gear, treated, ref = 4) | g"


@pytest.mark.parametrize("formula", CASES)
def test_names_and_numbers_are_fixests(formula):
    found = bigreg.lm(formula, ROWS).coef()
    assert found == pytest.approx(CASES[formula], rel=1e-8)
    assert list(found) == list(CASES[formula]) or "gear, g" in formula or "i.gear" in formula


def test_a_power_is_a_square_only_of_one_variable_in_a_formula_with_a_bar():
    def names(formula):
        return list(bigreg.lm(formula, ROWS).coef())

    assert names("y ~ 0 + x^2") == ["x"]
    assert names("y ~ (x + age)^2 | g") == ["x", "age", "x:age"]
    assert names("y ~ 0 | x + x^2 ~ age + age^2") == ["x", "I(x^2)"]
    assert bigreg.lm("y ~ x | g", ROWS).update(". ~ . + x^2").formula == "y ~ x + I(x^2) | g"


def test_a_study_is_saved_updated_and_merged(tmp_path):
    bigreg.lm(STUDY, ROWS).save(tmp_path / "study.bigreg")
    fit = bigreg.load(tmp_path / "study.bigreg")
    assert_frame_equal(
        fit.submodel(". ~ . - x").tidy(), bigreg.lm(STUDY.replace("x + ", ""), ROWS.drop_nulls()).tidy()
    )
    assert_allclose(fit.wald("gear::3:treated")["p_value"], fit.tidy()["p_value"][1])
    assert_allclose(fit.drop1()["p_value"][-1], fit.wald("gear::3:treated", "gear::10:treated")["p_value"])
    formula = "y ~ i(gear, treated, ref = 4)"
    parts = (bigreg.lm(formula, ROWS.filter(test)) for test in (pl.col("age") < 40, pl.col("age") >= 40))
    assert_frame_equal(bigreg.merge(*parts).tidy(), bigreg.lm(formula, ROWS).tidy())


def test_marginal_effects_vary_the_columns_of_a_study():
    rows = ROWS.drop_nulls()
    pooled = bigreg.glm("yes ~ factor(gear) + i(gear, treated, ref = 4)", rows, "binomial")
    table = pooled.marginal_effects()
    assert list(zip(table["term"], table["contrast"], strict=True))[1:] == [
        ("gear", "10 - 3"),
        ("treated", "1 - 0"),
    ]
    on, off = (pooled.predict(rows.with_columns(treated=value))["fitted"].mean() for value in (1, 0))
    assert_allclose(table["estimate"][-1], on - off)
    assert "log odds" in pooled.plot("events").axes[0].get_title("left")
    absorbed = bigreg.lm("y ~ i(gear, treated, ref = 4) | gear", rows)
    assert absorbed.marginal_effects()["term"] == ["treated"]


def test_the_plot_shows_the_reference_in_its_place():
    fit = bigreg.lm(STUDY, ROWS)
    (axes,) = fit.plot("events").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["3", "4", "10"]
    assert_allclose(
        axes.lines[-1].get_ydata(), [fit.coef()["gear::3:treated"], 0, fit.coef()["gear::10:treated"]]
    )
    assert "reference: 4" in axes.get_xlabel()
    (axes,) = bigreg.lm("y ~ i(gear, g, ref = c(10, 3))", ROWS).plot("events").axes
    assert [list(line.get_ydata() != 0) for line in axes.lines[-3:]] == [[False, True, False]] * 3


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("i(gear, treated, ref = 5)", "'5'"),
        ("i(gear, treated, ref = c(4, 5))", "'5' is not a level"),
        ("i(gear, g)", "needs a reference"),
        ("i(gear, keep = 3)", "no argument 'keep'"),
        ("i()", "needs the argument"),
    ],
)
def test_wrong_calls_are_refused(terms, message):
    with pytest.raises(bigreg.BigregError, match=message):
        bigreg.lm(f"y ~ {terms}", ROWS)
