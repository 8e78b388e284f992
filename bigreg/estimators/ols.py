"""Ordinary least squares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigreg.design.spec import Spec
from bigreg.engine import Program
from bigreg.inference.fit import Fit
from bigreg.model.estimate import Estimate, PlainEstimate
from bigreg.model.estimator import Context
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    INFLUENCE,
    INTERVALS,
    LEAST_SQUARES,
    LEVERAGE,
    MERGEABLE,
    MOMENTS,
    NOISE,
    RESIDUALS,
    SCORES,
    SUMS_OF_SQUARES,
)
from bigreg.moments.layout import Layout
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial
from bigreg.moments.recode import with_response
from bigreg.moments.working import Working, check_usable
from bigreg.scoring.measures import Auxiliary, Question
from bigreg.scoring.scorer import Scored


@dataclass(frozen=True, eq=False)
class LinearEstimate(PlainEstimate):
    """The moments of the rows, from which the fit of every model inside this one follows."""

    rss: float | None = None  # Of refined `estimates`.

    kind, noun = "lm", "a linear model"
    parts = frozenset(
        {
            *(COEFFICIENTS, COVARIANCE, SCORES, INTERVALS, NOISE, RESIDUALS, LEAST_SQUARES),
            *(SUMS_OF_SQUARES, LEVERAGE, INFLUENCE, MOMENTS, MERGEABLE),
        }
    )

    def solve(self) -> Fit:
        fit = super().solve()
        return fit if self.rss is None else replace(fit, solution=replace(fit.solution, rss=self.rss))

    def inside(self, spec: Spec) -> Estimate:
        return LinearEstimate(spec, self.partial)

    def of_column(self, spec: Spec, column: np.ndarray) -> Estimate:
        return LinearEstimate(spec, with_response(self.partial, self.coding, column))

    def regression(self, problem: Callable[[Scored], Working]) -> Question[Estimate]:
        spec = self.spec.with_formula(replace(self.spec.formula, intercept=True))
        partial = yield Auxiliary(Layout.of(spec.formula, spec.variables), problem)
        # Levels whose rows all have zero weight were met by the fit, and not here.
        return LinearEstimate(spec, replace(partial, levels=self.levels))

    def merged(self, spec: Spec, others: Sequence["LinearEstimate"]) -> Estimate:
        from bigreg.moments.restrict import restricted

        layout, total = Layout.of(spec.formula, spec.variables), Partial()
        for estimate in (self, *others):
            total = total.merge(restricted(estimate.partial, layout), layout)
        return LinearEstimate(spec, total)


def least_squares(spec: Spec, context: Context) -> Program[LinearEstimate]:
    """The least-squares estimate, from one pass."""
    partial = yield LeastSquares(replace(spec, contrasts={}))  # They come last, so the cache serves any.
    check_usable(partial.counts, spec, context.data)
    return LinearEstimate(spec, partial)
