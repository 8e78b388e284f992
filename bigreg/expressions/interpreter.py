"""Evaluate expression trees on a batch of rows. Only the functions on the allowed list can run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from bigreg.errors import DataError, suggestion

# Importing a module puts its functions on the list.
from bigreg.expressions import (  # noqa: F401
    aggregates,
    dates,
    factors,
    functions,
    intervals,
    polynomials,
    smooths,
    splines,
    strings,
)
from bigreg.expressions.arrow import Column, read_column
from bigreg.expressions.basis import Basis, Request, Unlearned
from bigreg.expressions.calls import apply
from bigreg.expressions.canonical import composed
from bigreg.expressions.operators import binary, unary
from bigreg.expressions.vectors import Misuse, Vector, constants
from bigreg.formula import Call, Constant, Expr, Group, Name, Operation, Unary, parse_expression, walk
from bigreg.formula.nodes import NAMED_CONSTANTS, error_at, without_multiplier

parse = lru_cache(maxsize=16_384)(parse_expression)


class Interpreter:
    """Evaluates expressions on one batch, converting each column once.

    Without a table it evaluates on no rows, which checks an expression and reveals its kind.
    The vectors `given` stand in for columns.
    """

    def __init__(
        self,
        columns: Iterable[Column],
        basis: Basis,
        table: pa.RecordBatch | None = None,
        given: Mapping[str, Vector] | None = None,
    ) -> None:
        self.columns = {column.name: column for column in columns}
        self.basis = basis
        self.table = table
        self._read = dict(given or {})

    def run(self, text: str) -> Vector:
        """One value for each row."""
        result = self.run_node(without_multiplier(parse(text)), text)
        if not result.fixed:
            return result
        if len(result.data) != 1:
            raise error_at(
                text, 0, f"This is {len(result.data)} constants, where a value for each row is needed."
            )
        return replace(
            result, data=result.data.repeat(len(self.table or ())), fixed=False, exact=None, clock=None
        )

    def requests(self, text: str) -> list[Request]:
        """What can be learned next for this expression. Its other faults are raised now."""
        found: list[Request] = []
        for node in walk(tree := without_multiplier(parse(text))):
            if node is tree or (found and isinstance(node, Call)):
                try:
                    self.run_node(node, text)
                except Unlearned as unlearned:
                    found += unlearned.requests
        return found

    def run_node(self, expr: Expr, text: str) -> Vector:
        with np.errstate(all="ignore"):  # As in R, log(-1) is missing and log(0) infinite.
            return self._evaluate(text, expr)

    # Methods, since recursive closures would form a cycle that keeps the batch alive.
    def _evaluate(self, text: str, node: Expr) -> Vector:
        try:
            return replace(self._compute(text, node), expr=node)
        except Misuse as misuse:
            raise error_at(text, node.start, str(misuse)) from None

    def _compute(self, text: str, node: Expr) -> Vector:
        evaluate = partial(self._evaluate, text)
        match node:
            case Name(name):
                return self._column(name)
            case Constant(str(value)) if all(column.canonical for column in self.columns.values()):
                return constants([composed(value)])
            case Constant(value):
                return constants(value if isinstance(value, tuple) else [value])
            case Group(inner):
                return evaluate(inner)
            case Unary(operator, operand):
                return unary(operator, evaluate(operand))
            case Operation(operators, operands):
                result = evaluate(operands[0])
                for operator, operand in zip(operators, operands[1:], strict=True):
                    result = binary(operator, result, evaluate(operand))
                return result
            case Call():
                return apply(node, evaluate, self.basis)

    def _column(self, name: str) -> Vector:
        if name not in self.columns:
            if name in NAMED_CONSTANTS:
                return constants([NAMED_CONSTANTS[name]])
            raise DataError(f"Column {name!r} is not in the data{suggestion(name, self.columns)}")
        if name not in self._read:
            array = pa.nulls(0) if self.table is None else self.table.column(name)
            self._read[name] = read_column(array, self.columns[name])
        return self._read[name]
