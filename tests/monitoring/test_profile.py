"""What a fit keeps of its columns, against polars on the rows that it used."""

import numpy as np
import polars as pl
import pytest

import bigreg
from bigreg.engine import planning


def sample(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "x": 1e6 + rng.normal(size=n),
            "z": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "k": rng.integers(-3, 4, n),
            "g": rng.choice(["a", "b", "c", "d"], n),
            "flag": rng.random(n) < 0.3,
            "y": rng.poisson(3, n),
        }
    )
    return frame.with_columns(
        pl.when(pl.Series(rng.random(n) > 0.05)).then(name).alias(name) for name in "gk"
    )


def check(model, rows, complete=("z", "g", "k")):
    profile = model.rows.profile
    rows = rows.fill_nan(None)
    used = rows.drop_nulls(list(complete))
    assert profile.rows == len(rows)
    assert len(used) == model.nobs
    found = profile.statistics()
    for place, name in enumerate(profile.names):
        column = used[name].drop_nulls()
        assert profile.missing[place] == rows[name].null_count()
        if name in ("g", "k", "flag"):
            assert profile.levels[place] == dict(column.value_counts().iter_rows())
        if column.dtype.is_numeric():
            expected = [column.mean(), column.std(), column.min(), column.max()]
            assert [own[place] for own in found.values()] == pytest.approx(expected, rel=1e-9)


FORMULA = "y ~ x + z + g + factor(k) + flag"
FITS = {
    "lm": lambda data: bigreg.lm(FORMULA, data),
    "ar1": lambda data: bigreg.lm(FORMULA, data, ar1=True),
    "glm": lambda data: bigreg.glm(FORMULA, data, "poisson"),
    "rlm": lambda data: bigreg.rlm(FORMULA, data),
    "absorbed": lambda data: bigreg.lm("y ~ x + z | g + k", data),
    "by": lambda data: bigreg.lm_by("y ~ x + z + factor(k)", data, "g"),
    "responses": lambda data: bigreg.lm("cbind(y, x) ~ z + g + factor(k)", data),
}


@pytest.mark.parametrize("kind", FITS)
def test_every_kind_keeps_it_through_extending_merging_and_saving(kind, tmp_path):
    first, second = sample(), sample(seed=1)
    model = FITS[kind](first)
    check(model, first)
    check(model.extend(second), pl.concat([first, second]))
    bigreg.merge(model, FITS[kind](second)).save(tmp_path / "m.bigreg")
    check(bigreg.load(tmp_path / "m.bigreg"), pl.concat([first, second]))


@pytest.mark.parametrize("subset", [None, "x > 1e6"])
def test_the_kernels_agree(monkeypatch, subset):
    monkeypatch.setattr(planning, "is_large", lambda *_: True)
    rows = sample(9000)
    check(bigreg.lm(FORMULA, rows, subset=subset), rows.filter(pl.col("x") > (1e6 if subset else 0)))


def test_it_follows_the_rows_of_an_update():
    rows = sample()
    model = bigreg.lm(FORMULA, rows)
    check(model.update(". ~ . - z"), rows, ("g", "k"))
    check(model.update(subset="y > 2"), rows.filter(pl.col("y") > 2))
    check(model.update(exclude=range(100)), rows[100:])


def test_a_row_whose_gap_the_formula_fills_counts():
    rows = sample()
    check(bigreg.lm("y ~ x + ifelse(is.na(z), 0, z) + g", rows), rows, ["g"])


def test_it_comes_from_the_cache(tmp_path):
    (rows := sample()).write_parquet(tmp_path / "a.parquet")
    for _ in range(2):
        model = bigreg.lm(FORMULA, tmp_path / "a.parquet", cache=tmp_path / "cache")
    assert model.run["rows_read"] == 0
    check(model, rows)


def test_rows_outside_the_range_are_marked():
    model = bigreg.lm("y ~ x", pl.DataFrame({"x": [1, 2, 3, 9], "y": [1, 3, 2, None]}))
    new = pl.DataFrame({"x": [0.5, 1.0, None, 3.0, 4.0]}).to_arrow().to_batches()[0]
    found = model.rows.profile.outside(model.spec.variables["x"].inputs, new)
    assert found["x"].tolist() == [True, False, False, False, True]
