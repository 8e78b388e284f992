import numpy as np
import polars as pl
import pytest

import bigreg

LEVELS = [("01", "02"), ("F", "T"), ("1.10", "1.1"), ("2024-01-01", "2024-02-01")]


def rows_with(levels):
    """All the rows, and those whose levels do not look like text."""
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"x": rng.normal(size=30), "y": rng.normal(size=30), "g": [*levels, "other"] * 10})
    return rows, rows.filter(pl.col("g") != "other")


@pytest.mark.parametrize("levels", LEVELS)
@pytest.mark.parametrize(
    ("function", "formula"),
    [(bigreg.lm, 'y ~ x + I(g == "{}")'), (bigreg.lm, "y ~ x | g"), (bigreg.glm, "y ~ x * g")],
)
def test_text_of_the_fit_is_text_in_a_new_csv(tmp_path, levels, function, formula):
    (rows, new), path = rows_with(levels), tmp_path / "new.csv"
    new.write_csv(path)
    fit = function(formula.format(levels[0]), rows)
    assert fit.predict(path, keep="g").equals(fit.predict(new, keep="g"))
    assert fit.accuracy(path)["rmse"] == pytest.approx(fit.accuracy(new)["rmse"])


@pytest.mark.parametrize("dtype", [pl.String, pl.Enum(["other", "02", "01"])])
def test_extending_by_a_csv_invents_no_levels(tmp_path, dtype):
    rows, new = (frame.cast({"g": dtype}) for frame in rows_with(LEVELS[0]))
    rows.write_parquet(tmp_path / "old.parquet")
    new.write_csv(tmp_path / "new.csv")
    extended = bigreg.lm("y ~ x + g", tmp_path / "old.parquet").extend(tmp_path / "new.csv")
    extended.save(tmp_path / "fit.bigreg")
    loaded, wanted = bigreg.load(tmp_path / "fit.bigreg"), bigreg.lm("y ~ x + g", [rows, new])
    assert loaded.coef() == pytest.approx(wanted.coef())
    assert loaded.loocv()["press"] == pytest.approx(wanted.loocv()["press"])


@pytest.mark.parametrize(("levels", "stored"), [(("1", "2"), [1, 2]), (("TRUE", "FALSE"), [True, False])])
def test_stored_types_are_still_matched_by_label(tmp_path, levels, stored):
    rows, new = rows_with(levels)
    new.with_columns(g=pl.Series(stored * 10)).write_parquet(tmp_path / "new.parquet")
    fit = bigreg.lm("y ~ x + g", rows)
    assert fit.predict(tmp_path / "new.parquet").equals(fit.predict(new))
