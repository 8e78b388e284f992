"""A fitted model applied to batches: what every pass after the fit starts from."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.rows import Rows, usable_rows
from bigreg.design.spec import Spec
from bigreg.errors import DataError
from bigreg.lazy import cached_property
from bigreg.moments.layout import Layout
from bigreg.sources.base import Batch

_WHOLE_LEVERAGE = 1 - 1e-11  # Above this, what is left to one is rounding.


@dataclass(frozen=True, eq=False)
class Scored:
    """A batch's usable rows under a model. The quantities are computed when first asked for.

    Later passes know a model through these alone. One that is not plain least squares overrides
    `fitted`, `weights`, `residuals` and `tally`, or supplies a `matrix` of other columns.
    """

    scorer: "Scorer"
    batch: Batch
    matrix: Matrix

    @property
    def rows(self) -> Rows:
        return self.matrix.rows

    @cached_property
    def response(self) -> np.ndarray:
        """What `fitted` predicts."""
        return self.rows.response

    @cached_property
    def linear(self) -> np.ndarray:
        """The linear predictor, offset included."""
        product, offset = self.scorer.coefficients.vector(self.matrix), self.rows.offset
        return product if offset is None else product + offset

    @cached_property
    def fitted(self) -> np.ndarray:
        """The prediction on the scale of the response."""
        return self.linear

    @cached_property
    def weights(self) -> np.ndarray | None:
        """Those of the least-squares problem that the coefficients solve: a GLM's working weights."""
        return self.rows.weights

    @cached_property
    def residuals(self) -> np.ndarray:
        """Those of the same problem: a GLM's working residuals."""
        return self.rows.response - self.linear

    @cached_property
    def scores(self) -> np.ndarray:
        """What multiplies each row of the matrix in the estimating equations."""
        return self.residuals if self.weights is None else self.weights * self.residuals

    @cached_property
    def pearson(self) -> np.ndarray:
        """The residuals on the scale on which they have one variance."""
        return self.residuals if self.weights is None else np.sqrt(self.weights) * self.residuals

    @cached_property
    def deviance_residuals(self) -> np.ndarray:
        """Those whose squares add up to the deviance."""
        return self.pearson

    @cached_property
    def leverage(self) -> np.ndarray:
        """The diagonal of the hat matrix."""
        leverage = self.unweighted_leverage()
        if self.weights is not None:
            leverage *= self.weights
        leverage[leverage > _WHOLE_LEVERAGE] = 1
        return leverage

    def unweighted_leverage(self) -> np.ndarray:
        return self.scorer.whitener.squared_norms(self.matrix)

    @cached_property
    def inflation(self) -> np.ndarray:
        """1 / (1 - leverage), by which a residual grows when its row is left out. NaN at leverage one."""
        rest = 1 - self.leverage
        rest[rest == 0] = np.nan
        return np.reciprocal(rest, out=rest)

    def take(self, chosen: np.ndarray) -> Self:
        """The rows at the places `chosen`."""
        return replace(self, matrix=self.matrix.take(chosen))

    def tally(self) -> np.ndarray:
        """The number of rows that count and their loss, which add up to those of a `Witness`."""
        count = len(self.rows) if self.weights is None else np.count_nonzero(self.weights)
        return np.array([count, np.dot(self.scores, self.residuals)])


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores the rows that `spec` admits: the fit's own, or with `Spec.for_new_data` any complete ones."""

    spec: Spec
    coding: Coding
    coefficients: Multiplier
    drop_unseen: bool = False
    drop_weightless: bool = field(default=False, kw_only=True)
    inverse: Multiplier | None = field(default=None, kw_only=True)  # Of the fit's R, if it is needed.
    null: Multiplier | None = field(default=None, kw_only=True)  # `null_directions`, to check new rows.

    def __call__(self, batch: Batch) -> Scored:
        return Scored(self, batch, self.matrix(batch))

    def matrix(self, batch: Batch) -> Matrix:
        rows = usable_rows(self.spec, batch.table, batch.origin)
        if self.drop_weightless and (weights := rows.weights) is not None and not weights.all():
            rows = rows.take(np.flatnonzero(weights))
        return self.estimable(Matrix.of(self.coding, rows, self.drop_unseen))

    def estimable(self, matrix: Matrix) -> Matrix:
        """The rows whose predictions the fit determines. Others are treated like an unseen level."""
        if self.null is None:
            return matrix
        chosen = matrix.estimable(self.null.times(matrix), self.drop_unseen)
        return matrix if len(chosen) == len(matrix.rows) else matrix.take(chosen)

    @property
    def width(self) -> int:
        """About how many numbers a row becomes."""
        return self.spec.width

    @property
    def whitener(self) -> Multiplier:
        """Turns the matrix into columns that are orthonormal under the weights."""
        assert self.inverse is not None
        return self.inverse

    @cached_property
    def layout(self) -> Layout:
        """How to accumulate the columns of the matrix as a partial."""
        return Layout.of(self.spec.formula, self.spec.variables)


@dataclass(frozen=True)
class Witness:
    """Tells the rows of a fit from others, by their number and their loss under its coefficients.

    That costs the fit nothing, holds in any format and order, and moves when a value that matters does.
    """

    nobs: int
    loss: float
    rounding: float  # Of the root of the loss.

    def check(self, tally: np.ndarray, name: str) -> None:
        count, loss = tally
        if count != self.nobs:
            difference = f"it has {count:,.0f} usable rows, and the fit had {self.nobs:,}"
        elif not abs(np.sqrt(loss) - np.sqrt(self.loss)) <= 1e-9 * np.sqrt(self.loss) + self.rounding:
            difference = "some of its values differ"
        else:
            return
        raise DataError(
            f"The rows of {name} are not those of the fit: {difference}; give the fit's data as data=, "
            "or fit again."
        )
