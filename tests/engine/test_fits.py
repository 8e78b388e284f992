"""The engine under real fits of real files."""

import itertools
import os
import signal
import subprocess
import sys
import threading

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from engine_parts import PATIENCE, Origins, Probe, fit_bits, write_months

import bigreg
from bigreg.engine import Execution, map_rows, reduce
from bigreg.sources import open_source

FORMULA = "y ~ x * g"


@pytest.fixture
def months(tmp_path):
    return write_months(tmp_path / "months", 5)


def counts(fit):
    return fit.run["partitions_read"], fit.run["partitions_reused"]


def test_a_nightly_refit_reads_only_what_changed(months, tmp_path):
    def refit():
        fit = bigreg.lm(FORMULA, months, cache=tmp_path / "cache")
        assert fit_bits(fit) == fit_bits(bigreg.lm(FORMULA, months, scheduler="sync"))
        return counts(fit)

    assert refit() == (5, 0)
    assert refit() == (0, 5)
    write_months(months, 1, first=5)
    assert refit() == (1, 5)
    (months / "00.parquet").unlink()
    assert refit() == (0, 5)

    file = months / "03.parquet"
    before = file.stat()
    pl.read_parquet(file).with_columns(pl.col("y").reverse()).write_parquet(file, compression="uncompressed")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert refit() == (1, 4)


@pytest.mark.parametrize(
    "other",
    [{"formula": "y ~ x + g"}, {"subset": "x > 0"}, {"weights": "abs(x)"}, {"formula": "y ~ I(2 * x) * g"}],
)
def test_another_model_does_not_reuse_the_entries(months, tmp_path, other):
    bigreg.lm(FORMULA, months, cache=tmp_path / "cache")
    assert counts(bigreg.lm(**{"formula": FORMULA, **other}, data=months, cache=tmp_path / "cache")) == (5, 0)


def test_a_frozen_basis_keeps_the_entries_valid(months, tmp_path):
    formula, cache = "y ~ poly(x, 2)", tmp_path / "cache"
    first = bigreg.lm(formula, months, cache=cache)
    write_months(months, 1, first=5)
    assert counts(bigreg.lm(formula, months, cache=cache, basis=first)) == (1, 5)
    assert counts(bigreg.lm(formula, months, cache=cache)) == (6, 0)


def test_many_tiny_files_share_entries_and_keep_their_bits(tmp_path):
    folder = write_months(tmp_path / "days", 300, rows=10)

    def refit():
        fit = bigreg.lm("y ~ x", folder, cache=tmp_path / "cache")
        assert fit_bits(fit) == fit_bits(bigreg.lm("y ~ x", folder))
        return fit.run["partitions_read"]

    assert refit() == 300
    (folder / "00.parquet").unlink()
    write_months(folder, 1, first=300, rows=10)
    assert 0 < refit() < 150
    pl.DataFrame({"y": [np.inf], "x": [1.0]}).write_parquet(folder / "150.parquet")
    with pytest.raises(bigreg.DataError, match=r"infinite value in .*150\.parquet"):
        refit()


def test_clustered_errors_join_tiny_files_and_still_name_a_faulty_one(tmp_path):
    folder = write_months(tmp_path / "days", 300, rows=10)
    frame = pl.read_parquet(open_source(folder).files())
    joined, whole = (np.asarray(bigreg.lm("y ~ x", data).vcov(cluster_by="g")) for data in (folder, frame))
    np.testing.assert_allclose(joined, whole, rtol=1e-10)
    frame.head(10).with_columns(g=pl.lit(None, frame["g"].dtype)).write_parquet(folder / "150.parquet")
    with pytest.raises(bigreg.DataError, match=r"missing in rows of .*150\.parquet"):
        bigreg.lm("y ~ x", folder, cluster_by="g").tidy()


def test_rows_keep_their_numbers_and_files_when_tiny_files_are_joined(tmp_path):
    folder = write_months(tmp_path / "days", 300, rows=10)
    fit, frame = bigreg.lm("y ~ x", folder), pl.read_parquet(open_source(folder).files())
    top = fit.influential(5)
    assert [(file, row) for file, row in top.select("file", "row").rows()] == [
        (str(folder / f"{(number - 1) // 10:02}.parquet"), (number - 1) % 10 + 1)
        for number in bigreg.lm("y ~ x", frame).influential(5)["row"]
    ]
    joined, whole = (bigreg.cv("y ~ x", data, folds=3).tidy()["rmse"] for data in (folder, frame))
    np.testing.assert_allclose(joined, whole, rtol=1e-10)
    assert reduce(Probe(itertools.count().__next__), open_source(folder), Execution()).state < set(range(30))


