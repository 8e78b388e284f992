"""Move columns in and out of a least-squares fit by rotating its triangular factor."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack

from bigreg.linalg.solve import Solution, Tolerance, solve
from bigreg.linalg.triangular import column_norms, invert_upper, triangle

_CANCELLING = 1e-5  # Below this share of the present RSS, a new one is not found by subtraction.
_FEW = 16  # Up to so many columns move one by one, and the inverse follows them. More move as a block.
_MOST_LOST = 1e3  # An inverse that loses a larger entry has cancelled too many digits, and is made anew.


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
        in_place = np.count_nonzero(kept == np.arange(len(kept)))
        self.active, self._inverse = kept[:in_place].tolist(), None
        self._activate(kept[in_place:].tolist())
        self.dormant = np.setdiff1d(np.arange(self.matrix.shape[1] - 1), kept).tolist()
        return self

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.matrix, twin.active, twin.dormant = self.matrix.copy(), self.active[:], self.dormant[:]
        twin._inverse = None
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
        """The inverse of the active triangle, transposed as the matrix lies, with zeros for other columns.

        A column of it points along what that column alone adds to the model.
        """
        if self._inverse is None:
            self._inverse = np.zeros((len(self.matrix), self.matrix.shape[1] - 1))
            inverse = invert_upper(self.matrix[: self.rank].take(self.active, axis=1))
            self._inverse[: self.rank, self.active] = inverse.T
        return self._inverse[: self.rank]

    def enter(self, columns: Sequence[int]) -> None:
        if len(columns):
            kept = self._entering(columns).kept
            self._activate(np.take(columns, kept).tolist())
            self.dormant += np.delete(columns, kept).tolist()

    def leave(self, columns: Iterable[int]) -> None:
        """Take columns out. Dormant ones that they aliased take their place."""
        leaving = set(columns)
        if not leaving:
            return
        places = [place for place, column in enumerate(self.active) if column in leaving]
        if len(places) > _FEW:
            later = [column for column in self.active[places[0] :] if column not in leaving]
            self.active, self._inverse = self.active[: places[0]], None
            self._activate(later)
        else:
            for place in reversed(places):
                self._deactivate(place)
        waiting, self.dormant = [column for column in self.dormant if column not in leaving], []
        self.enter(waiting)

    def after_entering(self, blocks: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
        """The rank and the RSS if each block of columns, by itself, were to enter."""
        below, before = self.matrix[self.rank :], self.rss
        first = np.array([block[0] for block in blocks], dtype=np.intp)
        squares = np.einsum("ij,ij->j", below, below)[first]
        # No unit column inherits more rounding than this from the active ones.
        inherited = self.tolerance.rounding @ np.sqrt(np.einsum("ij,ij->j", self.inverse, self.inverse))
        limit = np.maximum(self.tolerance.floor, self.tolerance.rounding + inherited)[first]
        plain = (squares > limit**2) & np.array([len(block) == 1 for block in blocks], dtype=bool)
        rss = before - (below[:, -1] @ below)[first] ** 2 / np.where(plain, squares, np.inf)
        rank = np.full(len(blocks), self.rank + 1)
        for number in np.flatnonzero(~plain | (rss <= _CANCELLING * before)).tolist():
            solution = self._entering(blocks[number])
            rank[number], rss[number] = self.rank + solution.rank, solution.rss
        return rank, rss

    def losses(self, blocks: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """The rank lost and the RSS gained if each block of columns, by itself, were to leave."""
        inverse, dormant = self.inverse, np.array(self.dormant, dtype=np.intp)
        explained, tolerance = self.matrix[: self.rank, [*dormant, -1]], self._tolerance_of(self.dormant)
        first = np.array([block[0] for block in blocks], dtype=np.intp)
        lengths = np.sqrt(np.einsum("ij,ij->j", inverse, inverse))
        # One column loses one direction, unless it is dormant or a dormant one has that direction too.
        along = (explained.T @ inverse / np.where(lengths > 0, lengths, 1))[:, first].T
        regains = abs(along[:, :-1]) > np.maximum(tolerance.rounding, tolerance.floor)
        df = ((lengths[first] > 0) & ~regains.any(axis=1)).astype(int)
        sum_sq = df * along[:, -1] ** 2
        for number, block in enumerate(blocks):
            if len(block) > 1:
                lost = np.compress(lengths[block] > 0, block)
                others = np.flatnonzero(~np.isin(dormant, block))
                along = _reflect(explained.take([*others, -1], axis=1), inverse[:, lost])[: len(lost)]
                regained = solve(triangle(along), tolerance[others], len(along))
                df[number], sum_sq[number] = len(along) - regained.rank, regained.rss
        return df, sum_sq

    def loss_after(self, earlier: list[int], block: list[int]) -> tuple[int, float]:
        """The rank lost and the RSS gained if a block were to leave when the `earlier` columns have."""
        if self.dormant:
            reduced = self.copy()
            reduced.leave(earlier)
            (df,), (sum_sq,) = reduced.losses([block])
            return df, sum_sq
        along = _reflect(self.matrix[: self.rank, -1:].copy(), self.inverse[:, earlier + block])
        return len(block), float(np.square(along[len(earlier) :][: len(block)]).sum())

    def _tolerance_of(self, columns: Sequence[int]) -> Tolerance:
        """The tolerance of some columns' residuals on the active ones, whose rounding they inherit."""
        own = self.tolerance[np.array(columns, dtype=np.intp)]
        slopes = self.matrix[: self.rank, list(columns)].T @ self.inverse
        return Tolerance(own.rounding + abs(slopes) @ self.tolerance.rounding, own.floor)

    def _entering(self, columns: Sequence[int]) -> Solution:
        residuals = triangle(self.matrix[self.rank :, [*columns, -1]])
        return solve(residuals, self._tolerance_of(columns), self.max_rank - self.rank)

    def _activate(self, columns: list[int]) -> None:
        """Reflect only the rows in which the columns have a residual."""
        if not columns:
            return
        residuals = self.matrix[self.rank :, columns]
        depth = np.flatnonzero(residuals.any(axis=1))[-1] + 1
        panel = _reflect(self.matrix[self.rank : self.rank + depth], residuals[:depth])
        panel[:, columns] = np.triu(panel[:, columns])
        if self._inverse is None or len(columns) > _FEW:
            self._inverse = None
        else:
            for row, column in enumerate(columns, start=self.rank):
                self._inverse[row] = -self.matrix[:row, column] @ self._inverse[:row]
                self._inverse[row, column] = 1
                self._inverse[row] /= self.matrix[row, column]
        self.active += columns

    def _deactivate(self, place: int) -> None:
        """Take a column out of the triangle. Givens rotations clear the later ones below the diagonal."""
        leaving, matrix, inverse = self.active.pop(place), self.matrix, self._inverse
        rotated = [(array.reshape(-1), array.shape[1]) for array in (matrix, inverse) if array is not None]
        for row, column in enumerate(self.active[place:], start=place):
            upper, lower = matrix.item(row, column), matrix.item(row + 1, column)
            length = math.hypot(upper, lower)
            cosine, sine = upper / length, lower / length
            for flat, width in rotated:
                blas.drot(flat, flat, cosine, sine, width, row * width, 1, (row + 1) * width, 1, True, True)
            matrix[row + 1, column] = 0
        if inverse is not None:
            inverse[:, leaving] = 0
            if abs(inverse[self.rank]).max() > _MOST_LOST:
                self._inverse = None


def _reflect(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Apply to `rows`, in place, the reflections that make `basis` a triangle."""
    if basis.size:
        reflectors, scales = lapack.dgeqrf(basis, lwork=64 * basis.shape[1])[:2]
        room = 64 * (rows.shape[1] + 65)
        rows[:] = lapack.dormqr("R", "N", reflectors, scales, rows.T, room, overwrite_c=True)[0].T
    return rows
