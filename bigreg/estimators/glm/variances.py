"""The variance functions of the families, with the deviances that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Variance:
    of: Callable[[np.ndarray], np.ndarray]
    deviance: Callable[[np.ndarray, np.ndarray], np.ndarray]  # Of a response and a mean, at unit weight.
    means: tuple[float, float]  # A mean lies strictly between these.
    closed: bool  # Whether a response may equal them.
    responses: str  # The same in words.
    cancelling: Callable[
        [float], float
    ]  # About the size of the terms that cancel in a deviance, by the mean.


def _log_ratio(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """y log(y / mu), which is zero where y is."""
    result = y + (y == 0)
    result /= mu
    np.log(result, out=result)
    result *= y
    return result


def _twice(half: np.ndarray) -> np.ndarray:
    """A deviance from its half, which rounding may have left below zero."""
    half *= 2
    return np.maximum(half, 0, out=half)


def _chances(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """The probability of what happened, where that is a zero or a one."""
    chances = 1 - y
    chances -= mu
    return np.abs(chances, out=chances)


def _binomial(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    if np.dot(y, other := 1 - y):
        return _twice(_log_ratio(y, mu) + _log_ratio(other, 1 - mu))
    return -2 * np.log(_chances(y, mu))


def bernoulli_deviance(y: np.ndarray, mu: np.ndarray) -> float:
    """The total for zeros and ones. Logs are slow, and a product of eight chances does not underflow."""
    chances, rest = _chances(y, mu), len(y) % 8
    return -2 * float(np.log(chances[:rest]).sum() + np.log(chances[rest:].reshape(8, -1).prod(axis=0)).sum())


def _poisson(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    half = _log_ratio(y, mu)
    half += mu - y
    return _twice(half)


def _gamma(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    return _twice((y - mu) / mu - np.log(y / mu))


BINOMIAL = "mu(1-mu)"
VARIANCES = {
    "constant": Variance(
        np.ones_like, lambda y, mu: np.square(y - mu), (-np.inf, np.inf), True, "a number", lambda mean: 0
    ),
    BINOMIAL: Variance(lambda mu: mu * (1 - mu), _binomial, (0, 1), True, "from 0 to 1", lambda mean: 1),
    "mu": Variance(lambda mu: mu, _poisson, (0, np.inf), True, "zero or more", lambda mean: mean),
    "mu^2": Variance(np.square, _gamma, (0, np.inf), False, "above zero", lambda mean: 1),
    "mu^3": Variance(
        lambda mu: mu * mu * mu,
        lambda y, mu: np.square((y - mu) / mu) / y,
        (0, np.inf),
        False,
        "above zero",
        lambda mean: 0,
    ),
}


def tweedie(power: float) -> Variance:
    """mu^power. Between 1 and 2 it is that of a Poisson sum of gamma amounts, which can be zero."""
    if named := {0.0: "constant", 1.0: "mu", 2.0: "mu^2", 3.0: "mu^3"}.get(power):
        return VARIANCES[named]

    def deviance(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        half = (mu / (2 - power) - y / (1 - power)) * mu ** (1 - power)
        positive = np.flatnonzero(y > 0)  # Powers are slow, and most rows may be zero.
        half[positive] += y.take(positive) ** (2 - power) / ((1 - power) * (2 - power))
        return _twice(half)

    return replace(
        VARIANCES["mu" if power < 2 else "mu^2"],
        of=lambda mu: mu**power,
        deviance=deviance,
        cancelling=lambda mean: mean ** (2 - power) / abs((1 - power) * (2 - power)),
    )


def negative_binomial(theta: float) -> Variance:
    """mu + mu^2 / theta: that of a Poisson count whose rate has a gamma distribution."""
    return replace(
        VARIANCES["mu"],
        of=lambda mu: mu * (1 + mu / theta),
        deviance=lambda y, mu: _twice(_log_ratio(y, mu) - (y + theta) * np.log1p((y - mu) / (mu + theta))),
    )
