"""Parquet and Arrow files."""

import json
import random
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from sources.support import batches, partitions, read, written

from bigreg import inspect, lm
from bigreg.errors import DataError, OptionError
from bigreg.sources import open_source, scan


def write(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def levels(data, column):
    metadata = open_source(data).schema([column]).field(0).metadata
    return json.loads(metadata[b"levels"]) if metadata else None


def test_a_column_of_the_null_type_leaves_the_type_to_other_files(tmp_path):
    write(tmp_path / "0.parquet", x=pa.nulls(1))
    write(tmp_path / "1.parquet", x=["a"])
    assert read(tmp_path) == {"x": [None, "a"]}


def test_files_are_matched_by_name_while_types_drift(tmp_path):
    write(tmp_path / "0.parquet", x=pa.nulls(1), g=pa.array([None], pa.float64()))
    write(
        tmp_path / "1.parquet", g=pa.array(["b"]).dictionary_encode(), x=pa.array([1], pa.int8()), extra=[0]
    )
    write(tmp_path / "2.parquet", x=pa.array([2.5], pa.float32()), g=pa.array([b"a"]))
    write(tmp_path / "3.parquet", other=pa.array([], pa.int8()))
    pl.DataFrame({"x": [Decimal("3.25")], "g": ["c"]}).write_ipc(tmp_path / "4.arrow")
    written(tmp_path, "g,x\nd,4.5\n", "5.csv")
    assert read(tmp_path) == {"x": [None, 1, 2.5, 3.25, 4.5], "g": [None, "b", "a", "c", "d"]}
    assert [batch.table["x"].type for batch in batches(tmp_path)][1:3] == [pa.int8(), pa.float32()]
    assert pa.types.is_dictionary(batches(tmp_path)[1].table["g"].type)


@pytest.mark.parametrize("place", [1, 19])
@pytest.mark.parametrize(
    "columns, words",
    [({"x": ["a"]}, "'x' is of type text in .*{}.parquet"), ({"z": [1]}, "'x' is not in .*{}.parquet")],
)
def test_a_file_that_does_not_fit_is_named(columns, words, place, tmp_path):
    for number in range(20):
        write(tmp_path / f"{number}.parquet", **(columns if number == place else {"x": [1.0]}))
    with pytest.raises(DataError, match=words.format(place)):
        read(tmp_path, ["x"])


@pytest.mark.parametrize(
    "dtype, digits", [(pa.decimal128(12, 2), 11), (pa.decimal128(38, 9), 27), (pa.decimal256(50, 30), 20)]
)
def test_decimals_are_correctly_rounded(dtype, digits, tmp_path):
    rng = random.Random(1)
    values = [Decimal(rng.randint(-(10**digits), 10**digits)).scaleb(-dtype.scale) for _ in range(20_000)]
    expected = [None, *map(float, values)]
    table = pa.table({"x": pa.array([None, *values], dtype)})
    assert read(write(tmp_path / "d.parquet", x=table["x"]))["x"] == read(table)["x"] == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_ids_are_exact_up_to_38_digits_and_then_refused(sign, tmp_path):
    def ids(first):
        values = [None, *(Decimal(sign * (first + step)) for step in range(2))]
        return values, write(tmp_path / "d.parquet", id=pa.array(values, pa.decimal256(76, 0)))

    values, path = ids(10**38 - 2)
    assert read(path)["id"] == values
    with pytest.raises(DataError, match=r"'id'.*over 38 digits; store it as text"):
        read(ids(10**38 - 1)[1])


def test_far_int96_timestamps_do_not_wrap(tmp_path):
    table = pa.table({"t": [datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "d.parquet", use_deprecated_int96_timestamps=True)
    assert read(tmp_path) == table.to_pydict()


def test_declared_orders_are_kept(tmp_path):
    order = ["low", "mid;dle", "high"]
    pl.DataFrame({"g": pl.Series(["high"], dtype=pl.Enum(order))}).write_parquet(tmp_path / "enum.parquet")
    assert levels(tmp_path / "enum.parquet", "g") == order
    frame = pd.DataFrame(
        {
            "ordered": pd.Categorical(order[::-1], order, ordered=True),
            "unordered": pd.Categorical(order, order),
            "numbers": pd.Categorical([10, 2, 10]),
        },
        index=[7, 5, 6],
    )
    path = tmp_path / "pandas.parquet"
    frame.to_parquet(path)
    assert [levels(path, column) for column in frame] == [order, None, []]
    assert open_source(path).index_columns() == ["__index_level_0__"]


def test_a_factor_that_r_wrote_keeps_its_order(tmp_path):
    assert levels(Path(__file__).parents[1] / "fixtures/factor.parquet", "tension") == ["L", "M", "H"]
    column = pa.DictionaryArray.from_arrays([2, 0, 1], ["L", "M", "H"])
    pq.write_table(pa.table({"g": column}, metadata={"r": "A"}), tmp_path / "arrow.parquet")
    assert levels(tmp_path / "arrow.parquet", "g") == ["L", "M", "H"]


def test_orders_of_some_levels_each_are_merged(tmp_path):
    for name, order in (("1", ["low", "high"]), ("2", ["low", "mid", "high", "top"])):
        pd.DataFrame({"g": pd.Categorical(order, order, ordered=True)}).to_parquet(
            tmp_path / f"{name}.parquet"
        )
    assert levels(tmp_path, "g") == ["low", "mid", "high", "top"]


def test_types_can_make_stored_numbers_a_factor(tmp_path):
    path = write(tmp_path / "d.parquet", x=[1], g=["a"])
    assert levels(scan(path, types={"x": "factor"}), "x") == []
    with pytest.raises(OptionError, match="stored as text"):
        read(scan(path, types={"g": "date"}))
    with pytest.raises(DataError, match=r"'g' of .*d\.parquet cannot be read as number.*'a'"):
        read(scan(path, types={"g": "number"}))
    with pytest.raises(DataError, match="'z' is not in"):
        read(scan(path, types={"z": "number"}))


@pytest.mark.parametrize("others", [1, 12])  # With 12, the odd file is not among those sampled.
@pytest.mark.parametrize(
    ("given", "usual", "odd", "expected"),
    [
        ("number", [1, 2, 3], [" 1.5", "", "NA"], [1.5, None, None]),
        ("number", [1.0, 2, 3], [True, False, None], [1, 0, None]),
        ("integer", [1, 2, 3], [str(2**60 + 1), "7", None], [2**60 + 1, 7, None]),
        ("boolean", [True, False, True], [1.0, 0.0, None], [True, False, None]),
        ("boolean", [True, False, True], ["TRUE", "false", None], [True, False, None]),
        ("text", ["a", "b", "c"], [12345678901.0, 2.5, np.nan], ["12345678901", "2.5", None]),
    ],
)
def test_types_convert_a_file_that_stores_another_kind(tmp_path, others, given, usual, odd, expected):
    for number in range(others + 1):
        write(tmp_path / f"{number}.parquet", x=odd if number == 1 else usual, y=[1.0, 2.0, 4.0])
    with pytest.raises(DataError, match=r"scan\(types=\)"):
        read(scan(tmp_path))
    source = scan(tmp_path, types={"x": given})
    assert read(source)["x"][:6] == usual + expected
    assert lm("y ~ x", source).predict(source, keep="x")["x"].to_list()[:6] == usual + expected


def test_only_zero_and_one_are_booleans(tmp_path):
    with pytest.raises(DataError, match="cannot be read as boolean"):
        read(scan(write(tmp_path / "d.parquet", x=[0, 1, 2]), types={"x": "boolean"}))


def test_damage_is_named(tmp_path):
    path = tmp_path / "tuesday.parquet"
    pq.write_table(pa.table({"x": np.arange(5000.0)}), path, write_page_checksum=True, compression=None)
    sound = path.read_bytes()
    for damaged in (sound[:-100], sound[:500] + b"\x55" + sound[501:]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"tuesday\.parquet.*damaged"):
            read(path)


def test_tiny_row_groups_make_full_batches(tmp_path):
    table = pa.table({"x": np.arange(20_000), "g": [f"g{n // 150}" for n in range(20_000)]})
    pq.write_table(table, tmp_path / "d.parquet", row_group_size=100)
    assert [6000 < len(batch.table) <= 8192 for batch in batches(tmp_path)][:2] == [True, True]
    assert read(tmp_path) == table.to_pydict()
    assert sum(len(batch.table) for batch in batches(tmp_path, [])) == 20_000


def test_a_large_file_is_cut_whatever_its_neighbours(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 1_000_000))
    path = tmp_path / "big.parquet"
    pq.write_table(pa.table({"x": values[0], "y": values[1]}), path, row_group_size=100_000)
    alone = partitions(path)
    assert len(alone) > 1
    assert sum(partition.rows for partition in alone) == 1_000_000
    assert np.array_equal(np.concatenate([batch.table["y"] for batch in batches(path)]), values[1])
    write(tmp_path / "a.parquet", x=[1], y=[2])
    assert [partition.key for partition in partitions(tmp_path)[1:]] == [partition.key for partition in alone]


def test_passed_through_columns_have_one_exact_type(tmp_path):
    nested = [{"a": [1], "b": "x"}]
    write(tmp_path / "1.parquet", id=pa.array([1], pa.int8()), price=[Decimal("0.10")], g=["a"], n=nested)
    write(tmp_path / "2.parquet", id=[2**62 + 1], price=[Decimal("10.25")], g=pa.nulls(1), n=nested)
    source = open_source(tmp_path).verbatim(["id", "price", "g", "n"])
    schema = source.schema(source.column_names())
    assert all(batch.table.schema.types == schema.types for batch in batches(source))
    assert read(source) == {
        "id": [1, 2**62 + 1],
        "price": [Decimal("0.10"), Decimal("10.25")],
        "g": ["a", None],
        "n": nested * 2,
    }


@pytest.mark.parametrize("writer", [pl.DataFrame.write_ipc, pl.DataFrame.write_ipc_stream])
def test_arrow_files_and_streams(writer, tmp_path):
    frame = pl.DataFrame(
        {"x": [1.5, None], "t": ["a", "b"], "g": pl.Series(["a", "z"], dtype=pl.Enum(["z", "a"]))}
    )
    writer(frame, tmp_path / "data", compression="zstd")
    assert read(tmp_path, ["g", "t", "x"]) == frame.to_dict(as_series=False)
    assert levels(tmp_path, "g") == ["z", "a"]
    assert (inspect(tmp_path).format, inspect(tmp_path).rows) == ("arrow", 2)


@pytest.mark.parametrize(
    "name, unwanted", [("d.parquet", "pandas polars"), ("d.csv", "pandas pyarrow.parquet")]
)
def test_reading_loads_only_what_it_needs(name, unwanted, tmp_path):
    frame = pl.DataFrame({"x": [Decimal("1.5"), None], "g": ["a", " b"], "t": [datetime(2024, 1, 1), None]})
    for key in "ab":
        (tmp_path / f"k={key}").mkdir()
        (frame.write_csv if name == "d.csv" else frame.write_parquet)(tmp_path / f"k={key}" / name)
    code = (
        "import sys; from bigreg.sources import *; source = split(sys.argv[1], 0.9)[0]\n"
        "[list(p.batches(8192)) for p in source.partitions(source.column_names(), serial_map)]\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert not set(loaded) & set(unwanted.split())


def write_wide(path, rows):
    """One row group of 40 columns, each with a dictionary of at most 80 kB."""
    values = np.random.default_rng(0).normal(size=rows + 40)
    table = pa.table({"g": np.resize(["a", "b"], rows), **{f"x{n}": values[n : n + rows] for n in range(39)}})
    pq.write_table(table, path, dictionary_pagesize_limit=80_000 if rows > 60_000 else None)
    return table


@pytest.mark.parametrize("rows, whole", [(60_000, True), (70_000, False)])
def test_a_wide_row_group_holds_its_dictionaries_or_else_its_columns(rows, whole, tmp_path):
    table = write_wide(tmp_path / "d.parquet", rows)
    (partition,) = partitions(tmp_path)
    assert partition.indivisible
    assert partition.held == partition.size if whole else 4e6 < partition.held < 8e6
    found = pa.Table.from_batches([batch.table for batch in batches(tmp_path)])
    assert found.cast(table.schema).equals(table)


def test_a_budget_counts_a_page_of_each_column(tmp_path):
    table = pa.table({f"x{n}": np.arange(40_000.0) for n in range(200)})
    pq.write_table(table, tmp_path / "d.parquet", use_dictionary=False, data_page_size=100_000)
    assert 20e6 < partitions(tmp_path)[0].held < 22e6
    with pytest.raises(OptionError, match=r"needs about 4\d\d\.\d MB even with one task"):
        lm("x0 ~ .", tmp_path, memory="300MB")


def test_a_damaged_footer_never_aborts_the_process(tmp_path):
    write_wide(path := tmp_path / "d.parquet", 60_000)
    # In the first column's size statistics, a histogram of two counts is given a third.
    sound, counts = path.read_bytes(), b"\x19\x26\x00\xc0\xa9\x07"
    length = int.from_bytes(sound[-8:-4], "little")
    footer = sound[-8 - length : -8].replace(counts, b"\x19\x36\x00" + counts[2:], 1)
    assert len(footer) == length + 1
    path.write_bytes(sound[: -8 - length] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    with pytest.raises(DataError, match=r"d\.parquet.*damaged"):
        read(path)


def test_stored_text_that_is_not_utf8_is_named(tmp_path):
    write(tmp_path / "d.parquet", g=pa.array([b"d\xeda"]))
    with pytest.raises(DataError, match=r"d\.parquet.*UTF8"):
        read(tmp_path)


def with_footer(path, change):
    sound = path.read_bytes()
    length = int.from_bytes(sound[-8:-4], "little")
    footer = change(sound[-8 - length : -8])
    path.write_bytes(sound[: -8 - length] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


@pytest.mark.parametrize("total", [0, 7, 60])
def test_row_groups_count_whatever_the_footer_says(total, tmp_path):
    write(tmp_path / "1.parquet", x=[-1])
    pq.write_table(pa.table({"x": range(50)}), path := tmp_path / "2.parquet", row_group_size=20)
    with_footer(path, lambda footer: footer.replace(b"\x16\x64\x19", bytes([0x16, 2 * total, 0x19]), 1))
    assert pq.read_metadata(path).num_rows == total
    assert read(tmp_path) == {"x": list(range(-1, 50))}
    assert inspect(tmp_path).rows == 51


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("group", [10, 20_000])
def test_text_in_a_delta_encoding(encoding, group, tmp_path):
    columns = {"g": ["aa", "ab", None] * 1000, "h": ["x", "y"] * 1500}
    options = {"use_dictionary": ["h"], "column_encoding": {"g": encoding}, "row_group_size": group}
    pq.write_table(pa.table(columns), path := tmp_path / "d.parquet", **options)
    assert read(path) == read(open_source(path).verbatim(["g"])) == columns


@pytest.mark.parametrize("group", [2048, 10_240])
def test_a_delta_encoding_may_begin_in_a_later_row_group(group, tmp_path):
    path, text = tmp_path / "d.parquet", "if(range < 20480, 'same', 'id ' || range)"
    options = f"parquet_version v2, row_group_size {group}"
    duckdb.connect().sql(f"copy (select {text} g from range(30000)) to '{path}' ({options})")
    stored = pq.read_metadata(path)
    first, last = (str(stored.row_group(n).column(0).encodings) for n in (0, stored.num_row_groups - 1))
    assert "DELTA" in last and "DELTA" not in first
    assert [g for batch in batches(path, max_rows=16_384) for g in batch.table["g"].to_pylist()] == [
        "same" if row < 20480 else f"id {row}" for row in range(30000)
    ]


def write_enum(path, key, packed):
    field = pa.field("g", pa.dictionary(pa.uint32(), pa.string()), metadata={key: packed})
    table = pa.table({"g": ["lo"]}, pa.schema([field]))
    (pq.write_table if path.suffix == ".parquet" else feather.write_feather)(table, path)
    return path


@pytest.mark.parametrize("name", ["d.parquet", "d.arrow"])
def test_an_enum_of_an_older_polars_keeps_its_order(name, tmp_path):
    path = write_enum(tmp_path / name, "_PL_ENUM_VALUES", "3;mid2;lo4;hé;")  # As polars 1.30 writes it.
    assert levels(path, "g") == ["mid", "lo", "hé;"]


@pytest.mark.parametrize("packed", [b"lo", b"x;lo", b"-3;lo", b"2;lo9;hi", b"2;\xff\xfe", b"2;lo2;lo"])
def test_damaged_levels_of_an_enum_are_named(packed, tmp_path):
    with pytest.raises(DataError, match=r"d\.parquet.*'g'.*damaged"):
        read(write_enum(tmp_path / "d.parquet", "_PL_ENUM_VALUES2", packed))


@pytest.mark.parametrize(
    "written_as, values",
    [
        (["0.1", "1e-05", "2.5e+16"], [0.1, 1e-5, 2.5e16]),
        (["0.30000000000000004", "1.0E-5", "1.0E7"], [0.1 + 0.2, 1e-5, 1e7]),
        (["-Infinity", "1", "NaN", "inf", "nan"], [-np.inf, 1, None, np.inf, None]),
        (["1", "NULL", "None"], [1, None, None]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["NA", "ZA"], ["NA", "ZA"]),
    ],
)
def test_hive_keys_as_writers_print_numbers(written_as, values, tmp_path):
    paths = [written(tmp_path, "x\n1\n", f"k={text}/0.csv") for text in written_as]
    assert read(paths)["k"] == values


def test_a_sound_file_that_arrow_cannot_read_is_not_called_damaged(tmp_path):
    path = tmp_path / "d.parquet"
    pq.write_table(pa.table({"x": [1.5]}), path, compression="gzip")
    # After the column's name comes its codec, where 3 is LZO.
    with_footer(path, lambda footer: footer.replace(b"\x01x\x15\x04", b"\x01x\x15\x06", 1))
    with pytest.raises(DataError, match="pyarrow cannot read its kind"):
        read(path)
