"""The errors of averages under a glm with absorbed effects, whose own noise does not cancel in differences.

With g an average's gradient in the effects D, and h a solution of D'WD h = g, a row's score moves the
average by its share through the coefficients plus its own entries of h.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigreg.design.effect_levels import effect_slopes
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.engine import Program, Runner, through
from bigreg.estimators.absorbed.moments import EffectMoments
from bigreg.estimators.absorbed.scoring import subtract_effects
from bigreg.estimators.absorbed.solving import EffectSolver
from bigreg.model.estimator import Context
from bigreg.model.fitted import Fitted
from bigreg.moments.working import Posed, Working
from bigreg.scoring.measures import Rescored
from bigreg.scoring.scorer import Scored, Scorer
from bigreg.sources.base import Batch

_LABEL = "<influence>"
_ACCURACY = 1e-10


def std_errors(
    model: Fitted, gradients: np.ndarray, runner: Runner, on_rows: Callable[[Any], Program[Any]]
) -> Program[np.ndarray]:
    """Those of some functions. Each has a column of `gradients`: in the coefficients, then in every level."""
    estimate, spec, fit, execution = model.estimate, model.spec, model.estimate.fit, runner.execution
    scorer: Any = replace(estimate.row_scorer(), drop_weightless=True, drop_separated=False)
    sizes = [len(own.counts) for own in scorer.effects]
    slopes, *levels = np.split(gradients, np.cumsum([fit.coding.width, *sizes[:-1]]))
    solved, whitened = [levels[0] / scorer.effects[0].weights[:, None]], scorer.whitening.T @ slopes
    if len(levels) > 1:
        bare, known = spec.with_formula(spec.formula.with_terms([])), [own.levels for own in scorer.effects]
        moments = replace(EffectMoments.of(bare, Context("", execution)), known=tuple(known))
        sums = yield from on_rows(Posed(moments, _working))
        solver = EffectSolver(bare, sums, bare.coding({}), None, execution.threads, levels)
        norms = np.sqrt(np.vecdot(levels[0].T, solved[0].T))
        solved = [own.values.T.copy() for own in solver.solve(norms, _ACCURACY)[0]]
    if not model.errors.kind.robust:
        variances = np.vecdot(np.vstack([whitened, *levels]).T, np.vstack([whitened, *solved]).T)
        scales = estimate.classical().root.diagonal() / fit.solution.inverse.diagonal()
        return np.sqrt(variances) * (scales[0] if len(scales) else np.nan)

    # The influences stand in for whitened columns, so their meat is their covariance.
    unit, kind = np.eye(gradients.shape[1]), estimate.resolved(model.errors.kind, runner)
    variable = replace(spec.response, label=_LABEL, kind="number", suffixes=("",) * len(unit))
    formula = replace(spec.formula, terms=((_LABEL,),), intercept=False)
    spec = replace(spec, formula=formula, variables=spec.variables | {_LABEL: variable})
    b = Multiplier.of(scorer.coding, -scorer.whitening @ whitened)
    outer = replace(scorer, coding=spec.coding({}), whitening=unit) if kind.keys else scorer
    own = _Influences(spec, spec.coding({}), b, whitening=unit, effects=solved, inner=scorer, outer=outer)
    # With r = 0 no negative eigenvalue is raised, which would make one error depend on the others asked for.
    bread = replace(fit, solution=replace(fit.solution, r=0 * unit, inverse=unit))
    question = estimate.sandwich(kind, bread, own, execution)
    return (yield from through(question, lambda each: on_rows(Rescored(each, own)))).std_errors


def _working(scored: Scored) -> Working:
    return Working(scored.rows, np.zeros(len(scored.rows)), scored.weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Influences(Scorer):
    """The rows of `inner`, with their influences, negated, for columns."""

    inner: Any
    outer: Scorer  # What measures find with the rows: to whiten them for clusters, or for their leverage.

    def __call__(self, batch: Batch) -> Scored:
        rows = (scored := self.inner(batch)).rows
        columns = self.coefficients.times(scored.matrix).T.copy()
        subtract_effects(columns, self.effects, rows.places, effect_slopes(rows))
        rows = replace(rows, values={**rows.values, _LABEL: columns.T})
        return replace(scored, scorer=self.outer, matrix=Matrix(self.coding, rows, {}))
