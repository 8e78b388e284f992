"""Dealing rows out to folds or groups."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from bigreg.design.rows import Rows
from bigreg.expressions.values import Coded
from bigreg.linalg.stacked import sorted_by_code


def deal(rows: Rows, codes: np.ndarray, size: int) -> Iterator[Rows]:
    """The rows with each code below `size`, in their order. None of them counts the incomplete rows."""
    order, counts = sorted_by_code(codes, size)
    dealt = _reordered(rows, order)
    return (_run(dealt, slice(*ends)) for ends in pairwise([0, *np.cumsum(counts).tolist()]))


def _reordered(rows: Rows, order: np.ndarray) -> Rows:
    """As `Rows.take` for all rows, and several times as fast.

    Scattering reads each column once and in order, and one allocation spares most of the page faults.
    """
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    numbers = [key for key, each in rows.values.items() if not isinstance(each, Coded) and each.ndim == 1]
    moved = dict(zip(numbers, np.empty((len(numbers), len(order))), strict=True))
    for key, column in moved.items():
        column[places] = rows.number(key)
    others = replace(rows, values={key: each for key, each in rows.values.items() if key not in moved})
    others = others.take(order)
    return replace(others, values={**others.values, **moved}, n_missing=0, missing={})


def _run(rows: Rows, run: slice) -> Rows:
    """A view of consecutive ones among rows that were taken from a batch."""
    assert rows.index is not None
    values = {
        key: Coded(each.codes[run], each.levels) if isinstance(each, Coded) else each[run]
        for key, each in rows.values.items()
    }
    return replace(rows, values=values, index=rows.index[run])
