"""Dealing rows out to folds or groups."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from bigreg.design.rows import Rows
from bigreg.expressions.values import Coded


def deal(rows: Rows, codes: np.ndarray, size: int, *columns: np.ndarray | None) -> Iterator[tuple[Any, ...]]:
    """For each code below `size`: its rows in their order, and then their values in each of `columns`."""
    order = np.argsort(codes.astype(np.min_scalar_type(size)), kind="stable")  # A radix sort, up to 16 bits.
    rows, taken = rows.take(order), [None if each is None else each.take(order) for each in columns]
    assert rows.index is not None
    for start, stop in pairwise([0, *np.cumsum(np.bincount(codes, minlength=size)).tolist()]):
        run = slice(start, stop)
        values = {
            key: Coded(each.codes[run], each.levels) if isinstance(each, Coded) else each[run]
            for key, each in rows.values.items()
        }
        own = replace(rows, values=values, index=rows.index[run], n_missing=0, missing={})
        yield own, *(None if each is None else each[run] for each in taken)
