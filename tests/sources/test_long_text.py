"""Batches are sized by their bytes as well as by their rows."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import bigreg
from bigreg.sources import open_source
from bigreg.sources.base import serial_map
from bigreg.sources.batching import TEXT_BYTES, cut_by_text, long_text_bytes

ROWS = 6000
DISTINCT = pa.array([None if row < 100 else f"{row}{'ab' * 2500}" for row in range(ROWS)])
REPEATED = pa.array([None if row < 100 else "abc"[row % 3] * 5000 for row in range(ROWS)])


def stored(table, form, folder):
    path = folder / "rows"
    match form:
        case "parquet":
            pq.write_table(table, path)
        case "delta encoding":
            pq.write_table(
                table.slice(100), path, use_dictionary=False, column_encoding={"t": "DELTA_BYTE_ARRAY"}
            )
        case "arrow":
            table = table.set_column(2, "t", table["t"].dictionary_encode())
            with pa.ipc.new_file(path, table.schema) as writer:
                writer.write_table(table)
        case "csv":
            pyarrow.csv.write_csv(table, path)
        case "polars":
            return pl.from_arrow(table)
        case "chunks":
            return pa.Table.from_batches(table.to_batches(70))
        case "stream":
            return table.to_batches(70)
    return path


@pytest.mark.parametrize("form", ["parquet", "delta encoding", "arrow", "csv", "polars", "chunks", "stream"])
@pytest.mark.parametrize("text", [DISTINCT, REPEATED], ids=["distinct", "repeated"])
def test_long_text_makes_short_batches(tmp_path, text, form):
    x, y = np.random.default_rng(0).normal(size=(2, ROWS))
    table = pa.table({"x": x, "y": y, "t": text})
    data = stored(table, form, tmp_path)
    for source in (open_source(data), open_source(data).verbatim(["t"])):
        batches = [b.table for part in source.partitions(["t"], serial_map) for b in part.batches(ROWS)]
        assert max(5000 * (len(batch) - batch["t"].null_count) for batch in batches) < 1.1 * TEXT_BYTES
        if form in ("parquet", "delta encoding"):  # Nor are they slices of something large.
            assert max(batch.get_total_buffer_size() for batch in batches) < 2.5 * TEXT_BYTES
        assert [v for batch in batches for v in batch["t"].to_pylist() if v] == text.drop_null().to_pylist()
    assert bigreg.lm("y ~ x", data, subset="nchar(t) > 10").run["rows_used"] == ROWS - 100


def test_parts_follow_the_bytes_of_each_row():
    table = pa.table({"t": ["short"] * 1000 + ["a" * TEXT_BYTES] * 2 + [None] * 1000})
    parts = cut_by_text(table)
    assert pa.concat_tables(parts) == table
    assert [long_text_bytes(part) // (TEXT_BYTES - 100) for part in parts] == [1, 1]


@pytest.mark.parametrize(
    ("levels", "length", "coded"), [(50_000, 9, False), (50, 9, True), (500, 1500, True)]
)
def test_short_identifiers_that_hardly_repeat_are_read_without_a_dictionary(tmp_path, levels, length, coded):
    text = pa.array([f"{level:0{length}}" for level in range(levels)]).take(np.arange(50_000) % levels)
    table = pa.table({"t": text, **{f"x{k}": np.arange(50_000.0) for k in range(20)}})
    pq.write_table(table, path := tmp_path / "rows.parquet", compression=None)
    (part,) = open_source(path).partitions(["t"], serial_map)
    columns = [batch.table["t"] for batch in part.batches(50_000)]
    assert {pa.types.is_dictionary(column.type) for column in columns} == {coded}
    assert pa.concat_arrays([column.cast(pa.string()) for column in columns]) == text
