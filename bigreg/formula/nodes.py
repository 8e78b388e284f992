"""The tree of an R expression. `start` is a node's place in the text, for messages."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias, TypeGuard

from bigreg.errors import FormulaError
from bigreg.sanitize import redacted

# Names that mean a constant, unless the data has such a column.
NAMED_CONSTANTS: dict[str, bool | float] = {
    "T": True,
    "F": False,
    "True": True,
    "False": False,
    "pi": math.pi,
    "np.pi": math.pi,
    "np.inf": math.inf,
}


@dataclass(frozen=True)
class Name:
    name: str
    start: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Constant:
    """A number, a string, TRUE or FALSE. NA is None, and NULL is the empty tuple.

    A number is an `int` only if a double would round it.
    """

    value: float | str | bool | tuple[()] | None
    start: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Group:
    """Parentheses, which R keeps in labels."""

    inner: "Expr"
    start: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Unary:
    operator: str
    operand: "Expr"
    start: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Operation:
    """Operands with operators of equal precedence between them, applied from the left.

    `a + b - c` is one node, so that a sum of thousands of terms makes no deep tree.
    """

    operators: tuple[str, ...]
    operands: tuple["Expr", ...]
    start: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Call:
    """A call of a function. `keywords` has the name of each argument, or None where it has none."""

    function: str
    arguments: tuple["Expr", ...]
    keywords: tuple[str | None, ...]
    start: int = field(default=0, compare=False)


Expr: TypeAlias = Name | Constant | Group | Unary | Operation | Call


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Group(inner) | Unary(_, inner):
            return (inner,)
        case Operation(_, parts) | Call(_, parts):
            return parts
    return ()


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node that has a value, in the order of the text."""
    pending = [expr]
    while pending:
        yield (node := pending.pop())
        parts = children(node)
        if isinstance(node, Call) and node.function == "C":  # Its second argument names a contrast.
            parts = parts[:1] + tuple(
                p for p, k in zip(parts[1:], node.keywords[1:], strict=True) if k == "levels"
            )
        elif indicator(node) and (by := multiplier(node)):  # The column of i.g is g.
            parts = tuple(by if part is _multiplying(node) else part for part in parts)
        pending.extend(reversed(parts))


def calls_smooth(expr: Expr) -> TypeGuard[Call]:
    return isinstance(expr, Call) and expr.function == "s"


def smooth_argument(expr: Expr) -> Expr:
    """The x of s(x, ...)."""
    assert calls_smooth(expr)
    return smooth_option(expr, "x") or expr.arguments[expr.keywords.index(None)]


def smooth_option(expr: Expr, name: str) -> Expr | None:
    """The argument of this name, if `expr` is a call of `s` that has it."""
    if calls_smooth(expr) and name in expr.keywords:
        return expr.arguments[expr.keywords.index(name)]
    return None


class Indicator(NamedTuple):
    """The arguments of fixest's `i(factor, var, ref, ref2 =)`."""

    factor: Expr
    var: Expr | None
    ref: Expr | None
    ref2: Expr | None


def indicator(expr: Expr) -> Indicator | None:
    if not (isinstance(expr, Call) and expr.function == "i"):
        return None
    named = dict(zip(expr.keywords, expr.arguments, strict=True))
    rest = (value for key, value in zip(expr.keywords, expr.arguments, strict=True) if key is None)
    factor, var, ref = (named.get(key) or next(rest, None) for key in ("factor_var", "var", "ref"))
    var, ref, ref2 = (None if own == Constant(()) else own for own in (var, ref, named.get("ref2")))
    return Indicator(factor, var, ref, ref2) if factor else None


def random_partner(expr: Expr) -> Expr | None:
    """The x of `s(g, x, bs = "re")`."""
    paired = calls_smooth(expr) and expr.keywords[:2] == (None, None) and "by" not in expr.keywords
    return children(expr)[1] if paired and smooth_option(expr, "bs") == Constant("re") else None


def _multiplying(expr: Expr) -> Expr | None:
    return call.var if (call := indicator(expr)) else smooth_option(expr, "by") or random_partner(expr)


def multiplier(expr: Expr) -> Expr | None:
    """The g of `s(x, by = g)`, `s(f, g, bs = "re")` and `i(f, g)`, each an interaction with it.

    With a `ref2`, or spelt `i.g`, it stands for the indicators of g.
    """
    by, call = _multiplying(expr), indicator(expr)
    if not (call and by):
        return by
    plain = replace(by, name=by.name.removeprefix("i.")) if isinstance(by, Name) else by
    if call.ref2:
        return Call("i", (plain, call.ref2), (None, "ref"), by.start)
    return by if plain == by else Call("i", (plain,), (None,), by.start)


def without_multiplier(expr: Expr) -> Expr:
    """What is evaluated of a variable, since its `multiplier` is a variable of its own."""
    if isinstance(expr, Call) and (by := _multiplying(expr)):
        return replace(expr, arguments=tuple(Constant(()) if own is by else own for own in expr.arguments))
    return expr


def column_names(expr: Expr, available: Collection[str] = ()) -> tuple[str, ...]:
    """The columns that an expression reads, each once, in order.

    `T`, `F` and `pi` are columns if they stand alone or are among the `available` columns.
    """
    if isinstance(expr, Name):
        return (expr.name,)
    names = dict.fromkeys(node.name for node in walk(expr) if isinstance(node, Name))
    return tuple(name for name in names if name not in NAMED_CONSTANTS or name in available)


def error_at(text: str, position: int, message: str) -> FormulaError:
    """An error that shows the text around `position`, with a mark under the place."""
    if (public := redacted(text)) != text:  # An excerpt of a URL could no longer be told for one.
        return FormulaError(f"{message}\n    {public}")
    first, last = max(0, position - 60), position + 40
    before = ("..." if first else "") + text[first:position]
    shown = before + text[position:last] + ("..." if last < len(text) else "")
    shown = "".join(character if character.isprintable() else " " for character in shown)
    return FormulaError(f"{message}\n    {shown}\n    {' ' * len(before)}^")
