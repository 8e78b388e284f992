"""Maximum likelihood with absorbed effects, by Fisher scoring on the coefficients and the effects at once."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bigreg.design.effect_levels import check_effects
from bigreg.design.spec import Spec
from bigreg.engine import Program, once, through, together
from bigreg.errors import ConvergenceError
from bigreg.estimators.absorbed.estimate import AbsorbedEstimate, solved, with_intercept
from bigreg.estimators.absorbed.fisher import AbsorbedStep, KeptLevels, OnKeptRows, Predictor, set_aside
from bigreg.estimators.absorbed.glm_estimate import AbsorbedGlmEstimate
from bigreg.estimators.absorbed.moments import EffectMoments, EffectSums
from bigreg.estimators.absorbed.perfect_cells import without_cells
from bigreg.estimators.absorbed.solving import Structure
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.likelihood import Likelihood, NullModel
from bigreg.estimators.glm.maximum_likelihood import deviance_if_any
from bigreg.estimators.glm.perfect_cells import Screen, Tallying
from bigreg.estimators.glm.separation import SeparationCheck
from bigreg.estimators.glm.theta import check_finite, theta_error, theta_step
from bigreg.estimators.irls import FalseStart, Iterate, Limits, Problem, StepSums, Trial, iterate
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.linalg.effects import TOLERANCE
from bigreg.linalg.triangular import column_norms
from bigreg.model.estimator import Context
from bigreg.moments.partial import RESPONSE, Partial
from bigreg.moments.working import Posed

_ACCURACY = 1e-8  # Of a step's effects. The next step corrects them, and the bread has the error squared.
_LOOSEST = 1e-4  # Of the long steps at the start.
_FIRST_ACCURACY = 1e-11  # The first step also counts the redundant levels.
_ROUNDING = 1e-12  # Of a decrement, as a share of the deviance.
# How a standard error grows, in one step and since the first, as the rows that determine it fade.
_GROWING, _GROWN = 1.2, 1e6
_SEPARATES = 1e-4  # A step's wrong moves as a share of its right ones.


def maximise_absorbed(
    spec: Spec, family: Family, limits: Limits, context: Context
) -> Program[AbsorbedGlmEstimate]:
    """A pass to set levels aside, and then one for each iteration."""
    check_effects(spec)
    spec = with_intercept(spec)
    if family.estimated and family.parameter is None:
        family = replace(family, parameter=1.0)
    kept, aside, n_aside = yield from set_aside(spec, family, context)
    problem = uncut = _Likelihood(kept, context, screen := Screen(spec, family))
    while screen.terms:  # The first step shares its pass with the look for perfect cells.
        tallying = Tallying(spec, family, screen.terms, kept.rows)
        problem.opening, tallies = yield from together(problem.trial(None, None), once(tallying))
        first = problem.opening and problem.opening.within
        if not (first and screen.sets_aside(tallies, Partial(first.counts, first.levels), first.fit.rank)):
            break
        problem.held = None
        kept, aside = yield from without_cells(kept, aside, first.effects, screen, context)
        problem, uncut.opening = _Likelihood(kept, context, screen), None
    trial, count = yield from problem.solve(limits)
    assert isinstance(trial, _Trial)
    family, null_model = problem.kept.family, (problem if family.estimated else uncut).null_model
    sums, within = trial.found.sums, trial.at_solution()
    deviance = max(sums["deviance"] - trial.decrement, 0.0)
    whole = null_model.log_likelihood(family, sums["whole"] - sums["deviance"] + deviance, within.counts.nobs)
    likelihood = Likelihood(
        deviance,
        2 * trial.decrement + null_model.rounding(family),
        whole,
        count,
        null_model,
        theta_error(family, sums),
    )
    null_deviance = null_model.deviance
    if spec.formula.offsets or (family.estimated and screen.separated):
        null_deviance = yield from _null_deviance(replace(uncut.kept, family=family), limits)
    counted = screen.counting_all(Partial(within.counts, within.levels))
    likelihood = screen.noted(likelihood, within.fit.rank)
    return AbsorbedGlmEstimate(
        spec, counted, family, likelihood, null_deviance, within=within, aside=tuple(aside), n_aside=n_aside
    )


def _null_deviance(kept: KeptLevels, limits: Limits) -> Program[float]:
    """The deviance of an intercept and any offsets."""
    spec, formula = kept.spec, replace(kept.spec.formula, absorbed=()).with_terms([])
    named = spec.formula.expressions.keys() - formula.expressions.keys()
    variables = {key: own for key, own in spec.variables.items() if key not in named}
    null = replace(spec.with_formula(formula), variables=variables)
    held = replace(kept.family, estimated=False)
    return through(deviance_if_any(null, held, None, limits, None), lambda each: once(OnKeptRows(each, kept)))


@dataclass(frozen=True, eq=False)
class _Trial(Trial):
    """Its points list the coefficients and then every effect. `within` fits the working residuals."""

    within: AbsorbedEstimate

    @cached_property
    def decrement(self) -> float:
        return np.inf if self.step is None else max(self.found.sums["squares"] - self.fit.solution.rss, 0.0)

    def toward(self, share: float) -> Iterate:
        return _solution(self.within) if self.step is None else super().toward(share)

    def at_solution(self) -> AbsorbedEstimate:
        """The fit of the working response: the residuals plus the point's linear predictor."""
        assert self.point is not None
        within, origin, factor = self.within, self.within.origin.copy(), self.within.factor.copy()
        sizes = np.cumsum([len(origin) - 1, *(len(own.counts) for own in within.effects)])
        slopes, *given = np.split(self.point.coefficients, sizes[:-1])
        factor[:, -1] += factor[:, :-1] @ slopes
        origin[-1] += origin[:-1] @ slopes
        for effect, own in zip(within.effects, given, strict=True):
            effect.values[-1] += slopes @ effect.values[:-1] + own
        return replace(within, factor=factor, origin=origin)


