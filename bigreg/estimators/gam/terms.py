"""The smooth terms of a model: which columns each has, and how it is penalised and centred."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.errors import FormulaError
from bigreg.expressions.interpreter import Interpreter, parse
from bigreg.expressions.levels import level_label
from bigreg.expressions.smooths import Spline, SplineVector
from bigreg.formula import deparse
from bigreg.formula.nodes import random_partner, smooth_argument
from bigreg.formula.terms import by_variable, is_smooth


@dataclass(frozen=True, eq=False)
class Smooth:
    """Columns that share a smoothing parameter: a spline, perhaps on one level's rows, or a random effect."""

    name: str  # As mgcv has it, such as s(age):fueldiesel.
    label: str  # Of its variable.
    argument: str  # The expression that it is a function of.
    columns: np.ndarray
    spline: Spline | None
    means: np.ndarray | None  # Of the spline's columns over all rows, if it is to have a mean of zero.

    @property
    def penalty(self) -> np.ndarray:
        """A root of full row rank."""
        return self.spline.penalty if self.spline else np.eye(len(self.columns))

    @property
    def rank(self) -> int:
        return len(self.spline.penalty if self.spline else self.columns)


def smooths_of(spec: Spec, coding: Coding, sums: Mapping[str, np.ndarray]) -> list[Smooth]:
    """One for each smooth term, or for each level of its `by`. `sums` are the `column_sums` of all rows."""
    smooths = []
    for term in coding.terms:
        for label in filter(is_smooth, term.variables):
            variable, by = spec.variables[label], by_variable(label)
            value = Interpreter(variable.inputs, spec.basis).run(variable.expression)
            spline = value.spline if isinstance(value, SplineVector) else None
            x, endings = smooth_argument(parse(variable.expression)), [f":{by}" if by else ""]
            name = f"s({deparse(x)})"
            if random_partner(parse(label)):  # All its columns share one variance.
                name, endings = f"s({deparse(x)},{by})", [""]
            elif by in term.contrasts:
                names = term.contrasts[by].names([level_label(level) for level in coding.levels[by]])
                endings = [f":{by}{level}" for level in names]
            # Times a number, a constant is no longer the intercept, and so stays in the smooth.
            centred = spline and (by is None or by in term.contrasts)
            means = sums[label] / sums[label][0] if centred else None
            grid = np.moveaxis(term.columns.reshape(term.shape, order="F"), term.variables.index(label), -1)
            smooths += [
                Smooth(name + ending, label, deparse(x, exact=True), columns, spline, means)
                for ending, columns in zip(endings, grid.reshape(len(endings), -1), strict=True)
            ]
    return sorted(smooths, key=lambda smooth: list(spec.formula.expressions).index(smooth.label))


def column_sums(rows: Rows) -> dict[str, np.ndarray]:
    """The unweighted sums of each spline's columns, by which mgcv centres a smooth."""
    values = rows.weighted().values
    return {k: x.sum(axis=0) for k, x in values.items() if is_smooth(k) and isinstance(x, np.ndarray)}


def check_smooths(spec: Spec) -> None:
    """Refuse a smooth that is anything but a term of its own."""
    for term in spec.formula.terms:
        for label in filter(is_smooth, term):
            by = by_variable(label)
            if set(term) - {label, by}:
                raise FormulaError(
                    f"A smooth cannot be in an interaction, as in {':'.join(term)}; write s(x, by = g)."
                )
            if by and (len(spec.variables[by].suffixes) > 1 or is_smooth(by)):
                raise FormulaError(f"The by of {label} must be a factor, or one column of numbers.")
