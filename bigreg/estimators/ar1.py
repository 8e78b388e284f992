"""AR(1) errors, by iterated Prais-Winsten estimation on the second moments of the rows and their lags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.spec import Spec
from bigreg.engine import Program
from bigreg.errors import ModelError
from bigreg.expressions.values import Level
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.linalg.solve import Tolerance, solve
from bigreg.linalg.triangular import column_norms, norm, triangle
from bigreg.model.estimate import Estimate
from bigreg.model.estimator import Context
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    INFLUENCE,
    INTERVALS,
    LEAST_SQUARES,
    LEVERAGE,
    MOMENTS,
    NOISE,
    RESIDUALS,
    SCORES,
    SUMS_OF_SQUARES,
    Part,
)
from bigreg.model.row_set import Checksum
from bigreg.moments.lagged import LaggedMoments
from bigreg.moments.partial import Counts
from bigreg.moments.recode import column_tolerance
from bigreg.moments.working import check_usable
from bigreg.output.summary import Summary

MAX_ITERATIONS = 5000
_SETTLED = 1e-13
_NOISY = 1e-8  # A change below this that has stopped shrinking is rounding.


@dataclass(frozen=True, eq=False)
class AutoregressiveEstimate(Estimate):
    """Least squares on the transformed rows. Its tests take `rho` as known."""

    counts: Counts
    levels: Mapping[str, Sequence[Level]]
    rho: float
    factor: np.ndarray  # The square triangle of the transformed [X y].
    tolerance: Tolerance  # It aliases the columns that least squares does, and no others.
    rss: float  # Of the residuals as they are, untransformed.
    rounding: float  # Of its root.

    kind, noun = "ar1", "a model with AR(1) errors"
    parts = frozenset({COEFFICIENTS, COVARIANCE, INTERVALS, NOISE, SUMS_OF_SQUARES})
    remedies: ClassVar[Mapping[Part, str]] = {
        SCORES: 'fit without ar1=True, and use vcov="HAC"',
        **dict.fromkeys(
            [RESIDUALS, LEAST_SQUARES, LEVERAGE, INFLUENCE, MOMENTS], "ask the fit without ar1=True"
        ),
    }

    def solve(self) -> Fit:
        fit, columns = Fit.solved(self.coding, self.factor, self.tolerance, self.counts), self.factor[:, :-1]
        # In a smaller model an aliased column may be needed, so tests of terms go by the usual tolerance.
        centred = column_norms(columns[self.coding.intercept :])
        return replace(fit, tolerance=column_tolerance(self.coding, column_norms(columns), centred))

    @property
    def checksum(self) -> Checksum:
        return Checksum(self.counts.nobs, self.rss, self.rounding)

    @property
    def noise(self) -> float:
        """The whole variance of an error, since a new row is taken to be far from the others."""
        return self.fit.variance / (1 - self.rho**2)

    def statistics(self) -> dict[str, Any]:
        """The measures of the transformed rows. The likelihood is the data's, with rho as a parameter."""
        statistics, jacobian = super().statistics(), float(np.log1p(-(self.rho**2)))
        return statistics | {
            "log_lik": statistics["log_lik"] + jacobian / 2,
            "aic": statistics["aic"] - jacobian + 2,
            "bic": statistics["bic"] - jacobian + float(np.log(statistics["nobs"])),
            "rho": self.rho,
        }

    def summary(self, usual: Summary, covariance: Covariance) -> Summary:
        note = (
            f"AR(1) errors by Prais-Winsten: rho = {self.rho:.6g}; the measures above are of the innovations"
        )
        return replace(usual, notes=[note])


def prais_winsten(spec: Spec, context: Context) -> Program[Estimate]:
    """The iterated Prais-Winsten estimate, from one pass. The iteration reads nothing."""
    moments = LaggedMoments(spec)
    series = yield moments
    check_usable(series.counts, spec, context.data)
    if (nobs := series.counts.nobs) < 3:
        raise ModelError(f"AR(1) errors need three usable rows or more, and {context.data} has {nobs}.")
    coding = spec.coding(series.levels)
    found = _iterated(coding, *moments.matrices(series, coding), nobs)
    return AutoregressiveEstimate(spec, series.counts, series.levels, *found)


def _iterated(
    coding: Coding, first: np.ndarray, later: np.ndarray, earlier: np.ndarray, nobs: int
) -> tuple[float, np.ndarray, Tolerance, float, float]:
    """Iterate from least squares, between rho (the slope of residuals on their lags) and the fit given rho.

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
        size = norm(residuals)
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
            return rho, factor, tolerance, size**2, rounding
        rho, before = estimate, change
        factor = triangle(np.vstack([later - rho * earlier, np.sqrt((1 - rho) * (1 + rho)) * first]))
        solution = solve(factor, tolerance, nobs)
    raise ModelError(
        f"The correlation of the errors did not converge in {MAX_ITERATIONS:,} iterations, and was last "
        f'{rho:.6g}; fit without ar1=True, and use vcov="HAC".'
    )
