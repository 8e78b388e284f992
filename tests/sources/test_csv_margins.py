"""What surrounds a table is not read as rows: units, notes, totals, remarks and second headers."""

import gzip
import random

import pytest
from sources.support import read, written

from bigreg import inspect, lm, load
from bigreg.errors import DataError
from bigreg.sources import scan
from bigreg.sources.delimited import reader
from bigreg.sources.files import surveying

X, Y = [3, 1, 4, 1, 5, 9, 2, 6], [2.5, 7.25, 1.5, 8, 2.75, 8.5, 1.25, 8]
TABLE = {"x": X, "y": Y}
TOTALS = f"{sum(X)},{sum(Y)}\n"


def rows(pattern="shop {n},{x},{y}"):
    return "".join(pattern.format(n=n, x=x, y=y) + "\n" for n, (x, y) in enumerate(zip(X, Y, strict=True), 1))


CLEAN = "name,x,y\n" + rows()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "footer",
    [
        "\nSource: Office of Examples\nUpdated in May\n",
        "Source: Office of Examples",
        "\nConfidential\n\n\n",
        ",,\nFigures are provisional,,\nUpdated in May,,\n",
        '\n"Two lines,\nin one cell"\nPrinted May 3, 2024\n',
        "\nRounded up, where needed, by hand\n",
        "# made by a script\n",
        "(8 rows)\n",
        "-----\nEnd\n",
        "Total," + TOTALS,
        "\nGRAND TOTAL:," + TOTALS[:-1],
        "All shops," + TOTALS + "\nSource: Office of Examples\n",
        f"Total,{sum(X)},\n",
        "Sum," + TOTALS + "Average,3.9,5\n",
        "Total," + TOTALS + "Mean,3.9,5\nMin,1,2\nMax,9,9\nStd Dev,2.7,2\n",
        "Summe," + TOTALS + "Mittelwert,3.9,5\n",
    ],
)
def test_notes_and_certain_totals_are_left_out(footer, pack, tmp_path):
    path = written(tmp_path, pack((CLEAN + footer).encode()))
    assert read(path, ["x", "y"]) == TABLE
    assert inspect(path).rows == 8


def test_totals_in_a_column_of_numbers_with_decimal_commas(tmp_path):
    text = ("n,x,y\n" + rows("{n},{x},{y}") + "Summe," + TOTALS).replace(",", ";").replace(".", ",")
    assert read(written(tmp_path, text)) == {"n": list(range(1, 9)), **TABLE}


@pytest.mark.parametrize("last", ["," + TOTALS, "Yhteensä," + TOTALS, "Total,12,13\n", "Mean,3.88,4.97\n"])
def test_a_doubtful_last_row_is_refused_until_the_user_decides(last, tmp_path):
    path = written(tmp_path, CLEAN + last + "\nSource: Office of Examples\n")
    with pytest.raises(DataError, match=r"line 10: .*totals.*skip_footer=3, or give skip_footer=2 if"):
        read(path, ["y"])
    assert read(scan(path, skip_footer=3), ["x", "y"]) == TABLE
    assert len(read(scan(path, skip_footer=2))["y"]) == 9


@pytest.mark.parametrize("label", ["Total", ""])
def test_totals_of_a_file_that_is_read_in_pieces(label, tmp_path, monkeypatch):
    monkeypatch.setattr(surveying, "_SMALL_FILE", 0)
    monkeypatch.setattr(reader, "piece_size", lambda total: 20_000)
    path = written(tmp_path, CLEAN + rows() * 499 + f"{label},{500 * sum(X)},{500 * sum(Y)}\n")
    with pytest.raises(DataError, match=r"line 4002: .*skip_footer=1"):
        read(path)
    assert read(scan(path, skip_footer=1))["x"] == X * 500


@pytest.mark.parametrize(
    "content",
    [
        "sex,n\n" + "Men,1\nWomen,2\nTotal,3\n" * 3,
        CLEAN + "Average,2,1\n",
        CLEAN + "Min,2,1\nMax,7,3\n",
        CLEAN + "Total Wine,900,1000\n",
        CLEAN + "the new shop,,\n",
        CLEAN + "\nthe new shop,3,4\n",
        "x,y\n" + "".join(f"{n},{2**n}\n" for n in range(20)),
        "name,city\nAnn Lee,New York\nBo Diaz,San Jose\n\nCy Young,Los Angeles\n",
    ],
)
def test_rows_that_only_resemble_a_footer_are_kept(content, tmp_path):
    assert inspect(written(tmp_path, content)).rows == len(content.replace("\n\n", "\n").splitlines()) - 1


