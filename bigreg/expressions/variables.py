"""The variables of a formula: checked against a schema once, then evaluated on every batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from bigreg.errors import DataError, ModelError, suggestion
from bigreg.expressions.arrow import Column, describe_column, read_numbers
from bigreg.expressions.basis import Basis, Unlearned
from bigreg.expressions.interpreter import Interpreter, parse
from bigreg.expressions.levels import Order, level_label, positions
from bigreg.expressions.values import Coded, Level, Values
from bigreg.formula import Name, column_names, walk
from bigreg.formula.nodes import without_multiplier


@dataclass(frozen=True)
class Variable:
    """One expression of a model, and what its values are like."""

    label: str
    expression: str
    inputs: tuple[Column, ...]
    kind: Literal["number", "logical", "factor"]
    suffixes: tuple[str, ...]  # What R appends to the label for each column of numbers.
    stored: bool  # A bare column.
    epsilon: float  # The relative rounding error of the coarsest column that feeds it.
    ordered: bool
    contrast: str | None  # "treatment", "sum", "helmert" or "poly", if the expression chose one.
    order: Order
    reference: "Level | None"  # A level that the expression names as the first.
    # Whether `epsilon` counts as noise in products and expressions too. Models saved by 0.1.0 were fitted so.
    noisy: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.inputs)

    def sort_levels(self, levels: Iterable[Level]) -> list[Level]:
        """The levels that a fit met, in R's order. A reference level that is not among them is an error."""
        ordered = self.order.sort(levels)
        if ordered and self.reference is not None and positions(ordered[:1], [self.reference]) != [0]:
            name = level_label(self.reference)
            ending = suggestion(name, map(level_label, ordered))
            raise DataError(f"The reference level {name!r} of {self.label} is in no row of the fit{ending}")
        return ordered


def describe_inputs(expression_text: str, schema: pa.Schema) -> tuple[Column, ...]:
    """The columns of `schema` that an expression reads."""
    expr = without_multiplier(parse(expression_text))
    present = {n.name for n in walk(expr) if isinstance(n, Name) and schema.get_field_index(n.name) >= 0}
    names = column_names(expr, present)
    for name in names:
        if name not in present:
            raise DataError(f"Column {name!r} is not in the data{suggestion(name, schema.names)}")
    return tuple(describe_column(schema.field(name)) for name in names)


def compile_variable(label: str, expression_text: str, schema: pa.Schema, basis: Basis) -> Variable:
    """Check an expression by evaluating it on no rows. `basis` must hold all that it learns."""
    inputs = describe_inputs(expression_text, schema)
    try:
        value = Interpreter(inputs, basis).run(expression_text)
    except Unlearned:
        raise ModelError(f"{label} learns from the data, and the basis does not hold it.") from None
    types = [schema.field(column.name).type for column in inputs]
    bits = min((arrow_type.bit_width for arrow_type in types if pa.types.is_floating(arrow_type)), default=64)
    return Variable(
        label=label,
        expression=expression_text,
        inputs=inputs,
        kind="factor" if value.textual else "logical" if value.coded else "number",
        suffixes=value.suffixes,
        stored=isinstance(parse(expression_text), Name),
        epsilon=float(np.finfo(f"float{bits}").eps),
        ordered=value.ordered,
        contrast=value.contrast,
        order=value.order,
        reference=value.reference,
        noisy=False,
    )


def evaluate(variables: Sequence[Variable], basis: Basis, table: pa.RecordBatch) -> list[Values]:
    """The values of each variable. Arrays may share memory with `table`: do not write to them.

    The codes of factors and conditions are `np.intp`. Infinite values are left in.
    """
    interpreter = Interpreter((), basis, table)
    results: list[Values] = []
    for variable in variables:
        if variable.stored and (column := variable.inputs[0]).kind == "number":
            values = read_numbers(table.column(column.name))
            if values is not None:
                results.append(values)
                continue
        interpreter.columns = {column.name: column for column in variable.inputs}
        value = interpreter.run(variable.expression)
        if value.coded:
            results.append(Coded(value.data.astype(np.intp, copy=False), value.levels))
        else:
            results.append(value.data if variable.stored else value.data.astype(np.float64, copy=False))
    return results
