"""The model matrix of some rows, and its products, which never spell the factors out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bigreg.design.coding import Coding, Monomial, Term
from bigreg.design.rows import Rows
from bigreg.design.variables import level_label
from bigreg.errors import DataError, suggestion
from bigreg.lazy import cached_property
from bigreg.linalg.block import Strip, joint_codes

_CHUNK = 1 << 17  # Numbers of a product worked on at once, so that they stay in cache.
_VECTOR_CHUNK = 1 << 16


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
            coded, places = rows.factor(label), {level: code for code, level in enumerate(known)}
            lookup = lookups[label] = np.array([places.get(level, -1) for level in coded.levels], np.intp)
            if lookup.min(initial=0) < 0 and not (seen := (lookup >= 0).take(coded.codes)).all():
                if drop_unseen:
                    return cls.of(coding, rows.take(np.flatnonzero(seen)), drop_unseen)
                name = level_label(coded.levels[coded.codes[seen.argmin()]])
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

    def dense(self) -> np.ndarray:
        """The model matrix itself."""
        result = np.empty((len(self.rows), self.coding.width), order="F")
        for term in self.coding.terms:
            coded = np.ones((len(self.rows), 1))
            for label, contrast in term.contrasts.items():
                outer = contrast.rows(self.codes[label])[:, :, None] * coded[:, None, :]
                coded = outer.reshape(len(self.rows), contrast.width * coded.shape[1])
            for monomial, columns in term.parts():
                result[:, columns] = coded * self.rows.product(monomial)[:, None] if monomial else coded
        return result


@dataclass(frozen=True, eq=False)
class Multiplier:
    """A matrix B with a row for each model column, arranged for computing X B from codes."""

    constant: np.ndarray
    monomials: tuple[Monomial, ...]  # Of the terms without factors.
    slopes: np.ndarray  # Their rows of B.
    tables: tuple[tuple[Term, list[int], Monomial, np.ndarray], ...]  # For the others, a row for each cell.

    @classmethod
    def of(cls, coding: Coding, b: np.ndarray) -> Self:
        """`b` is a matrix, or a vector that stands for one column."""
        b = b[:, None] if b.ndim == 1 else b
        monomials, places, tables = [], [], []
        for term in coding.terms[coding.intercept :]:
            for monomial, columns in term.parts():
                if term.contrasts:
                    tables.append((tuple(term.contrasts), term.sizes, monomial, term.to_cells(b[columns])))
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
        """What multiplies the columns of `strips`."""
        return np.vstack([np.zeros((0, self.width)), *(table for *_, table in self.tables)])

    def numbers(self, matrix: Matrix) -> list[np.ndarray]:
        """The columns of the terms without factors."""
        return [matrix.rows.product(monomial) for monomial in self.monomials]

    def strips(self, matrix: Matrix) -> list[Strip]:
        """The other terms, with a column for every cell."""
        return [
            Strip(
                joint_codes([matrix.codes[label] for label in term], sizes),
                len(table),
                matrix.rows.product(monomial) if monomial else None,
            )
            for term, sizes, monomial, table in self.tables
        ]

    def times(self, matrix: Matrix) -> np.ndarray:
        """X B, a row for each row."""
        result = np.empty((len(matrix.rows), self.width))
        for chunk, product in self.chunks(matrix):
            result[chunk] = product
        return result

    def vector(self, matrix: Matrix) -> np.ndarray:
        """X b, where B is one column. Adding column by column is quicker than gathering them for BLAS."""
        rows, numbers = matrix.rows, self.numbers(matrix)
        result, part = np.full(len(rows), self.constant[0]), np.empty(min(len(rows), _VECTOR_CHUNK))
        for first in range(0, len(rows), _VECTOR_CHUNK):
            chunk = slice(first, first + _VECTOR_CHUNK)
            total = result[chunk]
            for column, slope in zip(numbers, self.slopes[:, 0], strict=True):
                total += np.multiply(column[chunk], slope, out=part[: len(total)])
        for term, sizes, monomial, table in self.tables:
            if len(term) == 1:  # Reordering the table spares recoding the rows.
                effects = table[matrix.lookups[term[0]], 0].take(rows.factor(term[0]).codes)
            else:
                effects = table.take(joint_codes([matrix.codes[label] for label in term], sizes))
            result += effects * rows.product(monomial) if monomial else effects
        return result

    def squared_norms(self, matrix: Matrix) -> np.ndarray:
        """The sum of squares of each row of X B. With the inverse of R for B, that is x' inv(X'X) x."""
        narrow, result = self.narrowed, np.empty(len(matrix.rows))
        for chunk, product in narrow.near.chunks(matrix):
            np.einsum("ij,ij->i", product, product, out=result[chunk])
        if strips := narrow.strips(matrix):
            result += narrow.far_products(strips, strips)
        return result

    def transposed_times(self, matrix: Matrix, columns: np.ndarray) -> np.ndarray:
        """(X B)' Z, where the rows of `columns` are the columns of Z."""
        numbers = np.array([np.ones(len(matrix.rows)), *self.numbers(matrix)])
        result = self.number_rows.T @ np.dot(numbers, columns.T)
        if strips := self.strips(matrix):
            z = np.ascontiguousarray(columns.T)
            result += self.cell_rows.T @ np.vstack([strip_cross(strip, z) for strip in strips])
        return result

    def chunks(self, matrix: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
        """X B, a few rows at a time."""
        size, numbers, strips = len(matrix.rows), self.numbers(matrix), self.strips(matrix)
        step = max(_CHUNK // max(self.width, 4), 16 * len(numbers), 256)
        block, b = np.ones((1 + len(numbers), min(step, size))), self.number_rows
        for first in range(0, size, step):
            chunk = slice(first, min(first + step, size))
            dense = block[:, : chunk.stop - first]
            for column, out in zip(numbers, dense[1:], strict=True):
                out[:] = column[chunk]
            product = np.dot(dense.T, b)
            for strip, (*_, table) in zip(strips, self.tables, strict=True):
                effects = table.take(strip.codes[chunk], axis=0)
                product += effects if strip.values is None else effects * strip.values[chunk, None]
            yield chunk, product

    @cached_property
    def narrowed(self) -> "Narrowed":
        size = 1 + len(self.slopes)
        # A slope for each level would cancel against the level's own column, in squares.
        sloped = any(monomial for _, _, monomial, _ in self.tables)
        if sloped or not self.tables or self.width - size <= 4 * len(self.tables):
            return Narrowed(self, np.zeros((0, self.width)), None)
        basis = np.linalg.qr(self.number_rows.T)[0]
        tables = tuple((*entry[:3], entry[3] @ basis) for entry in self.tables)
        near = replace(self, constant=self.constant @ basis, slopes=self.slopes @ basis, tables=tables)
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

    def strips(self, matrix: Matrix) -> list[Strip]:
        """The cells of the far part."""
        return self.near.strips(matrix) if len(self.far) else []

    def far_products(self, left: list[Strip], right: list[Strip]) -> np.ndarray:
        """The inner products of the far parts of two lists of rows, pair by pair, ignoring their values."""
        result = np.zeros(len(left[0].codes))
        for i, j in np.ndindex(len(left), len(right)):
            table = self._far_gram[i][j]
            if left is not right or i < j:
                found = table.take(left[i].codes * right[j].size + right[j].codes)
                result += 2 * found if left is right else found
            elif i == j:
                result += table.diagonal().take(left[i].codes)
        return result

    def widened_rows(self, rows: np.ndarray) -> np.ndarray:
        """Rows of X B, from their near parts followed by their cells."""
        if self.basis is None:
            return rows
        return rows[:, : len(self.basis)] @ self.basis + rows[:, len(self.basis) :] @ self.far

    def widened(self, cross: np.ndarray) -> np.ndarray:
        """The same for a cross-product of rows."""
        return self.widened_rows(self.widened_rows(cross).T).T

    @cached_property
    def _far_gram(self) -> list[list[np.ndarray]]:
        parts = np.split(self.far, np.cumsum([len(table) for *_, table in self.near.tables])[:-1])
        return [[left @ right.T for right in parts] for left in parts]


def strip_cross(strip: Strip, rows: np.ndarray) -> np.ndarray:
    """The cross-product of a strip with a matrix that has a row for each row, in one sweep."""
    from scipy import sparse

    values = np.ones(len(rows)) if strip.values is None else strip.values.astype(float, copy=False)
    return sparse.csc_array((values, strip.codes, np.arange(len(rows) + 1)), (strip.size, len(rows))) @ rows
