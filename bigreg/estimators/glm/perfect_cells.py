"""Levels and cells whose outcome is predicted perfectly, such as a postcode without claims.

Their linear predictor is infinite, so their rows add nothing to the deviance and are set aside. They are
found by counting outcomes in the passes that the fit takes anyway.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from bigreg.design.cells import Cell, aligned, compact, crossed
from bigreg.design.coding import Coding, Term, contrast_of
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.engine import Reduction
from bigreg.errors import SeparationError
from bigreg.estimators.glm.families import Family, Observed
from bigreg.estimators.glm.fisher import FisherStep
from bigreg.estimators.glm.likelihood import Likelihood, NullModel, PerfectCells
from bigreg.estimators.irls import StepSums
from bigreg.expressions.values import RANDOM
from bigreg.moments.partial import Partial
from bigreg.sources.base import Batch

# A term's cells, and for each its rows at the lower limit, between the limits, and at the upper limit.
Tally: TypeAlias = tuple[tuple[Cell, ...], np.ndarray]
_NONE: Tally = (), np.zeros((0, 3), int)


class Screen:
    """The cells that a fit has set aside, and the `terms` in which its next pass looks for more."""

    def __init__(self, spec: Spec, family: Family, sampled: bool = False) -> None:
        self._spec, self._finite = spec, np.isfinite(family.limits) & (not sampled)  # A sample cannot tell.
        factors = {k for k, own in spec.variables.items() if own.kind != "number" and own.contrast != RANDOM}
        self.terms = tuple(term for term in spec.formula.terms if factors >= {*term} and self._finite.any())
        self.separated: tuple[PerfectCells, ...] = ()
        self._whole, self._rank, self._n_rows = Partial(), 0, 0  # Of all the rows; the number set aside.

    def sets_aside(self, tallies: Sequence[Tally], partial: Partial, rank: int) -> bool:
        """Whether the tallies of a pass show further perfect cells. With two limits, those may make more."""
        by_term = dict(zip(self.terms, tallies, strict=True))
        # With absorbed effects, the columns are numbered without the intercept.
        left_out = [column + bool(self._spec.formula.absorbed) for column in self._spec.left_out]
        found = perfect_cells(self._spec.coding(partial.levels), left_out, by_term) if by_term else []
        if not (found and self._finite.all()):
            self.terms = ()
        if found and not self.separated:
            self._whole, self._rank = partial, rank
        self.separated += tuple(found)
        return bool(found)

    def counting_all(self, partial: Partial) -> Partial:
        """As in R, the rows that are set aside still count, and so do their levels."""
        if not self.separated:
            return partial
        if not partial.counts.nobs:
            terms = " and ".join(dict.fromkeys(":".join(found.term) for found in self.separated))
            raise SeparationError(
                f"The data show separation: {self._spec.response.label} is predicted perfectly in every row "
                f"by {terms}, so nothing is left to estimate; leave that out of the formula."
            )
        self._n_rows = self._whole.counts.nobs - partial.counts.nobs
        return replace(partial, counts=replace(self._whole.counts, order=None), levels=self._whole.levels)

    def noted(self, likelihood: Likelihood, rank: int) -> Likelihood:
        """The likelihood with what was set aside, given the rank of the other rows."""
        infinite = self._rank - rank if self.separated else 0
        return replace(likelihood, separated=self.separated, n_separated=self._n_rows, infinite=infinite)


def sides_of(separated: Sequence[PerfectCells], rows: Rows) -> np.ndarray:
    """The sign of each row's infinite predictor, or zero. The cells that were found first decide."""
    sides = np.zeros(len(rows), np.int8)
    for found in separated if len(rows) else ():
        (codes, cells), known = _cells(rows, found.term), dict(zip(found.cells, found.sides, strict=True))
        if (own := np.array([known.get(cell, 0) for cell in cells], np.int8)).any():
            sides += own.take(codes) * (sides == 0)
    return sides


def _cells(rows: Rows, term: Term) -> tuple[np.ndarray, tuple[Cell, ...]]:
    return crossed([compact(rows.factor(label)) for label in term])


@dataclass(frozen=True, eq=False)
class ScreenedStep(FisherStep):
    """A step without the rows of `separated`. Its aside is a `NullModel` and the tallies of `terms`."""

    separated: tuple[PerfectCells, ...] = ()
    terms: tuple[Term, ...] = ()

    def weigh(self, rows: Rows) -> StepSums:
        kept = rows
        if self.separated and (sides := sides_of(self.separated, rows)).any():
            kept = rows.take(np.flatnonzero(sides == 0))
        found = super().weigh(kept) if len(kept) else StepSums()
        null_model = found.aside
        if self.with_null_model and kept is not rows:  # The null model has all the rows.
            null_model = NullModel.of(self.family, self.family.observed(rows))
        return replace(found, aside=(null_model, _tallies(self.family, self.terms, kept)))

    def merge_asides(self, left: Any, right: Any) -> Any:
        return left[0] and super().merge_asides(left[0], right[0]), list(map(_joined, left[1], right[1]))


