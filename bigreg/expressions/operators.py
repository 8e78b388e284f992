"""R's operators: arithmetic, comparison, three-valued logic, `%in%` and `:`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bigreg.expressions.calls import function
from bigreg.expressions.canonical import as_doubles, is_long
from bigreg.expressions.dates import as_same_time, epoch_ns
from bigreg.expressions.factors import as_factor, as_numeric, cross
from bigreg.expressions.functions import seq
from bigreg.expressions.levels import level_label, positions
from bigreg.expressions.strings import as_text
from bigreg.expressions.vectors import Misuse, Vector, all_fixed, items, logical, numbers, truths, unrounded


def _divides_exactly(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether floor(a / b) is exact, as it is for whole numbers. numpy's own way is far slower."""
    return not any((np.floor(x) < x).any() or (np.abs(x) > 2**52).any() for x in (b, a))


_ARITHMETIC: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": lambda a, b: a - np.floor(a / b) * b if _divides_exactly(a, b) else a % b,
    "%/%": lambda a, b: np.floor(a / b) if _divides_exactly(a, b) else a // b,
}
_ON_INTEGERS = {"+": np.add, "-": np.subtract, "%%": np.remainder, "%/%": np.floor_divide}
_COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def unary(operator: str, x: Vector) -> Vector:
    if operator == "!":
        codes = truths(x)
        return logical(codes == 0, codes < 0, x.fixed)
    if operator == "~":
        raise Misuse("~ cannot stand inside an expression; the negation of a condition is written !.")
    values = numbers(x, matrix=True)
    exact = -x.exact.astype(object) if operator == "-" and x.exact is not None else x.exact
    return Vector(-values if operator == "-" else values, fixed=x.fixed, suffixes=x.suffixes, exact=exact)


def binary(operator: str, left: Vector, right: Vector) -> Vector:
    if operator in _ARITHMETIC:
        return _arithmetic(operator, left, right)
    if operator in _COMPARISONS:
        return _compare(operator, *as_same_time(left, right))
    if operator in ("&", "&&", "|", "||"):
        fixed, a, b = all_fixed(left, right), truths(left), truths(right)
        decisive = int(operator[0] == "|")  # TRUE | NA is TRUE, and FALSE & NA is FALSE.
        decided = (a == decisive) | (b == decisive)
        return logical(decided if decisive else ~decided, ((a < 0) | (b < 0)) & ~decided, fixed)
    if operator == "%in%":
        return _among(*as_same_time(left, right))
    if operator == ":":
        if left.textual and right.textual:
            return cross([left, right], ":", first_varies_fastest=False)
        ends = [numbers(end) for end in (left, right)]
        if not (left.fixed and right.fixed and all(len(end) == 1 and np.isfinite(end[0]) for end in ends)):
            raise Misuse("Inside a function, : needs two constants, as in 1:5, or two factors.")
        return seq(ends[0].item(), ends[1].item())
    if operator == "=":
        raise Misuse("A comparison is written ==.")
    raise Misuse(f"The operator {operator} cannot be used in an expression.")


def _arithmetic(operator: str, left: Vector, right: Vector) -> Vector:
    fixed = all_fixed(left, right)
    if operator == "-":
        left, right = as_same_time(left, right)
    # Transposed, a vector pairs with each column of a matrix.
    a, b = numbers(left, matrix=True).T, numbers(right, matrix=True).T
    if a.ndim == b.ndim == 2 and len(a) != len(b):
        raise Misuse(f"{left.text} and {right.text} have different numbers of columns.")
    # numpy takes its short cuts for squares and roots only if the power is a scalar.
    values = a ** b.item() if operator == "^" and right.fixed and len(b) == 1 else _ARITHMETIC[operator](a, b)
    result = Vector(values.T, fixed=fixed, suffixes=max(left.suffixes, right.suffixes, key=len))
    moments = [x for x in (left, right) if x.kind in ("date", "time")]
    if len(moments) == 1 and (operator == "+" or (operator == "-" and moments[0] is left)):
        return replace(result, kind=moments[0].kind, zone=moments[0].zone)
    long = left.exact is not None or right.exact is not None or (fixed and is_long(values))
    if long and operator in _ON_INTEGERS and values.ndim == 1 and not moments:
        return _unrounded_result(_ON_INTEGERS[operator], left, right, result)
    return result


def _unrounded_result(compute: np.ufunc, left: Vector, right: Vector, result: Vector) -> Vector:
    """Arithmetic in which the last digits of long integers count, as in `id %% 10`."""
    finite, a, b = np.isfinite(result.data), _int64(left), _int64(right)
    if a is not None and b is not None and np.abs(result.data[finite]).max(initial=0) < 2**62:
        exact = compute(a, b)
    else:
        rows, exact = np.flatnonzero(finite), result.data.astype(object)
        exact[rows] = compute(unrounded(left, rows), unrounded(right, rows))
    data = np.where(finite, exact.astype(np.float64), result.data)
    return replace(result, data=data, exact=exact if is_long(data) and not np.isinf(data).any() else None)


