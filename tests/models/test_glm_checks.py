"""A glm's checks find what is planted and nothing else, and new rows get residuals and plots."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bigreg

RNG = np.random.default_rng(5)
X, Z = RNG.normal(size=(2, 20_000))
MEAN = np.exp(0.3 + 0.4 * X)
ROWS = pl.DataFrame(
    {
        "x": X,
        "z": Z,
        "w": RNG.uniform(1, 2, len(X)),
        "count": RNG.poisson(MEAN),
        "rare": RNG.poisson(MEAN / 50),
        "spread": RNG.poisson(MEAN * RNG.gamma(2, 0.5, len(X))),
        "inflated": RNG.poisson(3 * MEAN) * (RNG.random(len(X)) < 0.8),
        "yes": RNG.binomial(1, special.expit(X)),
        "bent": RNG.binomial(1, special.expit(X + 0.3 * Z**2)),
        "skewed": RNG.binomial(1, -np.expm1(-np.exp(X + Z))),
        "won": RNG.binomial(10, special.expit(X)),
        "streaky": RNG.binomial(10, special.expit(X + RNG.normal(size=len(X)))),
    }
)


@pytest.mark.parametrize(
    ("response", "family", "finding"),
    [
        ("count", "poisson", "No check"),
        ("rare", "poisson", "No check"),
        ("yes", "binomial", "No check"),
        ("cbind(won, 10 - won)", "binomial", "No check"),
        ("spread", "quasipoisson", "No check"),
        ("spread", "poisson", "overdispersed"),
        ("cbind(streaky, 10 - streaky)", "binomial", "overdispersed"),
        ("inflated", "poisson", "excess zeros"),
        ("bent", "binomial", "effect of z is curved"),
        ("skewed", "binomial", "link may not suit"),
        ("skewed", "binomial", "not calibrated"),
    ],
)
def test_findings(response, family, finding):
    assert finding in " ".join(bigreg.glm(f"{response} ~ x + z", ROWS, family).diagnose().findings)


def test_robust_errors_are_not_urged_on_a_model_that_has_them():
    findings = bigreg.glm("spread ~ x", ROWS, "poisson", vcov="HC1").diagnose().findings
    assert findings[0].endswith("robust standard errors allow for that.")


def test_the_checks_have_their_textbook_values():
    fit = bigreg.glm("spread ~ x + z", ROWS, "poisson")
    rows, y = fit.augment(), ROWS["spread"].to_numpy()
    mu, checks = rows["fitted"].to_numpy(), {row["check"]: row for row in fit.diagnose().to_dicts()}
    assert checks["Overdispersion"]["effect"] == pytest.approx(((y - mu) ** 2 / mu).sum() / (len(y) - 3))
    assert checks["Excess zeros"]["effect"] == pytest.approx(
        (y == 0).mean() - stats.poisson.pmf(0, mu).mean()
    )
    working = ROWS.with_columns(target=(y - mu) / mu, mu=mu, square=rows["link"] ** 2)
    added = bigreg.lm("target ~ x + z + square", working, weights="mu").tidy()
    assert checks["Link"]["statistic"] == pytest.approx(added["statistic"][-1] ** 2, rel=1e-5)


def test_the_terms_of_a_poisson_model_fill_an_axis_of_logs():
    (axes,) = bigreg.glm("rare ~ x", ROWS, "poisson").plot("terms").axes
    assert axes.get_ylabel() == "Effect on log(rare)" and np.ptp(axes.get_ylim()) < 5


def test_the_residuals_of_two_outcomes_are_binned():
    first = bigreg.glm("yes ~ x", ROWS, "binomial").plot().axes[0]
    points = first.collections[0].get_offsets()
    assert len(points) == 50 and abs(points[:, 1]).max() < 0.1


@pytest.mark.parametrize("family", [None, "poisson"])
def test_new_rows_get_the_residuals_that_they_would_have_in_the_fit(family):
    rows = ROWS[:300]
    fit = bigreg.glm("count ~ x", rows, family, weights="w") if family else bigreg.lm("count ~ x", rows)
    new = rows[:100].with_columns(count=rows["count"][:100].scatter(0, None))
    found, own = fit.augment("z", data=new), fit.augment("z", data=rows)
    assert "hat" in own and "hat" not in found
    assert_allclose(found[1:], own[1:100].select(found.columns))
    assert found["resid"][0] is None and found["fitted"][0] == own["fitted"][0]
    assert fit.augment(data=new.select("x")).columns == ["fitted"]


def test_observed_against_predicted_takes_new_rows():
    (axes,) = bigreg.lm("count ~ x", ROWS).plot("observed", data=ROWS[:50]).axes
    assert axes.collections[0].get_offsets()[:, 1].tolist() == ROWS["count"][:50].to_list()
    fit = bigreg.glm("yes ~ x", ROWS, "binomial")
    (axes,) = fit.plot("observed", data=iter([ROWS[:50]])).axes
    assert axes.lines[0].get_ydata().tolist() == fit.calibration(ROWS[:50], 5)["observed"]


@pytest.mark.filterwarnings("error")
def test_an_exact_fit_has_no_standardised_residuals():
    rows = pl.DataFrame({"x": [1.0, 2.0, 4.0, 8.0], "y": 0.0})
    assert bigreg.glm("y ~ x", rows).augment()["std_resid"].to_list() == [None] * 4
