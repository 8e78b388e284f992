"""Ridge and the lasso for a glm, on glmnet's scale: deviance/2n plus the penalty on standardised columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigreg.design.spec import Spec
from bigreg.engine import Program, together
from bigreg.engine.programs import once
from bigreg.errors import ConvergenceError
from bigreg.estimators.glm.estimator import with_outcomes
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.fisher import FisherStep
from bigreg.estimators.glm.penalised import Penalised, deviance_after
from bigreg.estimators.glm.scoring import GlmScorer, glm_predictor
from bigreg.expressions.values import Level
from bigreg.inference.collinearity import ColumnMoments
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Fit
from bigreg.model.estimate import Estimate, PredictionRequest
from bigreg.model.estimator import Call, Context
from bigreg.model.row_set import Checksum
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial
from bigreg.moments.working import Posed, Working, check_usable
from bigreg.output.table import Table
from bigreg.scoring.per_row import RowValues
from bigreg.scoring.scorer import Scorer
from bigreg.selection.shrinkage.linear import Path, Shrink, ShrunkEstimate
from bigreg.selection.shrinkage.solvers import Shrinkage, Standardised
from bigreg.sources.base import Batch


@dataclass(frozen=True)
class ShrinkGlm(Shrink):
    """Penalised likelihood with one penalty."""

    family: Family

    @property
    def call(self) -> Call:
        own = super().call
        return replace(own, before={"family": self.family.r_call, **own.before})

    @property
    def repeats(self) -> bool:
        return True

    def check(self, spec: Spec) -> None:
        self.family.check_response(spec)

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        family, own = (yield from with_outcomes(self.family, spec)), self.shrinkage
        path = yield from glm_path(spec, family, own.method, own.values, own.l1_ratio, context.data)
        return path.at(0)[1]


@dataclass(frozen=True, eq=False)
class ShrunkGlmEstimate(ShrunkEstimate):
    family: Family

    @property
    def checksum(self) -> Checksum:
        return Checksum(self.counts.nobs, self.measures["deviance"], self.rounding)

    @property
    def noise(self) -> float:
        return self.measures["deviance"] / self.counts.nobs

    def scorer(self) -> Scorer:
        plain = super().scorer()
        return GlmScorer(plain.spec, plain.coding, plain.coefficients, family=self.family)

    def predictor(self, request: PredictionRequest) -> tuple[Scorer, RowValues]:
        return glm_predictor(super().predictor, self.family, request)


def glm_path(
    spec: Spec,
    family: Family,
    method: str,
    given: object,
    l1_ratio: float,
    name: str,
    levels: Mapping[str, tuple[Level, ...]] | None = None,
) -> Program[Path]:
    """The fit at each penalty, from the largest down. One starts from the working problem of the last.

    So each takes two passes at first, and one or none once the coefficients hardly move.
    """
    plain, family = LeastSquares(spec), replace(family, estimated=False)
    moments, first = yield from together(
        once(Posed(plain, partial(_observed, plain, family))), once(FisherStep(plain, None, family))
    )
    check_usable(moments.counts, spec, name)
    if not first.in_bounds:
        raise ConvergenceError(
            f"The response is out of range under the {family.link_name} link; try another."
        )
    moments = replace(moments, levels=dict(levels or moments.levels))
    data = Standardised.of(Fit.of(spec, moments), moments.factor.weights.sum())
    problem = Penalised(spec, family, moments.levels, partial(_without_slopes, data), reach=0.01)
    trial = yield from problem.minimum(problem.solved(None, first))
    null_deviance = deviance_after(trial)
    shrinkage = Shrinkage.of(method, given, data.of_working(trial.fit), l1_ratio)
    coefficients = np.zeros((data.fit.coding.width, len(shrinkage.values)))
    df, deviance = np.zeros((2, len(shrinkage.values)))
    for place in np.argsort(shrinkage.values)[::-1]:
        one = replace(shrinkage, values=(shrinkage.values[place],))
        trial = yield from replace(problem, solver=partial(_shrunk, one, data)).minimum(trial)
        coefficients[:, [place]], own = one.solve(data.of_working(trial.fit))
        df[place], deviance[place] = own["df"][0], deviance_after(trial)
    measures: dict[str, Any] = {
        "penalty": shrinkage.values,
        "df": df,
        "deviance": deviance,
        "deviance_explained": 1 - ratio(deviance, null_deviance),
        "gcv": ratio(deviance, (moments.counts.nobs - df) ** 2),
    }
    rounding = 1e-7 * np.sqrt(null_deviance) + trial.fit.residual_rounding
    template = ShrunkGlmEstimate(spec, moments.counts, moments.levels, {}, rounding, family)
    sds = ColumnMoments.of(data.fit, moments).sds[:-1]
    return Path(ShrinkGlm(shrinkage, family), template, coefficients, Table(measures), sds)


def _observed(plain: LeastSquares, family: Family, batch: Batch) -> Working:
    rows = plain.rows(batch)
    return Working(rows, np.zeros(len(rows)), family.observed(rows).weights if len(rows) else None)


def _without_slopes(data: Standardised, _: Partial, fit: Fit) -> np.ndarray:
    return data.of_working(fit).in_data_units(np.zeros((len(data.columns), 1)))[:, 0]


def _shrunk(shrinkage: Shrinkage, data: Standardised, _: Partial, fit: Fit) -> np.ndarray:
    return shrinkage.solve(data.of_working(fit))[0][:, 0]
