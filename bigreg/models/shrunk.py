"""Penalised and component models, which predict and save but have no standard errors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bigreg.design.coding import Coding, code
from bigreg.engine import single_threaded_blas
from bigreg.errors import ModelError, OptionError, check_choice
from bigreg.expressions.values import Level
from bigreg.inference.collinearity import Moments
from bigreg.lazy import cached_property
from bigreg.models.accuracy import AccuracyMethods
from bigreg.models.estimated import EstimatedModel
from bigreg.output.table import Table
from bigreg.passes.scoring import Witness
from bigreg.selection.shrinkage import Shrinkage, Standardised
from bigreg.storage import PathLike, record

if TYPE_CHECKING:
    import polars as pl

    from bigreg.output.canvas import Plot


@record("shrunk model")
@dataclass(frozen=True, eq=False, repr=False)
class ShrunkModel(AccuracyMethods):
    """Coefficients in the data's units, from `ridge`, `lasso`, `pcr` or `pls`."""

    method: str
    settings: dict[str, float]
    levels: dict[str, tuple[Level, ...]]
    estimates: np.ndarray
    statistics: dict[str, Any]
    rounding: float  # Of the norm of the residuals.

    @property
    def call(self) -> str:
        return self._spelled_call(self.method, **{name: f"{v:.7g}" for name, v in self.settings.items()})

    @cached_property
    def _coding(self) -> Coding:
        return code(self.spec.formula, self.spec.variables, self.levels, self.contrasts)

    @property
    def _coefficients(self) -> np.ndarray:
        return self.estimates

    @property
    def _witness(self) -> Witness:
        return Witness(self.statistics["nobs"], self.statistics["rss"], self.rounding)

    def summary(self, **options: object) -> Table:
        """The call and the coefficients. There are no standard errors, and so no options."""
        if options:
            raise OptionError(f"A {self.method} model has no standard errors; leave out {min(options)}=.")
        return self._overview()

    def tidy(self, **options: object) -> "pl.DataFrame":
        """A row for each coefficient."""
        return self.summary(**options).to_polars()

    def glance(self) -> "pl.DataFrame":
        """One row of overall measures, on the rows of the fit."""
        return Table({name: [value] for name, value in self.statistics.items()}).to_polars()


class ShrinkagePath(Table):
    """A row for each penalty or number of components. `estimates` has that row's coefficients of `terms`."""

    def __init__(self, parent: EstimatedModel, shrinkage: Shrinkage, data: Standardised) -> None:
        coefficients, columns = shrinkage.solve(data)
        self._parent, self.shrinkage = parent, shrinkage
        self.terms, self.estimates = parent._coding.names, coefficients.T
        super().__init__(columns, f"Path of {shrinkage.method} for {parent.spec.response.label}\n")

    @classmethod
    @single_threaded_blas()
    def of(cls, parent: EstimatedModel, method: str, given: object, l1_ratio: float) -> Self:
        data = Standardised.of(parent._fit, parent.partial.factor.weights.sum())
        return cls(parent, Shrinkage.of(method, given, data, l1_ratio), data)

    def plot(self, out: PathLike | None = None) -> "Plot":
        """The coefficients of the standardised columns along the path."""
        from bigreg.output.searches import path_plot

        first = int(self._parent._coding.intercept)
        sds = Moments.of(self._parent._fit, self._parent.partial).sds[:-1]
        return path_plot(self, self.terms[first:], self.estimates[:, first:] * sds, out)

    def model(self, value: float) -> ShrunkModel:
        """The model at one of the path's penalties or numbers of components."""
        check_choice(self.shrinkage.parameter, value, self.shrinkage.values)
        return self.at(self.shrinkage.values.index(value))

    @property
    def best(self) -> ShrunkModel:
        """The model with the least generalised cross-validation error."""
        if "gcv" not in self:
            raise ModelError(
                f"Components have no GCV; choose them with bigreg.cv(...).{self.shrinkage.method}()."
            )
        return self.at(int(np.argsort(np.array(self["gcv"], dtype=float), kind="stable")[0]))

    def at(self, row: int) -> ShrunkModel:
        """The model of one row."""
        parent, shrinkage = self._parent, self.shrinkage
        settings = {shrinkage.parameter: shrinkage.values[row]}
        if shrinkage.method == "lasso" and shrinkage.l1_ratio != 1:
            settings["l1_ratio"] = float(shrinkage.l1_ratio)
        counts = {"nobs": parent.partial.counts.nobs, "n_missing": parent.partial.counts.n_missing}
        return ShrunkModel(
            parent.spec,
            parent.contrasts,
            parent.provenance,
            shrinkage.method,
            settings,
            dict(parent._coding.levels),
            self.estimates[row].copy(),
            self.to_dicts()[row] | counts,
            parent._fit.residual_rounding,
        )
