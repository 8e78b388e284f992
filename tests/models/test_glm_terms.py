"""The methods of a glm that refit give R's answers."""

import numpy as np
import polars as pl
import pytest
from glm_cases import COMPLETE, DATA, PATH, R, assert_like_r, name_of

import bigreg


@pytest.fixture(scope="module", params=R["tables"], ids=name_of)
def thorough(request):
    return bigreg.glm(data=COMPLETE, **request.param["arguments"]), request.param


def test_analysis_of_deviance(thorough):
    fit, case = thorough
    assert_like_r(fit.anova(test="Chisq"), case["chisq"])
    assert_like_r(fit.anova(test="F"), case["f"])
    assert_like_r(fit.anova(2, "Chisq"), case["type2"])
    assert_like_r(fit.anova(3, "Chisq"), case["type3"])


def test_drop1(thorough):
    fit, case = thorough
    assert_like_r(fit.drop1(test="Chisq"), case["drop1"])
    assert_like_r(fit.drop1(test="F"), case["drop1_f"])
    assert ("aic" in fit.drop1()) == ("aic" in case["drop1"])


def test_wald(thorough):
    fit, case = thorough
    assert_like_r(fit.wald("gb = 0", "x = gc"), {"p_value": case["wald"]})


@pytest.mark.parametrize("case", R["comparisons"], ids=name_of)
def test_several_models(case, passes):
    fits = [bigreg.glm(formula, COMPLETE, case["family"]) for formula in case["formulas"]]
    passes()
    assert_like_r(bigreg.anova(*fits), case["anova"])
    assert passes() == 0
    assert bigreg.anova(fits[1], fits[0])["p_value"] == bigreg.anova(*fits[:2])["p_value"]
    assert_like_r(fits[0].add1(fits[2], test="Chisq"), case["add1"])


@pytest.mark.parametrize("estimating", [False, True])
@pytest.mark.parametrize("case", R["steps"], ids=name_of)
def test_step_follows_r(case, estimating, monkeypatch):
    if estimating:  # As on many rows.
        monkeypatch.setattr("bigreg.selection.deviance._CHEAP", 0)
    fit = bigreg.glm(case["formula"], COMPLETE, case["family"], case["link"])
    best, path = fit.step(case["direction"], case["criterion"]), case["path"]
    wanted = {"term": path["term"], "residual_deviance": path["deviance"], "criterion": path["criterion"]}
    assert_like_r(best.steps, wanted)
    assert best.coef() == pytest.approx(case["coef"], rel=1e-5)
    assert best.glance()["null_deviance"][0] == fit.glance()["null_deviance"][0]
    assert best.augment()["resid"].pow(2).sum() == pytest.approx(path["deviance"][-1])


def test_a_trace_and_a_saved_path(tmp_path, capsys):
    best = bigreg.glm("yes ~ x + u", PATH, "binomial").step(trace=True)
    assert capsys.readouterr().out.split()[7:12] == ["Df", "Deviance", "AIC", "-", "u"]
    best.save(tmp_path / "best.bigreg")
    assert bigreg.load(tmp_path / "best.bigreg").steps["term"] == ["", "- u"]


def test_a_quasi_family_steps_by_f():
    fit = bigreg.glm("count ~ x + u + t", COMPLETE, "quasipoisson")
    with pytest.raises(bigreg.ModelError, match='use criterion="f"'):
        fit.step()
    steps = fit.step(criterion="f").steps
    assert steps["term"] == ["", "- u"]
    assert steps["p_value"][1] == pytest.approx(fit.drop1("u")["p_value"][1])


def test_refits_share_their_passes(passes):
    fit = bigreg.glm("yes ~ x + z + u + v + t + w + k + g + h", COMPLETE, "binomial")
    alone = passes()
    fit.drop1()
    assert passes() <= alone


def test_an_aliased_term_has_no_test():
    fit = bigreg.glm("count ~ x + z + I(x - z) + u", COMPLETE, "poisson")
    assert fit.anova()["df"] == [None, 1, 1, 0, 1]
    assert fit.anova()["p_value"][3] is None
    assert fit.drop1()["df"] == [None, 0, 0, 0, 1]
    assert fit.step().steps["term"][1] == "- I(x - z)"


@pytest.mark.parametrize(
    "fit", [lambda *a, **k: bigreg.glm(*a, "gamma", "log", **k), bigreg.rlm], ids=["glm", "rlm"]
)
def test_submodel_and_update(fit, tmp_path):
    def assert_same(one, other):
        assert one.coef() == pytest.approx(other.coef(), rel=1e-9)
        assert one.glance()["nobs"][0] == other.glance()["nobs"][0] == one.augment()["resid"].count()

    whole = fit("size ~ x + z", PATH)
    assert_same(whole.submodel("size ~ z"), fit("size ~ z", DATA.drop_nulls("x")))
    assert_same(whole.update(". ~ . - x + g", weights="w"), fit("size ~ z + g", DATA, weights="w"))
    whole.update(exclude=[0, 1]).update(exclude=[2]).save(tmp_path / "less.bigreg")
    assert_same(bigreg.load(tmp_path / "less.bigreg"), fit("size ~ x + z", DATA[3:]))
    with pytest.raises(bigreg.ModelError, match="does not hold the term g"):
        whole.submodel("size ~ g")
    with pytest.raises(bigreg.DataError, match="not those of the fit"):
        whole.update(data=DATA[1:])


def test_what_cannot_be_compared():
    def fit(formula, data=COMPLETE, link=None):
        return bigreg.glm(formula, data, "binomial", link)

    small = fit("yes ~ x")
    for other, message in [
        (fit("yes ~ z + g"), "not nested"),
        (fit("yes ~ I(x^2)"), "not nested"),
        (fit("yes ~ x + g", link="probit"), "family or link"),
        (fit("yes ~ x + g", DATA), "different rows"),
        (bigreg.lm("yes ~ x + g", COMPLETE), "differ in their estimator"),
    ]:
        with pytest.raises(bigreg.BigregError, match=message):
            bigreg.anova(small, other)
    with pytest.raises(bigreg.DataError, match="not those of the fit"):
        small.drop1(data=COMPLETE.with_columns(pl.col("x").reverse()))
    with pytest.raises(bigreg.OptionError, match="test must be"):
        small.anova(test="Rao")


def test_plots_show_deviance_residuals():
    fit = bigreg.glm("size ~ x + g", COMPLETE, "gamma", link="log")
    drawn = fit.plot().axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(drawn[:, 1]), np.sort(fit.augment()["resid"]))
    with pytest.raises(bigreg.OptionError, match="for linear models"):
        fit.plot("fit")
