"""The algebra of model terms: `+ - * : ^ / %in%` over sets of variables, in R's order."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from bigreg.errors import FormulaError
from bigreg.formula.nodes import (
    Call,
    Constant,
    Expr,
    Group,
    Name,
    Operation,
    Unary,
    children,
    error_at,
    multiplier,
    walk,
)
from bigreg.formula.parser import NO_INDEXING
from bigreg.formula.printing import deparse

MAX_TERMS = 6_000
SLOPE = "<slope>"  # The function that marks the variable of an absorbed slope.
# On the way there may be more terms than at the end, as `-` takes some away.
_MAX_INTERMEDIATE_TERMS = 50_000
_MAX_STEPS = 5_000_000
_OPERATORS = frozenset(["+", "-", "*", "/", ":", "^", "%in%"])

Term: TypeAlias = frozenset[str]
Terms: TypeAlias = dict[Term, None]  # An ordered set.


def is_dot(expr: Expr) -> bool:
    return isinstance(expr, Name) and expr.name == "."


class Expansion:
    """Expands the parts of one formula, noting its variables in the order that they appear."""

    def __init__(self, text: str, barred: bool) -> None:
        self.text = text
        self._barred = barred  # Whether it has a |, and so is fixest's, in which x^2 is a square.
        self.expressions: dict[str, str] = {}
        self.offsets: dict[str, None] = {}
        self.intercept = True
        self._adding = True  # False under a minus, where 1 and 0 swap their meanings.
        self._steps = 0

    def fail(self, expr: Expr, message: str) -> FormulaError:
        return error_at(self.text, expr.start, message)

    def variable(self, expr: Expr) -> str:
        """Note a variable, and give its label. That of an absorbed slope is in brackets: [[year]]."""
        if sloped := isinstance(expr, Call) and expr.function == SLOPE:
            (expr,) = children(expr)
        for node in walk(expr):
            if isinstance(node, Call) and node.function in ("[", "[["):
                raise self.fail(node, NO_INDEXING)
            if is_dot(node):
                raise self.fail(node, "'.' can stand only as a term of the right side; name the column.")
            if "~" in (node.operators if isinstance(node, Operation) else [getattr(node, "operator", "")]):
                raise self.fail(node, "A formula has only one ~.")
        label, exact = f"[[{deparse(expr)}]]" if sloped else deparse(expr), deparse(expr, exact=True)
        if self.expressions.setdefault(label, exact) != exact:
            raise self.fail(expr, f"Two different variables would both be named {label}; rewrite one.")
        if isinstance(expr, Call) and expr.function in ("offset", "stats::offset"):
            self.offsets[label] = None
        return label

    def set_intercept(self, present: bool) -> None:
        self.intercept = present == self._adding

    def expand(self, expr: Expr, dot: Callable[[], Iterable[Term]]) -> Terms:
        """The terms of `expr` in order of appearance, with `dot()` for each `.`."""
        match expr:
            case Name("."):
                terms = dict.fromkeys(dot())
                self._spend(expr, len(terms) * 10)
                return terms
            case Constant(()):
                return {}
            case Constant(0 | 1 as value):
                self.set_intercept(bool(value))
                return {}
            case Constant(str()):
                raise self.fail(expr, "Text cannot be a term; put a column's name between backticks.")
            case Constant():
                raise self.fail(expr, "Only 0 and 1 can be terms; put arithmetic inside I(), as in I(2 * x).")
            case Group(Operation(("|" | "||",), (Constant(), _))):
                raise self.fail(
                    expr, "Random effects are not supported; y ~ x | g absorbs fixed effects of g."
                )
            case Group(inner) | Unary("+", inner):
                return self.expand(inner, dot)
            case Unary("-", inner):
                self._subtracted(inner, dot)
                return {}
            case Operation(("^",), (base, power)):
                if self._barred and isinstance(base, Name | Call) and not is_dot(base):
                    return self.expand(Call("I", (expr,), (None,), expr.start), dot)
                return self._power(expr, self.expand(base, dot), power)
            case Operation(("/" | "*", *_), (Constant() as constant, *_)):
                raise self.fail(constant, "Arithmetic belongs inside I(), as in I(1/x) or I(2 * x).")
            case Operation(operators, operands) if _OPERATORS.issuperset(operators):
                terms = self.expand(operands[0], dot)
                for operator, operand in zip(operators, operands[1:], strict=True):
                    right = self._subtracted(operand, dot) if operator == "-" else self.expand(operand, dot)
                    terms = self._combine(expr, operator, terms, right)
                return terms
        by = multiplier(expr)
        return {frozenset(map(self.variable, [expr, by] if by else [expr])): None}

    def _subtracted(self, expr: Expr, dot: Callable[[], Iterable[Term]]) -> Terms:
        self._adding = not self._adding
        terms = self.expand(expr, dot)
        self._adding = not self._adding
        return terms

    def _combine(self, place: Expr, operator: str, left: Terms, right: Terms) -> Terms:
        if operator == "-":
            for term in right:
                left.pop(term, None)
            return left
        if operator == ":":
            return self._products(place, left, right)
        if operator == "%in%":
            return self._products(place, left, [frozenset().union(*right)])
        if operator in "*/" and not left:  # In R, no terms crossed with some are none.
            return left
        if operator == "*":
            right = right | self._products(place, left, right)
        elif operator == "/":
            self._spend(place, sum(map(len, left)))
            right = self._products(place, [frozenset().union(*left)], right)
        left.update(right)
        self._check_count(place, left)
        return left

    def _power(self, place: Expr, base: Terms, power: Expr) -> Terms:
        if not (isinstance(power, Constant) and isinstance(power.value, float) and 1 <= power.value < 1e9):
            raise self.fail(power, "The power of terms must be a number from 1; arithmetic belongs in I().")
        terms = base
        for _ in range(min(int(power.value), len(base) + 1) - 1):
            terms = self._products(place, base, terms)
        return terms

    def _products(self, place: Expr, left: Terms | list[Term], right: Terms | list[Term]) -> Terms:
        products: Terms = {}
        size = sum(map(len, right))
        for term in left:
            self._spend(place, size + len(term) * len(right))
            products.update(dict.fromkeys(term | other for other in right))
            self._check_count(place, products)
        return products

    def _spend(self, place: Expr, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise self.too_many_terms(place)

    def _check_count(self, place: Expr, terms: Terms) -> None:
        if len(terms) > _MAX_INTERMEDIATE_TERMS:
            raise self.too_many_terms(place)

    def too_many_terms(self, place: Expr) -> FormulaError:
        return self.fail(place, f"This expands past the limit of {MAX_TERMS:,} terms; use fewer terms.")
