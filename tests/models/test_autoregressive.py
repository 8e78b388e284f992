"""AR(1) errors against Prais-Winsten in R; see scripts/fixtures/autoregressive.R."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import bigreg

FIXTURES = Path(__file__).parents[1] / "fixtures"
FITS = json.loads((FIXTURES / "autoregressive.json").read_text())["fits"]
CSV = str(FIXTURES / "autoregressive.csv")
ROWS = pl.read_csv(CSV, null_values="NA")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Among them a file of one row, and one whose rows are all incomplete."""
    folder, cuts = tmp_path_factory.mktemp("series"), [0, 1, 3, 40, 50, 51, 110, 150]
    for number in range(len(cuts) - 1):
        ROWS[cuts[number] : cuts[number + 1]].write_parquet(folder / f"{number}.parquet")
    return str(folder)


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("case", FITS, ids=lambda case: case["formula"])
def test_like_r(case, cut, files):
    fit = bigreg.lm(case["formula"], files if cut else CSV, ar1=True)
    table, glance = fit.tidy(), fit.glance().row(0, named=True)
    assert table["term"].to_list() == case["term"]
    for name in ("estimate", "std_error"):
        np.testing.assert_allclose(table[name], np.array(case[name], float), rtol=1e-9)
    assert {name: glance[name] for name in case["glance"]} == pytest.approx(case["glance"], rel=1e-9)
    assert fit.predict().height == ROWS.height


def test_a_long_series_near_a_unit_root(passes):
    rng, n = np.random.default_rng(1), 400_000
    x, t = lfilter([1], [1, -0.99], rng.normal(size=n)), np.arange(n)
    y = 5 + 2 * x + 1e-4 * t + lfilter([1], [1, -0.999], rng.normal(size=n))
    fit = bigreg.lm("y ~ x + t", pl.DataFrame({"y": y, "x": x, "t": t}), ar1=True)
    assert passes() == 1
    xy = np.column_stack([np.ones(n), x, t, y])
    rows = np.vstack([np.sqrt(1 - fit.rho**2) * xy[0], xy[1:] - fit.rho * xy[:-1]])
    r = np.linalg.qr(rows, mode="r")
    expected = np.linalg.solve(r[:3, :3], r[:3, 3])
    np.testing.assert_allclose(list(fit.coef().values()), expected, rtol=1e-9)
    e = y - xy[:, :3] @ expected
    assert fit.rho == pytest.approx(e[1:] @ e[:-1] / (e[:-1] @ e[:-1]), abs=1e-12)


def test_a_new_response_has_the_whole_variance():
    fit = bigreg.lm("y ~ x", CSV, ar1=True)
    new = pl.DataFrame({"x": [1.0]})
    mean, single = (fit.predict(new, kind).row(0) for kind in ("confidence", "prediction"))
    assert mean[0] == pytest.approx(sum(fit.coef().values()))
    ratio = ((single[2] - single[0]) / (mean[2] - mean[0])) ** 2
    noise = fit.glance()["sigma"][0] ** 2 / (1 - fit.rho**2)
    assert ratio == pytest.approx(1 + noise / np.asarray(fit.vcov()).sum())


def test_saving_schedulers_and_the_cache(files, tmp_path):
    runs = [{"scheduler": "sync"}, {"cache": tmp_path / "cache"}, {"cache": tmp_path / "cache"}]
    first, *others = (bigreg.lm("y ~ x * g + flag", files, ar1=True, **run) for run in runs)
    assert others[-1].run["partitions_read"] == 0
    first.save(tmp_path / "model.bigreg")
    for fit in (*others, bigreg.load(tmp_path / "model.bigreg")):
        assert fit.tidy().equals(first.tidy())
        assert str(fit.summary()) == str(first.summary())
    assert "rho = 0." in str(first.summary(residuals=True))


def test_tests_and_updates_keep_the_correlation():
    fit = bigreg.lm("y ~ x", CSV, ar1=True).update(". ~ . + z")
    table = bigreg.lm("y ~ x + z", CSV, ar1=True).tidy()
    assert fit.tidy().equals(table)
    for p_value in (fit.wald("z")["p_value"][0], fit.anova()["p_value"][1], fit.anova(2)["p_value"][1]):
        assert p_value == pytest.approx(table["p_value"][2], rel=1e-9)
    compared = bigreg.anova(fit.update(". ~ . - z"), fit)
    assert compared["p_value"][1] == pytest.approx(table["p_value"][2], rel=1e-9)
