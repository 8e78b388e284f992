import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from selection_cases import ROWS

import bigreg
from bigreg import cli


@pytest.fixture
def path(tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet", row_group_size=50)
    return str(tmp_path / "rows.parquet")


ANSWERS = "anova drop1 vif condition_indices standardized subsets prune ridge lasso pcr pls"


def reloaded(model, path):
    model.save(f"{path}.model")
    return bigreg.load(f"{path}.model")


def same(one, other):
    return one.coef() == pytest.approx(other.coef())


def test_a_loaded_model_answers_without_reading(path, passes):
    fit = reloaded(bigreg.lm("y ~ x * a + m + u", path), path)
    passes()
    for name in ANSWERS.split():
        assert repr(getattr(fit, name)())
    chosen = reloaded(fit.step(), path)
    assert chosen.steps["term"] == fit.step().steps["term"]
    assert fit.anova("overall")["df"] == [7, 105, 112]
    assert fit.wald("x:a", "x:ab + x:ac")["df"] == [2]
    assert passes() == 0
    small = fit.submodel("y ~ x")
    assert small.predict()["fitted"].null_count() == 7
    assert small.predict(ROWS.select("x"))["fitted"].null_count() == 0


@pytest.mark.parametrize(
    ("change", "formula", "reads"),
    [(". ~ . - x", "y ~ a + m", 0), (". ~ . - m", "y ~ x + a", 1), ("log(w) ~ x:a", "log(w) ~ x:a", 1)],
)
def test_update_reads_only_if_it_must(path, passes, change, formula, reads):
    fit, wanted = bigreg.lm("y ~ x + a + m", path), bigreg.lm(formula, path)
    passes()
    assert same(fit.update(change), wanted) and passes() == reads


def test_excluded_rows_stay_out(path):
    fit = bigreg.lm("y ~ x + a", path)
    worst = fit.influential().head(2)
    gone = [*worst["row_number"], 119]
    smaller = reloaded(fit.update(exclude=worst).update(exclude=[119]), path)
    rest = ROWS.filter(~pl.int_range(120).is_in(gone))
    assert same(smaller, bigreg.lm("y ~ x + a", rest))
    assert same(smaller.update(". ~ . + u", subset="v > 0"), bigreg.lm("y ~ x + a + u", rest, subset="v > 0"))
    assert len(smaller.predict()) == len(smaller.update(data=ROWS).augment()) == 117
    assert len(smaller.predict(ROWS)) == 120


@pytest.mark.parametrize("function", [bigreg.lm, bigreg.glm, bigreg.rlm])
def test_excluded_rows_stay_out_of_data_that_has_moved(path, function):
    fit, wanted = function("y ~ x + a", path).update(exclude=[0, 1]), function("y ~ x + a", ROWS[2:])
    errors = fit.tidy(vcov="HC1", data=ROWS)["std_error"].to_list()
    assert errors == pytest.approx(wanted.tidy(vcov="HC1")["std_error"].to_list())
    assert fit.augment(data=ROWS)["resid"].to_list() == pytest.approx(wanted.augment()["resid"].to_list())
    if function is not bigreg.lm:
        assert len(fit.submodel("y ~ x", data=ROWS).augment()) == 118


@pytest.mark.parametrize("kind", [2, 3])
def test_a_term_that_adds_no_rank_has_no_sum_of_squares(kind):
    table = pl.DataFrame(bigreg.lm("y ~ x + z + total + u", ROWS).anova(kind))
    assert table["df"].to_list()[:4] == [0, 0, 0, 1]
    assert table["sum_sq"].is_null().to_list() == [True] * 3 + [False] * 2


def test_models_compare_in_either_order():
    fits = [bigreg.lm(f, ROWS) for f in ("y ~ x", "y ~ poly(x, 2)", "y ~ poly(x, 3) + a")]
    assert bigreg.anova(*fits[::-1])["p_value"][1:] == pytest.approx(bigreg.anova(*fits)["p_value"][:0:-1])
    for small, large in (
        ("y ~ total", "y ~ total + u"),
        ("y ~ I(x + z)", "y ~ x + z"),
        ("y ~ 1", "y ~ 0 + a"),
    ):
        assert bigreg.anova(bigreg.lm(small, ROWS), bigreg.lm(large, ROWS))["df"][1] > 0


def test_an_aliased_term_has_infinite_inflation():
    vif = bigreg.lm("y ~ x + z + total + u", ROWS).vif()["vif"]
    assert vif == pytest.approx([np.inf] * 3 + bigreg.lm("y ~ x + z + u", ROWS).vif()["vif"][2:])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: bigreg.anova(f, bigreg.lm("y ~ m", ROWS)), "different rows"),
        (lambda f: bigreg.anova(f, bigreg.lm("y ~ x", ROWS.with_columns(x="u"))), "different rows"),
        (lambda f: bigreg.anova(f, bigreg.lm("y ~ u", ROWS)), "not nested"),
        (lambda f: bigreg.anova(f, bigreg.lm("y ~ x:a", ROWS)), "not nested"),
        (lambda f: bigreg.anova(f, bigreg.lm("y ~ exp(x)", ROWS)), "not nested"),
        (lambda f: f.submodel("y ~ x:a"), "update"),
        (lambda f: f.update(ROWS), "extend"),
        (lambda f: f.update(data=ROWS.head(50)), "extend"),
        (lambda f: f.update(exclude=[120]), "numbered from 0"),
        (lambda f: f.wald("x * ab = 0"), "not a linear"),
        (lambda f: f.wald("x = 0", "x = 1"), "contradict"),
        (lambda f: f.wald("xx = 0"), "did you mean 'x'"),
        (lambda f: f.step(force="u"), "not a term"),
        (lambda f: f.step(criterion="cp"), "criterion"),
        (lambda f: f.pcr(9), "ncomp"),
        (lambda f: f.add1(". ~ . + u"), "larger fit"),
        (lambda f: f.condition_indices(None), "center"),
        (lambda f: bigreg.cv("y ~ x", ROWS, folds="m"), "no fold"),
        (lambda f: bigreg.cv(["y ~ x", "u ~ x"], ROWS), "one response"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(bigreg.BigregError, match=words):
        call(bigreg.lm("y ~ x + a + z", ROWS))


@pytest.mark.parametrize(
    ("search", "choose"),
    [
        (lambda cv: cv.score("y ~ a:x + offset(z)"), lambda fit: fit.submodel("y ~ a:x + offset(z)")),
        (lambda cv: cv.step(criterion="bic"), lambda fit: fit.step(criterion="bic")),
        (lambda cv: cv.subsets(1), lambda fit: fit.subsets(1).model(1)),
        *[(lambda cv, m=m: getattr(cv, m)(1), lambda fit, m=m: getattr(fit, m)(1)) for m in ("ridge", "pls")],
    ],
)
def test_cv_equals_refitting_without_each_fold(path, passes, search, choose):
    formula, rows, errors = "y ~ x * a + u + m + offset(z)", ROWS.drop_nulls(), []
    for fold in range(1, 5):
        model = choose(bigreg.lm(formula, rows.filter(pl.col("fold") != fold), weights="w"))
        test = rows.filter(fold=fold)
        errors.append(test.select("w", e=test["y"] - model.predict(test)["fitted"]))
    w, e = pl.concat(errors).to_numpy().T
    passes()
    result = search(bigreg.cv(formula, path, "fold", weights="w"))
    assert result["rmse"] == pytest.approx([np.sqrt(w @ e**2 / w.sum())]) and passes() == 1
    assert result.tidy(mae=True)["mae"][0] == pytest.approx(w @ abs(e) / w.sum()) and passes() == 1
    assert same(result.best, choose(bigreg.lm(formula, path, weights="w")))
    assert result.best.glance()["n_missing"][0] == 7


def test_formulas_share_the_passes_and_the_folds(path, passes):
    formulas = ["y ~ poly(x, 1)", "y ~ poly(x, 2) + a", "y ~ poly(u, 3)"]
    together = bigreg.cv(formulas, path, 5, seed=3)
    assert passes() == 2 and together.best.formula == formulas[1]
    alone = [bigreg.cv(formula, ROWS, 5, seed=3).tidy()["rmse"][0] for formula in formulas]
    assert together.tidy()["rmse"].to_list() == pytest.approx(alone)
    assert bigreg.cv(formulas[0], ROWS, 5, seed=4).tidy()["rmse"][0] != alone[0]


def test_a_level_that_one_fold_holds_alone_adds_nothing_there():
    rows = ROWS.with_columns(g=pl.when(pl.col("fold") == 1).then(pl.lit("s")).otherwise("b"))
    result = bigreg.cv("y ~ x + g", rows, "fold").lasso().tidy(mae=True)
    assert 0 < result["mae"].min() < result["rmse"].min() < 2


def test_commands(path):
    def run(*arguments):
        result = CliRunner().invoke(cli.bigreg, [*arguments, "--format", "json"], catch_exceptions=False)
        return json.loads(result.stdout)

    fit, full, out = bigreg.lm("y ~ x * a + u + v", path), f"{path}.full", f"{path}.out"
    fit.save(full)
    assert run("anova", full, "--type", "3")["rows"] == fit.anova(3).to_dicts()
    assert (
        run("step", full, "--criterion", "4", "--trace", "-o", out)["formula"] == fit.step("both", 4).formula
    )
    assert run("anova", out, full)["rows"][1]["df"] >= 1
    assert len(run("subsets", full, "--nvmax", "3", "--size", "2", "-o", out)["rows"]) == 3
    assert same(bigreg.load(out), fit.subsets().model(2))
    rows = run("cv", fit.formula, path, "--folds", "fold", "--search", "subsets", "--mae")["rows"]
    assert [row["rmse"] for row in rows] == bigreg.cv(fit.formula, path, "fold").subsets()["rmse"]
