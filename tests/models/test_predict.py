"""Predictions: one row for each input row, in a frame or a file."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bigreg


@pytest.fixture
def rows():
    rng = np.random.default_rng(5)
    x, g = rng.normal(size=200), rng.choice(["north", "south"], 200)
    return pl.DataFrame({"id": [f"{i:04}" for i in range(200)], "x": x, "g": g, "y": 2 * x + (g == "south")})


@pytest.fixture
def fit(rows):
    return bigreg.lm("y ~ x + g", rows)


@pytest.mark.parametrize("suffix, read", [("parquet", pl.read_parquet), ("csv", pl.read_csv)])
def test_rows_stream_to_a_file_in_order(suffix, read, fit, rows, tmp_path):
    for number, piece in enumerate(rows.iter_slices(30)):
        piece.write_parquet(tmp_path / f"part-{number}.pq")
    out = tmp_path / f"scored.{suffix}"
    assert fit.predict(tmp_path / "*.pq", keep="x", out=out) is None
    assert_frame_equal(read(out), rows.select("x", fitted="y"))


def test_kept_columns_lose_nothing(fit, rows, tmp_path):
    rows.write_csv(tmp_path / "new.csv")
    kept = fit.predict(tmp_path / "new.csv", keep=["id", "g"])
    assert kept.select(pl.col("id", "g").cast(pl.String)).equals(rows.select("id", "g"))


def test_a_kept_predictor_may_change_its_type_between_files(fit, tmp_path):
    pl.DataFrame({"x": [1], "g": ["north"]}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"x": [0.5], "g": ["south"]}).write_parquet(tmp_path / "2.parquet")
    assert fit.predict(tmp_path, keep="x")["x"].to_list() == [1, 0.5]


def test_incomplete_rows_and_unseen_levels(fit):
    new = pl.DataFrame({"x": [1.0, None, 1.0, 1.0], "g": ["north", "east", None, "nrth"]})
    with pytest.raises(bigreg.DataError, match=r"level 'nrth'.*did you mean 'north'"):
        fit.predict(new)
    assert fit.predict(new, unseen="null")["fitted"].to_list() == [pytest.approx(2), None, None, None]


def test_a_failure_leaves_the_old_output(fit, rows, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(bigreg.DataError):
        fit.predict([rows, rows.with_columns(g=pl.lit("west"))], out=tmp_path / "out.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


def test_the_input_is_never_written_over(rows, tmp_path):
    rows.write_parquet(path := tmp_path / "rows.parquet")
    fit = bigreg.lm("y ~ x", path)
    for write in (
        lambda: fit.predict(path, out=path),
        lambda: fit.predict(rows, out=path),
        lambda: fit.save(path),
    ):
        with pytest.raises(bigreg.OptionError, match="part of the data"):
            write()
    assert pl.read_parquet(path).equals(rows)


def test_the_rows_of_the_fit_must_not_have_changed(rows, tmp_path):
    rows.write_parquet(tmp_path / "rows.parquet")
    bigreg.lm("y ~ x", tmp_path / "rows.parquet").save(tmp_path / "m")
    rows.with_columns(pl.col("x").reverse()).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(bigreg.DataError, match="not those of the fit"):
        bigreg.load(tmp_path / "m").predict()


def test_influential_rows_keep_their_place_in_the_file_through_exclusions(rows, tmp_path):
    noisy = rows.with_columns(pl.col("y") + np.random.default_rng(0).normal(size=200))
    noisy[[10, 20, 30], "y"] = [900.0, 300.0, 100.0]
    noisy[:100].write_parquet(tmp_path / "old.parquet")
    noisy[100:].write_parquet(tmp_path / "new.parquet")
    fit = bigreg.lm("y ~ x", tmp_path / "old.parquet").update(exclude=[10]).extend(tmp_path / "new.parquet")
    fit = fit.update(exclude=fit.influential(1, by="student_resid"))
    assert fit.influential(1, by="student_resid").select("row", "row_number").rows() == [(31, 30)]
    assert len(fit.augment(data=noisy)) == 198


def test_a_named_pandas_index_is_a_column_that_dot_leaves_out(rows):
    frame = rows.to_pandas().set_index(["id", "g"])
    assert list(bigreg.lm("y ~ .", frame).coef()) == ["(Intercept)", "x"]
    scored = bigreg.lm("y ~ x + g", frame).predict(frame, keep="id")
    assert_frame_equal(scored, rows.select("id", fitted="y"))


def test_wrong_arguments_and_methods_are_named(fit, rows):
    with pytest.raises(bigreg.OptionError, match="keep must name"):
        fit.predict(rows, keep=[1])
    with pytest.raises(bigreg.OptionError, match="interval must be"):
        fit.predict(rows, np.zeros(2))
