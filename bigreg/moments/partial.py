"""The least-squares summary of some rows. It depends on those rows alone, and merges by label."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from bigreg.design.cells import Cell, aligned, compact, crossed
from bigreg.design.coding import Monomial, Term
from bigreg.design.rows import Rows
from bigreg.expressions.values import Level
from bigreg.linalg.block_qr import Grouping, factor_rows
from bigreg.linalg.grouped import GroupedFactor
from bigreg.moments.layout import Layout
from bigreg.moments.row_order import RowOrder

# A monomial on the rows where some factors take the levels of a cell, and zero elsewhere.
Column: TypeAlias = tuple[Monomial, Term, Cell]
RESPONSE: Column = ((("<response>", 0),), (), ())


@dataclass(frozen=True)
class Counts:
    """How many rows were used, had zero weight or were incomplete."""

    nobs: int = 0  # Used, with a positive weight.
    n_zero_weight: int = 0
    n_missing: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)
    log_weights: float = 0.0  # The sum of the logs of the positive weights.
    order: RowOrder | None = field(default=None, compare=False)  # None if it is not known.

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray | None) -> Self:
        """The counts of rows under working `weights`. The logs are of the rows' own weights."""
        nobs, own = len(rows) if weights is None else int(np.count_nonzero(weights)), rows.weights
        log_weights = 0.0 if own is None else float(np.log(own if own.all() else own[own > 0]).sum())
        return cls(
            nobs, len(rows) - nobs, rows.n_missing, rows.missing, log_weights, RowOrder.of(rows, weights)
        )

    def alike(self, other: Self) -> bool:
        """Whether the sums of the response and of the weights' logs are the same, in whatever order."""
        if abs(self.log_weights - other.log_weights) > 1e-9 * (self.nobs + abs(self.log_weights)):
            return False
        ours, theirs = self.order, other.order
        if not (ours and theirs):
            return True
        return not max(abs(ours.total - theirs.total), abs(ours.size - theirs.size)) > 1e-9 * ours.size

    def __add__(self, other: Self) -> Self:
        missing = {
            n: self.missing.get(n, 0) + other.missing.get(n, 0) for n in {**self.missing, **other.missing}
        }
        order = self.order + other.order if self.order and other.order else self.order or other.order
        known = all(counts.order or not counts.nobs for counts in (self, other))
        return type(self)(
            self.nobs + other.nobs,
            self.n_zero_weight + other.n_zero_weight,
            self.n_missing + other.n_missing,
            missing,
            self.log_weights + other.log_weights,
            order if known else None,
        )


@dataclass(frozen=True, eq=False)
class Partial:
    """A grouped factor with the meaning of its columns. Its groups are the cells of `grouped_by`."""

    counts: Counts = field(default_factory=Counts)
    levels: Mapping[str, tuple[Level, ...]] = field(default_factory=dict)  # Those met, in any order.
    grouped_by: Term = ()
    groups: tuple[Cell, ...] = ()
    columns: tuple[Column, ...] = ()
    factor: GroupedFactor = field(default_factory=GroupedFactor.empty)

    @classmethod
    def of(
        cls,
        layout: Layout,
        rows: Rows,
        response: np.ndarray,
        weights: np.ndarray | None,
        counts: Counts | None = None,
    ) -> Self:
        """Summarise `rows`, with a response and weights that need not be the spec's own."""
        counts = counts or Counts.of(rows, weights)
        factors = {label: compact(rows.factor(label)) for label in layout.factors}
        layout.check({label: len(coded.levels) for label, coded in factors.items()})
        # As in R, a level counts even if all its rows have zero weight.
        levels = {label: coded.levels for label, coded in factors.items()}
        if not counts.nobs:
            return cls(counts, levels)
        if weights is not None and counts.n_zero_weight:
            positive = np.flatnonzero(weights)
            rows, response, weights = rows.take(positive), response.take(positive), weights.take(positive)
            factors = {label: compact(rows.factor(label)) for label in layout.factors}

        cells = {term: crossed([factors[label] for label in term]) for term in layout.groupings}
        order = sorted(cells, key=lambda term: -len(cells[term][1]))
        groupings = [
            Grouping(cells[term][0], len(cells[term][1]), [rows.product(m) for m in layout.groupings[term]])
            for term in order
        ]
        columns: list[Column] = [((), term, cell) for term in order[1:] for cell in cells[term][1]]
        columns += [
            (m, term, cell) for term in order for m in layout.groupings[term] for cell in cells[term][1]
        ]
        columns += [(monomial, (), ()) for monomial in layout.numbers]
        factor = factor_rows(groupings, [*map(rows.product, layout.numbers), response], weights)
        grouped_by, groups = (order[0], cells[order[0]][1]) if order else ((), ((),))
        return cls(counts, levels, grouped_by, groups, (*columns, RESPONSE), factor)

    def merge(self, other: Self, layout: Layout) -> Self:
        """The summary of both sets of rows."""
        counts = self.counts + other.counts
        levels = {
            label: aligned(self.levels.get(label, ()), other.levels.get(label, ()))[0]
            for label in layout.factors
        }
        layout.check({label: len(met) for label, met in levels.items()})
        if not (self.groups and other.groups):
            return replace(self if self.groups else other, counts=counts, levels=levels)
        grouped_by = max(self, other, key=lambda partial: len(partial.groups)).grouped_by
        left, right = self.regrouped(grouped_by), other.regrouped(grouped_by)
        groups, group_places = aligned(left.groups, right.groups)
        columns, column_places = aligned(left.columns, right.columns)
        factor = left.factor.merge(right.factor, group_places, column_places)
        return type(self)(counts, levels, grouped_by, groups, columns, factor)

    def regrouped(self, term: Term) -> Self:
        """The same summary, grouped by another of its layout's sets of factors."""
        if term == self.grouped_by:
            return self
        chosen = [place for place, column in enumerate(self.columns) if column[:2] == ((), term)]
        others = [column for column in self.columns if column[:2] != ((), term)]
        return replace(
            self,
            grouped_by=term,
            groups=tuple(self.columns[place][2] for place in chosen),
            columns=(*(((), self.grouped_by, cell) for cell in self.groups), *others),
            factor=self.factor.regroup(np.array(chosen)),
        )
