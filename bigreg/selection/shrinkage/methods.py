"""The methods that shrink a model, and the table of their path."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.engine import Options, together
from bigreg.errors import ModelError, check_choice
from bigreg.model.fitted import Fitted, derived, own_rows
from bigreg.model.parts import COEFFICIENTS, DEVIANCE, MOMENTS
from bigreg.model.public import public
from bigreg.model.updating import same_rows
from bigreg.output.table import Table
from bigreg.selection.shrinkage.linear import Path, least_squares_path
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

Values = float | Sequence[float] | None


@public(COEFFICIENTS)
def ridge(model: Fitted, penalty: Values = None, *, data: Any = None, **options: Unpack[Options]) -> Any:
    """Minimise RSS/2n + penalty |b|^2/2 on standardised predictors, or for a glm deviance/2n, as glmnet does.

    One penalty gives a model; several, or None, give a path whose `best` has the least GCV. Least squares
    reads nothing. A glm takes up to two passes for each penalty of a path, and a few more for the first.
    """
    return _penalised(model, "ridge", penalty, 0.0, {**options, "data": data})


@public(COEFFICIENTS)
def lasso(
    model: Fitted,
    penalty: Values = None,
    l1_ratio: float = 1.0,
    *,
    data: Any = None,
    **options: Unpack[Options],
) -> Any:
    """As `ridge`, with the penalty on l1_ratio |b|_1 + (1 - l1_ratio) |b|^2/2."""
    return _penalised(model, "lasso", penalty, l1_ratio, {**options, "data": data})


@public(COEFFICIENTS, MOMENTS)
def pcr(model: Fitted, ncomp: Values = None) -> Any:
    """Regression on the first principal components of the standardised predictors: a model or a path."""
    return _asked(model, least_squares_path(model.estimate, "pcr", ncomp, 0.0), ncomp)


@public(COEFFICIENTS, MOMENTS)
def pls(model: Fitted, ncomp: Values = None) -> Any:
    """Partial least squares on the standardised predictors: a model or a path."""
    return _asked(model, least_squares_path(model.estimate, "pls", ncomp, 0.0), ncomp)


def _penalised(model: Fitted, method: str, given: Values, l1_ratio: float, options: Mapping[str, Any]) -> Any:
    estimate, spec = model.estimate, model.spec
    if DEVIANCE not in estimate.parts or spec.formula.absorbed or model.estimator.penalises:
        estimate.require(method, MOMENTS)
        return _asked(model, least_squares_path(estimate, method, given, l1_ratio), given)
    from bigreg.selection.shrinkage.glm import glm_path

    with own_rows(model, options) as runner:
        runner.keep(spec.columns)
        path = glm_path(spec, estimate.scorer().family, method, given, l1_ratio, runner.source.name)
        return _asked(model, runner.run(together(same_rows(model, runner), path))[1], given)


def _asked(model: Fitted, path: Path, given: Values) -> Any:
    table = ShrinkagePath(model, path)
    return table if given is None or isinstance(given, Iterable) else table.at(0)


class ShrinkagePath(Table):
    """A row for each penalty or number of components. `estimates` has that row's coefficients of `terms`."""

    def __init__(self, parent: Fitted, path: Path) -> None:
        self._parent, self._path, self.shrinkage = parent, path, path.estimator.shrinkage
        self.terms, self.estimates = path.template.coding.names, path.coefficients.T
        super().__init__(
            path.measures.columns, f"Path of {self.shrinkage.method} for {parent.spec.response.label}\n"
        )

    def plot(self, out: PathLike | None = None) -> "Plot":
        """The coefficients of the standardised columns along the path."""
        from bigreg.output.searches import path_plot

        first, sds = int(self._parent.spec.formula.intercept), self._path.sds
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
        estimator, estimate = self._path.at(row)
        return derived(self._parent, estimate, estimator=estimator)
