"""Checking that a source which is computed anew for each pass gives its rows in one order.

No query plan can tell: a sort fixes the order only if its keys have no ties. So the rows are compared.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from bigreg.arrays import by_code, is_null, stored_values
from bigreg.errors import DataError
from bigreg.sources.base import (
    Batch,
    ParallelMap,
    Partition,
    Source,
    WrappedPartition,
    WrappedSource,
    compute_bound,
)
from bigreg.sources.hashing import GOLDEN, text_hashes

_ROWS = 1 << 15
# Floats may differ by this share from run to run, as sums that are taken in parallel do.
_ROUNDING = {pa.float32(): 1e-5}
_DOUBLE_ROUNDING = 1e-10


@dataclass(frozen=True)
class OrderSums:
    """A Fourier coefficient of each column. Those of consecutive rows add up, however the rows are cut."""

    rows: int = 0
    # By a column's name: the coefficient, and the square of the rounding that it may hold.
    columns: dict[str, tuple[complex, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, partition: Partition) -> "OrderSums":
        return sum((cls.of_rows(batch.table) for batch in partition.batches(_ROWS)), cls())

    @classmethod
    def of_rows(cls, table: pa.RecordBatch) -> "OrderSums":
        if len(table) > _ROWS:
            return sum((cls.of_rows(table.slice(k, _ROWS)) for k in range(0, len(table), _ROWS)), cls())
        columns = {}
        for name, column in zip(table.schema.names, table.columns, strict=True):
            values, rounding = _as_floats(column), _ROUNDING.get(column.type, _DOUBLE_ROUNDING)
            coefficient = complex(*np.einsum("ij,j", _weights()[:, : len(values)], values))
            columns[name] = coefficient, rounding**2 * np.einsum("i,i", values, values)
        return cls(len(table), columns)

    def __add__(self, later: "OrderSums") -> "OrderSums":
        turn, columns = _phases(np.array([self.rows]))[0], dict(self.columns)
        for name, (coefficient, rounding) in later.columns.items():
            before = columns.get(name, (0, 0.0))
            columns[name] = before[0] + turn * coefficient, before[1] + rounding
        return OrderSums(self.rows + later.rows, columns)

    def confirm(self, other: "OrderSums", origin: str) -> None:
        """Refuse other rows, or another order, in the columns that both have."""
        shared = ((self.columns[name], other.columns[name]) for name in self.columns.keys() & other.columns)
        if self.rows != other.rows or any(abs(a - b) ** 2 > rounding for (a, rounding), (b, _) in shared):
            raise DataError(
                f"The rows of {origin} came in another order when it was run again, as after a group_by or "
                "a join, or they changed; but splits, folds and exclude= go by a row's place. Sort it by a "
                "unique key or save it to Parquet, or go by a column, with split(by=) or folds=."
            )


def _phases(places: np.ndarray) -> np.ndarray:
    return np.exp(2j * np.pi * 2.0**-64 * (places.astype(np.uint64) * GOLDEN))


@cache
def _weights() -> np.ndarray:
    phases = _phases(np.arange(_ROWS))
    return np.array([phases.real, phases.imag])


def _as_floats(column: pa.Array) -> np.ndarray:
    """Floats tamed of outliers, and hashes of other values. Of nested ones only the presence counts."""
    dtype = column.type
    if dtype in (pa.float32(), pa.float64()):
        with np.errstate(invalid="ignore"):  # Any bits may lie under a null.
            values = np.arcsinh(stored_values(column), dtype=float)
        return np.where(~is_null(column) & np.isfinite(values), values, 0.0)
    if pa.types.is_dictionary(dtype) and len(column.dictionary) > len(column):
        return _as_floats(column.dictionary_decode())
    if pa.types.is_dictionary(dtype) and len(column.dictionary):
        words = by_code(text_hashes(column.dictionary.cast(pa.large_string())), column.indices)
    elif dtype in (pa.string(), pa.large_string()) or pa.types.is_decimal(dtype):
        words = text_hashes(column.cast(pa.large_string()))
    elif pa.types.is_boolean(dtype):
        words = stored_values(column.cast(pa.int8()))
    elif pa.types.is_integer(dtype) or (pa.types.is_temporal(dtype) and not pa.types.is_interval(dtype)):
        words = stored_values(column)
    else:
        words = np.ones(len(column), np.uint64)
    return (words.astype(np.uint64) * GOLDEN).view(np.int64) * 2.0**-63 * ~is_null(column)


@dataclass(frozen=True, eq=False)
class _CheckedPartition(WrappedPartition):
    expected: OrderSums

    @property
    def rows(self) -> int:
        return self.expected.rows

    def batches(self, max_rows: int) -> Iterator[Batch]:
        found = OrderSums()
        for batch in self.inner.batches(max_rows):
            found += OrderSums.of_rows(batch.table)
            yield batch
        self.expected.confirm(found, self.origin)


class OrderChecked(WrappedSource):
    """A stream or a dask frame, of which every pass must agree with another run and with all earlier ones."""

    def __init__(self, inner: Source) -> None:
        super().__init__(inner)
        # For each column and each type that it is read as, the checksum of the first run.
        self._seen: dict[tuple[str, str], OrderSums] = {}

    def verbatim(self, columns: Sequence[str]) -> "OrderChecked":
        source = OrderChecked(self._inner.verbatim(columns))
        source._seen = self._seen
        return source

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Iterable[Partition]:
        partitions: Iterable[Any] = self._inner.partitions(columns, parallel_map)
        if not isinstance(partitions, list):
            return self._streamed(partitions, columns, parallel_map)
        checksums = compute_bound(OrderSums.of, partitions)
        self._confirm(sum(checksums, OrderSums()), columns)
        return list(map(_CheckedPartition, partitions, checksums))

    def _streamed(
        self, partitions: Iterable[Partition], columns: Sequence[str], parallel_map: ParallelMap
    ) -> Iterator[Partition]:
        if columns and self._seen.keys().isdisjoint(self._typed(columns)):
            self._confirm(sum(map(OrderSums.of, partitions), OrderSums()), columns)
            partitions = self._inner.partitions(columns, parallel_map)
        found = OrderSums()
        for partition in partitions:
            found += OrderSums.of(partition)
            yield partition
        self._confirm(found, columns)

    def _typed(self, columns: Sequence[str]) -> list[tuple[str, str]]:
        return [(column.name, str(column.type)) for column in self.schema(columns)]

    def _confirm(self, found: OrderSums, columns: Sequence[str]) -> None:
        for name, dtype in self._typed(columns):
            own = OrderSums(found.rows, {name: found.columns[name]} if found.rows else {})
            self._seen.setdefault((name, dtype), own).confirm(own, self.name)
