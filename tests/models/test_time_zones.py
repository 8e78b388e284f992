"""Timestamps with and without zones never mix silently."""

from datetime import datetime

import polars as pl
import pytest

import bigreg

HOURS = pl.datetime_range(datetime(2025, 3, 1), datetime(2025, 3, 12), "1h", eager=True, time_zone="UTC")
UTC = pl.DataFrame({"t": HOURS, "y": HOURS.dt.convert_time_zone("America/New_York").dt.hour()})
LOCAL = UTC.with_columns(pl.col("t").dt.convert_time_zone("America/New_York"))
NAIVE = LOCAL.with_columns(pl.col("t").dt.replace_time_zone(None))
DAYS = LOCAL.with_columns(pl.col("t").dt.date())


def stored(folder, *frames):
    for number, frame in enumerate(frames):
        frame.write_parquet(folder / f"{number}.parquet")
    return folder


JOINED = {
    "folder": lambda folder, a, b: bigreg.lm("y ~ hour(t)", stored(folder, a, b)),
    "list": lambda folder, a, b: bigreg.lm("y ~ hour(t)", [a, b]),
    "chain": lambda folder, a, b: bigreg.lm("y ~ hour(t)", [stored(folder, a), b]),
    "extend": lambda folder, a, b: bigreg.lm("y ~ hour(t)", a).extend(b),
    "merge": lambda folder, a, b: bigreg.merge(*(bigreg.lm("y ~ hour(t)", part) for part in (a, b[1:]))),
}


@pytest.mark.parametrize("way", JOINED)
@pytest.mark.parametrize("pair", [(LOCAL, NAIVE), (NAIVE, LOCAL), (NAIVE, UTC), (UTC, LOCAL)])
def test_rows_in_different_zones_are_not_joined(way, pair, tmp_path):
    with pytest.raises(bigreg.BigregError, match=r"'t' has .*time zone"):
        JOINED[way](tmp_path, *pair)


@pytest.mark.parametrize("way", JOINED)
def test_the_spellings_of_utc_are_one_zone(way, tmp_path):
    other = UTC.with_columns(pl.col("t").dt.convert_time_zone("Etc/UTC").dt.cast_time_unit("ms"))
    assert JOINED[way](tmp_path, UTC, other).glance()["nobs"][0] >= 2 * len(UTC) - 1


@pytest.mark.parametrize(
    "old, new", [(LOCAL, NAIVE), (NAIVE, LOCAL), (NAIVE, UTC), (LOCAL, DAYS), (DAYS, UTC)]
)
@pytest.mark.parametrize("method", ["predict", "accuracy", "extend"])
def test_new_rows_have_a_zone_if_the_fit_had(old, new, method):
    with pytest.raises(bigreg.DataError, match=r"'t' has .*time zone.* in the fit"):
        getattr(bigreg.lm("y ~ t", old), method)(new)


def test_the_times_that_name_groups_keep_their_zone():
    old, new = (pl.concat([frame[:2]] * 2) for frame in (LOCAL, NAIVE))
    with pytest.raises(bigreg.DataError, match="time zone"):
        bigreg.lm_by("y ~ 1", old, by="t").predict(new)


def test_instants_are_predicted_in_the_zone_of_the_fit():
    fitted = bigreg.lm("y ~ hour(t)", LOCAL).predict(UTC)["fitted"]
    assert fitted.to_list() == pytest.approx(UTC["y"].to_list(), abs=1e-9)


def test_instants_as_such_merge_across_zones_but_not_with_clock_times():
    local, utc, naive = (bigreg.lm("y ~ t", frame) for frame in (LOCAL[:99], UTC[99:], NAIVE))
    assert bigreg.merge(local, utc).coef() == pytest.approx(bigreg.lm("y ~ t", UTC).coef())
    with pytest.raises(bigreg.ModelError, match="no time zone"):
        bigreg.merge(local, naive)


def test_csv_with_offsets_holds_instants(tmp_path):
    LOCAL.write_csv(zoned := tmp_path / "1.csv")
    NAIVE.write_csv(naive := tmp_path / "2.csv")
    fit = bigreg.lm("y ~ hour(t)", LOCAL)
    assert fit.predict(zoned, keep="t")["fitted"].equals(fit.predict(LOCAL)["fitted"])
    assert bigreg.lm("y ~ hour(t)", zoned).predict(LOCAL).equals(bigreg.lm("y ~ hour(t)", UTC).predict(UTC))
    for old, new in ((zoned, naive), (naive, zoned)):
        with pytest.raises(bigreg.DataError, match=r"time zone.* in the fit"):
            bigreg.lm("y ~ hour(t)", old).predict(new)
    with pytest.raises(bigreg.DataError, match=r"2\.csv.*has no time zone"):
        bigreg.lm("y ~ hour(t)", tmp_path)
