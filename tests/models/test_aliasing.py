"""Which columns are aliased, and which predictions a fit with such columns determines."""

import numpy as np
import polars as pl
import pytest

import bigreg


def single_precision(n=4000):
    rng = np.random.default_rng(3)
    lat, lon, a, b = rng.normal([[40.75], [-73.98], [50], [30]], [[0.01], [0.01], [5], [3]], (4, n))
    y = 1e4 * (lat - 40.75) * (lon + 73.98) + rng.normal(size=n)
    rows = pl.DataFrame({"y": y, "lat": lat, "lon": lon, "a": a, "b": b, "year": rng.integers(2018, 2024, n)})
    return rows.cast(pl.Float32).with_columns(
        total=pl.col("a") + pl.col("b"), area=pl.col("a") * pl.col("b"), g=rng.integers(0, 2, n)
    )


FITTERS = {
    "lm": bigreg.lm,
    "glm": bigreg.glm,
    "rlm": bigreg.rlm,
    "ar1": lambda formula, rows: bigreg.lm(formula, rows, ar1=True),
    "absorbed": lambda formula, rows: bigreg.lm(f"{formula} | g", rows),
    "by": lambda formula, rows: bigreg.lm_by(formula, rows, by="g"),
}


@pytest.mark.parametrize("kind", FITTERS)
@pytest.mark.parametrize("terms", ["lat * lon + I(lat^2) + I(lon^2)", "year + I(year^2)"])
def test_float32_keeps_the_terms_that_its_values_in_float64_keep(terms, kind):
    rows = single_precision()
    narrow, wide = (
        FITTERS[kind](f"y ~ {terms}", each).tidy()["estimate"]
        for each in (rows, rows.cast({pl.Float32: pl.Float64}))
    )
    assert narrow.null_count() == 0
    np.testing.assert_allclose(narrow, wide, rtol=1e-4)


@pytest.mark.parametrize(
    ("terms", "aliased"),
    [
        ("total + a + b", ["b"]),
        ("a + b + total + I(a^2)", ["total"]),
        ("a * b + area", ["a:b"]),
        ("log(a) + log(b) + log(area)", ["log(area)"]),
        ("(a + b + total) * lat", ["total", "total:lat"]),
    ],
)
def test_a_float32_column_that_was_rounded_from_others_is_aliased(terms, aliased):
    coefficients = bigreg.lm(f"y ~ {terms}", single_precision()).coef()
    assert [name for name, value in coefficients.items() if value is None] == aliased


def empty_cells():
    cells = [("control", "none"), ("A", "low"), ("A", "high"), ("B", "low"), ("B", "high")] * 24
    rng = np.random.default_rng(2)
    return pl.DataFrame(cells, ["arm", "dose"], orient="row").with_columns(
        y=rng.normal(size=120), x=1e6 + rng.normal(size=120), g=np.arange(120) % 2, year=2024
    )


@pytest.mark.parametrize("kind", FITTERS)
@pytest.mark.parametrize("terms", ["arm * dose", "dose * arm + x", "0 + arm:dose", "C(arm, sum) + dose"])
def test_a_prediction_in_an_empty_cell_is_like_one_for_an_unseen_level(terms, kind):
    rows = empty_cells()
    fit, new = FITTERS[kind](f"y ~ {terms}", rows), rows.head(3).with_columns(dose=pl.lit("none"))
    np.testing.assert_allclose(fit.predict(rows)["fitted"], fit.predict()["fitted"], atol=1e-8)
    assert fit.predict(new, unseen="null")["fitted"].is_null().to_list() == [False, True, True]
    with pytest.raises(bigreg.DataError, match=r"does not determine.*arm.* 'A'"):
        fit.predict(new)


@pytest.mark.parametrize("kind", FITTERS)
@pytest.mark.parametrize(("terms", "moved"), [("a + b + total", "total"), ("a + constant", "constant")])
def test_a_row_must_keep_the_dependences_of_the_fits_columns(terms, moved, kind):
    rows = single_precision().with_columns(constant=2024)
    fit = FITTERS[kind](f"y ~ {terms}", rows.head(500))
    assert fit.predict(rows)["fitted"].null_count() == 0
    off = rows.with_columns(pl.col(moved) + 1)
    assert fit.predict(off, unseen="null")["fitted"].null_count() == len(rows)


def test_a_regressor_that_the_effects_explain_cannot_change_in_a_prediction():
    rows = empty_cells().with_columns(size=pl.col("g") * 3.7)
    fit = bigreg.lm("y ~ x + size | g", rows)
    new = rows.head(2).with_columns(size=3.7)
    assert fit.predict(new, unseen="null")["fitted"].is_null().to_list() == [True, False]


def test_accuracy_checks_the_cells_and_the_model_matrix_does_not():
    fit, new = bigreg.lm("y ~ arm * dose", empty_cells()), empty_cells().with_columns(dose=pl.lit("none"))
    assert fit.model_matrix(new)["armB"].null_count() == 0
    with pytest.raises(bigreg.DataError, match="does not determine"):
        fit.accuracy(new)
