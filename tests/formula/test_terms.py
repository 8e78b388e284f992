import json
from pathlib import Path

import pytest
from stored_values import encoded_and_decoded

from bigreg.errors import FormulaError
from bigreg.formula import parse_formula, update_formula

FIXTURES = Path(__file__).parents[1] / "fixtures"
COLUMNS = ["y", "a", "b", "c", "d e"]


def cases(name):
    return [json.loads(line) for line in (FIXTURES / name).read_text().splitlines()]


def labels(formula):
    return [":".join(term) for term in formula.terms]


def assert_like_r(formula, case):
    assert labels(formula) == case["terms"]
    assert formula.intercept == case["intercept"]
    assert len(formula.offsets) == case["offsets"]
    assert formula.text == case["printed"].replace("1L", "1")
    if case["terms"]:
        assert list(formula.expressions) == case["variables"]


@pytest.mark.parametrize("case", cases("formula_terms.jsonl"), ids=lambda case: case["formula"][:60])
def test_terms_are_those_of_r(case):
    formula = parse_formula(case["formula"], COLUMNS)
    assert_like_r(formula, case)
    spelt_out = formula.with_terms(formula.terms[::-1])
    parsed = parse_formula(spelt_out.text)
    assert (parsed.terms, list(parsed.expressions)) == (spelt_out.terms, list(spelt_out.expressions))


@pytest.mark.parametrize("case", cases("formula_updates.jsonl"), ids=lambda case: case["change"])
def test_updates_are_those_of_r(case):
    assert_like_r(update_formula(parse_formula(case["formula"]), case["change"]), case)


def test_a_subtracted_variable_stays_until_the_terms_are_spelt_out():
    formula = parse_formula("y ~ . - b", COLUMNS)
    assert formula.unused == ("b",)
    assert "b" in formula.expressions
    assert "b" not in formula.with_terms(formula.terms).expressions


def test_with_terms_relabels_by_the_new_order():
    formula = parse_formula("y ~ a * b + offset(w) | g").with_terms([("b",), ("a", "b")], intercept=False)
    assert labels(formula) == ["b", "b:a"]
    assert formula.text == "y ~ b + a:b + offset(w) - 1 | g"
    with pytest.raises(FormulaError, match="not in the formula"):
        formula.with_terms([("z",)])


def test_the_response_is_dropped_from_the_right_side():
    assert labels(parse_formula("y ~ y + a")) == ["a"]


def test_absorbed_effects():
    formula = parse_formula("y ~ . | a + b^c", COLUMNS)
    assert labels(formula) == ["`d e`"]
    assert formula.absorbed == (("a",), ("b", "c"))
    assert update_formula(formula, ". ~ . + z").absorbed == formula.absorbed
    assert update_formula(formula, ". ~ . | . - a").absorbed == (("b", "c"),)


def test_expressions_keep_digits_that_labels_lose():
    formula = parse_formula("y ~ I(x - 1700000000.1234567)")
    assert formula.expressions["I(x - 1700000000.12346)"] == "I(x - 1700000000.1234567)"
    assert update_formula(formula, ". ~ .").expressions == formula.expressions


def test_a_formula_can_be_stored():
    formula = parse_formula("log(y) ~ a * b - c + offset(w) | g")
    assert encoded_and_decoded(formula) == formula


def test_thousands_of_terms():
    names = [f"x{number}" for number in range(5000)]
    spelt = parse_formula("y ~ " + " + ".join(names))
    assert labels(spelt) == labels(parse_formula("y ~ .", names)) == names
    assert labels(update_formula(spelt, ". ~ . - x0")) == names[1:]


@pytest.mark.parametrize(
    "text",
    [
        "y ~ .^2",
        "y ~ .:.:.",
        "y ~ .^999999",
        "y ~ " + "*".join(f"x{number}" for number in range(40)),
        "y ~ " + "+".join(["."] * 100_000),
        "y ~ " + "/".join(f"x{number}" for number in range(5000)),
        "y ~ " + "+".join(f"x{number}" for number in range(6001)),
    ],
    ids=lambda text: text[:20],
)
def test_an_explosion_of_terms_is_refused(text):
    with pytest.raises(FormulaError, match="limit of 6,000 terms"):
        parse_formula(text, [f"x{number}" for number in range(1000)])
