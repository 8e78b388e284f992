"""Robust regression as `MASS::rlm` does it: an M-estimate whose scale is the MAD of its own residuals.

The median is exact. Far from the solution it has passes of its own. Near it, it cannot have moved far, so
the residuals are clipped to that range, and the few distinct values left are counted in the pass of the
step, which uses a scale from the step before.

Huber's loss is convex, so any way to its minimum will do. The quickest needs no weighted cross-products:
it solves with the triangle of least squares, and extrapolates from the steps so far. The bisquare has
several minima, and keeps to MASS's reweighting.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bigreg.design.quantiles import QuantileSearch
from bigreg.engine import Program
from bigreg.errors import ModelError
from bigreg.estimators.irls import FEW_ROWS, Iterate, Limits, Problem, StepSums, Trial, check_sample, iterate
from bigreg.estimators.rlm.psi import Psi
from bigreg.estimators.rlm.step import RobustStep
from bigreg.inference.fit import Fit
from bigreg.linalg.gradients import extrapolated
from bigreg.linalg.triangular import column_norms, norm
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial

_NORMAL_MAD = 0.6745  # As MASS rounds it.
_NEAR = 0.03  # A step, as a share of the scale, after which the last scale will do.
_REMEMBERED = 6  # Steps to extrapolate from.
_PROGRESS = 0.6  # They must shrink by this in two iterations, or reweighting takes over.
_ROUNDING = 6e-15  # Of a sum of products, as a share of their sizes.
_SAMPLE_LIMITS = Limits(50, 1e-3)


@dataclass(frozen=True)
class _ClippedResiduals:
    low: float = 0.0
    high: float = np.inf

    def __call__(self, residuals: Any) -> np.ndarray:
        return np.clip(abs(residuals), self.low, self.high)

    def search(self) -> QuantileSearch:
        return QuantileSearch(self, (), (0.5,))


def _middle(search: QuantileSearch) -> list[float]:
    """The one or two middle values of a search for the median, or lower bounds on them if it is not done."""
    return [replace(search, count=1, places=((0, window, 0),)).result[0] for _, window, _ in search.places]


@dataclass(frozen=True, eq=False)
class MEstimate:
    """An M-estimate: the coefficients of `point`, whose residuals have exactly this `scale`."""

    point: Iterate
    scale: float
    spread: float  # What stands for sigma in the covariance of least squares.
    loss: float  # The clipped squares of the residuals, in units of `loss_scale`.
    loss_scale: float  # That of the last step, which is `scale` within the tolerance.
    iterations: int


@dataclass
class _RobustProblem(Problem):
    plain: LeastSquares
    psi: Psi
    fit: Fit  # By least squares.
    middle: Sequence[float] = (np.nan,)  # The one or two sizes of residuals that gave the latest median.
    used: float = np.nan  # The scale of the latest step.
    _exact: bool = False  # Whether `middle` is.
    _foreseen: float | None = None  # The scale that extrapolation expects next.
    # The whitened coefficients and scale of the latest gradient steps, with where each would have moved.
    _history: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    _stalled: bool = False

    @property
    def scale(self) -> float:
        return float(np.mean(self.middle)) / _NORMAL_MAD

    def trial(self, point: Iterate | None, base: Trial | None) -> Program[Trial | None]:
        assert point is not None
        nobs = self.fit.counts.nobs
        moved = _NEAR * self.scale if base is None else self._moved(base)
        near, rounding = moved <= _NEAR * self.scale, self._rounding(point, base)
        # On few rows the scale allows several solutions, so the way there must be that of MASS.
        quick = self.psi.name == "huber" and not self._stalled and (near or nobs > FEW_ROWS)
        step = RobustStep(self.plain, point, self.psi, None, reweights=not quick)
        if near or (quick and base):
            self.used = self._foreseen or self.scale
            reach = 3 * moved + rounding + (0 if self._exact else 1e-5 * self.scale)
            sizes = _ClippedResiduals(self.middle[0] - reach, self.middle[-1] + reach)
            found = yield replace(step, counter=sizes.search().reduction, scale=self.used)
            search = sizes.search().advance(found.aside)
            middle, margin = _middle(search), 0 if search.done else reach / 100
            inside = sizes.low + margin < middle[0] and middle[-1] < sizes.high - margin
            self._take(search if inside else (yield from self._median(step)), rounding)
        else:
            self._take((yield from self._median(step)), rounding)
            self.used = self.scale
            found = yield replace(step, scale=self.used)
        self._foreseen = None
        return self._by_gradient(point, found) if quick else self._by_reweighting(point, found, near)

    def _by_reweighting(self, point: Iterate, found: StepSums, near: bool) -> Trial:
        partial = found.partial
        fit = Fit.of(self.plain.spec, partial) if partial.counts.nobs else None
        if fit is None or fit.solution.rank < self.fit.solution.rank:
            lost = np.setdiff1d(self.fit.solution.kept, fit.solution.kept if fit else []).astype(int)
            raise ModelError(
                f"All the rows that determine {self.fit.coding.names[lost[0]]} were rejected as outliers, "
                'so it has no estimate; use psi="huber", or merge rare levels.'
            )
        step = Iterate.of(fit).coefficients
        if near and partial.counts.nobs > FEW_ROWS:  # Weights overstate the curvature, which the slopes give.
            step *= found.sums["weights"] / max(found.sums["slopes"], found.sums["weights"] / 1.5)
        return Trial(point, found, fit, step)

    def _by_gradient(self, point: Iterate, found: StepSums) -> Trial:
        solution, nobs = self.fit.solution, self.fit.counts.nobs
        root, safe = np.sqrt(nobs), self.used * (found.sums["gradient"][solution.kept] @ solution.inverse)
        place = np.append(solution.r @ point.coefficients[solution.kept] / root, self.used)
        # With the mean slope for the curvature, this is Newton's step if the errors are alike everywhere.
        move = np.append(safe * root / max(found.sums["slopes"], nobs / 10), self.scale - self.used)
        self._history = [*self._history[1 - _REMEMBERED :], (place, move)]
        earlier = [norm(each) for _, each in self._history[-3:-2]]
        if not earlier or norm(move) <= _PROGRESS * earlier[0]:
            ahead = extrapolated(*map(np.array, zip(*self._history, strict=True)))
            whitened = ahead[:-1] * root
            self._foreseen = float(np.clip(self.used + ahead[-1], self.scale / 2, 2 * self.scale))
        else:
            whitened, self._stalled = safe, True
        return Trial(point, found, self.fit, self.fit.spread(solution.inverse @ whitened, 0.0))

    def _median(self, step: RobustStep) -> Program[QuantileSearch]:
        search = _ClippedResiduals().search()
        while not search.done:
            search = search.advance((yield replace(step, counter=search.reduction)).aside)
        return search

    def _take(self, search: QuantileSearch, rounding: float) -> None:
        self.middle, self._exact = _middle(search), search.done
        if self.scale <= rounding:
            raise ModelError(
                "More than half of the rows are fitted exactly, so the residuals have no scale to judge "
                "outliers by; use lm, or glm for counts and yes-or-no outcomes."
            )

    def _rounding(self, point: Iterate, last: Trial | None) -> float:
        """The rounding error of a residual, from the coefficients: one outlier may swamp the response.

        Where most responses are zero, the coefficients may vanish with the scale, so the response counts too.
        """
        nobs = self.fit.counts.nobs
        size = 2 * float(column_norms(self.fit.factor[:, :-1]) @ abs(point.coefficients))
        if last and last.found.sums["zeros"] >= nobs / 2:
            size += norm(self.fit.factor[:, -1])
        return _ROUNDING * size / np.sqrt(nobs)

    def _moved(self, trial: Trial) -> float:
        """The root mean square change of the fitted values by a trial's step."""
        return norm(trial.fit.factor[:, :-1] @ trial.step) / np.sqrt(self.fit.counts.nobs)

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        assert trial.point is not None
        moved = max(self._moved(trial), abs(self.scale - self.used))
        if "gradient" in trial.found.sums:  # An extrapolated step may be short by chance.
            moved = max(moved, norm(self._history[-1][1]))
        # Only a share of the rounding, so that a scale that is on its way to zero gets there and is refused.
        return self._exact and moved <= tolerance * self.scale + self._rounding(trial.point, None) / 16


