"""Random unbalanced, weighted and disconnected panels against fixest; see scripts/fixtures/panels.R."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bigreg

PANELS = json.loads((Path(__file__).parents[1] / "fixtures" / "panels.json").read_text())["panels"]


@pytest.mark.parametrize(
    "case", PANELS, ids=lambda case: f"{case['seed']} {case['family']} {case['formula']}"
)
def test_like_fixest(case):
    rows, linear = pl.DataFrame(case["rows"], strict=False), case["family"] == "lm"
    if linear:
        fit = bigreg.lm(case["formula"], rows, weights=case["weights"])
    else:
        fit = bigreg.glm(case["formula"], rows, case["family"], case["link"], weights=case["weights"])
    glance, rtol = fit.glance().row(0, named=True), 1e-7 if linear else 2e-5
    np.testing.assert_allclose(fit.tidy()["estimate"], case["estimate"], rtol, rtol / 10)
    assert glance["deviance"] == pytest.approx(case["deviance"], rel=1e-7)
    assert linear or glance["nobs"] == case["nobs"]

    # fixest estimates the dispersion as if no level were redundant but one of each effect.
    share = 1 if case["family"] in ("poisson", "binomial") else glance["df_residual"] / case["df"]
    np.testing.assert_allclose(fit.tidy()["std_error"] * share**0.5, np.array(case["classical"])[:, 0], rtol)
    for name, by in (("HC1", None), ("clustered", case["by"])):
        table, (errors, p_values) = fit.tidy(vcov="HC1", cluster_by=by), np.array(case[name]).T
        np.testing.assert_allclose(table["std_error"], errors, rtol, 1e-8)
        np.testing.assert_allclose(table["p_value"], p_values, 100 * rtol, 1e-9)
