"""`predict` and `extend` fail without a usable row, and otherwise count the rows that they could not use."""

import io
import json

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
    assert "Scored 3 of 6 rows; 2 lack a value (x: 2); 1 are unseen" in done.stderr
    assert "4 were added and 2 lack a value (x: 2)" in run("extend", rows).stderr
    assert run("predict", ROWS).stderr == "Scored 6 of 6 rows.\n"


def test_the_counts_are_in_the_json(run):
    rows = pl.DataFrame({"x": [None, 0.0, 7, 3, 9], "g": [*"aabbc"]})
    expected = {"rows": 5, "scored": 3, "missing": 1, "unseen": 1, "out_of_range": 2}
    expected |= {"missing_by_column": {"x": 1}, "out_of_range_by_column": {"x": 2}}
    for out in ([], ["-o", "out.csv"], ["-o", "out/"]):
        done = run("predict", rows, "--unseen", "null", "--format", "json", *out)
        assert json.loads(done.stdout)["scoring"] == expected
        assert "2 of those scored are out of the fit's range (x: 2)" in done.stderr


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
def test_standard_input_with_a_subset_and_every_column(run, write):
    write(ROWS, piped := io.BytesIO())
    arguments = ["predict", "m.bigreg", "-", "--subset", "y > 4", "--keep-all"]
    done = CliRunner().invoke(commands, arguments, input=piped.getvalue())
    expected = bigreg.load("m.bigreg").predict(ROWS.filter(pl.col("y") > 4), keep=["y", "x", "g"])
    assert pl.read_csv(done.stdout.encode()).equals(expected)


@pytest.mark.parametrize(
    "command", ["predict m.bigreg", "accuracy m.bigreg", "calibration m.bigreg", "drift m.bigreg", "describe"]
)
def test_commands_on_new_rows_read_standard_input_and_call_it_that(run, command):
    def piped(text):
        return CliRunner().invoke(commands, [*command.split(), "-", "--format", "csv"], input=text)

    ROWS.write_csv("new.csv")
    expected = CliRunner().invoke(commands, [*command.split(), "new.csv", "--format", "csv"]).stdout
    assert piped(ROWS.write_csv()).stdout == expected != ""
    assert piped("").stderr.startswith("Error: standard input is empty")


def test_a_column_of_another_type_is_mended_by_the_flag_that_the_error_names(run):
    ROWS.cast({"x": pl.String}).write_parquet("new.parquet")
    arguments = ["predict", "m.bigreg", "new.parquet"]
    assert CliRunner().invoke(commands, arguments).stderr.endswith("set its type with --type.\n")
    done = CliRunner().invoke(commands, [*arguments, "--type", "x=number"])
    assert pl.read_csv(done.stdout.encode()).equals(bigreg.load("m.bigreg").predict(ROWS))
