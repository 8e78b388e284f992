"""The levels of absorbed effects, read from batches and kept in arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from bigreg.arrays import from_numpy, stored_text
from bigreg.design.identifiers import keys_of, number_column, numbers_in
from bigreg.design.key_columns import bare_column, key_column, text_column
from bigreg.design.rows import Rows, all_rows, usable
from bigreg.design.spec import Spec
from bigreg.errors import FormulaError
from bigreg.expressions.canonical import as_python, joined_numbers
from bigreg.expressions.dates import time_labels
from bigreg.expressions.values import Coded
from bigreg.expressions.variables import Variable
from bigreg.expressions.vectors import Vector
from bigreg.kernels.numbering import KeyIndex
from bigreg.lazy import cached_property
from bigreg.sanitize import ADDED_APOSTROPHE


@dataclass(frozen=True, eq=False)
class Labels:
    """Plain or wide numbers, or the bytes of some texts with the places where they start."""

    data: np.ndarray
    offsets: np.ndarray | None = None

    @classmethod
    def of(cls, values: pa.Array) -> Self:
        if (numbers := numbers_in(values)) is not None:
            if numbers.ndim == 2 or numbers.dtype == np.uint64:
                return cls(numbers)
            whole = (
                numbers.dtype.kind != "f" or ((numbers == np.rint(numbers)) & (abs(numbers) < 2.0**63)).all()
            )
            return cls(numbers.astype(np.int64 if whole else float))
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        data, offsets = stored_text(values.cast(pa.large_string()))
        return cls(data.copy(), offsets)  # A view might keep a whole batch alive.

    def __add__(self, other: Self) -> Self:
        if self.offsets is None or other.offsets is None:
            return type(self)(joined_numbers(self.data, other.data))
        end = self.offsets[-1]
        return type(self)(
            np.concatenate([self.data[:end], other.data]), np.append(self.offsets[:-1], end + other.offsets)
        )

    @property
    def arrow(self) -> pa.Array:
        if self.offsets is None:
            return number_column(self.data)
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def ranks(self, variable: Variable) -> np.ndarray:
        """Numbers that sort as R sorts the levels."""
        import pyarrow.compute as pc

        if variable.order.leading or self.data.ndim == 2:
            values = self.arrow.to_pylist() if self.data.ndim == 1 else as_python(self.data).tolist()
            places = {level: place for place, level in enumerate(variable.order.sort(set(values)))}
            return np.array([places[value] for value in values])
        return self.data if self.offsets is None else np.from_dlpack(pc.rank(self.arrow, tiebreaker="dense"))

    def text(self, variable: Variable) -> pa.Array:
        column = bare_column(variable)
        if column and column.kind == "time" and column.canonical:
            ticks = as_python(self.data)
            clock = (ticks // 10**9).astype(np.int64), (ticks % 10**9).astype(np.int64)
            return text_column(
                time_labels(Vector(clock[0].astype(float), "time", zone=column.zone, clock=clock))
            )
        if column and column.kind in ("date", "time"):
            return text_column(time_labels(Vector(self.data.astype(float), column.kind, zone=column.zone)))
        if self.data.ndim == 2:
            return text_column(
                Vector(np.arange(len(self.data)), "factor", levels=tuple(as_python(self.data)))
            )
        return self.arrow.cast(pa.large_string())


@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of one effect: for each of its variables, a label for each level."""

    labels: tuple[Labels, ...]

    @classmethod
    def of(cls, columns: Sequence[pa.Array], rows: np.ndarray) -> Self:
        return cls(tuple(Labels.of(column.take(from_numpy(rows))) for column in columns))

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(a + b for a, b in zip(self.labels, other.labels, strict=True)))

    def __len__(self) -> int:
        first = self.labels[0]
        return len(first.data) if first.offsets is None else len(first.offsets) - 1

    @property
    def text_bytes(self) -> int:
        return sum(own.data.nbytes for own in self.labels if own.offsets is not None)

    @property
    def columns(self) -> list[pa.Array]:
        return [labels.arrow for labels in self.labels]

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(keys_of(self.columns))

    def find(self, columns: Sequence[pa.Array]) -> np.ndarray:
        """Each row's place among the levels, or -1. Text may be as CSV output spells it."""
        places = self.index.find(keys_of(columns))
        if len(missed := np.flatnonzero(places < 0)):
            places[missed] = self.index.find(
                keys_of([_before_csv(own.take(from_numpy(missed))) for own in columns])
            )
        return places

    def first_name(self, variables: Sequence[Variable]) -> str:
        return ":".join(own.text(v)[0].as_py() for own, v in zip(self.labels, variables, strict=True))

    def order(self, variables: Sequence[Variable]) -> np.ndarray:
        ranks = [labels.ranks(variable) for labels, variable in zip(self.labels, variables, strict=True)]
        return np.lexsort(ranks[::-1])


