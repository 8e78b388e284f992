"""Model formulas: their terms, labels and variables, as R's `terms` and `update` give them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from bigreg.errors import FormulaError, suggestion
from bigreg.formula.expansion import MAX_TERMS, SLOPE, Expansion, Term, is_dot
from bigreg.formula.nodes import (
    Call,
    Expr,
    Group,
    Indicator,
    Name,
    Operation,
    Unary,
    error_at,
    indicator,
    multiplier,
    walk,
)
from bigreg.formula.parser import parse_expression
from bigreg.formula.printing import deparse

Labels = tuple[str, ...]
_WORDS = {"effects": "effects to absorb", "endogenous": "endogenous terms", "instruments": "instruments"}


@dataclass(frozen=True)
class Formula:
    """A term is the labels of its variables, so `":".join(term)` is R's term label."""

    response: str | None
    terms: tuple[Labels, ...]
    intercept: bool
    offsets: Labels
    absorbed: tuple[Labels, ...]  # The effects after `|`. Slopes come last, as ("firm", "[[year]]").
    expressions: dict[str, str]  # Each variable's label and lossless text, in R's order of variables.
    text: str
    unused: Labels = ()  # Variables in no term, as z in `y ~ . - z`. R still drops the rows that miss them.
    endogenous: tuple[Labels, ...] = ()  # Those of `terms` that are instrumented.
    instruments: tuple[Labels, ...] = ()  # The terms after the second ~.

    @property
    def effects(self) -> list[tuple[Labels, str | None]]:
        """For each absorbed term: the variables that name its levels, and that of its slope if it is one."""
        return [(term[:-1], term[-1]) if _is_slope(term[-1]) else (term, None) for term in self.absorbed]

    def with_terms(self, terms: Iterable[Sequence[str]], intercept: bool | None = None) -> "Formula":
        """The formula that spells out `terms` in this order, with the same response, offsets and effects.

        It keeps the instruments if it has an endogenous term.
        """
        terms, instrumented = [tuple(term) for term in terms], set(map(frozenset, self.endogenous))
        intercept = self.intercept if intercept is None else intercept
        endogenous = [term for term in terms if frozenset(term) in instrumented]
        exogenous = [term for term in terms if frozenset(term) not in instrumented]
        instruments = self.instruments if endogenous else ()
        used = [
            label
            for term in (*exogenous, self.offsets, *self.absorbed, *endogenous, *instruments)
            for label in term
        ]
        for label in used:
            if label not in self.expressions:
                raise FormulaError(f"{label} is not in the formula{suggestion(label, self.expressions)}")
        expressions = {label: self.expressions[label] for label in filter(None, [self.response, *used])}
        right = " + ".join([*map(_spell, exogenous), *self.offsets]) or "1"
        text = (f"{self.response} ~ " if self.response else "~") + right + ("" if intercept else " - 1")
        for mark, part in ((" | ", self.absorbed), (" | ", endogenous), (" ~ ", instruments)):
            text += mark + " + ".join(map(_spell, part)) if part else ""
        ordered = [
            _in_order(map(frozenset, part), expressions)
            for part in ([*exogenous, *endogenous], endogenous, instruments)
        ]
        return Formula(
            self.response,
            ordered[0],
            intercept,
            self.offsets,
            self.absorbed,
            expressions,
            text,
            (),
            *ordered[1:],
        )


class _Sides(NamedTuple):
    """The parts of `response ~ terms | effects | endogenous ~ instruments`."""

    whole: Expr
    response: Expr | None
    terms: Expr
    effects: Expr | None = None
    endogenous: Expr | None = None
    instruments: Expr | None = None


def parse_formula(text: str, dot_columns: Sequence[str] = ()) -> Formula:
    """Expand a formula. `.` stands for `dot_columns`, less those that the other parts name."""
    sides = _sides(text)
    expansion = Expansion(text, bool(sides.effects or sides.instruments))
    others = filter(None, (sides.response, sides.effects, sides.endogenous, sides.instruments))
    taken = {node.name for side in others for node in walk(side) if isinstance(node, Name)}

    @cache
    def dot() -> list[Term]:
        return [frozenset([expansion.variable(Name(name))]) for name in dot_columns if name not in taken]

    return _build(expansion, sides, {"terms": dot})


