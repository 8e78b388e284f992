"""Functions that work row by row on numbers and conditions, and those that build constants."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from bigreg.expressions.calls import Numbers, check_width, function
from bigreg.expressions.strings import as_text
from bigreg.expressions.vectors import (
    Misuse,
    Vector,
    all_fixed,
    constants,
    items,
    logical,
    matrix,
    numbers,
    recode,
    truths,
    unrounded,
)
from bigreg.formula import Name


def _special(name: str) -> Callable[[np.ndarray], np.ndarray]:
    def compute(x: np.ndarray) -> np.ndarray:
        from scipy import special

        return getattr(special, name)(x)

    return compute


_ELEMENTWISE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{name: getattr(np, name) for name in ("abs", "sign", "sqrt", "cbrt", "square", "floor", "trunc")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        prefix + name: getattr(np, f"arc{name}")
        for prefix in ("a", "arc")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "ceiling": np.ceil,
    "ceil": np.ceil,
    "sinpi": lambda x: np.where(x % 1 == 0, 0.0, np.sin(np.pi * (x % 2))),
    "cospi": lambda x: np.where(x % 1 == 0.5, 0.0, np.cos(np.pi * (x % 2))),
    "gamma": _special("gamma"),
    "lgamma": _special("gammaln"),
    "factorial": lambda x: _special("gamma")(x + 1),
    "lfactorial": lambda x: _special("gammaln")(x + 1),
    "plogis": _special("expit"),
    "qlogis": _special("logit"),
    "pnorm": _special("ndtr"),
    "qnorm": _special("ndtri"),
}


def _map(compute: Callable[[np.ndarray], np.ndarray], x: Vector) -> Vector:
    return Vector(compute(numbers(x, matrix=True)), fixed=x.fixed, suffixes=x.suffixes)


def _allow_elementwise(name: str, compute: Callable[[np.ndarray], np.ndarray]) -> None:
    @function(name)
    def elementwise(x: Vector) -> Vector:
        return _map(compute, x)


for _name, _compute in _ELEMENTWISE.items():
    _allow_elementwise(_name, _compute)


@function("I", "identity", "drop")
def identity(x: Vector) -> Vector:
    return x


@function("offset")
def offset(x: Vector) -> Vector:
    return Vector(numbers(x), fixed=x.fixed)


@function("log", "logb")
def log(x: Vector, base: float | None = None) -> Vector:
    if base is None:
        return _map(np.log, x)
    exact = {2.0: np.log2, 10.0: np.log10}
    return _map(exact.get(base, lambda values: np.log(values) / np.log(base)), x)


@function("round")
def round_(x: Vector, digits: int = 0) -> Vector:
    """The nearer of the two candidates as they are stored, so 0.15 goes to 0.1, as in R."""

    def nearest(values: np.ndarray) -> np.ndarray:
        scale = 10.0 ** min(abs(digits), 308)
        scaled = values * scale if digits > 0 else values / scale
        floor, ceiling = np.floor(scaled), np.ceil(scaled)
        down, up = (floor / scale, ceiling / scale) if digits > 0 else (floor * scale, ceiling * scale)
        below, above = values - down, up - values
        chosen = np.where((below < above) | ((below == above) & (np.rint(floor / 2) * 2 == floor)), down, up)
        return np.where(np.abs(scaled) < 1e15, chosen, values)

    return _map(nearest if digits else np.rint, x)


@function("signif")
def signif(x: Vector, digits: int = 6) -> Vector:
    def significant(values: np.ndarray) -> np.ndarray:
        places = min(max(digits, 1), 22) - 1 - np.floor(np.log10(np.abs(values)))
        up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
        return np.where(np.isfinite(up * down), np.rint(values * up / down) * down / up, values)

    return _map(significant, x)


def _combine(combine: np.ufunc, *values: Vector) -> Vector:
    fixed = all_fixed(*values)
    return _keep_time(Vector(reduce(combine, map(numbers, values)), fixed=fixed), *values)


def _keep_time(result: Vector, *sources: Vector) -> Vector:
    """A choice among dates is a date."""
    if sources[0].kind in ("date", "time") and len({source.kind for source in sources}) == 1:
        return replace(result, kind=sources[0].kind, zone=sources[0].zone)
    return result


@function("pmin", "minimum")
def pmin(x: Vector, *others: Vector, na_rm: bool = False) -> Vector:
    return _combine(np.fmin if na_rm else np.minimum, x, *others)


@function("pmax", "maximum")
def pmax(x: Vector, *others: Vector, na_rm: bool = False) -> Vector:
    return _combine(np.fmax if na_rm else np.maximum, x, *others)


@function("clip")
def clip(x: Vector, lower: Vector, upper: Vector) -> Vector:
    return pmin(pmax(x, lower), upper)


@function("power")
def power(x: Vector, y: Vector) -> Vector:
    return _combine(np.power, x, y)


@function("atan2", "arctan2")
def atan2(y: Vector, x: Vector) -> Vector:
    return _combine(np.arctan2, y, x)


@function("xor")
def xor(x: Vector, y: Vector) -> Vector:
    fixed, a, b = all_fixed(x, y), truths(x), truths(y)
    return logical(a != b, (a < 0) | (b < 0), fixed)


@function("is.na", "isnan")
def is_na(x: Vector) -> Vector:
    return logical(x.missing(), fixed=x.fixed)


@function("is.finite", "isfinite")
def is_finite(x: Vector) -> Vector:
    return logical(np.isfinite(numbers(x)), fixed=x.fixed)


@function("as.logical")
def as_logical(x: Vector) -> Vector:
    if x.textual:
        spellings = {"T": 1, "TRUE": 1, "true": 1, "True": 1, "F": 0, "FALSE": 0, "false": 0, "False": 0}
        text = as_text(x)
        codes = text.lookup([spellings.get(str(level), -1) for level in text.levels], -1)
    else:
        codes = truths(x)
    return logical(codes == 1, codes < 0, x.fixed)


@function("ifelse", "if_else", "fifelse", "where")
def ifelse(test: Vector, yes: Vector, no: Vector) -> Vector:
    """R's `ifelse`, except that it gives the labels of a factor, not its codes."""
    fixed, codes = all_fixed(test, yes, no), truths(test)
    if yes.textual or no.textual:
        yes, no = as_text(yes), as_text(no)
        shifted = no.lookup(np.arange(len(no.levels)) + len(yes.levels), -1)
        chosen = np.where(codes < 0, -1, np.where(codes == 1, yes.data, shifted))
        return recode(Vector(chosen, "text", fixed), yes.levels + no.levels)
    values = np.where(codes < 0, np.nan, np.where(codes == 1, numbers(yes), numbers(no)))
    if yes.kind == no.kind == "logical":
        return logical(values == 1, np.isnan(values), fixed)
    if yes.exact is no.exact is None:
        return Vector(values, fixed=fixed)
    exact = values.astype(object)
    for code, branch in enumerate((no, yes)):
        rows = np.flatnonzero((codes == code) & ~np.isnan(values))
        exact[rows] = unrounded(replace(branch, clock=None), rows)
    return Vector(values, fixed=fixed, exact=exact)


