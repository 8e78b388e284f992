"""Each group of `glm_by` has the model of its own rows."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import bigreg
from bigreg.cli import bigreg as command
from bigreg.engine import ScratchFile, buckets
from bigreg.estimators.groups import members

RNG = np.random.default_rng(5)
X = RNG.normal(size=900)
ROWS = pl.DataFrame(
    {
        "y": RNG.random(900) < 1 / (1 + np.exp(-X)),
        "x": pl.Series(X).scatter([3, 500], None),
        "g": RNG.choice(["u", "v", "w"], 900),
        "key": pl.Series(RNG.choice(["a", "b", "c"], 900)).scatter([7], None),
    }
).vstack(pl.DataFrame({"y": [False, False, True, True], "x": [1.0, 2, 3, 4], "g": "u", "key": "split"}))


@pytest.fixture
def files(tmp_path):
    for number, part in enumerate(ROWS.iter_slices(300)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    return f"{tmp_path}/*.parquet"


@pytest.mark.parametrize("formula", ["y ~ x", "factor(y) ~ x + g", "y ~ x | g", "y ~ x | g + I(x > 0)"])
def test_groups_equal_their_own_fits(formula, files, tmp_path):
    bigreg.glm_by(formula, files, "key", "binomial", cache=tmp_path / "cache").save(tmp_path / "fits")
    fits = bigreg.load(tmp_path / "fits")
    assert (list(fits), list(fits.failed), fits.n_missing_key) == (["a", "b", "c"], ["split"], 1)
    table, measures, predicted = fits.tidy(), fits.glance(), fits.predict(keep="key")
    assert (
        table.filter(key="split")["estimate"].count() == predicted.filter(key="split")["fitted"].count() == 0
    )
    for key, fit in fits.items():
        alone = bigreg.glm(formula, ROWS.filter(key=key), "binomial")
        assert_frame_equal(table.filter(key=key).drop("key"), alone.tidy())
        assert_frame_equal(measures.filter(key=key).drop("key"), alone.glance())
        assert_frame_equal(predicted.filter(key=key).drop("key"), alone.predict())
        assert_frame_equal(fit.tidy(vcov="HC1"), alone.tidy(vcov="HC1"))
    assert "No model for 'split'" in str(fits)


@pytest.mark.parametrize("formula", ["factor(y) ~ x + g", "cbind(y, 1 - y) ~ x | g"])
def test_accuracy_is_that_of_each_group_s_own_model(formula):
    fits = bigreg.glm_by(formula, ROWS, "key", "binomial")
    for data in (None, ROWS):
        found = fits.accuracy(data, by="key").tidy().filter(key="b").drop("key", "n_left_out")
        assert_frame_equal(found, fits["b"].accuracy().tidy().drop("n_left_out"))


def test_groups_with_a_theta_each_have_no_deviance_in_common():
    rows = ROWS[:900].with_columns(y=np.random.default_rng(0).negative_binomial(2, 0.3, 900))
    fits = bigreg.glm_by("y ~ x + offset(x / 2)", rows, "key", "negative_binomial")
    found = fits.accuracy(by="key")
    assert "mean_deviance" not in found
    assert found["rmse"][0] == pytest.approx(fits["a"].accuracy()["rmse"][0])
    rates = fits.calibration(by="key")
    assert rates["observed"][0] == pytest.approx(fits["a"].calibration(bins=1)["observed"][0])
    assert set(rates["std_error"]) == {None}


def test_groups_share_the_room_for_cells_and_the_files_beyond_it(monkeypatch):
    formula, used = "y ~ x | g + I(x > 0)", []
    wanted, write = bigreg.glm_by(formula, ROWS[:900], "key", "binomial").tidy(), ScratchFile.write
    monkeypatch.setattr("bigreg.engine.budget.total_bytes", lambda _: 8000)  # Enough for any one group.
    monkeypatch.setattr(ScratchFile, "write", lambda file, array: used.append(file) or write(file, array))
    assert_frame_equal(bigreg.glm_by(formula, ROWS[:900], "key", "binomial").tidy(), wanted, check_exact=True)
    assert len(set(used)) == 1


def test_groups_outside_the_subset_have_not_failed():
    fits = bigreg.glm_by("y ~ x", ROWS, "key", "binomial", subset="key < 'c'")
    assert (list(fits), fits.failed) == (["a", "b"], {})
    assert fits.predict()["fitted"].count() == fits.nobs
    with pytest.raises(bigreg.DataError, match="in the subset"):
        bigreg.glm_by("y ~ x", ROWS, "key", "binomial", subset="key == 'z'")


def test_groups_share_their_passes(passes):
    fits = bigreg.glm_by("y ~ x", ROWS[:900], "key", "binomial")
    assert passes() == 1 + fits.glance()["iterations"].max()


def test_new_rows_get_their_group_s_interval_and_new_groups_are_refused():
    fits, new = (
        bigreg.glm_by("y ~ x", ROWS, "key", "binomial"),
        pl.DataFrame({"x": [1.0, 2], "key": ["b", "new"]}),
    )
    found = fits.predict(new, "confidence", unseen="null")
    assert_frame_equal(found[:1], fits["b"].predict(new[:1], "confidence"))
    assert found.row(1) == (None, None, None)
    with pytest.raises(bigreg.DataError, match="group new, which the fit never met"):
        fits.predict(new)


def test_the_command_fits_by_group(files):
    run = CliRunner().invoke(
        command, ["fit", "y ~ x", files, "--family", "binomial", "--by", "key", "--format", "json"]
    )
    assert (
        json.loads(run.stdout)["rows"]
        == bigreg.glm_by("y ~ x", files, "key", "binomial").summary().to_dicts()
    )


@pytest.fixture
def sorting(monkeypatch):
    """Sorts any groups into several buckets of several batches, and lists the buckets that were read."""
    read, rows_of = [], buckets._rows_of
    monkeypatch.setattr(members, "_FEW_VISITS", 0)
    monkeypatch.setattr(buckets, "_BUCKETS", 3)
    monkeypatch.setattr(buckets, "batch_rows", lambda width: 150)
    monkeypatch.setattr(buckets, "_rows_of", lambda dealt, k: read.append(k) or rows_of(dealt, k))
    return read


@pytest.mark.parametrize("formula", ["y ~ x", "factor(y) ~ x + g", "y ~ x | g + I(x > 0)"])
@pytest.mark.parametrize("subset", [None, "x > -1"])
def test_scattered_groups_are_sorted_and_keep_their_fits(formula, subset, files, sorting):
    fits = bigreg.glm_by(formula, files, "key", "binomial", subset=subset)
    assert sorting == [0, 1, 2]
    assert (list(fits), list(fits.failed), fits.n_missing_key) == (["a", "b", "c"], ["split"], 1)
    for key, fit in fits.items():
        alone = bigreg.glm(formula, ROWS.filter(key=key), "binomial", subset=subset)
        assert_frame_equal(fit.tidy(vcov="HC1"), alone.tidy(vcov="HC1"))
        assert_frame_equal(fit.glance(), alone.glance())
        assert fit.summary().missing == alone.summary().missing
    for scheduler in ("sync", "processes")[: 1 + (formula == "y ~ x" and bool(subset))]:
        again = bigreg.glm_by(formula, files, "key", "binomial", subset=subset, scheduler=scheduler)
        assert again.tidy().equals(fits.tidy())


def test_groups_that_lie_together_are_not_sorted(tmp_path, sorting):
    ROWS.write_parquet(tmp_path / "table", partition_by="g")
    assert len(bigreg.glm_by("y ~ x", tmp_path / "table", "g", "binomial")) == 3
    assert not sorting


def test_a_fault_among_sorted_rows_names_its_file(files, tmp_path, sorting):
    ROWS[:20].with_columns(x=np.inf).write_parquet(tmp_path / "odd.parquet")
    with pytest.raises(bigreg.DataError, match=r"infinite value in .*odd\.parquet"):
        bigreg.glm_by("y ~ x", files, "key", "binomial")
    assert sorting
