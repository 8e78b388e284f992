"""The estimate of a generalised linear model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigreg.design.spec import Spec
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.likelihood import Likelihood
from bigreg.estimators.glm.perfect_cells import reference_columns
from bigreg.estimators.glm.scoring import GlmInfluence, GlmScorer, glm_predictor
from bigreg.estimators.glm.summary import GlmSummary
from bigreg.expressions.levels import level_label
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.model.estimate import Deviance, PlainEstimate, PredictionRequest
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    DEVIANCE,
    INFLUENCE,
    INTERVALS,
    LEAST_SQUARES,
    LEVERAGE,
    NOISE,
    RESIDUALS,
    SCORES,
    SUMS_OF_SQUARES,
    Part,
)
from bigreg.model.row_set import Checksum
from bigreg.output.summary import Summary
from bigreg.output.table import Table
from bigreg.scoring.per_row import RowValues
from bigreg.scoring.scorer import Scorer

_Z_HEADERS = {"statistic": "z value", "p_value": "Pr(>|z|)"}
_OF_LEAST_SQUARES = "diagnose() has the checks that suit a glm"


@dataclass(frozen=True, eq=False)
class GlmEstimate(PlainEstimate):
    """Its partial is that of the last working problem, so its `fit` has the Pearson statistic for an RSS."""

    family: Family
    likelihood: Likelihood
    null_deviance: float

    kind, noun = "glm", "a glm"
    remedies: ClassVar[Mapping[Part, str]] = {
        NOISE: 'ask for interval="confidence", which covers the mean',
        **dict.fromkeys([RESIDUALS, LEAST_SQUARES], _OF_LEAST_SQUARES),
        SUMS_OF_SQUARES: "step() searches by deviance",
    }

    @property
    def parts(self) -> frozenset[Part]:
        linear = (self.family.name, self.family.link_name) == ("gaussian", "identity")
        always = {COEFFICIENTS, COVARIANCE, SCORES, INTERVALS, DEVIANCE, LEVERAGE, INFLUENCE}
        return frozenset(always | ({NOISE, RESIDUALS} if linear else set()))

    @property
    def noise(self) -> float:
        """The dispersion."""
        return self.family.dispersion(self.fit)

    @property
    def deviance(self) -> Deviance:
        found, family = self.likelihood, self.family
        return Deviance(
            found.deviance,
            found.slack,
            self.null_deviance,
            found.log_likelihood,
            self.noise,
            family.fixed_dispersion,
            family.name == "gaussian",
            f"{family.r_name}, link: {family.link_name}",
            family.estimated,
        )

    def solve(self) -> Fit:
        """Where a reference level was set aside, the next takes its place."""
        fit, spec, found = self.fit_of(self.spec), self.spec, self.likelihood
        if not spec.left_out and (columns := reference_columns(spec, fit.coding, found.separated)):
            rebased = replace(self.fit_of(replace(spec, left_out=columns)), tolerance=fit.tolerance)
            fit = rebased if rebased.solution.rank == fit.solution.rank else fit
        return replace(fit, infinite=found.infinite)

    def fit_of(self, spec: Spec) -> Fit:
        """The solution of the last working problem, without the columns that `spec` leaves out."""
        return Fit.of(spec, self.partial)

    def separated(self) -> list[tuple[str, str, int]]:
        return [
            (":".join(found.term), ":".join(map(level_label, cell)), count)
            for found in self.likelihood.separated
            for cell, count in zip(found.cells, found.counts, strict=True)
        ]

    def levels_aside(self) -> Counter[str]:
        """The number of those of each term."""
        return Counter(":".join(found.term) for found in self.likelihood.separated for _ in found.cells)

    def classical(self) -> Covariance:
        if self.family.fixed_dispersion:
            return Covariance(self.fit.solution.inverse, np.inf)
        return super().classical()

    def statistics(self) -> dict[str, Any]:
        fit, counts, found = self.fit, self.counts, self.likelihood
        parameters = fit.rank + (not self.family.fixed_dispersion) + self.family.estimated
        return {
            "null_deviance": self.null_deviance,
            "df_null": counts.nobs - fit.coding.intercept,
            "log_lik": found.log_likelihood,
            "aic": 2 * parameters - 2 * found.log_likelihood,
            "bic": float(np.log(counts.nobs)) * parameters - 2 * found.log_likelihood,
            "deviance": found.deviance,
            "df_residual": fit.df_residual,
            "nobs": counts.nobs,
            "n_missing": counts.n_missing,
            "dispersion": self.noise,
            "iterations": found.iterations,
            "n_separated": found.n_separated,
            **self.family.parameters,
            **({"theta_std_error": found.theta_error} if self.family.estimated else {}),
        }

    def summary(self, usual: Summary, covariance: Covariance) -> Summary:
        table = Table(usual.coefficients.columns, headers=_Z_HEADERS if np.isinf(covariance.df) else None)
        statistics = usual.statistics | {"family": self.family.r_name, "link": self.family.link_name}
        if count := statistics["n_separated"]:
            levels = ", ".join(
                f"{number:,} level(s) of {term}" for term, number in self.levels_aside().items()
            )
            note = f"Set aside as predicted perfectly: {count:,} row(s), in {levels}"
            usual = replace(usual, notes=[note, *usual.notes])
        return GlmSummary(**vars(replace(usual, coefficients=table, statistics=statistics)))

    @property
    def checksum(self) -> Checksum:
        deviance, slack = self.likelihood.deviance, self.likelihood.slack
        rounding = np.sqrt(deviance + slack) - np.sqrt(max(deviance - slack, 0)) + self.fit.residual_rounding
        return Checksum(self.counts.nobs - self.likelihood.n_separated, deviance, float(rounding))

    def scorer(self) -> Scorer:
        plain = super().scorer()
        return GlmScorer(
            plain.spec,
            plain.coding,
            plain.coefficients,
            family=self.family,
            separated=self.likelihood.separated,
        )

    def row_scorer(self) -> Scorer:
        return replace(super().row_scorer(), drop_separated=True)

    def predictor(self, request: PredictionRequest) -> tuple[Scorer, RowValues]:
        return glm_predictor(super().predictor, self.family, request)

    def influence(self, dfbetas: bool = False) -> GlmInfluence:
        return replace(
            GlmInfluence.of(self.fit, dfbetas),
            variance=self.noise,
            deviance=self.likelihood.deviance,
            fixed_dispersion=self.family.fixed_dispersion,
        )
