"""Move columns in and out of a least-squares fit by rotating its triangular factor."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from scipy.linalg import blas

from bigreg.linalg.solve import Solution, Tolerance, solve
from bigreg.linalg.triangular import column_norms, invert_upper, triangle

_CANCELLING = 1e-5  # Below this share of the present RSS, a new one is not found by subtraction.


class Workspace:
    """[X y], rotated so that the columns in the model form a triangle in the first rows.

    The rows below hold the residuals of all other columns, so every candidate is scored at once. A
    column of the model is `active` if it is in the triangle, and `dormant` while it is aliased.
    """

    def __init__(self, factor: np.ndarray, tolerance: Tolerance, max_rank: int) -> None:
        """The model without any column."""
        scale = column_norms(factor[:, :-1])
        scale[scale == 0] = 1
        self.matrix = np.ascontiguousarray(factor / np.append(scale, 1))
        self.tolerance = Tolerance(tolerance.rounding / scale, tolerance.floor / scale)
        self.max_rank = max_rank
        self.active: list[int] = []
        self.dormant: list[int] = []
        self._inverse: np.ndarray | None = None

    def fill(self, kept: np.ndarray) -> Self:
        """Enter all columns into an empty model, given those that are not aliased."""
        for column in kept.tolist():
            self._activate(column)
        self.dormant = np.setdiff1d(np.arange(self.matrix.shape[1] - 1), kept).tolist()
        return self

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.matrix, twin.active, twin.dormant = self.matrix.copy(), self.active[:], self.dormant[:]
        return twin

    @property
    def rank(self) -> int:
        return len(self.active)

    @property
    def rss(self) -> float:
        residuals = self.matrix[self.rank :, -1]
        return float(residuals @ residuals) if self.rank < self.max_rank else 0.0

    @property
    def inverse(self) -> np.ndarray:
        """Of the active triangle."""
        if self._inverse is None:
            self._inverse = invert_upper(self.matrix[: self.rank].take(self.active, axis=1))
        return self._inverse

    def enter(self, columns: Sequence[int]) -> None:
        if not len(columns):
            return
        kept = set(self._entering(columns).kept.tolist())
        for place, column in enumerate(columns):
            if place in kept:
                self._activate(column)
            else:
                self.dormant.append(column)

    def leave(self, columns: Iterable[int]) -> None:
        """Take columns out. Dormant ones that they aliased take their place."""
        leaving = set(columns)
        if not leaving:
            return
        for place in reversed([place for place, column in enumerate(self.active) if column in leaving]):
            self._deactivate(place)
        waiting, self.dormant = [column for column in self.dormant if column not in leaving], []
        self.enter(waiting)

    def after_entering(self, blocks: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
        """The rank and the RSS if each block of columns, by itself, were to enter."""
        below, before = self.matrix[self.rank :], self.rss
        first = np.array([block[0] for block in blocks], dtype=np.intp)
        squares = np.einsum("ij,ij->j", below, below)[first]
        # No unit column inherits more rounding than this from the active ones.
        inherited = np.linalg.norm(self.tolerance.rounding[self.active] @ abs(self.inverse))
        limit = np.maximum(self.tolerance.floor, self.tolerance.rounding + inherited)[first]
        plain = (squares > limit**2) & np.array([len(block) == 1 for block in blocks], dtype=bool)
        rss = before - (below[:, -1] @ below)[first] ** 2 / np.where(plain, squares, np.inf)
        rank = np.full(len(blocks), self.rank + 1)
        for number in np.flatnonzero(~plain | (rss <= _CANCELLING * before)).tolist():
            solution = self._entering(blocks[number])
            rank[number], rss[number] = self.rank + solution.rank, solution.rss
        return rank, rss

    def losses(self, blocks: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
        """The rank lost and the RSS gained if each block of columns, by itself, were to leave."""
        inverse, effects = self.inverse, self.matrix[: self.rank, -1]
        places = {column: place for place, column in enumerate(self.active)}
        df, sum_sq = np.ones(len(blocks), dtype=int), np.zeros(len(blocks))
        plain = np.array([len(block) == 1 and not self.dormant for block in blocks], dtype=bool)
        rows = [places[block[0]] for block, alone in zip(blocks, plain.tolist(), strict=True) if alone]
        sum_sq[plain] = ((inverse @ effects) ** 2 / np.einsum("ij,ij->i", inverse, inverse))[rows]
        dormant, tolerance = np.array(self.dormant, dtype=np.intp), self._tolerance_of(self.dormant)
        for number in np.flatnonzero(~plain).tolist():
            block = blocks[number]
            # These rows of the inverse span what the block adds to the other active columns.
            lost = np.linalg.qr(inverse[[places[column] for column in block if column in places]].T)[0]
            others = np.flatnonzero(~np.isin(dormant, block))
            along = lost.T @ self.matrix[: self.rank, [*dormant[others], -1]]
            regained = solve(triangle(along), tolerance[others], len(along))
            df[number], sum_sq[number] = len(along) - regained.rank, regained.rss
        return df, sum_sq

    def _tolerance_of(self, columns: Sequence[int]) -> Tolerance:
        """For their residuals on the active columns, whose rounding they inherit."""
        own = self.tolerance[np.array(columns, dtype=np.intp)]
        slopes = self.inverse @ self.matrix[: self.rank, list(columns)]
        return Tolerance(own.rounding + self.tolerance.rounding[self.active] @ abs(slopes), own.floor)

    def _entering(self, columns: Sequence[int]) -> Solution:
        residuals = triangle(self.matrix[self.rank :, [*columns, -1]])
        return solve(residuals, self._tolerance_of(columns), self.max_rank - self.rank)

    def _activate(self, column: int) -> None:
        """One reflection, of only the rows in which the column has a residual."""
        depth = np.flatnonzero(self.matrix[self.rank :, column])[-1] + 1
        panel = self.matrix[self.rank : self.rank + depth]
        if depth > 1:
            reflector = panel[:, column] / math.copysign(np.linalg.norm(panel[:, column]), panel[0, column])
            reflector[0] += 1
            blas.dger(-1 / reflector[0], reflector @ panel, reflector, a=panel.T, overwrite_a=True)
            panel[1:, column] = 0
        self.active.append(column)
        self._inverse = None

    def _deactivate(self, place: int) -> None:
        """Each later column now reaches one row below the diagonal, which a Givens rotation clears."""
        del self.active[place]
        width = self.matrix.shape[1]
        flat = self.matrix.reshape(-1)
        for row, column in enumerate(self.active[place:], start=place):
            top = row * width
            upper, lower = flat.item(top + column), flat.item(top + width + column)
            length = math.hypot(upper, lower)
            blas.drot(flat, flat, upper / length, lower / length, width, top, 1, top + width, 1, True, True)
            flat[top + width + column] = 0
        self._inverse = None
