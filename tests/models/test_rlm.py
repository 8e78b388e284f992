"""rlm gives the answers of MASS."""

import numpy as np
import polars as pl
import pytest
from glm_cases import DATA, PATH, R, assert_like_r, name_of

import bigreg


@pytest.mark.parametrize("case", R["robust"], ids=name_of)
def test_like_mass(case):
    fit = bigreg.rlm(data=PATH, **case["arguments"])
    assert_like_r(fit.tidy(), case["tests"], 1e-7)
    assert_like_r(fit.glance(), {"sigma": case["sigma"]}, 1e-8)
    assert_like_r(fit.augment().head(3), case["rows"])
    if case["sandwich"]:
        assert_like_r(fit.tidy(vcov="HC0"), {"std_error": case["sandwich"]})


def test_printed_summary():
    text = str(bigreg.rlm("y ~ x + z + g", PATH).summary())
    assert "rlm(formula = y ~ x + z + g, psi = psi.huber, data = " in text
    assert "Value Std. Error t value" in text
    assert f"Residual standard error: {R['robust'][0]['sigma']:.4g} on 152 degrees of freedom" in text
    assert "(2 observations deleted due to missingness: x 2)" in text


def test_aliased_columns_and_rows_without_weight():
    fit = bigreg.rlm("y ~ x + z + I(x - z)", DATA, "bisquare", weights="k")
    plain = bigreg.rlm("y ~ x + z", DATA.filter(pl.col("k") > 0), "bisquare", weights="k")
    assert fit.coef()["I(x - z)"] is None
    assert_like_r(fit.tidy().head(3), plain.tidy().to_dict(as_series=False), 1e-9)


@pytest.mark.parametrize("gross", [1e9, 1e15, 9.97e36])
def test_a_gross_outlier_changes_nothing_and_hides_nothing(gross):
    far, further = (DATA.with_columns(y=DATA["y"].clone().scatter(0, value)) for value in (1e3, gross))
    fit = bigreg.rlm("y ~ x + z", further)
    assert fit.coef() == pytest.approx(bigreg.rlm("y ~ x + z", far).coef(), rel=1e-7)
    with pytest.raises(bigreg.DataError, match="not those of the fit"):
        fit.residual_quantiles(data=further.with_columns(pl.col("y") + 0.3))


def partly_exact(share, level, rows):
    """The response is `level` in about that share of the rows, and above it in the others."""
    random = np.random.default_rng(1)
    x, noise, draw = random.normal(size=rows), random.normal(size=rows), random.random(rows)
    return pl.DataFrame({"x": x, "y": level + np.where(draw < share, 0, 5 * abs(noise))})


@pytest.mark.parametrize("rows", [500, 110_000])
@pytest.mark.parametrize("level", [0, 7])
@pytest.mark.parametrize("psi", ["huber", "bisquare"])
def test_a_scale_that_collapses_on_the_way_is_refused(psi, level, rows):
    with pytest.raises(bigreg.ModelError, match="More than half of the rows are fitted exactly"):
        bigreg.rlm("y ~ x", partly_exact(0.8, level, rows), psi)


def test_many_zeros_need_not_collapse_the_scale():
    fit = bigreg.rlm("y ~ x", partly_exact(0.55, 0, 110_000))
    of_mass = [1.11533636, -0.00565708, 1.65630517]  # With acc = 1e-9.
    assert [*fit.coef().values(), fit.glance()["sigma"][0]] == pytest.approx(of_mass, abs=2e-5)


def test_units_do_not_matter():
    wanted = bigreg.rlm("y ~ x", DATA).coef()["x"]
    assert 1e170 * bigreg.rlm("I(y / 1e170) ~ x", DATA).coef()["x"] == pytest.approx(wanted, rel=1e-9)


def test_predictions_and_saving(tmp_path):
    fit = bigreg.rlm("y ~ x", PATH)
    fit.save(tmp_path / "model.bigreg")
    loaded = bigreg.load(tmp_path / "model.bigreg")
    assert loaded.augment().equals(fit.augment())
    at_zero = loaded.predict(pl.DataFrame({"x": [0.0]}), "confidence").row(0)
    assert at_zero == pytest.approx(fit.tidy()["estimate", "conf_low", "conf_high"].row(0))


def test_refusals():
    with pytest.raises(bigreg.FormulaError, match="rlm cannot absorb"):
        bigreg.rlm("y ~ x | g", DATA)
    with pytest.raises(bigreg.OptionError, match="psi must be one of"):
        bigreg.rlm("y ~ x", DATA, "tukey")
    with pytest.raises(bigreg.OptionError, match="k must be"):
        bigreg.rlm("y ~ x", DATA, k=0)
    with pytest.raises(bigreg.ModelError, match="HC3 needs"):
        bigreg.rlm("y ~ x", DATA).tidy(vcov="HC3")
    with pytest.raises(bigreg.ConvergenceError, match="after 2 iterations"):
        bigreg.rlm("y ~ x", DATA, max_iterations=2)
    for exact in ("2 * z", "0"):
        with pytest.raises(bigreg.ModelError, match="More than half of the rows are fitted exactly"):
            bigreg.rlm(f"ifelse(z > 2.8, y, {exact}) ~ z", DATA)
    torn = pl.DataFrame({"y": [*np.linspace(-1, 1, 30), -50, 50], "g": ["a"] * 30 + ["b"] * 2})
    with pytest.raises(bigreg.ModelError, match="determine gb were rejected"):
        bigreg.rlm("y ~ g", torn, "bisquare")
