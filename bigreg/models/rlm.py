"""Robust regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, single_threaded_blas
from bigreg.errors import ModelError, OptionError
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.inference.psi import Psi
from bigreg.lazy import cached_property
from bigreg.linalg.triangular import column_norms
from bigreg.models.accuracy import AccuracyMethods
from bigreg.models.base import Model, basis_of
from bigreg.models.iterated import IteratedModel, refuse_absorbed
from bigreg.models.preparing import check_usable, open_data, prepare
from bigreg.models.provenance import Provenance
from bigreg.models.robust import Request
from bigreg.models.row_output import Out
from bigreg.moments.least_squares import LeastSquares
from bigreg.output.iterated import RlmSummary
from bigreg.output.summary import Summary
from bigreg.passes.m_estimation import Estimate, Rough, estimate
from bigreg.passes.questions import Question, together
from bigreg.passes.repeated import Sample, once, repeated
from bigreg.passes.reweighting import Limits
from bigreg.passes.rlm_rows import RlmScorer, RobustRows, whitened_slopes
from bigreg.passes.scoring import Scorer, Witness
from bigreg.sources.base import Source
from bigreg.storage import record

if TYPE_CHECKING:
    import polars as pl


@record("robust model")
@dataclass(frozen=True, eq=False, repr=False)
class RobustModel(AccuracyMethods, IteratedModel):
    """An M-estimate, as `rlm` gives it. Its partial is that of least squares, for the standard errors."""

    psi: Psi
    limits: Limits
    estimate: Estimate

    @property
    def call(self) -> str:
        return self._spelled_call("rlm", **self.psi.r_arguments)

    def augment(
        self, keep: str | Sequence[str] = (), out: Out = None, *, data: Any = None, **options: Unpack[Options]
    ) -> "pl.DataFrame | None":
        """A row for each row of the fit's data, in one pass. The arguments are those of a linear model's.

        The columns are `fitted`, `resid`, `std_resid` (in units of the scale) and the `weight`, from 0 to 1,
        that the fit gave the row.
        """
        return self._per_own_row(self._scorer(), RobustRows(), keep, out, data, options)

    def _fitted_to(self, spec: Spec, source: Source, execution: Execution) -> "RobustModel":
        return fit_rlm(spec, self.contrasts, self.psi, self.limits, source, execution)

    @cached_property
    def _fit(self) -> Fit:
        with single_threaded_blas():
            fit = Fit.of(self.spec, self.partial, self.contrasts)
        estimates = self.estimate.point.coefficients[fit.solution.kept]
        return replace(fit, solution=replace(fit.solution, estimates=estimates))

    def _classical(self) -> Covariance:
        return Covariance(self.estimate.spread * self._fit.solution.inverse, self._fit.df_residual)

    def _covariance_question(self, request: Request) -> Question[Covariance]:
        if request.kind in ("HC2", "HC3"):
            raise OptionError(
                f'{request.kind} rests on the leverages of least squares; for rlm use vcov="HC1".'
            )
        if request.kind in (None, "classical"):
            return (yield from super()._covariance_question(request))
        covariance, slopes = yield from together(
            super()._covariance_question(request), whitened_slopes(self._fit, self._scorer())
        )
        if np.linalg.matrix_rank(slopes, hermitian=True, rtol=1e-12) < len(slopes):
            raise ModelError("Some coefficient rests on outliers alone, so the fit has no sandwich errors.")
        return replace(
            covariance, middle=np.linalg.solve(slopes, np.linalg.solve(slopes, covariance.middle).T)
        )

    def _statistics(self) -> dict[str, Any]:
        counts = self.partial.counts
        return {
            "sigma": self.estimate.scale,
            "df_residual": self._fit.df_residual,
            "nobs": counts.nobs,
            "n_missing": counts.n_missing,
            "iterations": self.estimate.iterations,
        }

    def _summary(self, covariance: Covariance, quartiles: Sequence[float] | None) -> Summary:
        return RlmSummary(**vars(super()._summary(covariance, quartiles)))

    @property
    def _witness(self) -> Witness:
        # The response's own size is left out, as one outlier can be all of it.
        size = column_norms(self._fit.factor[:, :-1]) @ abs(self.estimate.point.coefficients)
        rounding = 2e-13 * float(size) / self.estimate.scale
        return Witness(self.partial.counts.nobs, self.estimate.loss, rounding)

    def _scorer(self) -> Scorer:
        plain = super()._scorer()
        return RlmScorer(
            plain.spec, plain.coding, plain.coefficients, psi=self.psi, scale=self.estimate.loss_scale
        )

    def _noise(self) -> float:
        raise OptionError(
            "A robust fit assumes no law for its errors, so it has no prediction intervals; ask for "
            'interval="confidence".'
        )


def rlm(
    formula: str,
    data: Any,
    psi: str = "huber",
    *,
    k: float | None = None,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    max_iterations: int = 500,
    tolerance: float | None = None,
    **options: Unpack[Options],
) -> RobustModel:
    """Fit a linear model that resists outliers in the response, as `MASS::rlm` does.

    `psi` is "huber" or "bisquare", and `k` its tuning constant, by default 1.345 or 4.685. The scale is the
    exact MAD of the residuals, and `weights` are inverse variances. One pass fits least squares, and each
    iteration near the solution takes one more. The other arguments are those of `glm`.
    """
    chosen, limits = Psi.of(psi, k), Limits.of(max_iterations, tolerance)
    execution, source = Execution.of(**options), open_data(formula, data)
    spec = prepare(formula, source, execution, weights, subset, basis_of(basis))
    return fit_rlm(spec, spec.contrasts(contrasts), chosen, limits, source, execution)


def fit_rlm(
    spec: Spec, contrasts: dict[str, str], psi: Psi, limits: Limits, source: Source, execution: Execution
) -> RobustModel:
    refuse_absorbed("rlm", spec)
    spec.check_response()
    plain = LeastSquares(spec)
    rough = Sample.of(plain, source, execution).answer(Rough.of(plain, contrasts, psi))
    with repeated(source, spec.columns, execution) as rows:
        partial = rows.answer(once(plain))
        check_usable(partial.counts, spec, source)
        found = rows.answer(estimate(plain, contrasts, psi, partial, limits, rough))
    return RobustModel(spec, contrasts, Provenance.of(source, rows.run), partial, psi, limits, found)
