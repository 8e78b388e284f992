"""Driscoll-Kraay errors, and three and four ways of clustering, equal fixest's."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bigreg

CSV = Path(__file__).parents[1] / "fixtures" / "absorbed.csv"
ROWS = pl.read_csv(CSV, null_values="NA")


@pytest.mark.parametrize(
    "case",
    json.loads(CSV.with_name("panel_errors.json").read_text()),
    ids=lambda case: f"{case['formula']} {case['options']}",
)
def test_like_fixest(case):
    table = bigreg.lm(case["formula"], CSV, weights="w", **case["options"]).tidy()
    for column in ("std_error", "p_value"):
        wanted = dict(zip(case["term"], case[column], strict=True))
        assert dict(table["term", column].rows()) == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize(
    "period",
    [
        pl.col("year"),
        pl.col("year") / 4,
        pl.date("year", 1, 1),
        pl.datetime("year", 1, 1),
        pl.format("{}-Q1", "year"),
        pl.format("FY{}", "year").cast(pl.Categorical),
    ],
    ids=str,
)
def test_periods_of_any_type_in_any_order_and_files(period, tmp_path):
    for number, part in enumerate(ROWS.with_columns(t=period).sort("z").iter_slices(40)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    bigreg.lm("y ~ x | firm", f"{tmp_path}/*.parquet", time="t", lags=2).save(tmp_path / "model")
    found = bigreg.load(tmp_path / "model").update(". ~ . + z").tidy(cache=tmp_path / "cache")
    assert_frame_equal(found, bigreg.lm("y ~ x + z | firm", CSV).tidy(vcov="DK", time="year", lags=2))


@pytest.mark.parametrize("effects", ["firm", "firm[year]", "firm^year", "g + year^firm"])
@pytest.mark.parametrize("by", ["firm", "firm:year", ["year", "firm"]], ids=str)
def test_clusters_that_are_effects_equal_copies_of_them(effects, by):
    rows = pl.concat([ROWS, ROWS.with_columns(pl.col("x", "y").reverse())])
    fit = bigreg.lm(f"y ~ x | {effects}", rows.with_columns(firm2="firm", year2="year"))
    copies = [way.replace("firm", "firm2").replace("year", "year2") for way in np.atleast_1d(by).tolist()]
    assert_frame_equal(fit.tidy(cluster_by=by), fit.tidy(cluster_by=copies), rel_tol=1e-9)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"vcov": "DK"}, "take the periods"),
        ({"vcov": "HC1", "time": "year"}, "take the periods"),
        ({"time": "shift"}, "order of periods"),
        ({"time": "year * 0"}, "one period"),
        ({"time": "gappy"}, "is missing"),
        ({"cluster_by": ["firm", "year", "age", "g", "shift"]}, "one to four"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(bigreg.BigregError, match=words):
        bigreg.lm("y ~ x", CSV, **options)


def test_newey_west_with_effects_points_to_the_panel_errors():
    assert "in file order (for a panel" in str(bigreg.lm("y ~ x | firm", CSV).summary(vcov="HAC"))