def _int64(x: Vector) -> np.ndarray | None:
    """The numbers as int64 if it holds them, which is far quicker than Python's integers."""
    values = np.nan_to_num(numbers(x))
    if (np.abs(values) >= 2**63).any() or (np.floor(values) < values).any():
        return None
    if x.exact is None:
        return values.astype(np.int64)
    return np.where(x.missing(), 0, x.exact).astype(np.int64)


def _comparable(left: Vector, right: Vector) -> tuple[Vector, Vector]:
    """Two timestamps as their nanoseconds. Beside anything else, a timestamp is its seconds."""
    if left.kind == right.kind == "time" and any(
        x.clock and (x.clock[1] % 1000).any() for x in (left, right)
    ):
        return epoch_ns(left), epoch_ns(right)
    return replace(left, clock=None), replace(right, clock=None)


def _as_key(x: Vector, other: Vector) -> np.ndarray:
    """The numbers for a test of equality, in which 0.1 in float32 equals 0.1 in float64."""
    if x.data.dtype == np.float32 and x.data.ndim == 1 and (np.abs(numbers(other)) % 1 > 0).any():
        return as_doubles(x.data)
    return numbers(x)


def _compare_numbers(operator: str, left: Vector, right: Vector) -> np.ndarray:
    compare, (left, right) = _COMPARISONS[operator], _comparable(left, right)
    a, b = numbers(left), numbers(right)
    result = compare(a, b)
    if left.exact is not None or right.exact is not None:
        ties = np.flatnonzero(a == b)  # Rounding keeps the order of the others.
        result[ties] = compare(unrounded(left, ties), unrounded(right, ties))
    elif operator in ("==", "!=") and np.float32 in (left.data.dtype, right.data.dtype):
        result = compare((a == b) | (_as_key(left, right) == _as_key(right, left)), True)
    return result


def _compare(operator: str, left: Vector, right: Vector) -> Vector:
    fixed, compare = all_fixed(left, right), _COMPARISONS[operator]
    if not (left.textual or right.textual):
        return logical(_compare_numbers(operator, left, right), left.missing() | right.missing(), fixed)
    missing = left.missing() | right.missing()
    if operator in ("==", "!="):
        left, right = as_factor(left), as_factor(right)
        return logical(
            compare(left.lookup(positions(left.levels, right.levels), -1), right.data), missing, fixed
        )
    if right.kind == "factor" and left.kind != "factor":
        b, a = _ranks(right, left)
    else:
        a, b = _ranks(left, right)
    return logical(compare(a, b), missing, fixed)


def _ranks(x: Vector, other: Vector) -> tuple[np.ndarray, np.ndarray]:
    """The places of both sides' values in the order of `x`."""
    if x.kind == "factor" and (x.order.parts or not (x.ordered or x.order.complete)):
        raise Misuse(f"The levels of {x.text} have no order; use ordered(), or == and %in%.")
    if x.kind != "factor" and x.kind != other.kind:
        raise Misuse(f"Text and numbers have no common order, so {x.text} and {other.text} need == or %in%.")
    other = as_factor(other)
    if x.order.complete:
        ranked = list(x.order.leading)
        if other.fixed and -1 in (places := positions(other.levels, ranked)):
            raise Misuse(f"{level_label(other.levels[places.index(-1)])!r} is not a level of {x.text}.")
    else:
        # A level need not occur in this batch, so it takes the type of those that do.
        other = as_text(other)
        if x.levels and not isinstance(x.levels[0], str):
            other = as_factor(as_numeric({}, other))
        ranked = x.order.sort({*x.levels, *other.levels})
    return x.lookup(positions(x.levels, ranked), -1), other.lookup(positions(other.levels, ranked), -1)


def _among(x: Vector, table: Vector) -> Vector:
    if not table.fixed:
        raise Misuse("The right side of %in% must be constants, as in g %in% c('a', 'b').")
    if x.textual or table.textual:
        x, wanted = as_factor(x), items(table if table.kind == "number" else as_text(table))
        found = np.array(positions(x.levels, [item for item in wanted if item is not None])) >= 0
        return logical(x.lookup(found, None in wanted), fixed=x.fixed)
    x, table = _comparable(x, table)
    values, listed = numbers(x), numbers(table)
    found = np.isin(values, listed)
    if x.exact is not None or table.exact is not None:
        rows, exact = np.flatnonzero(found), set(unrounded(table, np.flatnonzero(~table.missing())))
        found[rows] = [value in exact for value in unrounded(x, rows)]
    elif x.data.dtype == np.float32:
        found |= np.isin(_as_key(x, table), listed)
    return logical(found | (np.isnan(values) & np.isnan(listed).any()), fixed=x.fixed)


@function("between")
def between(x: Vector, left: Vector, right: Vector) -> Vector:
    return binary("&", binary(">=", x, left), binary("<=", x, right))
