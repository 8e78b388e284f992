"""The partials of many groups in shared arrays, so that no step costs a Python call for each group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bigreg.design.cells import Cell, aligned, crossed
from bigreg.design.coding import Monomial, Term
from bigreg.design.keys import Key
from bigreg.design.rows import Rows
from bigreg.expressions.calls import MAX_COLUMNS
from bigreg.expressions.values import Coded
from bigreg.linalg.grouped import GroupedFactor
from bigreg.linalg.stacked import Slabs, StackedFactor
from bigreg.linalg.triangular import triangle
from bigreg.moments.layout import Layout
from bigreg.moments.partial import RESPONSE, Column, Partial
from bigreg.moments.tallies import Tallies
from bigreg.storage import record

# Every group has room for the levels of all, so a stack suits only factors with few levels, or few groups.
_FEW_LEVELS = 64
_FEW_CELLS = 1_000_000


@dataclass(frozen=True)
class Shape:
    """The size of a stack. The layout's first set of factors makes its cells; others are spelled out."""

    groups: int
    cells: int
    columns: int

    def suits(self, layout: Layout, sizes: Mapping[str, int]) -> bool:
        """Whether little of it would be empty. `sizes` are the factors' numbers of levels."""
        return (
            self.columns - len(layout.numbers) - 1 <= _FEW_LEVELS
            and (self.cells <= _FEW_LEVELS or self.cells * self.groups <= _FEW_CELLS)
            and layout.limit.width(sizes) <= MAX_COLUMNS
        )

    @property
    def nbytes(self) -> int:
        return 8 * self.groups * (self.columns + 2 * self.cells) * (self.columns + 1)


@dataclass(frozen=True, eq=False)
class Spelling:
    """The columns of a stack on the rows of one batch."""

    layout: Layout
    rows: Rows
    cells: dict[Term, tuple[np.ndarray, tuple[Cell, ...]]]  # Each row's cell in each set of factors.

    @classmethod
    def of(cls, layout: Layout, rows: Rows, factors: Mapping[str, Coded]) -> Self:
        cells = {term: crossed([factors[label] for label in term]) for term in layout.groupings if len(rows)}
        return cls(layout, rows, cells)

    @property
    def first(self) -> tuple[Cell, ...]:
        """The cells of the first set of factors."""
        return next((cells for _, cells in self.cells.values()), () if self.layout.groupings else ((),))

    @property
    def blocks(self) -> list[tuple[Monomial, Term]]:
        """The monomial and the factors of each run of columns that is spelled out."""
        indicators: list[tuple[Monomial, Term]] = [((), term) for term in list(self.cells)[1:]]
        return indicators + [(m, term) for term in self.cells for m in self.layout.groupings[term]]

    @property
    def columns(self) -> tuple[Column, ...]:
        spelled = ((m, term, cell) for m, term in self.blocks for cell in self.cells[term][1])
        return (*spelled, *((monomial, (), ()) for monomial in self.layout.numbers), RESPONSE)

    def add_to(
        self, factor: StackedFactor, columns: np.ndarray, cells: np.ndarray, groups: np.ndarray
    ) -> None:
        """Add the rows in place, given where the columns and cells belong, and each row's group."""
        rows, (width, _, size) = self.rows, factor.means.shape
        if not len(rows):
            return
        slabs = Slabs.of(groups, size, width)
        codes = {term: slabs.arrange(codes, np.intp) for term, (codes, _) in self.cells.items()}
        blocks = [(term, slabs.arrange(rows.product(m)) if m else None) for m, term in self.blocks]
        numbers = [slabs.arrange(column) for column in (*map(rows.product, self.layout.numbers), rows.target)]
        weights = slabs.arrange(1.0 if rows.weights is None else rows.weights)
        first = cells.take(next(iter(codes.values()))) if codes else np.zeros(len(weights), np.intp)
        absent = np.setdiff1d(np.arange(width), columns)
        for problems, run in slabs.slabs:
            x, start = np.empty((width, run.stop - run.start)), 0
            x[absent] = 0
            for term, values in blocks:
                block = codes[term][run] == np.arange(len(self.cells[term][1]))[:, None]
                x[columns[start : start + len(block)]] = block if values is None else block * values[run]
                start += len(block)
            for column, place in zip(numbers, columns[start:], strict=True):
                x[place] = column[run]
            shape = (-1, len(problems))
            factor.absorb(
                problems, first[run].reshape(shape), x.reshape(width, *shape), weights[run].reshape(shape)
            )


