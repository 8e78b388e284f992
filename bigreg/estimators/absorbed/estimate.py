"""The estimate of a linear model with absorbed effects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.design.coding import Coding
from bigreg.design.coding_map import coding_map, shared_columns
from bigreg.design.effect_levels import check_effects, effect_names
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Program, Reduction
from bigreg.errors import DataError, OptionError, suggestion
from bigreg.estimators.absorbed.moments import EffectMoments, EffectSums
from bigreg.estimators.absorbed.scoring import Effect, WithinScorer
from bigreg.estimators.absorbed.solving import EffectSolver, Structure
from bigreg.estimators.absorbed.within import (
    WithinMoments,
    downdated,
    within_statistics,
    within_tolerance,
    without_intercept,
)
from bigreg.expressions.values import Level
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.linalg.effects import TOLERANCE
from bigreg.linalg.solve import Tolerance
from bigreg.linalg.triangular import column_norms, triangle
from bigreg.model.estimate import Estimate
from bigreg.model.estimator import Context
from bigreg.model.fitted import Fitted
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    INFLUENCE,
    INTERVALS,
    LEAST_SQUARES,
    LEVERAGE,
    MOMENTS,
    RESIDUALS,
    SCORES,
    SUMS_OF_SQUARES,
    Part,
)
from bigreg.model.public import public
from bigreg.model.row_set import Checksum
from bigreg.moments.partial import Counts
from bigreg.moments.recode import coded_columns, recoded
from bigreg.moments.working import Moments, Posed, Working, check_usable
from bigreg.output.numbers import format_number
from bigreg.output.summary import Summary
from bigreg.output.table import COEFFICIENT_DIGITS
from bigreg.scoring.influence import Influence
from bigreg.scoring.measures import Question
from bigreg.scoring.scorer import Scored, Scorer

if TYPE_CHECKING:
    import polars as pl

EFFECTS = Part("absorbed effects, as in y ~ x | firm")
_ONE_EFFECT = "it is known only with one absorbed effect, so move the smaller effects before the |"


@dataclass(frozen=True, eq=False)
class AbsorbedEstimate(Estimate):
    """The coefficients of the regressors, as with a dummy for each level. Its coding has no intercept."""

    counts: Counts
    levels: Mapping[str, tuple[Level, ...]]
    factor: np.ndarray  # The square triangle of [X y] less their effects.
    tolerance: Tolerance
    effects: tuple[Effect, ...]
    absorbed_rank: int
    origin: np.ndarray  # Taken off the columns of [X y] before their effects.
    sizes: np.ndarray  # For each of those, the norm of all that is subtracted.
    total: float  # The response's sum of squares about its mean.
    totals: np.ndarray = field(default_factory=lambda: np.zeros(0))  # The same for each column of [X y].
    exact_rank: bool = True  # Otherwise `absorbed_rank` is an upper bound.

    kind, noun = "absorbed", "a model with absorbed effects"
    remedies: ClassVar[Mapping[Part, str]] = {
        **dict.fromkeys([LEVERAGE, INFLUENCE], _ONE_EFFECT),
        **dict.fromkeys(
            [INTERVALS, MOMENTS], "give the effects as factors before the |, if their levels are few"
        ),
    }

    @property
    def parts(self) -> frozenset[Part]:
        always = {COEFFICIENTS, COVARIANCE, SCORES, RESIDUALS, LEAST_SQUARES, SUMS_OF_SQUARES, EFFECTS}
        return frozenset(always | ({LEVERAGE, INFLUENCE} if len(self.effects) == 1 else set()))

    @cached_property
    def regressors(self) -> Coding:
        """The formula's own coding, with an intercept."""
        return self.spec.coding(self.levels)

    @cached_property
    def coding(self) -> Coding:
        return without_intercept(self.regressors)

    def solve(self) -> Fit:
        tolerance = self.tolerance.without(self.spec.left_out)
        return Fit.solved(self.coding, self.factor, tolerance, self.counts, self.absorbed_rank)

    @property
    def total_squares(self) -> float:
        return self.total

    def statistics(self) -> dict[str, Any]:
        return within_statistics(self.fit, self.total)

    def summary(self, usual: Summary, covariance: Covariance) -> Summary:
        notes = self.effect_notes()
        name = "within_r_squared" if usual.statistics["df"] else "r_squared"
        share = format_number(usual.statistics[name], COEFFICIENT_DIGITS)
        if usual.statistics["df"]:
            notes.append(f"Within R-squared: {share}; F tests the coefficients, given the effects")
        else:
            notes.append(f"R-squared of the effects: {share}")
        return replace(usual, notes=[*notes, *usual.notes])

    def effect_notes(self) -> list[str]:
        terms = zip(effect_names(self.spec), self.effects, strict=True)
        levels = ", ".join(f"{name} ({len(own.counts):,})" for name, own in terms)
        degrees = f"{'' if self.exact_rank else 'at most '}{self.absorbed_rank} degrees of freedom"
        bound = (
            "Some redundant levels may not have been counted, so the residual degrees of freedom are a bound"
        )
        return [f"Absorbed effects: {levels}, on {degrees}", *([] if self.exact_rank else [bound])]

    def sandwich(
        self, kind: ErrorKind, fit: Fit, scorer: Scorer, execution: Execution
    ) -> Question[Covariance]:
        from bigreg.estimators.absorbed.errors import sandwich

        return sandwich(self.effects, kind, fit, scorer, execution)

    @property
    def checksum(self) -> Checksum:
        rounding = 1e-12 * float(self.sizes @ np.append(abs(np.nan_to_num(self.coefficients)), 1))
        return Checksum(self.counts.nobs, self.fit.solution.rss, rounding)

    def scorer(self) -> Scorer:
        slopes = np.nan_to_num(self.coefficients)
        return WithinScorer.of(self.spec, self.regressors, self.origin, self.effects, slopes)

    def influence(self, dfbetas: bool = False) -> Influence:
        return Influence.of(replace(self.fit, coding=self.scorer().coding), dfbetas)

    def columns_of(self, spec: Spec) -> tuple[Coding, np.ndarray] | None:
        coding = with_intercept(spec).coding(self.levels)
        combinations = coding_map(self.regressors, coding)
        return None if combinations is None else (without_intercept(coding), combinations[1:, 1:])

    def inside(self, spec: Spec) -> Estimate | None:
        return self._of_columns(spec, -1)

    def of_column(self, spec: Spec, column: np.ndarray) -> Estimate | None:
        places = np.flatnonzero(column)
        if len(places) != 1 or (found := self._of_columns(spec, int(places[0]))) is None:
            return None
        return replace(found, counts=replace(self.counts, order=None), total=float(self.totals[places[0]]))

    def _of_columns(self, spec: Spec, response: int) -> "AbsorbedEstimate | None":
        """A model whose terms are coded as here keeps its columns of the triangle and the effects."""
        spec = with_intercept(spec)
        if (places := shared_columns(self.regressors, spec.coding(self.levels))) is None:
            return None
        columns = np.append(places[1:] - 1, response)
        return replace(
            self,
            spec=spec,
            estimates=None,
            factor=triangle(self.factor[:, columns]),
            tolerance=self.tolerance[columns[:-1]],
            effects=tuple(replace(effect, values=effect.values[columns]) for effect in self.effects),
            origin=self.origin[columns],
            sizes=self.sizes[columns],
            totals=self.totals[columns] if len(self.totals) else self.totals,
        )

    def regression(self, problem: Callable[[Scored], Working]) -> Question[Estimate]:
        context = Context("the rows of the fit", Execution())
        return absorb(self.spec, context, lambda moments: Posed(moments, problem))


