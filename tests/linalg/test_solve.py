"""The rank rule."""

import numpy as np
import pytest

from bigreg.linalg.solve import Tolerance, solve
from bigreg.linalg.triangular import triangle


def solved(x, y, floor=0.0):
    norms = np.linalg.norm(x, axis=0)
    return solve(triangle(np.column_stack([x, y])), Tolerance(1e-14 * norms, floor * norms), len(y))


@pytest.mark.parametrize("seed", range(20))
def test_the_later_redundant_columns_go_and_the_rest_are_least_squares(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(40, 12)), rng.normal(size=40)
    redundant = np.sort(rng.choice(12, 4, replace=False))
    for column in redundant:
        x[:, column] = x[:, :column] @ rng.integers(-2, 3, column)
    kept = np.setdiff1d(np.arange(12), redundant)
    expected, rss = np.linalg.lstsq(x[:, kept], y)[:2]

    solution = solved(x * 10.0 ** np.arange(-60, 60, 10), y)

    assert solution.kept.tolist() == kept.tolist()
    assert solution.estimates * 10.0 ** np.arange(-60, 60, 10)[kept] == pytest.approx(expected, rel=1e-9)
    assert solution.rss == pytest.approx(rss[0], rel=1e-12)


def test_a_small_difference_of_large_columns_is_aliased():
    a, b, y = np.random.default_rng(0).normal(size=(3, 100))
    assert solved(np.column_stack([a * 1e9, a * 1e9 + b, b]), y).kept.tolist() == [0, 1]


def test_the_floor_drops_what_rounding_alone_would_keep():
    a, b, y = np.random.default_rng(0).normal(size=(3, 100))
    x = np.column_stack([a, a + 1e-9 * b])
    assert (solved(x, y).rank, solved(x, y, floor=1e-7).rank) == (2, 1)


def test_the_rank_never_exceeds_the_rows():
    rng = np.random.default_rng(1)
    solution = solved(rng.normal(size=(3, 7)), rng.normal(size=3))
    assert (solution.kept.tolist(), solution.rss) == ([0, 1, 2], 0.0)
