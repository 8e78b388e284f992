"""Models whose coefficients come from a triangular factor, and so have standard errors."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, Unpack

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.matrix import Multiplier
from bigreg.engine import Execution, Options, single_threaded_blas
from bigreg.inference.coefficients import (
    Covariance,
    coefficient_tests,
    confidence_limits,
    covariance_matrix,
    overall_wald,
)
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.models.base import Model
from bigreg.models.robust import CovarianceOptions, Request, RobustSummary, StoredCovariance
from bigreg.models.row_output import Out, per_row
from bigreg.moments.partial import Partial
from bigreg.output.matrix import MatrixTable
from bigreg.output.summary import Summary
from bigreg.output.table import Table
from bigreg.passes.per_row import Band, Prediction, RowValues
from bigreg.passes.questions import Question, ask, known, together
from bigreg.passes.scoring import Scorer
from bigreg.sources.base import Source

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class EstimatedModel(Model):
    """Its state is a partial; all else is derived when it is asked for.

    `robust` is the covariance that `with_vcov` stored. It holds for one formula, set of contrasts and
    set of rows, so a model derived from this one takes `robust=None`. One that `dataclasses.replace`
    gives another formula, contrasts or partial loses it unasked.
    """

    partial: Partial
    robust: StoredCovariance | None = field(default=None, kw_only=True)

    _ar1: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.robust and self.robust.owner != self._identity:
            object.__setattr__(self, "robust", None)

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

    @property
    def run(self) -> dict[str, int]:
        """What the fit read, and what became of the rows."""
        return self.provenance.run.report(self.partial.counts.nobs, self.partial.counts.n_missing)

    def summary(self, residuals: bool = False, **options: Unpack[CovarianceOptions]) -> Summary:
        """The coefficients and the overall measures, which print as R's `summary` does.

        `residuals=True` adds their exact quartiles, for about two passes. The options are those of `vcov`.
        """
        request = Request.of(options, self.provenance.open)
        quartiles: Question[Any] = known(None)
        if residuals:
            from bigreg.passes.checks import residual_quantiles

            quartiles = residual_quantiles()
        asked = together(self._covariance_question(request), quartiles)
        answers = self._ask(asked, request.data, request.options)
        with single_threaded_blas():
            return self._summary(*answers)

    def tidy(self, level: float = 0.95, **options: Unpack[CovarianceOptions]) -> "pl.DataFrame":
        """A row for each coefficient, with its test and confidence limits. An aliased one has nulls.

        The options are those of `vcov`.
        """
        fit, covariance = self._fit, self._covariance(**options)
        with single_threaded_blas():
            columns = coefficient_tests(fit, covariance) | confidence_limits(fit, covariance, level)
        return Table(columns).to_polars()

    def glance(self) -> "pl.DataFrame":
        """One row of overall measures."""
        statistics = self._statistics_under(self._covariance())
        return Table({name: [value] for name, value in statistics.items()}).to_polars()

    def confint(self, level: float = 0.95, **options: Unpack[CovarianceOptions]) -> Table:
        """Confidence limits for the coefficients. The options are those of `vcov`."""
        covariance = self._covariance(**options)
        with single_threaded_blas():
            limits = confidence_limits(self._fit, covariance, level)
        headers = {"conf_low": f"{50 * (1 - level):.6g} %", "conf_high": f"{50 * (1 + level):.6g} %"}
        return Table({"term": self._coding.names} | limits, headers=headers)

    def vcov(self, **options: Unpack[CovarianceOptions]) -> Table:
        """The covariance of the coefficients; `numpy.asarray` gives the bare matrix.

        Without options it is the model's own, and reads nothing. These take one pass:
        `vcov="HC0"` to `"HC3"`, as `sandwich::vcovHC`; `cluster_by=` one column or two, as `vcovCL` with
        type HC1, whose tests have the fewer clusters less one as degrees of freedom; and `vcov="HAC"`
        with `lags=`, as `NeweyWest` without prewhitening, in the order of the rows. `data=` gives the
        fit's rows if they have moved, and the other options are the engine's.
        """
        covariance = self._covariance(**options)
        with single_threaded_blas():
            return MatrixTable(self._coding.names, covariance_matrix(self._fit, covariance))

    def with_vcov(self, vcov: str | None = None, **options: Any) -> Self:
        """This model with a covariance of `vcov`'s options as its own, which is saved with it.

        It serves `summary`, `tidy`, `confint`, `vcov` and `wald` with no more reading, and the overall F
        becomes a Wald test. `vcov="classical"` goes back. Sub-models, merges and extensions are classical.
        """
        covariance = self._covariance(vcov=vcov, **options)
        return replace(self, robust=StoredCovariance(covariance, self._identity) if covariance.kind else None)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.formula, self.contrasts, self.partial.counts

    def _covariance(self, **options: Unpack[CovarianceOptions]) -> Covariance:
        """The covariance that the options ask for, or else the model's own."""
        request = Request.of(options, self.provenance.open)
        return self._ask(self._covariance_question(request), request.data, request.options)

    def _covariance_question(self, request: Request) -> Question[Covariance]:
        if request.kind is None and self.robust:
            return known(self.robust.covariance)
        if request.kind in (None, "classical"):
            return known(self._classical())
        return request.sandwich(self._fit, self._row_scorer(), self._classical().df, self._cluster_factors)

    def _classical(self) -> Covariance:
        """The covariance if the model is right. Robust ones without clusters take its degrees of freedom."""
        return Covariance.classical(self._fit)

    def _cluster_factors(self, request: Request, counts: Sequence[int]) -> list[float]:
        """The small-sample factors, from the numbers of clusters: of each way, then of their crossing."""
        rows = self._fit.counts.nobs
        overall = (rows - 1) / self._fit.df_residual if request.kind == "HC1" else 1.0
        return [overall * count / (count - 1) for count in counts]

    def _statistics_under(self, covariance: Covariance) -> dict[str, Any]:
        statistics = self._statistics()
        if covariance.kind and "statistic" in statistics:
            with single_threaded_blas():
                return statistics | overall_wald(self._fit, covariance) | {"df_wald": covariance.df}
        return statistics

    def _summary(self, covariance: Covariance, quartiles: Sequence[float] | None) -> Summary:
        statistics = self._statistics_under(covariance) | {
            "intercept": self._coding.intercept,
            "weighted": self.spec.weighted,
        }
        return (RobustSummary if covariance.kind else Summary)(
            self.call,
            Table(coefficient_tests(self._fit, covariance)),
            statistics,
            dict(self.partial.counts.missing),
            quartiles,
            [f"Standard errors: {covariance.kind}"] if covariance.kind else (),
        )

    def _row_scorer(self) -> Scorer:
        """The scorer of the fit's rows, able to give their leverage."""
        fit, scorer = self._fit, self._scorer()
        with single_threaded_blas():
            return replace(
                scorer, inverse=Multiplier.of(scorer.coding, fit.spread(fit.solution.inverse, 0.0))
            )

    def _null_directions(self, scorer: Scorer) -> Multiplier | None:
        with single_threaded_blas():
            null = self._fit.null_directions()
            return None if null is None else Multiplier.of(scorer.coding, null)

    def _prediction(self, interval: str | None, level: float) -> Prediction:
        if interval is None:
            return Prediction()
        noise = self._noise() if interval == "prediction" else 0.0
        return Prediction(Band.of(self._fit, self._classical(), level, noise))

    def _noise(self) -> float:
        """The variance of a new response of unit weight, for a prediction interval."""
        return self._fit.variance

    def _per_own_row(
        self,
        scorer: Scorer,
        values: RowValues,
        keep: str | Sequence[str],
        out: Out,
        data: Any,
        options: Options,
    ) -> "pl.DataFrame | None":
        source, execution = self._own_rows(data), Execution.of(**options)
        return per_row(self.provenance, scorer, values, source, self._witness, keep, out, execution)

    def _own_rows(self, data: Any) -> Source:
        """The source of the fit, or `data` as that source in a new place."""
        if data is None:
            return self.provenance.open()
        from bigreg.models.updating import ProvenanceWithout

        old = self.provenance
        return old.without(data) if isinstance(old, ProvenanceWithout) else old.open(data)

    def _ask(self, question: Question[T], data: Any, options: Options) -> T:
        """Answer a question about the fit's rows, which are opened only if it needs them."""
        execution = Execution.of(**options)
        return ask(question, lambda: (self._row_scorer(), self._own_rows(data), self._witness), execution)
