"""Designs that are too large or too badly connected for R's fixtures, whose answers are known otherwise."""

from functools import partial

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
    monkeypatch.setattr("bigreg.linalg.effects.complement", lambda *arguments: None)
    rows, total = planted(np.random.default_rng(1), **band(3_000))
    fitted = bigreg.lm("y ~ x | worker + firm", rows).predict()["fitted"]
    np.testing.assert_allclose(fitted, 2 * rows["x"] + total, rtol=0, atol=1e-9)


@pytest.mark.parametrize("formed", [True, False])
def test_no_convergence_is_an_error(formed, monkeypatch):
    monkeypatch.setattr("bigreg.linalg.effects.MAX_ITERATIONS", 3)
    monkeypatch.setattr("bigreg.linalg.effects._QUICK_PRODUCTS", 3)
    monkeypatch.setattr("bigreg.linalg.effects._SLOW_SWEEPS", 3)
    if not formed:
        monkeypatch.setattr("bigreg.linalg.effects.complement", lambda *arguments: None)
    rows, _ = planted(np.random.default_rng(1), **(core_with_tails(6_000) if formed else band(3_000)))
    with pytest.raises(bigreg.ModelError, match="did not converge in 3 iterations"):
        bigreg.lm("y ~ x | worker + firm", rows)


@pytest.mark.parametrize("route", ["dense", "rounds", "sweeps"])
@pytest.mark.parametrize("seed", range(12))
def test_random_sparse_designs_like_indicators(seed, route, monkeypatch):
    """So few rows leave levels redundant in ways that components do not show."""
    if route == "rounds":
        monkeypatch.setattr("bigreg.linalg.elimination._SMALL_CORE", 0)
        monkeypatch.setattr("bigreg.linalg.cells._BORDER", 2000 * (seed % 3))
    if route == "sweeps":
        monkeypatch.setattr("bigreg.linalg.effects.complement", lambda *arguments: None)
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


def test_very_uneven_weights_blur_no_redundant_level():
    rng = np.random.default_rng(7)
    codes = np.tile(rng.integers(250, size=(500, 3)), (2, 1))
    rows = pl.DataFrame(codes, [*"abc"]).with_columns(x=rng.normal(size=1000), y=rng.normal(size=1000))
    rows = rows.with_columns(w=rng.lognormal(0, 5, 1000))
    uneven, even = (bigreg.lm("y ~ x + cos(b) | a + b + c", rows, weights=w) for w in ("w", None))
    assert uneven.glance()["df_absorbed"][0] == even.glance()["df_absorbed"][0]
    assert uneven.predict(rows)["fitted"].null_count() == 0


