"""Rows under a model with absorbed effects. Later passes see a plain model of columns less their effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bigreg.design.coding import CodedTerm, Coding, Monomial
from bigreg.design.effect_levels import (
    Levels,
    effect_columns,
    effect_names,
    effect_places,
    effect_rows,
    effect_slopes,
    with_places,
)
from bigreg.design.matrix import Matrix, Multiplier, check_pooled
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.errors import DataError
from bigreg.kernels.columns import checked_codes
from bigreg.kernels.effects import subtract_at
from bigreg.lazy import cached_property
from bigreg.moments.layout import Layout, WidthLimit
from bigreg.scoring.scorer import Scored, Scorer
from bigreg.sources.base import Batch

_WITHIN = ""  # The one variable of that model, whose suffixes are the names of the coefficients.
_DETERMINED = 1e-6  # The most that a row's entries of the null vector, each about 1, may add up to.


@dataclass(frozen=True, eq=False)
class Effect:
    """One absorbed effect: an intercept or a slope for each level."""

    levels: Levels
    values: np.ndarray  # (columns, levels) What it explains of each column of [X y] less the origin.
    weights: np.ndarray  # The squared norm of each level's column.
    counts: np.ndarray
    shared: np.ndarray  # The counts without singletons: rows alone in a level, once other such rows are gone.
    null: np.ndarray | None  # Its part of a random null vector, unless every prediction is determined.
    sloped: bool = False


@dataclass(frozen=True, eq=False)
class WithinRows(Rows):
    """Rows that also have the regressors less their effects. Predictions and residuals do without those."""

    scorer: "WithinScorer"
    lookups: Mapping[str, np.ndarray]  # Of `regressors`.

    @property
    def regressors(self) -> Matrix:
        return Matrix(self.scorer.regressors, self, self.lookups)

    @property
    def places(self) -> list[np.ndarray]:
        """Each row's level in each effect."""
        return effect_places(self)

    @cached_property
    def within(self) -> list[np.ndarray]:
        scorer, regressors = self.scorer, self.regressors
        columns = np.empty((scorer.coding.width, len(self)))
        plain = (self.product(monomial) for monomial, _ in scorer.number_terms)
        given = regressors.columns()[1:] if scorer.factor_terms.tables else plain
        for column, origin, out in zip(given, scorer.origin, columns, strict=False):
            np.subtract(column, origin, out=out, dtype=float)
        return list(self.subtract(columns, scorer.regressor_effects))

    @cached_property
    def unexplained(self) -> np.ndarray:
        """The residual of a response at its origin. Numbers leave their origins first, to keep digits."""
        scorer = self.scorer
        result = -scorer.factor_terms.vector(self.regressors)
        for monomial, place in scorer.number_terms:
            result -= (self.product(monomial) - scorer.origin[place]) * scorer.slopes[place]
        return self.subtract(result[None], [own[:, None] for own in scorer.estimates])[0]

    def number(self, label: str, column: int = 0) -> np.ndarray:
        return self.within[column] if label == _WITHIN else super().number(label, column)

    def subtract(self, columns: np.ndarray, effects: Sequence[np.ndarray]) -> np.ndarray:
        return subtract_effects(columns, effects, self.places, effect_slopes(self))


def subtract_effects(
    columns: np.ndarray,
    effects: Sequence[np.ndarray],
    places: Sequence[np.ndarray],
    slopes: Sequence[np.ndarray | None],
) -> np.ndarray:
    """Take each row's effects off some columns, in place. An effect has a row for each level."""
    for table, own, slope in zip(effects, places, slopes, strict=True):
        subtract_at(checked_codes(own, len(table)), np.zeros(0) if slope is None else slope, table, columns)
    return columns


@dataclass(frozen=True, eq=False)
class WithinScored(Scored):
    scorer: "WithinScorer"

    @property
    def rows(self) -> WithinRows:
        assert isinstance(self.matrix.rows, WithinRows)
        return self.matrix.rows

    @property
    def model_matrix(self) -> Matrix:
        return self.rows.regressors

    @cached_property
    def keys(self) -> dict[frozenset[str], np.ndarray]:
        spec = self.scorer.spec
        names = (frozenset(spec.variables[v].expression for v in term) for term, _ in spec.formula.effects)
        return {name: own.view(np.uint64) for name, own in zip(names, self.rows.places, strict=True)}

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.rows.target - self.scorer.origin[-1] + self.rows.unexplained

    @cached_property
    def unlimited(self) -> np.ndarray:
        product, offset = self.scorer.origin[-1] - self.rows.unexplained, self.rows.offset
        return product if offset is None else product + offset

    def unweighted_leverage(self) -> np.ndarray:
        """For one effect only: several would need the inverse of their normal equations."""
        (effect,), (places,) = self.scorer.effects, self.rows.places
        return super().unweighted_leverage() + 1 / effect.weights.take(places)


