"""Zip archives, and the formats that are named and not read."""

import gzip
import io
import pickle
import tarfile
import zipfile

import duckdb
import pandas as pd
import pyarrow.orc
import pytest
from sources.support import read, written

from bigreg.errors import DataError
from bigreg.sources import scan

FRAME = pd.DataFrame({"x": [1.5, 2.5], "g": ["a", "b"]})


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_zip_of_one_csv_is_read(encoding, tmp_path):
    text = ("x\n" + "".join(f"{n}\n" for n in range(100_000))).encode(encoding)
    members = {"d/": "", "d/a.csv": text, "README.txt": "words", "__MACOSX/d/._a.csv": "\0"}
    written(tmp_path, zipped(members), "a.zip")
    assert read(scan(tmp_path, encoding=encoding))["x"] == list(range(100_000))


@pytest.mark.parametrize(
    "content, words",
    [
        (zipped({"a.csv": "x\n1\n", "b.csv": "x\n2\n"}), "zip archive of 2 files"),
        (zipped({}), "empty zip"),
        (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "spreadsheet"),
        (zipped({"a.parquet": FRAME.to_parquet()}), "Parquet compressed with zip"),
        (zipped({"a.csv": "x\n1\n"})[:-9], "cut short"),
        (FRAME.to_json(orient="records", lines=True), "JSON"),
        (FRAME.to_json(orient="records", indent=2), "JSON"),
        (gzip.compress(FRAME.to_json(orient="records", lines=True).encode()), "JSON"),
        (gzip.compress(b"X\n\0\0\0\3\0\4\5\0"), "R data file"),
        (gzip.compress(tarfile.TarInfo("a.csv").tobuf()), "tar archive"),
        (pickle.dumps(FRAME), "pickle"),
        ("<!DOCTYPE html>\n<p>Sign in", "web page"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_other_contents_are_named(content, words, tmp_path):
    with pytest.raises(DataError, match=f"d.csv.*{words}"):
        read(written(tmp_path, content))


@pytest.mark.parametrize(
    "write, words",
    [
        (lambda path: FRAME.to_stata(path, version=114), "Stata"),
        (lambda path: FRAME.to_stata(path, version=118), "Stata"),
        (lambda path: duckdb.connect(path).execute("create table t as select 1").close(), "DuckDB"),
        (lambda path: pyarrow.orc.write_table(pyarrow.table(FRAME), path), "ORC"),
    ],
)
def test_other_programs_files_are_named(write, words, tmp_path):
    write(tmp_path / "d")
    with pytest.raises(DataError, match=f"is an? {words}"):
        read(tmp_path / "d")


@pytest.mark.parametrize("name", ["ORC", "ORCID", "{a}", "12345678DUCK", "X"])
def test_a_header_is_not_taken_for_a_signature(name, tmp_path):
    assert read(written(tmp_path, f"{name}\nJaén\nLugo\n")) == {name: ["Jaén", "Lugo"]}
