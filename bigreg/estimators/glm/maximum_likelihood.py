"""Maximum likelihood by Fisher scoring: where to start, when a step is too long, and when to stop."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bigreg.design.coding import contrast_of
from bigreg.design.spec import Spec
from bigreg.engine import Program, together
from bigreg.errors import BigregError, ConvergenceError, ModelError
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.fisher import FisherStep
from bigreg.estimators.glm.likelihood import Likelihood, NullModel
from bigreg.estimators.glm.perfect_cells import Screen, ScreenedStep
from bigreg.estimators.glm.separation import SeparationCheck, at_rest
from bigreg.estimators.glm.theta import check_finite, theta_error, theta_step
from bigreg.estimators.irls import FalseStart, Iterate, Limits, Problem, Trial, check_sample, iterate
from bigreg.inference.fit import Fit
from bigreg.linalg.triangular import column_norms, solve_upper, triangle
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.recode import coded_columns

_R_ITERATIONS = 25


@dataclass(frozen=True, eq=False)
class Maximum:
    partial: Partial  # Of the last working problem, whose solution is the estimate.
    likelihood: Likelihood
    family: Family  # With its parameter, if that was estimated.


def null_spec(spec: Spec) -> Spec | None:
    """The model without terms, if it takes passes of its own to find its deviance."""
    formula = spec.formula
    if not formula.terms or (formula.intercept and not formula.offsets):
        return None
    return spec.with_formula(formula.with_terms([]))


def maximise(
    spec: Spec,
    family: Family,
    start: Iterate | None,
    limits: Limits,
    null_model: NullModel | None = None,
    check: Callable[[Counts], None] | None = None,
) -> Program[Maximum]:
    """Fit from `start`; failing that, from the response as R does; failing that, from its mean.

    The first pass finds the `null_model` unless it is given. `check` may refuse the counts of the rows.
    """
    return _Likelihood(spec, family, null_model, check).maximum(start, limits)


def with_null_deviance(
    spec: Spec,
    family: Family,
    starts: Sequence[Iterate | None],
    limits: Limits,
    check: Callable[[Counts], None] | None = None,
) -> Program[tuple[Maximum, float]]:
    """A fit, and the deviance of its intercept and offsets alone, which is found in the same passes.

    `starts` are those of the model and of its `null_spec`.
    """
    problem, null = _Likelihood(spec, family, None, check), null_spec(spec)
    question = problem.maximum(starts[0], limits)
    if null is None:
        maximum = yield from question
        likelihood = maximum.likelihood
        return maximum, likelihood.null_model.deviance if spec.formula.terms else likelihood.deviance
    maximum, (deviance, intercept) = yield from together(
        question, _NullLikelihood(null, family, check, problem).deviance(starts[1], limits)
    )
    return replace(maximum, likelihood=replace(maximum.likelihood, null_intercept=intercept)), deviance


def deviance_if_any(
    null: Spec, family: Family, start: Iterate | None, limits: Limits, check: Callable[[Counts], None] | None
) -> Program[float]:
    """The deviance of a `null_spec`, or NaN if it has no fit."""
    return (yield from _NullLikelihood(null, family, check).deviance(start, limits))[0]


def rough_starts(spec: Spec, family: Family) -> Program[tuple[Family, list[Iterate | None]]]:
    """The family and the fits of a model and its `null_spec`, as far as a sample can tell them."""
    starts: list[Iterate | None] = [None, None]
    for place, own in enumerate(filter(None, (spec, null_spec(spec)))):
        problem = _Approximate(own, replace(family, estimated=False) if place else family, None, check_sample)
        with suppress(BigregError):
            trial, _ = yield from problem.solve(None, Limits(_R_ITERATIONS))
            family = family if place else problem.family
            starts[place] = _shrunk(trial.fit) if family.separable else Iterate.of(trial.fit)
    return family, starts


class _Likelihood(Problem):
    """Fisher scoring as a problem for `iterate`."""

    _rate_trials = 4  # The first few, in which a rare level may still be far from its rate.

    def __init__(
        self, spec: Spec, family: Family, null_model: NullModel | None, check: Callable[[Counts], None] | None
    ) -> None:
        if family.estimated and family.parameter is None:
            family = replace(family, parameter=1.0)
        self.spec, self.family, self.null_model, self._check = spec, family, null_model, check
        self.done = False
        self._screen = Screen(spec, family, sampled=check is check_sample)
        self._fewer_rows = False  # Whether the next trial has fewer rows than the last.
        self._followed: Trial | None = None  # The last trial from which theta took its step.
        self._jolted = False  # Whether theta has just moved more than the coefficients.
        self._plain = LeastSquares(spec)
        self._trials = 0
        # Where a mean can pass through a pole the deviance has many valleys, and shorter steps than R's, or
        # another start, would end in another.
        self._as_r = (self.family.variance_name, self.family.link_name) == ("constant", "inverse")
        self._first: Trial | None = None  # Of the present start.
        self._ceiling = np.inf  # A start is false if its deviance is above this many null deviances.

    def maximum(self, start: Iterate | None, limits: Limits) -> Program[Maximum]:
        trial, count = yield from self.solve(start, limits)
        self.done, family, null_model, sums = True, self.family, self.null_model, trial.found.sums
        assert null_model is not None
        deviance = max(sums["deviance"] - trial.decrement, 0.0)
        log_likelihood = null_model.log_likelihood(
            family, sums["whole"] - sums["deviance"] + deviance, trial.fit.counts.nobs
        )
        slack = 2 * trial.decrement + null_model.rounding(family)
        likelihood = Likelihood(deviance, slack, log_likelihood, count, null_model, theta_error(family, sums))
        return Maximum(trial.found.partial, self._screen.noted(likelihood, trial.fit.rank), family)

    def solve(self, start: Iterate | None, limits: Limits) -> Program[tuple[Trial, int]]:
        formula = self.spec.formula
        if start is not None:
            self._ceiling = 2
            try:
                return (yield from iterate(self, start, limits, doubtful=True))
            except FalseStart:
                self._first = None
        self._ceiling = 2 if formula.intercept and not (formula.offsets or self._as_r) else np.inf
        try:
            return (yield from iterate(self, None, limits))
        except FalseStart:
            self._ceiling = np.inf
        try:
            return (yield from iterate(self, self._constant(), limits))
        except FalseStart:
            raise ConvergenceError(
                f"No coefficients were found that give every row a mean that the {self.family.name} family "
                f"allows under the {self.family.link_name} link; try another link."
            ) from None

    def _constant(self) -> Iterate:
        """The coefficients that come nearest to giving every row the mean response."""
        if self._first is None or self.null_model is None:
            raise FalseStart
        fit, partial = self._first.fit, self._first.found.partial
        solution = fit.solution
        sums = coded_columns(partial, fit.coding)[0, solution.kept] * np.sqrt(partial.factor.weights.sum())
        ones = (
            np.eye(1, solution.rank)[0]
            if fit.coding.intercept
            else solution.inverse @ (sums @ solution.inverse)
        )
        with np.errstate(all="ignore"):
            return Iterate(
                fit.coding.levels,
                fit.spread(ones * self.family.link.of(np.array([self.null_model.mean])), 0.0),
            )

    def trial(self, point: Iterate | None, base: Trial | None) -> Program[Trial | None]:
        self._move_theta(base)
        self._trials += 1  # A good start settles in two, and is spared the watch for separation.
        if (
            point
            and base
            and base.point
            and self._trials <= self._rate_trials
            and self.family.link_name == "log"
        ):
            point = _by_rates(self.spec, point, base.point, base.fit)
        watched = self.family.edges or (self.family.separable and self._trials > 2)
        last_step = base.step if base and watched else None
        screen = self._screen
        found = yield ScreenedStep(
            self._plain, point, self.family, last_step, not self.null_model, screen.separated, screen.terms
        )
        if not found.in_bounds:
            return None
        found = replace(found, partial=screen.counting_all(found.partial))
        if self._check:
            self._check(found.partial.counts)
        null_model = self.null_model = self.null_model or found.aside[0]
        trial = Trial.of(point, found, Fit.of(self.spec, found.partial))
        self._first = trial if self._first is None or self._fewer_rows else self._first
        self._fewer_rows = screen.sets_aside(found.aside[1], found.partial, trial.fit.rank)
        if self._fewer_rows:
            self._separation.check_mean(null_model.mean)
            trial = replace(trial, step=None)
        else:
            self._check_finite(trial, base, null_model.mean)
        fresh = point is not None and (base is None or base.step is None)
        if fresh and found.sums["deviance"] > self._ceiling * null_model.deviance > 0:
            return None
        return None if self._separation.lost_columns(trial, base) else trial

    def _move_theta(self, base: Trial | None) -> None:
        """Take theta's step from a trial that has just been accepted."""
        self._jolted = False
        if self.family.estimated and base and base.point and base is not self._followed:
            assert self.null_model is not None
            step, gain = theta_step(base.found.sums)
            theta = self.family.parameters["theta"] * float(np.exp(step))
            check_finite(theta, self.null_model.mean, self.spec.response.label)
            self.family, self.null_model = replace(self.family, parameter=theta), None
            self._followed, self._jolted = base, gain > base.decrement

    def _theta_gain(self, trial: Trial) -> float:
        return theta_step(trial.found.sums)[1] if self.family.estimated else 0.0

    @property
    def _separation(self) -> SeparationCheck:
        assert self._first is not None
        return SeparationCheck(self.family, self.spec.response.label, self._first.fit)

    def _check_finite(self, trial: Trial, base: Trial | None, mean: float) -> None:
        self._separation.check_mean(mean)
        self._separation.check(trial, base)

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        assert self.null_model is not None
        if base is None or trial.step is None or not at_rest(trial, self.family):
            return False
        if self._theta_gain(trial) > max(tolerance, 1e-8) ** 2 * trial.found.sums["deviance"]:
            return False
        if trial.decrement <= trial.fit.residual_rounding**2 + 1e-12 * self.null_model.rounding(self.family):
            return True
        # The estimate lies one step on, and steps shrink at least as fast as they have. The weights lag by
        # that step, as R's do, so by default it must meet R's own limit.
        allowed = tolerance**2 * trial.found.sums["deviance"]
        if not (base.point and trial.point and base.point.levels == trial.point.levels):
            return False
        moved = trial.point.coefficients - base.point.coefficients  # If rows were set aside, in the others.
        last = trial.inner(moved, moved) if base.step is None else base.decrement
        if trial.decrement > min(1e4 * allowed, np.sqrt(allowed * last)):
            return False
        # Sums over all rows hide a rare level that is still on its way, but its standard error does not.
        now, before = (each.fit.spread(column_norms(each.fit.solution.inverse.T)) for each in (trial, base))
        change = abs(now - before) / now  # It shrinks as the steps do.
        lagging = change * abs(trial.step) > 25 * tolerance * abs(moved)
        return not (lagging & (change > 5 * np.sqrt(tolerance))).any()

    def overshot(self, trial: Trial, base: Trial) -> bool:
        # The deviance alone cannot say: near the top its changes drown in rounding, and it is capped for
        # rows that are fitted very badly. So the slope along the step must have turned, too.
        if self._jolted or base.step is None or trial.step is None:
            return False
        if trial.decrement <= base.decrement / 4 or (self._as_r and self._trials <= _R_ITERATIONS):
            return False
        turned = -trial.inner(base.step, trial.step)
        rose = trial.found.sums["deviance"] > base.found.sums["deviance"]
        return turned > (0 if rose else 0.8 * base.decrement)

    def failure(self, base: Trial, reason: str) -> ConvergenceError:
        return self._separation.diagnosis(base) or super().failure(base, reason)