@function("coalesce")
def coalesce(x: Vector, *others: Vector) -> Vector:
    return reduce(lambda first, other: ifelse(is_na(first), other, first), others, x)


@function("findInterval")
def find_interval(x: Vector, vec: Numbers) -> Vector:
    if list(vec) != sorted(vec):
        raise Misuse("The breaks of findInterval() must be in increasing order.")
    return _map(lambda values: np.where(np.isnan(values), np.nan, np.searchsorted(vec, values, "right")), x)


@function("cbind")
def cbind(*columns: Vector, keywords: tuple[str | None, ...]) -> Vector:
    if not columns or all_fixed(*columns):
        raise Misuse("cbind() needs columns of the data.")
    rows = next(len(column.data) for column in columns if not column.fixed)
    suffixes: list[str] = []
    for name, column in zip(keywords, columns, strict=True):
        own = name or (column.expr.name if isinstance(column.expr, Name) else "")
        suffixes += column.suffixes if column.data.ndim > 1 else [own]
    check_width(len(suffixes))
    parts = [np.broadcast_to(numbers(c, matrix=True).T, (len(c.suffixes), rows)) for c in columns]
    return matrix(np.concatenate(parts), suffixes if any(suffixes) else None)


@function("c")
def concatenate(*parts: Vector, keywords: tuple[str | None, ...]) -> Vector:
    for part in parts:
        if not part.fixed:
            raise Misuse(
                f"c() joins constants, but {part.text} varies from row to row; use cbind() for columns."
            )
    check_width(sum(len(part.data) for part in parts))
    joined = constants([item for part in parts for item in items(part)])
    return _keep_time(joined, *parts) if parts and joined.kind == "number" else joined


@function("seq")
def seq(
    from_: float = 1, to: float | None = None, by: float | None = None, length_out: int | None = None
) -> Vector:
    if length_out is not None:
        check_width(length_out)
        if length_out < 1 or (to is not None and by is not None):
            raise Misuse("seq() needs a length.out from 1, with either to or by.")
        if to is not None:
            return Vector(np.linspace(from_, to, length_out), fixed=True)
        return Vector(from_ + np.arange(length_out) * (1.0 if by is None else by), fixed=True)
    if to is None:
        from_, to = 1, from_
    step = math.copysign(1, to - from_) if by is None else by
    if not step or (steps := (to - from_) / step) < 0:
        raise Misuse(f"seq() cannot get from {from_:g} to {to:g} in steps of {step:g}.")
    check_width(steps)
    # The allowance lets seq(0, 0.3, 0.1) reach its end despite rounding.
    values = from_ + np.arange(int(steps + 1e-10) + 1) * step
    whole = by is None and float(from_).is_integer()
    return Vector(np.clip(values, min(from_, to), max(from_, to)), fixed=True, whole=whole)
