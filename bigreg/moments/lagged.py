"""The pass that summarises each row beside the one before it, from which any AR(1) transform follows."""

from dataclasses import dataclass, field, replace

import numpy as np

from bigreg.design.coding import CodedTerm, Coding
from bigreg.design.matrix import Matrix
from bigreg.design.rows import Rows
from bigreg.expressions.values import Coded, Level, Values
from bigreg.lazy import cached_property
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.recode import coded_columns
from bigreg.moments.working import Moments, Working

_TARGET = "<target>"

# One row: for each variable its numbers, or its level.
Row = dict[str, "np.ndarray | Level"]


@dataclass(frozen=True, eq=False)
class LaggedRows:
    """Consecutive usable rows."""

    counts: Counts = field(default_factory=Counts)
    pairs: Partial = field(default_factory=Partial)  # Of every row but the first, with the row before it.
    first: Row | None = None
    last: Row | None = None

    @property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        return {
            label: tuple(dict.fromkeys([level, *self.pairs.levels.get(label, ())]))
            for label, level in (self.first or {}).items()
            if not isinstance(level, np.ndarray)
        }


@dataclass(frozen=True, eq=False)
class LaggedMoments(Moments[LaggedRows]):
    """The moments of each unweighted row beside the one before it."""

    @cached_property
    def layout(self) -> Layout:
        formula, variables = self.spec.formula, self.spec.variables
        earlier = {_before(label): variables[label] for term in formula.terms for label in term}
        earlier[_before(_TARGET)] = replace(self.spec.response, kind="number")
        terms = [tuple(map(_before, term)) for term in (*formula.terms, (_TARGET,))]
        return Layout.of(replace(formula, terms=(*formula.terms, *terms)), variables | earlier)

    def start(self) -> LaggedRows:
        return LaggedRows()

    def add(self, state: LaggedRows, working: Working) -> LaggedRows:
        rows = working.rows
        if not len(rows):
            return self.merge(state, LaggedRows(Counts.of(rows, None)))
        values = {label: rows.values[label] for term in self.spec.formula.terms for label in term}
        values[_TARGET] = working.response
        pairs = self._paired({k: v[:-1] for k, v in values.items()}, {k: v[1:] for k, v in values.items()})
        return self.merge(state, LaggedRows(Counts.of(rows, None), pairs, _row(values, 0), _row(values, -1)))

    def merge(self, left: LaggedRows, right: LaggedRows) -> LaggedRows:
        pairs = right.pairs
        if left.last and right.first:
            pairs = pairs.merge(self._paired(_values(left.last), _values(right.first)), self.layout)
        pairs = left.pairs.merge(pairs, self.layout)
        return LaggedRows(
            left.counts + right.counts, pairs, left.first or right.first, right.last or left.last
        )

    def matrices(self, series: LaggedRows, coding: Coding) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first row of [X y], and matrices with the cross-products of rows 2 to n and 1 to n - 1."""
        assert series.first is not None
        head = self._rows(_values(series.first))
        first = np.append(Matrix.of(coding, head).columns(), head.number(_TARGET))
        terms = [
            replace(
                term,
                variables=tuple(map(_before, term.variables)),
                contrasts={_before(label): contrast for label, contrast in term.contrasts.items()},
            )
            for term in (*coding.terms, CodedTerm((_TARGET,), {}, (1,), coding.width))
        ]
        earlier = Coding(tuple(terms), {}, {_before(label): met for label, met in coding.levels.items()})
        return first, coded_columns(series.pairs, coding), coded_columns(series.pairs, earlier)[:, :-1]

    def _paired(self, earlier: dict[str, Values], later: dict[str, Values]) -> Partial:
        rows = self._rows(later | {_before(label): values for label, values in earlier.items()})
        return Partial.of(self.layout, rows, rows.number(_TARGET), None)

    def _rows(self, values: dict[str, Values]) -> Rows:
        target = values[_TARGET]
        assert isinstance(target, np.ndarray)
        return Rows(self.spec, values, "", len(target), None, 0, {})


def _before(label: str) -> str:
    return f"the lag of {label}"


def _row(values: dict[str, Values], row: int) -> Row:
    return {k: v.levels[v.codes[row]] if isinstance(v, Coded) else v[[row]] for k, v in values.items()}


def _values(row: Row) -> dict[str, Values]:
    return {k: v if isinstance(v, np.ndarray) else Coded(np.zeros(1, np.intp), (v,)) for k, v in row.items()}
