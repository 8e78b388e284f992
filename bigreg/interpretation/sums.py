"""The pass behind marginal effects and margins: sums over the rows, with their gradients.

A change of one column is followed through the variables that read it and the terms that hold those. The
other terms are left as they were scored.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bigreg.arrays import from_numpy
from bigreg.design.effect_levels import effect_places, effect_slopes
from bigreg.design.keys import Key, Keys
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.spec import Spec
from bigreg.errors import DataError, OptionError
from bigreg.expressions.arrow import Column, read_column
from bigreg.expressions.interpreter import Interpreter
from bigreg.expressions.values import Coded, Values
from bigreg.expressions.variables import Variable
from bigreg.expressions.vectors import Vector
from bigreg.lazy import cached_property
from bigreg.scoring.measures import Measure
from bigreg.scoring.scorer import Scored

_MOST_GROUPS = 1000
_STEP = 1e-5  # Of a difference quotient, in units of what varies: near the cube root of epsilon.

# A weighted sum, then the size against which its estimability is judged, and then its gradient.
Sum: TypeAlias = np.ndarray


class Setting(dict[str, Vector]):
    """For some columns, or factors of the formula, the one value that every row is to have."""

    # If the terms that read them are then alike in all rows: their variables, their sum and their columns.
    row: tuple[dict[str, Values], np.ndarray, np.ndarray] | None = None


class _Rest(NamedTuple):
    """The variables and terms that a setting changes, and the predictor without them, with its `Sum`."""

    changed: dict[str, Variable]
    terms: Matrix
    alike: bool
    linear: np.ndarray
    total: Sum


@dataclass(frozen=True, eq=False)
class Sums(Measure):
    """For each group, a row that holds its weight and then a `Sum` for each quantity."""

    quantities: Sequence[Callable[["Counterfactuals"], Sum]]
    coefficients: np.ndarray
    keys: Keys | None
    on_link: bool
    by_level: Sequence[Key] = ()  # If any, the only groups. Their gradients go on to the absorbed effects.

    @property
    def columns(self) -> tuple[str, ...]:
        return self.keys.columns if self.keys else ()

    @property
    def state_bytes(self) -> int:
        return 8 * len(self.quantities) * (len(self.coefficients) + 2)

    def of(self, scored: Scored) -> dict[Key, np.ndarray]:
        if self.keys is None:
            return {(): self._sums(scored)} if len(scored.rows) else {}
        codes, keys = self.keys.encode(scored.batch.table)
        codes = scored.rows.pick(codes)
        order = np.argsort(codes, kind="stable")
        found, starts = np.unique(codes.take(order), return_index=True)
        _check_groups(len(found))
        parts = zip(found, np.split(order, starts[1:]), strict=False)
        groups = {keys[code]: rows for code, rows in parts if code >= 0}
        wanted = (key for key in groups if key in (self.by_level or groups))
        return {key: self._sums(scored.take(groups[key])) for key in wanted}

    def joined(self, left: dict[Key, np.ndarray], right: dict[Key, np.ndarray]) -> dict[Key, np.ndarray]:
        both = left | {key: left[key] + own if key in left else own for key, own in right.items()}
        _check_groups(len(both))
        return both

    def _sums(self, scored: Scored) -> np.ndarray:
        link, effects = None if self.on_link else scored.link, scored.scorer.effects if self.by_level else ()
        rows = Counterfactuals(scored, self.coefficients, link, effects)
        with np.errstate(all="ignore"):
            return np.array([rows.constant(rows.total), *(quantity(rows) for quantity in self.quantities)])


def difference(left: Sum, right: Sum) -> Sum:
    return np.r_[left[0] - right[0], left[1] + right[1], left[2:] - right[2:]]


def _check_groups(count: int) -> None:
    if count > _MOST_GROUPS:
        raise OptionError(f"by makes more than {_MOST_GROUPS:,} groups; for a number, use cut() with breaks.")


@dataclass(frozen=True, eq=False)
class Counterfactuals:
    """Some scored rows, as they would be with other values of their predictors."""

    scored: Scored
    coefficients: np.ndarray
    link: Any  # None for the identity.
    effects: Sequence[Any]  # Those in which gradients are wanted too.
    _vectors: dict[str, Vector] = field(default_factory=dict)
    _rest: dict[tuple[str, ...], _Rest] = field(default_factory=dict)

    def at(self, setting: Setting) -> Sum:
        """The predictions, with every row given the values of `setting`."""
        if (names := tuple(setting)) not in self._rest:  # Settings of the same predictors come in a run.
            self._rest.clear()
            self._rest[names] = self._without(names)
        (changed, old, alike, rest, total), weights = self._rest[names], self.weights
        if alike:
            if setting.row is None:
                new, values, own = self._changed(old.take(np.zeros(1, np.intp)), changed, setting)
                setting.row = values, own, self._gradient(new, np.ones(1))
            values, own, row = setting.row
        else:
            new, values, own = self._changed(old, changed, setting)
        if self.link is None:
            if alike:
                return total + self.total * np.concatenate([own, [0], row])
            return total + np.r_[weights @ own, 0, self._gradient(new, weights)]
        means = self.link.mean(linear := self.scored.limited(rest + own, values))
        slopes = weights * self.link.slope(linear, means)
        if (limits := np.isinf(linear)).any():  # The links stop short of them.
            means[limits], slopes[limits] = np.where(linear[limits] < 0, *self.link.asymptotes), 0
        gradient = self._gradient(self.scored.matrix, slopes) - self._gradient(old, slopes)
        gradient += slopes.sum() * row if alike else self._gradient(new, slopes)
        return np.r_[weights @ means, abs(slopes.sum()), gradient, self._by_level(slopes)]

    def _without(self, names: Collection[str]) -> _Rest:
        changed = self._reading(names)
        old = self._terms_with(changed)
        needed = [*changed.values(), *old.coding.variables.values()]
        alike = all(v.label in names or set(names) >= set(v.columns) for v in needed)
        rest = self.scored.unlimited - self._predictor(old, changed)
        gradient = self._gradient(self.scored.matrix, self.weights) - self._gradient(old, self.weights)
        return _Rest(changed, old, alike, rest, np.r_[self.weights @ rest, self.total, gradient])

    def _changed(
        self, old: Matrix, changed: Mapping[str, Variable], setting: Setting
    ) -> tuple[Matrix, dict[str, Values], np.ndarray]:
        """The terms under a setting, the new values of the variables, and their part of the predictor."""
        values = {label: self._set(variable, setting, len(old.rows)) for label, variable in changed.items()}
        new = Matrix.of(old.coding, replace(old.rows, values={**old.rows.values, **values}))
        return new, values, self._predictor(new, changed)

    def slope(self, column: Column) -> Sum:
        """The predictions' derivatives. A term is linear in each variable, so the product rule gives them."""
        x, (first, second) = self._vector(column).data, self._link_slopes
        spread = float(x.max()) - float(x.min()) or abs(float(x[0])) or 1.0
        change, gradient = 0.0, 0.0
        for label, variable in self._reading([column.name]).items():
            if variable.kind == "number":
                values = self._ones if variable.stored else self._derivative(variable, column, spread)
                old = self._terms_with([label])
                new = replace(old, rows=replace(old.rows, values={**old.rows.values, label: values}))
                change, gradient = (
                    self._predictor(new, [label]) + change,
                    self._gradient(new, first) + gradient,
                )
        if second is not None:
            gradient += self._gradient(self.scored.matrix, bends := second * change)
            gradient = np.r_[gradient, self._by_level(bends)]
        return np.r_[np.dot(first, change), abs(first.sum()) / spread, gradient]

    def switch(self, column: Column) -> Sum:
        """The change from 0 to 1. It is NaN if the column has other values."""
        x = self._vector(column)
        if not (x.data[0] in (0, 1) and np.isin(x.data, (0, 1)).all()):
            return self.constant(np.nan)
        off, on = (self.at(Setting({column.name: replace(x, data=np.array([value]))})) for value in (0, 1))
        return difference(on, off)

    def values(self, column: Column) -> Sum:
        return self.constant(self.weights @ self._vector(column).data)

    def constant(self, value: float) -> Sum:
        return np.r_[
            value, 0, np.zeros(len(self.coefficients) + sum(len(own.counts) for own in self.effects))
        ]

    @cached_property
    def weights(self) -> np.ndarray:
        """New rows need no response, and then have no trials to count."""
        scored = self.scored
        weights = (
            scored.prior_weights if self._spec.formula.response in scored.rows.values else scored.rows.weights
        )
        return self._ones if weights is None else weights

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    @property
    def _spec(self) -> Spec:
        return self.scored.rows.spec

    @cached_property
    def _ones(self) -> np.ndarray:
        return np.ones(len(self.scored.rows))

    @cached_property
    def _link_slopes(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean's first and second derivatives in the linear predictor, weighted."""
        if (link := self.link) is None:
            return self.weights, None
        linear = self.scored.linear
        step = _STEP * (1.0 if np.isfinite(link.asymptotes[0]) else abs(linear))  # Powers have no scale.
        below, first, above = (link.slope(at, link.mean(at)) for at in (linear - step, linear, linear + step))
        return self.weights * first, self.weights * (above - below) / (2 * step)

    def _reading(self, names: Collection[str]) -> dict[str, Variable]:
        """The variables of the terms and offsets that have one of these names, or read such a column."""
        labels = [*self.scored.model_matrix.coding.variables, *self._spec.formula.offsets]
        variables = ((label, self._spec.variables[label]) for label in labels)
        return {label: v for label, v in variables if any(name in names for name in (label, *v.columns))}

    def _terms_with(self, labels: Collection[str]) -> Matrix:
        matrix = self.scored.model_matrix
        coding = matrix.coding
        terms = tuple(term for term in coding.terms if any(label in labels for label in term.variables))
        variables = {label: coding.variables[label] for term in terms for label in term.variables}
        levels = {label: coding.levels[label] for label in variables if label in coding.levels}
        part = replace(coding, terms=terms, variables=variables, levels=levels)
        return Matrix(part, matrix.rows, {label: matrix.lookups[label] for label in levels})

    @cached_property
    def _padded(self) -> np.ndarray:
        """With absorbed effects, the formula's own coding also has an intercept."""
        return np.append(
            np.zeros(self.scored.model_matrix.coding.width - len(self.coefficients)), self.coefficients
        )

    def _predictor(self, matrix: Matrix, labels: Collection[str]) -> np.ndarray:
        """What the terms of `matrix`, and the offsets among `labels`, add to the linear predictor."""
        offsets = (matrix.rows.number(label) for label in self._spec.formula.offsets if label in labels)
        return sum(offsets, Multiplier.of(matrix.coding, self._padded).vector(matrix))

    def _gradient(self, matrix: Matrix, weights: np.ndarray) -> np.ndarray:
        result = np.zeros(len(self.coefficients if matrix is self.scored.matrix else self._padded))
        return matrix.weighted_sums(weights, result)[len(result) - len(self.coefficients) :]

    def _by_level(self, weights: np.ndarray) -> np.ndarray:
        rows = self.scored.rows
        each = (
            zip(self.effects, effect_places(rows), effect_slopes(rows), strict=True) if self.effects else ()
        )
        sums = (
            np.bincount(at, weights if x is None else weights * x, len(own.counts)) for own, at, x in each
        )
        return np.concatenate([[], *sums])

    def _vector(self, column: Column) -> Vector:
        if column.name not in self._vectors:
            array, index = self.scored.batch.table.column(column.name), self.scored.rows.index
            self._vectors[column.name] = read_column(
                array if index is None else array.take(from_numpy(index)), column
            )
        return self._vectors[column.name]

    def _evaluated(self, variable: Variable, changes: Mapping[str, Vector]) -> Vector:
        given = {c.name: changes.get(c.name) or self._vector(c) for c in variable.inputs}
        return Interpreter(variable.inputs, self._spec.basis, given=given).run(variable.expression)

    def _set(self, variable: Variable, setting: Setting, size: int) -> Values:
        if variable.label in setting:
            found = setting[variable.label]
        elif setting.keys() >= set(variable.columns):
            found = self._evaluated(variable, setting)
        else:
            found = self._evaluated(variable, {name: _repeated(x, size) for name, x in setting.items()})
        if not (found.data >= 0 if found.coded else np.isfinite(found.data)).all():
            raise DataError(f"{variable.label} is missing or infinite at a value asked for; choose others.")
        data = found.data if len(found.data) == size else found.data.repeat(size, axis=0)
        return Coded(data.astype(np.intp), found.levels) if found.coded else np.asfortranarray(data, float)

    def _derivative(self, variable: Variable, column: Column, spread: float) -> np.ndarray:
        """A central difference, whose step shrinks with x, as suits a log. A jump counts for nothing."""
        x = self._vector(column)
        data = x.data.astype(float, copy=False)
        size = abs(data)
        step = _STEP * np.where(size < 1e-9 * spread, 1e-3 * spread, np.minimum(size, spread)) + 1e-13 * size
        ends = data - step, data + step
        low, high = (
            self._evaluated(variable, {column.name: Vector(end, x.kind, zone=x.zone)}).data.T for end in ends
        )
        middle = np.transpose(self.scored.rows.values[variable.label])  # type: ignore[arg-type]
        rise = np.subtract(high, low, dtype=float)
        for own, below, at in zip(*map(np.atleast_2d, (rise, low, middle)), strict=True):
            left = at - below
            if len(bent := np.flatnonzero(abs(4 * left - 2 * own) > abs(own))):
                jumps = bent[abs(own[bent]) > 10 * _STEP * np.ptp(at)]
                left, right = left[jumps], own[jumps] - left[jumps]
                own[jumps] = 2 * np.where(abs(left) < abs(right), left, right)
        rise /= ends[1] - ends[0]
        return rise.T


def _repeated(x: Vector, size: int) -> Vector:
    clock = x.clock and (x.clock[0].repeat(size), x.clock[1].repeat(size))
    exact = None if x.exact is None else x.exact.repeat(size, axis=0)
    return replace(x, data=x.data.repeat(size), exact=exact, clock=clock)
