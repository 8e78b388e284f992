"""The columns that absorbed effects, clusters, groups and folds are told apart by.

A key is given as a column, an expression such as `as.Date(time)`, or several crossed, as in `state:year`.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from bigreg.arrays import is_null
from bigreg.design.identifiers import number_column
from bigreg.errors import FormulaError
from bigreg.expressions.arrow import Column, read_column, read_integers
from bigreg.expressions.basis import Basis
from bigreg.expressions.canonical import as_doubles, as_python, composed_array, nanoseconds, narrowed, wide
from bigreg.expressions.interpreter import Interpreter, parse
from bigreg.expressions.levels import level_label
from bigreg.expressions.variables import Variable, compile_variable, describe_inputs
from bigreg.expressions.vectors import Vector
from bigreg.formula import Call, Expr, Name, Operation, column_names, deparse


@lru_cache(maxsize=1024)
def key_parts(text: str) -> tuple[str, ...]:
    """The expressions that a key such as `state:year`, or fixest's `state^year`, crosses."""
    if len(cluster_ways(text)) > 1:
        raise _ambiguous(text)
    return tuple(deparse(part, exact=True) for part in _crossed(parse(text)))


def _crossed(expr: Expr) -> list[Expr]:
    if isinstance(expr, Operation) and expr.operators[0] in ":^":
        parts = [part for operand in expr.operands for part in _crossed(operand)]
        if expr.operators[0] == ":" or all(map(column_names, parts)):
            return parts
    return [expr]


def cluster_ways(text: str) -> list[str]:
    """The keys of a sum such as `firm + year`, as R writes several ways of clustering.

    Arithmetic on bare codes would join clusters by chance, so it needs `I()` or a constant.
    """
    expr = parse(text.removeprefix("~"))
    ways = expr.operands if isinstance(expr, Operation) and set(expr.operators) == {"+"} else (expr,)
    for way in ways:
        if isinstance(way, Operation) and "*" in way.operators and all(map(column_names, way.operands)):
            raise _ambiguous(text)
    parts = (part for way in ways for part in _crossed(way))
    if len(ways) > 1 and all(column_names(part) and not isinstance(part, Operation) for part in parts):
        return [deparse(way, exact=True) for way in ways]
    return [text.removeprefix("~").strip()]


def _ambiguous(text: str) -> FormulaError:
    return FormulaError(
        f"The key {text} is ambiguous; write a:b for each combination, or put arithmetic in I(). Only "
        "cluster_by takes a + b, as two ways."
    )


def key_name(text: str) -> str:
    """A key as messages and tables name it: a column has no backticks."""
    return expr.name if isinstance(expr := parse(text), Name) else text


def columns_read(texts: Iterable[str]) -> tuple[str, ...]:
    """The columns that some keys are computed from."""
    parts = (part for text in texts for part in key_parts(text))
    return tuple(dict.fromkeys(name for part in parts for name in column_names(parse(part))))


def bare_names(texts: Iterable[str]) -> list[str]:
    """The columns that are parts of some keys as they stand."""
    parts = (parse(part) for text in texts for part in key_parts(text))
    return [part.name for part in parts if isinstance(part, Name)]


def compile_key(text: str, schema: pa.Schema) -> Variable:
    """One part of a key, which must follow from each row alone."""
    if Interpreter(describe_inputs(text, schema), {}).requests(text):
        raise FormulaError(
            f"{text} learns from the data, so it cannot divide the rows; give its constants, as in "
            "cut(x, c(0, 10, 20)), or compute it as a column of the data."
        )
    variable = compile_variable(text, text, schema, {})
    if not variable.inputs or len(variable.suffixes) > 1:
        raise FormulaError(f"{text} cannot divide the rows, as it is not one column computed from the data.")
    return variable


def bare_column(variable: Variable) -> Column | None:
    """The column that a variable is, alone or as a plain factor."""
    match parse(variable.expression):
        case Name() | Call("factor" | "as.factor", (Name(),)) if len(variable.inputs) == 1:
            return variable.inputs[0]
    return None


def key_column(variable: Variable, basis: Basis, table: pa.RecordBatch) -> tuple[pa.Array, np.ndarray | None]:
    """A variable in canonical form, and where it is missing, if anywhere.

    It is numbers or text, whichever it was in the fit. A stored one makes no Python objects.
    """
    if not (column := bare_column(variable)):
        return _canonical(Interpreter(variable.inputs, basis, table).run(variable.expression))
    array = table.column(column.name)
    if pa.types.is_dictionary(array.type) and array.dictionary.null_count:
        array = array.dictionary_decode()
    if column.kind == "number" or (column.kind == "factor" and column.whole):
        if pa.types.is_integer(array.type) or (pa.types.is_decimal(array.type) and column.canonical):
            return number_column(read_integers(array)), _gaps(array)
        column = replace(column, kind="number", levels=())
    elif column.kind in ("text", "factor") and (
        pa.types.is_dictionary(array.type) or array.type in (pa.string(), pa.large_string())
    ):
        return composed_array(array) if column.canonical else array, _gaps(array)
    return _canonical(read_column(array, column))


def _gaps(array: pa.Array) -> np.ndarray | None:
    return is_null(array) if array.null_count else None


def _canonical(x: Vector) -> tuple[pa.Array, np.ndarray | None]:
    missing = x.missing()
    gaps = missing if missing.any() else None
    if x.coded:
        return text_column(x), gaps
    if x.clock is not None:
        values = nanoseconds(*x.clock)
    elif x.exact is not None:
        values = narrowed(wide(as_python(x.exact))) if x.exact.dtype == object else x.exact
    else:
        values = as_doubles(x.data) if x.data.dtype.kind == "f" else x.data
    return number_column(values), gaps


def text_column(x: Vector) -> pa.Array:
    """The labels of the rows of a factor."""
    import polars as pl

    names = pl.Series([*map(level_label, x.levels), None], dtype=pl.String)
    return names.gather(x.data.astype(np.intp)).to_arrow(compat_level=pl.CompatLevel.oldest())
