from itertools import combinations

import numpy as np
import polars as pl
import pytest
from selection_cases import ROWS

import bigreg
from bigreg.selection.judging import Scores
from bigreg.selection.scope import Scope
from bigreg.selection.stepwise import Rule, search


def inner_fit(model, formula):
    return model.estimate.inner_fit(model.spec.with_formula(formula))


def random_fit(seed, rows=60):
    """Correlated numbers, and by turns factors, aliased columns and no intercept."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(6, rows)) + rng.normal(size=rows) + 5
    columns = {f"x{i}": values for i, values in enumerate(x)}
    if seed % 2:
        columns |= {"x0": rng.choice(list("abc"), rows), "x4": rng.choice(list("pqrs"), rows)}
    if seed % 3 == 0:
        columns |= {"x2": x[1] - 2 * x[3], "x6": np.full(rows, 3.0)}
    data = pl.DataFrame(columns | {"y": rng.normal(size=6) @ x * 0.3 + rng.normal(size=rows)})
    return bigreg.lm("y ~ . - 1" if seed % 5 < 2 else "y ~ .", data)


@pytest.mark.parametrize("seed", range(15))
def test_exhaustive_search_equals_brute_force(seed):
    fit = random_fit(seed, 7 if seed == 12 else 60)
    terms, force = fit.spec.formula.terms, ["x1"] if seed % 4 == 3 else []
    found = fit.subsets(None, 3, force=force).tidy()
    for size in range(len(force) + 1, len(terms) + 1):
        every = [
            inner_fit(fit, fit.spec.formula.with_terms(chosen)).solution.rss
            for chosen in combinations(terms, size)
            if not force or ("x1",) in chosen
        ]
        assert found.filter(size=size)["rss"].to_list() == pytest.approx(
            sorted(every)[:3], rel=1e-8, abs=1e-9
        )


@pytest.mark.parametrize("nvmax", [2, 3, 4])
@pytest.mark.parametrize("gap", [1, 1e-4, 1e-6, 0])
def test_a_limit_on_the_size_changes_no_subset(nvmax, gap):
    rng = np.random.default_rng(nvmax)
    x = rng.normal(size=(60, 12)) + rng.normal(size=(60, 1))
    y = x[:, 9] + x[:, 2] / 2 + rng.normal(size=60) / 2
    x[:, 9] = x[:, 5] + gap * x[:, 9]  # Only together do these two explain much.
    fit = bigreg.lm("y ~ .", pl.DataFrame(x).with_columns(y=y))
    assert fit.subsets(nvmax, 3)["terms"] == fit.subsets(None, 3)["terms"][: 3 * nvmax]


def test_exhaustive_search_survives_raw_polynomials():
    x = np.linspace(1, 3, 200)
    powers = [f"I(x^{k})" for k in range(1, 9)]
    fit = bigreg.lm(
        "y ~ " + " + ".join(powers), pl.DataFrame({"x": x, "y": np.sin(3 * x) + np.cos(90 * x) / 99})
    )
    for size, rss in fit.subsets().tidy().select("size", "rss").rows():
        every = (
            fit.submodel("y ~ " + "+".join(c)).estimate.fit.solution.rss for c in combinations(powers, size)
        )
        assert rss == pytest.approx(min(every), rel=1e-7)


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward", "seqrep"])
def test_subsets_keep_the_margins_of_factors_and_match_their_models(method):
    found = bigreg.lm("y ~ x * a + a * b + z * u", ROWS).subsets(method=method)
    assert found["size"] == list(range(1, 9))
    for size, terms, rss in found.tidy().select("size", "terms", "rss").rows():
        assert found.model(size).glance()["deviance"][0] == pytest.approx(rss)
        assert "a:b" not in terms or {"a", "b"} <= set(terms.split(" + "))


def test_replacement_mends_a_greedy_start():
    rng = np.random.default_rng(0)
    a, b, noise, error = rng.normal(size=(4, 99))
    fit = bigreg.lm("y ~ .", pl.DataFrame({"y": a + b + error / 9, "a": a, "b": b, "c": a + b + noise / 2}))
    assert "c" in fit.subsets(2, method="forward")["terms"][1]
    assert fit.subsets(2, method="seqrep")["terms"] == ["c", "a + b"]


def test_a_hopeless_search_is_refused_and_a_long_one_shows_progress(capsys):
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(400, 121)))
    with pytest.raises(bigreg.ModelError, match="seqrep"):
        bigreg.lm("column_0 ~ .", noise).subsets(30)
    random_fit(4).subsets(progress=True)
    assert "Searching subsets" in capsys.readouterr().err


def test_the_search_takes_any_judge():
    fit = bigreg.lm("y ~ x * a + a * e + z + total + u + v", ROWS)
    scope = Scope(fit.spec.formula)

    class Refitting:
        nobs = len(ROWS)

        def each(self, models):
            solutions = [inner_fit(fit, scope.formula_of(chosen)).solution for chosen in models]
            rss = np.array([solution.rss for solution in solutions])
            return Scores(np.array([s.rank for s in solutions]), rss, self.nobs * np.log(rss / self.nobs))

        def score(self, chosen):
            return self.each([chosen])

        def dropping(self, chosen, candidates):
            return self.each([[p for p in chosen if p != place] for place in candidates])

        def adding(self, chosen, candidates):
            return self.each([[*chosen, place] for place in candidates])

    path = search(scope, Refitting(), Rule(True, True, 2.0, None), scope.everything)[1]
    assert path["criterion"] == pytest.approx(fit.step().steps["criterion"])


def test_step_by_f_tests_with_forced_terms_and_a_start():
    fit = bigreg.lm("y ~ x * a + b + z + u + m", ROWS)
    chosen = fit.step(criterion="f", start="y ~ z", force="m")
    tests = pl.DataFrame(chosen.drop1()).filter(~pl.col("term").is_in(["<none>", "m"]))
    assert "m" in chosen.coef() and tests["p_value"].max() <= 0.10
    assert pl.DataFrame(chosen.add1(fit))["p_value"].min() >= 0.05
    assert fit.step().glance()["nobs"][0] == len(ROWS) - 7


def test_a_perfect_fit_keeps_only_its_terms():
    assert bigreg.lm("total ~ u + x + v + z", ROWS).step().formula == "total ~ x + z"


def test_prune_drops_constants_rarities_and_copies():
    rows = ROWS.with_columns(one=1.0, rare=(pl.int_range(120) < 3).cast(int), twin=pl.col("u") * 2, same="a")
    pruned = bigreg.lm("y ~ x * twin + one + rare + u + a + same + v", rows).prune(force="x:twin")
    assert pruned.formula == "y ~ x + twin + a + v + x:twin"
    assert sorted(pruned.steps["term"]) == ["- one", "- rare", "- same", "- u"]


@pytest.mark.parametrize("seed", range(7))
def test_the_lasso_path_meets_the_optimality_conditions(seed):
    fit = random_fit(seed, 6 if seed == 6 else 60)
    path, factor, first = fit.lasso(), fit.estimate.fit.factor, int(fit.estimate.coding.intercept)
    x, n = factor[first:, first:-1], fit.nobs
    scale = np.linalg.norm(x, axis=0) * np.sqrt(n)
    for penalty, estimates in zip(path["penalty"], path.estimates[:, first:], strict=True):
        pull = (factor[first:, -1] - x @ estimates) @ x / np.maximum(scale, 1e-300) / penalty
        assert abs(pull).max() < 1 + 1e-5
        assert pull[estimates != 0] == pytest.approx(np.sign(estimates[estimates != 0]), abs=1e-5)


def test_shrunk_models_predict_and_save(tmp_path):
    fit = bigreg.lm("y ~ x + z + total + a", ROWS, weights="w")
    for model in (fit.ridge(0), fit.lasso(0), fit.pcr(4), fit.pls(4)):
        model.save(tmp_path / "m")
        for fitted in (model.predict(), bigreg.load(tmp_path / "m").predict(ROWS)):
            assert fitted["fitted"].to_list() == pytest.approx(fit.predict()["fitted"].to_list(), abs=1e-7)
    with pytest.raises(bigreg.ModelError, match="needs standard errors"):
        fit.ridge().best.predict(interval="confidence")


def test_the_size_of_a_chunk_does_not_change_the_subsets(monkeypatch):
    rng = np.random.default_rng(1)
    numbers = pl.DataFrame(rng.normal(size=(200, 14)) + rng.normal(size=(200, 1)))
    factors = {f"g{i}": rng.choice(list("abcd"[: 3 + i % 2]), 200) for i in range(4)}
    fit = bigreg.lm("y ~ .", numbers.with_columns(y=rng.normal(size=200), **factors))
    wanted = fit.subsets(None, 2)["terms"]
    monkeypatch.setattr("bigreg.selection.subsets.branch_bound._CHUNK", 2_000)
    assert fit.subsets(None, 2)["terms"] == wanted


@pytest.mark.parametrize("seed", range(8))
def test_the_order_of_the_terms_decides_a_tie_however_the_rows_are_cut(seed):
    rng = np.random.default_rng(seed)
    a, b, e = rng.normal(size=(3, 90))
    rows = pl.DataFrame({"a": a, "b": b, "total": a + b, "y": 4 * a + 3 * b + e / 2})
    # Once the total is in, either part completes it.
    for size in (90, 31, 7):
        fit = bigreg.lm("y ~ total + a + b", list(rows.iter_slices(size)))
        for criterion in ("aic", "f"):
            assert fit.step("forward", criterion).formula == "y ~ total + a"
        for method in ("exhaustive", "forward", "backward", "seqrep"):
            assert fit.subsets(2, method=method)["terms"][1] == "total + a"


@pytest.mark.parametrize("seed", range(8))
def test_so_it_does_a_tie_that_no_greedy_search_meets(seed):
    rng = np.random.default_rng(seed)
    a, b, c, d, e, f, g = rng.normal(size=(7, 90))
    y = a - b + e / 5
    rows = {"decoy": y + f / 2, "c": c, "d": d, "rest": y - c - d + g / 99, "a": a, "b": b, "sum": a + b}
    for size in (90, 31, 7):
        fit = bigreg.lm("y ~ .", list(pl.DataFrame(rows | {"y": y}).iter_slices(size)))
        assert fit.subsets(2)["terms"][1] == "a + b"
        assert fit.subsets(2, 2)["terms"][2:] == ["a + b", "a + sum"]


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
def test_the_degrees_of_freedom_of_a_path_are_the_trace_of_its_hat_matrix(l1_ratio):
    fit = bigreg.lm("y ~ x + z + total + u + v", ROWS)
    path, columns = fit.lasso(l1_ratio=l1_ratio), ROWS.select("x", "z", "total", "u", "v").to_numpy()
    for penalty, df, estimates in zip(path["penalty"], path["df"], path.estimates[:, 1:], strict=True):
        active = np.flatnonzero(estimates)
        squares = np.linalg.eigvalsh(np.corrcoef(columns.T)[np.ix_(active, active)])
        squares = squares[squares > 1e-9]
        assert df == pytest.approx((squares / (squares + penalty * (1 - l1_ratio))).sum())
