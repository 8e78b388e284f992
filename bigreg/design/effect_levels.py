"""The levels of absorbed effects, read from batches and kept in arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from bigreg.design.identifiers import KeyIndex, combined_keys, number_keys, text_keys
from bigreg.design.rows import Rows, all_rows, usable
from bigreg.design.spec import Spec
from bigreg.errors import FormulaError
from bigreg.expressions.arrow import from_numpy, is_null, read_column, read_numbers
from bigreg.expressions.dates import format_time
from bigreg.expressions.interpreter import parse
from bigreg.expressions.values import Coded, Values
from bigreg.expressions.variables import Variable, evaluate, level_label
from bigreg.expressions.vectors import Vector
from bigreg.formula import Call, Name
from bigreg.lazy import cached_property
from bigreg.storage import record


@record("effect labels")
@dataclass(frozen=True, eq=False)
class Labels:
    """Numbers, or the bytes of some texts with the places where they start."""

    data: np.ndarray
    offsets: np.ndarray | None = None

    @classmethod
    def of(cls, values: pa.Array) -> Self:
        if (numbers := read_numbers(values)) is not None:
            whole = number_keys(numbers).view(np.uint64 if numbers.dtype == np.uint64 else np.int64)
            return cls(whole if (whole == numbers).all() else numbers.astype(float))
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        values = pa.concat_arrays([values.cast(pa.large_string())])  # A copy that starts at zero.
        _, offsets, data = values.buffers()
        return cls(np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64, len(values) + 1))

    def __add__(self, other: Self) -> Self:
        if self.offsets is None or other.offsets is None:
            return type(self)(np.concatenate([self.data, other.data]))
        end = self.offsets[-1]
        return type(self)(
            np.concatenate([self.data[:end], other.data]), np.append(self.offsets[:-1], end + other.offsets)
        )

    @property
    def arrow(self) -> pa.Array:
        if self.offsets is None:
            return from_numpy(self.data)
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def ranks(self, variable: Variable) -> np.ndarray:
        """Numbers that sort as R sorts the levels."""
        import pyarrow.compute as pc

        if variable.order.leading:
            values = self.arrow.to_pylist()
            places = {level: place for place, level in enumerate(variable.order.sort(set(values)))}
            return np.array([places[value] for value in values])
        return self.data if self.offsets is None else np.from_dlpack(pc.rank(self.arrow, tiebreaker="dense"))

    def text(self, variable: Variable) -> pa.Array:
        column = variable.inputs[0] if _is_bare(variable) else None
        if column and column.kind in ("date", "time"):
            written = format_time(Vector(self.data.astype(float), column.kind, zone=column.zone))
            return _strings(Coded(written.data, written.levels))
        return self.arrow.cast(pa.large_string())


@record("effect levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of one effect: for each of its variables, a label for each level."""

    labels: tuple[Labels, ...]

    @classmethod
    def of(cls, columns: Sequence[pa.Array], rows: np.ndarray) -> Self:
        return cls(tuple(Labels.of(column.take(from_numpy(rows))) for column in columns))

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(a + b for a, b in zip(self.labels, other.labels, strict=True)))

    @property
    def columns(self) -> list[pa.Array]:
        return [labels.arrow for labels in self.labels]

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(keys_of(self.columns))

    def order(self, variables: Sequence[Variable]) -> np.ndarray:
        ranks = [labels.ranks(variable) for labels, variable in zip(self.labels, variables, strict=True)]
        return np.lexsort(ranks[::-1])


def keys_of(columns: Sequence[pa.Array]) -> np.ndarray:
    """The key of each row's level, from an effect's columns of `effect_rows`."""
    numbers = map(read_numbers, columns)
    return combined_keys(
        [text_keys(c) if n is None else number_keys(n) for c, n in zip(columns, numbers, strict=True)]
    )


def check_effects(spec: Spec) -> None:
    for label in (label for term in spec.formula.absorbed for label in term):
        if len(spec.variables[label].suffixes) > 1:
            raise FormulaError(f"{label} has several columns and cannot be absorbed; put it before the |.")
        if label == spec.formula.response:
            raise FormulaError(f"{label} is the response and cannot be absorbed too; leave it out after |.")


