"""Summaries and tables against what R printed for the same numbers."""

import json
from pathlib import Path

import pytest

from bigreg.output.summary import Summary
from bigreg.output.table import Table

MODELS = json.loads((Path(__file__).parents[1] / "fixtures/output.json").read_text("utf-8"))["models"]
TABLES = [table for model in MODELS for table in model["tables"]]
BROOM = {"Df": "df", "Sum Sq": "sum_sq", "Sum of Sq": "sum_sq", "F value": "statistic", "Pr(>F)": "p_value"}


@pytest.fixture(autouse=True)
def terminal_of_80_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def floats(texts):
    return [None if text is None else float(text) for text in texts]


def summary_of(model, quantiles=True):
    names = ["estimate", "std_error", "statistic", "p_value"]
    columns = {"term": model["terms"], **dict(zip(names, map(floats, model["coefficients"]), strict=True))}
    names = ["r_squared", "adj_r_squared", "sigma", "statistic", "p_value"]
    statistics = dict(zip(names, floats(model["numbers"]), strict=True))
    statistics |= {
        key: model[key] for key in ["df", "df_residual", "nobs", "n_missing", "intercept", "weighted"]
    }
    missing = {"holed": model["n_missing"], "x": 0}
    return Summary(
        model["call"], Table(columns), statistics, missing, floats(model["quantiles"]) if quantiles else None
    )


def with_our_departures(model):
    text = model["printed"].replace("missingness)", "missingness: holed 2)")
    return text if model["intercept"] else text.replace("R-squared", "R-squared (uncentred)")


@pytest.mark.parametrize("model", MODELS)
def test_summary_is_rs_to_the_byte(model):
    assert str(summary_of(model)) == with_our_departures(model)


def test_summary_without_quantiles_has_no_residuals_block():
    call, _, *rest = MODELS[0]["printed"].split("\n\n")
    assert str(summary_of(MODELS[0], quantiles=False)) == "\n\n".join([call, *rest])


@pytest.mark.parametrize("case", TABLES)
def test_table_is_rs_to_the_byte(case):
    headers = {BROOM.get(header, header): header for header in case["headers"]}
    columns = {"term": case["rows"], **dict(zip(headers, map(floats, case["columns"]), strict=True))}
    printed = str(Table(columns, case["title"], headers=headers))
    if case["title"]:
        assert printed == case["printed"]
    else:  # A matrix, in which R writes NA where we leave a blank.
        assert printed == case["printed"].replace("NA", "  ")
