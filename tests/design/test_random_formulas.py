"""Random formulas and designs against R's lm; see scripts/fixtures/random_formulas.R."""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bigreg

SAMPLE = Path(__file__).parents[1] / "fixtures" / "random_formulas.jsonl"
DESIGNS = list(
    map(json.loads, Path(os.environ.get("BIGREG_RANDOM_FORMULAS", SAMPLE)).read_text().splitlines())
)
CASES = [
    pytest.param(design["data"], case, id=f"{number} {case['formula']}")
    for number, design in enumerate(DESIGNS)
    for case in design["cases"]
]
TYPES = {"d": pl.Enum(["none", "low", "mid", "high"])}


@pytest.mark.parametrize("pieces", [1, 5])
@pytest.mark.parametrize(("columns", "case"), CASES)
def test_names_aliasing_and_estimates_are_those_of_r(columns, case, pieces, tmp_path):
    data = pl.DataFrame(columns, schema_overrides=TYPES, strict=False)
    if pieces > 1:
        for number, piece in enumerate(data.iter_slices(len(data) // pieces + 1)):
            piece.write_parquet(tmp_path / f"{number}.parquet")
        data = tmp_path
    options = {name: case[name] for name in ("weights", "subset", "contrasts") if name in case}
    fit = bigreg.lm(case["formula"], data, **options)
    table, glance = fit.tidy(), fit.glance()

    assert table["term"].to_list() == case["terms"]
    assert table["estimate"].is_null().to_list() == [value is None for value in case["estimates"]]
    assert glance["df_residual"].item() == case["df_residual"]
    assert glance["sigma"].item() == pytest.approx(case["sigma"], rel=1e-9)
    estimates, errors = np.array(case["estimates"], float), np.array(case["std_errors"], float)
    np.testing.assert_allclose(table["std_error"], errors, rtol=1e-8)
    np.testing.assert_allclose(table["estimate"] / errors, estimates / errors, rtol=1e-8, atol=1e-8)
