"""Which files are read, what identifies them, and how a source is described."""

import errno
import gzip
import os
import pickle
from datetime import date

import polars as pl
import pyarrow as pa
import pytest
from sources.support import partitions, read, written
from stored_values import encoded_and_decoded

import bigreg
from bigreg.errors import DataError
from bigreg.sources import TransientError, concat, open_source, scan, serial_map, split


def numbered_files(folder, *names):
    return [written(folder, f"x\n{number}\n", name) for number, name in enumerate(names)]


def test_folders_globs_and_lists(tmp_path):
    paths = numbered_files(tmp_path, "a[1]/part-2.csv", "a[1]/part-10.csv", "b/_odd.csv", "b/c/000000_0")
    for marker in ("_SUCCESS", ".x.crc", "README.md", "b/.ipynb_checkpoints/x.csv", "b/_temporary/x.csv"):
        written(tmp_path, "not data", marker)
    everything = [tmp_path, f"{tmp_path}/*", f"{tmp_path}/**", paths, iter(paths), f"file://{tmp_path}"]
    assert [read(data)["x"] for data in everything] == [[0, 1, 2, 3]] * len(everything)
    assert read(f"{tmp_path}/**/*.csv")["x"] == [0, 1, 2]
    assert read(f"{tmp_path}/a[1]/*-1*")["x"] == [1]
    assert read(paths[::-1])["x"] == [3, 2, 1, 0]


@pytest.mark.parametrize(
    "name",
    [
        *("_old/b.csv", "_2025/000000_0", ".old/b.txt", "_b.txt", ".b", "license-fees-2025.txt", "b.json"),
        *("a.csv~", "a.csv.bak", "a.bak", "a.csv.tmp", "a.csv.part", "a.csv.orig", "a.csv.~1~", "#a.csv#"),
        *("b.csv.crdownload", "b.csv._COPYING_", "a.csv.bak.20250101", "_\x1b[2J/b.csv"),
    ],
)
def test_what_may_be_data_is_left_out_aloud(name, tmp_path, caplog):
    numbered_files(tmp_path, "a.csv", name)
    assert read(tmp_path)["x"] == [0]
    assert name.replace("\x1b", r"\x1b") in caplog.text


def test_markers_and_documents_are_left_out_quietly(tmp_path, caplog):
    data = ("0.part", "1.part", "license-fees.csv", "manifest.csv", "x.1.csv", "x.2.csv")
    others = ("_SUCCESS", "_committed_1", ".DS_Store", "LICENSE", "README.txt", ".git/HEAD", "~$x.1.csv")
    numbered_files(tmp_path, *data, *others)
    assert read(tmp_path)["x"] == list(range(len(data)))
    assert not caplog.text


@pytest.mark.parametrize(
    "name",
    ["a.csv.gz", "a.parquet", "a.txt", "a (1).csv", "a - Copy.csv", "a_old.csv", "a.bak.csv", "a.csv.1"],
)
def test_a_twin_is_refused_and_other_rows_of_that_name_are_read(name, tmp_path):
    def write(name, values):
        frame = pl.DataFrame({"x": values, "g": "k"})
        text = frame.write_csv().encode()
        written(tmp_path, gzip.compress(text) if name.endswith("gz") else text, name)
        if name.endswith("parquet"):
            frame.cast({"x": pl.Float32}).write_parquet(tmp_path / name)

    write("a.csv", [0.1, 0.2, 0.3])
    write(name, [0.1, 0.2, 0.3, 0.4])
    for data in (tmp_path, f"{tmp_path}/a*", list(tmp_path.iterdir())):
        with pytest.raises(DataError, match="count twice"):
            open_source(data)
    if not name.endswith("gz"):
        write(name, [5.5, 6.5])
        assert sorted(read(tmp_path)["x"]) == [0.1, 0.2, 0.3, 5.5, 6.5]


def test_a_backup_that_the_shell_named_is_refused(tmp_path):
    with pytest.raises(DataError, match="count twice"):
        open_source([written(tmp_path, "x\n1\n", name) for name in ("a.csv", "a.csv~")])


@pytest.mark.parametrize("name", ["0.csv", "rows.parquet"])
def test_a_models_output_is_not_fitted_with_its_input(name, tmp_path):
    data, cache = written(tmp_path, "x,y\n1,2\n2,1\n3,5\n4,4\n", "a.csv"), tmp_path / "cache"
    for _ in range(2):
        fit = bigreg.lm("y ~ x", tmp_path, cache=cache)
        assert fit.glance()["nobs"][0] == 4
    fit.augment(keep=["y", "x"], out=tmp_path / name)
    assert bigreg.lm("y ~ x", tmp_path / name, cache=cache).glance()["nobs"][0] == 4
    with pytest.raises(DataError, match=f"{name} looks like a model's output"):
        bigreg.lm("y ~ x", tmp_path, cache=cache)
    assert len(read([scan(data), scan(tmp_path / name)], ["x"])["x"]) == 8


@pytest.mark.parametrize(
    "names, data, words",
    [
        ([], "none.csv", "none.csv: there is no such file"),
        ([], "*.csv", "No data files"),
        (["README.md"], "", "No data files"),
    ],
)
def test_nothing_to_read(names, data, words, tmp_path):
    numbered_files(tmp_path, *names)
    with pytest.raises(DataError, match=words):
        open_source(tmp_path / data)


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match="pipe or a device"):
        open_source(tmp_path / "pipe")