def _errors(fit: Fit) -> np.ndarray:
    """The standard errors at unit dispersion."""
    return fit.spread(column_norms(fit.solution.inverse.T))


def _solution(within: AbsorbedEstimate) -> Iterate:
    slopes = np.nan_to_num(within.coefficients)
    first, *others = (np.append(-slopes, 1) @ effect.values for effect in within.effects)
    return Iterate(
        within.coding.levels, np.concatenate([slopes, first + np.append(-slopes, 1) @ within.origin, *others])
    )


def _mean_residuals(sums: EffectSums, effect: int) -> np.ndarray:
    """The mean working residual in each level of an effect, which is the step that it would take alone."""
    table, place = sums.effects[effect].sums, sums.columns.index(RESPONSE)
    return table[:, place] / table[:, 0] + sums.origin[place]


def _accuracy(sums: EffectSums, found: StepSums, base: Trial | None) -> float:
    """Of a step's effects. An error of the square of the step keeps Newton's convergence quadratic.

    The step is at least as long as one effect would make it alone, so the last has the whole accuracy.
    """
    if not isinstance(base, _Trial) or not sums.effects:
        return _FIRST_ACCURACY
    with np.errstate(all="ignore"):
        squared = np.square(_mean_residuals(sums, 0)) @ sums.effects[0].sums[:, 0]
        # Errors count for more, the less that the effects and the other regressors leave of a regressor.
        magnified = np.square(_errors(base.fit) * base.within.sizes[:-1]).max(initial=1)
        loose = squared / found.sums["squares"] / magnified
    return min(loose, _LOOSEST) if loose > _ACCURACY else _ACCURACY


def _poisson_bend(kept: KeptLevels, sums: EffectSums) -> np.ndarray:
    """What makes the largest effect's step log(1 + m), exact for it alone, for Newton's mean residual m."""
    bends = [np.zeros(len(own)) for own in kept.levels]
    if sums.effects and (kept.family.variance_name, kept.family.link_name) == ("mu", "log"):
        k = np.argmax([len(own) for own in bends[: sum(not slope for _, slope in kept.spec.formula.effects)]])
        means = np.maximum(_mean_residuals(sums, int(k)), -0.99)
        bends[k] = np.log1p(means) - means
    return np.concatenate(bends)


