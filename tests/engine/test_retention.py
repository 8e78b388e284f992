"""Fits of several passes decode their rows once."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from engine_parts import Parts, Probe, Total, bits, decoded, disk_of

import bigreg
from bigreg.engine import Execution, ScratchError, reduce
from bigreg.engine.budget import batch_rows
from bigreg.engine.retention import KeptSource
from bigreg.sources import open_source
from bigreg.sources.base import serial_map
from bigreg.sources.delimited.parsing import Parser

RANDOM = np.random.default_rng(0)
ROWS = pl.DataFrame(
    {
        "x": RANDOM.normal(size=40_000),
        "z": RANDOM.normal(size=40_000),
        "w": RANDOM.uniform(1, 2, 40_000),
        "g": RANDOM.choice(list("abcde"), 40_000),
        "firm": RANDOM.integers(50, size=40_000),
        "year": RANDOM.integers(8, size=40_000),
    }
).with_columns(y=pl.Series(RANDOM.poisson(3, 40_000)) + (pl.col("x") > 0))
FITS = {
    "glm": lambda data, **options: bigreg.glm("y ~ x + g", data, "poisson", weights="w", **options),
    "rlm": lambda data, **options: bigreg.rlm("y ~ x + g", data, **options),
    "refine": lambda data, **options: bigreg.lm("y ~ x + g", data, refine=True, **options),
    "learning": lambda data, **options: bigreg.lm(
        "y ~ poly(x, 2) + ns(z, 3)", data, subset="w > 1.1", **options
    ),
    "learning glm": lambda data, **options: bigreg.glm("y ~ scale(x) + .", data, "poisson", **options),
    "groups": lambda data, **options: bigreg.lm_by("y ~ poly(x, 2)", data, "g", **options),
    "absorbed": lambda data, **options: bigreg.lm("y ~ x | firm + year", data, **options),
    "errors": lambda data, **options: bigreg.lm("y ~ x", data, cluster_by="firm", **options),
    "learning, errors": lambda data, **options: bigreg.lm("y ~ poly(x, 2)", data, cluster_by="g", **options),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for number, part in enumerate(ROWS.iter_slices(10_000)):
        part.write_csv(folder / f"{number}.csv")
    return folder


def agree(found, expected):
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(found.tidy()[columns], expected.tidy()[columns], rtol=1e-7)


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_csv_is_parsed_once(fit, files, monkeypatch):
    parsed, parse = [], Parser.parse
    monkeypatch.setattr(Parser, "parse", lambda *given: parsed.append(rows := parse(*given)) or rows)
    model = fit(files)
    agree(model, fit(ROWS))
    assert sum(map(len, parsed)) == len(ROWS)


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_a_stream_that_can_be_read_only_once_serves(fit):
    agree(fit(ROWS.iter_slices(7000)), fit(ROWS))


@pytest.mark.parametrize("name", ["glm", "learning"])
@pytest.mark.parametrize("room", [0, 400_000])
def test_a_full_disk_changes_no_bit(name, room, files):
    for data in (files, bigreg.split(files)[0], ROWS.lazy()):
        with disk_of(room):
            cramped = FITS[name](data)
        assert cramped.tidy().equals(FITS[name](data, scheduler="sync").tidy())


def test_a_stream_serves_passes_of_any_columns_and_width():
    with closing(KeptSource(open_source(ROWS.iter_slices(7000)), ["x", "g"], 1 << 18, Execution())) as kept:
        next(iter(kept.partitions(["g"], serial_map)))  # As a sample, which stops early.
        for columns, rows in [(["x", "g"], 1 << 18), (["g"], 1000), (["x"], 30_000)]:
            tables = [b.table for part in kept.partitions(columns, serial_map) for b in part.batches(rows)]
            assert max(map(len, tables)) <= rows
            assert pl.concat(map(pl.DataFrame, tables)).rows() == ROWS[columns].rows()


def test_a_full_disk_stops_a_stream(tmp_path):
    with disk_of(1000), pytest.raises(ScratchError, match=f"{tmp_path}.*scratch="):
        FITS["glm"](ROWS.iter_slices(7000), scratch=tmp_path)


def test_a_fault_that_the_sample_meets_in_a_stream_is_raised():
    with pytest.raises(bigreg.DataError, match="'x' is of type text"):
        FITS["glm"](iter([ROWS, ROWS.cast({"x": pl.String}), ROWS]))


def test_a_stream_serves_cross_validation_that_learns():
    formulas = ["y ~ poly(x, 2)", "y ~ g"]
    found, expected = (
        bigreg.cv(formulas, data, weights="w").score() for data in (ROWS.iter_slices(7000), ROWS)
    )
    np.testing.assert_allclose(found["rmse"], expected["rmse"])


def test_local_parquet_is_not_copied(tmp_path, monkeypatch):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    monkeypatch.delattr("bigreg.engine.retention.ScratchFile")
    agree(FITS["glm"](tmp_path / "rows.parquet"), FITS["glm"](ROWS))


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_partitions_are_decoded_once_and_their_files_given_up(scheduler, tmp_path):
    def open_files():
        links = Path("/proc/self/fd").glob("*")
        return any(os.path.realpath(link).startswith(str(folder)) for link in links)

    (folder := tmp_path / "scratch").mkdir()
    source, execution = (
        Parts.of(7, trace=tmp_path / "trace"),
        Execution.of(scheduler=scheduler, scratch=folder),
    )
    with closing(KeptSource(source, ["x"], batch_rows(1), execution)) as kept:
        results = [bits(reduce(Total(), kept, execution)) for _ in range(3)]
        assert reduce(Probe(open_files), kept, execution).state == {os.path.isdir("/proc")}
    del kept
    assert len(decoded(tmp_path / "trace")) == 14
    assert results == [bits(reduce(Total(), source, execution))] * 3
    assert reduce(Probe(open_files), source, execution).state == {False}
