"""The report is one page that a browser shows whole, with users' text as text."""

import os
import re
import shutil
import subprocess

import polars as pl
import pytest
from row_data import cut, simulated

import bigreg

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
# The report has no script and forbids any, so a page around it looks at what the browser made of it.
PROBE = """<iframe src="report.html" width="1000" onload="
const page = this.contentDocument, images = [...page.images];
document.body.textContent = [
  'images', images.length, 'decoded', images.filter(image => image.naturalWidth > 300).length,
  'scripts', page.scripts.length, 'overflow', page.documentElement.scrollWidth > 1000,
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
        "What stands out",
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
    assert "images 7 decoded 7 scripts 0 overflow false literal true" in shown
