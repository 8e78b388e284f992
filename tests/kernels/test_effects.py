"""A sweep over cells, against the sums that it stands for."""

import os

import numpy as np
import pytest

from bigreg.kernels.effects import THROUGH, sweep
from bigreg.kernels.lanes import LANES

RNG = np.random.default_rng(0)
NO_VALUES = np.zeros((0, 0))


def levels_of(sets):
    return (RNG.integers(7, size=(sets, 300)) + 7 * np.arange(sets)[:, None]).astype(np.uint32)


@pytest.mark.parametrize("sets", [2, 3, 5])
@pytest.mark.parametrize("sloped", [False, True])
def test_a_sweep_sums_over_the_cells(sets, sloped):
    levels, weights, x = levels_of(sets), RNG.random(300), RNG.normal(size=(7 * sets, LANES))
    values = RNG.normal(size=levels.shape) if sloped else np.ones(levels.shape)
    found, expected = np.zeros((2, *x.shape))
    sweep(levels, weights, values if sloped else NO_VALUES, THROUGH, x, found)
    totals = weights[:, None] * (values[..., None] * x[levels]).sum(axis=0)
    np.add.at(expected, levels[1:], values[1:, :, None] * totals)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.skipif(not os.environ.get("NUMBA_BOUNDSCHECK"), reason="It would read out of bounds.")
def test_bounds_checks_reach_the_lanes():
    x = np.zeros((13, LANES))
    with pytest.raises(IndexError):
        sweep(levels_of(2), np.ones(300), NO_VALUES, THROUGH, x, x.copy())
