"""The negative binomial's theta, by Newton steps that share the passes of Fisher scoring.

It is orthogonal to the coefficients, so both can move at once.
"""

from collections.abc import Mapping

import numpy as np
from scipy import special

from bigreg.errors import ConvergenceError
from bigreg.estimators.glm.families import Family, Observed

_LONGEST = 2.0  # Of a step in the log of theta.
_POISSON = 1e5  # With theta this many times the mean, the variance is the Poisson's.


def theta_sums(theta: float, observed: Observed, mu: np.ndarray) -> dict[str, float]:
    """The log-likelihood's slope and negative curvature in the log of theta."""
    table, total = observed.tabulated(), observed.total
    excess, inverse = observed.y - mu, np.reciprocal(mu + theta)
    excess *= inverse
    slope = table.total(special.digamma(theta + table.y) - special.digamma(theta))
    slope -= total(np.log1p(mu / theta)) + total(excess)
    bend = table.total(special.zeta(2, theta) - special.zeta(2, theta + table.y))
    bend -= total((excess + mu / theta) * inverse)
    return {"theta slope": theta * slope, "theta bend": theta * (theta * bend - slope)}


def theta_step(sums: Mapping[str, float]) -> tuple[float, float]:
    """The step in the log of theta, and the deviance that it promises to gain."""
    slope, bend = sums["theta slope"], sums["theta bend"]
    if slope > 0:
        step = slope / max(bend, slope / _LONGEST)
    else:  # Near the Poisson the likelihood is flat in theta, but a parabola in its inverse.
        step = -min(float(np.log1p(slope / (slope - bend))), _LONGEST) if bend > slope else -_LONGEST
    return step, step * slope


def theta_error(family: Family, sums: Mapping[str, float]) -> float:
    """The standard error of an estimated theta, from the curvature at the fitted means, as in MASS."""
    bend = sums["theta bend"] + sums["theta slope"] if family.estimated else 0.0
    return family.parameters["theta"] / bend**0.5 if bend > 0 else np.nan


def check_finite(theta: float, mean: float, response: str) -> None:
    if theta > _POISSON * max(mean, 1):
        raise ConvergenceError(
            f"Theta runs to infinity, since {response} varies no more than a Poisson count does; use "
            'family="poisson".'
        )
