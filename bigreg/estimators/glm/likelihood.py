"""The null deviance and the log-likelihood of a family, from sums that need no coefficients."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bigreg.design.cells import Cell
from bigreg.design.coding import Term
from bigreg.estimators.glm.families import Family, Observed


@dataclass(frozen=True)
class NullModel:
    """What the response says on its own. Every deviance splits as a variance does, and so merges as one."""

    weight: float = 0.0
    mean: float = 0.0
    deviance: float = 0.0  # About that mean.
    constant: float = 0.0  # The part of the log-likelihood in which neither means nor dispersion appear.

    @classmethod
    def of(cls, family: Family, observed: Observed) -> Self:
        observed = observed.tabulated() if family.name == "negative_binomial" else observed
        size = len(observed.y)
        if not (weight := size if observed.weights is None else float(observed.weights.sum())):
            return cls()
        mean = float(np.clip(observed.total(observed.y) / weight, observed.y.min(), observed.y.max()))
        deviance = family.deviance(observed, np.full(size, _inside(family, mean)))
        return cls(weight, mean, deviance, _constant(family, observed))

    def merge(self, other: Self, family: Family) -> Self:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        mean = self.mean + (other.mean - self.mean) * (other.weight / weight)
        apart = family.variance.deviance(np.array([self.mean, other.mean]), np.full(2, _inside(family, mean)))
        deviance = self.deviance + other.deviance + float(apart @ [self.weight, other.weight])
        return type(self)(weight, mean, deviance, self.constant + other.constant)

    def rounding(self, family: Family) -> float:
        """How far cancellation can move a deviance."""
        return 1e-14 * self.weight * family.variance.cancelling(self.mean)

    def log_likelihood(self, family: Family, deviance: float, nobs: int) -> float:
        """R's logLik, NaN for a quasi family. For the binomial, `deviance` is that of the whole counts."""
        if family.fixed_dispersion:
            return self.constant - deviance / 2
        with np.errstate(all="ignore"):
            if family.name == "gamma":
                shape = np.divide(self.weight, deviance)
                return float(
                    self.constant
                    + self.weight * (shape * np.log(shape) - shape - special.gammaln(shape) - 0.5)
                )
            size = {"gaussian": nobs, "inverse_gaussian": self.weight}.get(family.name, np.nan)
            return float(self.constant - size * (np.log(2 * np.pi * deviance / size) + 1) / 2)


def whole_deviance(family: Family, observed: Observed, mu: np.ndarray, deviance: float) -> float:
    """The deviance on which R's AIC rests, given the plain one."""
    if not (whole := _whole_counts(family, observed)):
        return deviance
    rounded = whole[0]
    same = np.all(rounded.y == observed.y) and np.all(rounded.weights == observed.weights)
    return deviance if same else family.deviance(rounded, mu)


def _whole_counts(family: Family, observed: Observed) -> tuple[Observed, np.ndarray] | None:
    """A binomial response as R's AIC takes it, in rounded successes and trials, with those trials."""
    y, weights = observed.y, observed.weights
    if family.name != "binomial" or observed.single_trials:
        return None
    weights = np.ones(len(y)) if weights is None else weights
    exact = weights if observed.trials is None else observed.trials
    trials = np.round(exact)
    share = np.round(exact * y) / (trials + (trials == 0))
    return Observed(share, weights / (exact + (exact == 0)) * trials), trials


def _inside(family: Family, mean: float) -> float:
    """Where all the rows that count are on an edge, those without weight must not give infinities."""
    low, high = family.variance.means
    return 1e-200 if mean == low else 1 - 1e-16 if mean == high else mean


def _constant(family: Family, observed: Observed) -> float:
    y, weights = observed.y, observed.weights
    if family.name == "gaussian":
        return 0.0 if weights is None else float(np.log(weights[weights > 0]).sum()) / 2
    if family.name in ("gamma", "inverse_gaussian"):
        return observed.total(np.log(y)) * (-1.0 if family.name == "gamma" else -1.5)
    if family.name == "poisson":
        counts = np.round(y)
        if (y != counts).any() and observed.total(abs(y - counts) > 1e-7 * np.maximum(y, 1)):
            return -np.inf  # As in R: what is not a count has no Poisson probability.
        return -observed.total(_stirling_gap(counts))
    if theta := family.parameters.get("theta"):
        gaps = _gap(y + theta) - _gap(np.array(theta)) - _gap(y)
        return observed.total(gaps - np.log1p(y / theta))
    if whole := _whole_counts(family, observed):
        rounded, trials = whole
        successes = np.round(rounded.y * trials)
        gaps = _stirling_gap(trials) - _stirling_gap(successes) - _stirling_gap(trials - successes)
        return rounded.total(gaps / (trials + (trials == 0)))
    return 0.0


def _stirling_gap(counts: np.ndarray) -> np.ndarray:
    """log n! - (n log n - n), of whole numbers. Small ones are looked up."""
    if (most := counts.max()) + 1 < len(counts) / 2:
        return _gap(np.arange(most + 1)).take(counts.astype(np.intp))
    return _gap(counts)


def _gap(counts: np.ndarray) -> np.ndarray:
    large = np.maximum(counts, 1e3)  # From here on, the series is exact and the difference would cancel.
    series = np.log(2 * np.pi * large) / 2 + (1 - 1 / (30 * large * large)) / (12 * large)
    return np.where(
        counts < 1e3, special.gammaln(counts + 1) - special.xlogy(counts, counts) + counts, series
    )


@dataclass(frozen=True)
class PerfectCells:
    """Some cells of a term in which every row has the least response, or every row the most."""

    term: Term
    cells: tuple[Cell, ...]
    sides: tuple[int, ...]  # The sign of each one's infinite predictor.
    counts: tuple[int, ...]  # Of rows.


@dataclass(frozen=True)
class Likelihood:
    """How well a fit ended."""

    deviance: float
    slack: float  # How far the deviance at the estimate, summed row by row, may be from that.
    log_likelihood: float
    iterations: int
    null_model: NullModel
    theta_error: float = np.nan  # The standard error of an estimated theta.
    null_intercept: float = np.nan  # Beside offsets, where the null model takes passes of its own.
    separated: tuple[PerfectCells, ...] = ()  # In the order in which they were found.
    n_separated: int = 0  # Their rows.
    infinite: int = 0  # The rank that the model has beyond that of the other rows.
