"""Robust covariances equal sandwich's, however the rows are cut."""

import numpy as np
import polars as pl
import pytest
from row_data import ANSWERS, ROWS, close, cut, fitted, simulated

import bigreg
from bigreg.covariance import cluster_sums
from bigreg.engine import ScratchFile

ASKED = {
    **{f"HC{number}": {"vcov": f"HC{number}"} for number in range(4)},
    "firm": {"cluster_by": "firm"},
    "firm_hc0": {"cluster_by": "firm", "vcov": "HC0"},
    "firm_year": {"cluster_by": ["firm", "year"]},
    "lags_1": {"vcov": "HAC", "lags": 1},
    "lags_7": {"vcov": "HAC", "lags": 7},
}


def errors(model, **options):
    return model.tidy(**options).drop_nulls("estimate")["std_error"].to_numpy()


@pytest.mark.parametrize("rows", [1000, 26])
@pytest.mark.parametrize("name", ANSWERS)
def test_standard_errors_equal_those_of_r(name, rows):
    model = fitted(name, rows)
    for key, options in ASKED.items():
        close(errors(model, **options), ANSWERS[name]["errors"][key])
    close(model.with_vcov("HC3").glance()["statistic"], [ANSWERS[name]["wald"]])


@pytest.mark.parametrize("options", ASKED.values(), ids=ASKED)
def test_a_zero_weight_is_an_omission(options):
    data = ROWS.with_columns(w=pl.col("w") * (pl.col("many") != "m03") * (pl.col("firm") != "firm 7"))
    weighted, omitted = (
        bigreg.lm("y ~ x + many", d, weights="w") for d in (data, data.filter(pl.col("w") > 0))
    )
    close(errors(weighted, **options), errors(omitted, **options))


@pytest.mark.parametrize("options", ASKED.values(), ids=ASKED)
@pytest.mark.parametrize("others", ["z", "many"])
def test_the_origin_costs_no_more_digits_than_it_takes(options, others):
    data = ROWS.with_columns(x=(pl.col("x") * 1000).round())
    near, far = (bigreg.lm(f"y ~ x + {others}", data.with_columns(pl.col("x") + by)) for by in (0, 1e10))
    close(errors(far, **options)[1:], errors(near, **options)[1:], 1e-7)


@pytest.mark.parametrize("terms", ["x + g", "x + g + factor(shop)", "x * g + poly(z, 4) * factor(shop)"])
def test_long_series_and_wide_models_follow_the_definitions(terms):
    """Several runs in a batch, with cells that are spelled out or paired, and a whitener in panels."""
    data = simulated(40_000 if terms == "x + g" else 5000).with_columns(shop=(pl.col("y") * 1e6).floor() % 30)
    model = bigreg.lm(f"y ~ {terms}", data, weights="1 + z")
    root = np.sqrt(1 + data["z"].to_numpy())[:, None]
    rows, x = model.augment(), model.model_matrix().to_numpy() * root
    influence = np.linalg.pinv(x).T
    close(rows["hat"], (influence * x).sum(axis=1))
    influence *= root * rows["resid"].to_numpy()[:, None]
    for lags in (0, 5, 22):
        lagged = sum(
            (1 - lag / (lags + 1)) * (influence[lag:] * influence[:-lag]).sum(0) for lag in range(1, lags + 1)
        )
        close(errors(model, lags=lags), np.sqrt(np.square(influence).sum(axis=0) + 2 * lagged))


def test_a_cluster_is_its_value_whatever_the_type():
    year, model = pl.col("year"), fitted("numbers")
    wanted = errors(model, cluster_by="year")
    text = year.cast(pl.String)
    for column in (
        year / 8,
        year + 2**60,
        text,
        text.cast(pl.Categorical),
        year.cast(pl.Date),
        -year.cast(pl.Int16),
    ):
        close(errors(model, cluster_by="c", data=ROWS.with_columns(c=column)), wanted)
    mixed = [ROWS[:100], ROWS[100:].with_columns(year.cast(pl.Float64))]
    close(errors(model, cluster_by="year", data=mixed), wanted)


def test_clusters_of_one_row_give_hc1():
    data = simulated(300_000).with_row_index("id").with_columns(name=pl.format("customer {}", "id"))
    model = bigreg.lm("y ~ x + g", cut(data, 40_000))
    for column in ("id", "name"):
        close(errors(model, cluster_by=column), errors(model, vcov="HC1"))
    assert "clustered by name (300,000)" in str(model.summary(cluster_by="name"))


