"""glm gives R's answers."""

import numpy as np
import polars as pl
import pytest
from glm_cases import COMPLETE, DATA, PATH, R, assert_like_r, name_of

import bigreg


@pytest.fixture(scope="module", params=R["tables"], ids=name_of)
def thorough(request):
    return bigreg.glm(data=COMPLETE, **request.param["arguments"]), request.param


@pytest.mark.parametrize("case", R["fits"], ids=name_of)
def test_fit_and_predictions(case):
    fit = bigreg.glm(data=PATH, **case["arguments"])
    assert_like_r(fit.tidy(), {"term": case["terms"], "estimate": case["coef"]}, 1e-7)
    assert_like_r(fit.tidy().drop_nulls("estimate"), case["tests"], 1e-7)
    assert_like_r(fit.glance(), case["glance"], 1e-8)
    for scale in ("link", "response"):
        assert_like_r(fit.predict(DATA.head(6), "confidence", 0.9, scale=scale), case[scale], 1e-7)
    assert fit.augment()["resid"].pow(2).sum() == pytest.approx(case["glance"]["deviance"], rel=1e-9)


def test_printed_summary(thorough):
    fit, case = thorough
    lines = [line.rstrip() for line in str(fit.summary(residuals=True)).splitlines()]
    first = lines.index("Deviance Residuals:")
    wanted = [line.rstrip() for line in case["printed"]]
    assert lines[first : first + len(wanted)] == wanted
    assert lines[-1] == f"Number of Fisher Scoring iterations: {fit.glance()['iterations'][0]}"


def test_sandwich_errors(thorough):
    fit, case = thorough
    options = {"site": {"cluster_by": "site"}, "HAC": {"vcov": "HAC", "lags": 3}}
    for kind, errors in case["errors"].items():
        assert_like_r(fit.tidy(**options.get(kind, {"vcov": kind})), {"std_error": errors})
    assert "Standard errors: clustered by site (12)" in str(fit.summary(cluster_by="site"))


def test_residuals_and_influence(thorough):
    fit, case = thorough
    assert_like_r(fit.augment(dfbetas=True).head(12), case["rows"])
    assert fit.influential(1, by="student_resid")["row"].to_list() == [case["furthest"]]
    assert fit.influential(1)["cooks_d"][0] == pytest.approx(fit.augment()["cooks_d"].max())


def test_the_second_level_of_text_is_the_success():
    by_text = bigreg.glm("answer ~ x + g", PATH, "binomial")
    assert by_text.coef() == pytest.approx(bigreg.glm("1 - yes ~ x + g", PATH, "binomial").coef())
    assert by_text.accuracy(DATA)["me"] == pytest.approx([0], abs=1e-9)
    declared = DATA.with_columns(pl.col("answer").cast(pl.Enum(["reject", "unused", "agree"])))
    assert bigreg.glm("answer ~ x", declared, "binomial").coef() == pytest.approx(
        bigreg.glm("yes ~ x", PATH, "binomial").coef()
    )


def test_the_gaussian_family_is_lm():
    plain, fit = (function("y ~ x + g", DATA, weights="k") for function in (bigreg.lm, bigreg.glm))
    assert_like_r(fit.tidy(), plain.tidy().to_dict(as_series=False), 1e-10)
    assert_like_r(fit.glance(), plain.glance()["aic", "bic", "deviance"].to_dict(as_series=False), 1e-10)
    wanted = plain.predict(DATA, "prediction").to_dict(as_series=False)
    assert_like_r(fit.predict(DATA, "prediction"), wanted, 1e-10)


def test_a_row_without_weight_is_a_row_left_out():
    wild = pl.DataFrame({"size": [-1.0], "z": [1e4], "w": [0.0]})
    data = DATA["size", "z", "w"]
    with_it, without = (bigreg.glm("size ~ z", d, "gamma", weights="w") for d in (data.vstack(wild), data))
    assert_like_r(with_it.glance(), without.glance().to_dict(as_series=False), 1e-10)
    assert_like_r(with_it.tidy(vcov="HC3"), without.tidy(vcov="HC3").to_dict(as_series=False), 1e-10)
    assert with_it.augment()["resid"][-1] == 0


