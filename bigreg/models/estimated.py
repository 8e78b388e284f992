"""Models whose coefficients come from a triangular factor, and so have standard errors."""

from abc import abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.partial import Partial
from bigreg.engine import single_threaded_blas
from bigreg.inference.coefficients import Covariance, coefficient_tests, confidence_limits, covariance_matrix
from bigreg.inference.fit import Fit
from bigreg.models.base import Model
from bigreg.output.matrix import MatrixTable
from bigreg.output.summary import Summary
from bigreg.output.table import Table

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False, repr=False)
class EstimatedModel(Model):
    """Its state is a partial; all else is derived when it is asked for."""

    partial: Partial

    @abstractmethod
    def _statistics(self) -> dict[str, Any]:
        """The row of `glance`."""

    @cached_property
    def _fit(self) -> Fit:
        with single_threaded_blas():  # The bits must not depend on the number of cores.
            return Fit.of(self.spec, self.partial, self.contrasts)

    @property
    def _coding(self) -> Coding:
        return self._fit.coding

    @property
    def _coefficients(self) -> np.ndarray:
        return self._fit.coefficients

    def _covariance(self) -> Covariance:
        return Covariance.classical(self._fit)

    @property
    def run(self) -> dict[str, int]:
        """What the fit read, and what became of the rows."""
        run, counts = asdict(self.provenance.run), self.partial.counts
        return {
            "rows_read": run.pop("rows_read"),
            "rows_used": counts.nobs,
            "rows_dropped": counts.n_missing,
        } | run

    def summary(self) -> Summary:
        """The coefficients and the overall measures, which print as R's `summary` does."""
        statistics = self._statistics() | {
            "intercept": self._coding.intercept,
            "weighted": self.spec.weighted,
        }
        coefficients = Table(coefficient_tests(self._fit, self._covariance()))
        return Summary(self.call, coefficients, statistics, dict(self.partial.counts.missing))

    def tidy(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each coefficient, with its test and confidence limits. An aliased one has nulls."""
        covariance = self._covariance()
        limits = confidence_limits(self._fit, covariance, level)
        return Table(coefficient_tests(self._fit, covariance) | limits).to_polars()

    def glance(self) -> "pl.DataFrame":
        """One row of overall measures."""
        return Table({name: [value] for name, value in self._statistics().items()}).to_polars()

    def confint(self, level: float = 0.95) -> Table:
        """Confidence limits for the coefficients."""
        limits = confidence_limits(self._fit, self._covariance(), level)
        headers = {"conf_low": f"{50 * (1 - level):.6g} %", "conf_high": f"{50 * (1 + level):.6g} %"}
        return Table({"term": self._coding.names} | limits, headers=headers)

    def vcov(self) -> Table:
        """The covariance of the coefficients; `numpy.asarray` gives the bare matrix."""
        return MatrixTable(self._coding.names, covariance_matrix(self._fit, self._covariance()))
