"""Designs that are too large or too badly connected for R's fixtures, whose answers are known otherwise."""

import numpy as np
import polars as pl
import pytest

import bigreg


def planted(rng, **ids):
    """Rows in pairs whose errors cancel, so that the slope is exactly 2 and the effects are those planted."""
    effects = {name: rng.normal(size=codes.max() + 1) for name, codes in ids.items()}
    total = sum(effects[name][codes] for name, codes in ids.items())
    x, e = total + rng.normal(size=len(total)), rng.normal(size=len(total))
    step = rng.normal(size=len(total))
    parts = [
        pl.DataFrame({"y": 2 * (x + shift) + total + error, "x": x + shift, **ids})
        for shift in (0, step)
        for error in (e, -e)
    ]
    return pl.concat(parts), np.tile(total, 4)


def chain(size):
    """Each worker links one firm with the next."""
    worker = np.arange(2 * size) // 2
    return {"worker": worker, "firm": worker + np.arange(2 * size) % 2}


def band(size):
    firm = np.arange(12 * size) // 12
    return {"worker": firm // 2 + np.arange(12 * size) % 12, "firm": firm}


def core_with_tails(size):
    rng, tail = np.random.default_rng(0), chain(size)
    worker, firm = size + np.arange(12 * size) // 3, size + rng.integers(size, size=12 * size)
    return {"worker": np.append(tail["worker"], worker), "firm": np.append(tail["firm"], firm)}


@pytest.mark.parametrize(("design", "size"), [(chain, 30_000), (band, 3_000), (core_with_tails, 6_000)])
@pytest.mark.parametrize("third", [False, True])
def test_badly_connected_effects(design, size, third):
    rng, ids = np.random.default_rng(1), design(size)
    if third:
        ids = {name: np.tile(codes, 2) for name, codes in ids.items()}
        ids["year"] = rng.integers(5, size=len(ids["firm"]))
    rows, total = planted(rng, **ids)
    fit = bigreg.lm(f"y ~ x + cos(firm) | {' + '.join(ids)}", rows)
    assert fit.coef() == {"x": pytest.approx(2, rel=1e-11), "cos(firm)": None}
    assert fit.glance()["df_absorbed"][0] == sum(len(set(codes)) - 1 for codes in ids.values()) + 1
    np.testing.assert_allclose(fit.predict(rows)["fitted"], 2 * rows["x"] + total, rtol=0, atol=1e-9)


def test_a_complement_that_is_too_large_to_form(monkeypatch):
    monkeypatch.setattr("bigreg.linalg.effects._SMALL_COMPLEMENT", 0)
    rows, total = planted(np.random.default_rng(1), **band(3_000))
    fitted = bigreg.lm("y ~ x | worker + firm", rows).predict()["fitted"]
    np.testing.assert_allclose(fitted, 2 * rows["x"] + total, rtol=0, atol=1e-9)


@pytest.mark.parametrize("formed", [True, False])
def test_no_convergence_is_an_error(formed, monkeypatch):
    monkeypatch.setattr("bigreg.linalg.effects.MAX_ITERATIONS", 3)
    if not formed:
        monkeypatch.setattr("bigreg.linalg.effects._SMALL_COMPLEMENT", 0)
    rows, _ = planted(np.random.default_rng(1), **(core_with_tails(6_000) if formed else band(3_000)))
    with pytest.raises(bigreg.ModelError, match="did not converge in 3 iterations"):
        bigreg.lm("y ~ x | worker + firm", rows)


@pytest.mark.parametrize("route", ["dense", "rounds", "iterated"])
@pytest.mark.parametrize("seed", range(12))
def test_random_sparse_designs_like_indicators(seed, route, monkeypatch):
    """So few rows leave levels redundant in ways that components do not show."""
    if route != "dense":
        monkeypatch.setattr("bigreg.linalg.elimination._SMALL_CORE", 0 if route == "rounds" else 10**9)
        monkeypatch.setattr("bigreg.linalg.elimination._DENSE_CORE", 0)
    rng = np.random.default_rng(seed)
    count, n = 2 + seed % 4, int(rng.integers(40, 150))
    cells = rng.integers(rng.integers(2, n, size=count), size=(n, count))
    codes = cells[rng.integers(n, size=3 * n)]
    x, y, w = rng.normal(size=3 * n), rng.normal(size=3 * n), rng.lognormal(0, seed % 3, 3 * n)
    rows = pl.DataFrame(codes, [f"e{k}" for k in range(count)]).with_columns(x=x, y=y, w=w)
    fit = bigreg.lm(f"y ~ x | {' + '.join(rows.columns[:count])}", rows, weights="w")
    matrix = np.column_stack([x, *(own[:, None] == np.unique(own) for own in codes.T)])
    expected, _, rank, _ = np.linalg.lstsq(matrix * np.sqrt(w)[:, None], y * np.sqrt(w), 1e-10)
    assert fit.glance()["df_residual"][0] == 3 * n - rank
    assert fit.coef()["x"] == pytest.approx(expected[0], rel=1e-9)
    np.testing.assert_allclose(fit.predict()["fitted"], matrix @ expected, rtol=0, atol=1e-9)


def test_many_levels_in_text_over_many_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr("bigreg.estimators.absorbed.moments._LOOSE_CELLS", 1000)
    monkeypatch.setattr("bigreg.estimators.absorbed.moments.EffectMoments.state_bytes", 0)
    monkeypatch.setattr("bigreg.linalg.effects._BLOCK_CELLS", 1000)
    rng = np.random.default_rng(2)
    rows, _ = planted(rng, a=rng.integers(30_000, size=150_000), b=rng.integers(5_000, size=150_000))
    rows = rows.with_columns(pl.col("a").cast(pl.String))
    for number, part in enumerate(rows.iter_slices(110_000)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    fit, again = (bigreg.lm("y ~ x | b + a", str(tmp_path), scheduler=s) for s in ("threads", "sync"))
    assert fit.coef()["x"] == pytest.approx(2, rel=1e-11)
    assert fit.effects().equals(again.effects())
    assert fit.effects("a")["level", "nobs"].rows() == rows["a"].value_counts().sort("a").rows()


@pytest.mark.parametrize("formula", ["y ~ x | a + b", "y ~ x + factor(b %% 100) | a"])
def test_sums_or_cells_that_outgrow_the_memory_are_refused(formula):
    rng = np.random.default_rng(1)
    rows, _ = planted(rng, a=rng.integers(9_000, size=400_000), b=rng.integers(500, size=400_000))
    with pytest.raises(bigreg.ModelError, match="MB of memory; raise memory="):
        bigreg.lm(formula, rows, memory="40MB")


def test_repeated_cells_are_gathered_to_fit_the_memory():
    rng = np.random.default_rng(1)
    rows, _ = planted(rng, a=rng.integers(2_000, size=5_000), b=rng.integers(500, size=5_000))
    tight, free = (bigreg.lm("y ~ x | a + b", pl.concat([rows] * 30), memory=m) for m in ("40MB", None))
    assert tight.effects().equals(free.effects())