def _before_csv(column: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    if numbers_in(column) is not None:
        return column
    return pc.replace_substring_regex(column.cast(pa.large_string()), ADDED_APOSTROPHE, r"\1\2")


def effect_names(spec: Spec) -> list[str]:
    """Such as `firm:year`, and for a slope `firm[[year]]`."""
    return [":".join(term) + (slope or "") for term, slope in spec.formula.effects]


def check_effects(spec: Spec) -> None:
    for slope in filter(None, (slope for _, slope in spec.formula.effects)):
        if spec.variables[slope].kind == "factor":
            raise FormulaError(
                f"{slope[2:-2]} is text or a factor, and has no slope; cross it, as in firm:year."
            )
    for label in (label for term in spec.formula.absorbed for label in term):
        if len(spec.variables[label].suffixes) > 1:
            raise FormulaError(f"{label} has several columns and cannot be absorbed; put it before the |.")
        if label == spec.formula.response:
            raise FormulaError(f"{label} is the response and cannot be absorbed too; leave it out after |.")


def check_whole(spec: Spec, effects: Sequence[Sequence[pa.Array]], origin: str) -> None:
    """Refuse to absorb fractions that are not marked as levels: `y ~ x | z` may be meant as an instrument."""
    for (term, _), columns in zip(spec.formula.effects, effects, strict=True):
        for label, column in zip(term, columns, strict=True):
            variable = spec.variables[label]
            if variable.kind != "number" or not pa.types.is_floating(column.type):
                continue
            values = np.from_dlpack(column)
            timed = variable.stored and variable.inputs[0].kind in ("date", "time")
            if not timed and (fractions := values != np.rint(values)).any():
                raise FormulaError(
                    f"{label} has fractions in {origin}, such as {values[fractions.argmax()]:g}, and what "
                    "follows the | is absorbed, with a level for each value; an instrument is written as in "
                    f"y ~ x | d ~ {label}, not as in ivreg. If its values are levels, write factor({label})."
                )


def effect_rows(spec: Spec, table: pa.RecordBatch, origin: str) -> Rows:
    """The usable rows of a model with absorbed effects."""
    formula = spec.formula
    labels = dict.fromkeys(label for term, _ in formula.effects for label in term)
    read = {label: key_column(spec.variables[label], spec.basis, table) for label in labels}
    columns = {label: column for label, (column, _) in read.items()}
    in_terms = set().union(*formula.terms)
    others = {key: v for key, v in spec.variables.items() if key in in_terms or key not in labels}
    rows = all_rows(replace(spec, variables=others), table, origin)
    # A stand-in for each effect is missing where the effect is.
    gaps = {label: gap for label, (_, gap) in read.items() if gap is not None and label not in others}
    values = {
        **rows.values,
        **{label: Coded(np.negative(gap.view(np.int8)), ()) for label, gap in gaps.items()},
    }
    return usable(replace(rows, spec=spec, values=values, keys=columns), table)


def effect_columns(rows: Rows) -> list[list[pa.Array]]:
    """Each effect's columns on some of `effect_rows`: numbers or text, without nulls."""
    columns = rows.keys
    if rows.index is not None:
        columns = {label: column.take(from_numpy(rows.index)) for label, column in columns.items()}
    return [[columns[label] for label in term] for term, _ in rows.spec.formula.effects]


def with_places(rows: Rows, places: Sequence[np.ndarray]) -> Rows:
    """The rows, knowing the number of their level in each effect."""
    return replace(rows, values={**rows.values, **{f"<place {k}>": own for k, own in enumerate(places)}})


def effect_places(rows: Rows) -> list[np.ndarray]:
    return [rows.number(f"<place {k}>") for k in range(len(rows.spec.formula.absorbed))]


def effect_slopes(rows: Rows) -> list[np.ndarray | None]:
    """What multiplies each effect on some rows, if it is a slope."""
    slopes = (slope for _, slope in rows.spec.formula.effects)
    return [np.ascontiguousarray(rows.number(slope), float) if slope else None for slope in slopes]
