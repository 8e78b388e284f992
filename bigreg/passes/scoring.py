"""A fitted model applied to batches: what every pass after the fit starts from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.rows import Rows, usable_rows
from bigreg.design.spec import Spec
from bigreg.errors import DataError
from bigreg.sources.base import Batch


@dataclass(frozen=True, eq=False)
class Scored:
    """A batch's usable rows under a model. The quantities are computed when first asked for."""

    matrix: Matrix
    coefficients: Multiplier

    @property
    def rows(self) -> Rows:
        return self.matrix.rows

    @cached_property
    def linear(self) -> np.ndarray:
        """The linear predictor, offset included."""
        product, offset = self.coefficients.vector(self.matrix), self.rows.offset
        return product if offset is None else product + offset

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.rows.response - self.linear

    def tally(self) -> np.ndarray:
        """The number of rows that count and their loss, which add up to those of a `Witness`."""
        weights, residuals = self.rows.weights, self.residuals
        if weights is None:
            return np.array([len(residuals), np.dot(residuals, residuals)])
        return np.array([np.count_nonzero(weights), np.dot(weights * residuals, residuals)])


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores the rows that `spec` admits: the fit's own, or with `Spec.for_new_data` any complete ones."""

    spec: Spec
    coding: Coding
    coefficients: Multiplier
    drop_unseen: bool = False

    def __call__(self, batch: Batch) -> Scored:
        return Scored(self.matrix(batch), self.coefficients)

    def matrix(self, batch: Batch) -> Matrix:
        return Matrix.of(self.coding, usable_rows(self.spec, batch.table, batch.origin), self.drop_unseen)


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
