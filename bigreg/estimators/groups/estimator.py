"""What every estimate by group has, and the estimator and estimate of `lm_by`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bigreg.design.keys import Key, Keys
from bigreg.design.spec import SUBSET, Spec
from bigreg.engine import Program
from bigreg.engine.budget import default_memory
from bigreg.errors import DataError
from bigreg.estimators.groups.fits import Groups
from bigreg.estimators.groups.members import EachGroup, KeyedEstimates
from bigreg.estimators.groups.moments import ByGroup
from bigreg.estimators.linear import Linear
from bigreg.estimators.ols import LinearEstimate
from bigreg.expressions.variables import Variable
from bigreg.lazy import cached_property
from bigreg.model.estimate import Estimate, PredictionRequest
from bigreg.model.estimator import Call, Context, Estimator
from bigreg.model.parts import INTERVALS, NOISE
from bigreg.model.row_set import Checksum
from bigreg.moments.by_key import MomentsByKey
from bigreg.moments.partial import Counts
from bigreg.moments.working import check_usable


@dataclass(frozen=True)
class LinearByGroup(Estimator):
    """Least squares for each value of `keys`, in one pass."""

    keys: Keys

    member = Linear()

    @property
    def call(self) -> Call:
        return Call("lm_by", {"by": ", ".join(self.keys.names)})

    @property
    def grouping(self) -> Sequence[Variable]:
        return self.keys.variables

    def check(self, spec: Spec) -> None:
        spec.check_response()

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        if spec.formula.absorbed or spec.formula.instruments:
            return (yield from EachGroup(self.member, self.keys).fit(spec, context))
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
class GroupEstimates(KeyedEstimates):
    """The least-squares moments of every group, which are solved side by side."""

    summaries: MomentsByKey

    parts = frozenset({INTERVALS, NOISE})

    @property
    def met(self) -> list[Key]:
        return self.summaries.keys

    @property
    def failed(self) -> Mapping[Key, str]:
        return self.groups.failed

    @property
    def n_missing_key(self) -> int:
        return self.summaries.n_missing_key

    def tidy(self, order: Sequence[Key], level: float) -> Any:
        from bigreg.estimators.groups.tables import tidy

        return tidy(self.groups, self.keys, order, level)

    def glance(self, order: Sequence[Key]) -> Any:
        from bigreg.estimators.groups.tables import glance

        return glance(self.groups, self.keys, order)

    def overview(self, order: Sequence[Key]) -> Any:
        from bigreg.estimators.groups.tables import stacked

        rows = (
            {"nobs": self.summaries.counts(key).nobs} if key in self.failed else self.member(key).statistics()
            for key in order
        )
        tables = [{name: [row.get(name)] for name in ("nobs", "r_squared", "sigma")} for row in rows]
        return stacked(tables, self.keys, order)

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.spec, self.summaries)

    def member(self, key: Key) -> Estimate:
        return LinearEstimate(self.keys.restrict(self.spec, key), self.groups.partial(key))

    @property
    def counts(self) -> Counts:
        """Rows without a key count as incomplete."""
        total = self.summaries.total
        return replace(total, n_missing=total.n_missing + self.summaries.n_missing_key, order=None)

    @property
    def checksum(self) -> Checksum:
        return self._own_scorer.checksum

    def predictor(self, request: PredictionRequest) -> tuple[Any, Any]:
        """A row whose key is missing, or whose group has no model, gets nulls."""
        from bigreg.estimators.groups.scoring import GroupScorer, GroupValues

        scorer = GroupScorer.of(request.new_rows or self.spec, self.groups, self.keys, request)
        return scorer, GroupValues(scorer.names)
