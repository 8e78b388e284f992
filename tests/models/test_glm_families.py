"""The Tweedie and negative binomial families."""

import numpy as np
import polars as pl
import pytest
from claims_cases import CLAIMS, R, assert_case
from glm_cases import name_of

import bigreg


@pytest.mark.parametrize("case", R["families"], ids=name_of)
def test_like_r(case, tmp_path):
    assert_case(case, tmp_path, 1e-6)


def test_models_with_their_own_theta_compare_by_likelihood():
    large = bigreg.glm("count ~ x + g + u", CLAIMS, "negative_binomial")
    small = large.update(". ~ x")
    assert small.glance()["theta"][0] < large.glance()["theta"][0]
    assert bigreg.anova(small, large).tidy()["statistic"][1] == pytest.approx(R["ratio"])
    assert large.drop1().tidy()["aic"].to_list() == pytest.approx(R["drop1_aic"])
    best = large.step(criterion=20)
    assert best.formula == "count ~ x"
    assert best.coef() == pytest.approx(bigreg.glm(best.formula, CLAIMS, "negative_binomial").coef())


@pytest.mark.parametrize(("power", "family"), [(0, "gaussian"), (1, "quasipoisson"), (2, "gamma")])
def test_whole_powers_are_the_usual_families(power, family):
    fit = bigreg.glm("t ~ x + g", CLAIMS, "tweedie", power=power)
    assert fit.coef() == pytest.approx(bigreg.glm("t ~ x + g", CLAIMS, family, "log").coef())


@pytest.mark.parametrize("theta", [0.05, 2, 40])
def test_theta_shares_the_passes(theta):
    rng = np.random.default_rng(1)
    x, t = rng.normal(size=150_000), rng.uniform(1, 9, 150_000)
    y = rng.poisson(t * np.exp(x / 3) * rng.gamma(theta, 1 / theta, len(x)))
    fit = bigreg.glm("y ~ x + offset(log(t))", pl.DataFrame({"x": x, "t": t, "y": y}), "negative_binomial")
    assert fit.glance()["theta"][0] == pytest.approx(theta, rel=0.1)
    assert fit.run["rows_read"] <= 5 * len(x)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("cost ~ x", {"family": "tweedie"}, "needs power="),
        ("cost ~ x", {"family": "tweedie", "power": 0.5}, "1 or more.*not 0.5"),
        ("cost ~ x", {"family": "tweedie", "power": 2.5}, "is 0 in .* above zero"),
        ("x ~ u", {"family": "tweedie", "power": 1.5}, "zero or more"),
        ("x ~ u", {"family": "negative_binomial"}, "zero or more"),
        ("count ~ x", {"family": "negative_binomial", "theta": 0}, "above zero"),
        ("count ~ x", {"family": "poisson", "theta": 2}, 'family="negative_binomial"'),
        ("w ~ x", {"family": "negative_binomial"}, 'infinity.*family="poisson"'),
    ],
)
def test_bad_input(formula, options, words):
    with pytest.raises(bigreg.BigregError, match=words):
        bigreg.glm(formula, CLAIMS, **options)
