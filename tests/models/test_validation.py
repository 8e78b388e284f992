"""`accuracy` and `calibration` agree with the same measures computed in memory."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from row_data import cut
from scipy import special, stats

import bigreg
from bigreg.prediction.digest import Digest, auc


def simulated(n, seed):
    rng = np.random.default_rng(seed)
    x, g, exposure = rng.normal(size=n), rng.integers(0, 3, n), rng.uniform(0.1, 2, n)
    chance = special.expit(x + g / 2 - 1)
    return pl.DataFrame(
        {
            "x": x,
            "g": np.array(["a", "b", "c"])[g],
            "w": rng.integers(0, 4, n),
            "exposure": exposure,
            "yes": rng.binomial(1, chance),
            "won": rng.binomial(5, chance),
            "count": rng.poisson(exposure * np.exp(x / 2)),
            "size": rng.gamma(2, 1e9 * np.exp(x / 2)),
        }
    )


TRAIN, TEST = simulated(2000, 1), simulated(1500, 2)
LOGISTIC = bigreg.glm("yes ~ x + g", TRAIN, family="binomial")


def exact_auc(y, scores):
    ranks, events = stats.rankdata(scores), y.sum()
    return (ranks[y == 1].mean() - (events + 1) / 2) / (len(y) - events)


def test_a_classifier_has_measures_for_two_outcomes():
    y, p = TEST["yes"].to_numpy(), LOGISTIC.predict(TEST)["fitted"].to_numpy()
    (row,) = LOGISTIC.accuracy(cut(TEST, 400)).to_dicts()
    loss, null = (-np.log(np.where(y, chance, 1 - chance)).mean() for chance in (p, y.mean()))
    wanted = {"log_loss": loss, "mean_deviance": 2 * loss, "deviance_explained": 1 - loss / null}
    wanted |= {"brier": np.square(y - p).mean(), "auc": exact_auc(y, p)}
    assert {name: row[name] for name in wanted} == pytest.approx(wanted, rel=1e-10) and "mape" not in row


@pytest.mark.parametrize("kind", ["plain", "rare", "crowded", "tied", "sorted"])
def test_the_auc_of_many_batches_is_within_its_bound(kind):
    rng = np.random.default_rng(3)
    x = np.sort(rng.normal(size=400_000)) if kind == "sorted" else rng.normal(size=400_000)
    y = rng.random(len(x)) < special.expit(x - 9 * (kind == "rare"))
    if kind == "crowded":
        x = np.where(rng.random(len(x)) < 0.8, 0.3 + 1e-11 * x, x)
    elif kind == "tied":
        x = np.where(abs(x) < 1, x.round(), x)
    parts = list(zip(np.array_split(x, 200), np.array_split(y, 200), strict=True))
    digests = [[Digest.of(own[events == side], None) for own, events in parts] for side in (True, False)]
    assert auc(*(sum(own[1:], own[0]) for own in digests)) == pytest.approx(exact_auc(y, x), abs=2e-5)


def without_counts(table):
    return [{name: v for name, v in row.items() if not name.startswith("n")} for row in table.to_dicts()]


@pytest.mark.parametrize(
    ("formula", "family"),
    [("yes ~ x", "binomial"), ("count ~ x + offset(log(exposure))", "poisson"), ("size ~ x", "gaussian")],
)
def test_weights_repeat_rows_and_groups_are_subsets(formula, family):
    fit = bigreg.glm(formula, TRAIN, family=family)
    repeated = TEST[np.repeat(np.arange(len(TEST)), TEST["w"])]
    for row in without_counts(fit.accuracy(cut(TEST, 400), weights="w", by="g")):
        (wanted,) = without_counts(fit.accuracy(repeated, subset=f'g == "{row.pop("g")}"'))
        assert row == pytest.approx(wanted, rel=1e-9)


def test_counts_of_successes_are_their_trials():
    fit = bigreg.glm("cbind(won, 5 - won) ~ x", TRAIN, family="binomial")
    p = np.repeat(fit.predict(TEST)["fitted"].to_numpy(), 5)
    y = (np.arange(5) < TEST["won"].to_numpy()[:, None]).ravel()
    (row,) = fit.accuracy(TEST).to_dicts()
    wanted = [exact_auc(y, p), np.square(y - p).mean(), -np.log(np.where(y, p, 1 - p)).mean()]
    assert [row["auc"], row["brier"], row["log_loss"]] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("response", "family", "link"),
    [("count", "poisson", "log"), ("size", "gamma", "log"), ("yes", "binomial", "cloglog")],
)
@pytest.mark.parametrize("offset", ["", " + offset(log(exposure))"])
def test_the_deviance_explained_of_the_fit_is_that_of_glance(response, family, link, offset):
    fit = bigreg.glm(f"{response} ~ x{offset}", cut(TRAIN.sort(response), 300), family=family, link=link)
    facts = fit.glance()
    assert fit.accuracy()["deviance_explained"] == pytest.approx(
        1 - facts["deviance"] / facts["null_deviance"]
    )
    assert fit.accuracy()["mean_deviance"] == pytest.approx(facts["deviance"] / len(TRAIN))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: bigreg.lm_by("count ~ x", TRAIN, by="g"),
        lambda: bigreg.lm("count ~ x | g", TRAIN),
        lambda: bigreg.lm("count ~ 1 | x ~ won", TRAIN),
        lambda: bigreg.rlm("count ~ x", TRAIN),
        lambda: bigreg.lm("count ~ x + g", TRAIN).lasso(0.1),
    ],
)
def test_every_kind_of_model_is_measured_by_its_predictions(fit):
    model = fit()
    for data, rows in ((TEST, TEST), (None, TRAIN)):
        errors = rows["count"] - model.predict(rows)["fitted"]
        assert model.accuracy(data)["mae"] == pytest.approx([errors.abs().mean()])
        (row,) = model.calibration(data, 1).to_dicts()
        assert row["observed"] - row["predicted"] == pytest.approx(errors.mean())


def test_several_responses_have_a_row_each():
    table = bigreg.lm("cbind(count, won) ~ x", TRAIN).accuracy(TEST)
    assert table["response"] == ["count", "won"]
    assert table["rmse"][1:] == pytest.approx(bigreg.lm("won ~ x", TRAIN).accuracy(TEST)["rmse"])


def test_an_event_in_a_level_that_was_set_aside_has_a_finite_loss():
    fit = bigreg.glm("yes ~ x + g", TRAIN.filter((pl.col("g") != "c") | (pl.col("yes") == 0)), "binomial")
    table, events = fit.accuracy(TEST), TEST.filter(g="c")["yes"].sum()
    rest = fit.accuracy(TEST, subset='g != "c"')
    assert table["log_loss"][0] * len(TEST) == pytest.approx(
        rest["log_loss"][0] * rest["nobs"][0] - events * np.log(np.finfo(float).eps)
    )
    assert f"{events} row(s) have an outcome that the model rules out" in str(table)
    assert fit.calibration(TEST, subset='g == "c"')["predicted"] == [0]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("yes ~ x + g", {"family": "binomial"}),
        ("count ~ x + offset(log(exposure))", {"family": "tweedie", "power": 1.5}),
    ],
)
def test_the_cache_gives_the_same_answers(formula, family, tmp_path):
    for number, rows in enumerate((TRAIN, TEST)):
        rows.write_parquet(tmp_path / f"{number}.parquet")
    fit = bigreg.glm(formula, tmp_path / "*.parquet", **family)
    for method in (partial(fit.accuracy, by="g"), fit.calibration, fit.diagnose):
        assert [method(cache=tmp_path / "cache").columns for _ in range(2)] == [method().columns] * 2


def test_one_class_is_refused_but_for_a_group():
    with pytest.raises(bigreg.DataError, match="only one outcome"):
        LOGISTIC.accuracy(TEST, subset="yes == 0")
    assert LOGISTIC.accuracy(TEST, by="yes")["auc"] == [None, None]


def test_the_subset_comes_before_unseen_levels_and_rows_without_a_key_are_a_group():
    new = TEST.with_columns(pl.col("g").replace("c", "new"), key=pl.when(pl.col("x") > 0).then(1))
    table = LOGISTIC.accuracy(new, subset='g != "new"', by="key")
    assert table["key"] == [1, None] and sum(table["nobs"]) == (TEST["g"] != "c").sum()
    assert sum(table["nobs"] + table["n_left_out"]) == len(TEST)


def test_calibration_has_bins_of_equal_weight_also_from_a_stream(tmp_path):
    rows = TEST.select("yes", LOGISTIC.predict(TEST)["fitted"]).sort("fitted")
    wanted = rows.group_by(pl.int_range(pl.len()) // 150, maintain_order=True).mean()
    table = LOGISTIC.calibration(iter(TEST.iter_slices(400)))
    assert table["nobs"] == [150] * 10
    assert table["predicted"] == pytest.approx(wanted["fitted"])
    assert table["actual_over_expected"] == pytest.approx(wanted["yes"] / wanted["fitted"])
    assert table["lift"] == pytest.approx(wanted["yes"] / TEST["yes"].mean())
    chance = wanted["fitted"].to_numpy()
    assert table["std_error"] == pytest.approx(np.sqrt(chance * (1 - chance) / 150), rel=0.05)
    assert LOGISTIC.calibration(TEST, 4, weights="w")["weight"] == pytest.approx(
        [TEST["w"].sum() / 4] * 4, abs=3
    )
    assert table.plot(tmp_path / "bins.png").axes[0].get_xlabel() == "Predicted"


def test_calibration_with_exposure_is_of_rates():
    fit = bigreg.glm("count ~ g + offset(log(exposure))", TRAIN, family="poisson")
    idle = TEST[:5].with_columns(exposure=0.0, count=pl.lit(0, TEST["count"].dtype))
    totals = TEST.group_by("g").agg(pl.col("count", "exposure").sum()).sort("g")
    table = fit.calibration(pl.concat([TEST, idle]), by="g")
    assert table["weight"] == pytest.approx(totals["exposure"].to_list())
    assert table["observed"] == pytest.approx((totals["count"] / totals["exposure"]).to_list())
    # The bins tell risks apart, and not long policies from short ones.
    assert fit.calibration(pl.concat([TEST, idle]))["predicted"] == pytest.approx(sorted(table["predicted"]))


def test_calibration_by_group_and_of_few_distinct_predictions():
    fit = bigreg.glm("count ~ g", TRAIN, family="poisson")
    table = fit.calibration(by="g")
    assert table["g"] == ["a", "b", "c"] and table["actual_over_expected"] == pytest.approx([1, 1, 1])
    assert [text.get_text() for text in table.plot().axes[0].get_xticklabels()] == ["a", "b", "c"]
    assert fit.calibration()["predicted"] == pytest.approx(sorted(table["predicted"]))


def test_an_event_without_exposure_weighs_on_the_null_model_too():
    rows = pl.DataFrame({"x": [0, 0, 1, 1], "t": [1.0, 2, 1, 2], "y": [1, 1, 3, 7]})
    fit = bigreg.glm("y ~ x + offset(log(t))", rows, "poisson")
    found = fit.accuracy(rows.vstack(rows.head(1).with_columns(t=0.0)))
    plain = fit.glance().row(0, named=True)
    gain, deviance = plain["null_deviance"] - plain["deviance"], 5 * found["mean_deviance"][0]
    assert found["deviance_explained"][0] == pytest.approx(gain / (deviance + gain))


def test_groups_with_absorbed_effects_have_an_accuracy():
    rows = pl.DataFrame(dict(zip("xy", np.random.default_rng(0).normal(size=(2, 60)), strict=True)))
    fits = bigreg.lm_by("y ~ x | f", rows.with_columns(f=np.arange(60) % 3, g=np.arange(60) % 2), "g")
    assert 60 * fits.accuracy()["rmse"][0] ** 2 == pytest.approx(fits.glance()["deviance"].sum())
