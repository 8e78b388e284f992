"""Penalised and component models, which predict and save but have no standard errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigreg.design.spec import Spec
from bigreg.engine import Program
from bigreg.estimators.ols import least_squares
from bigreg.expressions.values import Level
from bigreg.inference.collinearity import ColumnMoments
from bigreg.model.estimate import Estimate
from bigreg.model.estimator import Call, Context, Estimator
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    INFLUENCE,
    INTERVALS,
    LEAST_SQUARES,
    MOMENTS,
    RESIDUALS,
    SUMS_OF_SQUARES,
    Part,
)
from bigreg.model.row_set import Checksum
from bigreg.moments.partial import Counts
from bigreg.output.table import Table
from bigreg.selection.shrinkage.solvers import Shrinkage, Standardised


def standardised(estimate: Estimate) -> Standardised:
    assert estimate.moments is not None
    return Standardised.of(estimate.fit, estimate.moments.factor.weights.sum())


@dataclass(frozen=True)
class Shrink(Estimator):
    """Least squares, and then a shrinkage with one value."""

    shrinkage: Shrinkage

    @property
    def call(self) -> Call:
        own = self.shrinkage
        mixed = {"l1_ratio": own.l1_ratio} if own.method == "lasso" and own.l1_ratio != 1 else {}
        settings = {own.parameter: own.values[0], **mixed}
        return Call(own.method, {name: f"{value:.7g}" for name, value in settings.items()})

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        plain = yield from least_squares(spec, context)
        own = self.shrinkage
        return least_squares_path(plain, own.method, own.values, own.l1_ratio).at(0)[1]


@dataclass(frozen=True, eq=False)
class ShrunkEstimate(Estimate):
    """Coefficients in the data's units, which are its `estimates`."""

    counts: Counts
    levels: Mapping[str, Sequence[Level]]
    measures: Mapping[str, Any]  # Its row of the path.
    rounding: float  # Of the norm of the residuals.

    kind, noun = "shrunk", "a penalised or component model"
    parts = frozenset({COEFFICIENTS})
    remedies: ClassVar[Mapping[Part, str]] = dict.fromkeys(
        [COVARIANCE, INTERVALS, RESIDUALS, LEAST_SQUARES, SUMS_OF_SQUARES, INFLUENCE, MOMENTS],
        "ask the fit that it came from",
    )

    @property
    def checksum(self) -> Checksum:
        return Checksum(self.counts.nobs, self.measures["rss"], self.rounding)

    @property
    def noise(self) -> float:
        return self.measures["rss"] / self.counts.nobs

    def statistics(self) -> dict[str, Any]:
        return {**self.measures, "nobs": self.counts.nobs, "n_missing": self.counts.n_missing}


@dataclass(frozen=True, eq=False)
class Path:
    """The fits of an estimator at each of its values."""

    estimator: Shrink
    template: ShrunkEstimate  # What their estimates share.
    coefficients: np.ndarray  # A column for each.
    measures: Table  # A row for each.
    sds: np.ndarray  # Of the model's columns, but for the intercept.

    def at(self, row: int) -> tuple[Shrink, ShrunkEstimate]:
        own, measures = self.estimator.shrinkage, self.measures.to_dicts()[row]
        estimator = replace(self.estimator, shrinkage=replace(own, values=(own.values[row],)))
        return estimator, replace(
            self.template, measures=measures, estimates=self.coefficients[:, row].copy()
        )


def least_squares_path(plain: Estimate, method: str, given: object, l1_ratio: float) -> Path:
    assert plain.moments is not None
    shrinkage = Shrinkage.of(method, given, data := standardised(plain), l1_ratio)
    coefficients, columns = shrinkage.solve(data)
    template = ShrunkEstimate(plain.spec, plain.counts, plain.levels, {}, plain.fit.residual_rounding)
    sds = ColumnMoments.of(plain.fit, plain.moments).sds[:-1]
    return Path(Shrink(shrinkage), template, coefficients, Table(columns), sds)
