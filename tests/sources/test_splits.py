"""Splits by a key, and row numbers of sources whose order is not fixed."""

import unicodedata
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sources.support import read, written

import bigreg
from bigreg.errors import DataError, OptionError
from bigreg.sources import row_uniforms, split
from bigreg.sources.hashing import key_hashes

N = 3000
RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"id": np.arange(N), "x": RNG.normal(size=N), "y": RNG.normal(size=N)}).with_columns(
    g=pl.format("firm {}", pl.col("id") % 500)
)


class Recomputed:
    """Frames that are what `make` gives for the number of the run."""

    def __init__(self, make):
        self.make, self.runs = make, 0

    def __iter__(self):
        self.runs += 1
        return self.make(self.runs).iter_slices(700 + self.runs)


def shuffled_dask():
    part = dask.delayed(lambda start: FRAME.slice(start, 1000).to_pandas().sample(frac=1))
    return dd.from_delayed([part(start) for start in range(0, N, 1000)], meta=FRAME[:0].to_pandas())


UNORDERED = {
    "polars": lambda: FRAME.lazy().group_by("id").agg(pl.all().first()).sort(pl.col("id").shuffle()),
    "duckdb": lambda: duckdb.connect().from_arrow(FRAME.to_arrow()).order("random()"),
    "dask": shuffled_dask,
    "iterable": lambda: Recomputed(lambda run: FRAME.sample(fraction=1, shuffle=True, seed=run)),
    "chain": lambda: [FRAME[:0], shuffled_dask()],
}
BY_PLACE = {
    "split": lambda data: bigreg.lm("y ~ x", split(data)[0]),
    "folds": lambda data: bigreg.cv("y ~ x", data),
    "folds of a split by key": lambda data: bigreg.cv("y ~ x", split(data, by="g")[0]),
    "exclude": lambda data: bigreg.lm("y ~ x", data).update(exclude=[5]),
}


@pytest.mark.parametrize("name", UNORDERED)
@pytest.mark.parametrize("use", BY_PLACE)
def test_rows_without_a_fixed_order_are_not_numbered(name, use):
    with pytest.raises(DataError, match=r"another order.*split\(by=\)"):
        BY_PLACE[use](UNORDERED[name]())


@pytest.mark.parametrize("column", FRAME.columns)
def test_two_rows_that_change_places_in_a_later_pass_are_noticed(column):
    train, test = split(Recomputed(lambda run: FRAME if run < 3 else FRAME[[1, 0, *range(2, N)]]))
    read(train, [column])
    with pytest.raises(DataError, match="another order"):
        read(test, [column])


ORDERED = {
    "sorted groups": lambda: FRAME.lazy().group_by("id").agg(pl.all().first()).sort("id"),
    "sorted query": lambda: duckdb.connect().from_arrow(FRAME.reverse().to_arrow()).order("id"),
    "sorted dask": lambda: shuffled_dask().sort_values("id"),
    "rounded anew": lambda: Recomputed(lambda run: FRAME.with_columns(pl.col("x") * (1 + run * 1e-14))),
}


@pytest.mark.parametrize("name", ORDERED)
def test_an_ordered_query_is_split_like_a_frame(name):
    found, expected = (
        bigreg.lm("y ~ x", train).predict(test, keep=["id", "g"])
        for train, test in (split(ORDERED[name]()), split(FRAME))
    )
    assert found["id"].equals(expected["id"])
    assert found["fitted"].to_list() == pytest.approx(expected["fitted"].to_list())


def test_columns_of_any_type_pass_the_check_of_their_order():
    values = [1.5, np.inf, "a", True, date(2026, 1, 1), timedelta(1), Decimal("1.5"), [1], b"\xff", None]
    frame = pl.DataFrame({f"c{k}": [value, None] * 20 for k, value in enumerate(values)})
    lazy, eager = (split(data)[0].verbatim(frame.columns) for data in (frame.lazy(), frame))
    assert read(lazy) == read(eager)


@pytest.mark.parametrize("name", UNORDERED)
def test_a_split_by_key_keeps_groups_together_in_any_order(name):
    train, test = split(UNORDERED[name](), 0.7, seed=3, by="g")
    fit = bigreg.lm("y ~ x", train)
    seen, held_out = (fit.predict(side, keep=["id", "g"]) for side in (train, test))
    assert sorted([*seen["id"], *held_out["id"]]) == list(range(N))
    assert set(seen["g"]).isdisjoint(held_out["g"])
    assert sorted(seen["id"]) == read(split(FRAME, 0.7, seed=3, by="g")[0], ["id"])["id"]


def hashes(*columns):
    return key_hashes(pa.record_batch(list(columns), names=list("abc"[: len(columns)]))).tolist()


ID, NOON = uuid.UUID(int=2**127 + 5), datetime(2026, 1, 1, 12, 0, 0, 5000, UTC)
EQUAL_KEYS = [
    [pa.array([73], t) for t in ("int8", "uint64", "float32", "float64", pa.decimal128(9, 2))]
    + [pa.array([text]) for text in ("73", "0073", "73.0", "+73", b"73")],
    [pa.array([-0.1], t) for t in ("float32", "float64")]
    + [pa.array([Decimal("-0.10")]), pa.array(["-0,10"])],
    [pa.array([1e-7]), pa.array([Decimal("1e-7")]), pa.array(["0.0000001"])],
    [pa.array([2**60 + 1]), pa.array([2**60 + 1], pa.decimal128(38, 0)), pa.array([str(2**60 + 1)])],
    [pa.array([2**60 + 2])],
    [pa.array([730])],
    [pa.array([0.1 + 0.2]), pa.array([Decimal("0.30000000000000004")]), pa.array(["3e-1"])],
    [pa.array([10**20 + 1], pa.decimal128(38, 2)), pa.array([str(10**20 + 1)])],
    [pa.array([unicodedata.normalize(form, "Jaén")]).dictionary_encode() for form in ("NFC", "NFD")],
    [pa.array([ID.bytes], pa.uuid()), pa.array([ID.bytes], pa.binary(16)), pa.array([str(ID)])],
    [pa.array([NOON], pa.timestamp(*t)) for t in (("ms", "UTC"), ("ns", "Asia/Tokyo"))],
    [
        pa.array([NOON.date()], t)
        for t in (
            "date32",
            "date64",
        )
    ]
    + [pa.array(["2026-01-01"])],
    [pa.array([None]), pa.array([np.nan]), pa.array([1, None])[1:], pa.array([""])],
]


