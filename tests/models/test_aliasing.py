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
