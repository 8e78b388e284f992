"""The linear model with absorbed effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.design.coding import Coding, code
from bigreg.engine import Options, single_threaded_blas
from bigreg.errors import ModelError, OptionError, suggestion
from bigreg.inference.coefficients import Covariance
from bigreg.inference.within import (
    WithinFit,
    counted_parameters,
    semidefinite,
    within_statistics,
    without_intercept,
)
from bigreg.lazy import cached_property
from bigreg.linalg.solve import solve
from bigreg.models.influence import InfluenceMethods
from bigreg.models.robust import Request
from bigreg.models.row_output import Out
from bigreg.models.solved import SolvedModel
from bigreg.output.numbers import format_number
from bigreg.output.summary import Summary
from bigreg.output.table import COEFFICIENT_DIGITS
from bigreg.passes.influence import Influence
from bigreg.passes.per_row import Prediction
from bigreg.passes.questions import Question, together
from bigreg.passes.scoring import Scorer, Witness
from bigreg.passes.within import Effect, Residuals, WithinScorer, is_nested, without_singletons
from bigreg.storage import record

if TYPE_CHECKING:
    import polars as pl


@record("absorbed model")
@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedModel(InfluenceMethods, SolvedModel):
    """What `lm` gives for `y ~ x | firm + year`: the coefficients of x, as with an indicator for each level.

    HC1 and clustered errors take fixest's default small-sample factors. `model_matrix` gives the regressors
    less their effects.
    """

    absorbed: tuple[Effect, ...]
    absorbed_rank: int
    origin: np.ndarray  # Taken off the columns of [X y] before their effects.
    sizes: np.ndarray  # For each of those, the norm of all that is subtracted.
    total: float  # The response's sum of squares about its mean.

    @property
    def call(self) -> str:
        return self._spelled_call("lm")

    def effects(self, effect: str | None = None) -> "pl.DataFrame":
        """A row for each level, of all effects or of one: `effect`, `level` as text, `estimate` and `nobs`.

        A prediction is the sum of a row's effects and of its regressors times their coefficients. The first
        effect holds the constant. In each later one the first level is zero, in every connected component.
        """
        import polars as pl

        terms = {":".join(term): term for term in self.spec.formula.absorbed}
        if effect is not None and effect not in list(terms):
            raise OptionError(f"{effect!r} is not an absorbed effect{suggestion(str(effect), terms)}")
        combination, frames = np.append(-np.nan_to_num(self._coefficients), 1), []
        for number, ((name, term), own) in enumerate(zip(terms.items(), self.absorbed, strict=True)):
            if effect in (None, name):
                labels = zip(own.levels.labels, term, strict=True)
                parts = [pl.Series(part.text(self.spec.variables[label])) for part, label in labels]
                with single_threaded_blas():
                    estimate = combination @ own.values + (0 if number else combination @ self.origin)
                level = pl.concat_str(parts, separator=":")
                frames.append(pl.select(effect=pl.lit(name), level=level, estimate=estimate, nobs=own.counts))
        return pl.concat(frames)

    def augment(
        self,
        keep: str | Sequence[str] = (),
        out: Out = None,
        *,
        dfbetas: bool = False,
        data: Any = None,
        **options: Unpack[Options],
    ) -> "pl.DataFrame | None":
        """As for any linear model. With several effects the columns are only `fitted` and `resid`."""
        if dfbetas or len(self.absorbed) == 1:
            return super().augment(keep, out, dfbetas=dfbetas, data=data, **options)
        return self._per_own_row(self._scorer(), Residuals(), keep, out, data, options)

    @cached_property
    def _regressors(self) -> Coding:
        return code(self.spec.formula, self.spec.variables, self.partial.levels, self.contrasts)

    @cached_property
    def _fit(self) -> WithinFit:
        coding, counts = without_intercept(self._regressors), self.partial.counts
        with single_threaded_blas():
            solution = solve(self.factor, self.tolerance, counts.nobs - self.absorbed_rank)
        return WithinFit(coding, self.factor, self.tolerance, solution, counts, self.absorbed_rank)

    @property
    def _witness(self) -> Witness:
        rounding = 1e-12 * float(self.sizes @ np.append(abs(np.nan_to_num(self._coefficients)), 1))
        return Witness(self.partial.counts.nobs, self._fit.solution.rss, rounding)

    def _statistics(self) -> dict[str, Any]:
        return within_statistics(self._fit, self.total)

    def _summary(self, covariance: Covariance, quartiles: Sequence[float] | None) -> Summary:
        summary = super()._summary(covariance, quartiles)
        terms = zip(self.spec.formula.absorbed, self.absorbed, strict=True)
        levels = ", ".join(f"{':'.join(term)} ({len(own.counts):,})" for term, own in terms)
        notes = [f"Absorbed effects: {levels}, on {self.absorbed_rank} degrees of freedom"]
        name = "within_r_squared" if summary.statistics["df"] else "r_squared"
        share = format_number(summary.statistics[name], COEFFICIENT_DIGITS)
        if summary.statistics["df"]:
            notes.append(f"Within R-squared: {share}; F tests the coefficients, given the effects")
        else:
            notes.append(f"R-squared of the effects: {share}")
        statistics = summary.statistics | {"intercept": True}
        return replace(summary, statistics=statistics, notes=[*notes, *summary.notes])

    def _prediction(self, interval: str | None, level: float) -> Prediction:
        if interval:
            raise OptionError("Absorbed effects have no standard errors, so the model gives no intervals.")
        return super()._prediction(None, level)

    def _scorer(self) -> Scorer:
        coefficients = np.nan_to_num(self._coefficients)
        return WithinScorer.of(self.spec, self._regressors, self.origin, self.absorbed, coefficients)

    def _influence(self, dfbetas: bool = False) -> Influence:
        self._check_leverage("Measures of influence")
        fit = replace(self._fit, coding=self._scorer().coding)
        return replace(Influence.of(fit, dfbetas), rank=fit.solution.rank + self.absorbed_rank)

    def _check_leverage(self, subject: str) -> None:
        if len(self.absorbed) > 1:
            raise ModelError(
                f"{subject} need each row's leverage, which is known only with one absorbed effect; move the "
                "smaller effects before the |."
            )

    def _covariance_question(self, request: Request) -> Question[Covariance]:
        if request.kind in ("HC2", "HC3"):
            self._check_leverage(f"{request.kind} errors")
        if request.cluster_by:
            return self._clustered(request)
        if request.kind == "HC1":
            return self._hc1(request)
        return super()._covariance_question(request)

    def _small_sample(self, nested: Sequence[bool]) -> tuple[int, int]:
        """The rows and the degrees of freedom as fixest counts them: without singletons or nested effects."""
        sizes = [np.count_nonzero(own.shared) for own in self.absorbed]
        rows = int(self.absorbed[0].shared.sum())
        counted = [int(size) for size, within in zip(sizes, nested, strict=True) if not within]
        df = rows - counted_parameters(self._fit.solution.rank, counted)
        # Ignoring the components can leave fixest none.
        return rows, df if df > 0 else self._fit.df_residual

    def _hc1(self, request: Request) -> Question[Covariance]:
        fit, (rows, df) = self._fit, self._small_sample([False] * len(self.absorbed))
        counted = replace(fit, counts=replace(fit.counts, nobs=rows), absorbed=rows - df - fit.solution.rank)
        return request.sandwich(counted, self._row_scorer(), df, self._cluster_factors)

    def _clustered(self, request: Request) -> Question[Covariance]:
        sandwich = request.sandwich(
            self._fit, self._row_scorer(), self._fit.df_residual, self._cluster_factors
        )
        nestings = [
            is_nested(number, by) for number in range(len(self.absorbed)) for by in request.cluster_by
        ]
        covariance, *nested = yield from without_singletons(together(sandwich, *nestings))
        if request.kind == "HC1":
            rows, df = self._small_sample(
                [any(ways) for ways in np.reshape(nested, (len(self.absorbed), -1))]
            )
            covariance = replace(covariance, middle=covariance.middle * ((rows - 1) / df))
        return semidefinite(covariance, self._fit.solution.r) if len(request.cluster_by) > 1 else covariance

    def _cluster_factors(self, request: Request, counts: Sequence[int]) -> list[float]:
        return [min(counts) / (min(counts) - 1)] * len(counts)