def test_tiny_files_of_a_split_are_joined_with_plain_ones(tmp_path):
    files = open_source(write_months(tmp_path / "days", 300, rows=10)).files()
    for cut in (150, 151):  # At least one is inside a bundle.
        train = bigreg.split(files[:cut])[0]
        kept = bigreg.lm("y ~ x", train).predict(keep=["y", "x"]).drop("fitted")
        rest = pl.read_parquet(files[cut:], columns=["y", "x"])
        joined, whole = (
            bigreg.lm("y ~ x", [train, bigreg.scan(files[cut:])]),
            bigreg.lm("y ~ x", [kept, rest]),
        )
        assert joined.coef() == pytest.approx(whole.coef(), rel=1e-10)


def test_threads_share_one_long_row_group_and_keep_its_bits(tmp_path):
    values = np.random.default_rng(0).normal(size=(1_100_000, 2))
    pl.DataFrame(values, ["y", "x"]).write_parquet(
        file := tmp_path / "long.parquet", row_group_size=len(values), compression="uncompressed"
    )
    together = threading.Barrier(5, timeout=PATIENCE)
    with dask.config.set(num_workers=5):
        assert len(reduce(Probe(together.wait), open_source(file), Execution()).state) == 5
        assert fit_bits(bigreg.lm("y ~ x", file)) == fit_bits(bigreg.lm("y ~ x", file, scheduler="sync"))


def test_a_dask_frame_is_computed_once_with_the_pass(months):
    frame = pl.read_parquet(months).to_pandas()
    seen = []

    def note(part):
        seen.append(len(part))
        return part

    lazy = dd.from_pandas(frame, npartitions=7)
    lazy = lazy.map_partitions(note, meta=lazy._meta)
    fit = bigreg.lm(FORMULA, lazy)
    assert sum(seen) == len(frame)
    assert fit_bits(fit) == fit_bits(bigreg.lm(FORMULA, lazy, scheduler="sync"))
    np.testing.assert_allclose(
        fit.tidy()["estimate"], bigreg.lm(FORMULA, frame).tidy()["estimate"], rtol=1e-10
    )
    assert fit.predict(lazy).height == len(frame)


@pytest.mark.parametrize("wrap", [open_source, lambda files: bigreg.split(files)[0]])
@pytest.mark.parametrize("kind", ["reduction", "row map"])
def test_a_file_that_changes_after_it_was_read_fails_the_pass(months, wrap, kind):
    batches = itertools.count(1)

    def rewrite_the_first_file():
        if next(batches) == 4:
            write_months(months, 1, rows=10)

    source, execution = wrap(months), Execution.of(scheduler="sync")
    with pytest.raises(bigreg.DataError, match=r"00\.parquet changed"):
        if kind == "reduction":
            reduce(Probe(rewrite_the_first_file), source, execution)
        else:
            for _ in map_rows(Origins(), source, execution):
                rewrite_the_first_file()


def command(prelude, *arguments):
    script = f"{prelude}\nfrom bigreg.cli import main\nmain()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )


KILLED_AT_THE_THIRD_ENTRY = """
import itertools, os, signal
entries, replace = itertools.count(1), os.replace
os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL) if next(entries) == 3 else replace(*paths)
"""


def test_a_killed_fit_resumes_within_one_big_file(tmp_path):
    file, cache = tmp_path / "big.parquet", tmp_path / "cache"
    values = np.random.default_rng(0).normal(size=(2, 2_000_000))
    pl.DataFrame(values.T, ["y", "x"]).write_parquet(file, row_group_size=100_000, compression="uncompressed")
    killed = command(KILLED_AT_THE_THIRD_ENTRY, "fit", "y ~ x", file, "--cache", cache, "--scheduler", "sync")
    assert killed.returncode == -signal.SIGKILL
    resumed, whole = bigreg.lm("y ~ x", file, cache=cache), bigreg.lm("y ~ x", file)
    assert counts(resumed) == (counts(whole)[0] - 2, 2)
    assert fit_bits(resumed) == fit_bits(whole)


def test_a_disk_that_takes_no_more_leaves_the_old_model_and_no_litter(months, tmp_path):
    model, cache = tmp_path / "model.bigreg", tmp_path / "cache"
    model.write_text("yesterday's")
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    done = command(no_room, "fit", FORMULA, months, "--cache", cache, "-o", model)
    assert done.returncode == 1
    warning, error = done.stderr.splitlines()
    assert "cannot write to the cache" in warning
    assert f"Cannot write {model}" in error
    assert model.read_text() == "yesterday's"
    assert set(tmp_path.iterdir()) == {months, model, cache}
    assert list(cache.iterdir()) == []
