"""`diagnose`, `report`, `augment`, and the flags of `summary`."""

import io
import json
import re

import polars as pl
import pytest
from click.testing import CliRunner
from row_data import ANSWERS, ROWS, close

import bigreg
from bigreg.cli import bigreg as command


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.with_columns(note=pl.lit("=1+1")).write_csv("rows.csv")
    bigreg.lm("y ~ x + z", "rows.csv").save("m.bigreg")


def run(arguments, status=0):
    result = CliRunner().invoke(command, arguments.split(), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result.stderr if status else result.stdout


def test_summary_with_residuals_and_two_way_clusters():
    found = json.loads(run("summary m.bigreg --residuals --cluster-by firm --cluster-by year --format json"))
    close([row["std_error"] for row in found["coefficients"]], ANSWERS["numbers"]["errors"]["firm_year"])
    close(found["residual_quantiles"]["median"], ANSWERS["numbers"]["quantiles"][2])
    assert "Newey-West with 0 lags" in run("summary m.bigreg --vcov hac --lags 0")
    assert "--vcov" in run("summary m.bigreg --vcov HC3 --cluster-by firm", status=2)


def test_diagnose_in_each_format():
    assert "What stands out:\n- The residuals curve against x" in run("diagnose m.bigreg")
    found = json.loads(run("diagnose m.bigreg --format json"))
    assert [row["row"] for row in found["influential"]] == ANSWERS["numbers"]["top"]
    checks = pl.read_csv(io.StringIO(run("diagnose m.bigreg --format csv")))
    close(checks.filter(test="Breusch-Pagan")["statistic"], ANSWERS["numbers"]["breusch_pagan"][:1])


def test_augment_keeps_text_from_a_spreadsheet():
    rows = pl.read_csv(io.StringIO(run("augment m.bigreg --keep note --dfbetas")))
    assert rows["note"].unique().to_list() == ["'=1+1"]
    close(rows["dfbetas_x"].drop_nulls()[:12], ANSWERS["numbers"]["rows"]["dfbetas_x"])


def test_report_reads_its_test_rows_by_the_flags(tmp_path):
    ROWS.write_csv("new.csv", separator=";", null_value="none")
    run("report m.bigreg --test new.csv --sep ; --na none --split test")
    _, held_out = bigreg.split(bigreg.scan("new.csv", na=["none"]))
    bigreg.load("m.bigreg").report("wanted.html", test=held_out)
    found, wanted = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "wanted.html"))
    assert re.findall("<table.*?</table>", found, re.S) == re.findall("<table.*?</table>", wanted, re.S) != []


def test_report_of_moved_data(tmp_path):
    (tmp_path / "rows.csv").rename("moved.csv")
    assert "rows.csv" in run("report m.bigreg", status=1)
    assert "would be lost" in run("report m.bigreg moved.csv -o moved.csv", status=2)
    assert "would be lost" in run("report m.bigreg moved.csv -o m.bigreg", status=2)
    run("report m.bigreg moved.csv -o page.html")
    assert "Durbin-Watson" in (tmp_path / "page.html").read_text("utf-8")
    assert not (tmp_path / "report.html").exists()
