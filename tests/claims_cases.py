"""R's answers for models of claims, from scripts/fixtures/claims.R."""

import json

import polars as pl
import pytest
from glm_cases import FIXTURES, assert_like_r

import bigreg

CLAIMS = pl.read_csv(FIXTURES / "claims.csv")
R = json.loads((FIXTURES / "claims.json").read_text())


def assert_case(case, folder, tolerance):
    """The model gives R's numbers, also after it has been saved."""
    bigreg.glm(data=FIXTURES / "claims.csv", **case["arguments"]).save(folder / "fit.bigreg")
    fit, wanted = bigreg.load(folder / "fit.bigreg"), pl.col("term").is_in(case["tests"]["term"])
    assert_like_r(fit.tidy().filter(wanted), case["tests"], tolerance)
    assert_like_r(fit.glance(), case["glance"], tolerance)
    for kind, options in {"HC1": {"vcov": "HC1"}, "site": {"cluster_by": "site"}}.items():
        assert_like_r(fit.tidy(**options).filter(wanted), {"std_error": case["errors"][kind]}, tolerance)
    assert_like_r(fit.anova().tidy(), case["anova"], 10 * tolerance)
    assert_like_r(fit.drop1().tidy(), case["drop1"], tolerance)
    for rows in (fit.predict(CLAIMS), fit.predict(), fit.augment()):
        assert rows["fitted"][:40].to_list() == pytest.approx(case["fitted"], rel=tolerance, abs=1e-7)
    assert fit.augment()["resid"].pow(2).sum() == pytest.approx(case["glance"]["deviance"], rel=tolerance)
