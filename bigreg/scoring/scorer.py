"""A fitted model applied to batches: what every pass after the fit starts from."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.rows import Rows, all_rows, seem_complete, usable, usable_rows
from bigreg.design.spec import Spec
from bigreg.errors import BigregError
from bigreg.expressions.values import Values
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

    @property
    def model_matrix(self) -> Matrix:
        """The rows in the formula's own terms, where `matrix` has other columns."""
        return self.matrix

    @cached_property
    def keys(self) -> dict[frozenset[str], np.ndarray]:
        """The rows' keys that are known so far, by the expressions that they cross."""
        return {}

    @cached_property
    def response(self) -> np.ndarray:
        """What `fitted` predicts."""
        return self.rows.response

    @cached_property
    def linear(self) -> np.ndarray:
        """The linear predictor, offset included."""
        return self.limited(self.unlimited, {})

    @cached_property
    def unlimited(self) -> np.ndarray:
        """The linear predictor by the coefficients alone, also in the cells that a glm set aside."""
        product, offset = self.scorer.coefficients.vector(self.matrix), self.rows.offset
        return product if offset is None else product + offset

    def limited(self, linear: np.ndarray, changes: Mapping[str, Values]) -> np.ndarray:
        """A linear predictor made infinite in those cells, for these rows with some variables changed."""
        return linear

    @cached_property
    def fitted(self) -> np.ndarray:
        """The prediction on the scale of the response."""
        return self.linear

    @property
    def link(self) -> Any:
        """The `Link` between `linear` and `fitted`, or None if they are the same."""
        return None

    @property
    def prior_weights(self) -> np.ndarray | None:
        """The rows' own weights, which for counts of successes and failures include the trials."""
        return self.rows.weights

    @cached_property
    def weights(self) -> np.ndarray | None:
        """The weights of the least-squares problem that the coefficients solve: a GLM's working weights."""
        return self.rows.weights

    @cached_property
    def residuals(self) -> np.ndarray:
        """The residuals of the same problem: a GLM's working residuals."""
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
        """The residuals whose squares add up to the deviance."""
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
        """The number of rows that count and their loss, which add up to those of a `Checksum`."""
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
    drop_separated: bool = field(default=False, kw_only=True)  # Whether rows set aside are weightless too.
    whitening: np.ndarray | None = field(default=None, kw_only=True)  # The matrix of `whitener`, if needed.
    null: Multiplier | None = field(default=None, kw_only=True)  # `null_directions`, to check new rows.
    family: Any = field(default=None, kw_only=True)  # A glm's `Family`.
    effects: Sequence[Any] = field(default=(), kw_only=True)  # The absorbed ones.
    separated: Sequence[Any] = field(default=(), kw_only=True)  # A glm's `PerfectCells`.

    def __call__(self, batch: Batch) -> Scored:
        spec = self.spec
        if spec.formula.response in spec.variables or spec.weighted or self.drop_unseen:
            return Scored(self, batch, self.matrix(batch))

        def scored(rows: Rows) -> Scored:
            return Scored(self, batch, self.estimable(Matrix.of(self.coding, rows, False)))

        # New rows whose predictor is finite need no look at each of their numbers.
        if seem_complete(rows := all_rows(spec, batch.table, batch.origin), batch.table):
            with suppress(BigregError), np.errstate(all="ignore"):
                if np.isfinite((unchecked := scored(rows)).linear).all():
                    return unchecked
        return scored(usable(rows, batch.table))

    def matrix(self, batch: Batch) -> Matrix:
        rows = usable_rows(self.spec, batch.table, batch.origin)
        rows = rows.weighted() if self.drop_weightless else rows
        return self.estimable(Matrix.of(self.coding, rows, self.drop_unseen))

    def in_terms(self, b: Multiplier, response: bool) -> tuple[Coding, Multiplier, list[np.ndarray]]:
        """The `matrix` times `b`, in the formula's own columns and a row for each level of each effect.

        With `response`, it includes what the effects explain of that, and so is the linear predictor.
        """
        return self.coding, b, []

    def estimable(self, matrix: Matrix) -> Matrix:
        """The rows whose predictions the fit determines. Others are treated like an unseen level."""
        if self.null is None:
            return matrix
        chosen = matrix.estimable(self.departures(self.null, matrix), self.drop_unseen)
        return matrix if len(chosen) == len(matrix.rows) else matrix.take(chosen)

    def departures(self, null: Multiplier, matrix: Matrix) -> np.ndarray:
        """How far each row is from those that the fit determines."""
        return null.times(matrix)

    @property
    def width(self) -> int:
        """About how many numbers a row becomes."""
        return self.spec.width

    @cached_property
    def whitener(self) -> Multiplier:
        """The map from the matrix to the columns of the estimating equations, made orthonormal."""
        assert self.whitening is not None
        return Multiplier.of(self.coding, self.whitening)

    @cached_property
    def layout(self) -> Layout:
        """How to accumulate the columns of the matrix as a partial."""
        return Layout.of(self.spec.formula, self.spec.variables)
