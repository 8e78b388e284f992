"""`predict(se=True)` and `tidy(exponentiate=True)`."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bigreg
from bigreg.errors import ModelError

rng = np.random.default_rng(3)
ROWS = pl.DataFrame(
    {"x": rng.normal(size=90), "g": rng.choice(list("abc"), 90), "y": rng.poisson(3, 90), "z": rng.random(90)}
)


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_a_prediction_has_the_error_of_the_delta_method(vcov):
    fit = bigreg.glm("y ~ x * g", ROWS, family="poisson", vcov=vcov)
    x = fit.model_matrix().to_numpy()
    expected = np.sqrt(np.einsum("ij,jk,ik->i", x, np.asarray(fit.vcov()), x))
    assert_allclose(fit.predict(se=True, scale="link")["std_error"], expected)
    both = fit.predict(ROWS, "confidence", se=True)
    assert_allclose(both["std_error"], expected * both["fitted"].to_numpy())
    assert both.drop("std_error").equals(fit.predict(ROWS, "confidence"))


def test_groups_and_responses_have_the_errors_of_their_members():
    own = ROWS.filter(pl.col("g") == "b")
    expected = bigreg.lm("y ~ x", own).predict(own, "prediction", se=True)
    assert_allclose(bigreg.lm_by("y ~ x", ROWS, by="g").predict(own, "prediction", se=True), expected)
    assert_allclose(bigreg.lm("cbind(y, z) ~ x", own).predict(se=True)["std_error_y"], expected["std_error"])


def test_absorbed_effects_give_a_prediction_no_error():
    with pytest.raises(ModelError, match="se=True needs standard errors for its predictions"):
        bigreg.lm("y ~ x | g", ROWS).predict(se=True)


def test_only_estimates_and_limits_are_exponentiated():
    scaled = ["estimate", "conf_low", "conf_high"]
    for fit in bigreg.glm("y ~ x", ROWS, family="poisson"), bigreg.lm_by("y ~ x", ROWS, by="g"):
        plain, ratios = fit.tidy(), fit.tidy(exponentiate=True)
        assert_allclose(ratios[scaled], np.exp(plain[scaled].to_numpy()))
        assert ratios.drop(scaled).equals(plain.drop(scaled))


def test_a_cell_inside_one_cluster_has_an_error_of_zero():
    rng, n = np.random.default_rng(0), 400
    g = np.where(np.arange(n) < 40, np.arange(n), 40 + np.arange(n) % 2)
    rows = pl.DataFrame({"g": g, "x": rng.normal(size=n), "y": rng.normal(size=n), "c": np.arange(n) % 50})
    errors = bigreg.lm("y ~ x + factor(g)", rows, cluster_by="c").predict(rows, se=True)["std_error"]
    assert errors.null_count() == 0
    assert errors[:40].max() < 1e-6
