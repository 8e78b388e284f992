"""Print expressions and numbers as R does, since labels and coefficient names are made of them."""

import math
import re

from bigreg.formula.nodes import Call, Constant, Expr, Group, Name, Operation, Unary
from bigreg.formula.tokens import ESCAPES, KEYWORDS, NAME

_RESERVED = {*KEYWORDS, "if", "else", "repeat", "while", "function", "for", "next", "break", "in"}
_PLAIN_NAME = re.compile(rf"(?!_){NAME}")
_FUNCTION_NAME = re.compile(rf"{NAME}::{NAME}")
_UNSPACED = {"/", "^", ":", "%%", "%/%"}
_ESCAPED = {character: f"\\{letter}" for letter, character in ESCAPES.items()}


def deparse(expr: Expr, exact: bool = False) -> str:
    """The expression as R prints it. With `exact`, numbers keep the digits past R's fifteen."""
    match expr:
        case Name(name):
            return quote_name(name)
        case Constant(bool(value)):
            return "TRUE" if value else "FALSE"
        case Constant(str(value)):
            return _quote(value, '"')
        case Constant(int(value)):
            return str(value)
        case Constant(float(value)):
            text = format_number(value)
            return repr(value) if exact and float(text) != value else text
        case Constant(value):
            return "NA" if value is None else "NULL"
        case Group(inner):
            return f"({deparse(inner, exact)})"
        case Unary(operator, operand):
            return operator + deparse(operand, exact)
        case Operation(operators, operands):
            parts = [deparse(operands[0], exact)]
            for operator, operand in zip(operators, operands[1:], strict=True):
                parts += operator if operator in _UNSPACED else f" {operator} ", deparse(operand, exact)
            return "".join(parts)
        case Call("[" | "[[" as opening, (levels, *slopes)):
            listed = ", ".join(deparse(slope, exact) for slope in slopes)
            return deparse(levels, exact) + opening + listed + "]" * len(opening)
        case Call(function, arguments, keywords):
            parts = [
                ("" if keyword is None else f"{quote_name(keyword)} = ") + deparse(argument, exact)
                for keyword, argument in zip(keywords, arguments, strict=True)
            ]
            name = function if _FUNCTION_NAME.fullmatch(function) else quote_name(function)
            return f"{name}({', '.join(parts)})"


def quote_name(name: str) -> str:
    """A column's name as a formula spells it: between backticks unless it is a name in R."""
    return name if _PLAIN_NAME.fullmatch(name) and name not in _RESERVED else _quote(name, "`")


def format_number(value: float) -> str:
    """Up to fifteen significant digits, in scientific notation only where that is shorter."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value or 0:.14e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    decimals = max(0, len(mantissa.partition(".")[2]) - int(exponent))
    return min(f"{value or 0:.{decimals}f}", f"{mantissa}e{exponent}", key=len)


def _quote(text: str, mark: str) -> str:
    def escape(character: str) -> str:
        if character == mark:
            return "\\" + mark
        if character in _ESCAPED:
            return _ESCAPED[character]
        return f"\\u{ord(character):04x}" if character < " " or "\x7f" <= character < "\xa0" else character

    return mark + "".join(map(escape, text)) + mark
