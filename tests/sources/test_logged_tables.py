"""Delta tables are read as their live rows, and other tables with a log are refused."""

import json
import sys
from datetime import UTC, date, datetime

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from sources.support import read, written

import bigreg
from bigreg.errors import BigregError, DataError
from bigreg.sources import open_source


def rows(count, seed=0):
    x, noise = np.random.default_rng(seed).standard_normal((2, count))
    return pa.table({"y": 2 * x + noise, "x": x, "k": ["01", "a b/%"] * (count // 2)})


@pytest.fixture
def table(tmp_path):
    """Sixty live rows, which replaced seventy."""
    path = tmp_path / "lake" / "the table"
    write_deltalake(path, rows(70, 1), partition_by="k")
    write_deltalake(path, rows(60), mode="overwrite")
    return path


def commit(path, *actions):
    """Add to the log what deltalake reads and cannot write."""
    name = f"_delta_log/{DeltaTable(path).version() + 1:020}.json"
    written(path, "\n".join(map(json.dumps, actions)), name)


def logged(path, action):
    lines = (
        line for file in sorted(path.glob("_delta_log/*.json")) for line in file.read_text().splitlines()
    )
    return [entry[action] for entry in map(json.loads, lines) if action in entry][-1]


def test_any_path_gives_live_rows(table, tmp_path):
    live, expected = DeltaTable(table).file_uris(), bigreg.lm("y ~ x + k", rows(60)).coef()
    (tmp_path / "link").symlink_to(table)
    globs = [f"{table}/*", f"{table}/*/*.parquet", f"{table.parent}/**/*.parquet"]
    for data in (table, table.parent, tmp_path / "link", live, list(table.glob("k=*")), *globs):
        assert bigreg.lm("y ~ x + k", data).coef() == pytest.approx(expected)
    assert read(table / "k=01") == rows(60).take(list(range(0, 60, 2))).to_pydict()
    assert bigreg.inspect(table).rows == 60
    with pytest.raises(DataError, match=r"no live rows.*name the table's folder"):
        open_source(table.glob("*/*.parquet"))


def test_files_beside_a_tables_own(table, caplog):
    path = written(table, "x\n1\n", "notes/a.csv")
    assert read(path) == read(path.parent) == {"x": [1]}
    assert len(read(table)["x"]) == 60
    assert "notes/a.csv" in caplog.text


def test_a_table_in_a_hidden_folder_is_left_out_aloud(table, caplog):
    table.rename(table.with_name("_old"))
    written(table.parent, "x\n1\n")
    assert read(table.parent) == {"x": [1]}
    assert "_old/" in caplog.text


def test_a_missing_file_is_an_error(table):
    next(table.glob("k=01")).rename(table.parent.parent / "gone")
    with pytest.raises(DataError, match="no such file"):
        read(table)


def test_partitions_have_the_tables_types_and_added_columns_are_null(tmp_path):
    keys = {
        "n": [10, 9, None],
        "f": [1e-5, 0.1, 2.5],
        "b": [True, False, None],
        "d": [date(2025, 1, 2)] * 3,
        "t": [datetime(2025, 1, 2, 3, 4, 5, 6, UTC)] * 3,
        "local": [datetime(2025, 1, 2, 3)] * 3,
    }
    write_deltalake(tmp_path, pa.table({"x": [1, 2, 3], **keys}), partition_by=list(keys))
    later = pa.table({"x": [4, 5, 6], "z": ["a", "b", "c"], **keys})
    write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    expected = {name: values * 2 for name, values in keys.items()}
    expected |= {"x": [1, 2, 3, 4, 5, 6], "z": [None, None, None, "a", "b", "c"]}
    source = open_source(tmp_path)
    for data in (source, source.verbatim(list(expected))):
        assert pa.table(read(data)).sort_by("x").to_pydict() == expected
    assert read(tmp_path, ["n"]) == {"n": [9, 9, 10, 10, None, None]}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_columns_are_followed_also_by_the_cache(mode, tmp_path):
    path, cache = tmp_path / "t", tmp_path / "cache"
    write_deltalake(path, rows(60), partition_by="k", configuration={"delta.columnMapping.mode": mode})
    assert bigreg.lm("y ~ x + k", path, cache=cache).coef()["x"] > 1
    metadata = logged(path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["name"], schema["fields"][1]["name"] = "x", "y"
    commit(path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    swapped = bigreg.lm("y ~ x + k", rows(60).rename_columns(["x", "y", "k"]))
    assert bigreg.lm("y ~ x + k", path, cache=cache).coef() == pytest.approx(swapped.coef())


def test_deletion_vectors_are_refused_once_there_are_some(tmp_path):
    write_deltalake(tmp_path, rows(60), configuration={"delta.enableDeletionVectors": "true"})
    assert len(read(tmp_path)["x"]) == 60
    added = logged(tmp_path, "add")
    vector = {
        "storageType": "i",
        "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L",
        "sizeInBytes": 44,
        "cardinality": 6,
    }
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(tmp_path, {"remove": removed}, {"add": added | {"deletionVector": vector}})
    with pytest.raises(DataError, match=r"deletion vectors.*scan_delta"):
        open_source(tmp_path)


def test_a_saved_model_keeps_its_version_and_the_cache_follows_the_table(table, tmp_path):
    cache = tmp_path / "cache"
    fit = bigreg.lm("y ~ x + k", table, cache=cache)
    fit.save(tmp_path / "m.bigreg")
    write_deltalake(table, rows(20, 2), mode="append")
    DeltaTable(table).create_checkpoint()
    again = bigreg.lm("y ~ x + k", table, cache=cache)
    whole = bigreg.lm("y ~ x + k", pa.concat_tables([rows(60), rows(20, 2)]))
    assert again.coef() == pytest.approx(whole.coef())
    DeltaTable(table).optimize.compact()
    assert bigreg.lm("y ~ x + k", table, cache=cache).coef() == pytest.approx(whole.coef())
    loaded = bigreg.load(tmp_path / "m.bigreg")
    assert loaded.augment(keep="k").equals(fit.augment(keep="k"))
    with pytest.raises(DataError, match="counted twice"):
        loaded.extend(table)
    parts = [bigreg.lm("y ~ x", folder) for folder in table.glob("k=*")]
    assert bigreg.merge(*parts).glance()["nobs"][0] == 80


def test_a_table_in_an_object_store(table):
    DeltaTable(table).create_checkpoint()
    store = fsspec.filesystem("memory")
    store.put(str(table), "/logged/t", recursive=True)
    try:
        for url, count in [("t", 60), ("", 60), ("t/*/*.parquet", 60), ("t/k=01", 30)]:
            assert len(read(f"memory://logged/{url}")["k"]) == count
    finally:
        store.rm("/logged", recursive=True)


def test_a_table_that_cannot_be_read_says_why(table, monkeypatch):
    DeltaTable(table).delete()
    with pytest.raises(DataError, match="has no rows"):
        open_source(table)
    written(table, "{", f"_delta_log/{3:020}.json")
    with pytest.raises(DataError, match="Cannot read the log"):
        open_source(table)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(BigregError, match=r"\[delta\] extra"):
        open_source(table)


@pytest.mark.parametrize(
    "log, name, words",
    [
        ("metadata/00001-5d4c0a.metadata.json", "0.parquet", "Iceberg.*scan_iceberg"),
        ("metadata/v3.metadata.json", "0.parquet", "Iceberg"),
        (".hoodie/hoodie.properties", "0.parquet", "Hudi"),
        ("_spark_metadata/0", "0.csv", "Spark"),
        ("schema/schema-0", "0.parquet", "Paimon"),
    ],
)
def test_other_tables_are_refused(log, name, words, tmp_path):
    written(tmp_path, "{}", f"t/{log}")
    file = written(tmp_path, "x\n1\n", f"t/data/k=1/{name}")
    for data in (tmp_path, tmp_path / "t", file.parents[1], file, f"{tmp_path}/*/data/*/0.*"):
        with pytest.raises(DataError, match=words):
            open_source(data)


def test_an_uncommitted_write_of_databricks_is_refused_until_its_files_are_gone(tmp_path):
    for marker in ("_started_11", "_started_12", "_committed_12"):
        written(tmp_path, "{}", f"k=1/{marker}")
    failed = written(tmp_path, "x\n1\n", "k=1/part-00000-tid-11-a.csv")
    written(tmp_path, "x\n2\n", "k=1/part-00000-tid-12-b.csv")
    with pytest.raises(DataError, match=r"Databricks write that failed.*tid-11"):
        open_source(tmp_path)
    failed.unlink()
    assert read(tmp_path)["x"] == [2]


def test_a_transactional_hive_table_is_refused(tmp_path):
    written(tmp_path, "x\n1\n", "t/delta_2024_2025/0.csv")
    assert read(tmp_path) == {"x": [1]}
    written(tmp_path, "x\n2\n", "t/delta_0000002_0000002_0000/0.csv")
    with pytest.raises(DataError, match="transactional Hive table"):
        open_source(tmp_path)


def test_a_folder_of_metadata_is_no_table(tmp_path):
    written(tmp_path, "{}", "metadata/survey.metadata.json")
    assert read(written(tmp_path, "x\n1\n", "data/0")) == {"x": [1]}
