"""Maximum likelihood by Fisher scoring: where to start, when a step is too long, and when to stop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigreg.design.spec import Spec
from bigreg.errors import ConvergenceError, ModelError
from bigreg.inference.families import Family
from bigreg.inference.fit import Fit
from bigreg.inference.likelihood import Attained, Margin
from bigreg.linalg.solve import Tolerance, solve
from bigreg.linalg.triangular import column_norms, solve_upper, triangle
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.recode import coded_columns
from bigreg.passes.fisher import FisherStep
from bigreg.passes.questions import Question, together
from bigreg.passes.repeated import check_sample
from bigreg.passes.reweighting import FalseStart, Limits, Point, Problem, Trial, iterate
from bigreg.passes.separation import Watch, at_rest

_R_ITERATIONS = 25


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model to fit: that of `spec`, less the `excluded` columns of its matrix."""

    spec: Spec
    contrasts: Mapping[str, str]
    family: Family
    excluded: Sequence[int] = ()

    @property
    def null(self) -> "Candidate | None":
        """The model without terms, if it takes passes of its own to find its deviance."""
        formula = self.spec.formula
        if not formula.terms or (formula.intercept and not formula.offsets):
            return None
        return Candidate(replace(self.spec, formula=formula.with_terms([])), {}, self.family)

    def solved(self, partial: Partial) -> Fit:
        fit = Fit.of(self.spec, partial, self.contrasts)
        if not len(self.excluded):
            return fit
        floor = fit.tolerance.floor.copy()
        floor[list(self.excluded)] = np.inf
        tolerance = Tolerance(fit.tolerance.rounding, floor)
        return replace(fit, tolerance=tolerance, solution=solve(fit.factor, tolerance, fit.counts.nobs))


@dataclass(frozen=True, eq=False)
class Maximum:
    partial: Partial  # Of the last working problem, whose solution is the estimate.
    fit: Fit
    attained: Attained

    @property
    def rank(self) -> int:
        return self.fit.solution.rank


def maximise(
    candidate: Candidate,
    start: Point | None,
    limits: Limits,
    margin: Margin | None = None,
    check: Callable[[Counts], None] | None = None,
) -> Question[Maximum]:
    """Fit from `start`; failing that, from the response as R does; failing that, from its mean.

    The first pass finds the `margin` unless it is given. `check` may refuse the counts of the rows.
    """
    problem = _Likelihood(candidate, margin, check)
    trial, count = yield from problem.solve(start, limits)
    margin, family, sums = problem.margin, candidate.family, trial.weighed.sums
    assert margin is not None
    deviance = max(sums["deviance"] - trial.decrement, 0.0)
    log_likelihood = margin.log_likelihood(
        family, sums["whole"] - sums["deviance"] + deviance, trial.fit.counts.nobs
    )
    slack = 2 * trial.decrement + margin.rounding(family)
    attained = Attained(deviance, slack, log_likelihood, count, margin)
    return Maximum(trial.weighed.partial, trial.fit, attained)


def with_null_deviance(
    candidate: Candidate,
    starts: Sequence[Point | None],
    limits: Limits,
    check: Callable[[Counts], None] | None = None,
) -> Question[tuple[Maximum, float]]:
    """A fit, and the deviance of its intercept and offsets alone, which is found in the same passes.

    `starts` are those of the candidate and of its `null`.
    """
    question, null = maximise(candidate, starts[0], limits, check=check), candidate.null
    if null is None:
        maximum = yield from question
        attained = maximum.attained
        return maximum, attained.margin.deviance if candidate.spec.formula.terms else attained.deviance
    maximum, deviance = yield from together(question, _deviance_if_any(null, starts[1], limits, check))
    return maximum, deviance


def _deviance_if_any(
    null: Candidate, start: Point | None, limits: Limits, check: Callable[[Counts], None] | None
) -> Question[float]:
    try:
        if not null.spec.formula.intercept:
            weighed = yield FisherStep(LeastSquares(null.spec), {}, Point({}, np.zeros(0)), null.family)
            return weighed.sums.get("deviance", np.nan)
        return (yield from maximise(null, start, limits, check=check)).attained.deviance
    except ConvergenceError:
        return np.nan


def rough_start(candidate: Candidate) -> Question[Point]:
    """The fit of a sample, as far as the sample can tell."""
    trial, _ = yield from _Rough(candidate, None, check_sample).solve(None, Limits(_R_ITERATIONS))
    return _shrunk(trial.fit) if candidate.family.separable else Point.of(trial.fit)


