"""`lm_by` against `lm` on each group's rows, which other tests hold to R."""

from datetime import date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from row_data import cut

import bigreg


def make_rows(n=900, groups=6, seed=0):
    rng = np.random.default_rng(seed)
    x, z, key = rng.normal(size=n), rng.normal(size=n), rng.integers(groups, size=n)
    a = rng.integers(4, size=n)
    a[(key == 1) & (a == 0)] = 2  # This group has another reference level.
    return pl.DataFrame(
        {
            "key": key,
            "y": x * key + z + a + rng.normal(size=n),
            "x": x,
            "z": z,
            "a": np.array(list("pqrs"))[a],
            "b": rng.choice(list("uvw"), n),
            "flag": rng.random(n) < 0.4,
            "w": rng.integers(4, size=n) / 2,
        }
    ).with_columns(pl.when(pl.Series(rng.random(n) > 0.05)).then(name) for name in ("z", "a"))


def pieces(frame, size=250):
    return cut(frame, size)


def close(left, right, tolerance=1e-9):
    assert_frame_equal(left, right, rel_tol=tolerance, abs_tol=1e-12)


def check_each(fits, frame, formula, tolerance=1e-9, **options):
    tidy, glance = fits.tidy(0.9), fits.glance()
    assert list(fits) == glance["key"].to_list() == sorted(set(frame["key"]))
    for key, fit in fits.items():
        own = bigreg.lm(formula, frame.filter(key=key), **options)
        for table in (fit.tidy(0.9), tidy.filter(key=key).drop("key")):
            close(table, own.tidy(0.9), tolerance)
        for table in (fit.glance(), glance.filter(key=key).drop("key")):
            close(table, own.glance(), tolerance)
        assert fit.summary().missing == own.summary().missing


@pytest.fixture(params=["stacked", "partials", "mixed"])
def route(request, monkeypatch):
    """Which way the batches of `pieces` are summarised."""
    share = {"stacked": 1, "partials": 0, "mixed": 0.5}[request.param]
    monkeypatch.setattr(
        "bigreg.moments.by_key._belong_in_a_stack", lambda rows: 1e3 * rows.response.sum() % 1 < share
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ 1", {}),
        ("y ~ 0 + x + offset(z)", {"weights": "w"}),
        ("y ~ x + a", {"subset": "z > -1"}),
        ("y ~ a * x + b + flag + log(z + 2)", {"weights": "w"}),
        ("y ~ a * b + x:flag", {"contrasts": {"a": "sum", "b": "helmert"}}),
        ("y ~ 0 + b + a:x + I(2 * z) + z", {}),
    ],
)
def test_each_group_is_its_own_fit(route, formula, options):
    frame = make_rows()
    check_each(bigreg.lm_by(formula, pieces(frame), "key", **options), frame, formula, **options)


def test_one_pass_and_the_same_bits_on_any_scheduler_and_from_the_cache(either_route, tmp_path, passes):
    for number, piece in enumerate(make_rows().iter_slices(250)):
        piece.write_parquet(tmp_path / f"{number}.parquet")
    data, cache = tmp_path / "*.parquet", tmp_path / "cache"
    first = bigreg.lm_by("y ~ x + a", data, "key", scheduler="sync", cache=cache)
    first.tidy(), first.glance(), first[0].summary()
    assert passes() == 1
    cached = bigreg.lm_by("y ~ x + a", data, "key", cache=cache, memory="3GB")
    assert cached.run["partitions_reused"] == 4
    for other in (cached, bigreg.lm_by("y ~ x + a", data, "key", scheduler="processes")):
        assert other.tidy().equals(first.tidy())


def test_groups_of_very_different_sizes_and_many_columns(route):
    rng = np.random.default_rng(1)
    key = rng.permutation(np.repeat(np.arange(5), [30_000, 5000, 300, 40, 25]))
    frame = pl.DataFrame(rng.normal(size=(len(key), 15))).rename({"column_0": "y"}).with_columns(key=key)
    for formula in ("y ~ column_1", "y ~ . - key"):
        check_each(bigreg.lm_by(formula.replace(" - key", ""), frame, "key"), frame, formula)


def test_levels_nested_in_groups_leave_the_stack(route):
    frame = make_rows(3000, 30).sort("key").with_columns(c=pl.format("{}{}", "key", "b"))
    fits = bigreg.lm_by("y ~ flag + x * c", pieces(frame), "key")
    assert fits.estimate.summaries.partials
    check_each(fits, frame, "y ~ flag + x * c")


