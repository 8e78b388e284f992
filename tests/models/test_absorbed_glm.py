"""A glm with absorbed effects against the same with indicators. test_panels.py compares it with fixest."""

import numpy as np
import polars as pl
import pytest

import bigreg

close = np.testing.assert_allclose


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(5), 900
    a, b, (x, z) = rng.integers(12, size=n), rng.integers(5, size=n), rng.normal(size=(2, n))
    eta = 0.3 * x + np.sin(a) / 3 + b / 8
    columns = {"count": rng.poisson(np.exp(eta)), "hit": rng.binomial(3, 1 / (1 + np.exp(-eta)))}
    columns |= {"size": rng.gamma(9, (3 + eta) / 9), "g": rng.choice([*"uvw"], n), "w": rng.poisson(2, n)}
    return pl.DataFrame({"a": a.astype(str), "b": b.astype(str), "x": x, "z": z, **columns})


@pytest.mark.parametrize("effects", ["a", "a + b"])
@pytest.mark.parametrize(
    ("response", "family", "link"),
    [
        ("I(count * 1e-9)", "quasipoisson", None),
        ("I(count * 1e9 + 0.5)", "poisson", None),
        ("count", "poisson", "sqrt"),
        ("cbind(hit, 3 - hit)", "binomial", "cloglog"),
        ("ifelse(hit > 1, 'yes', 'no')", "quasibinomial", "cauchit"),
        ("size", "gamma", None),
        ("size", "inverse_gaussian", "identity"),
        ("size", "gaussian", "log"),
    ],
)
def test_like_indicators(rows, response, family, link, effects):
    fit, plain = (
        bigreg.glm(f"{response} ~ x + g + offset(z / 99) {mark} {effects}", rows, family, link, weights="w")
        for mark in "|+"
    )
    got, expected = fit.glance().row(0, named=True), plain.glance().row(0, named=True)
    for name in ("deviance", "null_deviance", "df_null", "df_residual", "aic", "dispersion", "nobs"):
        close(np.array(got[name], float), np.array(expected[name], float), 1e-5, err_msg=name)
    close(fit.tidy()["estimate"], plain.tidy()["estimate"][1:4], 1e-5, 1e-7)
    factor = np.sqrt((got["nobs"] - 1) / got["df_residual"])
    close(fit.tidy()["std_error"], plain.tidy()["std_error"][1:4] * factor, 1e-5)
    close(fit.tidy(vcov="HC0")["std_error"], plain.tidy(vcov="HC0")["std_error"][1:4], 1e-5)
    close(fit.predict(rows)["fitted"], plain.predict(rows)["fitted"], 1e-5)


@pytest.mark.parametrize("family", [{"family": "negative_binomial"}, {"family": "tweedie", "power": 1.4}])
def test_families_with_a_parameter(rows, family):
    fit, plain = (
        bigreg.glm(f"I(count * hit) ~ x + offset(z / 9) {mark} a + b", rows, **family) for mark in "|+"
    )
    for name in plain.glance().select(pl.selectors.matches("theta|deviance|dispersion")).columns:
        close(fit.glance()[name], plain.glance()[name], 1e-6)
    close(fit.coef()["x"], plain.coef()["x"], 1e-6)
    close(fit.drop1()["deviance"], plain.drop1()["deviance"][:2], 1e-6)


@pytest.mark.parametrize("kind", [2, 3])
def test_terms_inside_an_interaction_are_tested_beside_an_offset(rows, kind):
    fit, plain = (
        bigreg.glm(f"count ~ x * g + offset(z / 9) {mark} a", rows, "poisson").anova(type=kind).tidy()
        for mark in "|+"
    )
    expected = plain.filter(pl.col("term").is_in(["x", "g", "x:g"]))
    close(fit["statistic"], expected["statistic"], 1e-5)


