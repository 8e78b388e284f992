"""`predict` and `extend` fail without a usable row, and otherwise count the rows that they could not use."""

import polars as pl
import pytest
from click.testing import CliRunner

import bigreg
from bigreg.cli import bigreg as commands

ROWS = pl.DataFrame({"y": [1.0, 3, 2, 5, 4, 7], "x": [1.0, 2, 3, 4, 5, 6], "g": ["a", "b"] * 3})


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bigreg.lm("y ~ x + g", ROWS).save("m.bigreg")

    def run(command, rows, *arguments):
        rows.write_parquet("new.parquet")
        return CliRunner().invoke(commands, [command, "m.bigreg", "new.parquet", *arguments])

    return run


@pytest.mark.parametrize(("command", "out"), [("predict", "out.parquet"), ("extend", "out.bigreg")])
@pytest.mark.parametrize(
    ("rows", "reason"), [(ROWS.with_columns(x=pl.lit(None, float)), "(x: 6)"), (ROWS.clear(), "it is empty")]
)
def test_no_usable_row_is_a_failure_that_writes_nothing(command, out, rows, reason, run, tmp_path):
    done = run(command, rows, "-o", out)
    assert done.exit_code == 1 and "no usable rows" in done.stderr and reason in done.stderr
    assert not (tmp_path / out).exists()


def test_unusable_rows_are_counted_by_column(run):
    rows = ROWS.with_columns(pl.col("x").shift(2), g=pl.Series([*"ababac"]))
    done = run("predict", rows, "--unseen", "null")
    assert done.exit_code == 0
    assert "3 of 6 rows have no prediction: 2 lack a value (x: 2) and 1 are outside" in done.stderr
    assert "4 were added and 2 lack a value (x: 2)" in run("extend", rows).stderr
    assert run("predict", ROWS).stderr == ""