def test_a_file_cannot_count_twice(tmp_path):
    (path,) = numbered_files(tmp_path, "d/a.csv")
    (tmp_path / "link.csv").symlink_to(path)
    for data in ([path, path], [path, tmp_path / "d"], [path, tmp_path / "link.csv"], [path, scan(path)]):
        with pytest.raises(DataError, match=r"a\.csv is named twice"):
            open_source(data)
    assert open_source(tmp_path / "link.csv").files() == (os.path.realpath(path),)
    os.link(path, tmp_path / "hard.csv")
    assert read([path, tmp_path / "hard.csv"])["x"] == [0, 0]


def test_hive_folders_are_columns(tmp_path):
    root = tmp_path / "run=7"
    paths = numbered_files(
        root,
        "k=01/n=9/_day=2024-01-02/g=a%2Fb/0.csv",
        "k=02/n=10/_day=2024-01-03/g=__HIVE_DEFAULT_PARTITION__/0.csv",
    )
    days = [date(2024, 1, 2), date(2024, 1, 3)]
    for data in (root, paths, f"{root}/*/*/*/*/*.csv"):
        assert read(data) == {"x": [0, 1], "k": ["01", "02"], "n": [9, 10], "_day": days, "g": ["a/b", None]}
    assert read(root, ["k"]) == read(open_source(root).verbatim(["k"]), ["k"]) == {"k": ["01", "02"]}
    assert read(scan(root, types={"k": "integer", "n": "text"}), ["k", "n"]) == {
        "k": [1, 2],
        "n": ["9", "10"],
    }
    written(root, "x\n5\n", "stray.csv")
    with pytest.raises(DataError, match=r"stray\.csv is in no k="):
        read(root)


def test_a_description_pins_its_files_and_options(tmp_path, monkeypatch):
    written(tmp_path, "x^y\n1^-9\n2^5\n", "data/k=a/1.csv")
    written(tmp_path, "x,y,k\n3,4,b\n", "more.csv")
    monkeypatch.chdir(tmp_path)
    source = concat([scan("data", sep="^", na=-9), split("more.csv", 0.999)[0]])
    described = encoded_and_decoded(source.describe())
    written(tmp_path, "x^y\n7^7\n", "data/k=a/2.csv")
    monkeypatch.chdir("/")
    assert read(described) == {"x": [1, 2, 3], "y": [None, 5, 4], "k": ["a", "a", "b"]}
    (tmp_path / "more.csv").unlink()
    assert open_source(described).files() == source.files()
    assert concat([source, open_source(pl.DataFrame({"x": [1]}))]).describe() is None


def rewrite_unseen(path):
    """Other contents of the same size and modification time."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The clock moves in steps of milliseconds.
        path.write_text("x\n9\n")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_keys_follow_contents_columns_and_options(tmp_path):
    (path,) = numbered_files(tmp_path, "a.csv")
    key = partitions(path)[0].key
    assert partitions(path)[0].key == key
    others = {partitions(path, [])[0].key, partitions(scan(path, na=0))[0].key}
    rewrite_unseen(path)
    assert len({key, partitions(path)[0].key, *others}) == 4


def test_a_file_that_changes_is_refused_until_the_source_is_reopened(tmp_path):
    (path,) = numbered_files(tmp_path, "a.csv")
    source = open_source(path)
    (partition,) = source.partitions(["x"], serial_map)
    reading = partition.batches(1)
    next(reading)
    partition.check_unchanged()
    rewrite_unseen(path)
    for step in (
        lambda: list(reading),
        lambda: list(partition.batches(1)),
        lambda: source.partitions(["x"], serial_map),
        partition.check_unchanged,
    ):
        with pytest.raises(DataError, match=r"a\.csv changed while"):
            step()
    assert read(open_source(source))["x"] == [9]


@pytest.mark.parametrize("number, passing", [(errno.EIO, True), (errno.ESTALE, True), (errno.EACCES, False)])
def test_only_passing_faults_invite_a_retry(number, passing, tmp_path, monkeypatch):
    (partition,) = partitions(numbered_files(tmp_path, "a.csv"))

    def fail(path):
        raise OSError(number, "failed")

    monkeypatch.setattr(pa, "OSFile", fail)
    with pytest.raises(DataError, match=r"a\.csv") as raised:
        list(partition.batches(8192))
    assert isinstance(raised.value, TransientError) == passing


@pytest.mark.parametrize("is_quick", [False, True])
def test_planning_many_files_opens_few_and_stays_small(is_quick, tmp_path, monkeypatch):
    monkeypatch.setattr("bigreg.sources.files.surveying._QUICK", float("inf") if is_quick else -1)
    pl.DataFrame({"x": [1.0]}).write_parquet(tmp_path / "0.parquet")
    for number in range(1, 3000):
        os.link(tmp_path / "0.parquet", tmp_path / f"{number}.parquet")
    opened, tasks, real_open = [], [], pa.OSFile
    monkeypatch.setattr(pa, "OSFile", lambda path: opened.append(path) or real_open(path))
    planned = open_source(tmp_path).partitions(
        ["x"], lambda work, items: tasks.extend(items) or serial_map(work, items)
    )
    assert len(planned) == 3000
    assert len(opened) < 20
    assert not tasks if is_quick else 1 < len(tasks) < 100
    assert len(pickle.dumps(planned[-1])) < 2000


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
def test_a_modelled_column_that_is_passed_through_gets_a_type_that_holds_it(write, tmp_path):
    for number in range(20):
        write(pl.DataFrame({"x": [2.5 if number == 19 else 1], "n": [2**40]}), tmp_path / f"{number}")
    assert open_source(tmp_path).verbatim([]).schema(["x", "n"]).types == [pa.float64(), pa.int64()]
