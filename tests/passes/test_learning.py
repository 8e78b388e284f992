from fractions import Fraction

import cut_table
import numpy as np
import pytest
from cut_table import CutTable, compute

from bigreg.errors import DataError

RNG = np.random.default_rng(0)
COLUMNS = {"x": RNG.normal(size=200), "z": RNG.random(200), "k": RNG.integers(0, 4, 200)}


@pytest.mark.parametrize(
    ("expressions", "count"),
    [
        (["x", "log(z)", "factor(k)", "poly(x, 3, raw = TRUE)", "cut(x, c(0, 1))"], 0),
        (["bs(x, knots = 0, Boundary.knots = c(-4, 4))", "scale(x, 1, 2)"], 0),
        (["poly(x, z, degree = 2)", "scale(z)", "ns(x, 4)", "I(mean(x) * sd(z) + max(k))", "cut(z, 3)"], 1),
        (["poly(scale(x), 2)", "bs(z, df = 5)"], 2),
    ],
)
def test_transforms_share_their_passes(expressions, count):
    source = CutTable(COLUMNS, 64)
    cut_table.learned(expressions, source)
    assert source.passes == count


def test_a_known_basis_is_reused_as_far_as_it_goes():
    known = cut_table.learned(["poly(scale(x), 2)", "scale(k)"], CutTable(COLUMNS))
    other = CutTable({name: values[:50] for name, values in COLUMNS.items()})
    reused = cut_table.learned(["poly(scale(x), degree = 2)"], other, known)
    assert other.passes == 0
    assert len(reused) == 2 and reused.items() < known.items()
    assert cut_table.learned(["scale(k)", "scale(z)"], other, known).keys() - known.keys()
    assert other.passes == 1


@pytest.mark.parametrize("rows", [777, 10**6])
@pytest.mark.parametrize("name", ["uniform", "far from zero", "sorted", "skewed", "21 values"])
def test_polynomials_of_degree_20_are_orthonormal(name, rows):
    rng = np.random.default_rng(1)
    x = {
        "uniform": rng.random(20_000),
        "far from zero": 1.7e9 + rng.random(20_000),
        "sorted": np.arange(20_000.0),
        "skewed": rng.beta(1, 3, 20_000),
        "21 values": np.sort(rng.integers(0, 21, 20_000)) / 10,
    }[name]
    columns = compute("poly(x, 20)", {"x": x}, rows)[1]
    columns = np.column_stack([np.full(len(x), len(x) ** -0.5), columns])
    np.testing.assert_allclose(columns.T @ columns, np.eye(21), atol=1e-9)


def test_scale_keeps_its_digits_far_from_zero():
    x = 1e12 + COLUMNS["x"]
    exact = [Fraction(value) for value in x]
    mean = sum(exact) / len(x)
    sd = float(sum((value - mean) ** 2 for value in exact) / (len(x) - 1)) ** 0.5
    [learned] = cut_table.learned(["scale(x)"], CutTable({"x": x}, 7)).values()
    assert learned == pytest.approx((float(mean), sd), rel=1e-15)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("poly(k, 4)", "distinct values of k, which is 4"),
        ("scale(log(k))", r"log\(k\) is infinite in a row of the table"),
        ("poly(x + NA, 2)", "missing in every row"),
        ("I(x - median(x + NA))", "missing in every row"),
    ],
)
def test_data_that_cannot_be_learned_from(expression, words):
    with pytest.raises(DataError, match=words):
        compute(expression, COLUMNS, 16)
