import csv
import gzip
import io
import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigreg
from bigreg.errors import DataError, OptionError
from bigreg.output import writers
from bigreg.output.writers import stream_batches, write_batches

SCHEMA = pa.schema({"id": pa.int64(), "g": pa.dictionary(pa.int32(), pa.string()), "fit": pa.float64()})
NAMES = ["a.parquet", "a.PQ", "a.csv", "a.tsv", "a.csv.gz"]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(writers, "_GROUP_ROWS", 25)


def batches(count=9):
    rng = np.random.default_rng(0)
    for number in range(count):
        labels = pa.array([f'level "{number}",\n', None] * 5).dictionary_encode()
        fit = pa.array(rng.normal(size=10), mask=np.arange(10) == 3)
        batch = pa.record_batch([np.arange(10) + 10 * number, labels, fit], schema=SCHEMA)
        yield from (batch, batch.slice(0, 0))


def expected(count=9):
    return [row for batch in batches(count) for row in batch.to_pylist()]


def read(path):
    if path.suffix in (".parquet", ".PQ"):
        return pl.read_parquet(path)
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return pl.read_csv(data, separator="\t" if path.suffix == ".tsv" else ",")


def failing():
    yield from batches()
    raise DataError("A late fault.")


@pytest.mark.parametrize("count", [0, 9])
@pytest.mark.parametrize("name", NAMES)
def test_rows_come_back_exactly(name, count, tmp_path):
    write_batches(batches(count), SCHEMA, tmp_path / name)
    frame = read(tmp_path / name)
    assert (frame.columns, frame.to_dicts()) == (SCHEMA.names, expected(count))


def test_indicators_take_little_room(tmp_path):
    batch = pa.record_batch({"g": 1.0 * (np.arange(10_000) % 7 == 0)})
    write_batches([batch], batch.schema, tmp_path / "a.parquet")
    assert (tmp_path / "a.parquet").stat().st_size < batch.nbytes / 20


def test_small_batches_share_row_groups(tmp_path):
    write_batches(batches(), SCHEMA, tmp_path / "a.parquet")
    assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 3


@pytest.mark.parametrize("name", NAMES)
def test_a_failure_leaves_the_old_file(name, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(DataError, match="late fault"):
        write_batches(failing(), SCHEMA, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_unknown_suffix_is_refused_before_reading(tmp_path):
    source = batches()
    with pytest.raises(OptionError, match=r"a\.xlsx.*\.parquet"):
        write_batches(source, SCHEMA, tmp_path / "a.xlsx")
    assert next(source)["id"][0].as_py() == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("count", [0, 9])
def test_streams(count):
    text, objects = io.BytesIO(), io.BytesIO()
    stream_batches(batches(count), SCHEMA, text, "csv")
    stream_batches(batches(count), SCHEMA, objects, "json")
    assert pl.read_csv(text.getvalue()).to_dicts() == expected(count)
    assert json.loads(objects.getvalue()) == {"rows": expected(count)}


@pytest.mark.parametrize("format", ["csv", "json"])
def test_rows_are_written_as_they_come(format):
    stream = io.BytesIO()
    with pytest.raises(DataError):
        stream_batches(failing(), SCHEMA, stream, format)
    assert b"level" in stream.getvalue()


def streamed(columns, format, terminal=False):
    batch, stream = pa.record_batch(columns), io.BytesIO()
    stream.isatty = lambda: terminal
    stream_batches([batch], batch.schema, stream, format)
    return stream.getvalue().decode()


def test_streamed_json_is_strict():
    assert json.loads(streamed({"x": [np.nan, -np.inf]}, "json")) == {"rows": [{"x": None}] * 2}


def test_csv_text_stays_text():
    columns = {"=a": ["=1+1", None], "'=a": pa.array(["@x", "-5"]).dictionary_encode(), "n": [-1, -2]}
    assert streamed(columns, "csv") == "'=a,'=a,n\n'=1+1,'@x,-1\n,-5,-2\n"


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("split_at", ",;\t")
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(name, split_at, tmp_path):
    texts = [f"a{mark}{start}A(1){mark}" for mark in (",", ";", "\t", "\n", "; ", ';"') for start in "=+-@"]
    batch = pa.record_batch({"n": range(len(texts)), "x;=A(1)": texts})
    write_batches([batch], batch.schema, tmp_path / name)
    rows = csv.reader(io.StringIO((tmp_path / name).read_text()), delimiter=split_at)
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))] == []


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("use", ["y ~ x + g", "y ~ x | g", "y ~ x | g:k", "g", ["g", "k"]])
def test_a_model_reads_the_levels_that_it_wrote(use, name, tmp_path):
    levels = ["-5 to 0", "+ve", "=1+1", "@home", "a;=1+1;", "b,-c", "'kept"]
    data = {"g": levels * 3, "k": [1] * 21, "x": np.arange(21.0), "y": np.arange(21.0) ** 2}
    fit = bigreg.lm(use, data) if "~" in use else bigreg.lm_by("y ~ x", data, use)
    fit.predict(keep=["g", "k", "x"], out=tmp_path / name)
    assert fit.predict(tmp_path / name).equals(fit.predict())


@pytest.mark.parametrize("zone", ["+05:30", "-03:30"])
def test_times_in_a_zone_that_polars_lacks_keep_their_instant(zone):
    times = pa.array([0], pa.timestamp("us", zone))
    lists = pa.ListArray.from_arrays([0, 1], times)
    start = datetime(1970, 1, 1, tzinfo=UTC)
    assert writers.to_frame(pa.table({"t": times, "ts": lists})).rows() == [(start, [start])]
    assert datetime.fromisoformat(streamed({"t": times}, "csv").split()[1]) == start


def test_control_characters_are_shown_on_a_terminal_and_kept_in_a_pipe():
    assert streamed({"g": ["\x1b[2J"]}, "csv", terminal=True) == "g\n\\x1b[2J\n"
    assert streamed({"g": ["\x1b[2J"]}, "csv") == "g\n\x1b[2J\n"


@pytest.mark.parametrize(
    ("values", "format"),
    [([[1, 2]], "csv"), ([b"\xff"], "csv"), ([b"\xff"], "json"), ([{"a": b"1"}], "json")],
)
def test_values_that_text_cannot_hold(values, format):
    with pytest.raises(DataError, match=r"'odd'.*write Parquet"):
        streamed({"odd": values}, format)
