"""The passes of a generalised linear model: a step of Fisher scoring, and the outcomes of a text response."""

from dataclasses import dataclass

import numpy as np

from bigreg.design.cells import compact
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.rows import Rows, usable_rows
from bigreg.design.spec import Spec
from bigreg.engine import Reduction
from bigreg.estimators.glm.families import Family, Observed
from bigreg.estimators.glm.likelihood import NullModel, whole_deviance
from bigreg.estimators.glm.separation import signs
from bigreg.estimators.glm.theta import theta_sums
from bigreg.estimators.irls import OutOfBounds, Reweighting, StepSums
from bigreg.expressions.values import Level
from bigreg.lazy import cached_property
from bigreg.moments.working import Working
from bigreg.sources.base import Batch


@dataclass(frozen=True, eq=False)
class FisherStep(Reweighting):
    """The working problem of one step of Fisher scoring.

    Rows start from their own response where there is no point, or where it lacks one of their levels.
    """

    family: Family
    last_step: np.ndarray | None = None  # If given, the peaks are the signs of separation.
    with_null_model: bool = False  # Whether to find the response's `NullModel`, as the aside.

    def weigh(self, rows: Rows) -> StepSums:
        family, offset = self.family, rows.offset
        observed = family.observed(rows)
        product, peaks = self._product(rows, observed)
        eta = product if offset is None else product + offset
        mu = family.link.mean(eta)
        if not family.allows(eta, mu):
            raise OutOfBounds

        weights, response = family.working(observed, eta, mu)
        response += product
        deviance = family.deviance(observed, mu)
        if not np.isfinite(deviance + np.dot(weights, response * response)):
            raise OutOfBounds
        sums = {"deviance": deviance, "whole": whole_deviance(family, observed, mu, deviance)}
        if family.estimated:
            sums |= theta_sums(family.parameters["theta"], observed, mu)
        null_model = NullModel.of(family, observed) if self.with_null_model else None
        return StepSums(self.moments_of(Working(rows, response, weights)), sums, peaks, null_model)

    def merge_asides(self, left: NullModel, right: NullModel) -> NullModel:
        return left.merge(right, self.family)

    def _product(self, rows: Rows, observed: Observed) -> tuple[np.ndarray, dict[str, float]]:
        """The linear predictor less the offset, and the signs of separation."""
        peaks: dict[str, float] = {}
        if self.point is None:
            return self._own_start(rows, observed), peaks
        matrix = Matrix.of(self.coding, rows, drop_unseen=True)
        product, own = self.multiplier.vector(matrix), np.False_
        if len(matrix.rows) < len(rows):
            product = matrix.rows.spread(product)
            product = rows.pick(product)
            own = np.isnan(product)
        elif self.last_step is not None:
            peaks = signs(self.family, observed, rows.offset, product, self._stepper.vector(matrix))
        if observed.weights is not None:  # A row without weight must not put the point out of bounds.
            own = own | (observed.weights == 0)
        return np.where(own, self._own_start(rows, observed), product) if own.any() else product, peaks

    def _own_start(self, rows: Rows, observed: Observed) -> np.ndarray:
        eta, offset = self.family.link.of(self.family.first_means(observed)), rows.offset
        return eta if offset is None else eta - offset

    @cached_property
    def _stepper(self) -> Multiplier:
        assert self.last_step is not None
        return Multiplier.of(self.coding, self.last_step)


@dataclass(frozen=True, eq=False)
class Outcomes(Reduction[tuple[Level, ...]]):
    """The levels of a response that is a factor. Three are enough to refuse it, so few more are kept."""

    spec: Spec

    label = "Finding the outcomes"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns

    @property
    def width(self) -> int:
        return self.spec.width

    def start(self) -> tuple[Level, ...]:
        return ()

    def absorb(self, state: tuple[Level, ...], batch: Batch) -> tuple[Level, ...]:
        rows = usable_rows(self.spec, batch.table, batch.origin)
        return self.merge(state, compact(rows.factor(self.spec.response.label)).levels)

    def merge(self, left: tuple[Level, ...], right: tuple[Level, ...]) -> tuple[Level, ...]:
        return tuple(dict.fromkeys([*left, *right]))[:4]
