"""Frames, streams, row numbers and splits."""

import json
import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cluster_parts import local_client
from sources.support import batches, partitions, read

from bigreg import inspect, lm
from bigreg.errors import DataError, OptionError
from bigreg.sources import concat, numbered, open_source, row_uniforms, serial_map, split

N = 20_000
FRAME = pl.DataFrame({"n": np.arange(N), "g": [None, "b", "a", "b"] * (N // 4), "^x$": np.arange(N) / 2})


def files(folder, writer, rows):
    for number, part in enumerate(FRAME.iter_slices(rows)):
        writer(part, folder / f"part-{number}")
    return folder


REREADABLE = {
    "polars": lambda _: FRAME,
    "pandas": lambda _: FRAME.to_pandas(),
    "arrow": lambda _: FRAME.to_arrow(),
    "dict": lambda _: FRAME.to_dict(as_series=False),
    "lazy": lambda _: FRAME.lazy(),
    "dask": lambda _: dd.from_pandas(FRAME.to_pandas(), npartitions=3),
    "duckdb relation": lambda _: duckdb.connect().from_arrow(FRAME.to_arrow()),
    "list": lambda _: [FRAME[:1].to_pandas(), FRAME[1:5].to_arrow(), FRAME[5:5], FRAME[5:]],
    "parquet": lambda folder: files(folder, pl.DataFrame.write_parquet, 1700),
    "csv": lambda folder: files(folder, pl.DataFrame.write_csv, 9000),
    "chain": lambda folder: [FRAME[:0], files(folder, pl.DataFrame.write_ipc, N)],
}
ONE_SHOT = {
    "generator": lambda _: FRAME.iter_slices(100),
    "arrow reader": lambda _: FRAME.to_arrow().to_reader(3000),
    "duckdb reader": lambda _: duckdb.connect().from_arrow(FRAME.to_arrow()).to_arrow_reader(3000),
}


@pytest.mark.parametrize("name", REREADABLE | ONE_SHOT)
def test_every_kind_of_data_gives_the_same_numbered_rows(name, tmp_path):
    source = open_source((REREADABLE | ONE_SHOT)[name](tmp_path))
    assert source.one_shot == (name in ONE_SHOT)
    assert source.column_names() == FRAME.columns
    assert source.schema(["g", "g"]).types == [pa.string()] * 2
    with pytest.raises(DataError, match=r"'G' is not in .*did you mean 'g'"):
        source.schema(["G"])
    found = batches(numbered(source), ["^x$", "g"])
    assert all(0 < len(batch.table) <= 8192 and batch.table.schema.names == ["^x$", "g"] for batch in found)
    assert [g for batch in found for g in batch.table["g"].to_pylist()] == FRAME["g"].to_list()
    assert np.array_equal(np.concatenate([batch.row_numbers for batch in found]), np.arange(N))
    assert all(np.array_equal(batch.table["^x$"], batch.row_numbers / 2) for batch in found)


@pytest.mark.parametrize("name", REREADABLE)
def test_a_split_is_the_same_whatever_the_format(name, tmp_path):
    data = REREADABLE[name](tmp_path)
    train, test = split(data, 0.8, seed=5)
    kept, left = read(train, ["n"])["n"], read(test, ["n"])["n"]
    assert kept == read(split(FRAME, 0.8, seed=5)[0], ["n"])["n"]
    assert sorted(kept + left) == list(range(N))
    assert len(kept) == pytest.approx(0.8 * N, rel=0.02)
    assert (inspect(data).rows, inspect(test).rows) == (N, len(left))


@pytest.mark.parametrize("name", ONE_SHOT)
def test_a_stream_is_read_once(name):
    source = open_source(ONE_SHOT[name](None))
    with pytest.raises(DataError, match="only once"):
        split(source)
    assert inspect(source).rows is None
    assert len(read(source)["n"]) == N
    with pytest.raises(DataError, match="only once"):
        read(source)


def test_folds_and_inner_splits_are_independent_of_a_split():
    train, test = split(FRAME, 0.5, seed=1)
    rows = np.concatenate([batch.row_numbers for batch in batches(numbered(train))])
    counts = np.bincount((10 * row_uniforms(rows, seed=1)).astype(int))
    assert counts / len(rows) == pytest.approx([0.1] * 10, abs=0.012)
    assert inspect(split(train, 0.5, seed=1)[0]).rows == pytest.approx(N / 4, rel=0.05)
    assert inspect([train, test]).rows == N


def test_row_uniforms_are_uncorrelated():
    first, second = (row_uniforms(np.arange(200_000), seed) for seed in (0, 1))
    assert 0 <= first.min() < first.max() < 1
    for a, b in ((first, second), (first[1:], first[:-1]), (first[1:], second[:-1])):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.01


@pytest.mark.parametrize("options", [{"fraction": 80}, {"fraction": 0}, {"fraction": "half"}, {"seed": 1.5}])
def test_a_bad_split_is_refused(options):
    with pytest.raises(OptionError):
        split(FRAME, **options)


@pytest.mark.parametrize(
    "data, order",
    [
        (pl.DataFrame({"g": pl.Series(["a"], dtype=pl.Enum(["z", "a"]))}), ["z", "a"]),
        (pl.LazyFrame({"g": pl.Series(["a"], dtype=pl.Enum(["z", "a"]))}), ["z", "a"]),
        (pd.DataFrame({"g": pd.Categorical(["a"], ["z", "a"])}), ["z", "a"]),
        (pd.DataFrame({"g": pd.Categorical([1], [3, 1])}), [3, 1]),
        (pd.DataFrame({"g": pd.cut([1], [0, 5, 10])}), ["(0, 5]", "(5, 10]"]),
        (dd.from_pandas(pd.DataFrame({"g": pd.Categorical(["a"], ["z", "a"])}), 1), ["z", "a"]),
        (pl.DataFrame({"g": pl.Series(["z", "a"], dtype=pl.Categorical)}), None),
        (dd.from_pandas(pd.DataFrame({"g": ["z", "a"]}), 2).astype("category"), None),
        (dd.from_pandas(pd.DataFrame({"g": pd.Categorical([1], [3, 1])}), 1), [3, 1]),
    ],
)
def test_declared_orders(data, order):
    metadata = open_source(data).schema(["g"]).field(0).metadata
    assert (metadata and json.loads(metadata[b"levels"])) == order
    assert order is None or set(read(data)["g"]) <= set(order)


def test_a_slice_of_a_frame_travels_without_the_rest():
    parts = partitions(pl.DataFrame({"x": np.zeros(4_000_000)}))
    assert len(parts) > 2
    assert len(pickle.dumps(parts[0])) < 1.1 * 8 * parts[0].rows


def test_batches_do_not_depend_on_how_a_frame_is_chunked():
    chunked = pl.concat(FRAME.iter_slices(777), rechunk=False)
    assert [len(batch.table) for batch in batches(chunked)] == [len(batch.table) for batch in batches(FRAME)]


def test_a_dask_partition_is_bound_to_its_frame():
    source = numbered(open_source(REREADABLE["dask"](None)))
    last = source.partitions(["n"], serial_map)[-1]
    (batch,) = last.bind(last.dependency.compute()).batches(N)
    assert batch.table["n"].to_pylist() == batch.row_numbers.tolist()


def test_a_modelled_column_that_is_passed_through_may_gain_fractions():
    source = open_source([pl.DataFrame({"x": [1], "id": [1]}), pl.DataFrame({"x": [1.5], "id": [2]})])
    assert source.verbatim(["id"]).schema(["x", "id"]).types == [pa.float64(), pa.int64()]


def test_chained_sources_agree_on_types():
    small, large = pa.table({"id": pa.array([1], pa.int8())}), pa.table({"id": [2**40]})
    source = concat([open_source(small), open_source(large)]).verbatim(["id"])
    assert [batch.table["id"].type for batch in batches(source)] == [pa.int64()] * 2
    with pytest.raises(DataError, match="number and text"):
        read(concat([open_source(small), open_source({"id": ["a"]})]))


@pytest.mark.parametrize(
    "data, words",
    [
        (None, "NoneType cannot be read"),
        (np.zeros((2, 2)), "ndarray cannot be read"),
        (pd.Series([1.5]), "not data"),
        ([], "no data"),
        ([(1, 2)], "not data"),
        (iter([]), "no rows"),
        (iter([1]), "of type int"),
        ({"x": [1], "y": [1, 2]}, "equally long"),
        (pd.DataFrame({"x": [1, "a"]}), "mixed"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "2 columns named"),
        ([pl.DataFrame({"x": [1]}), pl.DataFrame({"y": [1]})], "not in frame 2"),
        ([pl.DataFrame({"x": [1]}), pl.DataFrame({"x": ["a"]})], "of type text"),
        (pl.LazyFrame({"x": ["a"]}).cast(pl.Int64), "Cannot read the LazyFrame"),
    ],
)
def test_what_is_not_a_table_is_refused(data, words):
    with pytest.raises(DataError, match=words):
        read(data)


def test_a_partition_of_long_text_is_sent_without_the_rest_of_its_frame():
    frame = pl.select(g=pl.format("a rather long label {}", pl.int_range(4_000_000) % 7))
    parts = partitions(frame)
    assert len(parts) == 4
    assert len(pickle.dumps(parts[0])) < 35 * parts[0].rows


SMALL = pd.DataFrame({"y": np.sin(np.arange(60)), "g": np.arange(60) // 20 * 5, "id": np.arange(60)})


@pytest.mark.parametrize("index", [False, True])
def test_unknown_integer_categories_of_a_dask_frame_are_a_factor(index):
    frame = dd.from_pandas(SMALL, 3).astype({"g": "category"})
    frame = (
        frame.map_partitions(pd.DataFrame.set_index, "g", meta=frame._meta.set_index("g")) if index else frame
    )
    assert lm("y ~ g", frame).coef() == pytest.approx(lm("y ~ g", SMALL.astype({"g": "category"})).coef())


def test_the_named_index_of_a_dask_frame_is_a_column():
    frame = dd.from_pandas(SMALL.set_index("id"), 3)
    assert read(frame, ["id"]) == {"id": list(range(60))}
    assert lm("y ~ id", frame).coef() == pytest.approx(lm("y ~ id", SMALL).coef())
    assert list(lm("y ~ .", frame).coef()) == ["(Intercept)", "g"]


def test_a_shuffled_dask_frame_is_read_by_threads_under_a_client():
    frame, expected = dd.from_pandas(SMALL, 3), pytest.approx(lm("y ~ id", SMALL).coef())
    with local_client(1, threads=2, processes=False, default=True):
        for scheduler in (None, "threads", "sync", None):
            assert lm("y ~ id", frame.shuffle("g"), scheduler=scheduler).coef() == expected
        for on_cluster in (frame.persist(), frame.shuffle("g", shuffle_method="p2p")):
            with pytest.raises(OptionError, match="leave out scheduler="):
                lm("y ~ id", on_cluster, scheduler="threads")