@pytest.mark.parametrize("formula", ["y ~ far + near + x", "y ~ a + far + near + x + I(level^2) + constant"])
def test_far_origins_and_collinear_columns(route, formula):
    frame = make_rows(4000).with_columns(
        far=1e9 * (1 + pl.col("key")) + pl.col("w"),
        near=pl.col("x") + 1e-5 * pl.col("z"),
        level=pl.col("a").replace_strict({"p": 0.1, "q": 0.7, "r": 1e3 / 3, "s": 0.3}),
        constant=0.1 * pl.col("key"),
    )
    check_each(bigreg.lm_by(formula, pieces(frame, 1000), "key"), frame, formula, 1e-7)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_extreme_units(route, unit):
    frame = make_rows()
    plain = bigreg.lm_by("y ~ x + z", pieces(frame), "key").tidy()
    scaled = bigreg.lm_by("y ~ x + z", pieces(frame.with_columns(pl.col("x") * unit)), "key").tidy()
    np.testing.assert_allclose(scaled["statistic"], plain["statistic"], rtol=1e-10)


def test_a_far_row_of_slight_weight_costs_no_digits(route):
    frame = make_rows().with_columns(pl.col("w") + 1)
    far = frame.unique("key").with_columns(x=1e12, w=1e-30)
    frame = pl.concat([far, frame, far])
    check_each(bigreg.lm_by("y ~ x", frame, "key", weights="w"), frame, "y ~ x", weights="w")


def test_degenerate_groups_get_nulls_and_stop_no_other(route):
    good = make_rows(200, 1).select("y", "x", "b", key=pl.lit("good"))
    odd = pl.DataFrame(
        {
            "y": [1.0, 2, 4, None, 1, 3, 1, 2, 3, 5],
            "x": [1.0, 2, 3, 1, 1, 2, 7, 7, 7, 7],
            "b": list("uuuuuvuvuv"),
            "key": ["one level"] * 3 + ["empty"] + ["two rows"] * 2 + ["flat"] * 4,
        }
    )
    fits = bigreg.lm_by("y ~ x + b", [odd, good], "key")
    assert list(fits) == ["flat", "good", "two rows"]
    assert list(fits.failed) == ["empty", "one level"]
    tidy, glance = fits.tidy(), fits.glance()
    assert tidy.filter(key="one level")["estimate"].to_list() == [None] * 3
    assert tidy.filter(key="flat")["estimate"].to_list() == pytest.approx([2, None, 1.5])
    assert tidy.filter(key="two rows")["estimate"].to_list() == pytest.approx([-1, 2, None])
    assert tidy.filter(key="two rows")["std_error"].null_count() == 3
    close(tidy.filter(key="good").drop("key"), bigreg.lm("y ~ x + b", good).tidy())
    assert glance.select("nobs", "n_missing").rows() == [(0, 1), (4, 0), (200, 0), (3, 0), (2, 0)]
    assert "No model for 'one level'. The factor b has only the level 'u'" in str(fits)
    assert "empty" not in fits
    assert fits.get("empty") is None
    with pytest.raises(bigreg.ModelError, match="has only the level"):
        fits["one level"]
    with pytest.raises(KeyError, match="did you mean 'good'"):
        fits["god"]


PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series(["", 'a "b" \\ `c`\n', "é"]),
        pl.Series([-3, 100000, 2**62 + 1, 2**62 + 2]),
        pl.Series([-0.5, 1e-20, 0.1, 2.0, 1e22, np.inf]).sort(),
        pl.Series([0.1, 0.2], dtype=pl.Float32),
        pl.Series([False, True]),
        pl.Series(["low", "high"], dtype=pl.Enum(["low", "unused", "high"])),
        pl.Series([date(1969, 12, 31), date(2026, 1, 1)]),
        pl.Series([datetime(2026, 1, 1, 0, 0, 0, 1000), datetime(2026, 1, 1, 0, 0, 0, 2000)]),
        pl.Series([datetime(2026, 1, 1, tzinfo=PARIS), datetime(2026, 7, 1, tzinfo=PARIS)]),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_every_kind_of_key_is_sorted_saved_and_reread(keys, tmp_path):
    frame = make_rows(300, len(keys) + 1)
    numbers = frame["key"]
    frame = frame.with_columns(keys.clone().extend_constant(None, 1).gather(numbers).alias("the key"))
    frame.write_parquet(tmp_path / "rows.parquet")
    bigreg.lm_by("y ~ z", tmp_path / "rows.parquet", "the key", subset="x < 1 | flag").save(tmp_path / "m")
    fits = bigreg.load(tmp_path / "m")
    assert list(fits) == ([0.1, 0.2] if keys.dtype == pl.Float32 else keys.to_list())
    assert fits.glance()["the key"].to_list() == list(fits)
    assert fits.n_missing_key == (numbers == len(keys)).sum()
    wanted = ((frame["x"] < 1) | frame["flag"]) & frame["z"].is_not_null()
    for number, fit in enumerate(fits.values()):
        assert fit.predict()["fitted"].is_not_null().equals(wanted & (numbers == number))


