"""Model formulas: their terms, labels and variables, as R's `terms` and `update` give them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from bigreg.errors import FormulaError, suggestion
from bigreg.formula.expansion import MAX_TERMS, Expansion, Term, is_dot
from bigreg.formula.nodes import Call, Expr, Group, Name, Operation, Unary, error_at, walk
from bigreg.formula.parser import parse_expression
from bigreg.formula.printing import deparse
from bigreg.storage import record

Labels = tuple[str, ...]


@record("formula")
@dataclass(frozen=True)
class Formula:
    """A term is the labels of its variables, so `":".join(term)` is R's term label."""

    response: str | None
    terms: tuple[Labels, ...]
    intercept: bool
    offsets: Labels
    absorbed: tuple[Labels, ...]  # The effects after `|`.
    expressions: dict[str, str]  # Each variable's label and lossless text, in R's order of variables.
    text: str
    unused: Labels = ()  # Variables in no term, as z in `y ~ . - z`. R still drops the rows that miss them.

    def with_terms(self, terms: Iterable[Sequence[str]], intercept: bool | None = None) -> "Formula":
        """The formula that spells out `terms` in this order, with the same response, offsets and effects."""
        terms = [tuple(term) for term in terms]
        intercept = self.intercept if intercept is None else intercept
        used = [label for term in (*terms, self.offsets, *self.absorbed) for label in term]
        for label in used:
            if label not in self.expressions:
                raise FormulaError(f"{label} is not in the formula{suggestion(label, self.expressions)}")
        expressions = {label: self.expressions[label] for label in filter(None, [self.response, *used])}
        right = " + ".join([*map(_spell, terms), *self.offsets]) or "1"
        text = (f"{self.response} ~ " if self.response else "~") + right + ("" if intercept else " - 1")
        if self.absorbed:
            text += " | " + " + ".join(map(_spell, self.absorbed))
        ordered = _in_order(map(frozenset, terms), expressions)
        return replace(
            self, terms=ordered, intercept=intercept, expressions=expressions, text=text, unused=()
        )


def parse_formula(text: str, dot_columns: Sequence[str] = ()) -> Formula:
    """Expand a formula. `.` stands for `dot_columns`, less those of the response and absorbed effects."""
    whole, left, right, effects = _sides(text)
    expansion = Expansion(text)
    taken = {node.name for side in (left, effects) if side for node in walk(side) if isinstance(node, Name)}

    @cache
    def dot() -> list[Term]:
        return [frozenset([expansion.variable(Name(name))]) for name in dot_columns if name not in taken]

    return _build(expansion, whole, left, right, effects, dot, None)


def update_formula(formula: Formula, text: str) -> Formula:
    """R's update.formula: on each side of `text`, `.` stands for that side of `formula`."""
    whole, left, right, effects = _sides(text)
    expansion = Expansion(text)
    if formula.response is not None:
        old = parse_expression(formula.expressions[formula.response])
        left = old if left is None or is_dot(left) else _substitute(left, old)

    def recall(terms: tuple[Labels, ...], others: Labels = ()) -> list[Term]:
        labels = set(others).union(*terms)
        for label, expression in formula.expressions.items():
            if label in labels:
                expansion.expressions.setdefault(label, expression)
        return list(map(frozenset, terms))

    def dot() -> list[Term]:
        expansion.offsets.update(dict.fromkeys(formula.offsets))
        if not formula.intercept:
            expansion.set_intercept(False)
        return recall(formula.terms, formula.offsets + formula.unused)

    new = _build(expansion, whole, left, right, effects or Name("."), dot, lambda: recall(formula.absorbed))
    return new.with_terms(new.terms)


def _sides(text: str) -> tuple[Expr, Expr | None, Expr, Expr | None]:
    """The whole formula, its response, its terms and its absorbed effects."""
    match whole := parse_expression(text):
        case Unary("~", right):
            left = None
        case Operation(("~",), (first, right)):
            left = first
        case Operation(("~", *_), (_, _, extra, *_)):
            raise error_at(text, extra.start, "A formula has only one ~.")
        case _:
            raise error_at(text, whole.start, "A formula needs a ~ after its response, as in y ~ x + g.")
    match right:
        case Operation(("|",), (terms, effects)):
            return whole, left, terms, effects
        case Operation(("|", "|", *_), (_, _, extra, *_)):
            raise error_at(text, extra.start, "A formula has only one |; join absorbed effects with +.")
    return whole, left, right, None


def _build(
    expansion: Expansion,
    whole: Expr,
    left: Expr | None,
    right: Expr,
    effects: Expr | None,
    dot: Callable[[], list[Term]],
    effects_dot: Callable[[], list[Term]] | None,
) -> Formula:
    response = expansion.variable(left) if left else None
    # R keeps an offset even if it is subtracted, and drops the response from the right side.
    terms = [
        term
        for term in expansion.expand(right, dot)
        if expansion.offsets.keys().isdisjoint(term) and term != {response}
    ]
    if len(terms) > MAX_TERMS:
        raise expansion.too_many_terms(right)
    intercept, offsets = expansion.intercept, tuple(expansion.offsets)

    def no_dot() -> list[Term]:
        raise expansion.fail(effects or whole, "'.' cannot stand after |; name the effects to absorb.")

    absorbed = expansion.expand(_combinations(effects), effects_dot or no_dot) if effects else {}
    if effects and len(expansion.offsets) > len(offsets):
        raise expansion.fail(effects, "An offset cannot be absorbed; put it before the |.")
    expressions = expansion.expressions
    used = {response, *offsets}.union(*terms, *absorbed)
    return Formula(
        response=response,
        terms=_in_order(terms, expressions),
        intercept=intercept,
        offsets=offsets,
        absorbed=_in_order(absorbed, expressions),
        expressions=expressions,
        text=deparse(whole),
        unused=tuple(label for label in expressions if label not in used),
    )


def _in_order(terms: Iterable[Term], variables: Iterable[str]) -> tuple[Labels, ...]:
    """Terms by their degree, and the labels in each by their first appearance in the formula."""
    place = {label: number for number, label in enumerate(variables)}
    return tuple(tuple(sorted(term, key=place.__getitem__)) for term in sorted(dict.fromkeys(terms), key=len))


def _spell(term: Labels) -> str:
    """A term as text that parses back to it: a variable such as `x > 2` needs its parentheses again."""

    def is_bare(label: str) -> bool:
        return label.isidentifier() or not isinstance(parse_expression(label), Operation | Unary)

    return ":".join(label if is_bare(label) else f"({label})" for label in term)


def _combinations(effects: Expr) -> Expr:
    """Read fixest's `firm^year` among absorbed effects as `firm:year`."""
    if not isinstance(effects, Operation) or effects.operators[0] not in "+-^":
        return effects
    operators = tuple(operator.replace("^", ":") for operator in effects.operators)
    return Operation(operators, tuple(map(_combinations, effects.operands)), effects.start)


def _substitute(expr: Expr, old: Expr, in_operation: bool = False) -> Expr:
    """`expr` with `old` in the place of each `.`."""
    match expr:
        case Name("."):
            return Group(old) if in_operation and isinstance(old, Operation | Unary) else old
        case Group(inner):
            return replace(expr, inner=_substitute(inner, old))
        case Unary(_, operand):
            return replace(expr, operand=_substitute(operand, old, True))
        case Operation(_, operands):
            return replace(expr, operands=tuple(_substitute(operand, old, True) for operand in operands))
        case Call(_, arguments):
            return replace(expr, arguments=tuple(_substitute(argument, old) for argument in arguments))
    return expr
