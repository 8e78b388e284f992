"""Which columns an expression takes as codes rather than as amounts."""

import math
from collections.abc import Iterable

from bigreg.formula.nodes import Call, Constant, Expr, Name, Operation, smooth_option, walk
from bigreg.formula.parser import parse_expression

_OF_FIRST = {"factor", "as.factor", "ordered", "as.ordered", "relevel", "C", "lump", "i", "as.character"}
_OF_ALL = {"interaction", "paste", "paste0"}


def coded_columns(expressions: Iterable[str]) -> list[str]:
    """The columns that become levels as they stand, or are matched with a number too long for a double."""
    nodes = (node for text in expressions if not text.isidentifier() for node in walk(parse_expression(text)))
    return [part.name for node in nodes for part in _coded_parts(node) if isinstance(part, Name)]


def _coded_parts(node: Expr) -> tuple[Expr, ...]:
    match node:
        case Call(function, parts) if function in _OF_FIRST | _OF_ALL:
            return parts if function in _OF_ALL else parts[:1]
        case Call("s", parts) if smooth_option(node, "bs") == Constant("re"):
            return parts[:1]
        case Operation(("==" | "!=" | "%in%",), parts) if any(map(_is_long, walk(node))):
            return parts
    return ()


def _is_long(node: Expr) -> bool:
    value = node.value if isinstance(node, Constant) else None
    return isinstance(value, int | float) and 2**53 <= value < math.inf