def absorb(
    spec: Spec, context: Context, posed: Callable[[Moments[Any]], Reduction[Any]] = lambda moments: moments
) -> Program[AbsorbedEstimate]:
    """Least squares with absorbed effects, of the rows' own problem or of that which `posed` gives.

    It takes one pass, and a second where the effects or the regressors explain nearly all of a column. That
    takes the effects out row by row, so an error in them enters the coefficients only as its square.
    """
    check_effects(spec)
    spec = with_intercept(spec)
    sums = yield posed(EffectMoments.of(spec, context))
    return (yield from solved(spec, sums, context, posed))[0]


def solved(
    spec: Spec,
    sums: EffectSums,
    context: Context,
    posed: Callable[[Moments[Any]], Reduction[Any]],
    structure: Structure | None = None,
    accuracy: float = TOLERANCE,
) -> Program[tuple[AbsorbedEstimate, Structure]]:
    """The estimate from the sums of a pass. Unless it takes another, the effects have that `accuracy`."""
    partial = sums.partial
    check_usable(partial.counts, spec, context.data)
    coding = spec.coding(partial.levels)
    columns = coded_columns(partial, coding)
    origin = recoded(sums.origin[:, None], sums.columns, coding)[1:, 0]
    solver = EffectSolver(spec, sums, coding, structure, context.execution.threads)
    # The means come from the sums, which are already short of the origin and so keep their digits.
    shifted = np.vstack([solver.totals / columns[0, 0], columns[1:, 1:]])
    norms = column_norms(shifted)
    for error in dict.fromkeys([accuracy, TOLERANCE]):
        effects, explained = solver.solve(norms, error)
        sizes = norms + sum(column_norms((e.values * np.sqrt(e.weights)).T) for e in effects)
        if (factor := downdated(shifted, explained, sizes)) is not None:
            break
    else:
        factor, nobs = yield posed(WithinMoments(spec, WithinScorer.of(spec, coding, origin, effects)))
        if nobs != partial.counts.nobs:
            raise DataError(
                f"The rows of {context.data} changed between two passes; fit again when they are stable."
            )
    tolerance = within_tolerance(without_intercept(coding), columns[:, 1:-1], sizes[:-1])
    totals, found = column_norms(columns[1:, 1:]) ** 2, solver.structure
    assert found and factor is not None
    fields = spec, partial.counts, partial.levels, factor, tolerance, effects, found.rank, origin, sizes
    return AbsorbedEstimate(*fields, float(totals[-1]), totals, found.exact), found