def check_whole(spec: Spec, effects: Sequence[Sequence[pa.Array]], origin: str) -> None:
    """Refuse to absorb fractions that are not marked as levels: `y ~ x | z` may be meant as an instrument."""
    for term, columns in zip(spec.formula.absorbed, effects, strict=True):
        for label, column in zip(term, columns, strict=True):
            variable = spec.variables[label]
            if variable.kind != "number" or not pa.types.is_floating(column.type):
                continue
            values = np.from_dlpack(column)
            timed = variable.stored and variable.inputs[0].kind in ("date", "time")
            if not timed and (fractions := values != np.rint(values)).any():
                raise FormulaError(
                    f"{label} has fractions in {origin}, such as {values[fractions.argmax()]:g}, and what "
                    "follows the | is absorbed, with a level for each value; it is not an instrument, as in "
                    f"ivreg. If its values are levels, write factor({label})."
                )


def effect_rows(
    spec: Spec, table: pa.RecordBatch, origin: str, drop_weightless: bool
) -> tuple[Rows, list[list[pa.Array]]]:
    """The usable rows, and on them each effect's columns: numbers or text, without nulls."""
    formula = spec.formula
    labels = dict.fromkeys(label for term in formula.absorbed for label in term)
    columns = {label: _identifiers(spec.variables[label], spec, table) for label in labels}
    in_terms = set().union(*formula.terms)
    others = {key: v for key, v in spec.variables.items() if key in in_terms or key not in labels}
    rows = all_rows(replace(spec, variables=others), table, origin)
    gaps = {label: _gaps(column) for label, column in columns.items() if label not in others}
    values = {**rows.values, **{label: gap for label, gap in gaps.items() if gap}}
    rows = usable(replace(rows, spec=spec, values=values), table)
    if drop_weightless and (weights := rows.weights) is not None and not weights.all():
        rows = rows.take(np.flatnonzero(weights))
    if rows.index is not None:
        columns = {label: column.take(from_numpy(rows.index)) for label, column in columns.items()}
    return rows, [[columns[label] for label in term] for term in formula.absorbed]


def _gaps(column: pa.Array) -> Coded | None:
    """A stand-in that is missing where the column is, if it is anywhere."""
    if not column.null_count and not pa.types.is_floating(column.type):
        return None
    return Coded(np.negative(is_null(column).view(np.int8)), ())


def _is_bare(variable: Variable) -> bool:
    match parse(variable.expression):
        case Name() | Call("factor" | "as.factor", (Name(),)):
            return len(variable.inputs) == 1
    return False


def _identifiers(variable: Variable, spec: Spec, table: pa.RecordBatch) -> pa.Array:
    """A variable as numbers or as text, whichever it was in the fit. A stored one makes no Python objects."""
    if not _is_bare(variable):
        return _from_values(evaluate([variable], spec.basis, table)[0])
    column = variable.inputs[0]
    array = table.column(column.name)
    numeric = column.kind == "number" or (column.kind == "factor" and column.whole)
    if numeric:
        if pa.types.is_integer(array.type):
            return array
        return _from_values(read_column(array, replace(column, kind="number", levels=())).data)
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode() if array.dictionary.null_count else array
    if column.kind != "logical" and array.type in (pa.string(), pa.large_string()):
        return array
    found = read_column(array, column)
    return _from_values(Coded(found.data, found.levels) if found.coded else found.data)


def _from_values(values: Values) -> pa.Array:
    if isinstance(values, Coded):
        return _strings(values)
    if values.dtype == np.float32 and (fractions := values != np.rint(values)).any():
        # As among a factor's levels, a fraction in float32 stands for its shortest decimal.
        encoded = from_numpy(values).dictionary_encode()
        decimals = encoded.dictionary.cast(pa.string()).cast(pa.float64()).take(encoded.indices)
        values = np.where(fractions, np.from_dlpack(decimals), values)
    return from_numpy(values)


def _strings(coded: Coded) -> pa.Array:
    import polars as pl

    names = pl.Series([*map(level_label, coded.levels), None], dtype=pl.String)
    return names.gather(coded.codes).to_arrow(compat_level=pl.CompatLevel.oldest())
