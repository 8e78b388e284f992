"""The type of a CSV column, and the values of its cells."""

import gzip
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from sources.support import batches, read, written

from bigreg.errors import DataError
from bigreg.sources import open_source, scan
from bigreg.sources.delimited import reader


def column(folder, cells, sep=",", pack=bytes, **options):
    text = f"n{sep}x\n" + "".join(f"{n}{sep}{cell}\n" for n, cell in enumerate(cells))
    return scan(written(folder, pack(text.encode())), **options)


@pytest.mark.parametrize(
    "cells, options, expected",
    [
        (["1", "+2.", ".5", "1e3", "-Inf", "\u22123"], {}, [1, 2, 0.5, 1000, float("-inf"), -3]),
        (["1", "", "NA", " NA ", "N/A", "null", "NULL", "#N/A", "\\N", ".", "None"], {}, [1] + [None] * 10),
        (["1", "-999", "-999.0", "lost", "NA"], {"na": [-999, "lost"]}, [1, None, None, None, None]),
        (["1", "-999"], {"na": "-999"}, [1, None]),
        (['"1,234.5"', '"2,000"', "7"], {}, [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "7"], {"sep": ";"}, [1234.5, 2000, 7]),
        (["1 234,5", "2\u00a0000"], {"sep": ";"}, [1234.5, 2000]),
        (["1,234", "2,500"], {"sep": ";"}, [1.234, 2.5]),
        (['"1,234"', "5"], {"thousands": ","}, [1234, 5]),
        (['"1,234"', "5"], {"decimal": ","}, [1.234, 5]),
        (["1.234", "5"], {"sep": ";", "decimal": "."}, [1.234, 5]),
        (["$5", "-$6.5", "7%"], {"types": {"x": float}}, [5, -6.5, 7]),
        (["($0.61)", "$ (2)", "(3%)", '"($1,234.50)"'], {"types": {"x": float}}, [-0.61, -2, -3, -1234.5]),
        (['"1,2"', '"2,2"'], {}, [1.2, 2.2]),
        (["1", "1,5", "2", "2,5", "3", "4", "5"] * 2, {"sep": ";"}, [1, 1.5, 2, 2.5, 3, 4, 5] * 2),
        *(
            (
                [f"2024-02-01 10:30:00{mark}{digits}" for digits in ("500000", "500")],
                {"date_format": f"%Y-%m-%d %H:%M:%S{mark}%f", "sep": ";"},
                [datetime(2024, 2, 1, 10, 30, 0, 500_000)] * 2,
            )
            for mark in ".,:"
        ),
        (["9007199254740993", "1"], {}, [9007199254740993, 1]),
        (["007", "8"], {"types": {"x": "factor"}}, ["007", "8"]),
        (["a", "", "NA", " b ", "None", "null", "N/A"], {}, ["a", None, None, "b", "None", "null", "N/A"]),
        (["a\0\0", "a"], {}, ["a", "a"]),
        (["NA", "DE", ""], {"na": ""}, ["NA", "DE", None]),
        (["9E", "AA", "100", "UA"], {}, ["9E", "AA", "100", "UA"]),
        (['"say ""hi"""', '5" disk'], {}, ['say "hi"', '5" disk']),
        (["TRUE", "false", "True", "T", "F", "NA"], {}, [True, False, True, True, False, None]),
        (["F", "F", "M"], {}, ["F", "F", "M"]),
        (["yes", "no"], {}, ["yes", "no"]),
        (["yes", "N", "1"], {"types": {"x": "boolean"}}, [True, False, True]),
        (["", "NA"], {}, [None, None]),
        (["2024-02-01", ""], {}, [date(2024, 2, 1), None]),
        (["2024/2/1"], {}, [date(2024, 2, 1)]),
        (["01.02.2024"], {}, [date(2024, 2, 1)]),
        (["01/02/2024", "13/02/2024"], {}, [date(2024, 2, 1), date(2024, 2, 13)]),
        (["2/1/24", "2/13/24"], {}, [date(2024, 2, 1), date(2024, 2, 13)]),
        (["01/02/2024"], {"date_format": "%d/%m/%Y"}, [date(2024, 2, 1)]),
        (["20240201"], {"date_format": "%Y%m%d", "types": {"x": "date"}}, [date(2024, 2, 1)]),
        (["01-Feb-2024"], {}, [date(2024, 2, 1)]),
        (["01FEB2024"], {}, [date(2024, 2, 1)]),
        (['"February 1, 2024"', '"Feb 2, 2024"'], {}, [date(2024, 2, 1), date(2024, 2, 2)]),
        (["2024-02-01 10:30:00", "2024-02-01 10:30"], {}, [datetime(2024, 2, 1, 10, 30)] * 2),
        (
            ["2024-02-01T10:30:00Z", "2024-02-01T12:30:00.0+02:00", "2024-02-01 05:30-05"],
            {},
            [datetime(2024, 2, 1, 10, 30, tzinfo=UTC)] * 3,
        ),
        (["2/13/2024 1:05 PM", "2/14/2024"], {}, [datetime(2024, 2, 13, 13, 5), datetime(2024, 2, 14)]),
        (["01/02/2024 10:30"], {"date_format": "%d/%m/%Y %H:%M"}, [datetime(2024, 2, 1, 10, 30)]),
    ],
)
def test_cells_are_read_as_meant(cells, options, expected, tmp_path):
    assert read(column(tmp_path, cells, **options))["x"] == expected


