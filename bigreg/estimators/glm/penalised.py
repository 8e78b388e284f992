"""Fisher scoring in which another solver takes each working problem, as a penalty needs: proximal Newton."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bigreg.design.spec import Spec
from bigreg.engine import Program
from bigreg.errors import ConvergenceError
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.fisher import FisherStep
from bigreg.estimators.glm.maximum_likelihood import indicators
from bigreg.estimators.irls import FEW_ROWS, FalseStart, Iterate, Limits, Problem, StepSums, Trial, iterate
from bigreg.expressions.values import Level
from bigreg.inference.fit import Fit
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial

# The share of the deviance by which the last step may move the fit. The first is glmnet's threshold.
_THRESHOLD, _TIGHT_THRESHOLD = 1e-7, 1e-12
_LIMITS = Limits(200)


@dataclass(frozen=True, eq=False)
class Penalised(Problem):
    """`solver` gives the coefficients of a working problem. Each of `levels` has its column, rows or none."""

    spec: Spec
    family: Family
    levels: Mapping[str, tuple[Level, ...]]
    solver: Callable[[Partial, Fit], np.ndarray]
    reach: float = np.inf  # How far the last step may move a level, for the deviance hides a rare one.

    def minimum(self, near: Trial) -> Program[Trial]:
        """The last trial, whose step leads to the minimum. `near` may be of another solver, and may do."""
        near = self.solved(near.point, near.found, near.fit)
        if self.settled(near, None, 0):
            return near
        for share in (1, 1 / 8, 0) if near.point else (1,):
            start = near.toward(share) if near.point else self._point(near.found.partial, near.fit)
            try:
                return (yield from iterate(self, start, _LIMITS))[0]
            except FalseStart:
                continue
        raise ConvergenceError(
            f"Some means are out of range under the {self.family.link_name} link; try another."
        )

    def trial(self, point: Iterate | None, base: Trial | None) -> Program[Trial | None]:
        found = yield FisherStep(LeastSquares(self.spec), point, self.family)
        return self.solved(point, found) if found.in_bounds else None

    def solved(self, point: Iterate | None, found: StepSums, fit: Fit | None = None) -> Trial:
        """The trial of a pass at `point`."""
        found = replace(found, partial=replace(found.partial, levels=dict(self.levels)))
        fit = fit or Fit.of(self.spec, found.partial)
        step = None if point is None else self._point(found.partial, fit).coefficients - point.coefficients
        return Trial(point, found, fit, step)

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        moves = abs(trial.step[indicators(trial.fit)]) if trial.step is not None else np.zeros(0)
        tight = trial.fit.counts.nobs <= FEW_ROWS or (moves > self.reach).any()
        threshold = _TIGHT_THRESHOLD if tight else _THRESHOLD
        return trial.stalled(base) or (
            trial.decrement
            <= threshold * (trial.found.sums["deviance"] + 0.1) + trial.fit.residual_rounding**2
        )

    def overshot(self, trial: Trial, base: Trial) -> bool:
        return trial.decrement > base.decrement and trial.found.sums["deviance"] > base.found.sums["deviance"]

    def _point(self, partial: Partial, fit: Fit) -> Iterate:
        return Iterate(fit.coding.levels, np.nan_to_num(self.solver(partial, fit)))


def deviance_after(trial: Trial) -> float:
    """The deviance at the end of a trial's step, to second order."""
    assert trial.point is not None
    ends = np.column_stack([trial.point.coefficients, trial.toward(1).coefficients])
    before, after = np.square(trial.fit.factor[:, -1:] - trial.fit.factor[:, :-1] @ ends).sum(axis=0)
    return max(float(trial.found.sums["deviance"] + after - before), 0.0)
