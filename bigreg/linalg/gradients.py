"""Iterations that learn from their earlier steps: conjugate gradients, and Anderson's extrapolation."""

from collections.abc import Callable

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]
_NEAR, _RELAPSE = 1e-9, 1e3


def conjugate_gradients(
    times: Operator,
    preconditioner: np.ndarray | float,
    right: np.ndarray,
    tolerance: float,
    most: int,
    hurried: bool = False,
) -> np.ndarray | None:
    """Solve for each column. None if that takes over `most` iterations or, if `hurried`, looks likely to.

    The matrix and the columns are scaled so that their rounding is that of a unit norm. A column is done when
    its backward error is within `tolerance`. If the matrix is singular, rounding may put that out of reach:
    the error then turns back, and the best solution is kept.
    """
    # By column, since numpy is several times slower along short rows.
    residual, places = np.array(right, order="F"), np.arange(right.shape[1])
    result, x, direction = (np.zeros_like(residual) for _ in range(3))
    before, least = np.ones(len(places)), np.full(len(places), np.inf)
    worst: list[float] = []  # The greatest error that is left after each iteration.
    for count in range(most + 1):
        errors = np.sqrt(_dots(residual, residual))
        reached = errors <= tolerance * (1 + np.sqrt(_dots(x, x)))
        if (best := (errors < least) & (reached | (errors < _NEAR))).any():
            result[:, places[best]], least[best] = x[:, best], errors[best]
        if (done := (reached & (least < np.inf)) | (errors > _RELAPSE * least)).any():
            if done.all():
                return result
            x, direction, residual = x[:, ~done], direction[:, ~done], residual[:, ~done]
            before, least, places = before[~done], least[~done], places[~done]
        worst.append(min([np.minimum(errors[~done], least).max(), *worst[-1:]]))
        if hurried and 8 * count >= most:
            # The first iterations are quick on any system, so the later half sets the pace.
            pace = (worst[-1] / worst[count // 2]) ** (2 / count)
            if worst[-1] * pace ** (2 * most - count) > tolerance:
                break
        step = preconditioner * residual
        now = _dots(residual, step)
        direction *= now / before
        direction += step
        product = np.asfortranarray(times(direction))
        if not ((curvature := _dots(direction, product)) > 0).all():
            if (least[~(curvature > 0)] == np.inf).any():
                break
            least[~(curvature > 0)], curvature = 0, np.where(curvature > 0, curvature, np.inf)
        x += direction * (now / curvature)
        residual -= product * (now / curvature)
        before = now
    return None


def extrapolated(places: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Anderson's step: from the last of `places` to the fixed point, if the `moves` were linear."""
    changes = np.diff(moves, axis=0)
    sizes = abs(changes).max(axis=1) + np.finfo(float).tiny
    shares = np.linalg.lstsq(changes.T / sizes, moves[-1], rcond=1e-4)[0] / sizes
    return moves[-1] - shares @ (np.diff(places, axis=0) + changes)


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
