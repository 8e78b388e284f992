"""The partial of a sub-model, as a pass for its own formula would have made it."""

from dataclasses import replace

import numpy as np

from bigreg.design.cells import Cell
from bigreg.design.coding import Monomial, Term
from bigreg.linalg.grouped import GroupedFactor
from bigreg.moments.layout import Layout
from bigreg.moments.partial import RESPONSE, Column, Partial
from bigreg.moments.recode import dense_columns


def restricted(partial: Partial, layout: Layout) -> Partial:
    """`partial` with just the columns of `layout`, each a sum of its own, so that it merges with others."""
    levels = {label: partial.levels.get(label, ()) for label in layout.factors}
    keys = dense_columns(partial.grouped_by, partial.groups, partial.columns)[1:]
    terms = list(layout.groupings) or [()]
    blocks: list[tuple[Monomial, Term]] = [((), term) for term in terms]
    blocks += [(monomial, term) for term, slopes in layout.groupings.items() for monomial in slopes]
    blocks += [(monomial, ()) for monomial in (*layout.numbers, RESPONSE[0])]
    if not partial.groups or {key[:2] for key in keys} == set(blocks):
        return replace(partial, levels=levels)

    sums = {column: places for block in blocks for column, places in _sums(keys, *block).items()}
    old, n_groups = partial.factor, len(partial.groups)

    def summed(own: np.ndarray, indicators: np.ndarray) -> np.ndarray:
        both = np.hstack([indicators, own])
        return np.column_stack([both[:, places].sum(axis=1) for places in sums.values()])

    factor = GroupedFactor(
        old.weights,
        summed(old.origin[None], np.zeros((1, n_groups)))[0],
        summed(old.means, np.eye(n_groups)),
        summed(old.within, np.zeros((len(old.within), n_groups))),
    )
    cells = {term: [column[2] for column in sums if column[:2] == ((), term)] for term in terms}
    grouped_by = max(terms, key=lambda term: len(cells[term]))
    chosen = np.array([column[:2] == ((), grouped_by) for column in sums])
    new = factor.regroup(np.flatnonzero(chosen))
    # Regrouping keeps the old groups as its first columns.
    new = GroupedFactor(new.weights, new.origin[n_groups:], new.means[:, n_groups:], new.within[:, n_groups:])
    columns = tuple(column for column, grouping in zip(sums, chosen, strict=True) if not grouping)
    return Partial(partial.counts, levels, grouped_by, tuple(cells[grouped_by]), columns, new)


def _sums(keys: list[Column], monomial: Monomial, term: Term) -> dict[Column, list[int]]:
    """The columns of one block, each with the places of those that add up to it in one as fine or finer."""
    finer = next(key[1] for key in keys if key[0] == monomial and set(term) <= set(key[1]))
    sums: dict[Column, list[int]] = {}
    for place, key in enumerate(keys):
        if key[:2] == (monomial, finer):
            cell: Cell = tuple(key[2][finer.index(label)] for label in term)
            sums.setdefault((monomial, term, cell), []).append(place)
    return sums