@pytest.mark.parametrize("name", ["numbers", "levels", "slopes"])
def test_sums_that_outgrow_their_memory_go_to_disk_with_the_same_bits(name, monkeypatch, passes):
    model, files = fitted(name, 50), []
    monkeypatch.setattr(cluster_sums, "SMALL_BYTES", 700)
    monkeypatch.setattr(cluster_sums, "ScratchFile", lambda folder: files.append(1) or ScratchFile(folder))
    passes()
    free = model.vcov(cluster_by=["firm", "year"])
    assert not files
    tight = model.vcov(cluster_by=["firm", "year"], memory="100MB", scheduler="sync")
    assert files
    assert passes() == 2
    assert np.array_equal(free, tight, equal_nan=True)
    close(errors(model, cluster_by=["firm", "year"], memory="100MB"), ANSWERS[name]["errors"]["firm_year"])


@pytest.mark.parametrize("column", ["firm", "year"])
def test_a_missing_cluster_is_an_error_only_in_a_used_row(column):
    def without(row):
        data = ROWS.with_columns(pl.when(pl.int_range(pl.len()) != row).then(column).alias(column))
        return errors(bigreg.lm("y ~ x + z", data), cluster_by=column)

    close(without(4), errors(fitted("numbers"), cluster_by=column))
    with pytest.raises(bigreg.DataError, match=f"cluster column '{column}' is missing"):
        without(5)


def test_clustered_tests_have_the_fewer_clusters_less_one_as_degrees_of_freedom():
    table = fitted("numbers").tidy(cluster_by=["firm", "year"])
    close((table["conf_high"] - table["estimate"]) / table["std_error"], [2.306004135] * 3)  # qt(0.975, 8)


def test_a_stored_covariance_is_saved_and_needs_no_pass(tmp_path, passes):
    plain = fitted("slopes")
    plain.with_vcov(cluster_by="firm").save(tmp_path / "m.bigreg")
    wanted = plain.confint(cluster_by="firm")
    passes()
    model = bigreg.load(tmp_path / "m.bigreg")
    close(errors(model), ANSWERS["slopes"]["errors"]["firm"])
    close(np.sqrt(np.asarray(model.vcov()).diagonal()), errors(model))
    assert model.confint().columns == wanted.columns
    assert f"on 6 and {ROWS.drop_nulls()['firm'].n_unique() - 1} DF" in str(model.summary())
    assert str(model.with_vcov("classical").summary()) == str(plain.summary())
    assert passes() == 0


def test_derived_models_keep_the_kind_of_errors():
    plain = fitted("slopes")
    model = plain.with_vcov("HC3")
    close(errors(model.submodel("y ~ x + z")), errors(plain.submodel("y ~ x + z").with_vcov("HC3")))
    close(errors(model.extend(ROWS)), errors(plain.extend(ROWS).with_vcov("HC3")))


def test_the_overall_test_is_null_with_fewer_clusters_than_coefficients():
    assert fitted("levels").with_vcov(cluster_by="year").glance()["statistic"].to_list() == [None]


def test_a_row_of_leverage_one_leaves_the_other_errors_alone():
    data = ROWS.with_columns(lone=pl.int_range(pl.len()) == 0)
    found = errors(bigreg.lm("y ~ x + z + lone", data), vcov="HC3")
    close(found[:3], errors(bigreg.lm("y ~ x + z", data[1:]), vcov="HC3"))


def test_the_summary_shares_its_pass(passes):
    model = fitted("numbers")
    passes()
    text = str(model.summary(residuals=True, vcov="HAC"))
    assert passes() == 1
    assert "Residuals:\n" in text and "Newey-West with 4 lags" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcov": "HC9"}, "must be one of"),
        ({"vcov": "HC3", "cluster_by": "firm"}, "Clustered errors are of type"),
        ({"vcov": "HC1", "lags": 2}, "Lags belong"),
        ({"lags": -1}, "whole number"),
        ({"cluster": "firm"}, "use cluster_by="),
        ({"cluster_by": "frim"}, "did you mean 'firm'"),
        ({"cluster_by": "long"}, "too long to tell apart"),
        ({"cluster_by": "one"}, "two or more"),
        ({"vcov": "HC1", "data": ROWS[1:]}, "not those of the fit"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bigreg.BigregError, match=message):
        bigreg.lm("y ~ x", ROWS.with_columns(one=1, long=pl.col("year") + 1e20)).tidy(**options)


def test_a_shrunk_model_says_that_it_has_no_errors():
    with pytest.raises(bigreg.ModelError, match="needs standard errors"):
        fitted("numbers").ridge(0.1).tidy(vcov="HC1")


def test_other_processes_give_the_same_bits(tmp_path):
    for number, part in enumerate(ROWS.iter_slices(80)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    model = bigreg.lm("y ~ x + many", tmp_path)
    here, there = (model.tidy(cluster_by=["firm", "year"], scheduler=s) for s in ("sync", "processes"))
    assert here.equals(there)
