"""The row map behind every result that has a row for each input row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from bigreg.design.matrix import Multiplier
from bigreg.design.rows import Rows, all_rows
from bigreg.design.spec import SUBSET, Spec
from bigreg.engine import RowMap
from bigreg.expressions.arrow import from_numpy
from bigreg.inference.coefficients import Covariance
from bigreg.inference.distributions import t_quantile
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.moments.profile import Profile
from bigreg.scoring.report import ScoringReport
from bigreg.scoring.scorer import Scored, Scorer
from bigreg.sources.base import Batch
from bigreg.sources.columns import kept_as


class RowValues(Protocol):
    """Some numbers for each scored row. It must be picklable."""

    @property
    def names(self) -> Sequence[str]: ...

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]: ...


Answer = tuple[pa.RecordBatch, np.ndarray, ScoringReport]


@dataclass(frozen=True, eq=False)
class PerRow(RowMap[Answer]):
    """Gives each batch's kept columns and values, null where a row is not usable, its tally and report."""

    scorer: Scorer
    values: RowValues
    kept: pa.Schema
    tallied: bool
    also: tuple[str, ...] = ()  # The columns that `values` reads beside the scorer's.
    subset: Spec | None = None  # Only the rows that meet its condition are in the result.
    profile: Profile | None = None  # The fit's, if rows outside its ranges are to be counted.

    label = "Scoring"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.scorer.spec.columns, *self.also, *self.kept.names]))

    @property
    def width(self) -> int:
        return self.scorer.width + len(self.kept) + len(self.values.names)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.kept, *((name, pa.float64()) for name in self.values.names)])

    def __call__(self, batch: Batch) -> Answer:
        whole = self.scorer(batch) if self.tallied else None
        if self.subset:
            chosen = np.flatnonzero(all_rows(self.subset, batch.table, batch.origin).number(SUBSET) > 0)
            batch = replace(batch, table=batch.table.take(from_numpy(chosen)))
        scored = self.scorer(batch) if whole is None or self.subset else whole
        arrays = [kept_as(batch.table.column(field.name), field, batch.origin) for field in self.kept]
        values = [scored.rows.spread(column) for column in self.values(scored)]
        table = pa.RecordBatch.from_arrays([*arrays, *map(_with_nulls, values)], schema=self.schema)
        answered = ~np.isnan(values[0]) if values else np.ones(len(table), bool)
        return table, whole.tally() if whole else np.zeros(2), self._report(batch, scored.rows, answered)

    def _report(self, batch: Batch, rows: Rows, answered: np.ndarray) -> ScoringReport:
        count, outside = int(np.count_nonzero(answered)), {}
        if self.profile:
            used = self.scorer.spec.for_new_data().variables.values()
            masks = self.profile.outside({c.name: c for v in used for c in v.inputs}.values(), batch.table)
            outside = {name: mask & answered for name, mask in masks.items() if mask.any()}
        return ScoringReport(
            len(answered),
            count,
            rows.n_missing,
            len(answered) - count - rows.n_missing,
            int(np.count_nonzero(np.any([*outside.values()], axis=0))) if self.profile else None,
            rows.missing,
            {name: int(np.count_nonzero(mask)) for name, mask in outside.items()},
        )


@dataclass(frozen=True, eq=False)
class Band:
    """The standard error of the linear predictor, and an interval around it."""

    roots: tuple[Multiplier, Multiplier]  # The `signed_roots` of the coefficients' covariance.
    quantile: float
    variance: float = 0.0  # Of a new response of unit weight; zero for a confidence interval.

    @classmethod
    def of(cls, fit: Fit, covariance: Covariance, level: float, variance: float) -> Self:
        plus, minus = (Multiplier.of(fit.coding, fit.spread(root, 0.0)) for root in covariance.signed_roots)
        return cls((plus, minus), t_quantile(level, covariance.df), variance)

    def squared_errors(self, scored: Scored) -> np.ndarray:
        plus, minus = self.roots
        variance = np.maximum(plus.squared_norms(scored.matrix), 0)  # One that is zero may round to less.
        if minus.width:
            variance -= minus.squared_norms(scored.matrix)
            variance[variance < 0] = np.nan
        return variance

    def reach(self, squared_errors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        with np.errstate(divide="ignore"):
            noise = self.variance / weights if self.variance and weights is not None else self.variance
        return self.quantile * np.sqrt(squared_errors + noise)


@dataclass(frozen=True, eq=False)
class Prediction:
    names: Sequence[str] = ("fitted",)  # Then maybe "lower" and "upper", and then maybe "std_error".
    band: Band | None = None

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        yield scored.linear
        if self.band:
            squares = self.band.squared_errors(scored)
            squares[np.isinf(scored.linear)] = np.nan
            if "lower" in self.names:
                reach = self.band.reach(squares, scored.rows.weights)
                yield from (scored.linear - reach, scored.linear + reach)
            if "std_error" in self.names:
                yield np.sqrt(squares)


@dataclass(frozen=True)
class ModelColumns:
    names: Sequence[str]

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        return scored.matrix.columns()


def _with_nulls(values: np.ndarray) -> pa.Array:
    """NaN becomes null. This goes through buffers because `pa.array` would load pandas."""
    values = np.ascontiguousarray(values, dtype=float)
    present = values == values
    validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(pa.float64(), len(values), [validity, pa.py_buffer(values)])


@dataclass(frozen=True)
class Residuals:
    """The columns of `augment` for a model without leverage."""

    names = ("fitted", "resid")

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        return scored.fitted, scored.response - scored.fitted
