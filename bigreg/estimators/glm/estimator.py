"""The estimator of `glm`."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, cast

import numpy as np

from bigreg.design.coding import contrast_of
from bigreg.design.spec import Spec
from bigreg.engine import Program, Runner
from bigreg.estimators.glm.estimate import GlmEstimate
from bigreg.estimators.glm.families import Family, not_two_outcomes
from bigreg.estimators.glm.fisher import Outcomes
from bigreg.estimators.glm.maximum_likelihood import maximise, rough_starts, with_null_deviance
from bigreg.estimators.irls import Iterate, Limits
from bigreg.inference.fit import Fit
from bigreg.model.estimate import Estimate
from bigreg.model.estimator import Call, Context, Estimator, refuse_effects
from bigreg.moments.partial import Partial
from bigreg.moments.working import check_usable


@dataclass(frozen=True)
class Glm(Estimator):
    """Maximum likelihood by Fisher scoring, a pass for each iteration."""

    family: Family
    limits: Limits
    start: Estimate | None = field(
        default=None, compare=False, repr=False
    )  # An earlier fit. It is not saved.

    repeats: ClassVar[bool] = True

    @property
    def call(self) -> Call:
        return Call("glm", {"family": self.family.r_call})

    @property
    def inherited(self) -> "Glm":
        return replace(self, start=None)

    def starting_from(self, estimate: Estimate) -> "Glm":
        return replace(self, start=estimate)

    def check(self, spec: Spec) -> None:
        refuse_effects("glm", replace(spec, formula=replace(spec.formula, absorbed=())))
        self.family.check_response(spec)

    def rough(self, spec: Spec) -> Program[tuple[Family, list[Iterate | None]]]:
        """The family with its outcomes, and starts for the model and for its null model."""
        family = yield from with_outcomes(self.family, spec)
        if spec.formula.absorbed:  # A sample says little about most effects.
            return family, []
        return self._earlier(spec, family) or (yield from rough_starts(spec, family))

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        family, starts = context.start or ((yield from with_outcomes(self.family, spec)), [None, None])
        family, starts = self._earlier(spec, family) or (family, starts)
        if spec.formula.absorbed:
            from bigreg.estimators.absorbed.maximum_likelihood import maximise_absorbed

            return (yield from maximise_absorbed(spec, family, self.limits, context))
        check = partial(check_usable, spec=spec, name=context.data)
        maximum, null_deviance = yield from with_null_deviance(spec, family, starts, self.limits, check)
        return GlmEstimate(spec, maximum.partial, maximum.family, maximum.likelihood, null_deviance)

    def refit(
        self, parent: GlmEstimate, spec: Spec, runner: Runner, working: Partial | None = None
    ) -> Program[Estimate]:
        """It starts from its solution of the working problem, and has the parent's null model and theta."""
        if spec.formula.absorbed:
            context = replace(Context.of(runner), start=(replace(parent.family, estimated=False), []))
            return replace(cast(GlmEstimate, (yield from self.fit(spec, context))), family=parent.family)
        start = Iterate.of(Fit.of(spec, working or parent.partial))
        held = replace(parent.family, estimated=False)
        maximum = yield from maximise(spec, held, start, self.limits, parent.likelihood.null_model)
        return GlmEstimate(spec, maximum.partial, parent.family, maximum.likelihood, parent.null_deviance)

    def _earlier(self, spec: Spec, family: Family) -> tuple[Family, list[Iterate | None]] | None:
        """What `rough` gives, from `start` if that has the same link and formula."""
        old = self.start
        if old is None or old.kind != "glm" or spec.formula.absorbed or old.spec.formula.absorbed:
            return None
        old = cast(GlmEstimate, old)
        if old.family.link_name != family.link_name or _columns(old.spec) != _columns(spec):
            return None
        if family.estimated and old.family.name == family.name:
            family = replace(family, parameter=old.family.parameter)
        intercept = np.array([old.likelihood.null_intercept])
        return family, [Iterate.of(old.fit), Iterate({}, intercept) if np.isfinite(intercept[0]) else None]


def _columns(spec: Spec) -> object:
    """All that decides a model's columns, apart from the levels."""
    formula = spec.formula
    used = (spec.variables[label] for term in formula.terms for label in term)
    kinds = [(own.kind, own.suffixes, own.order, contrast_of(own, spec.contrasts)) for own in used]
    return formula.response, formula.intercept, formula.terms, formula.offsets, kinds


def with_outcomes(family: Family, spec: Spec) -> Program[Family]:
    """The family, knowing the two levels of a response that is a factor."""
    levels = (yield Outcomes(spec)) if spec.response.kind == "factor" else ()
    if not levels:
        return family  # If there are no rows, the fit will say where they went.
    ordered = spec.response.sort_levels(levels)
    if len(ordered) != 2:
        raise not_two_outcomes(spec.response.label, ordered)
    return replace(family, outcomes=tuple(ordered))
