"""The model matrix of some rows, and its products, which never spell the factors out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.design.coding import Coding, Monomial, Term
from bigreg.design.rows import Rows
from bigreg.design.variables import level_label
from bigreg.errors import DataError, suggestion
from bigreg.linalg.block import joint_codes

_CHUNK = 1 << 17  # Numbers of a product worked on at once, so that they stay in cache.


@dataclass(frozen=True, eq=False)
class Matrix:
    """Rows whose factors are coded by a model's levels."""

    coding: Coding
    rows: Rows
    codes: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, coding: Coding, rows: Rows, drop_unseen: bool = False) -> Self:
        """A row with a level that the model has not seen is an error, or is left out."""
        codes = {}
        for label, known in coding.levels.items():
            coded, places = rows.factor(label), {level: code for code, level in enumerate(known)}
            lookup = np.array([places.get(level, -1) for level in coded.levels], dtype=np.intp)
            codes[label] = lookup.take(coded.codes)
            if lookup.min(initial=0) < 0 and len(unseen := np.flatnonzero(codes[label] < 0)):
                if drop_unseen:
                    return cls.of(coding, rows.take(np.flatnonzero(codes[label] >= 0)), drop_unseen)
                name = level_label(coded.levels[coded.codes[unseen[0]]])
                raise DataError(
                    f"The factor {label} has the level {name!r} in {rows.origin}, which the fit never met "
                    f'(unseen="null" gives such rows nulls){suggestion(name, map(level_label, known))}'
                )
        return cls(coding, rows, codes)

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

    def times(self, matrix: Matrix) -> np.ndarray:
        """X B, a row for each row."""
        result = np.empty((len(matrix.rows), len(self.constant)))
        for chunk, product in self._chunks(matrix):
            result[chunk] = product
        return result

    def vector(self, matrix: Matrix) -> np.ndarray:
        """X b, where B is one column."""
        return self.times(matrix)[:, 0]

    def squared_norms(self, matrix: Matrix) -> np.ndarray:
        """The sum of squares of each row of X B. With the inverse of R for B, that is x' inv(X'X) x."""
        result = np.empty(len(matrix.rows))
        for chunk, product in self._chunks(matrix):
            np.einsum("ij,ij->i", product, product, out=result[chunk])
        return result

    def _chunks(self, matrix: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
        rows = matrix.rows
        numbers = [rows.product(monomial) for monomial in self.monomials]
        sparse = [
            (
                joint_codes([matrix.codes[label] for label in term], sizes),
                rows.product(m) if m else None,
                table,
            )
            for term, sizes, m, table in self.tables
        ]
        step = max(_CHUNK // max(len(self.constant), 4), 16 * len(numbers), 256)
        for first in range(0, len(rows), step):
            chunk = slice(first, min(first + step, len(rows)))
            dense = np.empty((len(numbers), chunk.stop - first))
            for column, out in zip(numbers, dense, strict=True):
                out[:] = column[chunk]
            product = np.dot(dense.T, self.slopes)
            product += self.constant
            for cells, values, table in sparse:
                effects = table.take(cells[chunk], axis=0)
                product += effects if values is None else effects * values[chunk, None]
            yield chunk, product
