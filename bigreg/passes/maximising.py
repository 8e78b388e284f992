"""Maximum likelihood by Fisher scoring: where to start, when a step is too long, and when there is no answer.

Separation is shown, not guessed from large coefficients. A fit is refused once a direction is found that
moves rows only toward outcomes that lie at infinity, and is accepted only once its steps have stopped
moving such rows, which under separation they never do.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigreg.design.partial import Counts, Partial
from bigreg.design.recode import coded_columns
from bigreg.design.spec import Spec
from bigreg.engine import Together
from bigreg.errors import ModelError
from bigreg.inference.failures import ConvergenceError, SeparationError
from bigreg.inference.families import Family
from bigreg.inference.fit import Fit
from bigreg.inference.likelihood import Attained, Margin
from bigreg.linalg.solve import Tolerance, solve
from bigreg.linalg.triangular import column_norms, solve_upper, triangle
from bigreg.passes.fisher import FisherStep, ResponseMargin
from bigreg.passes.least_squares import LeastSquares
from bigreg.passes.questions import Question, together
from bigreg.passes.reweighting import FalseStart, Limits, Point, Problem, Trial, iterate

# A direction separates if its wrong moves are at most this share of its right ones. The second is enough
# when the iteration has failed anyway.
_SEPARATES, _NEARLY_SEPARATES = 1e-9, 1e-4
_AT_REST = 0.01  # Under separation some row moves by its working residual, which is at least 1/37.
_SPENT = 1e-8  # A step that gains this share of one row's deviance has nothing left to find.
_MARGINAL = 1e3  # A pivot within this factor of aliasing may cross over as the weights change.
_R_ITERATIONS = 25
_SAMPLE_LIMITS = Limits(_R_ITERATIONS)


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
            return np.nan if "out of bounds" in weighed.peaks else weighed.sums.get("deviance", np.nan)
        return (yield from maximise(null, start, limits, check=check)).attained.deviance
    except ConvergenceError:
        return np.nan


def rough_start(candidate: Candidate) -> Question[Point]:
    """The fit of a sample, as far as the sample can tell."""
    trial, _ = yield from _Rough(candidate, None, _check_sample).solve(None, _SAMPLE_LIMITS)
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
        self._first: Trial | None = None  # Of the present start. Its weights are still moderate.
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
        last_step = base.step if base and watched else None
        scoring = FisherStep(self._plain, self.candidate.contrasts, point, self.family, last_step)
        if self.margin is None:
            weighed, self.margin = yield Together((scoring, ResponseMargin(self.candidate.spec, self.family)))
        else:
            weighed = yield scoring
        if "out of bounds" in weighed.peaks:
            return None
        if self._check:
            self._check(weighed.partial.counts)
        trial = Trial(point, weighed, self.candidate.solved(weighed.partial))
        self._first = self._first or trial
        self._check_finite(trial, base)
        fresh = point is not None and (base is None or base.step is None)
        if fresh and weighed.sums["deviance"] > self._ceiling * self.margin.deviance > 0:
            return None
        return None if self._lost_columns(trial, base) else trial

    def _check_finite(self, trial: Trial, base: Trial | None) -> None:
        """Refuse a fit whose best coefficients are shown to lie at infinity, or on an edge of the family."""
        assert self.margin is not None
        low, high = self.family.link.asymptotes
        if (
            trial.fit.coding.intercept
            and self.family.variance_name != "constant"
            and self.margin.mean in (low, high)
        ):
            raise SeparationError(
                f"The response {self.candidate.spec.response.label} is {self.margin.mean:g} in every usable "
                "row, so no finite coefficients fit it best; check the response and the subset."
            )
        if base and base.step is not None and _separates(trial, "step", _SEPARATES):
            raise self._separation(base.step)
        if trial.point and _separates(trial, "point", _SEPARATES):
            raise self._separation(trial.point.coefficients)
        if _spent(trial) and trial.weighed.peaks.get("edging", 0.0) > _AT_REST:
            raise self._edge()

    def _lost_columns(self, trial: Trial, base: Trial | None) -> bool:
        """Whether a sound column has become aliased, because the rows that tell it apart have no weight."""
        assert self._first is not None
        first = self._first.fit
        if trial.fit.solution.rank >= first.solution.rank:
            return False
        if base and base.step is not None and _separates(trial, "step", _NEARLY_SEPARATES):
            raise self._separation(base.step)
        strict = Tolerance(_MARGINAL * first.tolerance.rounding, _MARGINAL * first.tolerance.floor)
        return trial.fit.solution.rank < solve(first.factor, strict, first.counts.nobs).rank

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        assert self.margin is not None
        peaks = trial.weighed.peaks
        if base is None or max(peaks.get("step toward", 0.0), peaks.get("edging", 0.0)) > _AT_REST:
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
        # Rows that keep moving at no gain are fitted perfectly as far as floats can tell.
        adrift = _spent(base) and base.weighed.peaks.get("step toward", 0.0) > _AT_REST
        if base.step is not None and (adrift or _separates(base, "step", _NEARLY_SEPARATES / 100)):
            return self._separation(base.step)
        return (
            self._edge()
            if base.weighed.peaks.get("edging", 0.0) > _AT_REST
            else super().failure(base, reason)
        )

    def _edge(self) -> ConvergenceError:
        return ConvergenceError(
            f"The fit did not converge: it runs into the edge of the means that the {self.family.name} "
            "family allows, where standard errors do not hold; try another link."
        )

    def _separation(self, direction: np.ndarray) -> SeparationError:
        assert self._first is not None
        fit = self._first.fit
        sizes = abs(direction) * column_norms(fit.factor[:, :-1])
        running = [column for column in np.argsort(-sizes).tolist() if sizes[column] > 1e-6 * sizes.max()]
        running = [column for column in running if column >= fit.coding.intercept] or running
        names = ", ".join(fit.coding.names[column] for column in sorted(running[:5]))
        more = f" and {len(running) - 5:,} more" if len(running) > 5 else ""
        return SeparationError(
            f"The data show separation: {self.candidate.spec.response.label} is predicted perfectly in some "
            f"or all rows, so there is no finite estimate for {names}{more}; leave out the term or those "
            "rows, or merge rare levels."
        )


class _Rough(_Likelihood):
    """Stops when a step is within a standard error. That leaves a level without events at half of one."""

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        return trial.decrement <= self.family.dispersion(trial.fit)

    def _check_finite(self, trial: Trial, base: Trial | None) -> None:
        if self.margin and self.margin.mean in self.family.link.asymptotes:
            raise ModelError("The sample has one outcome.")


def _check_sample(counts: Counts) -> None:
    if counts.nobs < 100:
        raise ModelError("The sample has too few usable rows.")


def _spent(trial: Trial) -> bool:
    return trial.decrement < _SPENT * trial.weighed.sums["deviance"] / trial.fit.counts.nobs


def _separates(trial: Trial, direction: str, share: float) -> bool:
    toward, against = (trial.weighed.peaks.get(f"{direction} {way}", 0.0) for way in ("toward", "against"))
    return toward > _AT_REST and against <= share * toward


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