@dataclass(frozen=True, eq=False)
class Tallying(Reduction[list[Tally]]):
    """The tallies of `terms`, as a pass of their own over the `rows` that each batch gives."""

    spec: Spec
    family: Family
    terms: tuple[Term, ...]
    rows: Callable[[Batch], tuple[Rows, Observed]]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns

    def start(self) -> list[Tally]:
        return [_NONE] * len(self.terms)

    def absorb(self, state: list[Tally], batch: Batch) -> list[Tally]:
        return self.merge(state, _tallies(self.family, self.terms, self.rows(batch)[0]))

    def merge(self, left: list[Tally], right: list[Tally]) -> list[Tally]:
        return list(map(_joined, left, right))


def _tallies(family: Family, terms: Sequence[Term], rows: Rows) -> list[Tally]:
    if not (terms and len(rows)):
        return [_NONE] * len(terms)
    observed, (low, high) = family.observed(rows), family.limits
    outcomes = np.add(observed.y > low, observed.y >= high, dtype=np.int8)
    if observed.weights is not None:
        outcomes[observed.weights == 0] = 3
    return [
        (cells, np.bincount(4 * codes + outcomes, minlength=4 * len(cells)).reshape(-1, 4)[:, :3])
        for codes, cells in (_cells(rows, term) for term in terms)
    ]


def _joined(left: Tally, right: Tally) -> Tally:
    cells, places = aligned(left[0], right[0])
    counts = np.zeros((len(cells), 3), int)
    counts[: len(left[1])] = left[1]
    counts[places] += right[1]
    return cells, counts


def perfect_cells(coding: Coding, left_out: Sequence[int], tallies: dict[Term, Tally]) -> list[PerfectCells]:
    """The cells with one outcome that the model can move alone, except those inside another such cell."""
    found: list[PerfectCells] = []
    for term in filter(tallies.__contains__, _spanned(coding, left_out)):
        cells, counts = tallies[term]
        chosen = np.flatnonzero((counts[:, 1] == 0) & ((counts[:, 0] > 0) != (counts[:, 2] > 0))).tolist()
        for margin in (own for own in found if set(own.term) < set(term)):
            places, known = [term.index(label) for label in margin.term], set(margin.cells)
            chosen = [at for at in chosen if tuple(cells[at][place] for place in places) not in known]
        if chosen:
            chosen.sort(
                key=lambda at: [coding.levels[v].index(x) for v, x in zip(term, cells[at], strict=True)]
            )
            sides, sizes = np.where(counts[chosen, 0] > 0, -1, 1), counts[chosen].sum(axis=1)
            own = tuple(cells[at] for at in chosen)
            found.append(PerfectCells(term, own, tuple(sides.tolist()), tuple(sizes.tolist())))
    return found


def _spanned(coding: Coding, left_out: Sequence[int]) -> list[Term]:
    """The terms of factors for each of whose cells some columns add up to its indicator."""
    spanned: list[Term] = []
    for term in coding.terms:
        margins = ({*term.variables} - {v} for v, own in term.contrasts.items() if own.width < own.size)
        if (
            len(term.variables) == len(term.contrasts)
            and not np.isin(term.columns, left_out).any()
            and all(any(margin.issubset(other) for other in spanned) for margin in margins)
        ):
            spanned.append(term.variables)
    return spanned


def reference_columns(spec: Spec, coding: Coding, separated: Sequence[PerfectCells]) -> tuple[int, ...]:
    """The columns of the first level that is left, for each factor whose reference level was set aside."""
    columns: list[int] = []
    for label, levels in coding.levels.items():
        gone = {cell[0] for found in separated if found.term == (label,) for cell in found.cells}
        first = next((place for place, level in enumerate(levels) if level not in gone), 0)
        for term in coding.terms if contrast_of(spec.variables[label], spec.contrasts) == "treatment" else ():
            if first and label in term.contrasts and term.contrasts[label].width < len(levels):
                grid = term.columns.reshape(term.shape, order="F")
                columns += grid.take(first - 1, term.variables.index(label)).ravel().tolist()
    return tuple(columns)
