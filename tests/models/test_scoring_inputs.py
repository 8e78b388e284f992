"""What `predict` and the fits take besides frames and files, and output in a folder of parts."""

import datetime
import itertools
import sqlite3
from contextlib import closing
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow.dataset as ds
import pytest

import bigreg
from bigreg.errors import DataError, OptionError

RANDOM = np.random.default_rng(1)
ROWS = pl.DataFrame(
    {"id": range(90), "y": RANDOM.normal(size=90), "x": RANDOM.normal(size=90), "g": [*"abc"] * 30}
)
FORMULA = "y ~ poly(x, 2) + g"


@pytest.fixture(scope="module")
def model():
    return bigreg.lm(FORMULA, ROWS)


@pytest.fixture
def months(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for month, rows in zip(("08", "09", "10"), ROWS.iter_slices(30), strict=True):
        rows.write_parquet(f"table/month={month}/0.parquet", mkdir=True)


@pytest.mark.parametrize(
    ("given", "columns"),
    [
        ({"x": 1, "g": "a"}, {"x": [1.0], "g": ["a"]}),
        ({"x": np.float32(1), "g": np.str_("a"), "z": datetime.date.min}, {"x": [1.0], "g": ["a"]}),
        ([{"g": "b"}, {"g": "a", "x": 1}, {"x": 0.5, "g": "c"}], {"x": [None, 1.0, 0.5], "g": [*"bac"]}),
        ({"x": np.arange(3), "g": "b"}, {"x": [0.0, 1, 2], "g": [*"bbb"]}),
        ({"x": range(2), "g": "b"}, {"x": [0.0, 1], "g": [*"bb"]}),
    ],
)
def test_records_and_grids(model, given, columns):
    assert model.predict(given, "prediction").equals(model.predict(pl.DataFrame(columns), "prediction"))


def test_data_without_a_usable_row_is_refused(model, tmp_path):
    lacking, unseen = {"x": None, "g": "a"}, {"x": 1, "g": "z"}
    for out in (None, tmp_path / "out.csv", f"{tmp_path}/out/"):
        with pytest.raises(DataError, match=r"no usable rows.* 1 lack a value \(x: 1\)"):
            model.predict(lacking, unseen="null", out=out)
    with pytest.raises(DataError, match="1 are unseen"):
        model.predict(unseen, unseen="null", out=tmp_path / "out.csv")
    assert not any(path.is_file() for path in tmp_path.rglob("*"))
    assert model.predict(unseen, unseen="null").rows() == [(None,)]
    assert model.predict(lacking, report=(reports := []).append).rows() == [(None,)]
    assert reports[0].missing_by_column == {"x": 1}


each_kind = pytest.mark.parametrize(
    "fit",
    [
        lambda: bigreg.lm(FORMULA, ROWS, subset="id > 5"),
        lambda: bigreg.lm("y ~ x | g", ROWS),
        lambda: bigreg.lm_by("y ~ x", ROWS, "g"),
        lambda: bigreg.lm("cbind(y, id) ~ x", ROWS),
        lambda: bigreg.lm("y ~ x", ROWS, ar1=True),
        lambda: bigreg.glm("y > 0 ~ x + g", ROWS, family="binomial"),
    ],
)


@each_kind
def test_later_records_are_scored_as_a_frame_is(fit):
    model = fit()

    def outcome(data, reported, **options):
        reports = []
        try:
            return model.predict(data, report=reports.append if reported else None, **options).rows(), reports
        except bigreg.BigregError as error:
            return str(error)

    records = [*ROWS.head(2).to_dicts(), {"x": 9, "g": "b"}, {"x": 1.0, "g": "z"}, {"x": None, "g": "a"}]
    records += [{"x": Decimal("0.5"), "g": "c"}, {"x": "one", "g": "a"}, {"g": "a"}]
    for options in (
        {},
        {"unseen": "null"},
        {"interval": "confidence"},
        {"interval": "confidence", "level": 0.5},
    ):
        for reported, record in itertools.product((False, True), records):
            assert outcome(record, reported, **options) == outcome([record], reported, **options)


@each_kind
def test_a_subset_gives_those_rows_alone(fit):
    model, reports = fit(), []
    for data in (None, ROWS):
        expected = model.predict(data, keep=True).filter(pl.col("id") % 2 == 0)
        found = model.predict(data, subset="id %% 2 == 0", keep=True, report=reports.append)
        assert found.columns[:4] == ROWS.columns
        np.testing.assert_allclose(found.drop("g"), expected.drop("g"), rtol=1e-13)
        assert (reports[-1].rows, reports[-1].scored) == (45, len(expected.drop_nulls()))
    assert model.predict(ROWS, subset="id < 0").is_empty()


def test_a_subset_passes_over_unseen_levels_and_missing_conditions(model):
    rows = {"x": 1, "g": [*"azb"], "k": [1, 0, None]}
    assert model.predict(rows, subset="k > 0", keep="g")["g"].to_list() == ["a"]


def test_datasets_and_functions_are_read_as_often_as_needed(model, months):
    ROWS.to_pandas().to_sql("t", database := sqlite3.connect(":memory:"), index=False)
    rest = []

    def like_biglm(reset=False):
        if reset:
            rest[:] = ROWS.iter_slices(7)
        return rest.pop(0) if rest and not reset else None

    def query():
        return pl.read_database("select * from t", database, iter_batches=True, batch_size=20)

    dataset = ds.dataset("table", partitioning="hive")
    with closing(database):
        for data in (dataset, like_biglm, query):
            fit = bigreg.lm(FORMULA, data)
            assert fit.coef() == pytest.approx(model.coef(), rel=1e-11)
            assert fit.predict(keep="id")["id"].to_list() == list(range(90))
    assert bigreg.lm("y ~ month", dataset.filter(ds.field("month") > 8)).run["rows_used"] == 60
    with pytest.raises(OptionError, match="part of the data"):
        model.predict(dataset, out="table/month=08/0.parquet")
    with pytest.raises(DataError, match="must return an iterable"):
        bigreg.lm(FORMULA, lambda: ROWS)


@pytest.mark.parametrize("new", ["table/month=10", "table/month=10/0.parquet"])
def test_one_partition_keeps_its_column(months, new):
    old, whole = ["table/month=08", "table/month=09"], bigreg.lm("y ~ x + month", "table")
    assert bigreg.lm("y ~ x + month", old).extend(new).coef() == pytest.approx(whole.coef())
    assert bigreg.lm("y ~ x", old).extend(new).update(". ~ . + month").coef() == pytest.approx(whole.coef())
    assert whole.predict(new).equals(whole.predict("table")[60:])


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
def test_a_folder_has_each_row_once(model, months, tmp_path, scheduler):
    def listed():
        return sorted(path.name for path in (tmp_path / "out").iterdir())

    assert model.predict("table", keep=True, out="out/", scheduler=scheduler) is None
    assert listed() == ["_SUCCESS", *(f"rows-00000{n}.parquet" for n in range(3))]
    assert pl.read_parquet("out/*.parquet").equals(model.predict("table", keep=True))

    (tmp_path / "out/.rows.0123456789ab.tmp").write_text("of a killed worker")
    model.augment(keep="id", out="out")
    with pytest.raises(DataError, match="never met"):
        model.predict({"x": 1, "g": "z"}, out="out/")
    assert listed() == ["_SUCCESS", "rows-000000.parquet"]
    assert pl.read_parquet("out/*.parquet").equals(model.augment(keep="id"))

    model.predict(ROWS.clear(), out="out/")
    assert pl.read_parquet("out/*.parquet").shape == (0, 1)


def test_a_folder_replaces_only_an_earlier_result(model, months):
    model.predict("table", keep=["x", "g"], out="out/")
    for data, out, message in [("out", "out/", "part of the data"), (ROWS, "table/", "holds month=")]:
        with pytest.raises(OptionError, match=message):
            model.predict(data, out=out)
