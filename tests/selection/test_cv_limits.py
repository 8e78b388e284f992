"""Cross-validation has the folds that were asked for, and no limit on size decides its choice unasked."""

import numpy as np
import polars as pl
import pytest

import bigreg


def sample(n, p, useful):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p))
    return pl.DataFrame(x).with_columns(y=x[:, :useful].sum(axis=1) + rng.normal(size=n))


def test_as_many_folds_as_usable_rows_is_leave_one_out():
    rows = sample(33, 2, 2).with_columns(pl.col("y").shift(2), w=pl.Series([1.0] * 32 + [0]))
    own = bigreg.lm("y ~ .", rows.drop("w")[2:32]).augment()
    errors = (own["resid"] / (1 - own["hat"])).to_numpy()
    table = bigreg.cv("y ~ .", rows, folds=30, weights="w").tidy(mae=True)
    assert table["rmse"][0] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert table["mae"][0] == pytest.approx(np.mean(abs(errors)))
    with pytest.raises(bigreg.DataError, match="too few for 31 folds"):
        bigreg.cv("y ~ .", rows, folds=31, weights="w")


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_is_empty(seed):
    assert len(bigreg.cv("y ~ .", sample(14, 1, 1), folds=10, seed=seed).held_out) == 10


def test_subsets_grow_while_the_error_falls():
    folds = bigreg.cv("y ~ .", sample(400, 13, 11), folds=3)
    assert folds.subsets().best.formula == folds.subsets(nvmax=None).best.formula
    capped = folds.subsets(nvmax=4)
    assert len(capped.best.coef()) == 5 and "still falls at 4 of 13" in str(capped)


def test_a_search_too_large_to_go_on_has_no_best():
    found = bigreg.cv("y ~ .", sample(400, 31, 10), folds=2).subsets()
    with pytest.raises(bigreg.ModelError, match="still falls at 8 of 31"):
        _ = found.best


def test_the_response_and_the_weights_may_be_arithmetic():
    rows = pl.DataFrame(dict(zip("abx", np.random.default_rng(0).uniform(1, 2, (3, 50)), strict=True)))
    spelt = rows.with_columns(y=pl.col("a") + pl.col("b"), w=pl.col("a") * pl.col("b"))
    found, wanted = bigreg.cv("a + b ~ x", rows, weights="a * b"), bigreg.cv("y ~ x", spelt, weights="w")
    assert found.score()["rmse"] == pytest.approx(wanted.score()["rmse"])
