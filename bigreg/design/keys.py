"""The keys that divide rows into groups: the values of some columns or expressions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import Any, Self, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa

from bigreg.design.cells import compact
from bigreg.design.key_columns import compile_key, key_name, key_parts
from bigreg.design.spec import SUBSET, Spec
from bigreg.errors import DataError
from bigreg.expressions.canonical import LONG, composed
from bigreg.expressions.factors import cross
from bigreg.expressions.interpreter import Interpreter, parse
from bigreg.expressions.levels import Order, level_label
from bigreg.expressions.values import Coded, Level
from bigreg.expressions.variables import Variable, compile_variable, evaluate
from bigreg.expressions.vectors import Vector
from bigreg.formula import Constant, Operation, Unary, deparse
from bigreg.lazy import cached_property

# Dates are grouped as days and times as nanoseconds, which is far quicker than spelling them out.
_EXPRESSIONS = {"date": "as.numeric({})", "time": "epoch_ns({})"}
_EPOCH = datetime(1970, 1, 1)

# A level, or with several columns a tuple of levels. Bare levels are much quicker to match.
Key: TypeAlias = Any


@dataclass(frozen=True)
class Keys:
    """A factor for each part of the key, labelled by its column or expression."""

    variables: tuple[Variable, ...]

    @classmethod
    def of(cls, texts: Sequence[str], schema: pa.Schema) -> Self:
        variables = []
        for part in dict.fromkeys(part for text in texts for part in key_parts(text)):
            kind = _sample(compile_key(part, schema)).kind
            text = f"factor({_EXPRESSIONS.get(kind, '{}').format(part)})"
            variables.append(compile_variable(part, text, schema, {}))
        return cls(tuple(variables))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(key_name(variable.label) for variable in self.variables)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns to read."""
        return tuple(dict.fromkeys(name for variable in self.variables for name in variable.columns))

    @cached_property
    def zones(self) -> list[str | None]:
        """The time zone of each part."""
        return [_sample(variable).zone for variable in self.variables]

    def encode(self, table: pa.RecordBatch) -> tuple[np.ndarray, tuple[Key, ...]]:
        """Each row's place among the keys, or -1 if a part of its key is missing. Some may be unused."""
        factors = [values for values in evaluate(self.variables, {}, table) if isinstance(values, Coded)]
        joint = cross([Vector(own.codes, "factor", levels=own.levels) for own in factors], ".", False)
        return joint.data, joint.levels

    def sort(self, keys: list[Key]) -> list[Key]:
        """The keys sorted by the first column, then the second, each in the order of a factor's levels."""
        orders = tuple(variable.order for variable in self.variables)
        return (orders[0] if len(orders) == 1 else Order(parts=orders, first_varies_fastest=False)).sort(keys)

    def values(self, keys: list[Key]) -> list[list[Any]]:
        """The keys as users know them, a list for each column."""
        columns = [keys] if len(self.variables) == 1 else list(zip(*keys, strict=True))
        return [_values(variable, levels) for variable, levels in zip(self.variables, columns, strict=True)]

    def beside(self, spec: Spec) -> Spec:
        """`spec` for the rows that also have a key."""
        return replace(spec, variables=spec.variables | {f"<key {own.label}>": own for own in self.variables})

    def unseen(self, key: Key, origin: str) -> DataError:
        name = ", ".join(str(column[0]) for column in self.values([key]))
        return DataError(
            f'{origin} has the group {name}, which the fit never met (unseen="null" gives such rows nulls).'
        )

    def restrict(self, spec: Spec, key: Key) -> Spec:
        """`spec` with a subset that admits only the rows of one key."""
        levels = [key] if len(self.variables) == 1 else key
        tests = [_test(variable, level) for variable, level in zip(self.variables, levels, strict=True)]
        group, read = " & ".join(tests), [*self.variables]
        if subset := spec.variables.get(SUBSET):
            tests, read = [*tests, f"({subset.expression})"], [*read, subset]
        text, inputs = " & ".join(tests), {c.name: c for variable in read for c in variable.inputs}
        condition = Variable(
            text, text, tuple(inputs.values()), "logical", ("",), False, 0.0, False, None, Order(), None
        )
        return replace(spec, variables=spec.variables | {SUBSET: condition}, group=group)


def canonical_key(key: Any) -> Any:
    """A key that a user gives, in the form that the groups have."""
    if isinstance(key, tuple):
        return tuple(map(canonical_key, key))
    return str(key) if isinstance(key, UUID) else composed(key)


def occupied(codes: np.ndarray, keys: tuple[Key, ...]) -> tuple[np.ndarray, Any]:
    """Codes that are never missing, renumbered over the keys that occur."""
    coded = compact(Coded(codes, keys))
    return coded.codes, coded.levels


def _sample(variable: Variable) -> Vector:
    """A part of a key on no rows, which shows its kind."""
    return Interpreter(variable.inputs, {}).run(variable.label)


def _values(variable: Variable, levels: Sequence[Any]) -> list[Any]:
    sample = _sample(variable)
    if sample.kind == "date":
        return [date(1970, 1, 1) + timedelta(days=level) for level in levels]
    if sample.kind == "time":
        epoch = _EPOCH.replace(tzinfo=UTC) if sample.zone else _EPOCH
        # The levels of version 0.1.0 are microseconds.
        ticks = 1000 if variable.expression.startswith("factor(epoch_ns(") else 1
        return [
            np.datetime64(level, "ns") if level % ticks else epoch + timedelta(microseconds=level // ticks)
            for level in levels
        ]
    return [level_label(level) if isinstance(level, tuple) else level for level in levels]


def _test(variable: Variable, level: Level) -> str:
    """%in% rather than ==, since a row without a key is outside the group, not incomplete."""
    kind = _sample(variable).kind
    subject = (
        f"({variable.label})" if isinstance(parse(variable.label), Operation | Unary) else variable.label
    )
    if kind == "date":
        return f'{subject} %in% as.Date("{_values(variable, [level])[0]}")'
    if isinstance(level, str) or (isinstance(level, int) and abs(level) >= LONG):
        constant = deparse(Constant(level_label(level)))
    else:
        constant = level_label(level) if isinstance(level, bool) else repr(level).replace("inf", "Inf")
    if isinstance(level, tuple):
        subject, constant = f"as.character({subject})", deparse(Constant(level_label(level)))
    return f"{subject if kind in ('text', 'factor', 'logical') else variable.expression} %in% {constant}"
