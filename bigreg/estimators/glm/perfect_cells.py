"""Levels and cells whose outcome is predicted perfectly, such as a postcode without claims.

Their linear predictor is infinite, so their rows add nothing to the deviance and are set aside. They are
found by counting outcomes in the passes that the fit takes anyway.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from bigreg.design.cells import Cell, aligned, compact, crossed
from bigreg.design.coding import Coding, Term, contrast_of
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.fisher import FisherStep
from bigreg.estimators.glm.likelihood import NullModel, PerfectCells
from bigreg.estimators.irls import StepSums

# A term's cells, and for each its rows at the lower limit, between the limits, and at the upper limit.
Tally: TypeAlias = tuple[tuple[Cell, ...], np.ndarray]


def candidate_terms(spec: Spec, family: Family) -> tuple[Term, ...]:
    """The terms of factors alone, if the family has a limit that a response can take."""
    terms = (term for term in spec.formula.terms if all(spec.variables[v].kind != "number" for v in term))
    return tuple(terms) if np.isfinite(family.limits).any() else ()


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
        return replace(found, aside=(null_model, self._tallies(kept) if self.terms else []))

    def merge_asides(self, left: Any, right: Any) -> Any:
        tallies = [_joined(*pair) for pair in zip(left[1], right[1], strict=True)]
        return left[0] and super().merge_asides(left[0], right[0]), tallies

    def _tallies(self, rows: Rows) -> list[Tally]:
        if not len(rows):
            return [((), np.zeros((0, 3), int))] * len(self.terms)
        observed, (low, high) = self.family.observed(rows), self.family.limits
        outcomes = np.add(observed.y > low, observed.y >= high, dtype=np.int8)
        if observed.weights is not None:
            outcomes[observed.weights == 0] = 3
        return [
            (cells, np.bincount(4 * codes + outcomes, minlength=4 * len(cells)).reshape(-1, 4)[:, :3])
            for codes, cells in (_cells(rows, term) for term in self.terms)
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
    for term in _spanned(coding, left_out):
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
    return [term for term in spanned if term]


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
