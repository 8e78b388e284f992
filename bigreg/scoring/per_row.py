"""The row map behind every result that has a row for each input row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from bigreg.design.matrix import Multiplier
from bigreg.engine import RowMap
from bigreg.inference.coefficients import Covariance
from bigreg.inference.distributions import t_quantile
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.moments.partial import Counts
from bigreg.scoring.scorer import Scored, Scorer
from bigreg.sources.base import Batch
from bigreg.sources.columns import kept_as


class RowValues(Protocol):
    """Some numbers for each scored row. It must be picklable."""

    @property
    def names(self) -> Sequence[str]: ...

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]: ...


@dataclass(frozen=True, eq=False)
class PerRow(RowMap[tuple[pa.RecordBatch, np.ndarray, Counts]]):
    """Gives each batch's kept columns and values, null where a row is not usable, its tally and counts."""

    scorer: Scorer
    values: RowValues
    kept: pa.Schema
    tallied: bool
    also: tuple[str, ...] = ()  # The columns that `values` reads beside the scorer's.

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

    def __call__(self, batch: Batch) -> tuple[pa.RecordBatch, np.ndarray, Counts]:
        scored = self.scorer(batch)
        arrays = [kept_as(batch.table.column(field.name), field, batch.origin) for field in self.kept]
        arrays += [_with_nulls(scored.rows.spread(column)) for column in self.values(scored)]
        table = pa.RecordBatch.from_arrays(arrays, schema=self.schema)
        answered = len(table) - (arrays[len(self.kept)].null_count if self.values.names else 0)
        counts = Counts(answered, n_missing=scored.rows.n_missing, missing=scored.rows.missing)
        return table, scored.tally() if self.tallied else np.zeros(2), counts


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
        variance = plus.squared_norms(scored.matrix)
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
