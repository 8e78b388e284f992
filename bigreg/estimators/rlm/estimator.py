"""The estimator of `rlm`, and its estimate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Program, together
from bigreg.errors import ModelError
from bigreg.estimators.irls import Limits
from bigreg.estimators.rlm.m_estimation import MEstimate, SampleFits, m_estimate
from bigreg.estimators.rlm.psi import Psi
from bigreg.estimators.rlm.scoring import RlmScorer, RobustRows, slopes
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.linalg.triangular import column_norms
from bigreg.model.estimate import Estimate, PlainEstimate
from bigreg.model.estimator import Call, Context, Estimator
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    INFLUENCE,
    INTERVALS,
    LEAST_SQUARES,
    LEVERAGE,
    MOMENTS,
    NOISE,
    RESIDUALS,
    SCORES,
    SUMS_OF_SQUARES,
    Part,
)
from bigreg.model.row_set import Checksum
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.working import check_usable
from bigreg.output import numbers
from bigreg.output.summary import Summary
from bigreg.output.table import COEFFICIENT_DIGITS, Table
from bigreg.scoring.measures import Question
from bigreg.scoring.per_row import RowValues
from bigreg.scoring.scorer import Scorer


@dataclass(frozen=True)
class Rlm(Estimator):
    """M-estimation as `MASS::rlm` does it: one pass for least squares, and one for each iteration."""

    psi: Psi
    limits: Limits

    repeats: ClassVar[bool] = True

    @property
    def call(self) -> Call:
        return Call("rlm", self.psi.r_arguments)

    def rough(self, spec: Spec) -> Program[SampleFits]:
        return SampleFits.of(LeastSquares(spec), self.psi)

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        plain = LeastSquares(spec)
        partial = yield plain
        check_usable(partial.counts, spec, context.data)
        found = yield from m_estimate(plain, self.psi, partial, self.limits, context.start)
        return RobustEstimate(spec, partial, self.psi, found)


@dataclass(frozen=True, eq=False)
class RobustEstimate(PlainEstimate):
    """An M-estimate. Its partial is that of least squares, whose triangle gives the standard errors."""

    psi: Psi
    solution: MEstimate

    kind, noun = "rlm", "a robust fit"
    parts = frozenset({COEFFICIENTS, COVARIANCE, SCORES, INTERVALS, RESIDUALS})
    remedies: ClassVar[Mapping[Part, str]] = {
        NOISE: 'ask for interval="confidence"',
        LEVERAGE: 'for robust errors use vcov="HC1"',
        INFLUENCE: "augment() gives the weight of each row",
        **dict.fromkeys([LEAST_SQUARES, SUMS_OF_SQUARES, MOMENTS], "ask the fit by lm"),
    }

    def solve(self) -> Fit:
        fit = super().solve()
        return fit.with_coefficients(fit.spread(self.solution.point.coefficients[fit.solution.kept]))

    @property
    def scale(self) -> float:
        return self.solution.scale

    def classical(self) -> Covariance:
        return Covariance(self.solution.spread * self.fit.solution.inverse, self.fit.df_residual)

    def sandwich(
        self, kind: ErrorKind, fit: Fit, scorer: Scorer, execution: Execution
    ) -> Question[Covariance]:
        """The bread is not that of least squares, so the whitened slopes of the scores enter the middle."""
        from bigreg.covariance.row_meat import whitened_cross

        covariance, cross = yield from together(
            super().sandwich(kind, fit, scorer, execution), whitened_cross(scorer, slopes)
        )
        if np.linalg.matrix_rank(cross, hermitian=True, rtol=1e-12) < len(cross):
            raise ModelError("Some coefficient rests on outliers alone, so the fit has no sandwich errors.")
        return replace(covariance, middle=np.linalg.solve(cross, np.linalg.solve(cross, covariance.middle).T))

    def statistics(self) -> dict[str, Any]:
        return {
            "sigma": self.scale,
            "df_residual": self.fit.df_residual,
            "nobs": self.counts.nobs,
            "n_missing": self.counts.n_missing,
            "iterations": self.solution.iterations,
        }

    def summary(self, usual: Summary, covariance: Covariance) -> Summary:
        return RlmSummary(**vars(usual))

    @property
    def checksum(self) -> Checksum:
        # The response's own size is left out, as one outlier can be all of it.
        size = column_norms(self.fit.factor[:, :-1]) @ abs(self.solution.point.coefficients)
        return Checksum(self.counts.nobs, self.solution.loss, 2e-13 * float(size) / self.scale)

    def scorer(self) -> Scorer:
        plain = super().scorer()
        return RlmScorer(
            plain.spec, plain.coding, plain.coefficients, psi=self.psi, scale=self.solution.loss_scale
        )

    def row_values(self, dfbetas: bool) -> RowValues:
        return RobustRows()


class RlmSummary(Summary):
    """Prints what MASS's `summary.rlm` does, in the layout of the other summaries and with p-values."""

    def coefficient_block(self) -> Table:
        table = super().coefficient_block()
        return Table(table.columns, table.title, table.notes, table.headers | {"estimate": "Value"})

    def footer(self) -> list[str]:
        scale = numbers.format_number(self.statistics["sigma"], COEFFICIENT_DIGITS)
        df = self.statistics["df_residual"]
        return [f"Residual standard error: {scale} on {df} degrees of freedom", *self.missing_lines()]
