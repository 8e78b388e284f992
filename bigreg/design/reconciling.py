"""One spec for fits of different rows, or the reason why there is none."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from bigreg import storage
from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.errors import ModelError
from bigreg.expressions.arrow import Column
from bigreg.expressions.interpreter import parse
from bigreg.expressions.variables import Variable, compile_variable
from bigreg.expressions.vectors import KIND_WORDS
from bigreg.formula import Call, Expr, Formula, Name, Operation, quote_name, walk
from bigreg.sources.columns import merged_levels, zone_words

_TYPES = {"number": pa.float64(), "logical": pa.bool_(), "date": pa.date32()}
_TEXTUAL = {"text", "factor"}
_TO_NUMBERS = {"as.numeric", "as.double", "as.integer", "float", "int"}


def check_alike(first: Spec, other: Spec) -> None:
    """Refuse specs that would not make the same columns from the same rows."""
    if _meaning(first.formula) != _meaning(other.formula):
        raise ModelError(
            f"The models have different formulas, {first.formula.text} and {other.formula.text}; "
            "fit them with one."
        )
    for key, option in ((WEIGHTS, "weights"), (SUBSET, "subsets")):
        ours, theirs = (spec.variables.get(key) for spec in (first, other))
        if (ours and parse(ours.expression)) != (theirs and parse(theirs.expression)):
            labels = " and ".join(variable.label if variable else "none" for variable in (ours, theirs))
            raise ModelError(f"The models have different {option}, {labels}; fit them with the same.")
    if odd := sorted(first.variables.keys() ^ other.variables.keys()):
        raise ModelError(
            f"Only one of the models leaves out the rows that lack {odd[0]}, as a sub-model does when its "
            "parent has that variable; merge the parents, and take the sub-model of the result."
        )
    for key, variable in first.variables.items():
        if parse(variable.expression) != parse(other.variables[key].expression):
            raise ModelError(
                f"The models differ in the constants of {variable.label}; fit them with one formula."
            )
    for key in first.basis.keys() & other.basis.keys():
        if storage.digest(first.basis[key]) != storage.digest(other.basis[key]):
            raise ModelError(
                "The models' transforms, such as poly, scale or splines, learned different bases from their "
                "rows; fit the later ones with basis= set to the first, or use extend."
            )


def joint_spec(specs: Sequence[Spec]) -> Spec:
    """The first of some alike specs, with the types and orders of levels that hold the rows of all."""
    first = specs[0]
    variables = {
        key: _joint_variable([spec.variables[key] for spec in specs], first) for key in first.variables
    }
    return replace(first, variables=variables)


def as_read_from(spec: Spec, schema: pa.Schema) -> Spec:
    """`spec` with the number types, zones and declared levels of other data. Its kinds of column stay."""
    variables = {}
    for key, variable in spec.variables.items():
        found = [compile_variable(c.name, quote_name(c.name), schema, {}) for c in variable.inputs]
        inputs = tuple(
            new if old.kind == new.kind or {old.kind, new.kind} == _TEXTUAL else old
            for old, new in zip(variable.inputs, (each.inputs[0] for each in found), strict=True)
        )
        pairs = zip(variable.inputs, inputs, strict=True)
        inputs = tuple(replace(new, canonical=old.canonical) for old, new in pairs)
        epsilon = max([variable.epsilon, *(each.epsilon for each in found)])
        variables[key] = replace(variable, inputs=inputs, epsilon=epsilon)
    return replace(spec, variables=variables)


def _meaning(formula: Formula) -> tuple[object, ...]:
    parts = (formula.terms, formula.absorbed, formula.endogenous, formula.instruments)
    return (
        formula.response,
        formula.intercept,
        set(formula.offsets),
        [set(map(frozenset, some)) for some in parts],
    )


def _joint_variable(variables: Sequence[Variable], spec: Spec) -> Variable:
    joint = variables[0]
    if any(variable.inputs != joint.inputs for variable in variables):
        columns = zip(*(variable.inputs for variable in variables), strict=True)
        schema = pa.schema([_joint_field(alike, joint) for alike in columns])
        joint = compile_variable(joint.label, joint.expression, schema, spec.basis)
        pairs = zip(joint.inputs, variables[0].inputs, strict=True)
        canonical = all(column.canonical for variable in variables for column in variable.inputs)
        inputs = tuple(replace(new, spelling=old.spelling, canonical=canonical) for new, old in pairs)
        joint = replace(joint, inputs=inputs)
    return replace(joint, epsilon=max(variable.epsilon for variable in variables))


def _joint_field(columns: Sequence[Column], variable: Variable) -> pa.Field:
    first, kinds = columns[0], {column.kind for column in columns}
    orders = [column.levels for column in columns if column.kind == "factor"]
    if len(kinds) > 1 and not (kinds == _TEXTUAL and all(isinstance(v, str) for o in orders for v in o)):
        words = " in one model and ".join(KIND_WORDS[kind] for kind in sorted(kinds)[:2])
        raise ModelError(
            f"Column {first.name!r} holds {words} in another; read it as one type with scan(types=)."
        )
    zones = sorted({zone_words(column.zone) for column in columns})
    if len(zones) > 1 and not (variable.stored and all(column.zone for column in columns)):
        raise ModelError(
            f"Column {first.name!r} has different time zones ({zones[0]} in some rows, {zones[1]} in "
            f"others), on which {variable.label} may depend; convert it to one."
        )
    if len({column.levels for column in columns}) > 1 and Name(first.name) in _ranked(
        parse(variable.expression)
    ):
        raise ModelError(
            f"{variable.label} depends on the order of the levels of {first.name!r}, which is not the same "
            "for all the rows; declare one order everywhere."
        )
    if orders:
        return pa.field(first.name, pa.string(), metadata={"levels": json.dumps(merged_levels(orders))})
    if first.kind == "time":
        return pa.field(first.name, pa.timestamp("us", first.zone))
    whole = first.kind == "number" and all(column.whole for column in columns)
    return pa.field(first.name, pa.int64() if whole else _TYPES.get(first.kind, pa.string()))


def _ranked(expr: Expr) -> Iterator[Expr]:
    """The subexpressions under a call or comparison that depends on the order of levels."""
    for node in walk(expr):
        numbered = isinstance(node, Call) and (node.function in _TO_NUMBERS or "labels" in node.keywords)
        if numbered or (isinstance(node, Operation) and {"<", "<=", ">", ">="} & set(node.operators)):
            yield from walk(node)
