"""The predictors that a user can vary, and the values that they can be set to."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

import numpy as np

from bigreg.design.key_columns import key_name
from bigreg.errors import BigregError, OptionError, suggestion
from bigreg.expressions.arrow import Column, read_column
from bigreg.expressions.interpreter import Interpreter
from bigreg.expressions.levels import level_label, positions
from bigreg.expressions.values import RANDOM, Level
from bigreg.expressions.variables import Variable
from bigreg.expressions.vectors import KIND_WORDS, Vector
from bigreg.model.estimate import Estimate


@dataclass(frozen=True)
class Predictor:
    """A column of the data or, for such factors as `cut(x, 3)`, a variable of the formula."""

    name: str
    column: Column | None
    levels: tuple[Level, ...] = ()  # Empty for a number.
    usual: bool = True  # Whether it has an effect that users need not ask for by name.

    def checked(self, value: Any) -> Any:
        """A user's value, which may be text, as a level or as a value of the column's kind."""
        if self.levels:
            known = isinstance(value, str | int | float)
            if not known or (place := positions([value], self.levels)[0]) < 0:
                ending = suggestion(str(value), map(level_label, self.levels))
                raise OptionError(f"{self.name} has no level {value!r}{ending}")
            return self.levels[place]
        assert self.column
        with suppress(BigregError, ValueError, TypeError):
            value = _PARSERS[self.column.kind](value) if isinstance(value, str) else value
            if np.isfinite(self.vector([value]).data).all():
                return value
        raise OptionError(f"{self.name} holds {KIND_WORDS[self.column.kind]}, and cannot be {value!r}.")

    def vector(self, values: Sequence[Any]) -> Vector:
        import polars as pl

        if self.column is None:
            return Vector(np.arange(len(values)), "factor", levels=tuple(values))
        series = pl.Series(values)
        if isinstance(series.dtype, pl.Datetime) and not series.dtype.time_zone:
            series = series.dt.replace_time_zone(self.column.zone, ambiguous="earliest")
        return read_column(series.to_arrow(compat_level=pl.CompatLevel.oldest()), self.column)


_PARSERS: dict[str, Any] = {"number": float, "date": date.fromisoformat, "time": datetime.fromisoformat}


def predictors_of(estimate: Estimate) -> dict[str, Predictor]:
    """In the formula's order. Columns that absorbed effects depend on cannot be varied."""
    found: dict[str, Predictor] = {}
    amounts: dict[str, Predictor] = {}
    spec = estimate.spec
    variables, offsets = estimate.coding.variables, [spec.variables[key] for key in spec.formula.offsets]
    absorbed = replace(spec, formula=replace(spec.formula, terms=(), offsets=())).for_new_data().columns
    for variable in [*variables.values(), *offsets]:
        usual = variable.label in variables
        if variable.kind != "number" and usual:
            random = variable.contrast == RANDOM
            levels = estimate.coding.levels[variable.label][random:]  # Without that of unseen levels.
            own = Predictor(variable.columns[0], variable.inputs[0], levels, not random)
            if not _keeps_levels(variable, own, estimate):
                own = Predictor(variable.label, None, levels, not random)
            found.setdefault(own.name, own)
            continue
        for column in variable.inputs:
            if column.kind in _PARSERS or column.kind == "logical":
                levels = (False, True) if column.kind == "logical" else ()
                amounts.setdefault(column.name, Predictor(column.name, column, levels, usual))
    order = list(
        dict.fromkeys(name for v in [*variables.values(), *offsets] for name in (*v.columns, v.label))
    )
    both = amounts | found
    return {name: both[name] for name in order if name in both and name not in absorbed}


def _keeps_levels(variable: Variable, column: Predictor, estimate: Estimate) -> bool:
    """Whether a factor's levels are values of its one column, as for `factor(g)` but not `cut(x, 3)`."""
    if len(variable.inputs) > 1 or any(isinstance(level, tuple) for level in column.levels):
        return False
    if variable.kind == "logical" and variable.inputs[0].kind != "logical":
        return False
    with suppress(BigregError, TypeError):  # lump() adds a level of text to those of a number.
        given = {column.name: column.vector(column.levels)}
        found = Interpreter(variable.inputs, estimate.spec.basis, given=given).run(variable.expression)
        return [found.levels[code] for code in found.data if code >= 0] == list(column.levels)
    return False


def named(predictors: Mapping[str, Predictor], name: Any) -> Predictor:
    with suppress(BigregError, KeyError, TypeError):
        return predictors[name if name in predictors else key_name(name)]
    raise OptionError(f"{name!r} is not a predictor that can be varied{suggestion(str(name), predictors)}")
