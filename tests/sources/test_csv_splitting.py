"""Fuzzing: a CSV file cut anywhere gives the rows of the whole, and damage gives only our errors."""

import gzip
import random
from itertools import pairwise

import pytest
from sources.support import batches, partitions, read, written

from bigreg import inspect
from bigreg.errors import BigregError, DataError
from bigreg.sources import scan
from bigreg.sources.delimited import reader, text
from bigreg.sources.delimited.layout import Layout
from bigreg.sources.files import surveying

PARTS = ["a", "b c", ",", "\n", "\r\n", '"', '""', " ", "1,2,x\n", "é", '",', '\n"', ";"]
SEEDS = range(40)


def cut_small(monkeypatch, rng):
    """Make pieces, blocks and the look backwards tiny, so that every kind of boundary turns up."""
    size = rng.choice([7, 30, 200])
    monkeypatch.setattr(surveying, "_SMALL_FILE", 0)
    monkeypatch.setattr(reader, "piece_size", lambda total: size)
    monkeypatch.setattr(reader, "_BLOCK", rng.choice([1, 16, 500]))
    monkeypatch.setattr(text, "_PEEK", rng.choice([2, 5, 64]))


def random_table(rng):
    """The text of a file, and the cells that it holds."""
    parts = rng.sample(PARTS, rng.randint(1, 5))
    end, pad = rng.choice(["\n", "\r\n", "\r"]), rng.choice(["", "", " "])
    lines, table = ["g,x,h"], {"g": [], "x": [], "h": []}
    for row in range(rng.randint(1, 25)):
        cells = []
        for name in "gh":
            value = "".join(rng.choices(parts, k=rng.randint(0, 3)))
            bare = not set(value) & set(",\r\n") and not value.lstrip().startswith('"') and rng.random() < 0.7
            cells.append(value if bare else pad + '"' + value.replace('"', '""') + '"' + pad)
            table[name].append(value.strip() or None)
        table["x"].append(row)
        lines.append(f"{cells[0]},{row},{cells[1]}")
        if rng.random() < 0.05:
            lines.append(rng.choice(["", ",,", " "]))
    return end.join(lines) + rng.choice([end, ""]), table


def outcome(path):
    try:
        return read(scan(path, sep=",", skip=0, types={"g": "text", "x": "number", "h": "text"}))
    except BigregError:
        return "refused"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sound_file_reads_the_same_however_it_is_cut(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    content, table = random_table(rng)
    path = written(tmp_path, content)
    assert outcome(path) == table
    cut_small(monkeypatch, rng)
    assert outcome(path) == table


@pytest.mark.parametrize("seed", SEEDS)
def test_cutting_a_damaged_file_never_invents_rows(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    content = bytearray(random_table(rng)[0].encode())
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(content))
        content[place : place + rng.randint(0, 2)] = rng.choice(
            [b'"', b",", b"\n", b"\r", b"\xff", b"\0", b""]
        )
    path = written(tmp_path, bytes(content))
    whole = outcome(path)
    try:
        assert len(inspect(path)["column"])
    except BigregError as error:
        assert "d.csv" in str(error)
    cut_small(monkeypatch, rng)
    assert outcome(path) in (whole, "refused")


def test_a_large_file_is_shared_out(tmp_path):
    rows = 700_000
    path = written(tmp_path, "x,note\n" + "".join(f'{n},"see\n{n},""b"""\n' for n in range(rows)))
    assert len(partitions(path, ["x"])) > 1
    found = batches(path, ["x"], max_rows=65_536)
    assert [value for batch in found for value in batch.table["x"].to_pylist()] == list(range(rows))
    assert sum(batch.progress for batch in found) == pytest.approx(len(partitions(path, ["x"])), rel=0.01)
    assert all(max(len(a.table), len(b.table)) > 32_768 for a, b in pairwise(found))


def test_a_cut_inside_an_overlong_quote_is_refused(tmp_path, monkeypatch):
    path = written(tmp_path, 'x,g\n1,"' + "2,b\n" * 20_000 + '"\n')
    monkeypatch.setattr(surveying, "_SMALL_FILE", 0)
    monkeypatch.setattr(reader, "piece_size", lambda total: 40_000)
    monkeypatch.setattr(text, "LONGEST_QUOTE", 1000)
    with pytest.raises(DataError, match="line 2: a quote is opened"):
        read(path, ["x"])


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 1 << 14)
    monkeypatch.setattr(reader, "_BLOCK", 1 << 10)
    with pytest.raises(DataError, match="line 302: the line is longer"):
        read(written(tmp_path, "x,g\n" + "1,a\n" * 300 + "2," + "b" * 100_000))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rectangle_is_told_from_ragged_lines(seed):
    rng = random.Random(seed)
    width, cells = rng.randint(2, 9), ["", "1", '"a,\nb"', "x" * rng.choice([3, 70])]
    widths = [width] * rng.randint(2, 60)

    def is_rectangle(lines):
        block = "".join(",".join(rng.choices(cells, k=count)) + "\n" for count in widths)
        return Layout(block.encode(), ",", '"').is_rectangle(lines, width)

    assert is_rectangle(len(widths))
    assert not is_rectangle(len(widths) + 1)
    short, long = rng.sample(range(len(widths)), 2)  # The separators still add up.
    widths[short], widths[long] = width - 1, width + 1
    assert not is_rectangle(len(widths))


@pytest.mark.parametrize("seed", SEEDS[:15])
def test_escaped_quotes_read_the_same_however_the_file_is_cut(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    values = ["a" + "".join(rng.choices(['"', "\\", ",", "\nb"], k=rng.randint(0, 5))) for _ in range(20)]
    cells = (value.replace("\\", "\\\\").replace('"', '\\"') for value in values)
    content = ('"g\\"",x\n' + "".join(f'"{cell}",1\n' for cell in cells)).encode()
    path = written(tmp_path, rng.choice([bytes, bytes, gzip.compress])(content))
    cut_small(monkeypatch, rng)
    assert read(scan(path, escape="\\")) == {'g"': values, "x": [1] * 20}


def test_the_error_for_an_escaped_quote_names_the_option(tmp_path):
    with pytest.raises(DataError, match=r"line 3.*escape="):
        read(written(tmp_path, 'g,x\na,1\n"27\\" screen, black",2\nb,3\n'))
