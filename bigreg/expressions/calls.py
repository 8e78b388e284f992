"""The list of functions that a formula may call, and R's way to match arguments to them.

A function's annotations say what each argument must be: a `Vector` is any value, `Numbers` and
`Items` are constants, `int`, `float`, `bool` and `str` are one constant, and an `Expr` is left
unevaluated. A first parameter `basis` receives what has been learned, and a last parameter `keywords`
the names of the arguments, whatever they are. R's `include.lowest` is spelt `include_lowest`.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache
from types import NoneType
from typing import Any, TypeAlias, TypeVar, get_args

from bigreg.errors import suggestion
from bigreg.expressions.basis import Basis
from bigreg.expressions.vectors import Misuse, Vector, items, numbers
from bigreg.formula import Call, Constant, Expr

MAX_COLUMNS = 6_000

Numbers: TypeAlias = tuple[float, ...]
Items: TypeAlias = list[Any]
Function = TypeVar("Function", bound=Callable[..., Vector])

FUNCTIONS: dict[str, Callable[..., Vector]] = {}
_NEED_ORDER = ("lag", "lead", "shift", "diff", "cumsum", "cumprod", "rank", "seq_along", "row_number")
_PANEL_SHIFTS = ("l", "f", "d")  # fixest's lag, lead and difference.
_PREFIXES = (
    "base::",
    "stats::",
    "splines::",
    "lubridate::",
    "data.table::",
    "dplyr::",
    "np.",
    "numpy.",
    "math.",
)


def function(*names: str) -> Callable[[Function], Function]:
    """Allow formulas to call a function by each of `names`."""

    def allow(implementation: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, implementation))
        return implementation

    return allow


def find_function(name: str) -> Callable[..., Vector]:
    bare = next((name.removeprefix(prefix) for prefix in _PREFIXES if name.startswith(prefix)), name)
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    if bare in _NEED_ORDER + _PANEL_SHIFTS:
        raise Misuse(f"{name}() depends on the order of the rows; compute it as a column of the data.")
    if bare in ("te", "ti", "t2"):
        raise Misuse(f"There are no smooths of several variables, such as {name}(); try s(x, by = z).")
    if bare in ("sw", "sw0", "csw", "csw0"):
        raise Misuse(f"There is no {name}(); fit each model, and put them side by side with compare.")
    if bare == "sunab":
        raise Misuse("There is no sunab(); for each cohort, use i(time_since, factor(cohort), ref = -1).")
    if bare not in FUNCTIONS:
        near = suggestion(bare, FUNCTIONS)
        ending = near if near.endswith("?") else "; compute it as a column of the data."
        raise Misuse(f"{name!r} is not a function that formulas can use{ending}")
    return FUNCTIONS[bare]


def apply(call: Call, evaluate: Callable[[Expr], Vector], basis: Basis) -> Vector:
    positional, named = arguments(call, evaluate, basis)
    return find_function(call.function)(*positional, **named)


def arguments(
    call: Call, evaluate: Callable[[Expr], Vector], basis: Basis
) -> tuple[list[Any], dict[str, Any]]:
    """A call's arguments, matched by name, then by the start of a name, then by position."""
    parameters = dict(_parameters(find_function(call.function)))
    rest = next((p for p in parameters.values() if p.kind is p.VAR_POSITIONAL), None)
    positional: list[Any] = [basis] if parameters.pop("basis", None) else []
    named: dict[str, Any] = {"keywords": call.keywords} if parameters.pop("keywords", None) else {}
    names = [name for name, parameter in parameters.items() if parameter is not rest]
    matched: dict[str, Expr] = {}
    unnamed = []
    for keyword, argument in zip(call.keywords, call.arguments, strict=True):
        if keyword is None or named:
            unnamed.append(argument)
        elif (name := _match_name(call, keyword, names)) in matched:
            raise Misuse(f"{call.function}() is given {keyword} twice.")
        else:
            matched[name] = argument

    def convert(parameter: inspect.Parameter, argument: Expr | None) -> Any:
        if argument is None or (argument == Constant(()) and parameter.default is None):
            if parameter.default is parameter.empty:
                raise Misuse(f"{call.function}() needs the argument {_r_name(parameter.name)}.")
            return parameter.default
        if parameter.annotation == Expr | None:
            return argument
        return _convert(call, parameter, evaluate(argument))

    for name, parameter in parameters.items():
        if parameter is rest:
            positional += [convert(parameter, argument) for argument in unnamed]
            unnamed = []
        elif parameter.kind is parameter.KEYWORD_ONLY:
            named[name] = convert(parameter, matched.get(name))
        else:
            positional.append(convert(parameter, matched.get(name) or (unnamed.pop(0) if unnamed else None)))
    if unnamed:
        raise Misuse(f"{call.function}() is given too many arguments.")
    return positional, named


def check_width(count: float) -> None:
    if count > MAX_COLUMNS:
        raise Misuse(f"This would make more than {MAX_COLUMNS:,} columns or values, which is the limit.")


@cache
def _parameters(implementation: Callable[..., Vector]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(implementation).parameters)


def _r_name(name: str) -> str:
    return name.rstrip("_").replace("_", ".")


def _match_name(call: Call, keyword: str, names: list[str]) -> str:
    spelt = {_r_name(name): name for name in names}
    wanted = _r_name(keyword).lower()
    candidates = [wanted] if wanted in spelt else [name for name in spelt if name.startswith(wanted)]
    if len(candidates) != 1:
        raise Misuse(f"{call.function}() has no argument {keyword!r}{suggestion(keyword, spelt)}")
    return spelt[candidates[0]]


def _convert(call: Call, parameter: inspect.Parameter, value: Vector) -> Any:
    wanted = parameter.annotation
    if NoneType in get_args(wanted):
        wanted = get_args(wanted)[0]
    if wanted is Vector:
        return value
    subject = f"The argument {_r_name(parameter.name)} of {call.function}()"
    if not value.fixed:
        raise Misuse(f"{subject} must be a constant, but {value.text} varies from row to row.")
    if wanted == Items:
        return items(value)
    if wanted is str:
        if not value.textual or len(value.data) != 1 or value.missing().any():
            raise Misuse(f"{subject} must be one piece of text in quotes.")
        return str(items(value)[0])
    values = tuple(numbers(value).tolist())
    if any(map(math.isnan, values)):
        raise Misuse(f"{subject} cannot be NA.")
    if wanted == Numbers:
        return values
    if len(values) != 1 or math.isinf(values[0]) or (wanted is int and not values[0].is_integer()):
        words = {int: "one whole number", float: "one finite number", bool: "TRUE or FALSE"}[wanted]
        raise Misuse(f"{subject} must be {words}.")
    return wanted(values[0])