class _Likelihood(Problem):
    def __init__(
        self, candidate: Candidate, margin: Margin | None, check: Callable[[Counts], None] | None
    ) -> None:
        self.candidate, self.family, self.margin, self._check = candidate, candidate.family, margin, check
        self._plain = LeastSquares(candidate.spec)
        self._trials = 0
        # Where a mean can pass through a pole the deviance has many valleys, and shorter steps than R's, or
        # another start, would end in another.
        self._as_r = (self.family.variance_name, self.family.link_name) == ("constant", "inverse")
        self._first: Trial | None = None  # Of the present start.
        self._ceiling = np.inf  # A start is false if its deviance is above this many null deviances.

    def solve(self, start: Point | None, limits: Limits) -> Question[tuple[Trial, int]]:
        formula = self.candidate.spec.formula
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

    def _constant(self) -> Point:
        """The coefficients that come nearest to giving every row the mean response."""
        if self._first is None or self.margin is None:
            raise FalseStart
        fit, partial = self._first.fit, self._first.weighed.partial
        solution = fit.solution
        sums = coded_columns(partial, fit.coding)[0, solution.kept] * np.sqrt(partial.factor.weights.sum())
        ones = (
            np.eye(1, solution.rank)[0]
            if fit.coding.intercept
            else solution.inverse @ (sums @ solution.inverse)
        )
        with np.errstate(all="ignore"):
            return Point(
                fit.coding.levels, fit.spread(ones * self.family.link.of(np.array([self.margin.mean])), 0.0)
            )

    def trial(self, point: Point | None, base: Trial | None) -> Question[Trial | None]:
        self._trials += 1  # A good start settles in two, and is spared the watch for separation.
        watched = self.family.edges or (self.family.separable and self._trials > 2)
        last_step, contrasts = base.step if base and watched else None, self.candidate.contrasts
        weighed = yield FisherStep(self._plain, contrasts, point, self.family, last_step, not self.margin)
        if not weighed.in_bounds:
            return None
        if self._check:
            self._check(weighed.partial.counts)
        margin = self.margin = self.margin or weighed.aside
        trial = Trial.of(point, weighed, self.candidate.solved(weighed.partial))
        self._first = self._first or trial
        self._check_finite(trial, base, margin.mean)
        fresh = point is not None and (base is None or base.step is None)
        if fresh and weighed.sums["deviance"] > self._ceiling * margin.deviance > 0:
            return None
        return None if self._watch.lost_columns(trial, base) else trial

    @property
    def _watch(self) -> Watch:
        assert self._first is not None
        return Watch(self.family, self.candidate.spec.response.label, self._first.fit)

    def _check_finite(self, trial: Trial, base: Trial | None, mean: float) -> None:
        self._watch.check_mean(mean)
        self._watch.check(trial, base)

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        assert self.margin is not None
        if base is None or not at_rest(trial):
            return False
        if trial.decrement <= trial.fit.residual_rounding**2 + 1e-12 * self.margin.rounding(self.family):
            return True
        # The estimate lies one step on, and steps shrink at least as fast as they have. The weights lag by
        # that step, as R's do, so by default it must meet R's own limit.
        allowed = tolerance**2 * trial.weighed.sums["deviance"]
        if base.step is None or trial.decrement > min(1e4 * allowed, np.sqrt(allowed * base.decrement)):
            return False
        # Sums over all rows hide a rare level that is still on its way, but its standard error does not.
        now, before = (each.fit.spread(column_norms(each.fit.solution.inverse.T)) for each in (trial, base))
        return not (abs(now - before) > 5 * np.sqrt(tolerance) * now).any()

    def overshot(self, trial: Trial, base: Trial) -> bool:
        # The deviance alone cannot say: near the top its changes drown in rounding, and it is capped for
        # rows that are fitted very badly. So the slope along the step must have turned, too.
        assert base.step is not None and trial.step is not None
        if trial.decrement <= base.decrement / 4 or (self._as_r and self._trials <= _R_ITERATIONS):
            return False
        turned = -trial.inner(base.step, trial.step)
        rose = trial.weighed.sums["deviance"] > base.weighed.sums["deviance"]
        return turned > (0 if rose else 0.8 * base.decrement)

    def failure(self, base: Trial, reason: str) -> ConvergenceError:
        return self._watch.diagnosis(base) or super().failure(base, reason)


class _Rough(_Likelihood):
    """Stops when a step is within a standard error. That leaves a level without events at half of one."""

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        return trial.decrement <= self.family.dispersion(trial.fit)

    def _check_finite(self, trial: Trial, base: Trial | None, mean: float) -> None:
        if mean in self.family.link.asymptotes:
            raise ModelError("The sample has one outcome.")


def _shrunk(fit: Fit) -> Point:
    """Draw the effects of indicators toward zero, by a prior of unit variance.

    A level that is rare in the sample could otherwise start so far out that Newton's step from it explodes.
    """
    coding, solution = fit.coding, fit.solution
    only_factors = [len(term.variables) == len(term.contrasts) > 0 for term in coding.terms]
    indicator = np.array(only_factors, dtype=bool)[coding.assign]
    if coding.intercept:  # Numbers that are zero or one have the same sum as their squares.
        columns = fit.factor[:, 1:-1]
        indicator[1:] |= np.isclose(fit.factor[0, 0] * columns[0], column_norms(columns) ** 2, 1e-9, 0)
    prior = np.eye(solution.rank, solution.rank + 1)[indicator[solution.kept]]
    both = triangle(np.vstack([np.column_stack([solution.r, solution.effects]), prior]))
    return Point(coding.levels, fit.spread(solve_upper(both[:-1, :-1], both[:-1, -1]), 0.0))
