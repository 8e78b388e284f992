"""Fitting a generalised linear model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options
from bigreg.inference.families import Family, not_two_outcomes
from bigreg.models.base import Model, basis_of
from bigreg.models.glm_terms import GlmTermMethods
from bigreg.models.iterated import IteratedModel, refuse_absorbed
from bigreg.models.preparing import check_usable, open_data, prepare
from bigreg.models.provenance import Provenance
from bigreg.moments.least_squares import LeastSquares
from bigreg.passes.fisher import Outcomes
from bigreg.passes.maximising import Candidate, rough_start, with_null_deviance
from bigreg.passes.repeated import Repeated, Sample, once, repeated
from bigreg.passes.reweighting import Limits
from bigreg.sources.base import Source
from bigreg.storage import record


@record("generalised linear model")
@dataclass(frozen=True, eq=False, repr=False)
class GeneralisedModel(GlmTermMethods, IteratedModel):
    """A maximum-likelihood fit, as `glm` gives it."""

    def _fitted_to(self, spec: Spec, source: Source, execution: Execution) -> "GeneralisedModel":
        return fit_glm(
            spec, self.contrasts, replace(self.family, outcomes=()), self.limits, source, execution
        )


def glm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    *,
    variance: str | None = None,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    max_iterations: int = 200,
    tolerance: float | None = None,
    **options: Unpack[Options],
) -> GeneralisedModel:
    """Fit a generalised linear model as R's `glm` does, in memory that does not grow with the rows.

    `family` is "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasibinomial",
    "quasipoisson", or "quasi" with a `variance`. `link` is one of R's, by default the family's own.
    A binomial response is 0 or 1, a condition, text with two levels of which the second is the success,
    a proportion with the trials as `weights`, or `cbind(successes, failures)`.

    Each iteration is a pass. Large data starts from the fit of a sample, and then takes two to four.
    The fit has converged when the fitted values are within `tolerance` of their limit, as a share of the
    residuals: by default 1e-6, or 1e-10 up to 100,000 rows. Otherwise it raises `ConvergenceError`, or
    `SeparationError` if some outcomes are predicted perfectly. The other arguments are those of `lm`.
    """
    chosen, limits = Family.of(family, link, variance), Limits.of(max_iterations, tolerance)
    execution, source = Execution.of(**options), open_data(formula, data)
    spec = prepare(formula, source, execution, weights, subset, basis_of(basis))
    return fit_glm(spec, spec.contrasts(contrasts), chosen, limits, source, execution)


def fit_glm(
    spec: Spec,
    contrasts: dict[str, str],
    family: Family,
    limits: Limits,
    source: Source,
    execution: Execution,
) -> GeneralisedModel:
    refuse_absorbed("glm", spec)
    family.check_response(spec)
    sample = Sample.of(LeastSquares(spec), source, execution)
    with repeated(source, spec.columns, execution) as rows:
        if spec.response.kind == "factor":
            family = _with_outcomes(family, spec, sample, rows)
        candidate = Candidate(spec, contrasts, family)
        starts = [sample.answer(rough_start(each)) if each else None for each in (candidate, candidate.null)]
        del sample
        check = partial(check_usable, spec=spec, source=source)
        maximum, null_deviance = rows.answer(with_null_deviance(candidate, starts, limits, check))
    provenance = Provenance.of(source, rows.run)
    return GeneralisedModel(
        spec, contrasts, provenance, maximum.partial, family, limits, maximum.attained, null_deviance
    )


def _with_outcomes(family: Family, spec: Spec, sample: Sample, rows: Repeated) -> Family:
    """Learn the two levels of the response. That costs a pass only if the sample lacks one."""
    levels = sample.answer(once(Outcomes(spec))) or ()
    if len(levels) < 2:
        levels = rows.answer(once(Outcomes(spec)))
    if not levels:
        return family  # The fit will say where the rows went.
    ordered = spec.response.sort_levels(levels)
    if len(ordered) != 2:
        raise not_two_outcomes(spec.response.label, ordered)
    return replace(family, outcomes=tuple(ordered))
