"""R's link functions. Like R's, they keep a mean that nears an asymptote one epsilon away from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

EPS = float(np.finfo(float).eps)
_PROBIT_REACH = -float(special.ndtri(EPS))


@dataclass(frozen=True)
class Link:
    of: Callable[[np.ndarray], np.ndarray]  # The linear predictor eta of a mean mu.
    mean: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray, np.ndarray], np.ndarray]  # d mu / d eta, given eta and mu.
    asymptotes: tuple[float, float] = (-np.inf, np.inf)  # The means as eta falls and rises without end.
    positive: bool = False  # Whether eta must be.


def _inside(probability: np.ndarray) -> np.ndarray:
    return np.clip(probability, EPS, 1 - EPS, out=probability)


def _logistic(eta: np.ndarray) -> np.ndarray:
    # numpy's exp is vectorised, and several times as fast as scipy's expit.
    odds = np.exp(-eta)
    odds += 1
    return _inside(np.reciprocal(odds, out=odds))


def _normal_density(eta: np.ndarray, mu: np.ndarray) -> np.ndarray:
    return np.maximum(np.exp(-0.5 * eta * eta) / np.sqrt(2 * np.pi), EPS)


LINKS = {
    "identity": Link(lambda mu: mu, lambda eta: eta, lambda eta, mu: np.ones(len(eta))),
    "log": Link(np.log, lambda eta: np.maximum(np.exp(eta), EPS), lambda eta, mu: mu, (0, np.inf)),
    "logit": Link(lambda mu: np.log(mu / (1 - mu)), _logistic, lambda eta, mu: mu * (1 - mu), (0, 1)),
    "probit": Link(
        special.ndtri,
        lambda eta: special.ndtr(np.clip(eta, -_PROBIT_REACH, _PROBIT_REACH)),
        _normal_density,
        (0, 1),
    ),
    "cauchit": Link(
        lambda mu: np.tan(np.pi * (mu - 0.5)),
        lambda eta: _inside(np.arctan2(1, -eta) / np.pi),
        lambda eta, mu: np.maximum(1 / (np.pi * (1 + eta * eta)), EPS),
        (0, 1),
    ),
    "cloglog": Link(
        lambda mu: np.log(-np.log1p(-mu)),
        lambda eta: _inside(-np.expm1(-np.exp(eta))),
        lambda eta, mu: np.fmax(np.exp(eta - np.exp(eta)), EPS),
        (0, 1),
    ),
    "sqrt": Link(np.sqrt, np.square, lambda eta, mu: 2 * eta, positive=True),
    "inverse": Link(np.reciprocal, np.reciprocal, lambda eta, mu: -mu * mu),
    "1/mu^2": Link(
        lambda mu: 1 / (mu * mu), lambda eta: 1 / np.sqrt(eta), lambda eta, mu: -0.5 * mu / eta, positive=True
    ),
}