def test_several_columns_make_tuples_and_stay_out_of_the_dot():
    frame = make_rows().select("y", "x", "a", "flag")
    fits = bigreg.lm_by("y ~ .", pieces(frame), ["a", "flag"])
    assert list(fits) == [(a, flag) for a in "pqrs" for flag in (False, True)]
    close(fits["q", True].tidy(), bigreg.lm("y ~ x", frame.filter(a="q", flag=True)).tidy())
    assert fits.tidy().columns[:3] == ["a", "flag", "term"]
    assert fits.run["rows_dropped"] == fits.n_missing_key == frame["a"].null_count()
    assert f"({fits.n_missing_key} rows have no a or no flag" in str(fits)


def test_a_groups_model_can_be_updated_on_its_own_rows():
    frame = make_rows()
    updated = bigreg.lm_by("y ~ x", frame, "key")[2].update(". ~ . + b")
    close(updated.tidy(), bigreg.lm("y ~ x + b", frame.filter(key=2)).tidy())


def test_a_key_named_like_a_result_is_kept():
    fits = bigreg.lm_by("y ~ x", make_rows().rename({"b": "term"}), "term")
    assert fits.tidy().select("term_key", "term").row(1) == ("u", "x")


def test_transforms_learn_from_all_rows_and_a_subset_removes_groups(route):
    frame = make_rows()
    fits = bigreg.lm_by("y ~ poly(x, 2)", frame, "key", subset="key < 2")
    assert fits.glance()["key"].to_list() == [0, 1]
    close(fits[1].tidy(), bigreg.lm("y ~ poly(x, 2)", frame, subset="key == 1").tidy())
    close(fits[1].tidy(), bigreg.lm("y ~ poly(x, 2)", frame.filter(key=1), basis=fits).tidy())


def test_predictions_come_from_each_rows_own_group():
    frame = make_rows()
    fits = bigreg.lm_by("y ~ x + b + offset(w)", frame, "key")
    new = make_rows(60, 7, seed=5).drop("y").with_columns(pl.when(pl.col("key") != 2).then("key"))
    with pytest.raises(bigreg.DataError, match="group 6"):
        fits.predict(new)
    found = fits.predict(new, "prediction", unseen="null", keep="key")
    assert found["fitted"].is_null().equals(new["key"].fill_null(6) == 6)
    for key in (0, 5):
        close(found.filter(key=key).drop("key"), fits[key].predict(new.filter(key=key), "prediction"))


@pytest.mark.parametrize("interval", [None, "confidence", "prediction"])
@pytest.mark.parametrize(
    "formula", ["y ~ 1", "y ~ 0 + I(0 * x)", "y ~ a * x + flag + I(x * (key > 2)) + offset(z)"]
)
def test_predictions_are_those_of_each_groups_model(route, formula, interval):
    frame = make_rows()
    fits = bigreg.lm_by(formula, pieces(frame), "key", weights="w")
    new = make_rows(300, seed=5).with_columns(a=pl.col("a").shuffle(1))
    found = fits.predict(new, interval, 0.9, unseen="null", keep="key")
    for key, fit in fits.items():
        close(
            found.filter(key=key).drop("key"), fit.predict(new.filter(key=key), interval, 0.9, unseen="null")
        )


