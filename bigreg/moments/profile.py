"""Summaries of the columns of the data, which merge. A fit keeps those of its rows, from its first pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from bigreg.arrays import from_numpy, is_null
from bigreg.design.key_columns import bare_column
from bigreg.design.rows import is_missing
from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.engine import Program, Reduction, Wrapper, once, through
from bigreg.expressions.arrow import Column, encode_numbers, read_column, read_numbers
from bigreg.expressions.basis import Basis
from bigreg.expressions.values import Coded, Level
from bigreg.expressions.variables import Variable, evaluate
from bigreg.formula import coded_columns
from bigreg.kernels.columns import number_columns
from bigreg.kernels.route import is_compiled
from bigreg.kernels.summaries import add_counts, add_summaries
from bigreg.sources.base import Batch

T = TypeVar("T")
Levels = Mapping[Level, int]

FEW_LEVELS = 1000  # The most that are counted of a column whose levels do not each have a coefficient.
_ALL_LEVELS = 1 << 40
_NO_HOLES = np.zeros(0)
_NO_NUMBERS = (0.0, 0.0, 0.0, np.inf, -np.inf)


@dataclass(frozen=True, eq=False)
class Profile:
    """What some columns hold. Dates count in days and times in seconds, since 1970."""

    names: tuple[str, ...]
    rows: int
    missing: np.ndarray
    numbers: np.ndarray  # For each column: count, mean, squares about the mean, least and greatest.
    levels: tuple[Levels | None, ...]  # The rows at each level; None for plain numbers, or too many levels.

    def select(self, names: Iterable[str]) -> Self:
        places = {name: place for place, name in enumerate(self.names)}
        names = tuple(name for name in names if name in places)
        chosen = [places[name] for name in names]
        levels = tuple(self.levels[place] for place in chosen)
        return type(self)(names, self.rows, self.missing[chosen], self.numbers[chosen], levels)

    def merge(self, other: Self, limits: Sequence[int] | None = None) -> Self:
        """The profile of both sets of rows, in the columns that both have."""
        if self.names != other.names:
            shared = self.select(other.names)
            return shared.merge(other.select(shared.names))
        a, b = self.numbers.T, other.numbers.T
        with np.errstate(all="ignore"):
            share, step = b[0] / np.maximum(a[0] + b[0], 1), b[1] - a[1]
            mean = np.where(np.isfinite(step), a[1] + share * step, a[1] + b[1])
            squares = a[2] + b[2] + a[0] * share * step * step
        numbers = np.array([a[0] + b[0], mean, squares, np.minimum(a[3], b[3]), np.maximum(a[4], b[4])]).T
        levels = map(_added, self.levels, other.levels, limits or [_ALL_LEVELS] * len(self.names))
        missing = self.missing + other.missing
        return type(self)(self.names, self.rows + other.rows, missing, numbers, tuple(levels))

    def statistics(self) -> dict[str, np.ndarray]:
        """The mean, sd, min and max of each column: NaN where it has too few numbers."""
        count, mean, squares, low, high = np.where(self.numbers[:, 0] > 0, self.numbers.T, np.nan)
        sd = np.sqrt(squares / np.where(count > 1, count - 1, np.nan))
        return {"mean": mean, "sd": sd, "min": low, "max": high}

    def outside(self, columns: Iterable[Column], table: pa.RecordBatch) -> dict[str, np.ndarray]:
        """For each of `columns` that has a range here, a mask of the rows of `table` that lie outside it."""
        ranges, found = dict(zip(self.names, self.numbers, strict=True)), {}
        for column in columns:
            count, _, _, low, high = ranges.get(column.name, _NO_NUMBERS)
            if count and not is_coded(column):
                values = numbers_of(table, column)
                found[column.name] = (values < low) | (values > high)
        return found


def joined(profiles: Sequence[Profile | None]) -> Profile | None:
    """The profile of the rows of several, if all are known."""
    total = profiles[0]
    for other in profiles[1:]:
        total = total and other and total.merge(other)
    return total


def is_coded(column: Column) -> bool:
    return column.kind in ("logical", "text", "factor")


def numbers_of(table: pa.RecordBatch, column: Column) -> np.ndarray:
    """A column of numbers, dates or times, in any numeric type, with NaN where it is missing."""
    values = read_numbers(table.column(column.name)) if column.kind == "number" else None
    return read_column(table.column(column.name), column).data if values is None else values


@dataclass(frozen=True, eq=False)
class Profiling(Reduction[Profile]):
    """The pass that gives a profile.

    Missing values are counted on the rows that meet the subset among `variables`. The rest is of the rows
    that a fit of `variables` would use, except that an expression of present values counts as present.
    """

    inputs: tuple[Column, ...]
    limits: tuple[int, ...]  # The most levels to count in each; zero for plain numbers.
    variables: Mapping[str, Variable]
    basis: Basis

    @classmethod
    def of(cls, spec: Spec, keys: Sequence[Variable] = ()) -> Self:
        """The profile that a fit keeps. `keys` divide its rows into groups."""
        variables = {**{key.label: key for key in keys}, **spec.variables}
        used = [variable for key, variable in variables.items() if key != SUBSET]
        inputs = {column.name: column for variable in used for column in variable.inputs}
        coded = set(coded_columns(variable.expression for variable in used))
        coded |= {variables[label].expression for term in spec.formula.absorbed for label in term}
        factors = (variables[label] for term in spec.formula.terms for label in term)
        whole = {bare_column(variable) for variable in factors if variable.kind != "number"}
        limits = tuple(
            (_ALL_LEVELS if column in whole else FEW_LEVELS)
            * (is_coded(column) or (column.kind == "number" and name in coded))
            for name, column in inputs.items()
        )
        return cls(tuple(inputs.values()), limits, variables, spec.basis)

    @property
    def columns(self) -> tuple[str, ...]:
        read = (name for variable in self.variables.values() for name in variable.columns)
        return tuple(dict.fromkeys([*(column.name for column in self.inputs), *read]))

    def start(self) -> Profile:
        names = tuple(column.name for column in self.inputs)
        levels: tuple[Levels | None, ...] = tuple({} if most else None for most in self.limits)
        return Profile(names, 0, np.zeros(len(names), int), np.tile(_NO_NUMBERS, (len(names), 1)), levels)

    def merge(self, left: Profile, right: Profile) -> Profile:
        return left.merge(right, self.limits)

    def absorb(self, state: Profile, batch: Batch) -> Profile:
        return self.add(state, batch.table)[0]

    def add(self, state: Profile, table: pa.RecordBatch) -> tuple[Profile, pa.RecordBatch, np.ndarray]:
        """The state with some rows added, those rows with their text as codes, and a mask of those used."""
        values = {k: numbers_of(table, c) for k, c in enumerate(self.inputs) if not is_coded(c)}
        gaps = {}
        for k, column in enumerate(self.inputs):
            array = table.column(column.name)
            if (gap := np.isnan(values[k]) if k in values and array.null_count else _gaps(array)) is not None:
                gaps[k] = gap
                if array.type in (pa.float32(), pa.float64()) and k in values:  # The fit needs NaN too.
                    table = _with_column(table, column.name, from_numpy(values[k]))
        numbers = np.tile(_NO_NUMBERS, (len(self.inputs), 1))
        while True:  # Twice if NaN turns up, which spares other data a search for it.
            wanted, used = self._rows(table, {self.inputs[k].name: gap for k, gap in gaps.items()})
            holes = _NO_HOLES if used.all() else np.where(used, 0.0, np.nan)
            numbers[list(values)], nans = _summaries(list(values.values()), len(used), holes)
            places = (k for k, nan in zip(values, nans.tolist(), strict=True) if nan and k not in gaps)
            if not (found := {k: np.isnan(values[k]) for k in places}):
                break
            gaps |= found
        missing = np.zeros(len(self.inputs), int)
        levels = list(state.levels)
        missing[list(gaps)] = [np.count_nonzero(gap & wanted) for gap in gaps.values()]
        for k, (column, most) in enumerate(zip(self.inputs, self.limits, strict=True)):
            if levels[k] is not None:
                array, levels[k] = _levels(table.column(column.name), column, most, holes, numbers[k, 3:])
                if array.type != table.schema.field(column.name).type:
                    table = _with_column(table, column.name, array)
        added = Profile(state.names, int(np.count_nonzero(wanted)), missing, numbers, tuple(levels))
        return self.merge(state, added), table, used

    def _rows(self, table: pa.RecordBatch, gaps: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the rows in the subset, and of those that are used. `gaps` are the missing values."""
        wanted, used = np.ones((2, table.num_rows), bool)
        for key, variable in self.variables.items():
            if key in (SUBSET, WEIGHTS):
                (values,) = evaluate([variable], self.basis, table)
                positive = (values.codes if isinstance(values, Coded) else values) > 0
                used &= positive
                wanted = positive if key == SUBSET else wanted
            elif gaps and (own := [gaps[name] for name in variable.columns if name in gaps]):
                if bare_column(variable):
                    used &= ~own[0]
                    continue
                rows = np.flatnonzero(np.any(own, axis=0))  # An expression may fill them, as ifelse can.
                lacking = table.select(variable.columns).take(from_numpy(rows))
                used[rows[is_missing(evaluate([variable], self.basis, lacking)[0])]] = False
        return wanted, used