def test_a_key_has_one_hash_whatever_its_type_and_its_neighbours():
    found = [{hashes(column)[0] for column in equal} for equal in EQUAL_KEYS]
    assert [len(each) for each in found] == [1] * len(found)
    assert len(set.union(*found)) == len(found)
    for values in ([73.0, 0.5, None, -0.0, np.inf], ["a.", "-05", "é", " b", "1.50", "a,", None]):
        assert hashes(pa.array(values)) == [hashes(pa.array([value]))[0] for value in values]


def test_the_hashes_of_saved_splits_never_change():
    assert row_uniforms(np.array([0, 10**12]), 1).tolist() == [0.4604671324417009, 0.764396244407947]
    assert hashes(pa.array([73, None]), pa.array(["Jaén", "b"])) == [2696129131133793270, 4001240669233494893]


@pytest.mark.parametrize("by", ["id", "name", ["low", "high"]])
def test_keys_are_dealt_evenly_and_independently(by):
    row = pl.col("id")
    frame = pl.select(id=pl.int_range(40_000)).with_columns(
        name=pl.format("c{}", row), low=row % 200, high=row // 200
    )
    first, second = (np.isin(frame["id"], read(split(frame, 0.5, seed=s, by=by)[0])["id"]) for s in (0, 1))
    assert first.mean() == pytest.approx(0.5, abs=0.01)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[200:], first[:-200])):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02
    inner = split(split(frame, 0.5, by=by)[0], 0.5, by=by)[0]
    assert bigreg.inspect(inner).rows == pytest.approx(10_000, rel=0.04)


@pytest.mark.parametrize(
    "spelling", ["{:04d}", "{}.10", "+{},50", "2026-01-01T00:{:02d}:00+01:00", "894450010219830{:03d}"]
)
def test_a_key_of_csv_keeps_its_side_when_it_is_passed_through(spelling, tmp_path):
    path = written(tmp_path, "n;k\n" + "".join(f"{n};{spelling.format(n % 60)}\n" for n in range(120)))
    train = split(path, 0.5, by="k")[0]
    kept = read(train, ["n"])["n"]
    assert 30 < len(kept) < 90 and kept == read(train.verbatim(["k"]))["n"]


def test_a_split_by_key_is_saved_merged_and_located_like_another(tmp_path):
    FRAME.write_csv(path := tmp_path / "d.csv")
    train, test = split(path, by="g")
    fit = bigreg.lm("y ~ x", train, cache=tmp_path / "cache")
    fit.save(tmp_path / "m.bigreg")
    loaded = bigreg.load(tmp_path / "m.bigreg")
    assert loaded.predict(keep="id")["id"].to_list() == read(train, ["id"])["id"]
    assert loaded.extend(test).coef() == pytest.approx(bigreg.lm("y ~ x", path).coef())
    for other in (split(path)[1], split(path, by="id")[1], train):
        with pytest.raises(DataError, match="twice"):
            loaded.extend(other)
    worst = loaded.influential(1)
    left = loaded.update(exclude=worst).predict(keep="id")["id"]
    assert set(read(train, ["id"])["id"]) - set(left) == {worst["row"][0] - 1}
    other = bigreg.lm("y ~ x", split(path, by="id")[0], cache=tmp_path / "cache")
    assert other.coef() == bigreg.lm("y ~ x", split(path, by="id")[0]).coef() != fit.coef()


@pytest.mark.parametrize("by, error", [([], OptionError), (1, OptionError), ("G", DataError)])
def test_a_bad_key_is_refused_at_once(by, error):
    with pytest.raises(error):
        split(FRAME, by=by)


@pytest.mark.parametrize("values, words", [([[1]], "cannot be a key"), ([1e19], "lost digits")])
def test_values_that_are_no_keys_are_refused(values, words):
    with pytest.raises(DataError, match=words):
        read(split({"k": values}, by="k")[0])


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([uuid.UUID(int=k << 70).bytes for k in range(200)], pa.uuid()),
        pa.array([10**30 + k for k in range(200)], pa.decimal128(38, 0)),
        pa.array([Decimal(k) / 100 for k in range(200)], pa.decimal128(9, 2)),
        pa.array([k / 10 for k in range(200)], pa.float32()),
    ],
)
def test_a_stored_key_has_the_side_of_its_text(keys, tmp_path):
    table = pa.table({"n": range(200), "k": keys})
    pq.write_table(table, path := tmp_path / "d.parquet")
    texts = keys.to_pylist() if keys.type == pa.uuid() else keys.cast(pa.string()).to_pylist()
    expected = read(split({"n": range(200), "k": list(map(str, texts))}, 0.5, by="k")[0], ["n"])
    for train in (split(data, 0.5, by="k")[0] for data in (table, path)):
        assert read(train, ["n"]) == read(train.verbatim(["k"]), ["n"]) == expected
