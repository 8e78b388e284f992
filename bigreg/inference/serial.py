"""The distribution of the Durbin-Watson statistic, e'Ae / e'e, under independent normal errors.

It depends on the model's columns. U stands for them made orthonormal, a row for each row of the data.
"""

import numpy as np
from scipy import special

EXACT_BELOW = 100  # Rows, as in `lmtest::dwtest`.
ALTERNATIVES = ("greater", "two.sided", "less")  # For the autocorrelation.


def exact_tails(statistic: float, u: np.ndarray) -> tuple[float, float]:
    """The chances of a lower and of a higher statistic."""
    residual_space = np.linalg.qr(u, mode="complete")[0][:, u.shape[1] :]
    steps = np.diff(residual_space, axis=0)
    weights = np.linalg.eigvalsh(steps.T @ steps) - statistic
    return _chance_below_zero(weights), _chance_below_zero(-weights)


def normal_tails(
    statistic: float, rows: int, ends: np.ndarray, lagged: np.ndarray, second_trace: float
) -> tuple[float, float]:
    """The tails of the normal approximation, from the exact mean and variance.

    `ends` are the first two and the last two rows of U, `lagged` is the symmetric part of the cross-product
    of its rows with those before them, and `second_trace` the trace of that for two rows before.
    """
    size, outer, inner = len(lagged), ends[[0, 3]], ends[[1, 2]]
    form = 2 * np.eye(size) - outer.T @ outer - 2 * lagged  # U'AU
    bands = 6 * size - 8 * np.trace(lagged) + 2 * second_trace
    squared = bands - 4 * np.vdot(outer, outer) + 2 * np.vdot(outer, inner)  # The trace of U'AAU.
    first, second = 2 * (rows - 1) - np.trace(form), 2 * (3 * rows - 4) - 2 * squared + np.vdot(form, form)
    df = rows - size
    mean = first / df
    z = (statistic - mean) / np.sqrt(2 * (second - first * mean) / (df * (df + 2)))
    return float(special.ndtr(z)), float(special.ndtr(-z))


def p_value(tails: tuple[float, float], alternative: str) -> float:
    return {"greater": tails[0], "less": tails[1], "two.sided": 2 * min(tails)}[alternative]


def _chance_below_zero(weights: np.ndarray) -> float:
    """The chance that a weighted sum of squared normals is negative.

    Its moment generating function is inverted along a line through the saddle point, where nothing
    cancels, so that a tiny chance keeps its digits. The trapezoid rule converges geometrically there.
    """
    if weights.min() >= 0 or weights.max() <= 0:
        return float(weights.max() <= 0)
    weights = weights / -weights.min()

    def log_integrand(s: np.ndarray) -> np.ndarray:
        return -np.log(1 + 2 * np.multiply.outer(s, weights)).sum(axis=1) / 2 - np.log(s)

    candidates = np.linspace(0, 0.5, 502)[1:-1]
    saddle = candidates[log_integrand(candidates).argmin()]
    step = 0.02
    heights = min(saddle, 0.5 - saddle) * np.exp(np.arange(-40, 45, step))
    return min(float(np.exp(log_integrand(saddle + 1j * heights)).real @ heights) * step / np.pi, 1.0)
