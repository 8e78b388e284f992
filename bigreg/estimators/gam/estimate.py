"""The estimate of a generalised additive model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.design.spec import Spec
from bigreg.engine import Execution
from bigreg.estimators.gam.basis_size import tightest_basis
from bigreg.estimators.gam.fit import PenalisedFit, Smoothing
from bigreg.estimators.gam.tables import GamSummary, smooths_table, terms_table
from bigreg.estimators.glm.estimate import GlmEstimate
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.likelihood import Likelihood, NullModel
from bigreg.estimators.ols import LinearEstimate
from bigreg.inference.coefficients import Covariance
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Fit
from bigreg.linalg.triangular import column_norms
from bigreg.model.estimate import Estimate
from bigreg.model.parts import MERGEABLE, SMOOTHS, Part
from bigreg.moments.partial import Partial
from bigreg.output.summary import Summary
from bigreg.output.table import Table
from bigreg.scoring.measures import Question
from bigreg.scoring.scorer import Scorer


def is_linear(family: Family) -> bool:
    """Whether the working problem is the rows' own."""
    return (family.name, family.link_name) == ("gaussian", "identity")


@dataclass(frozen=True, eq=False)
class GamEstimate(GlmEstimate):
    """A glm's estimate whose `fit` is penalised: its rank is effective, and its covariance Bayesian."""

    sums: Mapping[str, np.ndarray] = field(kw_only=True)  # Of each spline's columns.
    smoothing: np.ndarray = field(kw_only=True)  # The logs of the smoothing parameters.

    kind, noun = "gam", "a gam"

    @property
    def parts(self) -> frozenset[Part]:
        return super().parts | {SMOOTHS} | ({MERGEABLE} if is_linear(self.family) else set())

    def fit_of(self, spec: Spec) -> Fit:
        known_scale = self.family.fixed_dispersion
        return Smoothing.of(spec, self.partial, self.sums, known_scale, lambda p: p.at(self.smoothing)).fit()

    @property
    def penalised_fit(self) -> PenalisedFit:
        assert isinstance(self.fit, PenalisedFit)
        return self.fit

    def statistics(self) -> dict[str, Any]:
        found, left = super().statistics(), float(ratio(self.likelihood.deviance, self.null_deviance))
        found |= {"df_null": found["nobs"] - 1, "edf": self.fit.rank, "deviance_explained": 1 - left}
        if not is_linear(self.family):
            return found
        adjusted = 1 - left * float(ratio(found["df_null"], found["df_residual"]))
        return {"r_squared": 1 - left, "adj_r_squared": adjusted, "sigma": self.scale} | found

    def summary(self, usual: Summary, covariance: Covariance) -> Summary:
        """As mgcv's, it lists the smooths in place of their coefficients."""
        glm, fit = super().summary(usual, covariance), self.penalised_fit
        hidden = {column for smooth in fit.problem.smooths for column in smooth.columns.tolist()}
        shown = [column for column in range(fit.coding.width) if column not in hidden]
        columns = {name: [values[row] for row in shown] for name, values in glm.coefficients.columns.items()}
        table, smooths = (
            Table(columns, headers=glm.coefficients.headers),
            smooths_table(fit, covariance, self.noise),
        )
        return GamSummary(**vars(replace(glm, coefficients=table, smooths=smooths)))

    def term_tests(self, covariance: Covariance) -> Table:
        return terms_table(self.penalised_fit, covariance, self.noise)

    def tightest_basis(self) -> Question[dict[str, Any] | None]:
        return tightest_basis(self.penalised_fit, self.noise)

    def sandwich(
        self, kind: ErrorKind, fit: Fit, scorer: Scorer, execution: Execution
    ) -> Question[Covariance]:
        """As in mgcv, the priors' share of the Bayesian covariance stays, to cover the bias of smoothing."""
        found = yield from super().sandwich(kind, fit, scorer, execution)
        assert found.middle is not None
        priors = map(self.penalised_fit.whitened_penalty, range(len(self.smoothing)))
        return replace(found, middle=sum((self.noise * (root.T @ root) for root in priors), found.middle))

    def inside(self, spec: Spec) -> Estimate | None:
        if not is_linear(self.family):
            return None
        return linear_estimate(spec, self.partial, self.family, self.likelihood.null_model, self.sums)

    def merged(self, spec: Spec, others: Sequence["GamEstimate"]) -> Estimate:
        null_model, sums = self.likelihood.null_model, self.sums
        for other in others:
            null_model = null_model.merge(other.likelihood.null_model, self.family)
            sums = {label: own + other.sums.get(label, 0) for label, own in sums.items()}
        plain = [LinearEstimate(each.spec, each.partial) for each in (self, *others)]
        partial = plain[0].merged(spec, plain[1:]).moments
        assert partial is not None
        return linear_estimate(spec, partial, self.family, null_model, sums)


def linear_estimate(
    spec: Spec, partial: Partial, family: Family, null_model: NullModel, sums: Mapping[str, np.ndarray]
) -> GamEstimate:
    """The estimate for a Gaussian response, which follows from the moments alone."""
    solved = Smoothing.of(spec, partial, sums, known_scale=False)
    rss, smoothing = solved.penalised.rss, solved.penalised.smoothing
    log_likelihood = null_model.log_likelihood(family, rss, partial.counts.nobs)
    null_deviance = float(column_norms(solved.factor[1:, -1:])[0] ** 2)
    likelihood = Likelihood(rss, 1e-9 * rss, log_likelihood, 1, null_model)
    return GamEstimate(spec, partial, family, likelihood, null_deviance, sums=sums, smoothing=smoothing)
