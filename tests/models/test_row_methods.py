"""Residuals, influence and the tests of the residuals equal R's, however the rows are cut."""

import numpy as np
import polars as pl
import pytest
from row_data import ANSWERS, ROWS, close, cut, fitted, simulated

import bigreg
from bigreg.diagnostics.added_columns import curvature
from bigreg.model.fitted import ask


@pytest.fixture(params=[(name, rows) for name in ANSWERS for rows in (1000, 47)], ids=str)
def case(request):
    return fitted(*request.param), ANSWERS[request.param[0]]


def test_rows_equal_those_of_r(case):
    model, answers = case
    rows = model.augment(dfbetas=True)
    assert len(rows) == len(ROWS) and rows["hat"].count() == model.glance()["nobs"][0]
    for name, wanted in answers["rows"].items():
        close(rows[name].gather(np.array(answers["row"]) - 1), wanted)
    top = model.influential(5)
    assert top["row"].to_list() == answers["top"]
    close(top["cooks_d"], rows["cooks_d"].gather(top["row_number"]))


def test_tests_equal_those_of_r(case):
    model, answers = case
    close([*model.breusch_pagan().to_dicts()[0].values()][:3], answers["breusch_pagan"])
    for side in ("greater", "less", "two.sided"):
        test = model.durbin_watson(side)
        close(test["statistic"], [answers["durbin_watson"]["statistic"]])
        close(test["p_value"], [answers["durbin_watson"][side]], 1e-7)
    shape = model.jarque_bera()
    close(shape["skewness"] + shape["excess_kurtosis"], answers["shape"])
    close(model.residual_quantiles([0, 0.1, 0.5, 0.75, 1])["resid"], answers["quantiles"])
    close(model.loocv()["press"], [answers["press"]])
    curves = ask(model, curvature(model.estimate.fit, model.estimate.row_scorer()), {})
    close(curves["statistic"][:2], [answers["curve_fitted"], answers["curve_x"]])
    close(model.diagnose()["p_value"][5], answers["bonferroni"])
    if "boxcox" in answers:
        close(model.boxcox([-1.5, 0, 0.5, 1, 2])["log_lik"], answers["boxcox"])


def test_partitions_of_one_row():
    model, answers = fitted("short", 1), ANSWERS["short"]
    close(model.durbin_watson()["p_value"], [answers["durbin_watson"]["greater"]], 1e-7)
    close(fitted("levels", 1).durbin_watson()["p_value"], [ANSWERS["levels"]["durbin_watson"]["greater"]])


@pytest.fixture
def files(tmp_path):
    """Three files with an outlier in each: in their rows 3, 70,000 and 1."""
    data = simulated(150_000)
    data[[2, 100_000 - 1, 110_000], "y"] = [-300.0, 200.0, 150.0]
    data[[0, 50_000], "x"] = None
    for number, part in enumerate([data[:30_000], data[30_000:110_000], data[110_000:]]):
        part.write_csv(tmp_path / f"{number}.csv")
    return tmp_path


def places(top):
    return [(file[-5:], row, number) for file, row, number in top.select("file", "row", "row_number").rows()]


OUTLIERS = [("0.csv", 3, 2), ("1.csv", 70_000, 99_999), ("2.csv", 1, 110_000)]


def test_influential_rows_are_located_in_one_pass(files, passes):
    model = bigreg.lm("y ~ x + z + g", files)
    passes()
    assert places(model.influential(3, by="student_resid")) == OUTLIERS
    assert passes() == 1


def test_rows_of_a_split_keep_their_places(files):
    found = [
        bigreg.lm("y ~ x + z + g", half).influential(3, "student_resid") for half in bigreg.split(files, 0.5)
    ]
    assert sorted(places(pl.concat(found).filter(pl.col("resid").abs() > 50))) == OUTLIERS


def test_rows_of_merged_splits_keep_their_files_rows_and_can_be_excluded(files):
    halves = bigreg.split([files / "0.csv", files / "1.csv"], 0.5)
    model = bigreg.lm("y ~ x + z + g", halves[0]).extend(halves[1]).extend(files / "2.csv")
    top = model.influential(3, "student_resid")
    assert [place[:2] for place in places(top)] == [place[:2] for place in OUTLIERS]
    assert model.update(exclude=top).glance()["sigma"][0] < 1.01


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_checks_do_not_depend_on_units(unit):
    plain, scaled = (bigreg.lm("y ~ x + g", ROWS.with_columns(pl.col("y", "x") * by)) for by in (1, unit))
    close(scaled.diagnose()["statistic"], plain.diagnose()["statistic"])


def test_augment_streams_with_kept_columns(files, tmp_path_factory):
    model, out = bigreg.lm("y ~ x + g", files), tmp_path_factory.mktemp("out") / "rows.parquet"
    assert model.augment(keep=["z", "y"], out=out) is None
    rows = pl.read_parquet(out)
    assert rows.columns[:3] == ["z", "y", "fitted"] and rows["hat"].null_count() == 2
    close((rows["fitted"] + rows["resid"]).drop_nulls(), rows.drop_nulls()["y"])
    close(rows["hat"].sum(), 4)
    with pytest.raises(bigreg.OptionError, match="out="):
        model.augment(memory="8MB")