@pytest.mark.parametrize(
    "cells, options, words",
    [
        (["5", '"1,234"'], {}, "'1,234' is ambiguous.*thousands="),
        (["5", "1.234"], {"sep": ";"}, "'1.234' is ambiguous"),
        (["5,5", "1.5", "2,5"], {"sep": ";"}, "'1.5' is unlike the other numbers"),
        (['"1,234.5"', '"12,34"', "1.5"], {}, "'12,34' is unlike"),
        (["", "01/02/2024"], {}, "'01/02/2024' is ambiguous.*date_format"),
        (["2024-01-31", "2024-02-31", "2024-03-31"], {}, "'2024-02-31' is not a date"),
        (["1", '"1,2"', '"3,1"'], {}, "'1,2' may be a number or a list"),
        *(
            (["1", "1,2", "2", "3", "1,3"] * 2, {"sep": sep}, "'1,2' may be a number or a list")
            for sep in ";\t"
        ),
        (["5", "6-", "7-"], {}, "'6-' is not a number"),
        (["5", "(6)"], {}, r"'\(6\)' is not a number.*negative"),
        (["5", "$6"], {}, r"'\$6' is not a number.*drop the sign"),
        (["TRUE", "maybe", "FALSE"], {}, "'maybe' is not a boolean"),
        (["1", "1.5"], {"types": {"x": int}}, "'1.5' is not a whole number"),
        (["0", *["unknown"] * 50, *range(20)], {}, "'unknown' is not a number"),
    ],
)
def test_a_doubtful_cell_is_an_error(cells, options, words, tmp_path):
    with pytest.raises(DataError, match=f"d.csv, line 3, column 'x': {words}"):
        read(column(tmp_path, cells, **options))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("place", [0, 33_333, 99_999])
@pytest.mark.parametrize(
    "usual, rare, usual_value, rare_value",
    [
        ("1", "1.5", 1, 1.5),
        ("", "1.5", None, 1.5),
        ("NA", "a", None, "a"),
        ("None", "a", "None", "a"),
        ("F", "M", "F", "M"),
        ("a", "1", "a", "1"),
        ("01/02/2024", "13/02/2024", date(2024, 2, 1), date(2024, 2, 13)),
        ("1.234", "0.5", 1.234, 0.5),
    ],
)
def test_the_type_does_not_depend_on_where_a_value_is(
    usual, rare, usual_value, rare_value, place, pack, tmp_path
):
    cells, expected = [usual] * 100_000, [usual_value] * 100_000
    cells[place], expected[place] = rare, rare_value
    assert read(column(tmp_path, cells, pack=pack), ["x"])["x"] == expected


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_numbers_after_a_long_run_of_text_never_become_a_factor(pack, tmp_path):
    with pytest.raises(DataError, match="column 'x'"):
        read(column(tmp_path, ["unknown"] * 60_000 + list(range(60_000)), pack=pack), ["x"])


def test_files_are_matched_by_name_and_judged_together(tmp_path):
    written(tmp_path, "x,g\n,\n", "0.csv")
    written(tmp_path, "g,x,extra\n7,1,0\n", "1.csv")
    written(tmp_path, "x\tg\n2.5\ta\n3\tb\n", "2.tsv")
    assert read(tmp_path, ["x", "g"]) == {"x": [1, 2.5, 3], "g": ["7", "a", "b"]}


