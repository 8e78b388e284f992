import json
import random
from datetime import date, datetime
from pathlib import Path

import cut_table
import numpy as np
import pyarrow as pa
import pytest
from cut_table import CutTable, compute
from stored_values import encoded_and_decoded

from bigreg.errors import BigregError, DataError, FormulaError
from bigreg.expressions.calls import FUNCTIONS
from bigreg.expressions.levels import level_label
from bigreg.expressions.values import Coded
from bigreg.expressions.variables import compile_variable, evaluate

pytestmark = pytest.mark.filterwarnings("error")

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = [json.loads(line) for line in (FIXTURES / "formula_variables.jsonl").read_text().splitlines()]
SCHEMA = pa.schema(
    [
        *[("x", pa.float64()), ("z", pa.float64()), ("k", pa.int8()), ("m", pa.int32())],
        *[("g", pa.dictionary(pa.int8(), pa.string())), ("h", pa.large_string()), ("p", pa.bool_())],
        *[("day", pa.date32()), ("at", pa.timestamp("s", "America/New_York"))],
        pa.field("size", pa.string(), metadata={"levels": '["small", "medium", "large", "huge"]'}),
    ]
)
COLUMNS = json.loads((FIXTURES / "formula_data.json").read_text())
TABLE = pa.record_batch({name: COLUMNS[name] for name in SCHEMA.names}, SCHEMA)


def spelt(values):
    if isinstance(values, Coded):
        return [None if code < 0 else level_label(values.levels[code]) for code in values.codes]
    return [None if np.isnan(value) else value for value in values.ravel("F").tolist()]


def levels_of(variable, values):
    met = {values.levels[code] for code in values.codes if code >= 0}
    return [level_label(level) for level in variable.sort_levels(met)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["expression"])
def test_values_are_those_of_r(case, tmp_path):
    source = CutTable(TABLE, rows=5)
    basis = cut_table.learned([case["expression"]], source)
    variable = compile_variable("v", case["expression"], SCHEMA, basis)
    stored = encoded_and_decoded((variable, basis))
    assert stored == (variable, basis)
    variable, basis = stored
    [values] = evaluate([variable], basis, TABLE)
    expected = [None if value in ("NA", "NaN", None) else float(value) for value in case["values"]]
    assert variable.kind == case["kind"]
    if variable.kind == "factor":
        assert (levels_of(variable, values), variable.ordered) == (case["levels"], case["ordered"])
        assert spelt(values) == [code and case["levels"][int(code) - 1] for code in expected]
    elif variable.kind == "logical":
        assert values.levels == (False, True)
        assert values.codes.tolist() == [-1 if value is None else value for value in expected]
    else:
        assert list(variable.suffixes) == case["suffixes"]
        np.testing.assert_allclose(values.ravel("F"), np.array(expected, float), rtol=1e-12, atol=1e-13)
    # A row's value does not depend on the rows beside it.
    for row in (0, 9, 23):
        [alone] = evaluate([variable], basis, TABLE.slice(row, 1))
        assert spelt(alone) == pytest.approx(spelt(values)[row :: len(TABLE)], abs=1e-13)


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("np.log(x)", "log(x)"),
        ("I(k**2)", "I(k^2)"),
        ("C(k)", "factor(k)"),
        ("np.where(p == True, np.maximum(x, 3), 0)", "ifelse(p, pmax(x, 3), 0)"),
        ("center(x)", "I(x - mean(x))"),
        ("I(np.std(x))", "I(sd(x) * sqrt(23/24))"),
        ("C(g, Treatment(reference='b'))", "relevel(g, 'b')"),
        ("C(g, levels=['b', 'a'])", "factor(g, c('b', 'a'))"),
    ],
)
def test_python_spellings(python, r):
    (variable, values), (r_variable, r_values) = compute(python, TABLE), compute(r, TABLE)
    assert spelt(values) == pytest.approx(spelt(r_values))
    if variable.kind == "factor":
        assert levels_of(variable, values) == levels_of(r_variable, r_values)