def with_intercept(spec: Spec) -> Spec:
    """The effects hold one in any case."""
    return replace(spec, formula=replace(spec.formula, intercept=True))


@public(EFFECTS)
def effects(model: Fitted, effect: str | None = None) -> "pl.DataFrame":
    """A row for each level, of all effects or of one: `effect`, `level` as text, `estimate` and `nobs`.

    A prediction is the sum of a row's effects and of its regressors times their coefficients. The first
    effect holds the constant. In each later one the first level is zero, in every connected component.
    """
    import polars as pl

    spec, scorer = model.spec, cast(WithinScorer, model.estimate.scorer())
    terms = dict(zip(effect_names(spec), (term for term, _ in spec.formula.effects), strict=True))
    if effect is not None and effect not in list(terms):
        raise OptionError(f"{effect!r} is not an absorbed effect{suggestion(str(effect), terms)}")
    constant, frames = np.append(-scorer.slopes, 1) @ scorer.origin, []
    for number, ((name, term), own) in enumerate(zip(terms.items(), scorer.effects, strict=True)):
        if effect in (None, name):
            labels = zip(own.levels.labels, term, strict=True)
            level = pl.concat_str(
                [pl.Series(part.text(spec.variables[label])) for part, label in labels], separator=":"
            )
            estimate = scorer.estimates[number] + (0 if number else constant)
            frame = pl.select(effect=pl.lit(name), level=level, estimate=estimate, nobs=own.counts)
            frames.append(frame[own.levels.order([spec.variables[label] for label in term])])
    return pl.concat(frames)