def test_rows_that_cannot_be_left_out_have_nulls():
    data = ROWS.with_columns(lone=pl.int_range(pl.len()) == 0, w=1.0 * (pl.int_range(pl.len()) != 1))
    model = bigreg.lm("y ~ x + lone", data, weights="w")
    rows = model.augment()[:3]
    assert rows["hat"].to_list()[:2] == [1, 0] and rows["fitted"].null_count() == 0
    assert rows["cooks_d"].is_null().to_list() == [True, True, False]
    assert model.loocv()["rmse"] == [None]
    assert any("leverage of 1" in finding for finding in model.diagnose().findings)


@pytest.mark.parametrize("column", ["y", "x", "twice", "z"])
def test_a_nan_that_is_not_null_leaves_its_row_out(column):
    def spoiled(value):
        data = ROWS.drop_nulls()
        return data.with_columns(data[column].clone().scatter(7, value))

    model = bigreg.lm("y ~ x + twice + offset(z)", spoiled(np.nan))
    assert model.augment()["fitted"].is_null().arg_true().to_list() == [7]
    assert model.predict(spoiled(np.nan))["fitted"].null_count() == (column != "y")
    with pytest.raises(bigreg.DataError, match="infinite"):
        model.accuracy(spoiled(np.inf))


def test_accuracy_leaves_zeros_out_of_the_percentages():
    model = bigreg.lm("y ~ x", pl.DataFrame({"x": [0, 1, 2], "y": [1.0, 2, 3]}))
    new = pl.DataFrame({"x": [1, 3, 1, None], "y": [4.0, 2, 0, 1]})
    table = model.accuracy(cut(new, 2))
    wanted = {
        "me": -2 / 3,
        "rmse": 2,
        "mae": 2,
        "mpe": -25,
        "mape": 75,
        "r_squared": -0.5,
        "nobs": 3,
        "n_zero": 1,
    }
    assert table.to_dicts() == [pytest.approx(wanted | {"n_left_out": 1})]
    assert "leave out 1 observation" in str(table)
    close(model.ridge(0.0).accuracy(new)["rmse"], [2])
    with pytest.raises(bigreg.DataError, match="No row"):
        model.accuracy(new[3:])


def test_boxcox_finds_the_power_in_one_pass(passes):
    data = simulated(20_000).with_columns(y=(pl.col("y") - 18) ** 2)
    model = bigreg.lm("y ~ x + z + g", data)
    passes()
    curve = model.boxcox()
    assert passes() == 1
    low, high = curve.interval(0.999)
    assert low < 0.5 < high and low < curve.best < high and high - low < 0.2
    with pytest.raises(bigreg.DataError, match="positive"):
        bigreg.lm("x ~ z", data).boxcox()


def test_boxcox_does_not_depend_on_the_order_or_the_spacing_of_the_powers():
    model = bigreg.lm("y ~ x + g", simulated(500).with_columns(y=(pl.col("y") - 30).exp()))
    powers = [3, -0.7, 1e-12, 0.1, 0.1, *np.arange(-2, 2, 0.01)]
    together = model.boxcox(powers)["log_lik"]
    for place in (0, 1, 2, 3, 4, 5, 150, 205, 404):
        close(together[place], model.boxcox([powers[place]])["log_lik"], 1e-11)


def test_diagnose_is_quiet_about_a_good_model_and_about_tiny_effects(passes):
    data = simulated(400_000).with_columns(pl.col("y") + 0.02 * pl.col("x") ** 2)
    model = bigreg.lm("y ~ x + z + g", data)
    passes()
    found = model.diagnose()
    assert passes() == 2
    assert found["p_value"][0] < 1e-10
    assert found.findings == ["No check shows an effect large enough to matter."]


NOISE = pl.col("y") - 30 - 2 * pl.col("x") + pl.col("z")


@pytest.mark.parametrize(
    ("planted", "words"),
    [
        (5 * (pl.col("z") - 0.5) ** 2, "curve against z"),
        (NOISE * 2 * pl.col("z"), "variance is not constant"),
        (NOISE.shift(1, fill_value=0), "Neighbouring residuals"),
        (9 * (pl.int_range(pl.len()) == 1233), "row 1,234"),
        (NOISE.abs() ** 3 / 3, "far from normal"),
        (pl.col("y") ** 6 / 1e7, "Box-Cox prefers"),
    ],
)
def test_diagnose_names_what_was_planted(planted, words):
    found = bigreg.lm("y ~ x + z + g", simulated(5000).with_columns(pl.col("y") + planted)).diagnose()
    assert words in " ".join(found.findings)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0", "y ~ g", "y ~ 0 + g", "x ~ poly(z, 2):g"])
def test_bare_models_can_be_checked(formula):
    model = bigreg.lm(formula, simulated(150))
    assert "Durbin-Watson" in str(model.diagnose())
    for options in ({"vcov": "HC3"}, {"vcov": "HAC"}, {"cluster_by": "z"}):
        assert model.tidy(**options)["std_error"].null_count() == 0
    assert len(model.augment(dfbetas=True)) == 150


def test_a_perfect_fit_is_refused():
    with pytest.raises(bigreg.ModelError, match="perfect"):
        bigreg.lm("twice ~ x", ROWS).diagnose()
