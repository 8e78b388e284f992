"""A glm that starts from an earlier fit."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import bigreg

FORMULA = "y ~ x + factor(g) + offset(log(t))"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(3)
    x, g, t = rng.normal(size=30_000), rng.integers(0, 6, 30_000), rng.uniform(1, 4, 30_000)
    y = rng.poisson(t * np.exp(x / 3 + g / 9) * rng.gamma(3, 1 / 3, len(x)))
    return pl.DataFrame({"x": x, "g": g, "t": t, "y": y})


@pytest.mark.parametrize(("family", "passes"), [("poisson", 2), ("negative_binomial", 3)])
def test_a_nightly_refit_takes_few_passes(rows, family, passes, tmp_path):
    bigreg.glm(FORMULA, rows.head(29_700), family).save(tmp_path / "old.bigreg")
    fit, fresh = (
        bigreg.glm(FORMULA, rows, family, start=own) for own in (bigreg.load(tmp_path / "old.bigreg"), None)
    )
    assert fit.run["rows_read"] <= passes * len(rows)
    assert fit.coef() == pytest.approx(fresh.coef(), abs=1e-6)
    assert fit.glance()["null_deviance"][0] == pytest.approx(fresh.glance()["null_deviance"][0], rel=1e-5)


@pytest.mark.parametrize(("response", "family"), [("y", "poisson"), ("I(y > 0)", "binomial")])
def test_rare_levels_that_move_a_little_cost_no_pass(response, family):
    rng, n = np.random.default_rng(0), 60_000
    g, x = rng.geometric(0.15, n).clip(max=25), rng.normal(size=n)
    rows = pl.DataFrame({"g": g, "x": x, "y": rng.poisson(np.exp(x / 3 - 1.5))})
    model = partial(bigreg.glm, f"{response} ~ x + factor(g)", family=family)
    fit, fresh = model(rows, start=model(rows.head(59_700))), model(rows)
    assert fit.run["rows_read"] == 2 * n
    assert fit.coef() == pytest.approx(fresh.coef(), abs=1e-7)
    np.testing.assert_allclose(fit.tidy()["std_error"], fresh.tidy()["std_error"], rtol=1e-4)


def test_a_perfect_level_costs_a_refit_no_pass(rows):
    rows = rows.with_columns(g=pl.when((pl.col("y") == 0) & (pl.col("x") > 2)).then(9).otherwise("g"))
    model = partial(bigreg.glm, FORMULA, family="tweedie", power=1.5)
    fit = model(rows, start=model(rows.head(29_900)))
    assert len(fit.separated) == 1
    assert fit.run["rows_read"] == 2 * len(rows)
    assert fit.coef() == pytest.approx(model(rows).coef(), abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("formula", "before", "after"),
    [
        (FORMULA, "g > 0", None),
        (FORMULA, None, "g > 0"),
        (FORMULA, "g != 2", "g != 4"),
        ("y ~ x", None, None),
        (f"{FORMULA} | I(t > 2)", None, None),
    ],
)
def test_levels_and_terms_may_change(rows, formula, before, after):
    old = bigreg.glm(formula, rows, "poisson", subset=before)
    fit, fresh = (bigreg.glm(FORMULA, rows, "poisson", subset=after, start=own) for own in (old, None))
    assert fit.coef() == pytest.approx(fresh.coef(), abs=1e-7)


def test_a_start_is_a_glm(rows):
    with pytest.raises(bigreg.OptionError, match="start must be"):
        bigreg.glm(FORMULA, rows, "poisson", start=[0, 1])