@dataclass(frozen=True, eq=False)
class Profiled(Wrapper):
    """A reduction whose state is paired with a profile. Text is turned into codes once for both."""

    profiling: Profiling

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.inner.columns, *self.profiling.columns]))

    def start(self) -> tuple[Any, Profile]:
        return self.inner.start(), self.profiling.start()

    def absorb(self, state: tuple[Any, Profile], batch: Batch) -> tuple[Any, Profile]:
        profile, table, _ = self.profiling.add(state[1], batch.table)
        return self.inner.absorb(state[0], replace(batch, table=table)), profile

    def merge(self, left: tuple[Any, Profile], right: tuple[Any, Profile]) -> tuple[Any, Profile]:
        return self.inner.merge(left[0], right[0]), self.profiling.merge(left[1], right[1])


def profiled(program: Program[T], profiling: Profiling) -> Program[tuple[T, Profile | None]]:
    """The answer of a program, and the profile of the rows of its first pass."""
    profile = None

    def first(reduction: Reduction[Any]) -> Program[Any]:
        nonlocal profile
        state, profile = yield Profiled(reduction, profiling)
        return state

    answer = yield from through(program, lambda each: once(each) if profile else first(each))
    return answer, profile


def _with_column(table: pa.RecordBatch, name: str, array: pa.Array) -> pa.RecordBatch:
    return table.set_column(table.schema.get_field_index(name), name, array)


