"""Knots that fall on the boundary, as with many zeros."""

from dataclasses import replace

import numpy as np
import pytest

import bigreg

X = np.r_[np.zeros(40), np.arange(1.0, 31), np.full(30, 40.0)]
ROWS = {"x": X, "y": np.sqrt(X) + np.sin(np.arange(100))}


@pytest.mark.parametrize(
    ("learned", "spelt"),
    [
        ("ns(x, 4)", "ns(x, knots = c(1.3125, 10.5, 36.3125))"),
        ("bs(x, 6)", "bs(x, knots = c(1.3125, 10.5, 36.3125))"),
        (
            "ns(x, 4, Boundary.knots = c(0, 50))",
            "ns(x, knots = c(1.3125, 10.5, 40), Boundary.knots = c(0, 50))",
        ),
    ],
)
def test_they_move_an_eighth_of_the_way_to_the_next(learned, spelt):
    first, second = (list(bigreg.lm(f"y ~ {term}", ROWS).coef().values()) for term in (learned, spelt))
    assert None not in first and first == pytest.approx(second)


def test_a_natural_spline_needs_one_knot_inside():
    with pytest.raises(bigreg.DataError, match="all the knots"):
        bigreg.lm("y ~ ns(x, 2)", ROWS | {"x": np.maximum(X - 25, 0)})


def test_a_model_keeps_the_knots_that_it_holds():
    fit = bigreg.lm("y ~ ns(x, 4)", ROWS)
    basis = dict.fromkeys(fit.spec.basis, (0.0, 0.0, 10.5, 40.0, 40.0))
    held = bigreg.lm(
        "y ~ ns(x, 4)",
        ROWS,
        basis=replace(fit, estimate=replace(fit.estimate, spec=replace(fit.spec, basis=basis))),
    )
    spelt = bigreg.lm("y ~ ns(x, knots = c(0, 10.5, 40))", ROWS)
    np.testing.assert_allclose(held.model_matrix(), spelt.model_matrix())