@pytest.mark.parametrize(
    "first, second, dtype, expected",
    [
        ("7", "007", pa.large_string(), ["7", "007"]),
        ("1", "9223372036854775807", pa.int64(), [1, 9223372036854775807]),
        ("1", "99999999999999999999", pa.large_string(), ["1", "99999999999999999999"]),
        ("1.5", "9007199254740993", pa.large_string(), ["1.5", "9007199254740993"]),
        ("1", "2.5", pa.float64(), [1, 2.5]),
        ("1.1", "1.10", pa.large_string(), ["1.1", "1.10"]),
        ("1.1", "2.50", pa.float64(), [1.1, 2.5]),
        ("1", "NA", pa.int64(), [1, None]),
        ("1", "12O", pa.large_string(), ["1", "12O"]),
        ("2024-01-02", "", pa.date32(), [date(2024, 1, 2), None]),
        ("2024-01-02 03:04:05", "", pa.timestamp("us"), [datetime(2024, 1, 2, 3, 4, 5), None]),
        ("2024-01-02 03:04+01:00", "", pa.large_string(), ["2024-01-02 03:04+01:00", None]),
        ("01/02/2024", "", pa.large_string(), ["01/02/2024", None]),
    ],
)
def test_passed_through_columns_lose_nothing(first, second, dtype, expected, tmp_path):
    written(tmp_path, f"y,id\n1,{first}\n", "1.csv")
    written(tmp_path, f"y,id\n1,{second}\n", "2.csv")
    source = open_source(tmp_path).verbatim(["id"])
    assert source.schema(["id"]).types == [dtype]
    assert {batch.table["id"].type for batch in batches(source)} == {dtype}
    assert read(source)["id"] == expected


@pytest.mark.parametrize("sep", ";\t")
@pytest.mark.parametrize("fraction", ["1,5", "1.5"])
def test_the_only_fraction_may_come_anywhere(fraction, sep, tmp_path):
    cells = [1] * 33_333 + [fraction] + [1] * 66_666
    assert read(column(tmp_path, cells, sep), ["x"])["x"][33_333] == 1.5


def test_files_of_other_dialects_have_their_own_decimal_marks(tmp_path):
    written(tmp_path, "x,y\n1.5,1.250\n", "1.csv")
    written(tmp_path, "x;y\n2,5;2,250\n", "2.csv")
    assert (
        read(tmp_path) == read(open_source(tmp_path).verbatim(["x"])) == {"x": [1.5, 2.5], "y": [1.25, 2.25]}
    )


@pytest.mark.parametrize(
    "cells, notes, expected",
    [
        (["1.234", "2.500"], ["192.168.100.200", "100.200.100.200"], [1.234, 2.5]),
        (["0.5", "0.5"], ['"1,2"', '"2,3"'], [0.5, 0.5]),
    ],
)
def test_text_that_looks_like_numbers_does_not_sway_other_columns(cells, notes, expected, tmp_path):
    path = written(
        tmp_path, "x,note\n" + "".join(f"{x},{note}\n" for x, note in zip(cells, notes, strict=True))
    )
    assert read(path, ["x"])["x"] == expected


@pytest.mark.parametrize("odd, value", [("NULL", None), ('"1,234.5"', 1234.5), ("2 ", 2), ("NA", None)])
def test_what_one_block_teaches_does_not_change_the_next(odd, value, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK", 64)
    cells, expected = ["1.5", odd, "", "3"] * 20 + ["N/A", "7"], [1.5, value, None, 3] * 20 + [None, 7]
    assert read(column(tmp_path, cells))["x"] == expected


@pytest.mark.parametrize("mark, na", [("N/A", None), ("\\N", None), (".", None), ("lost", "lost")])
def test_one_mark_of_missing_numbers_needs_no_reading_cell_by_cell(tmp_path, monkeypatch, mark, na):
    monkeypatch.delattr(reader.Parser, "_parse_carefully")
    path = written(tmp_path, "x,y,g\n" + f"1.5,{mark},null\n{mark},2.5,b\n" * 3)
    assert read(scan(path, na=na)) == {"x": [1.5, None] * 3, "y": [None, 2.5] * 3, "g": ["null", "b"] * 3}


def test_a_file_that_is_cut_short_is_named_among_sound_ones(tmp_path):
    packed = gzip.compress(("x\n" + "".join(f"{n}\n" for n in range(30_000))).encode())
    written(tmp_path, packed[:-50], "1.csv.gz")
    written(tmp_path, packed, "2.csv.gz")
    with pytest.raises(DataError, match=r"1\.csv\.gz.*cut short"):
        read(tmp_path)
