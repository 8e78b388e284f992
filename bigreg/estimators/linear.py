"""The estimator of `lm`, which is least squares in the form that the formula and the options ask for."""

from dataclasses import dataclass, replace
from functools import partial

from bigreg.design.spec import Spec
from bigreg.engine import Program
from bigreg.errors import OptionError
from bigreg.estimators.ols import LinearEstimate, least_squares
from bigreg.model.estimate import Estimate
from bigreg.model.estimator import Call, Context, Estimator
from bigreg.moments.partial import Partial


@dataclass(frozen=True)
class Linear(Estimator):
    refine: bool = False
    ar1: bool = False

    @property
    def call(self) -> Call:
        return Call("lm", after={name: "TRUE" for name, given in vars(self).items() if given})

    @property
    def repeats(self) -> bool:
        return self.refine

    @property
    def ordered(self) -> bool:
        return self.ar1

    @property
    def inherited(self) -> Estimator:
        """Models that follow from a refined one have other residuals, and are plain."""
        return replace(self, refine=False)

    def from_moments(self, spec: Spec, partial: Partial) -> Estimate:
        return LinearEstimate(spec, partial)

    def check(self, spec: Spec) -> None:
        if len(spec.response.suffixes) == 1:
            spec.check_response()
        if self.ar1 and spec.weighted:
            raise OptionError(
                'ar1=True takes no weights; leave them out, or use vcov="HAC" on a weighted fit.'
            )
        part = "absorbed effects" if spec.formula.absorbed else "instruments"
        asked = {
            part: spec.formula.absorbed or spec.formula.instruments,
            "ar1=True": self.ar1,
            "refine=True": self.refine,
        }
        if len(given := [name for name, value in asked.items() if value]) > 1:
            raise OptionError(f"A model cannot have both {given[0]} and {given[1]}; leave one of them out.")

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        if len(spec.response.suffixes) > 1:
            from bigreg.estimators.responses import fit_responses

            return (
                yield from fit_responses(spec, partial(self.fit, context=context), jointly=self == Linear())
            )
        if spec.formula.instruments:
            from bigreg.estimators.instruments import joint_spec, two_stage

            return two_stage(spec, (yield from self.fit(joint_spec(spec), context)))
        if spec.formula.absorbed:
            from bigreg.estimators.absorbed.estimate import absorb

            return (yield from absorb(spec, context))
        if self.ar1:
            from bigreg.estimators.ar1 import prais_winsten

            return (yield from prais_winsten(spec, context))
        estimate = yield from least_squares(spec, context)
        if self.refine:
            from bigreg.estimators.refinement import refined

            return (yield from refined(estimate, context))
        return estimate