def test_held_rows_spare_passes_and_change_no_bit(rows, tmp_path):
    for number, part in enumerate(rows.iter_slices(400)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    held, read = (
        bigreg.glm("count ~ x + g | a + b", str(tmp_path), "poisson", weights="w", memory=memory)
        for memory in (None, "60MB")
    )
    assert held.run["rows_read"] == 2 * len(rows) < read.run["rows_read"]
    assert held.tidy().equals(read.tidy())
    assert held.effects().equals(read.effects())


def test_tests_of_terms_and_influence(rows):
    fit, plain = (
        bigreg.glm(f"count ~ {terms}", rows, "poisson") for terms in ("x + g + z | a", "a + x + g + z")
    )
    close(fit.anova()["p_value"][1:], plain.anova()["p_value"][2:], 1e-6)
    close(fit.anova(2)["p_value"], plain.anova(2)["p_value"][1:], 1e-6)
    close(fit.drop1()["aic"], np.delete(plain.drop1()["aic"], 1), 1e-9)
    assert fit.step().formula == "count ~ x | a"
    assert fit.update(". ~ . - g").coef() == pytest.approx(
        bigreg.glm("count ~ x + z | a", rows, "poisson").coef()
    )
    wider = bigreg.glm("count ~ x + g + z | a + b", rows, "poisson")
    close(
        bigreg.anova(fit, wider)["p_value"][1],
        bigreg.anova(plain, plain.update(". ~ . + b"))["p_value"][1],
        1e-6,
    )
    for name in ("fitted", "resid", "hat", "cooks_d", "dfbetas_x"):
        close(fit.augment(dfbetas=True)[name], plain.augment(dfbetas=True)[name], 1e-5, 1e-8)
    intercept = fit.effects()["estimate"][0]
    assert intercept == pytest.approx(plain.coef()["(Intercept)"], rel=1e-6)


def test_levels_are_set_aside_repeatedly(rows, tmp_path):
    """Without p, which never fails, r never succeeds; without r, q has one row."""
    extra = pl.DataFrame({"a": [*"ppqq0"], "b": [*"r0r0r"], "x": 0.5, "y": [1, 1, 0, 1, 0]})
    rows = rows.select("a", "b", "x", y=(pl.col("hit") > 1).cast(pl.Int64))
    fit, without = (bigreg.glm("y ~ x | a + b", own, "binomial") for own in (pl.concat([extra, rows]), rows))
    fit.save(tmp_path / "fit.bigreg")
    fit = bigreg.load(tmp_path / "fit.bigreg")
    assert fit.glance()["nobs", "n_separated"].row(0) == (900, 5)
    assert "5 row(s), in 2 level(s) of a, 1 level(s) of b" in str(fit.summary())
    close(
        fit.tidy(cluster_by="a", data=[extra, rows])["std_error"], without.tidy(cluster_by="a")["std_error"]
    )
    assert fit.predict(pl.concat([extra, rows[:1]]))["fitted"].is_null().to_list() == [True] * 5 + [False]
    with pytest.raises(bigreg.DataError, match="never met"):
        fit.predict(rows.with_columns(a=pl.lit("new")))


def test_rows_that_two_effects_separate_together_fade_away(rows):
    """The levels p and r can part without end, which changes only the row that has a zero."""
    extra = pl.DataFrame({"a": [*"ppp"], "b": [*"rr0"], "x": [0.1, 0.1, 0.3], "count": [2, 3, 0]})
    rows = rows.select(extra.columns)
    fit, without = (bigreg.glm("count ~ x | a + b", own, "poisson") for own in ([extra, rows], rows))
    assert fit.coef() == pytest.approx(without.coef(), rel=1e-7)


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        (
            "count ~ x + I((count == 0) * (z > 1)) | a + b",
            "poisson",
            r"estimate for I\(\(count == 0\) \* \(z > 1\)\);",
        ),
        ("count ~ x + I((count == 0) * (z > 1) + (b == '2')) | a + b", "poisson", r"estimate for I\("),
        ("I(x > 0) ~ x + z | a", "binomial", "estimate for x"),
        ("I(hit > 1 | z > 2) ~ x + pmax(z, 2) | a + b", "binomial", r"estimate for pmax\(z, 2\);"),
        ("I(a == '1') ~ x | a + b", "binomial", "never varies within their levels"),
    ],
)
def test_separation_by_regressors(rows, formula, family, words):
    with pytest.raises(bigreg.SeparationError, match=words):
        bigreg.glm(formula, rows, family)


def test_a_regressor_that_the_effects_explain_is_aliased(rows):
    fit, plain = (bigreg.glm(f"count ~ x {more} | a + b", rows, "poisson") for more in ("+ I(b == '1')", ""))
    assert fit.coef() == {"x": pytest.approx(plain.coef()["x"]), 'I(b == "1")TRUE': None}
    assert bigreg.glm("count ~ 1 | a + b", rows, "poisson").glance()["df_residual"][0] == 900 - 16
