"""Chunking, order, format and merging never change a fit."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import bigreg

N = 16_000
FORMULAS = [
    "y ~ x + z + far",
    "y ~ x + g + h + flag",
    "y ~ g * h + x",
    "y ~ 0 + h + x:g + z:h",
    "y ~ (x + far) * h + g + coarse",
    "y ~ x + size + g + h",
    "y ~ (x + z) * rare + h",
    "y ~ poly(x, 3):h + ordered(g)",
]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(11)
    x, z, e = rng.normal(size=(3, N))
    g, h = rng.integers(0, 14, N), rng.integers(0, 9, N)
    h[(g == 3) & (h == 2)] = 0  # An empty cell.
    return pl.DataFrame(
        {
            "y": x - z + np.sin(g) + 0.1 * h * x + e,
            "x": x,
            "z": np.where(rng.random(N) < 0.02, np.nan, z),
            "far": 1e4 + rng.normal(size=N),
            "g": [f"g{code:02}" for code in g],
            "h": [f"h{code}" for code in h],
            "coarse": [f"c{code // 5}" for code in g],
            "rare": [f"r{code:02}" for code in np.minimum(rng.zipf(2.6, N), 40)],
            "size": np.sqrt(g + 1),
            "flag": rng.random(N) < 0.3,
            "w": rng.exponential(size=N) * (rng.random(N) > 0.05),
        }
    )


def assert_same(got, expected):
    assert list(got.coef()) == list(expected.coef())
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(got.tidy()[column], expected.tidy()[column], rtol=1e-8)
    assert got.glance().row(0) == pytest.approx(expected.glance().row(0), rel=1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_a_fit_is_least_squares_on_its_model_matrix(formula, weights, rows):
    fit = bigreg.lm(formula, rows, weights=weights)
    estimated = {name: value for name, value in fit.coef().items() if value is not None}
    matrix = fit.model_matrix().to_numpy()
    used = ~np.isnan(matrix[:, 0])
    root = np.sqrt(rows[weights].to_numpy() if weights else np.ones(N))[used]
    x = matrix[used] * root[:, None]
    x /= (scale := np.maximum(np.linalg.norm(x, axis=0), 1e-300))
    kept = [name in estimated for name in fit.coef()]
    expected, rss, rank, _ = np.linalg.lstsq(x[:, kept], rows["y"].to_numpy()[used] * root)

    assert rank == len(estimated) == np.linalg.matrix_rank(x)
    assert list(estimated.values()) == pytest.approx(expected / scale[kept], rel=1e-7)
    assert fit.glance()["deviance"][0] == pytest.approx(rss[0], rel=1e-10)
    assert fit.predict()["fitted"].to_numpy()[used] * root == pytest.approx(x[:, kept] @ expected, abs=1e-7)


@pytest.mark.parametrize("order", ["g", "h", "y"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_sorting_and_cutting_into_files(formula, order, rows, tmp_path):
    """Sorted pieces meet other levels, and so choose other factors to group by."""
    cuts = [0, 1, 3, *np.sort(np.random.default_rng(len(formula)).integers(4, N, 5)), N]
    ordered = rows.sort(order)
    for number, (start, end) in enumerate(pairwise(cuts)):
        ordered[start:end].write_parquet(tmp_path / f"{number}.parquet", row_group_size=1_000)
    assert_same(bigreg.lm(formula, tmp_path, weights="w"), bigreg.lm(formula, rows, weights="w"))


def test_every_kind_of_source(rows, tmp_path):
    rows.write_csv(tmp_path / "rows.csv")
    expected = bigreg.lm(FORMULAS[1], rows)
    for data in (tmp_path / "rows.csv", rows.to_pandas(), rows.to_arrow(), rows.iter_slices(7_000)):
        assert_same(bigreg.lm(FORMULAS[1], data), expected)


def test_zero_weight_is_omission(rows):
    assert_same(
        bigreg.lm(FORMULAS[2], rows, weights="w"), bigreg.lm(FORMULAS[2], rows, weights="w", subset="w > 0")
    )


@pytest.mark.parametrize("unit, origin", [(1e-120, 0), (1e120, 0), (1, 2**30), (2**-20, 2**10)])
def test_units_and_origin_change_neither_aliasing_nor_tests(unit, origin, rows):
    rounded = rows.with_columns((pl.col("x") * 64).round())
    near, far = (
        bigreg.lm("y ~ x + g + size + x:h", data).tidy()["statistic"][1:]
        for data in (rounded, rounded.with_columns(pl.col("x") * unit))
    )
    np.testing.assert_allclose(far, near, rtol=1e-9)
    near, far = (
        bigreg.lm("y ~ x * h + size + g", data).anova()["statistic"]
        for data in (rounded, rounded.with_columns(pl.col("x") * unit + origin))
    )
    np.testing.assert_allclose(far[:-1], near[:-1], rtol=1e-6)


def test_many_tiny_files_are_absorbed_together_and_blamed_alone(rows, tmp_path):
    for number, piece in enumerate(rows.iter_slices(50)):
        piece.write_parquet(tmp_path / f"{number:03}.parquet")
    fit = bigreg.lm(FORMULAS[3], tmp_path)
    assert_same(fit, bigreg.lm(FORMULAS[3], rows))
    assert (fit.run["rows_read"], fit.run["partitions_read"]) == (N, N // 50)
    assert bigreg.lm(FORMULAS[3], tmp_path, scheduler="sync").coef() == fit.coef()

    rows[:50].with_columns(x=np.inf).write_parquet(tmp_path / "077.parquet")
    with pytest.raises(bigreg.DataError, match=r"077\.parquet"):
        bigreg.lm(FORMULAS[3], tmp_path)
