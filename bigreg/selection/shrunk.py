"""Penalised and component models, which predict and save but have no standard errors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bigreg.design.spec import Spec
from bigreg.engine import Program
from bigreg.errors import ModelError, check_choice
from bigreg.estimators.ols import least_squares
from bigreg.expressions.values import Level
from bigreg.inference.collinearity import ColumnMoments
from bigreg.model.estimate import Estimate
from bigreg.model.estimator import Call, Context, Estimator
from bigreg.model.fitted import Fitted, derived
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
from bigreg.model.public import public
from bigreg.model.row_set import Checksum
from bigreg.moments.partial import Counts
from bigreg.output.table import Table
from bigreg.selection.shrinkage import Shrinkage, Standardised
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

Values = float | Sequence[float] | None


@public(COEFFICIENTS, MOMENTS)
def ridge(model: Fitted, penalty: Values = None) -> Any:
    """Minimise RSS/2n + penalty |b|^2/2 on standardised predictors.

    One penalty gives a model; several, or None, give a path whose `best` has the least GCV.
    """
    return _shrunk(model, "ridge", penalty)


@public(COEFFICIENTS, MOMENTS)
def lasso(model: Fitted, penalty: Values = None, l1_ratio: float = 1.0) -> Any:
    """As `ridge`, with the penalty on l1_ratio |b|_1 + (1 - l1_ratio) |b|^2/2."""
    return _shrunk(model, "lasso", penalty, l1_ratio)


@public(COEFFICIENTS, MOMENTS)
def pcr(model: Fitted, ncomp: Values = None) -> Any:
    """Regression on the first principal components of the standardised predictors: a model or a path."""
    return _shrunk(model, "pcr", ncomp)


@public(COEFFICIENTS, MOMENTS)
def pls(model: Fitted, ncomp: Values = None) -> Any:
    """Partial least squares on the standardised predictors: a model or a path."""
    return _shrunk(model, "pls", ncomp)


def _shrunk(model: Fitted, method: str, given: Values, l1_ratio: float = 0.0) -> Any:
    path = ShrinkagePath(model, method, given, l1_ratio)
    return path if given is None or isinstance(given, Iterable) else path.at(0)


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
        coefficients, columns = self.shrinkage.solve(standardised(plain))
        return ShrunkEstimate.of(plain, coefficients[:, 0], Table(columns).to_dicts()[0])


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

    @classmethod
    def of(cls, parent: Estimate, coefficients: np.ndarray, measures: Mapping[str, Any]) -> Self:
        rounding = parent.fit.residual_rounding
        return cls(parent.spec, parent.counts, parent.levels, measures, rounding, estimates=coefficients)

    @property
    def checksum(self) -> Checksum:
        return Checksum(self.counts.nobs, self.measures["rss"], self.rounding)

    @property
    def noise(self) -> float:
        return self.measures["rss"] / self.counts.nobs

    def statistics(self) -> dict[str, Any]:
        return {**self.measures, "nobs": self.counts.nobs, "n_missing": self.counts.n_missing}


class ShrinkagePath(Table):
    """A row for each penalty or number of components. `estimates` has that row's coefficients of `terms`."""

    def __init__(self, parent: Fitted, method: str, given: object, l1_ratio: float) -> None:
        data = standardised(parent.estimate)
        self._parent, self.shrinkage = parent, Shrinkage.of(method, given, data, l1_ratio)
        coefficients, columns = self.shrinkage.solve(data)
        self.terms, self.estimates = parent.estimate.coding.names, coefficients.T
        super().__init__(columns, f"Path of {method} for {parent.spec.response.label}\n")

    def plot(self, out: PathLike | None = None) -> "Plot":
        """The coefficients of the standardised columns along the path."""
        from bigreg.output.searches import path_plot

        estimate = self._parent.estimate
        assert estimate.moments is not None
        first, sds = int(estimate.coding.intercept), ColumnMoments.of(estimate.fit, estimate.moments).sds[:-1]
        return path_plot(self, self.terms[first:], self.estimates[:, first:] * sds, out)

    def model(self, value: float) -> Any:
        """The model at one of the path's penalties or numbers of components."""
        check_choice(self.shrinkage.parameter, value, self.shrinkage.values)
        return self.at(self.shrinkage.values.index(value))

    @property
    def best(self) -> Any:
        """The model with the least generalised cross-validation error."""
        if "gcv" not in self:
            raise ModelError(
                f"Components have no GCV; choose them with bigreg.cv(...).{self.shrinkage.method}()."
            )
        return self.at(int(np.argsort(np.array(self["gcv"], dtype=float), kind="stable")[0]))

    def at(self, row: int) -> Any:
        """The model of one row."""
        estimator = Shrink(replace(self.shrinkage, values=(self.shrinkage.values[row],)))
        estimate = ShrunkEstimate.of(self._parent.estimate, self.estimates[row].copy(), self.to_dicts()[row])
        return derived(self._parent, estimate, estimator=estimator)