def test_the_rows_of_the_fit_are_predicted_unless_they_have_changed(route, tmp_path):
    frame = make_rows().with_columns(b=pl.when(key=3).then(pl.lit("u")).otherwise("b"))  # It gets no model.
    frame.write_parquet(tmp_path / "rows.parquet")
    fits = bigreg.lm_by("y ~ x + b", tmp_path / "rows.parquet", "key", weights="w", subset="z > -1")
    found = fits.predict(interval="prediction", keep="key")
    assert found.filter(key=3)["fitted"].is_null().all()
    for key, fit in fits.items():
        close(found.filter(key=key), fit.predict(interval="prediction", keep="key").filter(key=key))
    frame.with_columns(pl.col("y") + 0.01).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(bigreg.DataError, match="not those of the fit"):
        fits.predict()


def test_groups_that_format_1_held_partly_in_a_stack_are_whole():
    fixtures = Path(__file__).parents[1] / "fixtures"
    rows = pl.read_csv(fixtures / "linear.csv", null_values="NA")
    saved, fresh = (
        bigreg.load(fixtures / "format-1/groups/mixed.bigreg"),
        bigreg.lm_by("y ~ x + h", rows, "g"),
    )
    close(saved.tidy(), fresh.tidy())
    close(saved.glance(), fresh.glance())
    close(saved.predict(rows), fresh.predict(rows))


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_product_that_overflows_is_refused(route):
    with pytest.raises(bigreg.DataError, match="too large for a number"):
        bigreg.lm_by("y ~ x:z", make_rows().with_columns(pl.col("x", "z") * 1e200), "key")


def test_too_many_groups_are_refused():
    frame = make_rows(20_000).with_row_index("id")
    with pytest.raises(bigreg.ModelError, match=r"20,000 or more groups of id.*raise memory="):
        bigreg.lm_by("y ~ x", frame, "id", memory="20MB")


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ([], "by must name"),
        (None, "by must name"),
        (["b", "b"], "by must name"),
        ("kye", "did you mean 'key'"),
        ("none", "No row"),
    ],
)
def test_wrong_keys_are_refused(by, message):
    with pytest.raises(bigreg.BigregError, match=message):
        bigreg.lm_by("y ~ x", make_rows().with_columns(none=None), by)


@pytest.mark.parametrize("formula", ["y ~ x | b", "y ~ 1 | x ~ z", "y ~ 1 | b | x ~ z"])
def test_each_group_absorbs_effects_and_takes_instruments(formula, tmp_path):
    rows = make_rows()
    bigreg.lm_by(formula, iter([rows]), "key").save(tmp_path / "fits.bigreg")
    fits = bigreg.load(tmp_path / "fits.bigreg")
    assert len(fits) > 1 and "r_squared" in str(fits)
    for key, fit in fits.items():
        alone = bigreg.lm(formula, rows.filter(key=key))
        assert_frame_equal(fit.tidy(), alone.tidy())
        assert_frame_equal(fit.tidy(vcov="HC1", data=rows), alone.tidy(vcov="HC1"))


def test_update_adds_effects_to_each_group():
    fits = bigreg.lm_by("y ~ x", rows := make_rows(), "key").update(". ~ . | b")
    close(fits.tidy(), bigreg.lm_by("y ~ x | b", rows, "key").tidy())


def test_data_without_usable_rows_is_refused():
    for data in (make_rows().head(0), make_rows().with_columns(a=pl.lit(None, pl.String))):
        with pytest.raises(bigreg.DataError, match="no usable rows"):
            bigreg.lm_by("y ~ a", data, "key")


def coded_rows():
    x, y = np.random.default_rng(3).normal(size=(2, 60))
    return pl.DataFrame({"x": x, "y": y, "k": ["01", "02", "A"] * 20})


def test_a_groups_model_keeps_its_group_when_its_subset_changes():
    rows = coded_rows()
    model = bigreg.lm_by("y ~ x", rows, by="k", subset="x < 1")["01"]
    for subset in ("x > 0", "x > -1 | y > 0"):
        model = model.update(subset=subset)
        assert model.coef() == pytest.approx(bigreg.lm("y ~ x", rows.filter(k="01"), subset=subset).coef())


def test_text_keys_stay_text_in_a_new_file(tmp_path):
    models = bigreg.lm_by("y ~ x", coded_rows(), by="k")
    (tmp_path / "new.csv").write_text("x,k\n0,01\n0,02\n")
    expected = [models[key].coef()["(Intercept)"] for key in ("01", "02")]
    assert models.predict(tmp_path / "new.csv")["fitted"].to_list() == pytest.approx(expected)
