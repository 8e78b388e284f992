"""Tests that a smooth is zero, which allow for its penalty as mgcv's summary does.

Both are Wood's, from Biometrika 100 (2013), pages 221 and 1005.
"""

import numpy as np

from bigreg.estimators.gam.fit import PenalisedFit
from bigreg.estimators.gam.reml import STIFFNESS
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Columns
from bigreg.linalg.triangular import invert_upper, solve_upper, triangle

Test = tuple[float, float, float]  # The reference degrees of freedom, the chi-squared statistic, the p-value.


def smooth_tests(fit: PenalisedFit, covariance: Covariance, dispersion: float) -> Columns:
    """A row for each smooth. The statistic is chi-squared if the dispersion is known, and otherwise F."""
    smooths, tests = fit.problem.smooths, []
    root = fit.spread(covariance.root if covariance.middle is None else covariance.signed_roots[0], 0.0)
    for place, smooth in enumerate(smooths):
        shrinks_to_zero = smooth.rank + (smooth.means is not None) == len(smooth.columns)
        if not (
            np.isfinite(root).all() and root[smooth.columns].any() and fit.factor[:, smooth.columns].any()
        ):
            tests.append((np.nan,) * 3)
        elif shrinks_to_zero:
            tests.append(_variance_test(fit, place, root, covariance.df, dispersion))
        else:
            tests.append(_curve_test(fit, place, root, covariance.df))
    df, statistic, p_value = np.array(tests).reshape(-1, 3).T
    return {
        "term": np.array([smooth.name for smooth in smooths], dtype=str),
        "edf": fit.penalised.edf,
        "ref_df": df,
        "statistic": statistic if np.isinf(covariance.df) else statistic / df,
        "p_value": p_value,
    }


def _curve_test(fit: PenalisedFit, place: int, root: np.ndarray, df_residual: float) -> Test:
    """Wald's test of the smooth's values, under a pseudo-inverse of fractional rank."""
    smooth, rank = fit.problem.smooths[place], max(fit.penalised.reference_df[place], 1.0)
    x = fit.factor[:, smooth.columns]
    values = x @ np.nan_to_num(fit.coefficients[smooth.columns])
    vectors, scales, _ = np.linalg.svd(x @ triangle(root[smooth.columns].T).T, full_matrices=False)
    # The statistic depends on the vectors' signs, and the p-value does not. They are mgcv's, which go by the
    # first column of its basis: that of the values at the knots, centred by a reflection.
    assert smooth.spline is not None
    cardinal = np.linalg.inv(smooth.spline.columns(smooth.spline.knots[: len(smooth.columns)]).T)
    if smooth.means is not None:
        cardinal = cardinal @ np.linalg.qr((smooth.means @ cardinal)[:, None], mode="complete").Q[:, 1:]
    whole, part = int(rank), rank % 1
    used = slice(whole + (part > 0))
    z = (values @ vectors)[used] / np.copysign(scales, x @ cardinal[:, 0] @ vectors)[used]
    weights, crossed = np.ones(len(z)), 0.0
    if part:
        # The last two directions share the matrix [[1, b], [b, part]].
        crossed = 2 * np.sqrt(part * (1 - part) / 2) * z[-2] * z[-1]
        z[-1] *= np.sqrt(part)
        weights[-2:] = (1 + part + np.array([1, -1]) * np.sqrt(1 - part**2)) / 2
    tails = [chi_squared_tail(z @ z + sign * crossed, weights, df_residual) for sign in (1, -1)]
    return rank, z @ z + crossed, sum(tails) / 2


def _variance_test(
    fit: PenalisedFit, place: int, root: np.ndarray, df_residual: float, dispersion: float
) -> Test:
    """The test that a variance component is zero, with other random effects as noise."""
    smooths = fit.problem.smooths
    columns = smooths[place].columns[smooths[place].means is not None :]
    inverse = fit.spread(fit.solution.inverse, 0.0)[columns]
    noise = [other for other, smooth in enumerate(smooths) if smooth.spline is None and other != place]
    r = triangle((_with_noise(fit, noise)[columns] if noise else inverse).T) * np.sqrt(dispersion)
    z, spread = (solve_upper(r, each, transposed=True) for each in (fit.coefficients[columns], root[columns]))
    # The covariance of z over new responses is the Bayesian one less the share of the prior.
    variance = spread @ spread.T
    for other in range(len(smooths)):
        if other not in noise:
            prior = solve_upper(r, inverse @ fit.whitened_penalty(other).T, transposed=True)
            variance -= dispersion * (prior @ prior.T)
    weights = np.linalg.eigvalsh(variance)
    weights = weights[weights > max(1e-12 * weights[-1], 1e-13)]
    return len(weights) or np.nan, z @ z, chi_squared_tail(z @ z, weights, df_residual)


def _with_noise(fit: PenalisedFit, noise: list[int]) -> np.ndarray:
    """The inverse triangle of the other columns, weighted by the covariance that these effects give y."""
    problem, smoothing = fit.problem, fit.penalised.smoothing
    effects = [problem.smooths[place].columns for place in noise]
    fixed = np.setdiff1d(fit.solution.kept, np.concatenate(effects))
    x = fit.factor[:, [*fixed, -1]]
    rows = [
        np.exp(-smoothing[place] / 2) * fit.factor[:, own].T @ x
        for place, own in zip(noise, effects, strict=True)
    ]
    rows += [
        problem.penalty_rows(p, smoothing, fixed, STIFFNESS) for p in range(len(smoothing)) if p not in noise
    ]
    result = np.zeros((fit.coding.width, len(fixed)))
    result[fixed] = invert_upper(triangle(np.vstack(rows), triangle(x))[:-1, :-1])
    return result


def chi_squared_tail(x: float, weights: np.ndarray, df_residual: float) -> float:
    """The chance that a weighted sum of squared normals exceeds `x` times an independent mean square.

    The moment generating function is inverted along a ray from the saddle point of the smaller tail, tilted
    to the side where it dies away. So nothing cancels, and tiny chances keep their digits.
    """
    if not (len(weights) and x > 0):
        return 1.0
    upper = x > weights.sum()
    limit = 0.5 / weights.max() if upper else -min(df_residual / 2, len(weights) + 2) / x

    def log_integrand(s: np.ndarray) -> np.ndarray:
        scale = s * x if np.isinf(df_residual) else df_residual / 2 * np.log1p(2 * s * x / df_residual)
        return -np.log(1 - 2 * np.outer(s, weights)).sum(axis=1) / 2 - scale - np.log(s / limit)

    grid = limit / (1 + np.exp(np.arange(-12, 12, 0.02)))
    saddle = grid[log_integrand(grid).argmin()]
    rays = [abs(saddle) * np.exp(np.arange(-25, 35, 0.1) + 1j * np.pi * turn) for turn in (3 / 8, 5 / 8)]
    logs = min((log_integrand(saddle + ray) + np.log(ray) for ray in rays), key=lambda own: own.real.max())
    return float((not upper) + 0.1 * np.exp(logs).sum().imag / (np.pi * limit))