class _NullLikelihood(_Likelihood):
    """The fit of a `null_spec`. It takes its theta from a `leader`, which is ahead of it in each pass."""

    def __init__(
        self,
        spec: Spec,
        family: Family,
        check: Callable[[Counts], None] | None,
        leader: _Likelihood | None = None,
    ) -> None:
        super().__init__(spec, family, None, check)
        self._leader = leader if family.estimated else None

    def deviance(self, start: Iterate | None, limits: Limits) -> Program[tuple[float, float]]:
        """The deviance and the intercept, which are NaN if there are none."""
        if not self.spec.formula.intercept:
            while True:
                self._move_theta(None)
                found = yield FisherStep(self._plain, Iterate({}, np.zeros(0)), self.family)
                if self._leader is None or self._leader.done:
                    return found.sums.get("deviance", np.nan), np.nan
        try:
            maximum = yield from self.maximum(start, limits)
        except ConvergenceError:
            return np.nan, np.nan
        return maximum.likelihood.deviance, float(Fit.of(self.spec, maximum.partial).coefficients[0])

    def _move_theta(self, base: Trial | None) -> None:
        family = replace(self._leader.family, estimated=False) if self._leader else self.family
        self.family, self._jolted = family, family != self.family

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        return (self._leader is None or self._leader.done) and super().settled(trial, base, tolerance)