@dataclass(frozen=True, eq=False)
class WithinScorer(Scorer):
    """Its `coding` has plain columns and no intercept; `regressors` is the formula's own."""

    regressors: Coding = field(kw_only=True)
    slopes: np.ndarray = field(kw_only=True)  # The coefficients, as a vector.
    origin: np.ndarray = field(kw_only=True)
    effects: Sequence[Effect] = field(kw_only=True)
    aside: Sequence[Levels] = field(default=(), kw_only=True)  # Those whose rows a glm left out.

    @classmethod
    def of(
        cls,
        spec: Spec,
        regressors: Coding,
        origin: np.ndarray,
        effects: Sequence[Effect],
        slopes: np.ndarray | None = None,
        **others: Any,
    ) -> Self:
        names = tuple(regressors.names[1:])
        variable = replace(spec.response, label=_WITHIN, kind="number", suffixes=names)
        coding = Coding((CodedTerm((_WITHIN,), {}, (len(names),), 0),), {_WITHIN: variable}, {})
        slopes = np.zeros(len(names)) if slopes is None else slopes
        b = Multiplier.of(coding, slopes)
        return cls(
            spec, coding, b, regressors=regressors, slopes=slopes, origin=origin, effects=effects, **others
        )

    def __call__(self, batch: Batch) -> WithinScored:
        rows = effect_rows(self.spec, batch.table, batch.origin)
        return WithinScored(self, batch, self.within(rows.weighted() if self.drop_weightless else rows))

    def within(self, rows: Rows) -> Matrix:
        """The regressors less their effects, on those of `effect_rows` whose effects the fit determines."""
        columns = effect_columns(rows)
        places = [e.levels.find(own) for e, own in zip(self.effects, columns, strict=True)]
        known = self._known(rows, columns, places)
        rows = with_places(rows, places)
        matrix = Matrix.of(
            self.regressors, rows if known.all() else rows.take(np.flatnonzero(known)), self.drop_unseen
        )
        given = {each.name: getattr(matrix.rows, each.name) for each in fields(Rows)}
        rows = WithinRows(**given, scorer=self, lookups=matrix.lookups)
        return self.estimable(Matrix(self.coding, rows, {}))

    def in_terms(self, b: Multiplier, response: bool) -> tuple[Coding, Multiplier, list[np.ndarray]]:
        signed = np.vstack([-b.slopes, np.full(b.width, response)])
        whole = Multiplier.of(self.regressors, np.vstack([self.origin @ signed, b.slopes]))
        return self.regressors, whole, [effect.values.T @ signed for effect in self.effects]

    @property
    def width(self) -> int:
        return max(self.spec.width, self.coding.width)

    @cached_property
    def layout(self) -> Layout:
        return Layout({}, [((_WITHIN, place),) for place in range(self.coding.width)], WidthLimit(0, ()))

    @cached_property
    def estimates(self) -> list[np.ndarray]:
        """Each effect's values in the model itself, but for the constant that the origins make."""
        return [np.append(-self.slopes, 1) @ effect.values for effect in self.effects]

    @cached_property
    def regressor_effects(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(effect.values[:-1].T) for effect in self.effects]

    @cached_property
    def number_terms(self) -> list[tuple[Monomial, int]]:
        terms = [term for term in self.regressors.terms[1:] if not term.contrasts]
        return [(monomial, place - 1) for term in terms for monomial, (place,) in term.parts()]

    @cached_property
    def factor_terms(self) -> Multiplier:
        """Gives the other terms' part of X b. Their origins are zero."""
        terms = tuple(term for term in self.regressors.terms if term.contrasts)
        return Multiplier.of(replace(self.regressors, terms=terms), np.append(0, self.slopes))

    def _known(self, rows: Rows, columns: list[list[pa.Array]], places: list[np.ndarray]) -> np.ndarray:
        """Marks the rows whose effects the fit determines. Others are an error, or have no weight."""
        weights, pairs = rows.weights, zip(self.effects, places, effect_slopes(rows), strict=True)
        known = np.logical_and.reduce([own >= 0 for own in places])
        if nulls := [e.null.take(own) * (1 if v is None else v) for e, own, v in pairs if e.null is not None]:
            known &= abs(np.sum(nulls, axis=0)) <= _DETERMINED
        if self.drop_unseen or known.all():
            return known
        excused = known if weights is None else known | (weights == 0)
        for aside, labels in zip(self.aside, columns, strict=False):
            excused = excused | (aside.find(labels) >= 0)
        if not len(wrong := np.flatnonzero(~excused)):
            return known
        terms = effect_names(self.spec)
        names = [
            Levels.of(own, wrong[:1]).first_name([self.spec.variables[label] for label in term])
            for own, (term, _) in zip(columns, self.spec.formula.effects, strict=True)
        ]
        remedy = 'unseen="null" gives such rows nulls.'
        for term, name, own in zip(terms, names, places, strict=True):
            if own[wrong[0]] < 0:
                check_pooled(term, name, rows.origin)
                raise DataError(
                    f"The effect {term} has the level {name!r} in {rows.origin}, which the fit never met; "
                    + remedy
                )
        levels = " and ".join(f"{term} {name!r}" for term, name in zip(terms, names, strict=True))
        raise DataError(
            f"A row of {rows.origin} has {levels}, which no rows of the fit link, so the sum of their "
            f"effects is unknown; {remedy}"
        )
