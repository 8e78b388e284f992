import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from bigreg.errors import BigregError
from bigreg.output.summary import Summary
from bigreg.output.table import Table

HOSTILE = "<img src=x>\x1b[2J\n$a$"


def example():
    return Table(
        {
            "term": np.array(["x", "Residuals"]),
            "df": [np.int64(1), None],
            "vif": np.array([1.5, np.nan]),
            "mixed": [1, 2.5],
            "kept": np.array([True, False]),
            "empty": [None, None],
        }
    )


def test_converts_with_nulls_and_integers():
    frame = pl.DataFrame(example())
    assert frame.dtypes == [pl.String, pl.Int64, pl.Float64, pl.Float64, pl.Boolean, pl.Float64]
    assert frame.rows() == [("x", 1, 1.5, 1.0, True, None), ("Residuals", None, None, 2.5, False, None)]
    assert frame.to_dicts() == example().to_dicts()


def test_columns_and_length():
    table = example()
    assert (len(table), table["vif"]) == (2, [1.5, None])
    with pytest.raises(BigregError, match="did you mean 'vif'"):
        table["viff"]


def test_a_table_without_rows_keeps_its_types():
    table = Table({"term": np.array([], str), "df": np.array([], int), "p_value": []})
    assert pl.DataFrame(table).dtypes == [pl.String, pl.Int64, pl.Float64]
    assert str(table) == " df p_value"


def test_prints_every_row_with_title_and_notes():
    lines = str(Table({"x": np.arange(500) / 4}, title="Title", notes=["Note."])).splitlines()
    assert (len(lines), lines[0], lines[-2], lines[-1]) == (503, "Title", "500 124.75", "Note.")


def test_wide_letters_line_up():
    assert str(Table({"term": ["東京", "e\u0301"], "n": [1, 2]})) == "     n\n東京 1\ne\u0301    2"


def test_the_first_text_column_names_the_rows():
    table = Table({"size": [1, 2], "terms": ["a", "a + b"], "with": [["a"], ["a", "b"]]})
    assert str(table).splitlines() == ["      size with", "a        1    a", "a + b    2 a, b"]


def hostile_results():
    columns = {"term": [HOSTILE], "estimate": [1.0], "std_error": [0.1], "statistic": [10], "p_value": [0.01]}
    statistics = {"sigma": 1.0, "df": 0, "df_residual": 5, "n_missing": 1}
    return [
        Table({"term": [HOSTILE], HOSTILE: [HOSTILE]}, HOSTILE, [HOSTILE]),
        Summary(HOSTILE, Table(columns), statistics, {HOSTILE: 1}, [-2, -1, 0, 1, 2], [HOSTILE]),
    ]


@pytest.mark.parametrize("result", hostile_results(), ids=["table", "summary"])
def test_names_stay_text(result):
    assert "\x1b" not in str(result)
    assert "<img src=x>\\x1b[2J\\n$a$" in str(result)
    page = result._repr_html_()
    assert "&lt;img src=x&gt;" in page
    assert not any(danger in page for danger in ["<img", "\x1b", "$a$"])


def test_printing_needs_no_polars_and_converting_no_pandas():
    code = """
import sys
from bigreg.output.render import Table, render
table = Table({"term": ["x"], "df": [1]})
render(table, "text"), render(table, "json")
assert "polars" not in sys.modules
import polars as pl
pl.DataFrame(table), render(table, "csv")
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_variable_named_like_a_statistic_keeps_its_numbers():
    table = Table({"term": ["p_value", "x"], "p_value": [2.0, -0.5], "x": [-0.5, 3.0]})
    assert str(table).splitlines() == ["        p_value    x", "p_value     2.0 -0.5", "x          -0.5  3.0"]


def test_long_names_go_last_rather_than_split_the_table(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    formula = "y ~ " + " + ".join(f"x{number}" for number in range(16))
    table = Table({"formula": ["y ~ 1", formula], "size": [0, 16], "rmse": [2.5, 1.5]})
    assert str(table).splitlines() == ["size rmse", "   0  2.5  y ~ 1", f"  16  1.5  {formula}"]
    assert table.tidy().rows() == [("y ~ 1", 0, 2.5), (formula, 16, 1.5)]
