"""From a user's formula and data to a spec, which every fitting function starts with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bigreg.design.key_columns import bare_names, columns_read
from bigreg.design.keys import Keys
from bigreg.design.learning import learn
from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.engine import Execution, Runner
from bigreg.errors import FormulaError, OptionError
from bigreg.expressions.basis import Basis
from bigreg.formula import (
    Formula,
    Name,
    coded_columns,
    column_names,
    parse_expression,
    parse_formula,
    quote_name,
)
from bigreg.sources import Source, open_source


def open_data(formula: object, data: Any) -> Source:
    """The source of a fit, unless the formula and the data have changed places. A path may begin with ~."""
    if isinstance(data, str) and "~" in data[1:] and "~" not in str(formula)[1:]:
        raise OptionError(f"The formula comes first and the data second; put {data!r} first.")
    return open_source(data)


def prepare(
    formula: str,
    runner: Runner,
    weights: str | None = None,
    subset: str | None = None,
    basis: Basis | None = None,
    reserved: Sequence[str] = (),
) -> Spec:
    """Parse and compile a model, after the passes that its transforms need. `.` leaves out `reserved`."""
    if not isinstance(formula, str):
        raise OptionError(f'The formula must be text such as "y ~ x + g", not a {type(formula).__name__}.')
    source = runner.source
    names = source.column_names()
    given = {WEIGHTS: ("weights", weights), SUBSET: ("subset", subset)}
    extras = {
        key: as_expression(option, text, names) for key, (option, text) in given.items() if text is not None
    }

    left_out = {*source.index_columns(), *reserved}
    if WEIGHTS in extras and isinstance(column := parse_expression(extras[WEIGHTS]), Name):
        left_out.add(column.name)
    parsed = parse_formula(formula, [name for name in names if name not in left_out])
    if parsed.response is None:
        raise FormulaError(f"The formula {parsed.text} has no response; put one before the ~.")
    return compile_spec(parsed, extras, runner, basis, reserved)


def compile_spec(
    formula: Formula,
    extras: dict[str, str],
    runner: Runner,
    known: Basis | None,
    reserved: Sequence[str] = (),
) -> Spec:
    """The spec of a formula and of `extras`, the expressions of other variables such as the weights.

    The fit will read the columns `reserved` too.
    """
    expressions, source = formula.expressions | extras, runner.source
    present = set(source.column_names())
    used = (name for text in expressions.values() for name in column_names(parse_expression(text), present))
    effects = (f"factor({formula.expressions[label]})" for term, _ in formula.effects for label in term)
    source.expect_codes(coded_columns([*expressions.values(), *effects]))
    schema = source.schema(list(dict.fromkeys(used)))
    basis = runner.run_before(learn(expressions.values(), source, known), [*schema.names, *reserved])
    return Spec.compile(formula, expressions, schema, basis)


def compile_subset(spec: Spec, subset: str, source: Source, execution: Execution) -> Spec:
    """A spec whose only variable is the subset."""
    extras = {SUBSET: as_expression("subset", subset, source.column_names())}
    with Runner(lambda: source, execution) as runner:
        return compile_spec(replace(spec.formula, expressions={}, absorbed=()), extras, runner, spec.basis)


def keys_by(by: object, source: Source) -> Keys:
    """The keys that a user gave as `by`."""
    given = [by] if isinstance(by, str) else list(by) if isinstance(by, Sequence) else []
    if not given or not all(isinstance(name, str) for name in given) or len(set(given)) < len(given):
        raise OptionError('by must name a column, or several different ones, such as ["region", "year"].')
    texts = [as_expression("by", text, source.column_names()) for text in given]
    source.expect_codes(bare_names(texts))
    return Keys.of(texts, source.schema(columns_read(texts)))


def as_expression(option: str, text: object, columns: Sequence[str]) -> str:
    """What a user gave as weights or subset. A column's name needs no backticks."""
    if not isinstance(text, str):
        raise OptionError(
            f"{option} must be a column's name or an R expression in text, not a {type(text).__name__}."
        )
    return quote_name(text) if text in columns else text
