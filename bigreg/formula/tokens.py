"""Cut the text of an R expression into tokens."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bigreg.formula.nodes import error_at

KEYWORDS: dict[str, Any] = {
    "TRUE": True,
    "FALSE": False,
    "NULL": (),
    "Inf": math.inf,
    **dict.fromkeys(["NA", "NaN", "NA_real_", "NA_integer_", "NA_character_"]),
}
ESCAPES = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\", strict=True))
NAME = r"(?:[^\W\d]|\.(?![0-9]))[\w.]*"

_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:0[xX][0-9a-fA-F]{{1,200}}|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?)
    |(?P<name>{NAME}(?:::{NAME})?)
    |(?P<quoted>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`)
    |(?P<symbol>%[^%\s]*%|\*\*|[<>=!]=|&&|\|\||[-+*/^:~<>=!&|(),\[\]])""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(
    r"\\(?:x([0-9a-f]{1,2})|u\{([0-9a-f]{1,8})\}|(?-i:u)([0-9a-f]{1,4})|u([0-9a-f]{1,8})|(.))",
    re.DOTALL | re.IGNORECASE,
)
_ADVICE = {"$": "name the column alone, without its table", "%": "the remainder is written %%"}


class Token(NamedTuple):
    kind: str  # "name", "constant", "end", or the symbol itself.
    value: Any
    start: int


def tokenize(text: str) -> Iterator[Token]:
    position = 0
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            character = text[position]
            if character in "\"'`":
                raise error_at(text, position, f"This {character} is never closed.")
            advice = _ADVICE.get(character, "put a column name that holds it between backticks")
            raise error_at(text, position, f"{character!r} has no meaning in a formula; {advice}.")
        word = match.group()
        match match.lastgroup:
            case "number":
                yield Token("constant", _number(word.removesuffix("L")), position)
            case "name" if word in KEYWORDS:
                yield Token("constant", KEYWORDS[word], position)
            case "name":
                yield Token("name", word, position)
            case "quoted":
                yield Token("name" if word[0] == "`" else "constant", _unquote(text, match), position)
            case "symbol":
                yield Token("^" if word == "**" else word, None, position)
        position = match.end()
    yield Token("end", None, position)


def _number(digits: str) -> float:
    """A double, or an `int` for an integer that a double would round."""
    if "x" in digits.lower():
        whole = int(digits, 16)
    elif integer := re.fullmatch(r"([0-9]{1,200})(?:\.0*)?", digits):
        whole = int(integer[1])
    else:
        return float(digits)
    return float(whole) if float(whole) == whole else whole


def _unquote(text: str, quoted: re.Match[str]) -> str:
    def replace(escape: re.Match[str]) -> str:
        body = escape[escape.lastindex or 0]
        if escape[5] is None:
            if (code := int(body, 16)) < 0x110000 and not 0xD800 <= code < 0xE000:
                return chr(code)
        elif body in ESCAPES or body in "\"'` ":
            return ESCAPES.get(body, body)
        place = quoted.start() + 1 + escape.start()
        raise error_at(text, place, "This is not an escape that R knows; write a backslash as \\\\.")

    return _ESCAPE.sub(replace, quoted.group()[1:-1])
