import csv
import datetime
import io
import json

import numpy as np
import polars as pl
import pytest

from bigreg.errors import OptionError
from bigreg.output.render import render
from bigreg.output.summary import Summary
from bigreg.output.table import Table


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def summary():
    table = Table({"term": ["x", "z"], "estimate": [-0.1, np.nan], "std_error": [np.inf, np.nan]})
    statistics = {"sigma": np.float64("nan"), "nobs": np.int64(3), "intercept": np.True_}
    return Summary("lm(y ~ x + z)", table, statistics, {"x": 2}, np.arange(5.0))


def test_json_of_a_summary():
    assert strict(render(summary(), "json", {"run": {"rows_read": np.int64(5), "rate": np.inf}})) == {
        "call": "lm(y ~ x + z)",
        "coefficients": [
            {"term": "x", "estimate": -0.1, "std_error": None},
            {"term": "z", "estimate": None, "std_error": None},
        ],
        "statistics": {"sigma": None, "nobs": 3, "intercept": True},
        "missing": {"x": 2},
        "residual_quantiles": {"min": 0, "q1": 1, "median": 2, "q3": 3, "max": 4},
        "notes": [],
        "run": {"rows_read": 5, "rate": None},
    }


def test_csv_of_a_summary_is_its_coefficients():
    assert render(summary(), "csv") == "term,estimate,std_error\nx,-0.1,inf\nz,,\n"


def test_a_frame_in_every_format():
    frame = pl.DataFrame({"day": [datetime.date(2026, 1, 2)], "fit": [1 / 3], "gap": [float("nan")]})
    assert strict(render(frame, "json")) == {"rows": [{"day": "2026-01-02", "fit": 1 / 3, "gap": None}]}
    assert render(frame, "csv") == f"day,fit,gap\n2026-01-02,{1 / 3},NaN\n"
    assert render(frame, "text") == "         day       fit gap\n1 2026-01-02 0.3333333    \n"


@pytest.mark.parametrize(
    "text", ["=1+1", "+a", "-2+3", "@SUM(A1)", " =1", "- km", "-5,cmd|a!A0", "-5 to A(1)", '=A("x","y")']
)
def test_formulas_are_neutralised(text):
    rows = list(csv.reader(io.StringIO(render(Table({text: [text], "n": [-1.5]}), "csv"))))
    assert rows == [[f"'{text}", "n"], [f"'{text}", "-1.5"]]


@pytest.mark.parametrize(
    "text",
    ["-5", "+1.5e-3", "-", "a=b", "(Intercept)", "-5 to 0", "-1;-2", "+10% or more", "a; b", "'t Zandt"],
)
def test_harmless_text_is_untouched(text):
    assert render(Table({text: [text]}), "csv") == f"{text}\n{text}\n"


def test_intervals_keep_their_names():
    assert render(Table({"term": ["cut(x)(-5,-1]"]}), "csv") == 'term\n"cut(x)(-5,-1]"\n'


@pytest.mark.parametrize("format", ["text", "json", "csv"])
def test_nothing_can_steer_a_terminal(format):
    name = "a\x1b]0;\x07\x9b\r\u202e"
    assert render(Table({name: [name]}), format).replace("\n", "").isprintable()


def test_unknown_format():
    with pytest.raises(OptionError, match="'text', 'json', 'csv'"):
        render(summary(), "xml")
