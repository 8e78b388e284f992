"""Any estimator for each group, as in `glm_by`, and its estimate, which holds every group's own."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa

from bigreg.design.keys import Key, Keys
from bigreg.design.rows import all_rows, usable_rows
from bigreg.design.spec import SUBSET, Spec
from bigreg.engine import Program, Reduction
from bigreg.engine.buckets import by_key_in_buckets
from bigreg.engine.keyed import batches_by_code, batches_by_key, by_key
from bigreg.errors import DataError, ModelError
from bigreg.expressions.variables import Variable
from bigreg.inference.coefficients import coefficient_tests, confidence_limits
from bigreg.inference.fit import Columns
from bigreg.lazy import cached_property
from bigreg.model.estimate import Estimate, PredictionRequest
from bigreg.model.estimator import Call, Context, Estimator
from bigreg.model.parts import COEFFICIENTS, COVARIANCE, INTERVALS, SCORES, Part
from bigreg.model.row_set import Checksum
from bigreg.moments.partial import Counts
from bigreg.sanitize import before_csv
from bigreg.sources.base import Batch

_MAX_GROUPS = 20_000
# A visit is a group in a batch. It costs what some thousands of rows do, so many brief ones repay sorting.
_ROWS_A_VISIT, _FEW_VISITS = 2000, 500
_ONE_GROUP = "ask one group's model, as in models[key]"
_Sized: TypeAlias = tuple[dict[Key, int], int]


@dataclass(frozen=True)
class EachGroup(Estimator):
    """An estimator for each value of `keys`. One pass finds the groups, which then share theirs."""

    member: Estimator
    keys: Keys

    @property
    def call(self) -> Call:
        own = self.member.call
        return Call(f"{own.function}_by", {"by": ", ".join(self.keys.names), **own.before})

    @property
    def repeats(self) -> bool:
        return True

    @property
    def grouping(self) -> Sequence[Variable]:
        return self.keys.variables

    def check(self, spec: Spec) -> None:
        self.member.check(spec)

    def rough(self, spec: Spec) -> Program[Any]:
        """The fit of a sample of all groups, from which each starts."""
        return self.member.rough(spec)

    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        chosen = {key: own for key, own in spec.variables.items() if key == SUBSET}
        counts, visits = yield (sizing := _Sizes(self.keys, replace(spec, variables=chosen)))
        sizes = {key: size for key, size in counts.items() if key is not None}
        if not sizes:
            rows = context.data + " in the subset" * bool(chosen)
            raise DataError(f"No row of {rows} has a value for {' and '.join(self.keys.names)}.")
        total = sum(sizes.values())
        each = {key: replace(context, share=size / total) for key, size in sizes.items()}
        programs = {k: _or_why_not(self.member.fit(self.keys.restrict(spec, k), each[k])) for k in sizes}
        if visits > max(total / _ROWS_A_VISIT, 2 * len(sizes), _FEW_VISITS):
            columns = list(dict.fromkeys([*spec.columns, *self.keys.columns]))
            found = yield from by_key_in_buckets(programs, sizing.encode, columns, total, context.execution)
        else:
            found = yield from by_key(programs, partial(batches_by_key, self.keys.encode), self.keys.columns)
        members = {key: own for key, (own, _) in found.items() if own}
        reasons = {key: reason for key, (own, reason) in found.items() if not own}
        if not members:
            raise ModelError(f"No group has a model. For the first: {next(iter(reasons.values()))}")
        return MemberEstimates(spec, self.keys, members, reasons, counts.get(None, 0))


def _or_why_not(fit: Program[Estimate]) -> Program[tuple[Estimate | None, str]]:
    try:
        estimate = yield from fit
        _ = estimate.coefficients
    except (DataError, ModelError) as error:
        return None, str(error)
    return estimate, ""


@dataclass(frozen=True, eq=False)
class _Sizes(Reduction[_Sized]):
    """The rows of each key in the subset, and under None those without a key; and the number of visits."""

    keys: Keys
    chosen: Spec  # Its only variable is the subset, if there is one.

    label = "Finding the groups"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.keys.columns, *self.chosen.columns]))

    def start(self) -> _Sized:
        return {}, 0

    def absorb(self, state: _Sized, batch: Batch) -> _Sized:
        codes, keys = self.keys.encode(batch.table)
        codes = codes[(codes < 0) | self._in_subset(batch.table)]
        sizes = np.bincount(codes + 1, minlength=len(keys) + 1).tolist()
        return self.merge(state, (dict(zip([None, *keys], sizes, strict=True)), len(sizes) - sizes.count(0)))

    def merge(self, left: _Sized, right: _Sized) -> _Sized:
        if len(total := Counter(left[0]) + Counter(right[0])) > _MAX_GROUPS:
            raise ModelError(
                f"There are over {_MAX_GROUPS:,} groups of {' and '.join(self.keys.names)}; group by coarser "
                "columns, or fit some of the groups at a time."
            )
        return dict(total), left[1] + right[1]

    def encode(self, table: pa.RecordBatch) -> tuple[np.ndarray, tuple[Key, ...]]:
        """As `Keys.encode`, where rows outside the subset have no key."""
        codes, keys = self.keys.encode(table)
        return np.where(self._in_subset(table), codes, -1), keys

    def _in_subset(self, table: pa.RecordBatch) -> np.ndarray | bool:
        return not self.chosen.variables or all_rows(self.chosen, table, "").number(SUBSET) != 0


@dataclass(frozen=True, eq=False)
class KeyedEstimates(Estimate):
    """An estimate for each group. Its tables are polars frames of the groups in `order`, after their keys."""

    keys: Keys

    kind, noun = "by", "a set of models by group"
    remedies: ClassVar[Mapping[Part, str]] = dict.fromkeys([COEFFICIENTS, COVARIANCE, SCORES], _ONE_GROUP)

    @property
    @abstractmethod
    def met(self) -> list[Key]:
        """The keys of all the groups."""

    @property
    @abstractmethod
    def failed(self) -> Mapping[Key, str]:
        """Why some have no model."""

    @property
    @abstractmethod
    def n_missing_key(self) -> int: ...

    @abstractmethod
    def member(self, key: Key) -> Estimate:
        """The estimate of one group, whose subset admits only its rows."""

    @abstractmethod
    def tidy(self, order: Sequence[Key], level: float) -> Any: ...

    @abstractmethod
    def glance(self, order: Sequence[Key]) -> Any: ...

    @abstractmethod
    def overview(self, order: Sequence[Key]) -> Any: ...

    @property
    def further_variables(self) -> Sequence[Variable]:
        return self.keys.variables

    def scorer(self) -> Any:
        return self._own_scorer

    @cached_property
    def _own_scorer(self) -> Any:
        return self.predictor(PredictionRequest())[0]


@dataclass(frozen=True, eq=False)
class MemberEstimates(KeyedEstimates):
    """The estimate of each group that has one, and the reason for each that has none."""

    members: Mapping[Key, Estimate]
    reasons: Mapping[Key, str]
    keyless: int

    parts = frozenset({INTERVALS})

    @property
    def met(self) -> list[Key]:
        return [*self.members, *self.reasons]

    @property
    def failed(self) -> Mapping[Key, str]:
        return self.reasons

    @property
    def n_missing_key(self) -> int:
        return self.keyless

    @property
    def counts(self) -> Counts:
        """The counts of the groups that have a model. Rows without a key count as incomplete."""
        total = sum((own.counts for own in self.members.values()), Counts(n_missing=self.keyless))
        return replace(total, order=None)

    @property
    def checksum(self) -> Checksum:
        own = [each.checksum for each in self.members.values()]
        rounding = float(np.linalg.norm([each.rounding for each in own]))
        return Checksum(sum(each.nobs for each in own), sum(each.loss for each in own), rounding)

    def member(self, key: Key) -> Estimate:
        return self.members[key]

    def tidy(self, order: Sequence[Key], level: float) -> Any:
        def columns(own: Estimate) -> Columns:
            covariance = own.classical()
            return coefficient_tests(own.fit, covariance) | confidence_limits(own.fit, covariance, level)

        tables = {key: columns(own) for key, own in self.members.items()}
        return self._stacked(tables, {"term": next(iter(tables.values()))["term"]}, order)

    def glance(self, order: Sequence[Key]) -> Any:
        rows = {key: own.statistics() for key, own in self.members.items()}
        tables = {key: {name: [value] for name, value in row.items()} for key, row in rows.items()}
        return self._stacked(tables, {"deviance": [None]}, order)

    def overview(self, order: Sequence[Key]) -> Any:
        frame = self.glance(order)
        measures = ("deviance", "dispersion") if "dispersion" in frame.columns else ("r_squared", "sigma")
        return frame.select(*frame.columns[: len(self.keys.names)], "nobs", *measures)

    def _stacked(self, tables: Mapping[Key, Columns], failed: Columns, order: Sequence[Key]) -> Any:
        from bigreg.estimators.groups.tables import stacked

        return stacked([tables.get(key, failed) for key in order], self.keys, order)

    def predictor(self, request: PredictionRequest) -> tuple[Any, Any]:
        """A row whose key is missing, or whose group has no model, gets nulls."""
        from bigreg.estimators.groups.scoring import GroupValues

        predictors = {
            key: own.predictor(replace(request, covariance=own.classical()))
            for key, own in self.members.items()
        }
        zero_exposure = any(scorer.spec.zero_exposure for scorer, _ in predictors.values())
        spec = self.keys.beside(replace(request.new_rows or self.spec, zero_exposure=zero_exposure))
        scorer = _MemberScorer(spec, self.keys, predictors | dict.fromkeys(self.reasons), request)
        return scorer, GroupValues(request.names)


@dataclass(frozen=True, eq=False)
class _MembersScored:
    batch: Batch
    rows: Any  # The usable ones of all groups.
    values: np.ndarray  # A row for each name.
    members: Sequence[Any]

    def tally(self) -> np.ndarray:
        return sum((scored.tally() for scored in self.members), np.zeros(2))


@dataclass(frozen=True, eq=False)
class _MemberScorer:
    """Scores each row by its group's own scorer and values, which are None for a group without a model."""

    spec: Spec
    keys: Keys
    predictors: Mapping[Key, Any]
    request: PredictionRequest

    @property
    def width(self) -> int:
        return 2 * self.spec.width

    @property
    def family(self) -> Any:
        """The groups' family. With a theta each, its own is NaN: they share a link and no variance."""
        first, *others = (own[0].family for own in self.predictors.values() if own)
        shared = not first or all(own.parameter == first.parameter for own in others)
        return first if shared else replace(first, parameter=np.nan)

    def __call__(self, batch: Batch) -> _MembersScored:
        rows, (codes, keys) = usable_rows(self.spec, batch.table, batch.origin), self.keys.encode(batch.table)
        codes = np.where(rows.spread(np.ones(len(rows))) == 1, codes, -1)
        runs = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes + 1)))
        places = (run for run in runs[1:] if len(run))
        result, members = np.full((len(self.request.names), len(codes)), np.nan), []
        for (key, part), own in zip(batches_by_code(batch, codes, keys), places, strict=True):
            key = key if key in self.predictors else before_csv(key)
            if key not in self.predictors and not self.request.drop_unseen:
                raise self.keys.unseen(key, batch.origin)
            if predictor := self.predictors.get(key):
                members.append(scored := predictor[0](part))
                result[:, own] = [scored.rows.spread(column) for column in predictor[1](scored)]
        return _MembersScored(batch, rows, rows.pick(result), members)
