"""The model matrix of some rows, and its products, which never spell the factors out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, count
from typing import NamedTuple, Self

import numpy as np

from bigreg.design.coding import CodedTerm, Coding, Monomial
from bigreg.design.rows import Rows
from bigreg.errors import DataError, suggestion
from bigreg.expressions.levels import level_label
from bigreg.expressions.values import RANDOM, Coded
from bigreg.lazy import cached_property
from bigreg.linalg.one_hot import OneHot, joint_codes, predictor
from bigreg.sanitize import before_csv

_CHUNK = 1 << 17  # Numbers of a product worked on at once, so that they stay in cache.
_PANEL = 128  # Columns of a wide product that are computed together.
_SHOWN = 8  # Values of a row in a message.


@dataclass(frozen=True, eq=False)
class Matrix:
    """Rows whose factors are coded by a model's levels."""

    coding: Coding
    rows: Rows
    lookups: Mapping[str, np.ndarray]  # For each factor, from the rows' own codes to the model's.

    @classmethod
    def of(cls, coding: Coding, rows: Rows, drop_unseen: bool = False) -> Self:
        """A row with a level that the model has not seen is an error, or is left out."""
        lookups = {}
        for label, known in coding.levels.items():
            coded, places = rows.factor(label), dict(zip(known, count()))
            unseen = 0 if coding.variables[label].contrast == RANDOM else -1
            found = [places[v] if v in places else places.get(before_csv(v), unseen) for v in coded.levels]
            lookup = lookups[label] = np.array(found, np.intp)
            if lookup.min(initial=0) < 0 and not (seen := (lookup >= 0).take(coded.codes)).all():
                if drop_unseen:
                    return cls.of(coding, rows.take(np.flatnonzero(seen)), drop_unseen)
                name = level_label(coded.levels[coded.codes[seen.argmin()]])
                check_pooled(label, name, rows.origin)
                raise DataError(
                    f"The factor {label} has the level {name!r} in {rows.origin}, which the fit never met "
                    f'(unseen="null" gives such rows nulls){suggestion(name, map(level_label, known))}'
                )
        return cls(coding, rows, lookups)

    @cached_property
    def codes(self) -> dict[str, np.ndarray]:
        """Each row's place among the model's levels of each factor."""
        return {label: lookup.take(self.rows.factor(label).codes) for label, lookup in self.lookups.items()}

    def take(self, chosen: np.ndarray) -> Self:
        """The rows at the places `chosen`."""
        return replace(self, rows=self.rows.take(chosen))

    def estimable(self, departures: np.ndarray, drop_unseen: bool) -> np.ndarray:
        """The places of the rows whose predictions the fit determines. Others are an error, or are left out.

        `departures` is X times the fit's `null_directions`.
        """
        determined = np.einsum("ij,ij->i", departures, departures) <= 1
        if drop_unseen or determined.all():
            return np.flatnonzero(determined)
        row, rows, shown = determined.argmin(), self.rows, []
        for label in dict.fromkeys(label for term in rows.spec.formula.terms for label in term):
            if isinstance(values := rows.values[label], Coded):
                shown.append(f"{label} {level_label(values.levels[values.codes[row]])!r}")
            elif values.ndim == 1:
                shown.append(f"{label} {values[row]:g}")
        listed = f" with {', '.join(shown[:_SHOWN])}{', ...' * (len(shown) > _SHOWN)}" if shown else ""
        raise DataError(
            f"The fit does not determine the prediction for a row of {rows.origin}{listed}: it depends on an "
            'aliased coefficient, as in a cell that the fit never met (unseen="null" gives such rows nulls).'
        )

    def weighted_sums(self, weights: np.ndarray, out: np.ndarray) -> np.ndarray:
        """X'w, written to the places that the terms have in `out`."""
        for term in self.coding.terms:
            for monomial, places in term.parts():
                number = self.rows.product(monomial) if monomial else None
                if term.contrasts:
                    cells = joint_codes([self.codes[label] for label in term.contrasts], term.sizes)
                    sums = OneHot(cells, math.prod(term.sizes), number).sums(weights)
                    out[places] = term.from_cells(sums[:, None])[:, 0]
                else:
                    out[places] = weights.sum() if number is None else np.dot(weights, number)
        return out

    def columns(self) -> list[np.ndarray]:
        """The model matrix itself."""
        result: dict[int, np.ndarray] = {}
        for term in self.coding.terms:
            coded = None
            for label, contrast in term.contrasts.items():
                own = np.ascontiguousarray(contrast.rows(self.codes[label]).T, float)
                coded = own if coded is None else np.vstack([coded * column for column in own])
            for monomial, places in term.parts():
                number = np.array(self.rows.product(monomial), float) if monomial else np.ones(len(self.rows))
                part = number[None] if coded is None else coded * number if monomial else coded
                result.update(zip(places.tolist(), part, strict=True))
        return [result[place] for place in range(self.coding.width)]


