"""Additive models, against mgcv's answers and against what must hold on any data."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bigreg

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = json.loads((FIXTURES / "gam.json").read_text())["fits"]
DATA = pl.read_csv(FIXTURES / "gam.csv", null_values="NA")


def fitted(model, data=DATA):
    return model.predict(data)["fitted"].to_numpy()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['family']}: {case['formula']}")
def test_like_mgcv(case):
    fit = bigreg.gam(case["formula"], DATA, case["family"], case["link"], weights=case["weights"])
    close = {"rtol": 2e-4, "atol": 2e-5}
    found = fit.predict(DATA.head(8), "confidence", scale="link")
    df = np.inf if case["family"] in ("binomial", "poisson") else case["df_residual"]
    expected = np.array([case["link_fitted"], case["link_std_error"]], float)
    assert_allclose(found["fitted"], expected[0], **close)
    assert_allclose((found["upper"] - found["fitted"]) / stats.t.ppf(0.975, df), expected[1], **close)

    smooths, theirs = fit.smooths(), case["smooths"]
    assert [name.replace("ordered(g)", "rank") for name in smooths["term"]] == theirs["term"]
    # The statistic, unlike its p-value, depends on how the basis is centred, in which bam differs from gam.
    for name in ("edf", "ref_df", "statistic")[: 2 + (case["family"] == "gaussian")]:
        assert_allclose(smooths[name], theirs[name], rtol=5e-4, err_msg=name)
    assert_allclose(smooths["p_value"], theirs["p_value"], rtol=1e-3, atol=2e-5)  # mgcv's own accuracy.

    shown, theirs = fit.summary().coefficients, case["coefficients"]
    assert shown["term"] == theirs["term"]
    if None not in shown["estimate"]:
        assert_allclose(shown["estimate"], theirs["estimate"], **close)
        assert_allclose(shown["std_error"], theirs["std_error"], **close)
        tests, count = fit.anova(), len(case["terms"]["term"])
        assert tests["term"] == case["terms"]["term"] + smooths["term"]
        assert_allclose(tests["p_value"][:count], case["terms"]["p_value"], rtol=1e-3)
    overall = fit.glance().row(0, named=True)
    for name in ("dispersion", "df_residual", "deviance"):
        assert overall[name] == pytest.approx(case[name], rel=1e-4)
