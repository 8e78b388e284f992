"""Two-stage least squares equals fixest's and AER's."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import bigreg
from bigreg.cli import bigreg as command

CSV = Path(__file__).parents[1] / "fixtures" / "absorbed.csv"
R = json.loads(CSV.with_name("instruments.json").read_text())
ROWS = pl.read_csv(CSV, null_values="NA")
FORMULA = "y ~ g | x + z ~ id + age + near"


def by_term(table, column):
    return dict(zip(table["term"], table[column], strict=True))


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: " ".join(map(str, list(case.values())[:4])))
def test_like_fixest(case):
    options = {name: case[name] for name in ("weights", "vcov", "cluster_by")}
    table = bigreg.lm(case["formula"], list(ROWS.iter_slices(70)), **options).tidy()
    for column, tolerance in (("estimate", 1e-8), ("std_error", 1e-7), ("p_value", 1e-6)):
        assert by_term(table, column) == pytest.approx(by_term(case, column), rel=tolerance)


@pytest.mark.parametrize("case", R["aer"], ids=lambda case: str(case["weights"]))
def test_like_aer(case):
    fit = bigreg.lm(FORMULA, CSV, weights=case["weights"])
    assert fit.glance().select("r_squared", "sigma").row(0) == pytest.approx(
        (case["r_squared"], case["sigma"])
    )
    assert fit.instrument_tests()["statistic"] == pytest.approx(case["tests"], rel=1e-7)
    assert fit.instrument_tests(vcov="HC1")["statistic"] == pytest.approx(case["robust_tests"], rel=1e-7)
    for kind, errors in case["errors"].items():
        table = fit.tidy(vcov=kind, lags=3 if kind == "HAC" else None)
        assert by_term(table, "std_error") == pytest.approx(errors, rel=1e-7)


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
def test_leverage_is_that_of_the_second_stage(kind):
    fit = bigreg.lm("y ~ z | x ~ id + size", CSV)
    rows = ROWS.with_columns(x=fit.first_stage()["x"].predict()["fitted"])
    columns = np.column_stack([rows[name] if name in rows else np.ones(len(rows)) for name in fit.coef()])
    bread = np.linalg.pinv(columns)
    room = (1 - np.diag(columns @ bread)) ** (1 if kind == "HC3" else 0.5)
    errors = np.linalg.norm(bread * fit.augment()["resid"].to_numpy() / room, axis=1)
    np.testing.assert_allclose(fit.tidy(vcov=kind)["std_error"], errors, rtol=1e-7)


@pytest.mark.parametrize("effects", ["", "| shift"])
def test_one_pass_gives_both_stages_and_the_tests(effects, passes):
    fit = bigreg.lm(f"y ~ g {effects} | x ~ id + size", CSV)
    stage, printed, tests = fit.first_stage()["x"].tidy(), str(fit.summary()), fit.instrument_tests()
    assert passes() == 1
    assert f"First-stage F for x: {tests['statistic'][0]:.4g}" in printed
    assert_frame_equal(stage, bigreg.lm(f"x ~ g + id + size {effects}", CSV).tidy())


def test_new_rows_need_no_instruments():
    fit = bigreg.lm(FORMULA, CSV)
    assert_frame_equal(fit.predict(ROWS.select("g", "x", "z")), fit.predict())


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ g | x + z ~ id", "too few instruments"),
        ("y ~ size | x ~ I(2 * size)", "too few instruments"),
        ("y ~ z | firm | x ~ id", "too few instruments"),
    ],
)
def test_refusals(formula, words):
    with pytest.raises(bigreg.BigregError, match=words):
        bigreg.lm(formula, CSV)


def test_the_command_gives_the_tests(tmp_path):
    saved, run = str(tmp_path / "iv.bigreg"), CliRunner().invoke
    run(command, ["fit", FORMULA, str(CSV), "--cluster-by", "firm", "-o", saved])
    printed = run(command, ["instruments", saved, "--format", "json"]).stdout
    assert (
        json.loads(printed)["rows"] == bigreg.lm(FORMULA, CSV).instrument_tests(cluster_by="firm").to_dicts()
    )
    plain = run(command, ["instruments", saved, "--vcov", "classical", "--format", "json"]).stdout
    assert json.loads(plain)["rows"] == bigreg.lm(FORMULA, CSV).instrument_tests().to_dicts()
    assert "near" in run(command, ["instruments", saved, "--first-stage", "z"]).stdout


@pytest.mark.parametrize("effects", ["", "| g"])
def test_an_endogenous_term_of_several_columns_has_a_summary_and_tests(effects):
    whole, spelt = (
        bigreg.lm(f"y ~ offset(z) {effects} | {terms} ~ id + age + near", ROWS)
        for terms in ("poly(x, 2, raw = TRUE)", "x + I(x^2)")
    )
    assert_frame_equal(*(own.instrument_tests().tidy().drop("test") for own in (whole, spelt)))
    strength = spelt.first_stage()["x"].wald("id = 0", "age = 0", "near = 0")["statistic"][0]
    assert f": {strength:.4g} on 3" in str(whole.summary())


@pytest.mark.parametrize("effects", ["", "| g"])
def test_the_mapping_of_first_stages_names_its_own_models(effects):
    stages = bigreg.lm(f"y ~ 1 {effects} | x ~ age", ROWS).first_stage()
    for ask, words in [
        (lambda: stages.diagnose(), r'models\["x"\]'),
        (lambda: stages["age"], "no model of 'age'; there are 'x'"),
        (lambda: stages.extend(ROWS), "call first_stage"),
        (lambda: stages.update(subset="age > 0"), "call first_stage"),
        (lambda: stages.submodel(". ~ 1"), "call first_stage"),
        (lambda: bigreg.merge(stages), "call first_stage"),
    ]:
        with pytest.raises(bigreg.ModelError, match=words):
            ask()


def test_an_aliased_endogenous_column_has_no_first_stage():
    with pytest.raises(bigreg.ModelError, match="no first stage"):
        bigreg.lm("y ~ x | I(2 * x) ~ age", ROWS).first_stage()


def test_models_compare_only_if_they_instrument_alike_and_add_terms_only_beside_the_same_effects():
    rows = ROWS.drop_nulls()
    small, large = (bigreg.lm(f"y ~ {terms} | z ~ age", rows) for terms in ("1", "x"))
    assert bigreg.anova(small, large)["statistic"][1] == pytest.approx(large.wald("x")["statistic"][0])
    with pytest.raises(bigreg.ModelError, match="instrument different terms"):
        bigreg.anova(small, bigreg.lm("y ~ x + z", rows))
    with pytest.raises(bigreg.OptionError, match="offset and effects"):
        bigreg.lm("y ~ x", rows).add1(bigreg.lm("y ~ x + z | g", rows))


@pytest.mark.filterwarnings("error")
def test_exact_fits_have_null_errors_and_tests():
    rows = ROWS.drop_nulls()
    assert bigreg.lm("y ~ x | z ~ age", rows.head(3)).tidy()["std_error"].to_list() == [None] * 3
    assert bigreg.lm("I(0 * y) ~ x | z ~ age + id", rows).instrument_tests()["statistic"][-1] is None


def test_a_refusal_names_the_effects_where_they_are_the_reason():
    with pytest.raises(bigreg.ModelError, match="absorbed effects does not have"):
        bigreg.lm("y ~ x | g | z ~ age", ROWS).predict(se=True)
