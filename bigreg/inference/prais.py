"""Iterated Prais-Winsten estimation, from the second moments of the rows and their lags."""

from dataclasses import dataclass

import numpy as np

from bigreg.design.coding import Coding
from bigreg.errors import ModelError
from bigreg.linalg.solve import Tolerance, solve
from bigreg.linalg.triangular import column_norms, triangle
from bigreg.moments.recode import column_tolerance

MAX_ITERATIONS = 5000
_SETTLED = 1e-13
_NOISY = 1e-8  # A change below this that has stopped shrinking is rounding.


@dataclass(frozen=True, eq=False)
class PraisWinsten:
    rho: float
    factor: np.ndarray  # The square triangle of the transformed [X y].
    tolerance: Tolerance
    rss: float  # Of the residuals as they are, untransformed.
    rounding: float  # Of its root.


def prais_winsten(
    coding: Coding, first: np.ndarray, later: np.ndarray, earlier: np.ndarray, nobs: int
) -> PraisWinsten:
    """From least squares, alternate rho, the slope of the residuals on their lags, and the fit given rho.

    `first` is the first row of [X y]. `later` and `earlier` stand for rows 2 to n and 1 to n - 1, and like
    `coded_columns` are centred below their first row.
    """
    plain = np.vstack([later, first])
    norms, centred = column_norms(plain), np.vstack([later[1:], first - later[0] / np.sqrt(nobs - 1)])
    tolerance = column_tolerance(coding, norms[:-1], column_norms(centred)[:-1])
    factor = triangle(plain)
    solution = solve(factor, tolerance, nobs)
    # The transform can be undone, so it aliases the columns that least squares does, and no others.
    floor = np.full(coding.width, np.inf)
    floor[solution.kept] = 0
    tolerance = Tolerance(np.zeros(coding.width), floor)

    rho, before = 0.0, np.inf
    for _ in range(MAX_ITERATIONS):
        combination = np.append(np.zeros(coding.width), 1)
        combination[solution.kept] = -solution.estimates
        residuals, rounding = plain @ combination, 1e-13 * float(norms @ abs(combination))
        size = float(column_norms(residuals[:, None])[0])
        if size <= rounding / 100:
            raise ModelError("The model fits exactly, so its errors have no correlation; leave out ar1=True.")
        lags = earlier @ combination / size
        estimate = float(residuals[:-1] @ lags / size / (lags @ lags))
        if not abs(estimate) < 1:
            raise ModelError(
                f"The residuals are not stationary: their slope on their lags is {estimate:.6g}, and must "
                "lie between -1 and 1; fit differences, or add the trend that they follow."
            )
        change = abs(estimate - rho)
        if change <= _SETTLED or before <= change <= _NOISY:
            return PraisWinsten(rho, factor, tolerance, size**2, rounding)
        rho, before = estimate, change
        factor = triangle(np.vstack([later - rho * earlier, np.sqrt((1 - rho) * (1 + rho)) * first]))
        solution = solve(factor, tolerance, nobs)
    raise ModelError(
        f"The correlation of the errors did not converge in {MAX_ITERATIONS:,} iterations, and was last "
        f'{rho:.6g}; fit without ar1=True, and use vcov="HAC".'
    )
