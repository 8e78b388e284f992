"""Every table of a linear model agrees with R's (scripts/fixtures/linear.R)."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bigreg

DATA = Path(__file__).parents[1] / "fixtures" / "linear.csv"
CASES = json.loads(DATA.with_suffix(".json").read_text())["cases"]


def close(got, expected):
    np.testing.assert_allclose(np.array(got, float), np.array(expected, float), rtol=1e-9, atol=1e-13)


@pytest.fixture(params=CASES, ids=lambda case: case["formula"])
def case(request):
    return request.param


@pytest.fixture
def fit(case, tmp_path):
    """A model that has been saved and loaded."""
    bigreg.lm(case["formula"], DATA, weights=case["weights"], subset=case["subset"]).save(tmp_path / "m")
    return bigreg.load(tmp_path / "m")


def test_coefficients(fit, case):
    assert list(fit.coef()) == case["terms"]
    close(list(fit.coef().values()), case["coef"])
    close(np.asarray(fit.vcov()), case["vcov"])
    close(pl.DataFrame(fit.confint(0.9)).drop("term").to_numpy(), case["confint"])


def test_overall_measures(fit, case):
    close(fit.glance().select(list(case["glance"])).row(0), list(case["glance"].values()))


def test_anova(fit, case):
    table = fit.anova()
    assert table["term"] == case["anova"]["term"]
    for column in ("df", "sum_sq", "p_value"):
        close(table[column], case["anova"][column])


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_intervals(fit, case, interval):
    new = pl.read_csv(DATA, null_values="NA")[case["new_rows"]].drop("y")
    close(fit.predict(new, interval, 0.8, unseen="null").to_numpy(), case[interval])


def test_model_matrix(fit, case):
    matrix = fit.model_matrix()
    assert (matrix.columns, len(matrix)) == (case["terms"], 90)
    close(matrix.drop_nulls().head(5).to_numpy(), case["matrix"])
