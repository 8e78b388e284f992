import random

import pytest

from bigreg.errors import FormulaError
from bigreg.formula import column_names, deparse, parse_expression, parse_formula, update_formula

PIECES = [
    *["y", "x", "a.b", "`a b`", ".", "T", "1", "0", "2", "1e5", "0x1F", "3L", "1e999", "'s'", "NA", "NULL"],
    *["~", "+", "-", "*", "/", ":", "^", "**", "%in%", "%%", "|", "&", "!", "<", "==", "=", ","],
    *["(", ")", "(", ")", "log(", "offset(", "I(", "C(", "Q(", "a::b(", "[", "]", " "],
    *["`", '"', "\\", "%", "$", "#", "\n", "é", "\0", "\ud800", "²", "'\\u{110000}'", "``", "_"],
]


@pytest.mark.parametrize(
    ("text", "marked", "words"),
    [
        ("y ~ x + * z", "* z", "is missing before"),
        ("y ~ x +", "", "missing at the end"),
        ("y ~ log(x + 1", "(x + 1", "never closed"),
        ("y ~ x)", ")", "out of place"),
        ("y ~ unit cost", "cost", "backticks"),
        ("y ~ `unit cost", "`unit cost", "never closed"),
        ("y ~ d$x", "$x", "column alone"),
        ("y ~ x[1]", "[1]", "cannot index"),
        ("y ~ I(x % 2)", "% 2)", "%%"),
        ("y ~ I(1 < x < 2)", "< 2)", "chained"),
        ("y ~ 2 * x", "2 * x", r"I\("),
        ("y ~ 1/x", "1/x", r"I\("),
        ("y ~ x + 2", "2", "Only 0 and 1"),
        ("y ~ x^z", "z", "power"),
        ("y ~ 'x'", "'x'", "backticks"),
        ("y ~ x + (1 | g)", "(1 | g)", "Random effects"),
        ("y ~ log(.)", ".)", "name the column"),
        ("y ~ x ~ z", "z", "only one ~"),
        ("y = x", "= x", "needs a ~"),
    ],
)
def test_errors_point_at_the_place(text, marked, words):
    with pytest.raises(FormulaError, match=words) as raised:
        parse_formula(text)
    _, shown, mark = str(raised.value).split("\n")
    assert shown[mark.index("^") :] == marked


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("wrist-10*height=0", "wrist - 10 * height = 0"),
        ("np.log(x)**2", "np.log(x)^2"),
        ("bs(Q('a b'),knots=[1,2])", "bs(`a b`, knots = c(1, 2))"),
        ("'\\u00e9\\x41' # note", '"éA"'),
    ],
)
def test_other_spellings(text, printed):
    assert deparse(parse_expression(text)) == printed


def test_constants_and_contrasts_are_not_columns():
    expr = parse_expression("f(b, T * pi, C(g, sum), raw = F, a + b)")
    assert column_names(expr) == ("b", "g", "a")
    assert column_names(expr, {"T", "sum"}) == ("b", "T", "g", "a")
    assert column_names(parse_expression("T")) == ("T",)


@pytest.mark.parametrize(
    "text",
    ["(" * 50_000, "-" * 5000 + "x", "f(" * 5000, "x^" * 5000 + "x", "(" * 50 + "x" + ":x*x+x<x&x)" * 50],
    ids=lambda text: text[:6],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(FormulaError, match="nested more than"):
        parse_formula("y ~ " + text)


def test_random_text_is_refused_or_survives_printing():
    rng = random.Random(0)
    old = parse_formula("y ~ x + offset(z) | g")
    accepted = 0
    for _ in range(20_000):
        text = rng.choice(["", "y ~ ", "y ~ x"]) + "".join(rng.choices(PIECES, k=rng.randint(0, 7)))
        try:
            expr = parse_expression(text)
            assert parse_expression(deparse(expr, exact=True)) == expr, text
            parse_formula(text, ["y", "x", "", "."])
            new = update_formula(old, text)
        except FormulaError:
            continue
        accepted += 1
        assert set(map(frozenset, parse_formula(new.text).terms)) == set(map(frozenset, new.terms)), text
    assert accepted > 500