def _summaries(values: Sequence[np.ndarray], rows: int, holes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `numbers` of some columns, and how many NaN each has."""
    sums = np.tile([*_NO_NUMBERS, 0.0, 0.0], (len(values), 1))
    with np.errstate(all="ignore"):
        if is_compiled():
            add_summaries(number_columns(values, rows), holes, sums)
        else:
            for own, column in zip(sums, values, strict=True):
                x = np.add(column, holes if len(holes) else 0.0, dtype=float)
                own[6] = np.isnan(column).sum()
                if len(x := x[x == x]):
                    origin = np.nan_to_num(x[0], posinf=0.0, neginf=0.0)
                    own[:6] = len(x), np.sum(moved := x - origin), moved @ moved, x.min(), x.max(), origin
        count, total, squares, low, high, origin, nans = sums.T
        step = total / np.maximum(count, 1)
        return np.array([count, origin + step, np.maximum(squares - total * step, 0), low, high]).T, nans


def _levels(
    array: pa.Array, column: Column, most: int, holes: np.ndarray, extent: np.ndarray
) -> tuple[pa.Array, Levels | None]:
    """A column with its text as codes, and the rows at each of its levels, unless there are too many."""
    (low, high), coded = extent, pa.types.is_dictionary(array.type)
    if pa.types.is_integer(array.type) and 0 <= high - low < 8 * FEW_LEVELS and abs(low) < 2**52:
        counts = count_codes(read_numbers(array), low, int(high - low) + 1, holes)
        distinct = from_numpy(np.arange(int(low), int(high) + 1))
    elif (
        len(array.dictionary if coded else array) > 4 * most and len(_spread(array, 4 * most).unique()) > most
    ):
        return array, None
    elif coded or array.type in (pa.string(), pa.large_string()):
        array = array if coded else array.dictionary_encode()
        distinct = array.dictionary
        counts = count_codes(read_numbers(array.indices), 0, len(distinct), holes)
    else:
        found = _coded(array, column)
        return array, _named(found.levels, count_codes(found.codes, 0, len(found.levels), holes))
    if len(met := np.flatnonzero(counts)) > most:
        return array, None
    found = _coded(distinct if len(met) == len(counts) else distinct.take(from_numpy(met)), column)
    return array, _named(found.levels, np.bincount(found.codes + 1, counts[met], len(found.levels) + 1)[1:])


def _spread(array: pa.Array, count: int) -> pa.Array:
    """Rows from all over a column, whose first ones have few values if it is sorted."""
    return array.take(from_numpy(np.arange(0, len(array), len(array) // count + 1)))


def _coded(array: pa.Array, column: Column) -> Coded:
    found = read_column(array, column)
    with np.errstate(invalid="ignore"):  # It tries NaN as an integer.
        found = found if found.coded else encode_numbers(found)
    return Coded(found.data, found.levels)


def count_codes(codes: Any, low: float, size: int, holes: np.ndarray = _NO_HOLES) -> np.ndarray:
    """The rows at each of `size` whole numbers from `low` on."""
    if is_compiled():
        add_counts(number_columns([codes], len(codes)), holes, low, counts := np.zeros(size + 1, np.int64))
        return counts[:-1]
    places = np.subtract(codes, holes + low if len(holes) else low, dtype=float)
    return np.bincount(places[places >= 0].astype(np.intp), minlength=size)


def _named(levels: Sequence[Level], counts: np.ndarray) -> Levels:
    return {level: count for level, count in zip(levels, counts.astype(int).tolist(), strict=True) if count}


def _added(left: Levels | None, right: Levels | None, most: int) -> Levels | None:
    if left is None or right is None:
        return None
    total = {**left, **{level: count + left.get(level, 0) for level, count in right.items()}}
    return total if len(total) <= most else None


def _gaps(array: pa.Array) -> np.ndarray | None:
    if pa.types.is_dictionary(array.type) and array.dictionary.null_count:
        array = array.dictionary_decode()
    return is_null(array) if array.null_count else None
