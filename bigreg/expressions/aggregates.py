"""Functions that reduce a column to constants learned from all rows, and `scale`.

They skip missing values whatever `na.rm` says, since in R they would make every row missing.
"""

import math
from dataclasses import replace

import numpy as np

from bigreg.expressions.basis import Basis, Request, recall
from bigreg.expressions.calls import Numbers, function
from bigreg.expressions.vectors import Misuse, Vector, numbers


def moments(basis: Basis, x: Vector, *wanted: str) -> Numbers:
    """Some of the count, sum, mean, sd, min and max of `x`."""
    values = numbers(x)
    if not x.fixed:
        return recall(basis, Request("moments", x.text, wanted))[0]
    values = _present(x, values)
    mean = values.mean()
    sd = np.sqrt(np.sum((values - mean) ** 2) / (len(values) - 1))
    known = {"count": len(values), "sum": values.sum(), "mean": mean, "sd": sd}
    return tuple(float((known | {"min": values.min(), "max": values.max()})[name]) for name in wanted)


def quantiles(basis: Basis, x: Vector, probabilities: Numbers) -> Numbers:
    values = numbers(x)
    if not x.fixed:
        return recall(basis, Request("quantiles", x.text, probabilities))[0]
    return tuple(np.quantile(_present(x, values), probabilities).tolist())


def _present(x: Vector, values: np.ndarray) -> np.ndarray:
    if np.isnan(values).all():
        raise Misuse(f"{x.text} has no values.")
    return values[~np.isnan(values)]


def _constant(*values: float, like: Vector | None = None) -> Vector:
    """The mean or the least of some dates is a date, which `like` passes on."""
    result = Vector(np.array(values, np.float64), fixed=True)
    return replace(result, kind=like.kind, zone=like.zone) if like and not like.coded else result


@function("mean", "nanmean")
def mean(basis: Basis, x: Vector, *, na_rm: bool = True) -> Vector:
    return _constant(*moments(basis, x, "mean"), like=x)


@function("sum")
def sum_(basis: Basis, x: Vector, *, na_rm: bool = True) -> Vector:
    return _constant(*moments(basis, x, "sum"))


@function("sd")
def sd(basis: Basis, x: Vector, na_rm: bool = True) -> Vector:
    return _constant(*moments(basis, x, "sd"))


@function("var")
def var(basis: Basis, x: Vector, *, na_rm: bool = True) -> Vector:
    return _constant(np.square(moments(basis, x, "sd")[0]))


@function("np.var")
def numpy_var(basis: Basis, x: Vector) -> Vector:
    """numpy divides by n, where R divides by n - 1."""
    count, sd = moments(basis, x, "count", "sd")
    return _constant(np.square(sd) * (count - 1) / count)


@function("np.std")
def numpy_std(basis: Basis, x: Vector) -> Vector:
    return _constant(*np.sqrt(numpy_var(basis, x).data))


@function("min")
def min_(basis: Basis, x: Vector, *others: Vector, na_rm: bool = True) -> Vector:
    return _constant(min(moments(basis, part, "min")[0] for part in (x, *others)), like=x)


@function("max")
def max_(basis: Basis, x: Vector, *others: Vector, na_rm: bool = True) -> Vector:
    return _constant(max(moments(basis, part, "max")[0] for part in (x, *others)), like=x)


@function("range")
def range_(basis: Basis, x: Vector, *, na_rm: bool = True) -> Vector:
    return _constant(*moments(basis, x, "min", "max"), like=x)


@function("median")
def median(basis: Basis, x: Vector, na_rm: bool = True) -> Vector:
    return _constant(*quantiles(basis, x, (0.5,)), like=x)


@function("quantile")
def quantile(
    basis: Basis,
    x: Vector,
    probs: Numbers = (0.0, 0.25, 0.5, 0.75, 1.0),
    na_rm: bool = True,
    names: bool = True,
    type_: int = 7,
) -> Vector:
    if type_ != 7:
        raise Misuse("quantile() computes only R's default, type 7.")
    if not probs or min(probs) < 0 or max(probs) > 1:
        raise Misuse("The probs of quantile() must lie between 0 and 1.")
    return _constant(*quantiles(basis, x, probs), like=x)


@function("IQR")
def interquartile_range(basis: Basis, x: Vector, na_rm: bool = True) -> Vector:
    lower, upper = quantiles(basis, x, (0.25, 0.75))
    return _constant(upper - lower)


@function("scale")
def scale(basis: Basis, x: Vector, center: Vector | None = None, scale: Vector | None = None) -> Vector:
    """R's `scale`. `center` and `scale` are TRUE, FALSE or a number; the scale is about the centre."""
    centre, spread = centre_and_spread(basis, x, center, scale)
    return Vector((numbers(x) - centre) / spread, fixed=x.fixed)


def centre_and_spread(basis: Basis, x: Vector, center: Vector | None, scale: Vector | None) -> Numbers:
    centre, spread = _setting("center", center, off=0.0), _setting("scale", scale, off=1.0)
    if spread is not None:
        centre = moments(basis, x, "mean")[0] if centre is None else centre
    elif centre is None:
        centre, spread = moments(basis, x, "mean", "sd")
    else:
        count, mean, sd = moments(basis, x, "count", "mean", "sd")
        spread = math.hypot(sd, (mean - centre) * math.sqrt(count / max(count - 1, 1)))
    if not abs(spread) > 0:
        raise Misuse(f"{x.text} cannot be scaled, as its spread is zero; leave it out, or do not scale it.")
    return centre, spread


@function("center")
def center(basis: Basis, x: Vector) -> Vector:
    return Vector(numbers(x) - moments(basis, x, "mean")[0], fixed=x.fixed)


def _setting(name: str, value: Vector | None, off: float) -> float | None:
    """The number to use, or None if it is to be learned."""
    if value is None:
        return None
    if not value.fixed or len(value.data) != 1 or value.missing().any():
        raise Misuse(f"The argument {name} of scale() must be TRUE, FALSE or one number.")
    if value.kind == "logical":
        return None if value.data[0] else off
    return numbers(value).item()
