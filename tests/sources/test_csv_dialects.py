"""However a table is laid out as text, it reads the same, or the error says where the fault is."""

import bz2
import gzip

import pyarrow as pa
import pytest
from sources.support import read, written

from bigreg import inspect
from bigreg.errors import DataError, OptionError
from bigreg.sources import open_source, scan

CLEAN = "y,x,g\n1.5,1,a\n-2.25,20,b\n3,300,a\n4.125,4,c\n"
TABLE = {"y": [1.5, -2.25, 3, 4.125], "x": [1, 20, 300, 4], "g": ["a", "b", "a", "c"]}
LINES = CLEAN.splitlines()


def each(header, row):
    rows = (row.format(line, n=n) for n, line in enumerate(LINES[1:], 1))
    return "\n".join([header.format(LINES[0]), *rows]) + "\n"


SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN[:-1],
    "dos end of file": CLEAN + "\x1a",
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'y,x,g\n"1,5",1,a\n"-2,25",20,b\n3,300,a\n"4,125",4,c\n',
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in LINES),
    "quoted and padded": "".join('"' + line.replace(",", '" , "') + '"\n' for line in LINES),
    "title": "Export\n\n" + CLEAN,
    "title with separators": "Sales, by region\nMade on 2024-01-02\n" + CLEAN,
    "title as wide as the table": "Sales, by region, draft\n\n" + CLEAN,
    "spreadsheet title": "Export,,\nYear:,2024,\n,,\n" + CLEAN,
    "comments": "# made by a script\n# one, two, three\n" + CLEAN,
    "excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n3,", '\n\n,,\n , ,\n"","",""\n,\n3,') + ",,\n\n",
    "write.csv": each('"",{}', '"{n}",{}'),
    "write.table": each("{}", '"{n}",{}').replace(",", " ").replace("y x g", '"y" "x" "g"'),
    "write.table without quotes": each("{}", "{n},{}").replace(",", "\t"),
    "separator ends every line": each("{},", "{},"),
    "separator ends every row": each("{}", "{},"),
    "quoted line breaks": each("{},note", '{},"see\n1,2,b,""x"""'),
    "inch marks": each("{},note", '{},5" disk'),
    "quoted first word": each("{},note", '{},"Big" Al'),
    "other separators in text": each("{},note", "{},a|b;c"),
    "unused column in another encoding": each("{},note", "{},día").encode("cp1252"),
    "a nul in unused text": each("{},note", "{},a").replace(",a\n", ",\0\n", 1),
    "unnamed last column": each("{},", "{},")[:-1] + "checked\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:17].encode()) + gzip.compress(CLEAN[17:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_table(name, tmp_path):
    path = written(tmp_path, SAME[name])
    source = open_source(path)
    assert read(path, ["y", "x", "g"]) == TABLE
    assert set(source.column_names()) - {*source.index_columns(), "note"} == set(TABLE)
    assert inspect(path).rows == 4


@pytest.mark.parametrize(
    "content, options",
    [
        (CLEAN.replace(",", "^"), {"sep": "^"}),
        (CLEAN.replace(",", "\t"), {"sep": "tab"}),
        ('"a,b,c\nd,e,f\n' + CLEAN, {"skip": 2}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode("utf-16")), {"encoding": "UTF16"}),
        (each("{},note", '{},"open'), {"quote": ""}),
        (each("{},note", "{},'a,b'"), {"quote": "'"}),
    ],
)
def test_options_override_the_guesses(content, options, tmp_path):
    assert read(scan(written(tmp_path, content), **options), ["y", "x", "g"]) == TABLE


def test_a_file_without_a_header(tmp_path):
    path = written(tmp_path, "1.5,2\n3,4\n")
    with pytest.raises(DataError, match="header=False"):
        read(path)
    assert read(scan(path, header=False)) == {"V1": [1.5, 3], "V2": [2, 4]}


def test_one_column_and_years_as_names(tmp_path):
    assert read(written(tmp_path, "my value\n1\n\n2\n")) == {"my value": [1, 2]}
    assert read(written(tmp_path, "y,2019,2020\na,1,2\n")) == {"y": ["a"], "2019": [1], "2020": [2]}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("row", [0, 2990])
@pytest.mark.parametrize(
    "lines, words",
    [
        (["1,12O,a"], ", column 'x': '12O' is not a number"),
        (["1,2,3,a"], ": the line has 4 fields, but the header has 3"),
        (["1,2"], ": the line has 2 fields"),
        (["1,2", "1,2,3,a"], ": the line has 2 fields"),
        (['1,2,"a'], ": a quote is opened and not closed"),
        (['1,2,"a', '1,2,"b"'], ": a quote is opened and not closed"),
    ],
)
def test_a_fault_is_placed(lines, words, row, pack, end, tmp_path):
    rows = ["1.5,2,a"] * 3000
    rows[row:row] = lines
    path = written(tmp_path, pack(end.join(["Title", "y,x,g", *rows, ""]).encode()))
    for columns in (["y", "x", "g"], ["x"]):
        with pytest.raises(DataError, match=f"d.csv, line {row + 3}{words}"):
            read(path, columns)


def test_lines_inside_quotes_count_towards_the_line_number(tmp_path):
    with pytest.raises(DataError, match="line 5, column 'x'"):
        read(written(tmp_path, 'x,g\n1,"a\nb"\n2,c\nthree,d\n'))


def test_a_doubled_column_matters_only_if_it_is_used(tmp_path):
    path = written(tmp_path, "y,x,x\n1,2,3\n")
    assert read(path, ["y"]) == {"y": [1]}
    with pytest.raises(DataError, match="2 columns named 'x'"):
        read(path, ["x"])


@pytest.mark.parametrize(
    "content", ["y,día\n1,a\n".encode("cp1252"), b"y,g\n1,d\xeda\n", CLEAN.encode("utf-16")]
)
def test_text_that_is_not_utf8_asks_for_the_encoding(content, tmp_path):
    with pytest.raises(DataError, match=r"line \d: the text is not UTF-8.*encoding="):
        read(written(tmp_path, content))


@pytest.mark.parametrize(
    "content, words",
    [
        (b"", "is empty"),
        (b"\n\n", "no header"),
        (b"PK\x03\x04....", "cut short"),
        (gzip.compress(CLEAN.encode() * 50)[:-12], "cut short"),
    ],
)
def test_a_file_that_is_no_table_is_named(content, words, tmp_path):
    with pytest.raises(DataError, match=f"d.csv.*{words}"):
        read(written(tmp_path, content))


@pytest.mark.parametrize(
    "options",
    [
        {"sep": "::"},
        {"decimal": ";"},
        {"decimal": ",", "thousands": ","},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"skip": -1},
        {"types": {"x": "complex"}},
        {"types": ["x"]},
        {"date_format": "dd/mm"},
        {"format": "xlsx"},
    ],
)
def test_bad_options_are_refused(options, tmp_path):
    with pytest.raises(OptionError):
        scan(written(tmp_path, CLEAN), **options)


def test_inspect_shows_the_guesses(tmp_path):
    found = inspect(written(tmp_path, "Title\n;y;day;y2;y2\n1;1,5;31.01.2024;;\n2;2,5;01.02.2024;;\n"))
    assert (found.format, found.rows) == ("csv", 2)
    assert [found.dialect[key] for key in ("sep", "decimal", "skip")] == [";", ",", 1]
    assert list(found["type"]) == ["number", "number", "date", "doubled", "doubled"]
    assert found["note"][2] == "%d.%m.%Y"