def test_many_levels_in_text_over_many_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr("bigreg.linalg.cells._GROUPED", 1000)
    rng = np.random.default_rng(2)
    rows, _ = planted(rng, a=rng.integers(30_000, size=150_000), b=rng.integers(5_000, size=150_000))
    rows = rows.with_columns(pl.col("a").cast(pl.String))
    for number, part in enumerate(rows.iter_slices(110_000)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    fit, again = (bigreg.lm("y ~ x | b + a", str(tmp_path), scheduler=s) for s in ("threads", "sync"))
    assert fit.coef()["x"] == pytest.approx(2, rel=1e-11)
    assert fit.effects().equals(again.effects())
    assert fit.effects("a")["level", "nobs"].rows() == rows["a"].value_counts().sort("a").rows()


@pytest.mark.parametrize(("kind", "family"), [(pl.String, "gaussian"), (pl.Int64, "poisson")])
def test_levels_that_hardly_repeat_in_a_batch(kind, family):
    rng, a = np.random.default_rng(3), np.repeat(np.arange(250_000), 2)
    rows = pl.DataFrame({"a": a, "b": rng.integers(50, size=len(a)), "x": rng.normal(size=len(a))})
    rows = rows.with_columns(pl.col("a").cast(kind), y=1 + rng.poisson(np.exp(0.3 * rows["x"])))
    scattered = rows.sample(fraction=1, shuffle=True, seed=1)
    fit = bigreg.lm if family == "gaussian" else partial(bigreg.glm, family=family)
    found, expected = (fit("y ~ x | a + b", own) for own in (scattered, rows))
    numbers = (own.tidy(cluster_by="a")["estimate", "std_error"].row(0) for own in (found, expected))
    assert next(numbers) == pytest.approx(next(numbers), rel=1e-9)
    assert found.effects("a")["level", "nobs"].equals(expected.effects("a")["level", "nobs"])


def test_sums_that_outgrow_the_memory_are_refused():
    rng = np.random.default_rng(1)
    rows, _ = planted(rng, a=rng.integers(9_000, size=100_000), b=rng.integers(100, size=100_000))
    with pytest.raises(bigreg.ModelError, match="MB of memory; raise memory="):
        bigreg.lm("y ~ x + factor(b) | a", rows, memory="40MB")


@pytest.mark.parametrize("effects", ["a", "a + b"])
def test_labels_that_outgrow_the_memory_are_refused(effects):
    rows, _ = planted(np.random.default_rng(1), a=np.arange(6_000), b=np.arange(6_000) % 3)
    assert bigreg.lm(f"y ~ x | {effects}", rows, memory="40MB").nobs == len(rows)
    with pytest.raises(bigreg.ModelError, match=r"6.0 MB of labels needs more than .* shorter labels"):
        bigreg.lm(
            f"y ~ x | {effects}", rows.cast({"a": str}).with_columns(pl.col("a") + "x" * 999), memory="40MB"
        )


@pytest.mark.parametrize(("formula", "weights"), [("y ~ x | a + b", None), ("y ~ x | a + b[z]", "abs(z)")])
def test_cells_beyond_the_budget_go_to_scratch_disk(formula, weights, tmp_path):
    rng = np.random.default_rng(1)
    rows, _ = planted(rng, a=rng.integers(2_000, size=30_000), b=rng.integers(500, size=30_000))
    parts = list(rows.with_columns(z=np.tile(rng.normal(size=30_000), 4)).iter_slices(50_000))
    tight, free = (bigreg.lm(formula, parts, weights=weights, memory=m) for m in ("60MB", None))
    assert tight.coef()["x"] == pytest.approx(2, rel=1e-11)
    assert tight.effects().equals(free.effects())
    (tmp_path / "file").touch()
    with pytest.raises(bigreg.BigregError, match="scratch"):
        bigreg.lm(formula, parts, memory="60MB", scratch=tmp_path / "file" / "folder")


def test_the_redundant_levels_of_a_gravity_model():
    i, j, t = (own.ravel() for own in np.indices((40, 50, 30)))
    rows, _ = planted(np.random.default_rng(1), i=i, j=j, t=t)
    fit = bigreg.lm("y ~ x | i^t + j^t + i^j", rows)
    assert fit.coef()["x"] == pytest.approx(2, rel=1e-11)
    assert fit.glance()["df_absorbed"][0] == 40 * 50 * 30 - 39 * 49 * 29
    assert "at most" not in str(fit.summary())


def test_a_count_that_is_not_quick_is_a_bound(monkeypatch):
    """Age, period and cohort have a redundant level of their own in each of 12 regions."""
    region, period, cohort = (own.ravel() for own in np.indices((12, 5, 6)))
    rows, total = planted(np.random.default_rng(1), r=region, p=period, c=cohort, a=period - cohort + 5)
    exact = bigreg.lm("y ~ x | r^p + r^c + r^a", rows)
    assert exact.glance()["df_absorbed"][0] == 12 * (5 + 6 + 10 - 3)
    monkeypatch.setattr("bigreg.linalg.redundancy._PROBE_WORK", 0)
    hasty = bigreg.lm(exact.formula, rows)
    assert hasty.coef() == exact.coef()
    assert hasty.glance()["df_absorbed"][0] > exact.glance()["df_absorbed"][0]
    assert "at most" in str(hasty.summary())
    np.testing.assert_allclose(hasty.predict(rows)["fitted"], 2 * rows["x"] + total, rtol=0, atol=1e-9)
