"""The partials of many groups in shared arrays, so that no step costs a Python call for each group."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bigreg.design.cells import Cell, compact, crossed, united
from bigreg.design.coding import Monomial, Term
from bigreg.design.keys import Key
from bigreg.design.rows import Rows
from bigreg.expressions.calls import MAX_COLUMNS
from bigreg.expressions.values import Coded
from bigreg.lazy import cached_property
from bigreg.linalg.grouped import GroupedFactor
from bigreg.linalg.one_hot import OneHot
from bigreg.linalg.stacked import StackedFactor
from bigreg.moments.key_counts import KeyCounts
from bigreg.moments.layout import Layout
from bigreg.moments.partial import RESPONSE, Column, Partial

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
class KeyedRows:
    """Usable rows, each with one of some keys, and a response and weights that need not be the spec's own."""

    layout: Layout
    rows: Rows
    response: np.ndarray
    weights: np.ndarray | None
    keys: tuple[Key, ...]
    codes: np.ndarray  # Each row's place among the keys.
    tallies: KeyCounts  # Without the levels.

    @cached_property
    def factors(self) -> dict[str, Coded]:
        return {label: compact(self.rows.factor(label)) for label in self.layout.factors}

    @cached_property
    def cells(self) -> dict[Term, tuple[np.ndarray, tuple[Cell, ...]]]:
        """Each row's cell in each set of factors, and those cells."""
        terms = self.layout.groupings if len(self.rows) else ()
        return {term: crossed([self.factors[label] for label in term]) for term in terms}

    @property
    def first(self) -> tuple[np.ndarray | None, tuple[Cell, ...]]:
        """The `cells` of the first set of factors. Without factors there is one cell, and no codes."""
        return next(iter(self.cells.values()), (None, () if self.layout.groupings else ((),)))

    @property
    def blocks(self) -> list[tuple[Monomial, Term]]:
        """The monomial and the factors of each run of columns that is spelled out."""
        indicators: list[tuple[Monomial, Term]] = [((), term) for term in list(self.cells)[1:]]
        return indicators + [(m, term) for term in self.cells for m in self.layout.groupings[term]]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        spelled = ((m, term, cell) for m, term in self.blocks for cell in self.cells[term][1])
        return (*spelled, *((monomial, (), ()) for monomial in self.layout.numbers), RESPONSE)

    @property
    def numbers(self) -> list[np.ndarray]:
        """The last columns, which are not spelled out."""
        return [*map(self.rows.product, self.layout.numbers), self.response]

    @cached_property
    def shape(self) -> Shape | None:
        """The shape of the rows' stack, or None if they have too many levels for one."""
        sizes = {label: len(factor.levels) for label, factor in self.factors.items()}
        if not Shape(0, 0, 0).suits(self.layout, sizes):  # Then their cells cannot even be counted.
            return None
        shape = Shape(len(self.keys), len(self.first[1]), len(self.columns))
        return shape if shape.suits(self.layout, sizes) else None

    @property
    def labels(self) -> "Stack":
        """The rows' stack, with its labels and counts but without its factor."""
        return Stack(
            self.keys, self.first[1], self.columns, self.tallies.with_levels(self.factors, self.codes)
        )

    def add_to(self, factor: StackedFactor, columns: np.ndarray, cells: np.ndarray, keys: np.ndarray) -> None:
        """Add the rows in place, given where their columns, cells and keys belong."""
        one_hots, start, first = [], 0, self.first[0]
        for monomial, term in self.blocks:
            codes, met = self.cells[term]
            values = self.rows.product(monomial) if monomial else None
            one_hots.append(OneHot(columns[start:].take(codes), len(factor.means), values))
            start += len(met)
        own_cells = None if first is None else cells.take(first)
        factor.add_rows(
            keys.take(self.codes), own_cells, self.numbers, columns[start:], one_hots, self.weights
        )


@dataclass(frozen=True, eq=False)
class Stack:
    """A stacked factor with the meaning of its problems, cells and columns. It merges by label."""

    keys: tuple[Key, ...] = ()
    cells: tuple[Cell, ...] = ()
    columns: tuple[Column, ...] = ()
    tallies: KeyCounts = field(default_factory=KeyCounts.empty)
    factor: StackedFactor = field(default_factory=lambda: StackedFactor.zeros(0, 0, 0))

    @classmethod
    def of_one(cls, key: Key, partial: Partial, layout: Layout) -> Self:
        one = partial.regrouped(first_grouping(layout)) if partial.groups else partial
        return cls((key,), one.groups, one.columns, KeyCounts.of_one(one), StackedFactor.of_one(one.factor))

    @classmethod
    def merged(cls, stacks: Sequence[Self], layout: Layout, in_place: bool = False) -> Self | None:
        """The stack of all their rows, or None if they have too many levels. It may use the first one up."""
        stacks = [stack for stack in stacks if stack.keys]
        if len(stacks) < 2:
            return stacks[0] if stacks else cls()
        if not (room := cls._with_room(stacks, layout, in_place)):
            return None
        for stack, places in zip(stacks[1:], room[1], strict=True):
            room[0].factor.add(stack.factor, *places)
        return room[0]

    @property
    def shape(self) -> Shape:
        return Shape(len(self.keys), len(self.cells), len(self.columns))

    def absorb(self, rows: KeyedRows) -> "Stack | None":
        """The stack with rows added, perhaps in place, or None if they have too many levels."""
        if not (room := Stack._with_room([self, rows.labels], rows.layout, in_place=True)):
            return None
        if len(rows.codes):
            rows.add_to(room[0].factor, *room[1][0])
        return room[0]

    @classmethod
    def _with_room(
        cls, stacks: Sequence[Self], layout: Layout, in_place: bool
    ) -> tuple[Self, list[tuple[np.ndarray, ...]]] | None:
        """The first stack with the labels and tallies of all, and where the others' own labels belong."""
        keys, key_places = united([stack.keys for stack in stacks])
        cells, cell_places = united([stack.cells for stack in stacks])
        columns, column_places = united([stack.columns for stack in stacks])
        names = {name for stack in stacks for name in stack.tallies.names}
        sizes = Counter(name[1] for name in names if name[0] == "level")
        if not Shape(len(keys), len(cells), len(columns)).suits(layout, sizes):
            return None
        factor, shape = stacks[0].factor, (len(columns), len(cells), len(keys))
        factor = factor if in_place and shape == factor.means.shape else factor.grown(*shape)
        tallies = KeyCounts.summed([stack.tallies for stack in stacks], key_places, len(keys))
        places = list(zip(column_places, cell_places, key_places, strict=True))
        return cls(keys, cells, columns, tallies, factor), [*places[1:]]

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
            one.weights[filled, 0], (origin * ~spelled)[kept], means[kept].T, one.root(0)[:, kept]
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
