"""Refinement against least squares in exact fractions."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import bigreg


@pytest.fixture(scope="module")
def rows():
    """Nearly collinear powers under large errors, which cost plain least squares half its digits."""
    rng, n = np.random.default_rng(0), 60
    x = rng.uniform(20, 30, n)
    columns = {"x": x, "g": rng.choice([*"abc"], n), "w": rng.uniform(0.1, 3, n), "o": rng.normal(size=n)}
    return pl.DataFrame({**columns, "y": x**5 + 1e4 * rng.normal(size=n), "twice": 2 * x})


def exact(matrix, response, offset, weights):
    """The coefficients and the residual sum of squares, by elimination on the cross-products."""
    fractions = np.vectorize(Fraction, otypes=[object])
    xy = np.column_stack([fractions(matrix), fractions(response) - fractions(offset)])
    table = (xy.T * fractions(weights)) @ xy
    for pivot in range(len(table) - 1):
        row = table[pivot] / table[pivot, pivot]
        table -= np.outer(table[:, pivot], row)
        table[pivot] = row
    return table[:-1, -1].astype(float), float(table[-1, -1])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "terms", ["poly(x, 5, raw = TRUE)", "x * g + I(x^2) + twice + I(x^3)", "0 + g + x + I(x^2) + offset(o)"]
)
def test_reaches_the_last_digit(terms, weights, rows, passes):
    many = pl.concat([rows] * 300)  # Repeating every row leaves the solution alone.
    fit = bigreg.lm(f"y ~ {terms}", many, weights=weights, refine=True)
    assert passes() == 2
    kept = {name: value for name, value in fit.coef().items() if value is not None}
    matrix = fit.model_matrix(rows).select(list(kept)).to_numpy()
    offset = rows["o"].to_numpy() * ("offset" in terms)
    estimates, rss = exact(matrix, rows["y"].to_numpy(), offset, rows["w"].to_numpy() ** bool(weights))
    np.testing.assert_allclose(list(kept.values()), estimates, rtol=1e-15)
    assert fit.glance()["deviance"][0] == pytest.approx(300 * rss, rel=1e-14)


def test_columns_and_weights_of_any_size_keep_the_last_digit(rows):
    spread = 10.0 ** np.linspace(-6, 6, len(rows))
    data = rows.with_columns(pl.col("x") * 1e-90, pl.col("o") * spread, pl.col("y") * 1e60, w=1 / spread)
    fit = bigreg.lm("y ~ x + I(x^2) + o + g", data, weights="w", refine=True)
    estimates, _ = exact(fit.model_matrix().to_numpy(), data["y"].to_numpy(), 0 * spread, 1 / spread)
    np.testing.assert_allclose(list(fit.coef().values()), estimates, rtol=1e-15)


def test_is_saved_and_serves_later_passes(rows, tmp_path):
    formula = "y ~ poly(x, 5, raw = TRUE)"
    fit, plain = bigreg.lm(formula, rows, refine=True), bigreg.lm(formula, rows)
    fit.with_vcov("HC1").save(tmp_path / "model.bigreg")
    loaded = bigreg.load(tmp_path / "model.bigreg")
    assert loaded.coef() == fit.coef() != plain.coef()
    assert loaded.call.endswith(", refine = TRUE)")
    np.testing.assert_allclose(loaded.tidy()["std_error"], plain.tidy(vcov="HC1")["std_error"], rtol=1e-6)


def test_derived_models_have_coefficients_of_their_own(rows):
    formula = "y ~ x + I(x^2) + I(x^3) + g"
    fit, plain = bigreg.lm(formula, rows[:40], refine=True), bigreg.lm(formula, rows[:40])
    for derive in (
        lambda model: model.submodel("y ~ x + g"),
        lambda model: model.update(". ~ . - g"),
        lambda model: model.update(subset="x > 22"),
        lambda model: model.extend(rows[40:]),
        lambda model: bigreg.merge(model, bigreg.lm(formula, rows[40:])),
    ):
        assert derive(fit).coef() == derive(plain).coef()
        assert "refine" not in derive(fit).call


def test_refusals(rows):
    with pytest.raises(bigreg.OptionError, match="refine must be"):
        bigreg.lm("y ~ x", rows, refine="yes")