def test_totals_below_a_row_that_is_called_much_the_same(tmp_path):
    path = written(tmp_path, CLEAN.replace("shop 8", "All Saints") + "Total," + TOTALS)
    assert read(path, ["x", "y"]) == TABLE


def test_totals_above_their_terms_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"line 2: .*totals.*skip_after_header=1"):
        read(written(tmp_path, "name,x,y\nTotal," + TOTALS + rows()))


def test_random_tables_keep_their_last_row(tmp_path):
    rng = random.Random(1)
    for _ in range(100):
        count = rng.randint(3, 12)
        lines = (f"{rng.randint(-3, 3)},{rng.lognormvariate(0, 2):.2f}\n" for _ in range(count))
        assert len(read(written(tmp_path, "x,y\n" + "".join(lines)))["y"]) == count


@pytest.mark.parametrize("last", ["shop 9,3", "the new shop", "\n9,3"])
def test_a_row_that_was_cut_short_is_no_note(last, tmp_path):
    with pytest.raises(DataError, match=r"but the header has 3.*skip_footer=1"):
        read(written(tmp_path, CLEAN + last))


@pytest.mark.parametrize("captions", ['Who,"How far,\nin km?",Cost\n{a},{b},{c}\n', ",km\n\n"])
def test_the_error_counts_the_lines_below_the_header(captions, tmp_path):
    path = written(tmp_path, "name,x,y\n" + captions + rows())
    with pytest.raises(DataError, match=r"line 2.*skip_after_header=2"):
        read(path)
    assert read(scan(path, skip_after_header=2), ["x", "y"]) == TABLE


@pytest.mark.parametrize("header", ["name,x,y", '\ufeff"name","x","y"', "name,y,x,z"])
@pytest.mark.parametrize("columns", [["x"], ["name", "y"]])
def test_a_second_header_is_named(header, columns, tmp_path):
    with pytest.raises(DataError, match="line 10: here is a second header"):
        read(written(tmp_path, f"{CLEAN}{header}\n{rows()}"), columns)


def test_a_second_header_is_no_level(tmp_path):
    with pytest.raises(DataError, match="line 10: here is a second header"):
        read(written(tmp_path, CLEAN * 2), ["name"])


@pytest.mark.parametrize("first", ["{n}", "shop {n}", "a"])
@pytest.mark.parametrize("row", [0, 4, 7])
def test_a_remark_after_a_trailing_comma_shifts_nothing(first, row, tmp_path):
    lines = rows(first + ",{x},{y},").splitlines()
    lines[row] += "check this"
    assert read(written(tmp_path, "\n".join(["name,x,y", *lines])), ["x", "y"]) == TABLE


def test_row_names_beside_a_last_column_that_is_mostly_empty(tmp_path):
    lines = rows('"{n}",{x},{y},').replace("8,\n", "8,1\n")
    assert read(written(tmp_path, '"x","y","z"\n' + lines), ["x", "y"]) == TABLE
    with pytest.raises(DataError, match="line 1: the header has one name fewer"):
        read(written(tmp_path, "x,y,z\n" + lines.replace('"', "")))


@pytest.mark.parametrize("end", [",", ",,", ", "])
def test_separators_that_end_the_header_alone(end, tmp_path):
    assert read(written(tmp_path, f"x,y{end}\n" + rows("{x},{y}"))) == TABLE
    assert read(written(tmp_path, f"g,h{end}\na,b\nc,d\ne,f\n")) == {"g": list("ace"), "h": list("bdf")}


def test_a_saved_model_and_the_cache_know_the_options(tmp_path):
    path = written(tmp_path, "name,x,y\n,km,h\n" + rows('"\\"{n},",{x},{y}'))
    options = {"skip_after_header": 1, "escape": "\\"}
    for footer in (1, 2):
        fit = lm("y ~ x", scan(path, skip_footer=footer, **options), cache=tmp_path / "cache")
        fit.save(tmp_path / "m.bigreg")
        names = load(tmp_path / "m.bigreg").augment(keep="name")["name"].to_list()
        assert names == [f'"{n},' for n in range(1, 9 - footer)]
        assert fit.glance()["nobs"][0] == 8 - footer
