"""Iterated fits on data large enough to be sampled, and on data that has no answer."""

import numpy as np
import polars as pl
import pytest
from cluster_parts import local_client
from scipy import optimize, special

import bigreg

ROWS = 400_000


def draw(rng, eta):
    return (rng.random(len(eta)) < special.expit(eta)).astype(float)


def newton(x, y, family):
    """The estimates and their errors by the textbook, in memory."""
    b = np.eye(x.shape[1])[0] * (special.logit if family == "binomial" else np.log)(y.mean())
    for _ in range(30):
        mu = special.expit(x @ b) if family == "binomial" else np.exp(x @ b)
        covariance = np.linalg.inv((x.T * (mu * (1 - mu) if family == "binomial" else mu)) @ x)
        step = covariance @ (x.T @ (y - mu))
        b += step / max(1, abs(step).max())
        if abs(step).max() < 1e-12:
            return b, np.sqrt(covariance.diagonal())
    raise AssertionError


def assert_at_the_maximum(fit, x, y, family="binomial"):
    estimates, errors = newton(np.column_stack([np.ones(len(y)), *x]), np.asarray(y, float), family)
    assert abs((fit.tidy()["estimate"].to_numpy() - estimates) / errors).max() < 1e-4
    np.testing.assert_allclose(fit.tidy()["std_error"], errors, rtol=1e-4)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Eight files. The level "rare" is only at the end of one, where no sample looks."""
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("large")
    x, z, g = (
        rng.normal(size=ROWS),
        rng.random(ROWS),
        rng.choice(["a", "b", "c", "rare"], ROWS, p=[0.5, 0.3, 0.2, 0]),
    )
    g[149_970:150_000] = "rare"
    eta = x - z + 0.5 * (g == "b") + 2 * (g == "rare")
    outcomes = {
        "yes": draw(rng, eta),
        "count": rng.poisson(np.exp(eta / 2)),
        "size": rng.gamma(3, np.exp(eta / 3)),
        "y": eta + rng.standard_t(3, ROWS),
    }
    data = pl.DataFrame({"x": x, "z": z, "g": g, **outcomes})
    data = data.with_columns(answer=pl.when(pl.col("yes") == 1).then(pl.lit("yes")).otherwise(pl.lit("no")))
    for number, part in enumerate(data.iter_slices(ROWS // 8)):
        part.write_parquet(folder / f"{number}.parquet")
    return data, str(folder)


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("yes ~ x + z", "binomial", "logit"),
        ("answer ~ x + z", "binomial", "probit"),
        ("count ~ x + offset(-z / 2)", "poisson", "log"),
        ("size ~ x + z", "gamma", "log"),
    ],
)
def test_four_passes_are_enough(large, passes, formula, family, link):
    fit = bigreg.glm(formula, large[1], family, link)
    assert passes() <= 4
    tight = bigreg.glm(formula, large[1], family, link, tolerance=1e-11)
    np.testing.assert_allclose(fit.tidy()["estimate"], tight.tidy()["estimate"], rtol=0, atol=1e-6)
    np.testing.assert_allclose(fit.tidy()["std_error"], tight.tidy()["std_error"], rtol=1e-4)
    for name in ("deviance", "null_deviance", "aic"):
        assert fit.glance()[name][0] == pytest.approx(tight.glance()[name][0], rel=1e-9)
    assert fit.accuracy()["nobs"] == [ROWS]  # The fit knows its own rows again.


@pytest.mark.parametrize(("response", "family"), [("yes", "binomial"), ("count", "poisson")])
def test_a_level_that_the_sample_lacks(large, response, family):
    data, folder = large
    x = [data["x"], data["z"], *(data["g"] == level for level in ("b", "c", "rare"))]
    assert_at_the_maximum(bigreg.glm(f"{response} ~ x + z + g", folder, family), x, data[response], family)


def test_a_misleading_sample():
    rng = np.random.default_rng(2)
    x = np.sort(rng.exponential(size=ROWS))
    y = rng.poisson(np.exp(2 * np.minimum(x, 1)))
    assert_at_the_maximum(bigreg.glm("y ~ x", pl.DataFrame({"x": x, "y": y}), "poisson"), [x], y, "poisson")
    by_outcome = pl.DataFrame({"x": x, "y": np.where(y > 5, "many", "few")}).sort("y")
    assert_at_the_maximum(bigreg.glm("y ~ x", by_outcome, "binomial"), [x], y > 5)


@pytest.mark.parametrize(
    ("formula", "psi", "most"),
    [
        ("y ~ x + z", "huber", 6),
        ("y ~ x + z", "bisquare", 7),
        ("size ~ x + z", "huber", 10),  # Skewed, so that the scale and the coefficients move each other.
        ("y ~ x * g", "huber", 16),  # The sample lacks a level.
    ],
)
def test_a_large_robust_fit_is_exact_in_few_passes(large, passes, formula, psi, most):
    data, folder = large
    fit = bigreg.rlm(formula, folder, psi)
    assert passes() <= most
    rows = fit.augment()
    assert fit.glance()["sigma"][0] == pytest.approx(rows["resid"].abs().median() / 0.6745, rel=1e-14)
    x = fit.model_matrix(data).to_numpy()
    assert abs((rows["resid"] * rows["weight"]).to_numpy() @ x / ROWS).max() < 2e-6


def test_the_bits_do_not_depend_on_how_it_runs(large, tmp_path):
    def fits(**options):
        logistic = bigreg.glm("answer ~ x + g + offset(z)", large[1], "binomial", **options)
        robust = bigreg.rlm("y ~ x", large[1], "bisquare", tolerance=1e-4, **options)
        return [table.to_dicts() for fit in (logistic, robust) for table in (fit.tidy(), fit.glance())]

    wanted = fits()
    assert fits(scheduler="sync", memory="200MB") == wanted
    assert fits(memory="4GB", cache=tmp_path) == fits(cache=tmp_path) == wanted
    assert (
        bigreg.glm("answer ~ x + g + offset(z)", large[1], "binomial", cache=tmp_path).run["rows_read"] == 0
    )
    with local_client(2, processes=False) as client:
        assert fits(scheduler=client) == wanted


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_complete_separation(link):
    x = np.random.default_rng(3).normal(size=500)
    with pytest.raises(bigreg.SeparationError, match="no finite estimate for x;"):
        bigreg.glm("y ~ x", pl.DataFrame({"x": x, "y": x > 0.3}), "binomial", link)


@pytest.mark.parametrize(("response", "family"), [("yes", "binomial"), ("count", "quasipoisson")])
def test_separation_by_one_level(large, response, family):
    for rows in (large[0], large[0][149_900:150_100]):
        data = rows.with_columns(pl.col(response) * (pl.col("g") != "rare"))
        rest = bigreg.glm(f"{response} ~ x + g", data.filter(pl.col("g") != "rare"), family)
        for term in ("g", "relevel(factor(g), 'rare')"):
            fit = bigreg.glm(f"{response} ~ x + {term}", data, family)
            assert fit.separated["level"].to_list() == ["rare"]
            assert fit.coef()["x"] == pytest.approx(rest.coef()["x"])


def test_one_row_among_many_separates(large):
    data = large[0].with_columns(only=pl.int_range(ROWS) == 222_222)
    assert bigreg.glm("yes ~ x + only", data, "binomial").separated.rows() == [("only", "TRUE", 1)]
    with pytest.raises(bigreg.SeparationError, match="only"):
        bigreg.glm("yes ~ x + as.numeric(only)", data, "binomial")


def test_a_response_with_one_outcome():
    with pytest.raises(bigreg.SeparationError, match="y is 0 in every usable row"):
        bigreg.glm("y ~ x", pl.DataFrame({"x": [1, 2, 3], "y": [0, 0, 0]}), "poisson")


def test_rare_events_are_no_separation():
    rng = np.random.default_rng(4)
    x, y, b = rng.normal(size=ROWS), np.zeros(ROWS), np.arange(ROWS) % 2
    y[[5, 100_000, 333_333, 399_999]] = 1
    fit = bigreg.glm("y ~ x + b", pl.DataFrame({"x": x, "y": y, "b": b}), "binomial")
    assert_at_the_maximum(fit, [x, b], y)


def test_strong_effects_are_no_separation():
    x = np.linspace(-1, 1, 2001)
    y = x > 0
    y[[999, 1002]] = True, False
    fit = bigreg.glm("y ~ x", pl.DataFrame({"x": x, "y": y}), "binomial")
    b = list(fit.coef().values())
    assert b[1] > 500
    assert abs((y - special.expit(b[0] + b[1] * x)) @ np.column_stack([x**0, x])).max() < 1e-9


def test_a_far_row_is_no_separation():
    rng = np.random.default_rng(5)
    x = rng.normal(size=200)
    near = pl.DataFrame({"x": x, "y": draw(rng, x)})
    far = near.vstack(pl.DataFrame({"x": [1e6], "y": [1.0]}))
    wanted = bigreg.glm("y ~ x", near, "binomial").coef()
    assert bigreg.glm("y ~ x", far, "binomial").coef() == pytest.approx(wanted, rel=1e-8)


@pytest.mark.parametrize("seed", range(40))
def test_separation_is_what_a_linear_programme_finds(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(25), rng.normal(size=25), rng.integers(0, 3, 25), np.arange(25) < 4])
    y = draw(rng, x @ [-1, 2, 1, 1])
    signed = x * (2 * y - 1)[:, None]
    separated = optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(25), bounds=(-1, 1)).fun < -1e-7
    data, link = pl.DataFrame(np.column_stack([y, x[:, 1:]]), list("yabc")), ("logit", "probit")[seed % 2]
    try:
        bigreg.glm("y ~ .", data, "binomial", link)
    except bigreg.SeparationError:
        assert separated
    else:
        assert not separated


def test_steps_that_leave_the_family_are_halved():
    """R's first step gives negative means here, and it asks for starting values."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = rng.gamma(1, np.exp(x))
    mu = (
        bigreg.glm("y ~ x", pl.DataFrame({"x": x, "y": y}), "inverse_gaussian").predict()["fitted"].to_numpy()
    )
    np.testing.assert_allclose([mu.sum(), mu @ x], [y.sum(), y @ x], rtol=1e-7)


def test_no_convergence_is_an_error(large):
    with pytest.raises(bigreg.ConvergenceError, match="still moving after 2 iterations") as caught:
        bigreg.glm("yes ~ x", large[0].head(100), "binomial", max_iterations=2)
    assert not isinstance(caught.value, bigreg.SeparationError)
    with pytest.raises(bigreg.ConvergenceError, match="runs into the edge"):
        bigreg.glm("yes ~ x", large[0].head(1000), "binomial", "log")
    with pytest.raises(bigreg.ConvergenceError, match="No coefficients were found"):
        bigreg.glm("size ~ 0 + x", large[0].head(100), "gamma", "identity")