class _Approximate(_Likelihood):
    """The fit of a sample, which stops once a step is within a standard error.

    So a level without events in the sample ends with about half an expected event, not at infinity.
    """

    _rate_trials = 0

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        return trial.decrement + self._theta_gain(trial) <= self.family.dispersion(trial.fit)

    def _check_finite(self, trial: Trial, base: Trial | None, mean: float) -> None:
        if mean in self.family.link.asymptotes:
            raise ModelError("The sample has one outcome.")


def _by_rates(spec: Spec, point: Iterate, last: Iterate, fit: Fit) -> Iterate:
    """The next point under the log link, with the steps of single levels made exact.

    Scoring moves a level by its actual over its expected less one, and the log of that ratio is wanted.
    """
    coding, ends = fit.coding, point.coefficients.copy()
    before = dict(zip(spec.coding(last.levels).names, last.coefficients, strict=True))
    steps = ends - [before.get(name, end) for name, end in zip(coding.names, ends, strict=True)]
    for term in coding.terms:
        label = term.label
        if label in term.contrasts and sum(label in own.variables for own in coding.terms) == 1:
            own, weights = steps[term.columns], column_norms(fit.factor[:, term.columns]) ** 2
            treatment = contrast_of(coding.variables[label], spec.contrasts) == "treatment"
            if treatment and abs(own @ weights) < 0.1 * fit.factor[0, 0] ** 2:  # Or the reference is moving.
                ends[term.columns] += np.where(abs(own) > 0.003, np.log1p(own.clip(-0.95)) - own, 0)
    return replace(point, coefficients=ends)


def indicators(fit: Fit) -> np.ndarray:
    """Which columns belong to factors alone, or hold only zeros and ones."""
    only_factors = [len(term.variables) == len(term.contrasts) > 0 for term in fit.coding.terms]
    found = np.array(only_factors, dtype=bool)[fit.coding.assign]
    if fit.coding.intercept:  # Such numbers have the same sum as their squares.
        columns = fit.factor[:, 1:-1]
        found[1:] |= np.isclose(fit.factor[0, 0] * columns[0], column_norms(columns) ** 2, 1e-9, 0)
    return found


def _shrunk(fit: Fit) -> Iterate:
    """Draw the effects of indicators toward zero, by a prior of unit variance.

    A level that is rare in the sample could otherwise start so far out that Newton's step from it explodes.
    """
    coding, solution = fit.coding, fit.solution
    prior = np.eye(solution.rank, solution.rank + 1)[indicators(fit)[solution.kept]]
    both = triangle(np.vstack([np.column_stack([solution.r, solution.effects]), prior]))
    return Iterate(coding.levels, fit.spread(solve_upper(both[:-1, :-1], both[:-1, -1]), 0.0))