def check_pooled(label: str, level: str, origin: str) -> None:
    """Refuse in other words an unseen level that lump() has already renamed."""
    if level == "Other" and label.startswith("lump("):
        raise DataError(
            f"{label} has a new or rare level in {origin}, but the fit pooled no rows for it to join "
            '(unseen="null" gives such rows nulls); pool more levels.'
        )


class CellTable(NamedTuple):
    """The rows of B for one monomial of a term with factors: one for each combination of their levels."""

    term: CodedTerm
    monomial: Monomial
    effects: np.ndarray

    def one_hot(self, matrix: Matrix) -> OneHot:
        """What multiplies the effects: a column for every cell."""
        cells = joint_codes([matrix.codes[label] for label in self.term.contrasts], self.term.sizes)
        return OneHot(cells, len(self.effects), matrix.rows.product(self.monomial) if self.monomial else None)


@dataclass(frozen=True, eq=False)
class Multiplier:
    """A matrix B with a row for each model column, arranged for computing X B from codes."""

    constant: np.ndarray
    monomials: tuple[Monomial, ...]  # Of the terms without factors.
    slopes: np.ndarray  # Their rows of B.
    tables: tuple[CellTable, ...]  # For the other terms.

    @classmethod
    def of(cls, coding: Coding, b: np.ndarray) -> Self:
        """The multiplier of a matrix `b`, or of a vector that stands for one column."""
        b = b[:, None] if b.ndim == 1 else b
        monomials, places, tables = [], [], []
        for term in coding.terms[coding.intercept :]:
            for monomial, columns in term.parts():
                if term.contrasts:
                    tables.append(CellTable(term, monomial, np.ascontiguousarray(term.to_cells(b[columns]))))
                else:
                    monomials.append(monomial)
                    places.append(columns[0])
        constant = b[0] if coding.intercept else np.zeros(b.shape[1])
        return cls(constant, tuple(monomials), b[places], tuple(tables))

    @property
    def width(self) -> int:
        return len(self.constant)

    @property
    def number_rows(self) -> np.ndarray:
        """What multiplies a one and `numbers`."""
        return np.vstack([self.constant, self.slopes])

    @property
    def cell_rows(self) -> np.ndarray:
        """What multiplies the columns of `one_hots`."""
        return np.vstack([np.zeros((0, self.width)), *(table.effects for table in self.tables)])

    def numbers(self, matrix: Matrix) -> list[np.ndarray]:
        """The columns of the terms without factors."""
        return [matrix.rows.product(monomial) for monomial in self.monomials]

    def one_hots(self, matrix: Matrix) -> list[OneHot]:
        """The other terms, with a column for every cell."""
        return [table.one_hot(matrix) for table in self.tables]

    def times(self, matrix: Matrix) -> np.ndarray:
        """X B, a row for each row."""
        result = np.empty((len(matrix.rows), self.width))
        for chunk, product in self.chunks(matrix):
            result[chunk] = product
        return result

    def vector(self, matrix: Matrix) -> np.ndarray:
        """X b, where B is one column."""
        rows, terms = matrix.rows, []
        for table in self.tables:
            label, *others = table.term.contrasts
            if others:
                terms.append((table.one_hot(matrix), table.effects[:, 0]))
            else:  # Reordering the table spares recoding the rows.
                effects = table.effects[matrix.lookups[label], 0]
                values = rows.product(table.monomial) if table.monomial else None
                terms.append((OneHot(rows.factor(label).codes, len(effects), values), effects))
        return predictor(len(rows), self.constant[0], self.numbers(matrix), self.slopes[:, 0], terms)

    def squared_norms(self, matrix: Matrix) -> np.ndarray:
        """The sum of squares of each row of X B. With the inverse of R for B, that is x' inv(X'X) x."""
        narrow, result = self.narrowed, np.empty(len(matrix.rows))
        ones = np.ones(narrow.near.width)
        for chunk, product in narrow.near.chunks(matrix):
            np.dot(np.square(product, out=product), ones, out=result[chunk])
        cells = narrow.cells(matrix)
        for own in cells:
            result += narrow.far_squares.take(own)
        for left, right in combinations(cells, 2):
            result += 2 * narrow.far_products(left, right)
        return result

    def chunks(self, matrix: Matrix, least: int = 512) -> Iterator[tuple[slice, np.ndarray]]:
        """X B, in runs of rows that stay in cache, or else in runs of `least` rows."""
        size, numbers, one_hots = len(matrix.rows), self.numbers(matrix), self.one_hots(matrix)
        step = max(_CHUNK // max(self.width, len(numbers), 4), least)
        block = np.ones((1 + len(numbers), min(step, size)))
        for first in range(0, size, step):
            chunk = slice(first, min(first + step, size))
            dense, product = block[:, : chunk.stop - first], np.empty((chunk.stop - first, self.width))
            for column, out in zip(numbers, dense[1:], strict=True):
                out[:] = column[chunk]
            for columns, panel in self._panels:
                np.matmul(dense[: len(panel)].T, panel, out=product[:, columns])
            for one_hot, table in zip(one_hots, self.tables, strict=True):
                effects = table.effects.take(one_hot.codes[chunk], axis=0)
                product += effects if one_hot.values is None else effects * one_hot.values[chunk, None]
            yield chunk, product

    @cached_property
    def _panels(self) -> list[tuple[slice, np.ndarray]]:
        """Runs of columns of `number_rows`, less their last rows if zero, which halves a triangle's work."""
        b, runs = self.number_rows, (slice(at, at + _PANEL) for at in range(0, self.width, _PANEL))
        return [(run, b[: 1 + np.flatnonzero(b[:, run].any(axis=1)).max(initial=0), run]) for run in runs]

    @cached_property
    def narrowed(self) -> "Narrowed":
        # A slope for each level would cancel against the level's own column, in squares.
        sloped = any(table.monomial for table in self.tables)
        if sloped or not self.tables or self.width - 1 - len(self.slopes) <= 4 * len(self.tables):
            return Narrowed.whole(self)
        q, r = np.linalg.qr(self.number_rows[::-1].T)  # Backwards, so that the near part is a triangle too.
        basis, number_rows = q[:, ::-1], r.T[::-1, ::-1]
        tables = tuple(table._replace(effects=table.effects @ basis) for table in self.tables)
        near = replace(self, constant=number_rows[0], slopes=number_rows[1:], tables=tables)
        return Narrowed(near, self.cell_rows - near.cell_rows @ basis.T, basis.T)


@dataclass(frozen=True, eq=False)
class Narrowed:
    """X B as two orthogonal parts, so that products of its rows cost nothing for each level of a factor.

    The near part is as narrow as the numbers are few. It is computed row by row, and so keeps its digits
    when they are collinear or far from the origin. The far part depends on a row's cells alone, and its
    products are looked up. Where that would not pay, the near part is everything.
    """

    near: Multiplier
    far: np.ndarray  # A row for each cell, if there is a far part.
    basis: np.ndarray | None  # Orthonormal rows: X B is near @ basis + cells @ far.

    @classmethod
    def whole(cls, multiplier: Multiplier) -> Self:
        return cls(multiplier, np.zeros((0, multiplier.width)), None)

    def cells(self, matrix: Matrix) -> list[np.ndarray]:
        """For each term with factors, the row of `far` that each row takes."""
        cells, start = [], 0
        for one_hot in self.near.one_hots(matrix) if len(self.far) else ():
            cells.append(one_hot.codes + start if start else one_hot.codes)
            start += one_hot.size
        return cells

    @cached_property
    def far_squares(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.far, self.far)

    def far_products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The inner products of rows of `far`, pair by pair."""
        return self._far_gram.take(left * len(self.far) + right)

    def widened(self, cross: np.ndarray) -> np.ndarray:
        """The symmetric part of a cross-product of rows of X B, from that of [near cells]."""
        if self.basis is not None:
            both = np.vstack([self.basis, self.far])
            cross = both.T @ cross @ both
        return (cross + cross.T) / 2

    @cached_property
    def _far_gram(self) -> np.ndarray:
        return self.far @ self.far.T
