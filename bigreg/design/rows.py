"""The usable rows of a batch: in the subset, complete and finite."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from bigreg.arrays import is_null
from bigreg.design.coding import Monomial
from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.errors import BigregError, DataError
from bigreg.expressions.values import Coded, Values
from bigreg.expressions.variables import Variable, evaluate

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Rows:
    """The values of a spec's variables on some rows of a batch, none of them missing."""

    spec: Spec
    values: Mapping[str, Values]
    origin: str
    n_read: int  # The rows of the batch.
    index: np.ndarray | None  # Which of them these are; None for all.
    n_missing: int  # Those left out for a missing value.
    missing: Mapping[str, int]  # The same by column, where a row may count more than once.
    # The columns that name the levels of absorbed effects, on all rows of the batch.
    keys: Mapping[str, pa.Array] = field(default_factory=dict, kw_only=True)

    def __len__(self) -> int:
        return self.n_read if self.index is None else len(self.index)

    def number(self, label: str, column: int = 0) -> np.ndarray:
        """A column of a numeric or logical variable, in any numeric type."""
        values = self.values[label]
        if isinstance(values, Coded):
            return values.codes
        return values if values.ndim == 1 else values[:, column]

    def factor(self, label: str) -> Coded:
        values = self.values[label]
        assert isinstance(values, Coded)
        return values

    def product(self, monomial: Monomial) -> np.ndarray:
        """A monomial that is not the constant, in any numeric type."""
        result = self.number(*monomial[0])
        for other in monomial[1:]:
            result = np.multiply(result, self.number(*other), dtype=float)
        return result

    @property
    def response(self) -> np.ndarray:
        return self.number(self.spec.response.label).astype(float, copy=False)

    @property
    def weights(self) -> np.ndarray | None:
        return self.number(WEIGHTS).astype(float, copy=False) if WEIGHTS in self.values else None

    @property
    def offset(self) -> np.ndarray | None:
        offsets = [self.number(label).astype(float, copy=False) for label in self.spec.formula.offsets]
        return sum(offsets[1:], offsets[0]) if offsets else None

    @property
    def target(self) -> np.ndarray:
        """What least squares explains: the response less the offset."""
        offset = self.offset
        return self.response if offset is None else self.response - offset

    def take(self, chosen: np.ndarray) -> Self:
        """The rows at the places `chosen`."""
        values = {key: _take(values, chosen) for key, values in self.values.items()}
        return replace(self, values=values, index=chosen if self.index is None else self.index.take(chosen))

    def weighted(self) -> Self:
        """The rows whose weight is not zero."""
        weights = self.weights
        return self if weights is None or weights.all() else self.take(np.flatnonzero(weights))

    def pick(self, values: np.ndarray) -> np.ndarray:
        """The values of these rows, from one for each row of the batch along the last axis."""
        return values if self.index is None else values.take(self.index, axis=-1)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each row of the batch, from one for each of these rows: NaN for the others."""
        if self.index is None:
            return values
        result = np.full((self.n_read, *values.shape[1:]), np.nan, order="F")
        result[self.index] = values
        return result


def usable_rows(spec: Spec, table: pa.RecordBatch, origin: str) -> Rows:
    """Evaluate the variables, and keep the rows that R would. An infinite value in them is an error."""
    return usable(all_rows(spec, table, origin), table)


def summarise_usable(summarise: Callable[[Rows], T], spec: Spec, table: pa.RecordBatch, origin: str) -> T:
    """`summarise` of the usable rows, where it refuses any that are not finite, as `Partial.of` does.

    Rows that seem complete are first tried unchecked, which spares a look at each number: 4 to 15% of a fit.
    """
    rows = all_rows(spec, table, origin)
    if seem_complete(rows, table):
        with suppress(BigregError), np.errstate(all="ignore"):
            return summarise(rows)
    return summarise(usable(rows, table))


def all_rows(spec: Spec, table: pa.RecordBatch, origin: str) -> Rows:
    """The variables' values, unchecked."""
    values = dict(
        zip(spec.variables, evaluate(list(spec.variables.values()), spec.basis, table), strict=True)
    )
    return Rows(spec, values, origin, table.num_rows, None, 0, {})


def seem_complete(rows: Rows, table: pa.RecordBatch) -> bool:
    """Whether unchecked rows are all usable, as far as can be told without looking at their numbers."""
    return (
        rows.spec.all_in_formula
        and not any(column.null_count for column in table.columns)
        and all(_surely_finite(values) for values in rows.values.values() if isinstance(values, Coded))
    )