@pytest.mark.parametrize("contrast", ["sum", "contr.sum", "'contr.sum'", "Sum", "contr = Sum()"])
def test_a_contrast_in_the_formula(contrast):
    variable, _ = compute(f"C(g, {contrast})", TABLE)
    assert (variable.contrast, variable.columns) == ("sum", ("g",))


def test_a_stored_column_is_not_copied():
    table = pa.record_batch({"x": np.arange(9, dtype=np.float32)}).slice(2)
    variable, values = compute("x", table)
    assert (variable.stored, variable.epsilon, values.dtype) == (True, 2.0**-23, np.float32)
    assert np.shares_memory(values, table["x"].to_numpy())
    assert compute("I(x)", table)[1].dtype == np.float64


def test_a_column_hides_a_constant_of_its_name():
    assert spelt(compute("I(T * pi + F)", {"T": [2.0]})[1]) == [2 * np.pi]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([2**62 + 1, 2**62, None]), [str(2**62 + 1), str(2**62), None]),
        (pa.array([2**63 + 1, 2**63], pa.uint64()), [str(2**63 + 1), str(2**63)]),
        (pa.array([-128, 127], pa.int8()), ["-128", "127"]),
        (pa.array([0.1, None, 3], pa.float32()), ["0.1", None, "3"]),
        (pa.array([0.1 + 0.2, 0.3, -0.0, np.inf, np.nan]), ["0.3", "0.3", "0", "Inf", None]),
        (pa.array([900.0, None, 1.0] * 100), ["900", None, "1"] * 100),
        (pa.DictionaryArray.from_arrays([0, 1, 2, None], ["a", None, "a"]), ["a", None, "a", None]),
        (pa.DictionaryArray.from_arrays([700, None, 3], list(map(str, range(999)))), ["700", None, "3"]),
        (pa.array([-30_000, 30_000], pa.int16()), ["-30000", "30000"]),
        (pa.array([True, None, False] * 5).slice(10), [None, "FALSE", "TRUE", None, "FALSE"]),
        (pa.array([date(1969, 12, 31)], pa.date64()), ["1969-12-31"]),
        (pa.array([datetime(1969, 12, 31, 23, 59, 59)], pa.timestamp("ns")), ["1969-12-31 23:59:59"]),
        (pa.nulls(2), [None, None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_levels_of_every_type(array, expected):
    values = compute("factor(v)", {"v": array})[1]
    assert spelt(values) == expected
    assert len(set(values.levels)) == len(values.levels)


@pytest.mark.parametrize(
    ("fitted", "new", "expected"),
    [
        ([1.5], [True, None], [1, None]),
        ([True], [0, 1], ["FALSE", "TRUE"]),
        (["1", "x"], [1.0], ["1"]),
        (["a"], pa.array([None], pa.float64()), [None]),
        ([1.5], pa.array([None], pa.string()), [None]),
        ([datetime(2020, 1, 1)], [date(1970, 1, 2)], [86_400]),
    ],
)
def test_new_data_is_read_as_in_the_fit(fitted, new, expected):
    assert spelt(compute("v", {"v": fitted}, on={"v": new})[1]) == expected


def test_new_data_of_another_kind_is_refused():
    with pytest.raises(DataError, match=r"'v' holds text here, but the model was fitted on numbers"):
        compute("log(v)", {"v": [1.0]}, on={"v": ["a"]})
    with pytest.raises(DataError, match="has the level 'b'"):
        compute("as.numeric(factor(v))", {"v": ["a"]}, on={"v": ["b"]})


@pytest.mark.parametrize("expression", ["poly(x, 3)", "bs(x, df = 5)", "ns(x, 3)"])
def test_an_infinite_value_does_not_pass_for_a_missing_one(expression):
    values = compute(expression, TABLE, on={"x": [np.inf, None, 1.0]})[1]
    assert np.isinf(values[0]).all() and np.isnan(values[1]).all() and np.isfinite(values[2]).all()


def test_a_misspelt_reference_level_is_an_error():
    with pytest.raises(DataError, match=r"'c e'.*did you mean 'c d'"):
        levels_of(*compute("relevel(g, 'c e')", TABLE))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("I(sqr(x))", "did you mean 'sqrt'"),
        ("I(__import__('os'))", "not a function that formulas can use"),
        ("lag(x)", "order of the rows"),
        ("d(x)", "order of the rows"),
        ("csw(x, k)", "side by side"),
        ("sunab(k, x)", "for each cohort"),
        ("grepl('(', g)", "not a regular expression"),
        ("log(g)", "g is text, but numbers are needed"),
        ("I(x + size)", "size is a factor"),
        ("I(g == c('a', 'b'))", "use %in%"),
        ("I(factor(g) > 'a')", "have no order"),
        ("I(ordered(size) > 'tiny')", "'tiny' is not a level"),
        ("I(h > 5)", "no common order"),
        ("poly(x, 2, rwa = TRUE)", "did you mean 'raw'"),
        ("poly(x, 2.5)", "whole number"),
        ("bs(x, df = k)", "must be a constant"),
        ("bs(x, df = 1e9)", "limit"),
        ("I(x %in% 1:1e9)", "limit"),
        ("cut(x)", "needs the argument breaks"),
        ("cut(x, c(1, 1, 2))", "must differ"),
        ("log(x, 2, 3)", "too many arguments"),
        ("relevel(size, 'hug')", "did you mean 'huge'"),
        ("relevel(factor(m), 2011)", 'in quotes: "2011"'),
        ("scale(x * 0)", "spread is zero"),
        ("year(x)", "dates or timestamps are needed"),
        ("I(day > 'soon')", "not a date"),
        ("x = 1", "written =="),
        ("c(1, 2)", "for each row"),
    ],
)
def test_misuse_is_explained(expression, words):
    with pytest.raises(FormulaError, match=words):
        compute(expression, TABLE)


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        constants = [
            "0",
            "1",
            "2",
            "-1",
            "2.5",
            "1e308",
            "Inf",
            "NA",
            "NULL",
            "T",
            "'a'",
            "''",
            "'%Y'",
            "c()",
        ]
        return rng.choice([*SCHEMA.names * 2, *constants, "c(1, 5)", "c('a', NA)", "poly(x, 2, raw = T)"])
    if rng.random() < 0.3:
        operator = rng.choice(["+", "-", "*", "^", "%%", "%in%", ":", "==", "<", "&", "|"])
        return f"({random_expression(rng, depth - 1)} {operator} {random_expression(rng, depth - 1)})"
    arguments = [random_expression(rng, depth - 1) for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3, 4]))]
    return f"{rng.choice(list(FUNCTIONS))}({', '.join(arguments)})"


