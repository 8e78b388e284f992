"""Iterations that learn from their earlier steps: conjugate gradients, and Anderson's extrapolation."""

from collections.abc import Callable

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]


def conjugate_gradients(
    times: Operator, preconditioned: Operator, right: np.ndarray, tolerance: float, most: int
) -> np.ndarray | None:
    """Solve for each column, or give None if they are not all done in `most` iterations.

    The matrix and the columns are scaled so that their rounding is that of a unit norm. A column is done when
    its backward error is within `tolerance`.
    """
    result, places = np.zeros_like(right), np.arange(right.shape[1])
    x, direction, residual, before = result.copy(), result.copy(), right.copy(), np.ones(len(places))
    for _ in range(most + 1):
        done = np.sqrt(_dots(residual, residual)) <= tolerance * (1 + np.sqrt(_dots(x, x)))
        if done.any():
            result[:, places[done]] = x[:, done]
            if done.all():
                return result
            x, direction, residual, before, places = (
                array.compress(~done, axis=-1) for array in (x, direction, residual, before, places)
            )
        step = preconditioned(residual)
        now = _dots(residual, step)
        direction *= now / before
        direction += step
        product = times(direction)
        if not ((curvature := _dots(direction, product)) > 0).all():
            break
        x += direction * (now / curvature)
        residual -= product * (now / curvature)
        before = now
    return None


def extrapolated(places: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """From the last of `places` to where an iteration would rest, if its `moves` there were linear."""
    changes = np.diff(moves, axis=0)
    sizes = abs(changes).max(axis=1) + np.finfo(float).tiny
    shares = np.linalg.lstsq(changes.T / sizes, moves[-1], rcond=1e-4)[0] / sizes
    return moves[-1] - shares @ (np.diff(places, axis=0) + changes)


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