def usable(rows: Rows, table: pa.RecordBatch) -> Rows:
    """The usable ones among the unchecked rows of `table`."""
    spec, values, origin = rows.spec, rows.values, rows.origin
    suspects = [key for key, value in values.items() if not _surely_finite(value)]

    if suspects or SUBSET in values:
        keep, incomplete, blamed = sift(rows, table, suspects)
        counts = {name: int(np.count_nonzero(mask)) for name, mask in blamed.items()}
        rows = replace(rows, n_missing=int(np.count_nonzero(incomplete)), missing=counts)
        if not keep.all():
            rows = rows.take(np.flatnonzero(keep))

    weights = rows.weights
    if weights is not None and (lowest := weights.min(initial=0)) < 0:
        raise DataError(
            f"The weights ({spec.variables[WEIGHTS].label}) are negative in {origin}, as low as {lowest:g}; "
            "a weight must be zero or more."
        )
    for key in suspects:
        if (
            spec.zero_exposure
            and key in spec.formula.offsets
            and not any(key in t for t in spec.formula.terms)
        ):
            _check_finite(spec.variables[key], np.maximum(rows.number(key), 0), origin)
        elif key not in spec.formula.unused:
            _check_finite(spec.variables[key], rows.values[key], origin)
    return rows


def sift(
    rows: Rows, table: pa.RecordBatch, suspects: Iterable[str]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Masks of unchecked rows: the usable ones, the incomplete ones, and those that lack each column.

    Only the variables `suspects` are looked at. Where an expression is missing and its columns are not,
    as for the log of a negative, the expression takes the blame.
    """
    # As in R, a row whose condition is missing counts as incomplete.
    wanted = rows.number(SUBSET) != 0 if SUBSET in rows.values else np.ones(len(rows), bool)
    incomplete = np.zeros(len(rows), bool)
    blamed: dict[str, np.ndarray] = {}
    for key in suspects:
        variable, absent = rows.spec.variables[key], is_missing(rows.values[key]) & wanted
        if not absent.any():
            continue
        incomplete |= absent
        unexplained = absent
        for name in variable.columns:
            lacking = absent if variable.stored else absent & is_null(table.column(name))
            blamed[name] = blamed[name] | lacking if name in blamed else lacking
            unexplained = unexplained & ~lacking
        blamed.setdefault(variable.label, unexplained)
    return wanted ^ incomplete, incomplete, {name: mask for name, mask in blamed.items() if mask.any()}


def deal(rows: Rows, codes: np.ndarray, size: int, *columns: np.ndarray | None) -> Iterator[tuple[Any, ...]]:
    """For each code below `size`: its rows in their order, and then their values in each of `columns`."""
    order = np.argsort(codes.astype(np.min_scalar_type(size)), kind="stable")  # A radix sort, up to 16 bits.
    rows, taken = rows.take(order), [None if each is None else each.take(order) for each in columns]
    assert rows.index is not None
    for start, stop in pairwise([0, *np.cumsum(np.bincount(codes, minlength=size)).tolist()]):
        run = slice(start, stop)
        values = {key: each[run] for key, each in rows.values.items()}
        own = replace(rows, values=values, index=rows.index[run], n_missing=0, missing={})
        yield own, *(None if each is None else each[run] for each in taken)


def _surely_finite(values: Values) -> bool:
    if isinstance(values, Coded):
        return values.codes.min(initial=0) >= 0
    if values.dtype.kind != "f":
        return True
    flat = values.ravel(order="K")
    return bool(np.isfinite(np.vdot(flat, flat)))  # The quickest look at every number, and it never warns.


def is_missing(values: Values) -> np.ndarray:
    if isinstance(values, Coded):
        return values.codes < 0
    return np.isnan(values) if values.ndim == 1 else np.isnan(values.min(axis=1))


def _take(values: Values, chosen: np.ndarray) -> Values:
    if isinstance(values, Coded):
        return Coded(values.codes.take(chosen), values.levels)
    return values.T.take(chosen, axis=-1).T


def _check_finite(variable: Variable, values: Values, origin: str) -> None:
    if isinstance(values, Coded) or _surely_finite(values) or np.isfinite(values).all():
        return
    if variable.stored:
        what = f"Column {variable.columns[0]!r}"
    else:
        what = f"{variable.label}, computed from {' and '.join(map(repr, variable.columns))},"
    raise DataError(
        f"{what} has an infinite value in {origin}; mend it, or leave such rows out with a subset "
        f"such as is.finite({variable.label})."
    )
