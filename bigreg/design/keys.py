"""The keys that divide rows into groups: the values of some columns."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from bigreg.design.cells import compact
from bigreg.design.spec import SUBSET, Spec
from bigreg.expressions.arrow import encode_numbers
from bigreg.expressions.levels import Order, level_label
from bigreg.expressions.values import Coded, Level
from bigreg.expressions.variables import Variable, compile_variable, evaluate
from bigreg.expressions.vectors import Vector
from bigreg.formula import Constant, deparse, quote_name
from bigreg.storage import record

# Dates are grouped as days and times as microseconds, which is far quicker than spelling them out.
_EXPRESSIONS = {"date": "as.numeric({})", "time": "round(as.numeric({}) * 1000000)"}
_EPOCH = datetime(1970, 1, 1)

# A level, or with several columns a tuple of levels. Bare levels are much quicker to match.
Key: TypeAlias = Any


@record("group keys")
@dataclass(frozen=True)
class Keys:
    """A factor for each column."""

    variables: tuple[Variable, ...]

    @classmethod
    def of(cls, schema: pa.Schema) -> Self:
        variables = []
        for name in map(quote_name, schema.names):
            kind = compile_variable(name, name, schema, {}).inputs[0].kind
            text = f"factor({_EXPRESSIONS.get(kind, '{}').format(name)})"
            variables.append(compile_variable(name, text, schema, {}))
        return cls(tuple(variables))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(variable.columns[0] for variable in self.variables)

    def encode(self, table: pa.RecordBatch) -> tuple[np.ndarray, tuple[Key, ...]]:
        """Each row's place among the keys, or -1 if a part of its key is missing. Some may be unused."""
        factors = [values for values in evaluate(self.variables, {}, table) if isinstance(values, Coded)]
        codes = factors[0].codes
        if len(factors) == 1:
            return codes, factors[0].levels
        keys: tuple[Key, ...] = tuple(zip(factors[0].levels))
        for factor in factors[1:]:
            size = max(1, len(factor.levels))
            joint = np.where((codes < 0) | (factor.codes < 0), np.nan, codes * size + factor.codes)
            with np.errstate(invalid="ignore"):  # It tries NaN as an integer.
                pairs: Any = encode_numbers(Vector(joint, whole=True))
            codes = pairs.data.astype(np.intp, copy=False)
            keys = tuple((*keys[pair // size], factor.levels[pair % size]) for pair in pairs.levels)
        return codes, keys

    def sort(self, keys: list[Key]) -> list[Key]:
        """By the first column, then the second, each in the order of a factor's levels."""
        orders = tuple(variable.order for variable in self.variables)
        return (orders[0] if len(orders) == 1 else Order(parts=orders, first_varies_fastest=False)).sort(keys)

    def values(self, keys: list[Key]) -> list[list[Any]]:
        """The keys as users know them, a list for each column."""
        columns = [keys] if len(self.variables) == 1 else list(zip(*keys, strict=True))
        return [
            [_value(v, level) for level in levels] for v, levels in zip(self.variables, columns, strict=True)
        ]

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


def occupied(codes: np.ndarray, keys: tuple[Key, ...]) -> tuple[np.ndarray, Any]:
    """Codes that are never missing, renumbered over the keys that occur."""
    coded = compact(Coded(codes, keys))
    return coded.codes, coded.levels


def _value(variable: Variable, level: Any) -> Any:
    column = variable.inputs[0]
    if column.kind == "date":
        return date(1970, 1, 1) + timedelta(days=level)
    if column.kind == "time":
        moment = _EPOCH + timedelta(microseconds=level)
        return moment.replace(tzinfo=UTC) if column.zone else moment
    return level


def _test(variable: Variable, level: Level) -> str:
    """%in% rather than ==, since a row without a key is outside the group, not incomplete."""
    kind = variable.inputs[0].kind
    if kind == "date":
        return f'{variable.label} %in% as.Date("{_value(variable, level)}")'
    if isinstance(level, str) or (isinstance(level, int) and abs(level) >= 2**53):
        constant = deparse(Constant(level_label(level)))
    else:
        constant = level_label(level) if isinstance(level, bool) else repr(level).replace("inf", "Inf")
    return (
        f"{variable.label if kind in ('text', 'factor', 'logical') else variable.expression} %in% {constant}"
    )
