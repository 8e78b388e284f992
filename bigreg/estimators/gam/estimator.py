"""The estimator of `gam`: one pass for a Gaussian response, or else penalised quasi-likelihood."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, cast

import numpy as np

from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.engine import Program, known, together
from bigreg.errors import ConvergenceError, DataError, SeparationError
from bigreg.estimators.gam.estimate import GamEstimate, is_linear, linear_estimate
from bigreg.estimators.gam.fit import Smoothing
from bigreg.estimators.gam.reml import restricted_maximum
from bigreg.estimators.gam.terms import check_smooths, column_sums
from bigreg.estimators.glm.estimator import with_outcomes
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.likelihood import Likelihood, NullModel
from bigreg.estimators.glm.maximum_likelihood import deviance_if_any, null_spec, rough_starts
from bigreg.estimators.glm.perfect_cells import Screen, ScreenedStep
from bigreg.estimators.irls import (
    FalseStart,
    Iterate,
    Limits,
    Problem,
    StepSums,
    Trial,
    check_sample,
    iterate,
)
from bigreg.formula.terms import is_smooth
from bigreg.inference.fit import Fit
from bigreg.model.estimate import Estimate
from bigreg.model.estimator import Call, Context, Estimator, refuse_effects
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.recode import coded_columns
from bigreg.moments.working import check_usable

# A fit has settled when its step moves it by less than both this share of the deviance and this many squared
# standard errors. The estimate lies that step further on.
_SETTLED_SHARE, _SETTLED_ERRORS = 1e-9, 0.05
_FRESH_SEARCHES = 6  # Later ones start from the last, so that they cannot keep jumping between two optima.


class CentringStep(ScreenedStep):
    """A step of Fisher scoring that also sums the columns of the splines."""

    def weigh(self, rows: Rows) -> StepSums:
        found = super().weigh(rows)
        return replace(found, sums={**found.sums, **column_sums(rows)})


@dataclass(frozen=True)
class Gam(Estimator):
    family: Family
    limits: Limits

    penalises: ClassVar[bool] = True

    @property
    def call(self) -> Call:
        return Call("gam", {"family": self.family.r_call})

    @property
    def repeats(self) -> bool:
        return not is_linear(self.family)

    def check(self, spec: Spec) -> None:
        refuse_effects("gam", spec)
        self.family.check_response(spec)
        check_smooths(spec)

    def from_moments(self, spec: Spec, partial: Partial) -> Estimate:
        """For a Gaussian response. The partial has only weighted sums, so those centre the smooths."""
        sums = {}
        for term in spec.formula.terms:
            for label in filter(is_smooth, term):
                if [each for each in term if spec.variables[each].kind == "number"] == [label]:
                    alone = spec.with_formula(replace(spec.formula, terms=((label,),), intercept=True))
                    means = coded_columns(partial, alone.coding({}))[0]
                    sums[label] = means[0] * means[1:-1]
        null_model = NullModel(float(partial.factor.weights.sum()), constant=partial.counts.log_weights / 2)
        return linear_estimate(spec, partial, self.family, null_model, sums)

    def rough(self, spec: Spec) -> Program[tuple[Iterate, Iterate | None] | None]:
        """Starts for the model and for its null model."""
        if not self.repeats:
            return None
        family = yield from with_outcomes(self.family, spec)
        problem = _QuasiLikelihood(spec, family, check_sample, sampled=True)
        start, null = Iterate.of((yield from problem.solve(None, Limits(25)))[0].fit), _null_spec(spec)
        starts = (yield from rough_starts(null, family))[1] if null else [None]
        return start, starts[0]

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        family = yield from with_outcomes(self.family, spec)
        check = partial(check_usable, spec=spec, name=context.data)
        if is_linear(family):
            found = yield CentringStep(LeastSquares(spec), None, family, with_null_model=True)
            if not found.in_bounds:
                raise DataError(
                    f"The squares of {spec.response.label} are too large for a number; rescale it."
                )
            check(found.partial.counts)
            return linear_estimate(spec, found.partial, family, found.aside[0], _spline_sums(found))
        problem, null = _QuasiLikelihood(spec, family, check), _null_spec(spec)
        start, null_start = context.start or (None, None)
        (trial, count), null_deviance = yield from together(
            problem.solve(start, self.limits),
            known(None) if null is None else deviance_if_any(null, family, null_start, self.limits, check),
        )
        assert problem.first and trial.point and trial.step is not None
        solved = cast(Smoothing, trial.fit)
        sums, null_model, factor = trial.found.sums, problem.first.aside, solved.factor
        # The step changes the deviance as it does the working sum of squares.
        residuals = factor @ np.append(-trial.point.coefficients, 1)
        change = trial.decrement - 2 * residuals @ (factor[:, :-1] @ trial.step)
        log_likelihood = null_model.log_likelihood(family, sums["whole"] + change, trial.fit.counts.nobs)
        slack = 2 * trial.decrement + 1e-3 * abs(change) + null_model.rounding(family)
        likelihood = Likelihood(max(sums["deviance"] + change, 0.0), slack, log_likelihood, count, null_model)
        return GamEstimate(
            spec,
            trial.found.partial,
            family,
            problem.screen.noted(likelihood, solved.problem.unpenalised),
            null_model.deviance if null_deviance is None else null_deviance,
            sums=_spline_sums(problem.first),
            smoothing=solved.penalised.smoothing,
        )


def _null_spec(spec: Spec) -> Spec | None:
    """As in mgcv, the null model has an intercept even if the formula has none."""
    return null_spec(spec.with_formula(replace(spec.formula, intercept=True)))


def _spline_sums(found: StepSums) -> dict[str, np.ndarray]:
    return {label: sums for label, sums in found.sums.items() if is_smooth(label)}


class _QuasiLikelihood(Problem):
    """Fisher scoring in which REML chooses the smoothness of each working problem."""

    def __init__(
        self, spec: Spec, family: Family, check: Callable[[Counts], None], sampled: bool = False
    ) -> None:
        self._spec, self._family, self._check, self._sampled = spec, family, check, sampled
        self.first: StepSums | None = None  # Has the sums of the splines, and the null model.
        self._plain, self._trials, self.screen = LeastSquares(spec), 0, Screen(spec, family, sampled)
        self._doubtful = False  # Whether the start is another fit's, which may be far out for some rows.

    def solve(self, start: Iterate | None, limits: Limits) -> Program[tuple[Trial, int]]:
        """Fit from `start`; failing that, from the response; failing that, from its mean."""
        for point in [start, None] if start else [None]:
            self._doubtful, self._trials = point is not None, 0
            with suppress(FalseStart):
                return (yield from iterate(self, point, limits, self._doubtful))
        if self.first and self._spec.formula.intercept:
            coding, mean = self._spec.coding(self.first.partial.levels), np.array([self.first.aside.mean])
            constant = Iterate(coding.levels, np.eye(1, coding.width)[0] * self._family.link.of(mean))
            with suppress(FalseStart):
                return (yield from iterate(self, constant, limits))
        raise ConvergenceError(
            "No coefficients were found that give every row a possible mean; try another link."
        )

    def trial(self, point: Iterate | None, base: Trial | None) -> Program[Trial | None]:
        step, screen = ScreenedStep if self.first else CentringStep, self.screen
        found = yield step(
            self._plain, point, self._family, None, not self.first, screen.separated, screen.terms
        )
        if not found.in_bounds:
            return None
        self._check((moments := screen.counting_all(found.partial)).counts)
        found, tallies = replace(found, partial=moments, aside=found.aside[0]), found.aside[1]
        self.first, self._trials = self.first or found, self._trials + 1
        if self.first.aside.mean in self._family.link.asymptotes:
            raise SeparationError(
                f"The response {self._spec.response.label} never varies, so no fit is finite."
            )
        if self._doubtful and found.sums["deviance"] > 2 * self.first.aside.deviance:
            return None
        last = (
            cast(Smoothing, base.fit).penalised.smoothing if base and self._trials > _FRESH_SEARCHES else None
        )
        search = partial(restricted_maximum, smoothing=last)
        solved = Smoothing.of(self._spec, moments, self.first.sums, self._family.fixed_dispersion, search)
        trial = Trial.of(point, found, cast(Fit, solved))  # It has all that the loop asks of a fit.
        return (
            replace(trial, step=None)
            if screen.sets_aside(tallies, moments, solved.problem.unpenalised)
            else trial
        )

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        assert self.first is not None
        deviance, nobs = trial.found.sums["deviance"], trial.fit.counts.nobs
        dispersion = 1.0 if self._family.fixed_dispersion else deviance / nobs
        allowed = (
            dispersion if self._sampled else min(_SETTLED_SHARE * deviance, _SETTLED_ERRORS * dispersion)
        )
        return trial.stalled(base) or trial.decrement <= allowed + self.first.aside.rounding(self._family)

    def failure(self, base: Trial, reason: str) -> ConvergenceError:
        assert self.first is not None
        if self._family.separable and base.found.sums["deviance"] < 1e-6 * self.first.aside.deviance:
            return SeparationError(
                f"The terms predict {self._spec.response.label} perfectly, so no fit is finite; use fewer."
            )
        return super().failure(base, reason)

    def overshot(self, trial: Trial, base: Trial) -> bool:
        """The penalties change at every step, so the deviance cannot say: the next must turn back too."""
        assert base.step is not None and trial.step is not None
        rose = trial.found.sums["deviance"] > base.found.sums["deviance"]
        turned = -trial.inner(base.step, trial.step) > (0 if rose else 0.8 * base.decrement)
        return turned and trial.decrement > base.decrement / 4