def test_a_saturated_fit():
    table = pl.DataFrame({"n": [10, 2000000, 30, 7], "a": list("ppqq"), "b": list("rsrs")})
    fit = bigreg.glm("n ~ a * b", table, "poisson")
    np.testing.assert_allclose(fit.augment()["fitted"], table["n"], rtol=1e-10)
    assert fit.glance()["deviance"][0] < 1e-7
    assert bigreg.glm("cbind(n, n) ~ a * b", table, "binomial").coef()["aq"] == pytest.approx(0, abs=1e-12)


def test_a_model_without_coefficients():
    fit = bigreg.glm("count ~ 0 + offset(log(t))", DATA, "poisson")
    y, mu = DATA["count"].to_numpy(), DATA["t"].to_numpy()
    deviance = 2 * np.sum(y * np.log(np.maximum(y, 1) / mu) - y + mu)
    assert fit.glance()["deviance", "null_deviance"].row(0) == pytest.approx((deviance, deviance))


def test_an_interval_stops_where_the_link_does():
    fit = bigreg.glm("size ~ z", DATA, "gamma")
    b = fit.coef()
    edge = pl.DataFrame({"z": [-0.99 * b["(Intercept)"] / b["z"]]})
    fitted, lower, upper = fit.predict(edge, "confidence").row(0)
    assert 0 < lower < fitted < upper == np.inf


def test_saving(tmp_path):
    fit = bigreg.glm("answer ~ x + g", PATH, "quasibinomial", "cloglog", weights="w").with_vcov("HC1")
    fit.save(tmp_path / "model.bigreg")
    loaded = bigreg.load(tmp_path / "model.bigreg")
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.augment().equals(fit.augment())
    assert 'family = quasibinomial(link = "cloglog")' in loaded.call


def test_other_rows_are_refused():
    fit = bigreg.glm("yes ~ x", DATA, "binomial")
    with pytest.raises(bigreg.DataError, match="not those of the fit"):
        fit.influential(data=DATA.with_columns(yes=DATA["yes"].clone().scatter(0, 1 - DATA["yes"][0])))


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("yes ~ x", {"family": "logistic"}, "family must be one of"),
        ("yes ~ x", {"family": "binomial", "link": "logistic"}, "link must be one of"),
        ("yes ~ x", {"family": "poisson", "variance": "mu"}, "variance of its own"),
        ("count ~ x", {"family": "binomial"}, r"needs it to be from 0 to 1; for counts, give cbind"),
        (
            "x ~ z",
            {"family": "poisson"},
            "is -.* in .*glm.csv, and the poisson family needs it to be zero or",
        ),
        ("count ~ z", {"family": "Gamma"}, "is 0 in .* above zero"),
        ("g ~ z", {"family": "binomial"}, "more than two outcomes"),
        ("answer ~ z", {"family": "binomial", "subset": "flag"}, "is always 'agree'"),
        ("answer ~ z", {"family": "binomial", "subset": "z > 9"}, "no usable rows"),
        ("yes ~ z + offset(x)", {"family": "binomial", "weights": "0 * z"}, "zero weight"),
        ("answer ~ z", {"family": "poisson"}, "must be a number"),
        ("cbind(wins, wins - 1) ~ z", {"family": "binomial"}, "has the count -1"),
        ("cbind(wins, k, k) ~ z", {"family": "binomial"}, "more than two columns"),
        ("yes ~ I(1 / k)", {"family": "binomial"}, "infinite value"),
        ("yes ~ x", {"max_iterations": 0}, "max_iterations must be"),
        ("yes ~ x", {"tolerance": -1}, "tolerance must be"),
    ],
)
def test_refusals(formula, arguments, message):
    with pytest.raises(bigreg.BigregError, match=message):
        bigreg.glm(formula, PATH, **arguments)


def test_refusals_of_questions_and_sources():
    fit = bigreg.glm("yes ~ x", DATA, "binomial")
    with pytest.raises(bigreg.OptionError, match="scale must be"):
        fit.predict(scale="odds")
    with pytest.raises(bigreg.ModelError, match="A prediction interval needs"):
        fit.predict(interval="prediction")
