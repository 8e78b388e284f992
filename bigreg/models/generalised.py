"""A generalised linear model, as far as it needs no further fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.engine import Options
from bigreg.errors import OptionError, check_choice
from bigreg.inference.coefficients import Covariance
from bigreg.inference.families import Family
from bigreg.inference.fit import Columns
from bigreg.inference.likelihood import Attained
from bigreg.models.accuracy import AccuracyMethods
from bigreg.models.base import interval_of
from bigreg.models.plotting import PlotMethods
from bigreg.models.row_output import Out
from bigreg.output.iterated import GlmSummary
from bigreg.output.summary import Summary
from bigreg.output.table import Table
from bigreg.passes.glm_rows import GlmInfluence, GlmScorer, MeanPrediction
from bigreg.passes.influence import Top
from bigreg.passes.per_row import RowValues
from bigreg.passes.questions import Question
from bigreg.passes.reweighting import Limits
from bigreg.passes.scoring import Scorer, Witness

if TYPE_CHECKING:
    import polars as pl

    from bigreg.output.canvas import Plot

_Z_HEADERS = {"statistic": "z value", "p_value": "Pr(>|z|)"}


@dataclass(frozen=True, eq=False, repr=False)
class Generalised(PlotMethods, AccuracyMethods):
    """Its partial is that of the last working problem, so its `Fit` has the Pearson statistic for an RSS."""

    family: Family
    limits: Limits
    attained: Attained
    null_deviance: float

    @property
    def call(self) -> str:
        return self._spelled_call("glm", family=self.family.r_call)

    def predict(
        self,
        data: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "response",
        unseen: str = "error",
        keep: str | Sequence[str] = (),
        out: Out = None,
        **options: Unpack[Options],
    ) -> "pl.DataFrame | None":
        """As a linear model's `predict`: the mean response, or with `scale="link"` the linear predictor.

        A "confidence" interval is made on the link scale, and its ends are carried over.
        """
        check_choice("scale", scale, ("response", "link"))
        linear = self._prediction(interval_of(interval), level)
        values: RowValues = linear if scale == "link" else MeanPrediction(linear, self.family)
        return self._per_row(values, data, unseen, keep, out, options, interval)

    def plot(self, kind: str = "diagnostics", *terms: Any, **arguments: Any) -> "Plot":
        """As a linear model's `plot`, with deviance residuals, and with terms on the scale of the link."""
        if kind in ("fit", "correlations"):
            raise OptionError(f'The plot {kind!r} is for linear models; for a glm try "terms" or "observed".')
        return super().plot(kind, *terms, **arguments)

    def _noise(self) -> float:
        if (self.family.name, self.family.link_name) != ("gaussian", "identity"):
            raise OptionError(
                "Only the gaussian family with the identity link has prediction intervals; ask for "
                'interval="confidence", which covers the mean.'
            )
        return self._dispersion

    @property
    def _dispersion(self) -> float:
        return self.family.dispersion(self._fit)

    def _classical(self) -> Covariance:
        if self.family.fixed_dispersion:
            return Covariance(self._fit.solution.inverse, np.inf)
        return super()._classical()

    def _statistics(self) -> dict[str, Any]:
        fit, counts, attained = self._fit, self.partial.counts, self.attained
        parameters = fit.solution.rank + (not self.family.fixed_dispersion)
        return {
            "null_deviance": self.null_deviance,
            "df_null": counts.nobs - fit.coding.intercept,
            "log_lik": attained.log_likelihood,
            "aic": 2 * parameters - 2 * attained.log_likelihood,
            "bic": float(np.log(counts.nobs)) * parameters - 2 * attained.log_likelihood,
            "deviance": attained.deviance,
            "df_residual": fit.df_residual,
            "nobs": counts.nobs,
            "n_missing": counts.n_missing,
            "dispersion": self._dispersion,
            "iterations": attained.iterations,
        }

    def _summary(self, covariance: Covariance, quartiles: Sequence[float] | None) -> Summary:
        plain = super()._summary(covariance, quartiles)
        table = Table(plain.coefficients.columns, headers=_Z_HEADERS if np.isinf(covariance.df) else None)
        statistics = plain.statistics | {"family": self.family.r_name, "link": self.family.link_name}
        return GlmSummary(plain.call, table, statistics, plain.missing, quartiles, plain.notes)

    @property
    def _witness(self) -> Witness:
        deviance, slack = self.attained.deviance, self.attained.slack
        rounding = np.sqrt(deviance + slack) - np.sqrt(max(deviance - slack, 0)) + self._fit.residual_rounding
        return Witness(self.partial.counts.nobs, deviance, float(rounding))

    def _scorer(self) -> Scorer:
        plain = super()._scorer()
        return GlmScorer(plain.spec, plain.coding, plain.coefficients, family=self.family)

    def _influence(self, dfbetas: bool = False) -> GlmInfluence:
        return replace(
            GlmInfluence.of(self._fit, dfbetas),
            variance=self._dispersion,
            deviance=self.attained.deviance,
            fixed_dispersion=self.family.fixed_dispersion,
        )

    def _top_rows(self, count: int, by: str, data: Any) -> Question[Columns]:
        if by != "student_resid":
            return super()._top_rows(count, by, data)
        influence = self._influence()
        return self._located(Top(count, influence.by_student, influence.at), data)
