"""Bad input gets one clear sentence."""

import numpy as np
import polars as pl
import pytest

import bigreg

ROWS = pl.DataFrame(
    {
        "y": [1.0, 3.0, 2.0, 5.0, 4.0, 7.0],
        "income": [0.0, 1.0, 2.0, 3.0, 4.0, 6.0],
        "wild": [0.0, 1.0, np.inf, 3.0, 4.0, 6.0],
        "g": list("aabbcc"),
        "same": ["k"] * 6,
        "never": pl.Series([None] * 6, dtype=pl.Float64),
    }
)


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ income + * g", {}, r"(?s)income \+ \* g.*\^"),
        ("~ income", {}, "no response"),
        ("y ~ incme", {}, "'incme'.*did you mean 'income'"),
        ("g ~ income", {}, "response g is text"),
        ("y ~ wild", {}, "'wild' has an infinite value in .*rows.parquet"),
        ("y ~ log(income)", {}, r"log\(income\), computed from 'income', has an infinite.*rows.parquet"),
        ("y ~ income + same", {}, "same has only the level 'k'"),
        ("y ~ g", {"subset": "income < 2"}, "g has only the level 'a'"),
        ("y ~ never", {}, r"no usable rows.*never: 6"),
        ("y ~ g", {"subset": "income > 9"}, "none meets the subset"),
        ("y ~ g", {"subset": "income"}, "must be a condition"),
        ("y ~ g", {"weights": "income - 1"}, "weights .* are negative in .*rows.parquet"),
        ("y ~ g", {"weights": "0 * income"}, "zero weight"),
        ("y ~ g", {"weights": "g"}, "one number for each row"),
        ("y ~ g", {"weights": [1, 2]}, "column's name"),
        ("y ~ g", {"contrasts": {"h": "sum"}}, "not a factor of the formula"),
        ("y ~ g", {"contrasts": {"g": "deviation"}}, "must be one of"),
        ("y ~ g", {"memroy": "1GB"}, "did you mean 'memory'"),
    ],
)
def test_a_fit_is_refused(formula, options, message, tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(bigreg.BigregError, match=message):
        bigreg.lm(formula, tmp_path / "rows.parquet", **options)


def test_an_infinite_value_outside_the_subset_does_no_harm():
    assert bigreg.lm("y ~ wild", ROWS, subset="is.finite(wild)").run["rows_used"] == 5


@pytest.mark.parametrize("formula", ["y ~ id", "y ~ factor(n)", "y ~ factor(n %% 500):factor(n %/% 500)"])
def test_an_id_is_refused_as_a_factor(formula):
    rows = pl.select(n=pl.int_range(100_000)).with_columns(y="n", id=pl.format("u{}", "n"))
    with pytest.raises(bigreg.ModelError, match="the limit is 6,000"):
        bigreg.lm(formula, rows)


def test_levels_that_pass_the_limit_only_together_are_refused():
    pieces = (pl.select(y=pl.int_range(start, start + 2_000)) for start in range(0, 10**9, 2_000))
    with pytest.raises(bigreg.ModelError, match="the limit is 6,000"):
        bigreg.lm("y ~ factor(y)", pieces)


def test_missing_values_are_counted_by_column():
    rows = ROWS.with_columns(a=pl.Series([None, None, 1, 2, 4, 3]), b=pl.Series([1, None, -1, 2, 5, 9]))
    summary = bigreg.lm("y ~ I(a^2) + sqrt(b)", rows).summary()
    assert (summary.statistics["n_missing"], summary.missing) == (3, {"a": 2, "b": 1, "sqrt(b)": 1})


def test_a_saturated_fit_has_estimates_and_no_errors():
    table = bigreg.lm("y ~ income + I(income^2)", ROWS[:2]).tidy()
    assert table["estimate"].to_list() == [pytest.approx(1), pytest.approx(2), None]
    assert table["std_error"].null_count() == 3


def test_a_model_without_columns():
    fit = bigreg.lm("y ~ 0 + offset(income)", ROWS)
    assert (fit.coef(), fit.glance()["deviance"][0]) == ({}, pytest.approx(10))
    assert fit.predict(ROWS, "confidence")["upper"].to_list() == ROWS["income"].to_list()


@pytest.mark.parametrize("function", [bigreg.lm, bigreg.glm, bigreg.rlm, bigreg.cv])
@pytest.mark.parametrize("data", ["rows.parquet", "~/rows.parquet", ROWS])
def test_a_formula_in_the_place_of_the_data_is_noticed(function, data):
    with pytest.raises(bigreg.OptionError, match=r"formula comes first.*'y ~ income \* g'"):
        function(data, "y ~ income * g")


def test_lm_points_to_glm():
    with pytest.raises(bigreg.OptionError, match=r"no option 'family'; use bigreg\.glm"):
        bigreg.lm("y ~ income", ROWS, family="poisson")