def m_estimate(
    plain: LeastSquares, psi: Psi, partial: Partial, limits: Limits, rough: "SampleFits | None"
) -> Program[MEstimate]:
    """Iterate from the least squares of `partial`, or from a sample's fit if that leads to the same place."""
    fit = Fit.of(plain.spec, partial)
    problem, point = _RobustProblem(plain, psi, fit), Iterate.of(fit)
    if rough and rough.serves(fit, psi):
        problem.middle = [_NORMAL_MAD * rough.robust.scale]
        if psi.name != "huber" or rough.beats(fit):
            point = rough.robust.point
    trial, count = yield from iterate(problem, point, limits)
    assert trial.point is not None

    # Huber's covariance, with his correction for small samples.
    nobs, sums = fit.counts.nobs, trial.found.sums
    with np.errstate(all="ignore"):
        slope = np.float64(sums["slopes"]) / nobs
        variance = (sums["slope squares"] - nobs * slope**2) / (nobs - 1)
        correction = 1 + fit.solution.rank * variance / (nobs * slope**2)
        spread = problem.scale * np.sqrt(np.divide(sums["psi squares"], fit.df_residual)) * correction / slope
    return MEstimate(trial.point, problem.scale, float(spread), float(sums["loss"]), problem.used, count)


@dataclass(frozen=True, eq=False)
class SampleFits:
    """The least-squares fit and the M-estimate of a sample, from which the fit of all rows may start."""

    plain: Fit
    robust: MEstimate

    @classmethod
    def of(cls, plain: LeastSquares, psi: Psi) -> Program["SampleFits"]:
        partial = yield plain
        check_sample(partial.counts)
        robust = yield from m_estimate(plain, psi, partial, _SAMPLE_LIMITS, None)
        return cls(Fit.of(plain.spec, partial), robust)

    def serves(self, fit: Fit, psi: Psi) -> bool:
        """Whether it is a safe start. The bisquare has several minima, so must have begun where `fit` is."""
        alike = np.array_equal(self.plain.solution.kept, fit.solution.kept)
        if self.plain.coding.levels != fit.coding.levels or not alike:
            return False
        return psi.name == "huber" or _distance(fit, Iterate.of(self.plain)) <= self.robust.scale / 4

    def beats(self, fit: Fit) -> bool:
        """Whether the sample's own error explains less than half of its squared distance from `fit`."""
        error = self.robust.spread * np.sqrt(fit.solution.rank / self.plain.counts.nobs)
        return bool(_distance(fit, self.robust.point) > np.sqrt(2) * error)


def _distance(fit: Fit, point: Iterate) -> float:
    """The root mean square distance between the fitted values of a fit and of a point."""
    gap = point.coefficients - Iterate.of(fit).coefficients
    return norm(fit.factor[:, :-1] @ gap) / fit.counts.nobs**0.5