def update_formula(formula: Formula, text: str) -> Formula:
    """R's update.formula: in each part of `text`, `.` or nothing stands for that part of `formula`."""
    sides = _sides(text)
    expansion = Expansion(
        text, any((sides.effects, sides.instruments, formula.absorbed, formula.instruments))
    )
    if formula.response is not None:
        old, left = parse_expression(formula.expressions[formula.response]), sides.response
        sides = sides._replace(response=old if left is None or is_dot(left) else _substitute(left, old))

    def recall(terms: Sequence[Labels], others: Labels = ()) -> list[Term]:
        labels = set(others).union(*terms)
        for label, expression in formula.expressions.items():
            if label in labels:
                expansion.expressions.setdefault(label, expression)
        return list(map(frozenset, terms))

    def dot() -> list[Term]:
        expansion.offsets.update(dict.fromkeys(formula.offsets))
        if not formula.intercept:
            expansion.set_intercept(False)
        terms = [term for term in formula.terms if not (sides.endogenous and term in formula.endogenous)]
        return recall(terms, formula.offsets + formula.unused)

    dots = {"terms": dot, "effects": lambda: recall(formula.absorbed)}
    dots |= {
        "endogenous": lambda: recall(formula.endogenous),
        "instruments": lambda: recall(formula.instruments),
    }
    parts = sides._replace(effects=sides.effects or Name("."))
    if formula.instruments and not sides.instruments:
        parts = parts._replace(endogenous=Name("."), instruments=Name("."))
    new = _build(expansion, parts, dots)
    # An endogenous term that was subtracted from the dot goes.
    dotted = not sides.instruments and any(map(is_dot, walk(sides.terms)))
    left_in = (
        expansion.expand(sides.terms, dot) if dotted and new.endogenous else map(frozenset, new.endogenous)
    )
    gone = set(map(frozenset, new.endogenous)).difference(left_in)
    return new.with_terms(term for term in new.terms if frozenset(term) not in gone)


def _sides(text: str) -> _Sides:
    match whole := parse_expression(text, slopes=True):
        case Unary("~", right):
            left, instruments = None, None
        case Operation(("~",), (first, right)):
            left, instruments = first, None
        case Operation(("~", "~"), (first, Operation(("|", *_)) as right, last)):
            left, instruments = first, last
        case Operation(("~", *_), (_, _, extra, *_)):
            raise error_at(
                text, extra.start, "A formula has only one ~, unless it has instruments: y ~ x | d ~ z."
            )
        case _:
            raise error_at(text, whole.start, "A formula needs a ~ after its response, as in y ~ x + g.")
    barred = isinstance(right, Operation) and set(right.operators) == {"|"}
    terms, *parts = right.operands if isinstance(right, Operation) and barred else [right]
    endogenous = parts.pop() if instruments and parts else None
    if len(parts) > 1:
        raise error_at(text, parts[1].start, "A formula has only one |; join absorbed effects with +.")
    if isinstance(instruments, Operation) and "|" in instruments.operators:
        raise error_at(text, instruments.start, "Effects come before the instruments: y ~ x | firm | d ~ z.")
    return _Sides(whole, left, terms, parts[0] if parts else None, endogenous, instruments)


def _build(expansion: Expansion, sides: _Sides, dots: Mapping[str, Callable[[], list[Term]]]) -> Formula:
    """The formula of some parsed parts. `dots` gives the terms that `.` stands for, where it may stand."""
    response = expansion.variable(sides.response) if sides.response else None
    # R keeps an offset even if it is subtracted, and drops the response from the right side.
    terms = [
        term
        for term in expansion.expand(sides.terms, dots["terms"])
        if expansion.offsets.keys().isdisjoint(term) and term != {response}
    ]
    intercept, offsets = expansion.intercept, tuple(expansion.offsets)

    def part(name: str, expr: Expr | None) -> list[Term]:
        def no_dot() -> list[Term]:
            raise expansion.fail(expr or sides.whole, f"'.' cannot stand after |; name the {_WORDS[name]}.")

        found = list(expansion.expand(expr, dots.get(name, no_dot))) if expr else []
        if expr and len(expansion.offsets) > len(offsets):
            raise expansion.fail(expr, "An offset cannot be absorbed or instrumented; put it before the |.")
        return found

    absorbed = part("effects", sides.effects and _combinations(sides.effects))
    slopes = [sum(map(_is_slope, term)) for term in absorbed]
    if sides.effects and slopes and (max(slopes) > 1 or min(slopes)):
        raise expansion.fail(
            sides.effects, "Slopes need an effect with intercepts, and cannot be crossed; write firm[year]."
        )
    endogenous = part("endogenous", sides.endogenous)
    terms = [*(term for term in terms if term not in endogenous), *endogenous]
    if len(terms) > MAX_TERMS:
        raise expansion.too_many_terms(sides.terms)
    instruments = part("instruments", sides.instruments)
    if sides.instruments:
        instruments = _excluded(expansion, sides.instruments, response, terms, endogenous, instruments)
    expressions = expansion.expressions
    used = {response, *offsets}.union(*terms, *absorbed, *instruments)
    return Formula(
        response=response,
        terms=_in_order(terms, expressions),
        intercept=intercept,
        offsets=offsets,
        absorbed=_in_order(absorbed, expressions),
        expressions=expressions,
        text=deparse(sides.whole),
        unused=tuple(label for label in expressions if label not in used),
        endogenous=_in_order(endogenous, expressions),
        instruments=_in_order(instruments, expressions),
    )