def test_random_expressions_raise_only_our_errors():
    rng = random.Random(0)
    accepted = 0
    for _ in range(3000):
        expression = random_expression(rng, rng.randint(1, 3))
        try:
            variable, values = compute(expression, TABLE)
            if variable.kind != "number":
                levels_of(variable, values)
        except BigregError:
            continue
        accepted += 1
        assert len(spelt(values)) == len(TABLE) * len(variable.suffixes), expression
    assert accepted > 500


@pytest.mark.parametrize("size", [50, 2**52, 2**60])
@pytest.mark.parametrize("divisor", [7, -3, 0.3, 2**40 + 1])
def test_remainders_and_quotients_are_exact(size, divisor):
    x = np.random.default_rng(0).integers(-size, size, 200).astype(float)
    table = pa.record_batch({"x": x})
    for operator, expected in (("%%", x % divisor), ("%/%", x // divisor)):
        variable = compile_variable("v", f"x {operator} ({divisor})", table.schema, {})
        assert evaluate([variable], {}, table)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "i8"])
@pytest.mark.parametrize("start", [0, 3, 8, 13])
def test_nulls_keep_their_places_in_a_slice(dtype, start):
    values = np.arange(40, dtype=dtype)
    table = pa.record_batch({"x": pa.array(values, mask=values % 3 == 1)}).slice(start, 21)
    [found] = evaluate([compile_variable("x", "x", table.schema, {})], {}, table)
    assert spelt(found) == table["x"].to_pylist()
