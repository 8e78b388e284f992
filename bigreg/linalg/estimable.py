"""Estimability: which rows have a prediction that does not depend on the choice of aliased columns."""

import numpy as np

from bigreg.linalg.solve import Tolerance

_SKETCH = 2  # Random combinations of the null vectors. With two, no row passes by chance.
_SLACK = 1e-5  # A row's departure from a dependence, in the columns' standard deviations, that is ignored.
_ARITHMETIC = 1e-14  # The least rounding of a column, as a share of its norm.
_ZERO = 1e-9  # The departure that is ignored in a column of zeros, which has no scale.


def null_directions(
    factors: np.ndarray, kept: np.ndarray, tolerance: Tolerance, intercept: bool, weights: np.ndarray
) -> np.ndarray:
    """For each triangle of [X y] a narrow matrix N, such that a row x is estimable if |x N| <= 1.

    Every argument but `kept` has a first axis for the fits. `weights` are their total weights, roughly; an
    intercept's column gives them exactly. N combines the null vectors of X, each in units of the most that
    rounding can move a row off the dependence.
    """
    count, width, rank = len(factors), factors.shape[2] - 1, len(kept)
    aliased, x = np.setdiff1d(np.arange(width), kept), factors[..., :width]
    r = np.asarray(np.linalg.qr(x[..., np.concatenate([kept, aliased])], mode="r"))
    null = np.zeros((count, width, len(aliased)))
    null[:, aliased] = np.eye(len(aliased))
    null[:, kept] = -np.linalg.solve(r[:, :rank, :rank], r[:, :rank, rank:])

    spread = np.hypot.reduce(x[:, int(intercept) :], axis=1)
    floor = np.nan_to_num(tolerance.floor, posinf=0)  # An infinite one only marks a column as aliased.
    rounding = np.maximum(tolerance.rounding, _ARITHMETIC * np.hypot.reduce(x, axis=1))
    known = _SLACK * spread + 100 * rounding + 10 * floor
    left = np.hypot.reduce(r[:, rank:, rank:], axis=1)  # No row of the fit departs by more.
    root = abs(x[:, 0, 0]) if intercept else np.sqrt(weights)
    allowed = (np.einsum("pi,pij->pj", known, abs(null)) + 4 * left) / root[:, None]
    mix = np.random.RandomState(0).standard_normal((len(aliased), _SKETCH)) / np.sqrt(len(aliased))
    return (null / np.where(allowed > 0, allowed, _ZERO)[:, None]) @ mix