def _excluded(
    expansion: Expansion,
    place: Expr,
    response: str | None,
    terms: list[Term],
    endogenous: list[Term],
    instruments: list[Term],
) -> list[Term]:
    """The instruments that are not regressors. An endogenous variable may stand in no other kind of term."""
    instrumented = [frozenset([response or ""]), *endogenous]
    for term in (*(term for term in terms if term not in endogenous), *instruments):
        if inside := next((other for other in instrumented if other <= term), None):
            raise expansion.fail(
                place,
                f"{':'.join(sorted(inside))} is endogenous, so {':'.join(sorted(term))} is too; name it only "
                "between the last | and the second ~, and give it an instrument.",
            )
    excluded = [term for term in instruments if term not in terms]
    if not (endogenous and excluded):
        raise expansion.fail(
            place, "There are too few instruments: each endogenous term needs one that is no regressor."
        )
    return excluded


def _in_order(terms: Iterable[Term], variables: Iterable[str]) -> tuple[Labels, ...]:
    """Terms by their degree, and the labels in each by their first appearance in the formula."""
    place = {label: (_is_slope(label), number) for number, label in enumerate(variables)}
    ordered = (tuple(sorted(term, key=place.__getitem__)) for term in dict.fromkeys(terms))
    return tuple(sorted(ordered, key=lambda term: (any(map(_is_slope, term)), len(own_variables(term)))))


def own_variables(term: Labels) -> Labels:
    """The variables of a term, without the g that i(f, g) brings in."""
    implied = {by_variable(label) for label in term if label.startswith("i(")}
    return tuple(label for label in term if label not in implied)


def _is_slope(label: str) -> bool:
    return label.startswith("[[")


def _spell(term: Labels) -> str:
    """A term as text that parses back to it: a variable such as `x > 2` needs its parentheses again."""

    def is_bare(label: str) -> bool:
        return label.isidentifier() or not isinstance(parse_expression(label), Operation | Unary)

    if _is_slope(term[-1]):
        return _spell(term[:-1]) + term[-1]
    implied = set(map(by_variable, term))
    return ":".join(label if is_bare(label) else f"({label})" for label in term if label not in implied)


def is_smooth(label: str) -> bool:
    return label.startswith("s(") and isinstance(parse_expression(label), Call)


def indicator_of(label: str) -> Indicator | None:
    return indicator(parse_expression(label)) if label.startswith("i(") else None


def by_variable(label: str) -> str | None:
    """The label of g, for the variables s(x, by = g) and i(f, g)."""
    by = multiplier(parse_expression(label)) if label.startswith(("s(", "i(")) else None
    return deparse(by) if by else None


def _combinations(effects: Expr) -> Expr:
    """Read fixest's `firm^year` among absorbed effects as `firm:year`, and expand its `firm[year]`."""
    if isinstance(effects, Call) and effects.function in ("[", "[["):
        levels, *variables = effects.arguments
        terms = [
            Operation((":",), (levels, Call(SLOPE, (each,), (None,))), effects.start) for each in variables
        ]
        first = levels if effects.function == "[" else terms[0]
        return Group(Operation(("+",) * len(terms), (first, *terms), effects.start))
    if not isinstance(effects, Operation) or effects.operators[0] not in "+-^:":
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
