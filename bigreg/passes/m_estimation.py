"""Robust regression as `MASS::rlm` does it: an M-estimate whose scale is the MAD of its own residuals.

The median is exact. Far from the solution it has passes of its own. Near it, it cannot have moved far, so
the residuals are clipped to that range, and the few distinct values left are counted in the pass of the
step, which uses the scale of the step before.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Self

import numpy as np

from bigreg.design.matrix import Matrix
from bigreg.design.partial import Partial
from bigreg.design.rows import Rows, usable_rows
from bigreg.engine import Together
from bigreg.errors import ModelError, OptionError, check_choice
from bigreg.inference.fit import Fit
from bigreg.passes.least_squares import LeastSquares
from bigreg.passes.quantiles import QuantileSearch
from bigreg.passes.questions import Question
from bigreg.passes.reweighting import Limits, Point, Problem, Reweighting, Trial, Weighed, iterate
from bigreg.sources.base import Batch
from bigreg.storage import record

_CONSTANTS = {"huber": 1.345, "bisquare": 4.685}  # For 95% efficiency at the normal.
_NORMAL_MAD = 0.6745  # As MASS rounds it.
_NEAR = 0.03  # A step, as a share of the scale, after which the last scale will do.
_SAMPLE_LIMITS = Limits(50, 1e-3)


@record("psi")
@dataclass(frozen=True)
class Psi:
    """An influence function, of residuals in units of the scale."""

    name: str
    k: float

    @classmethod
    def of(cls, name: str, k: float | None) -> Self:
        check_choice("psi", name, _CONSTANTS)
        if k is not None and (isinstance(k, bool) or not isinstance(k, Real) or not 0 < k < np.inf):
            raise OptionError(f"k must be a positive number, such as {_CONSTANTS[name]}, not {k!r}.")
        return cls(name, _CONSTANTS[name] if k is None else float(k))

    @property
    def r_arguments(self) -> dict[str, str]:
        constant = {"k" if self.name == "huber" else "c": f"{self.k:g}"}
        return {"psi": f"psi.{self.name}"} | ({} if self.k == _CONSTANTS[self.name] else constant)

    def weights(self, u: np.ndarray) -> np.ndarray:
        """psi(u) / u."""
        if self.name == "huber":
            return self.k / np.maximum(abs(u), self.k)
        return np.square(1 - self._square(u))

    def slopes(self, u: np.ndarray) -> np.ndarray:
        if self.name == "huber":
            return (abs(u) <= self.k).astype(float)
        square = self._square(u)
        return (1 - square) * (1 - 5 * square)

    def clipped_squares(self, u: np.ndarray) -> float:
        return float(self._square(u).sum())

    def _square(self, u: np.ndarray) -> np.ndarray:
        return np.square(np.minimum(abs(u) / self.k, 1))


@record("robust step")
@dataclass(frozen=True, eq=False)
class RobustStep(Reweighting):
    psi: Psi
    scale: float

    def residuals(self, rows: Rows) -> np.ndarray:
        """Times the roots of the prior weights."""
        residuals = rows.target - self.multiplier.vector(Matrix.of(self.coding, rows))
        return residuals if rows.weights is None else residuals * np.sqrt(rows.weights)

    def weigh(self, rows: Rows) -> Weighed:
        u, prior = self.residuals(rows) / self.scale, rows.weights
        weights, slopes = self.psi.weights(u), self.psi.slopes(u)
        if prior is not None:
            slopes *= prior > 0
        psi = u * weights
        sums = {
            "loss": self.psi.clipped_squares(u),
            "psi squares": float(psi @ psi),
            "slopes": float(slopes.sum()),
            "slope squares": float(slopes @ slopes),
        }
        weights = weights if prior is None else weights * prior
        return Weighed(Partial.of(self.plain.layout, rows, rows.target, weights), sums)


@record("residual sizes")
@dataclass(frozen=True, eq=False)
class _Sizes:
    step: RobustStep
    low: float = 0.0
    high: float = np.inf

    def __call__(self, batch: Batch) -> np.ndarray:
        rows = usable_rows(self.step.plain.spec, batch.table, batch.origin)
        sizes = np.clip(abs(self.step.residuals(rows)), self.low, self.high)
        return sizes if rows.weights is None else sizes[rows.weights > 0]

    def search(self) -> QuantileSearch:
        return QuantileSearch(self, self.step.columns, (0.5,))


def _middle(search: QuantileSearch) -> list[float]:
    """The values at the ranks that a search is after, or a little less if it is not done."""
    return [replace(search, count=1, places=((0, window, 0),)).result[0] for _, window, _ in search.places]


@record("m-estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """The coefficients are those of `point`, whose residuals have exactly this `scale`."""

    point: Point
    scale: float
    spread: float  # What stands for sigma in the covariance of least squares.
    loss: float  # The clipped squares of the residuals, in units of `loss_scale`.
    loss_scale: float  # That of the last step, which is `scale` within the tolerance.
    iterations: int


@dataclass
class _Location(Problem):
    plain: LeastSquares
    contrasts: Mapping[str, str]
    psi: Psi
    fit: Fit  # By least squares.
    middle: Sequence[float] = (np.nan,)  # The one or two sizes of residuals that gave the latest median.
    used: float = field(default=np.nan, init=False)  # The scale of the latest step.
    _exact: bool = field(default=False, init=False)

    @property
    def scale(self) -> float:
        return float(np.mean(self.middle)) / _NORMAL_MAD

    def trial(self, point: Point | None, base: Trial | None) -> Question[Trial | None]:
        nobs = self.fit.counts.nobs
        moved = _NEAR * self.scale if base is None else np.sqrt(base.decrement / nobs)
        step = RobustStep(self.plain, self.contrasts, point, self.psi, self.scale)
        rounding = self._rounding(base.fit if base else self.fit)
        if moved <= _NEAR * self.scale:
            reach = 3 * moved + rounding + (0 if self._exact else 1e-5 * self.scale)
            sizes = _Sizes(step, self.middle[0] - reach, self.middle[-1] + reach)
            weighed, counted = yield Together((step, sizes.search().reduction))
            search = sizes.search().advance(counted)
            middle, margin = _middle(search), 0 if search.done else reach / 100
            inside = sizes.low + margin < middle[0] and middle[-1] < sizes.high - margin
            self._take(search if inside else (yield from self._median(step)), rounding)
        else:
            self._take((yield from self._median(step)), rounding)
            step = replace(step, scale=self.scale)
            weighed = yield step
        self.used = step.scale
        partial = weighed.partial
        fit = Fit.of(self.plain.spec, partial, self.contrasts) if partial.counts.nobs else None
        if fit is None or fit.solution.rank < self.fit.solution.rank:
            lost = np.setdiff1d(self.fit.solution.kept, fit.solution.kept if fit else []).astype(int)
            raise ModelError(
                f"All the rows that determine {self.fit.coding.names[lost[0]]} were rejected as outliers, "
                'so it has no estimate; use psi="huber", or merge rare levels.'
            )
        return Trial(point, weighed, fit)

    def _median(self, step: RobustStep) -> Question[QuantileSearch]:
        search = _Sizes(step).search()
        while not search.done:
            search = search.advance((yield search.reduction))
        return search

    def _take(self, search: QuantileSearch, rounding: float) -> None:
        self.middle, self._exact = _middle(search), search.done
        if self.scale <= rounding:
            raise ModelError(
                "More than half of the rows are fitted exactly, so the residuals have no scale to judge "
                "outliers by; use lm, or glm for counts and yes-or-no outcomes."
            )

    def _rounding(self, fit: Fit) -> float:
        """Of one residual."""
        return fit.residual_rounding / np.sqrt(self.fit.counts.nobs) / 16

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        moved = max(np.sqrt(trial.decrement / self.fit.counts.nobs), abs(self.scale - self.used))
        return self._exact and moved <= tolerance * self.scale + self._rounding(trial.fit)


def estimate(
    plain: LeastSquares,
    contrasts: Mapping[str, str],
    psi: Psi,
    partial: Partial,
    limits: Limits,
    rough: "Rough | None",
) -> Question[Estimate]:
    """Iterate from the least squares of `partial`, or from a sample's fit if that leads to the same place."""
    fit = Fit.of(plain.spec, partial, contrasts)
    problem, point = _Location(plain, contrasts, psi, fit), Point.of(fit)
    if rough and rough.serves(fit, psi):
        point, problem.middle = rough.robust.point, [_NORMAL_MAD * rough.robust.scale]
    trial, count = yield from iterate(problem, point, limits)
    assert trial.point is not None

    # Huber's covariance, with his correction for small samples.
    nobs, sums = fit.counts.nobs, trial.weighed.sums
    with np.errstate(all="ignore"):
        slope = np.float64(sums["slopes"]) / nobs
        variance = (sums["slope squares"] - nobs * slope**2) / (nobs - 1)
        correction = 1 + fit.solution.rank * variance / (nobs * slope**2)
        spread = problem.scale * np.sqrt(np.divide(sums["psi squares"], fit.df_residual)) * correction / slope
    return Estimate(trial.point, problem.scale, float(spread), sums["loss"], problem.used, count)


@dataclass(frozen=True, eq=False)
class Rough:
    """The two fits of a sample."""

    plain: Fit
    robust: Estimate

    @classmethod
    def of(cls, plain: LeastSquares, contrasts: Mapping[str, str], psi: Psi) -> Question["Rough"]:
        partial = yield plain
        if partial.counts.nobs < 100:
            raise ModelError("The sample has too few usable rows.")
        robust = yield from estimate(plain, contrasts, psi, partial, _SAMPLE_LIMITS, None)
        return cls(Fit.of(plain.spec, partial, contrasts), robust)

    def serves(self, fit: Fit, psi: Psi) -> bool:
        """The bisquare may have several solutions, so its sample must have set out where all rows would."""
        if self.plain.coding.levels != fit.coding.levels or self.plain.solution.rank != fit.solution.rank:
            return False
        gap = fit.factor[:, :-1] @ (Point.of(self.plain).coefficients - Point.of(fit).coefficients)
        return psi.name == "huber" or bool(gap @ gap <= fit.counts.nobs * (self.robust.scale / 4) ** 2)