@record("stack")
@dataclass(frozen=True, eq=False)
class Stack:
    """A stacked factor with the meaning of its problems, cells and columns. It merges by label."""

    keys: tuple[Key, ...] = ()
    cells: tuple[Cell, ...] = ()
    columns: tuple[Column, ...] = ()
    tallies: Tallies = field(default_factory=Tallies.empty)
    factor: StackedFactor = field(default_factory=lambda: StackedFactor.zeros(0, 0, 0))

    @property
    def shape(self) -> Shape:
        return Shape(len(self.keys), len(self.cells), len(self.columns))

    def merge(self, other: Self, layout: Layout) -> Self | None:
        """The summary of both sets of rows, or None if they have too many levels between them."""
        if not (self.keys and other.keys):
            return self if self.keys else other
        if not (room := self._with_room(other, layout, copy=True)):
            return None
        room[0].factor.add(other.factor, *room[1:])
        return room[0]

    def absorb(
        self, spelling: Spelling, keys: tuple[Key, ...], codes: np.ndarray, tallies: Tallies
    ) -> Self | None:
        """Like `merge`, for rows with their places among `keys`. It may use this stack up."""
        labels = type(self)(keys, spelling.first, spelling.columns, tallies)
        if not (room := self._with_room(labels, spelling.layout, copy=False)):
            return None
        stack, columns, cells, groups = room
        spelling.add_to(stack.factor, columns, cells, groups.take(codes))
        return stack

    def _with_room(
        self, other: Self, layout: Layout, copy: bool
    ) -> tuple[Self, np.ndarray, np.ndarray, np.ndarray] | None:
        """This stack with the other's labels and tallies, and the places of its columns, cells and groups."""
        keys, groups = aligned(self.keys, other.keys)
        cells, cell_places = aligned(self.cells, other.cells)
        columns, column_places = aligned(self.columns, other.columns)
        ours, theirs = self.tallies.levels(), other.tallies.levels()
        sizes = {label: len({*ours.get(label, ()), *theirs.get(label, ())}) for label in layout.factors}
        if not Shape(len(keys), len(cells), len(columns)).suits(layout, sizes):
            return None
        shape = len(columns), len(cells), len(keys)
        factor = self.factor.grown(*shape) if copy or shape != self.factor.means.shape else self.factor
        stack = type(self)(keys, cells, columns, self.tallies.add(other.tallies, groups, len(keys)), factor)
        return stack, column_places, cell_places, groups

    def partial(self, group: int, layout: Layout) -> Partial:
        """The partial of one group, with only the cells that it has."""
        counts, levels = self.tallies.counts(group), self.tallies.levels(group)
        if not counts.nobs:
            return Partial(counts, levels)
        one, grouped_by = self.factor.take(np.array([group])), first_grouping(layout)
        origin, means = (array[..., 0] for array in one.centred())
        filled = np.flatnonzero(one.weights)
        groups = tuple(self.cells[place] for place in filled)
        # A partial keeps an origin for its plain numbers alone.
        spelled = np.array([bool(term) for _, term, _ in self.columns])
        means = means[:, filled] + (origin * spelled)[:, None]
        indicators = zip(self.columns, means.any(axis=1), strict=True)
        present = {((), ()), *((grouped_by, cell) for cell in groups)}
        present |= {(term, cell) for (monomial, term, cell), found in indicators if found and not monomial}
        kept = [place for place, column in enumerate(self.columns) if column[1:] in present]
        factor = GroupedFactor(
            one.weights[filled, 0], (origin * ~spelled)[kept], means[kept].T, triangle(one.within[:, kept, 0])
        )
        return Partial(counts, levels, grouped_by, groups, tuple(self.columns[k] for k in kept), factor)


def first_grouping(layout: Layout) -> Term:
    """The factors whose cells a stack has. They follow from the formula alone, so that stacks merge."""
    return next(iter(layout.groupings), ())


def within_levels(columns: Sequence[Column], levels: Mapping[str, Sequence]) -> list[int]:
    """The places of the columns whose cells hold only these levels."""
    known = {label: set(some) for label, some in levels.items()}
    return [
        place
        for place, (_, term, cell) in enumerate(columns)
        if all(level in known[label] for label, level in zip(term, cell, strict=True))
    ]
