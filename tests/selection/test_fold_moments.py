"""Cross-validation on the compiled route, against a fit without each fold on the dense one."""

import numpy as np
import polars as pl
import pytest
from row_data import cut

import bigreg
from bigreg.linalg.fold_products import FoldProducts


def make_rows(n=4000, width=3):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, width))
    return pl.DataFrame(x, schema=[f"x{j}" for j in range(width)]).with_columns(
        y=x[:, 0] + rng.normal(size=n),
        fold=rng.integers(4, size=n),
        g=rng.choice(list("abcde"), n),
        h=rng.choice(list("uv"), n),
        w=rng.integers(4, size=n) / 2,
    )


def held_out_error(formula, rows, weights=None):
    total = 0
    for fold in rows["fold"].unique():
        train, test = rows.filter(pl.col("fold") != fold), rows.filter(fold=fold)
        errors = test["y"] - bigreg.lm(formula, train, weights=weights).predict(test)["fitted"]
        total += (errors**2 * (test[weights] if weights else 1)).sum()
    return np.sqrt(total / (rows[weights].sum() if weights else len(rows)))


@pytest.fixture
def guarded(monkeypatch):
    """Whether each batch passed the guard of the cross-products."""
    outcomes, of = [], FoldProducts.of

    def watched(*arguments):
        outcomes.append(bool(products := of(*arguments)))
        return products

    monkeypatch.setattr(FoldProducts, "of", watched)
    return outcomes


def check(request, formula, rows, weights=None, size=2000, tolerance=1e-11):
    wanted, whole = held_out_error(formula, rows, weights), bigreg.lm(formula, rows, weights=weights)
    request.getfixturevalue("compiled")
    found = bigreg.cv(formula, cut(rows, size), "fold", weights=weights)
    assert found.tidy()["rmse"][0] == pytest.approx(wanted, rel=tolerance)
    np.testing.assert_allclose(
        found.best.tidy()["statistic"], whole.tidy()["statistic"], rtol=100 * tolerance
    )
    assert found.best.glance().row(0) == pytest.approx(whole.glance().row(0), rel=100 * tolerance)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("order", [None, "fold", "g"])
@pytest.mark.parametrize("formula", ["y ~ x0 + x1", "y ~ g + x0 + I(x1 + 1e6)", "y ~ g * x0 + h"])
def test_each_fold_is_held_out(request, guarded, formula, order, weights):
    rows = make_rows()
    check(request, formula, rows.sort(order) if order else rows, weights, tolerance=1e-10)
    assert any(guarded) == ("h" not in formula)


def test_wide_folds_with_fewer_rows_than_columns(request, guarded):
    rows = make_rows(1500, 260).with_columns(fold=pl.int_range(1500) % 6)
    check(request, "y ~ " + " + ".join(rows.columns[:260]), rows)
    assert guarded == [True]


def test_columns_that_one_fold_alone_tells_apart_keep_their_digits(request, guarded):
    apart = pl.when(fold=2).then(1).otherwise(1e-5) * pl.col("x1")
    # The response follows x1, or the held-out error would be noise, with few digits to keep.
    rows = make_rows().with_columns(near=pl.col("x0") + apart, y=pl.col("y") + pl.col("x1"))
    check(request, "y ~ x0 + near", rows, tolerance=1e-9)
    assert guarded == [False] * 2


def test_batches_that_fail_the_guard_join_those_that_pass(request, guarded):
    late = pl.when(pl.int_range(4000) < 2000).then("x0").otherwise("x1")
    check(request, "y ~ g + x0 + late + I(0 * x2)", make_rows().with_columns(late=late))
    assert sorted(guarded) == [False, True, True]


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_extreme_units(request, unit):
    check(request, "y ~ x0 + x1", make_rows().with_columns(pl.col("x0") * unit))


@pytest.mark.parametrize("formula", ["y ~ x0 + log(x1 + 3)", "y ~ g * x0 + offset(log(x1 + 3))"])
def test_a_nan_is_missing_and_an_infinity_is_refused(request, formula):
    rows = make_rows()
    wanted = bigreg.cv(formula, cut(rows, 1000))
    request.getfixturevalue("compiled")
    found = bigreg.cv(formula, cut(rows, 1000))
    assert found.best.run["rows_dropped"] == (rows["x1"] < -3).sum() > 0
    assert found.tidy()["rmse"][0] == pytest.approx(wanted.tidy()["rmse"][0], rel=1e-12)
    with pytest.raises(bigreg.DataError, match="infinite"):
        bigreg.cv(formula, rows.with_columns(x0=1 / pl.col("w"), x1=0))


def test_the_same_bits_on_any_scheduler_and_from_the_cache(compiled, tmp_path):
    make_rows().write_parquet(path := tmp_path / "rows.parquet", row_group_size=500)
    runs = [{"scheduler": "sync"}, {"memory": "400MB"}, *[{"cache": tmp_path / "cache"}] * 2]
    first, *others = (bigreg.cv(["y ~ g + x0", "y ~ g * x0"], path, **options) for options in runs)
    assert all(other.tidy().equals(first.tidy()) for other in others)
    assert others[-1].best.run["rows_read"] == 0