class _Likelihood(Problem):
    """Fisher scoring as a problem for `iterate`.

    Rows that the effects alone separate fade away, and the coefficients converge without them. Where a
    regressor takes part, its standard error grows without end, and the steps are then checked for separation.
    """

    def __init__(self, kept: KeptLevels, context: Context, screen: Screen) -> None:
        self.kept, self._context, self.null_model = kept, context, NullModel()
        self._moments = replace(EffectMoments.of(kept.spec, context), known=tuple(kept.levels))
        self._screen = screen
        self.held: list[object] | None = None  # The batches, if the first step had room for them.
        self.opening: _Trial | None = None  # The trial from the response, if it has been made.
        self._structure: Structure | None = None
        self._first: Fit | None = None
        self._growths = 0  # The steps in a row in which some standard error grew.
        self._followed: Trial | None = None  # The last trial from which theta took its step.

    def solve(self, limits: Limits) -> Program[tuple[Trial, int]]:
        family = self.kept.family
        with suppress(FalseStart):
            return (yield from iterate(self, None, limits))
        with suppress(FalseStart), np.errstate(all="ignore"):
            if first := self._first:  # From the mean response.
                sizes, mean = list(map(len, self.kept.levels)), np.array([self.null_model.mean])
                values = np.repeat(
                    [0, *family.link.of(mean), 0], [first.coding.width, sizes[0], sum(sizes[1:])]
                )
                point = Iterate(first.coding.levels, values)
                return (yield from iterate(self, point, limits))
        raise ConvergenceError(
            f"No coefficients were found that give every row a mean that the {family.name} family allows "
            f"under the {family.link_name} link; try another link."
        )

    def trial(self, point: Iterate | None, base: Trial | None) -> Program[Trial | None]:
        if opening := self.opening:
            self.opening = None
            return opening
        if base and self._theta_gain(base) and base is not self._followed:
            theta = self.kept.family.parameters["theta"] * float(np.exp(theta_step(base.found.sums)[0]))
            check_finite(theta, self.null_model.mean, self.kept.spec.response.label)
            self.kept = replace(self.kept, family=replace(self.kept.family, parameter=theta))
            self._followed = base
        kept, spec, watched = self.kept, self.kept.spec, self._growths > 1
        at = last = None
        if point:
            at = Predictor.of(kept, point)
            if base and base.step is not None and watched:
                last = Predictor.of(kept, replace(point, coefficients=base.step))
        step = AbsorbedStep(replace(self._moments, counting=not self._structure), kept, at, last)
        if self.held:
            sums, found, _ = step.on_held(self.held, self._context.execution.threads)
        else:
            sums, found, self.held = yield step
        if not found.in_bounds:
            return None
        sums.partial = replace(sums.partial, levels=self._screen.counting_all(sums.partial).levels)
        accuracy = TOLERANCE if watched else _accuracy(sums, found, base)
        bend = _poisson_bend(kept, sums) if point else np.zeros(0)
        within, self._structure = yield from solved(
            spec, sums, self._context, lambda moments: Posed(moments, step.working), self._structure, accuracy
        )
        move = _solution(within).coefficients + np.pad(bend, (within.coding.width, 0)) if point else None
        trial = _Trial(point, found, within.fit, move, within)
        self._first, self.null_model = self._first or trial.fit, found.aside or self.null_model
        if base and base.step is not None and kept.family.separable and not self.overshot(trial, base):
            self._check(trial, base, self._first)
        return trial

    def _theta_gain(self, trial: Trial) -> float:
        """The deviance that the step of an estimated theta promises to gain."""
        return theta_step(trial.found.sums)[1] if self.kept.family.estimated and trial.point else 0.0

    def _check(self, trial: Trial, base: Trial, first: Fit) -> None:
        toward, against = (trial.found.peaks.get(f"step {way}", 0.0) for way in ("toward", "against"))
        now, at_first = _errors(trial.fit), _errors(first)
        growing = now > _GROWING * _errors(base.fit)
        running = growing & (against < _SEPARATES * toward)
        running |= ~(now < _GROWN * at_first) & np.isfinite(at_first) & (toward > 0.01)
        if running.any():
            check = SeparationCheck(self.kept.family, self.kept.spec.response.label, first)
            raise check.separation(running / column_norms(first.factor[:, :-1]).clip(1e-300))
        self._growths = self._growths + 1 if growing.any() else 0

    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool:
        if base is None or base.step is None:
            return False
        deviance, rounding = trial.found.sums["deviance"], self.null_model.rounding(self.kept.family)
        # As without effects, the estimate lies one step on, and the weights may lag by as much as R's.
        allowed = min(1e4 * tolerance**2 * deviance, tolerance * np.sqrt(deviance * base.decrement))
        if trial.decrement + 1e3 * self._theta_gain(trial) > allowed + _ROUNDING * (deviance + rounding):
            return False
        return not (abs(_errors(trial.fit) / _errors(base.fit) - 1) > 5 * np.sqrt(tolerance)).any()

    def overshot(self, trial: Trial, base: Trial) -> bool:
        rise = trial.found.sums["deviance"] - (1 + 1e-9) * base.found.sums["deviance"]
        if gain := self._theta_gain(base):  # Theta has moved too, and with it the likelihood's constant.
            rise -= 2 * (trial.found.aside.constant - base.found.aside.constant)
            return bool(gain < base.decrement and rise > gain)
        return bool(rise > 0)
