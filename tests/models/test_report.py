"""The report is one page that a browser shows whole, with users' text as text."""

import os
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from row_data import cut, simulated

import bigreg

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
# The report has no script and forbids any, so a page around it looks at what the browser made of it.
PROBE = """<iframe src="report.html" width="375" onload="
const page = this.contentDocument, images = [...page.images];
document.body.textContent = [
  'images', images.length, 'decoded', images.filter(image => image.naturalWidth > 300).length,
  'scripts', page.scripts.length, 'overflow', page.documentElement.scrollWidth > 375,
  'boxes', [...page.querySelectorAll('*')].filter(
    e => /auto|scroll/.test(getComputedStyle(e).overflow)).length,
  'literal', page.body.innerText.includes('</td><script>alert(2)')].join(' ')"></iframe>"""


@pytest.fixture(scope="module")
def model():
    data = simulated(80_000).with_columns(
        pl.col("y") + pl.col("x") ** 2, pl.col("g").replace("c", f"c{MARKUP}")
    )
    return bigreg.lm("y ~ .", data.rename({"x": MARKUP}))


@pytest.fixture(scope="module")
def report(model, tmp_path_factory):
    model.report(path := tmp_path_factory.mktemp("report") / "report.html")
    return path


def test_it_has_every_section_and_refers_to_nothing_outside(report):
    page = report.read_text("utf-8")
    wanted = [
        "How well it predicts",
        "What stands out",
        "Effects",
        "Summary",
        "Analysis of variance",
        "Collinearity",
        "Checks",
        "Influential rows",
        "Terms",
    ]
    assert re.findall(r"<h2[^>]*>(.*?)</h2>", page) == wanted
    assert "The residuals curve against `&lt;img" in page and "<script" not in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ g"])
def test_it_takes_two_passes_even_if_some_batches_have_no_usable_row(formula, tmp_path, passes):
    model = bigreg.lm(formula, cut(simulated(200_000).sort("z"), 50_000), subset="z > 0.3")
    passes()
    model.report(tmp_path / "report.html")
    assert passes() == 2


def test_it_leads_with_the_rows_the_accuracy_and_the_effects(tmp_path):
    rows = simulated(400).with_columns(yes=pl.col("y") > pl.col("y").median())
    train, test = rows[:300].with_columns(x=rows["x"][:300].scatter(range(57), None)), rows[300:]
    model = bigreg.glm("yes ~ x + g", train, "binomial")
    model.report(tmp_path / "report.html", test=test)
    lead = (tmp_path / "report.html").read_text("utf-8").partition(">Summary</h2>")[0]
    assert "243 of 300" in lead and "57 (19.0%) with a missing value (x 57)" in lead
    assert f"<td>{model.accuracy()['auc'][0]:#.4g}</td><td>{model.accuracy(test)['auc'][0]:#.4g}</td>" in lead
    assert f"x: per unit</th><td>{model.marginal_effects()['estimate'][0]:#.4g}</td>" in lead


def test_a_formula_that_allows_no_margins_still_has_a_report(tmp_path):
    rows = simulated(200).with_columns(above=pl.col("x") + pl.col("z").abs())
    bigreg.lm("y ~ log(above - x)", rows).report(tmp_path / "report.html")
    assert "x: per unit" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("periods", [2, 4])
def test_an_event_study_has_its_plot_and_short_panels_no_false_finding(periods, tmp_path):
    row = pl.int_range(pl.len())
    rows = simulated(6000).with_columns(unit=row // periods, t=row % periods, on=row // periods % 2)
    rows = rows.with_columns(y=pl.col("x") + np.random.default_rng(1).normal(size=len(rows)))
    formula = "y ~ x + i(t, on, ref = 0) | unit + t"
    bigreg.lm(formula, rows).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (
        "The coefficients of i()" in page
        and "x: per unit" in page
        and "on: " not in page.split(">Effects</h2>")[1].split("</section>")[0]
    )
    assert "variance is not constant" not in page
    spread = rows.with_columns(y=(pl.col("y") - pl.col("x")) * pl.col("x").rank())
    assert periods == 2 or "variance is not constant" in str(bigreg.lm(formula, spread).diagnose().findings)


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not on PATH")
def test_a_browser_shows_it(report, tmp_path):
    (probe := report.with_name("probe.html")).write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [
        BROWSER,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}",
        probe.as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "images 9 decoded 9 scripts 0 overflow false boxes 0 literal true" in shown
