"""Factors, absorbed effects, groups, clusters and folds agree on which values are one key."""

import datetime as dt
import unicodedata
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigreg
from bigreg.design.identifiers import keys_of, number_column
from bigreg.expressions.canonical import as_python, joined_numbers, wide

ROWS = 48
NAMES = ["Jaén", "Ávila", "한국", "Lugo"]
NFC, NFD = ([unicodedata.normalize(form, name) for name in NAMES] for form in ("NFC", "NFD"))
UUIDS = [uuid.UUID(int=2**127 + 255 * k) for k in range(4)]
UUID_BYTES = pa.array([each.bytes for each in UUIDS], pa.binary(16))
NOON = 1_700_000_000 * 10**9
FAR = [dt.datetime(9999, 12, 31, 23, 59, 59, 999_990 + k) for k in range(3)]


def decimals(values, scale=0):
    return pa.array(map(Decimal, values), pa.decimal128(38, scale))


# The keys of two files, and for each of them which key it is.
SAME = [0, 1, 2, 3] * 2
CASES = {
    "uint64": ([pa.array([2**64 - 1 - k for k in range(4)], pa.uint64())] * 2, SAME),
    "signed and unsigned": (
        [
            pa.array([-1, -2, 2**62, 2**62 + 1]),
            pa.array([2**64 - 1, 2**64 - 2, 2**62, 2**62 + 1], pa.uint64()),
        ],
        [0, 1, 2, 3, 4, 5, 2, 3],
    ),
    "decimal": ([decimals(10**37 + k for k in range(4))] * 2, SAME),
    "decimal and integer": (
        [decimals([2**60, 2**60 + 1, -(10**20), 7]), pa.array([2**60, 2**60 + 1, 2**60 + 2, 7])],
        [0, 1, 2, 3, 0, 1, 4, 3],
    ),
    "decimal with a scale": ([decimals((10**20 + k for k in range(4)), 9)] * 2, SAME),
    "long integers and fractions": (
        [pa.array([2**60, 2**60 + 1, 2**60 + 2, 1]), pa.array([0.5, 1.5, 2.0, 1.0])],
        [0, 1, 2, 3, 4, 5, 6, 3],
    ),
    "integer and float": ([pa.array([1, 2, 100_000, 0]), pa.array([1.0, 2.0, 1e5, -0.0])], SAME),
    "float32 and float64": ([pa.array([0.1, 0.2, 1.1, 3], kind) for kind in ("f4", "f8")], SAME),
    "nanoseconds": ([pa.array([NOON + k for k in range(4)], pa.timestamp("ns", "Asia/Tokyo"))] * 2, SAME),
    "units of time": (
        [
            pa.array([NOON // per + k * 10**6 // per for k in range(4)], pa.timestamp(unit))
            for unit, per in (("ms", 10**6), ("ns", 1))
        ],
        SAME,
    ),
    "distant times": ([pa.array([*FAR, dt.datetime(2020, 1, 1)])] * 2, SAME),
    "a repeated hour": (
        [pa.array([1_699_160_400 + 1800 * k for k in range(4)], pa.timestamp("s", "America/New_York"))] * 2,
        SAME,
    ),
    "accents": ([pa.array(NFD), pa.array(NFC)], SAME),
    "uuid": ([UUID_BYTES.cast(pa.uuid()), pa.array(map(str, UUIDS))], SAME),
    "sixteen bytes": ([UUID_BYTES, UUID_BYTES.cast(pa.uuid())], SAME),
}


def rows(keys, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, ROWS))
    return pa.table({"id": keys.take(np.arange(ROWS) % len(keys)), "x": x, "y": x + y})


@pytest.fixture(params=CASES)
def case(request, tmp_path):
    """Two files, and the same rows with small integers as keys."""
    columns, numbers = CASES[request.param]
    for number, keys in enumerate(columns):
        pq.write_table(rows(keys, number), tmp_path / f"{number}.parquet")
    plain = pa.concat_tables([rows(pa.array(numbers[:4]), 0), rows(pa.array(numbers[4:]), 1)])
    return str(tmp_path), plain, len(set(numbers))


def fitted(model, data=None):
    return model.predict(data)["fitted"].to_numpy()


@pytest.mark.parametrize("formula", ["y ~ x + factor(id)", "y ~ x | factor(id)"])
def test_levels(case, formula, tmp_path_factory):
    files, plain, count = case
    bigreg.lm(formula, files).save(path := tmp_path_factory.mktemp("model") / "m.bigreg")
    fit = bigreg.load(path)
    assert len(set(fit.effects()["level"]) if "|" in formula else fit.tidy()[1:]) == count
    assert fitted(fit, files + "/1.parquet") == pytest.approx(fitted(bigreg.lm(formula, plain))[ROWS:])


def test_groups(case):
    files, plain, count = case
    models = bigreg.lm_by("y ~ x", files, by="id")
    assert len(models) == models.glance()["id"].n_unique() == count
    assert fitted(models) == pytest.approx(fitted(bigreg.lm_by("y ~ x", plain, by="id")))
    assert sum(model.augment()["fitted"].count() for model in models.values()) == 2 * ROWS


def test_clusters_and_folds(case):
    files, plain, _ = case
    ours, wanted = (np.asarray(bigreg.lm("y ~ x", data).vcov(cluster_by="id")) for data in (files, plain))
    assert ours == pytest.approx(wanted)
    ours, wanted = (bigreg.cv("y ~ x", data, folds="id").tidy()["rmse"][0] for data in (files, plain))
    assert ours == pytest.approx(wanted)


@pytest.mark.parametrize("name", ["uint64", "decimal", "nanoseconds"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | id"])
def test_kept_keys_are_unchanged(name, formula, tmp_path):
    pq.write_table(table := rows(CASES[name][0][0]), tmp_path / "a.parquet")
    for data in (table, tmp_path / "a.parquet"):
        assert bigreg.lm(formula, data).predict(keep="id")["id"].equals(pl.DataFrame(table)["id"])


@pytest.mark.parametrize("base", [2**60, -(2**60), 2**63 + 2**20, 10**30])
@pytest.mark.parametrize(
    ("condition", "count"),
    [
        *(("id == {1}", 1), ("{1} != id", 3), ("id < {1}", 1), ("id <= {1}", 2), ("id > {0}", 3)),
        *(("id %in% c({0}, {3}, 0.5)", 2), ("id == '{2}'", 1), ("factor(id) == {2}", 1), ("id %% 4 == 1", 1)),
        *(("id - {0} >= 2", 2), ("ifelse(x > 99, 0, id) == {1}", 1), ("as.numeric(id) == {1}", 1)),
    ],
)
def test_long_literals(base, condition, count):
    ids = [base + k for k in range(4)]
    keys = decimals(ids) if base > 2**64 else pa.array(ids, pa.uint64() if base > 0 else pa.int64())
    table = rows(pa.concat_arrays([keys, pa.nulls(2, keys.type)]))
    assert bigreg.lm("y ~ x", table, subset=condition.format(*ids)).run["rows_used"] == count * ROWS // 6


def test_terms_with_long_literals_have_their_own_names():
    terms = [f"I(id == {2**60 + k})" for k in (1, 2)]
    fit = bigreg.lm(f"y ~ {' + '.join(terms)}", rows(pa.array(2**60 + np.arange(4))))
    assert list(fit.coef())[1:] == [f"{term}TRUE" for term in terms]


@pytest.mark.parametrize(
    ("keys", "condition"),
    [
        (pa.array(NFD), f"id == '{NFC[0]}'"),
        (pa.array(NFC), f"id %in% c('{NFD[0]}', 'b')"),
        (pa.array([0.1, 0.2, 0.3, 1], "f4"), "id == 0.1"),
        (pa.array([0.1, 0.2, 0.3, 1], "f4"), "id %in% c(0.1, 7)"),
        (CASES["nanoseconds"][0][0], "id == '2023-11-15 07:13:20.000000002'"),
        (CASES["nanoseconds"][0][0], "id <= '2023-11-15 07:13:20'"),
        (pa.array([2**60 + 1, 2**60 + 2, 5, 6]), "id == 2^60 + 1"),
        (CASES["uuid"][0][0], f"id == '{UUIDS[1]}'"),
    ],
)
def test_literals_find_their_keys(keys, condition):
    assert bigreg.lm("y ~ x", rows(keys), subset=condition).run["rows_used"] == ROWS // 4


def test_frames_of_uuids_and_long_integers():
    frame = pl.DataFrame(rows(pa.array(range(4))))
    wanted = bigreg.lm("y ~ x | id", frame).coef()
    objects = pd.DataFrame(frame.to_dict(as_series=False)).assign(id=UUIDS * (ROWS // 4))
    long = frame.to_dict(as_series=False) | {"id": [10**20 + k % 4 for k in range(ROWS)]}
    for data in (
        objects,
        long,
        pd.DataFrame(long),
        frame.with_columns(pl.col("id").cast(pl.Int128) + 10**30),
    ):
        assert bigreg.lm("y ~ x | id", data).coef() == pytest.approx(wanted)
    assert UUIDS[0] in bigreg.lm_by("y ~ x", objects, by="id")
    assert NFD[0] in bigreg.lm_by("y ~ x", rows(pa.array(NFD)), by="id")


def test_a_number_has_one_key_in_every_type():
    rng = np.random.default_rng(0)
    arrays = [
        np.array([-1, 0, 2**62, -(2**63), *rng.integers(-(2**63), 2**63, 20)]),
        np.array([2**64 - 1, 0, 2**62, 2**63], np.uint64),
        np.array([-1, 0.5, 2.0**62, 2.0**63, -(2.0**63), 2.0**70, 1e300, np.inf]),
        wide([2**70, 2**70 + 1, -1, 0.5, 2**64 - 1, -(2**70), int(np.float64(0.5).view(np.int64))]),
    ]
    numbers = [number for array in arrays for number in as_python(array)]
    keys = np.concatenate([keys_of([number_column(array)]) for array in arrays]).tolist()
    assert len(set(zip(numbers, keys, strict=True))) == len(set(numbers)) == len(set(keys))
    for left in arrays:
        for right in arrays:
            assert [*as_python(joined_numbers(left, right))] == [*as_python(left), *as_python(right)]


@pytest.mark.parametrize(
    ("key", "column"),
    [
        ("a:b", pl.col("a") * 10 + pl.col("b")),
        ("a^b", pl.col("a") * 10 + pl.col("b")),
        ("a^2", pl.col("a")),
        ("a * 10 + b", pl.col("a") * 10 + pl.col("b")),
        ("I(a + b)", pl.col("a") + pl.col("b")),
        ("interaction(a, b)", pl.col("a") * 10 + pl.col("b")),
        ("as.Date(time)", pl.col("time").dt.date()),
        ("a + b > 1", pl.col("a") + pl.col("b") > 1),
        ("a-b", pl.col("a-b")),
    ],
)
def test_expressions_as_keys(key, column):
    k = np.arange(ROWS)
    time = np.datetime64("2024-01-01", "us") + k * np.timedelta64(2, "h")
    frame = (
        pl.DataFrame(rows(pa.array(k % 4))).rename({"id": "a-b"}).with_columns(a=k % 3, b=k % 2, time=time)
    )
    frame = frame.with_columns(key=column)

    def results(by):
        models = bigreg.lm_by("y ~ x", frame, by=by)
        assert sum(model.augment()["fitted"].count() for model in models.values()) == ROWS
        assert len(models.glance()) == len(models)
        errors = [bigreg.lm(f, frame).tidy(cluster_by=by)["std_error"][-1] for f in ("y ~ x", "y ~ x | a")]
        return [*fitted(models), *errors, bigreg.cv("y ~ x", frame, folds=by).tidy()["rmse"][0]]

    assert results(key) == pytest.approx(results("key"))


@pytest.mark.parametrize(
    ("key", "message"), [("cut(x, 3)", "learns from the data"), ("1 + 1", "not one column")]
)
def test_what_is_no_key(key, message):
    with pytest.raises(bigreg.FormulaError, match=message):
        bigreg.lm_by("y ~ x", rows(pa.array([1])), by=key)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | factor(id)"])
def test_kept_keys_neither_merge_nor_divide(case, formula):
    files, _, count = case
    try:
        kept = bigreg.lm(formula, files).predict(keep="id")["id"]
    except bigreg.DataError as error:  # No one type holds them.
        assert "as double" in str(error)
    else:
        assert kept.n_unique() == (
            len({*NFC, *NFD}) if "Lugo" in kept.cast(str) else count
        )  # Text is as spelt.


@pytest.mark.parametrize("name", ["factors", "effects", "groups"])
def test_models_of_the_first_release_find_their_keys(name):
    folder = Path(__file__).parents[1] / "fixtures" / "format-1" / "keys"
    table = pq.read_table(folder / "rows.parquet")
    assert fitted(bigreg.load(folder / f"{name}.bigreg"), table) == pytest.approx(table[name].to_numpy())


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | a", "y ~ 1 | x ~ c"])
def test_a_sum_of_clusters_is_several_ways_and_not_arithmetic(formula, tmp_path):
    k = np.arange(ROWS)
    frame = pl.DataFrame(rows(pa.array(k % 4))).with_columns(a=k % 8, b=k // 8, c=k % 5)
    fit = bigreg.lm(formula, frame)
    for text, ways in [("a + b", ["a", "b"]), ("~ a + factor(b)", ["a", "b"]), ("a^id + b", ["a:id", "b"])]:
        bigreg.lm(formula, frame, cluster_by=text).save(tmp_path / "fit.bigreg")
        expected = np.asarray(fit.vcov(cluster_by=ways))
        assert np.asarray(bigreg.load(tmp_path / "fit.bigreg").vcov()) == pytest.approx(expected)
    with pytest.raises(bigreg.FormulaError, match="ambiguous"):
        fit.vcov(cluster_by="a * b")


@pytest.mark.parametrize("key", ["a + b", "a * b"])
def test_groups_and_folds_are_not_arithmetic_on_codes(key):
    data = pl.select(x=pl.int_range(40)).with_columns(
        y=pl.col("x").sin(), a=pl.col("x") % 2, b=pl.col("x") // 20
    )
    with pytest.raises(bigreg.FormulaError, match="ambiguous"):
        bigreg.lm_by("y ~ x", data, key)
    with pytest.raises(bigreg.FormulaError, match="ambiguous"):
        bigreg.cv("y ~ x", data, key)
    with pytest.raises(bigreg.FormulaError, match="ambiguous"):
        bigreg.lm("y ~ x", data).accuracy(data, by=key)
    assert list(bigreg.lm_by("y ~ x", data, "I(a + b)")) == [0, 1, 2]
