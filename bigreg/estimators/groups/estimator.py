"""The estimator of `lm_by`, and its estimate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from bigreg.design.keys import Key, Keys
from bigreg.design.spec import SUBSET, Spec
from bigreg.engine import Program
from bigreg.engine.budget import default_memory
from bigreg.errors import DataError
from bigreg.estimators.groups.fits import Groups
from bigreg.estimators.groups.moments import ByGroup
from bigreg.estimators.ols import LinearEstimate
from bigreg.expressions.variables import Variable
from bigreg.lazy import cached_property
from bigreg.model.estimate import Estimate, PredictionRequest
from bigreg.model.estimator import Call, Context, Estimator
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    INTERVALS,
    NOISE,
    SCORES,
    Part,
)
from bigreg.model.row_set import Checksum
from bigreg.moments.by_key import MomentsByKey
from bigreg.moments.partial import Counts
from bigreg.moments.working import check_usable

_ONE_GROUP = "ask one group's model, as in models[key]"


@dataclass(frozen=True)
class LinearByGroup(Estimator):
    """Least squares for each value of `keys`, in one pass."""

    keys: Keys

    @property
    def call(self) -> Call:
        return Call("lm_by", {"by": ", ".join(self.keys.names)})

    @property
    def grouping(self) -> Sequence[Variable]:
        return self.keys.variables

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        memory = context.execution.memory or default_memory()
        summaries = yield ByGroup(replace(spec, contrasts={}), self.keys, memory)
        total = summaries.total
        if summaries.n_missing_key and not (
            total.nobs or total.n_missing or total.n_zero_weight or SUBSET in spec.variables
        ):
            raise DataError(
                f"No row of {context.data} has a value for {' and '.join(self.keys.names)}; group by another."
            )
        check_usable(total, spec, context.data)
        return GroupEstimates(spec, self.keys, summaries)


@dataclass(frozen=True, eq=False)
class GroupEstimates(Estimate):
    """The moments of every group."""

    keys: Keys
    summaries: MomentsByKey

    kind, noun = "by", "a set of models by group"
    parts = frozenset({INTERVALS, NOISE})
    remedies: ClassVar[Mapping[Part, str]] = dict.fromkeys([COEFFICIENTS, COVARIANCE, SCORES], _ONE_GROUP)

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.spec, self.summaries)

    def member(self, key: Key) -> Estimate:
        """The estimate of one group, whose subset admits only its rows."""
        return LinearEstimate(self.keys.restrict(self.spec, key), self.groups.partial(key))

    @property
    def counts(self) -> Counts:
        """Rows without a key count as incomplete."""
        total = self.summaries.total
        return replace(total, n_missing=total.n_missing + self.summaries.n_missing_key, order=None)

    @property
    def further_variables(self) -> Sequence[Variable]:
        return self.keys.variables

    @property
    def checksum(self) -> Checksum:
        return self._own_scorer.checksum

    def scorer(self) -> Any:
        return self._own_scorer

    def predictor(self, request: PredictionRequest) -> tuple[Any, Any]:
        """A row whose key is missing, or whose group has no model, gets nulls."""
        from bigreg.estimators.groups.scoring import GroupScorer, GroupValues

        scorer = GroupScorer.of(request.new_rows or self.spec, self.groups, self.keys, request)
        return scorer, GroupValues(scorer.names)

    @cached_property
    def _own_scorer(self) -> Any:
        return self.predictor(PredictionRequest())[0]
