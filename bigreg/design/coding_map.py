"""The linear map between two codings: how the columns of one model matrix combine into those of another.

Every column is a product of numbers times a function of some factors' levels. Such a function splits, as in
an analysis of variance, into a mean, main effects and interactions, and these coordinates are the same in
any coding. So no rows are needed.
"""

from itertools import product

import numpy as np

from bigreg.design.coding import Coding, Monomial

_EXACT = 1e-9


def coding_map(old: Coding, new: Coding) -> np.ndarray | None:
    """The matrix T for which X_new = X_old T on any rows, or None if the formulas do not imply one."""
    if any(old.levels.get(label) != levels for label, levels in new.levels.items()):
        return None
    result: np.ndarray
    if (places := shared_columns(old, new)) is not None:
        result = np.zeros((old.width, new.width))
        result[places, np.arange(new.width)] = 1
        return result
    axes: dict[tuple, int] = {}
    entries = [_coordinates(coding, axes) for coding in (old, new)]
    ours, theirs = np.zeros((len(axes), old.width)), np.zeros((len(axes), new.width))
    for matrix, blocks in zip((ours, theirs), entries, strict=True):
        for rows, columns, block in blocks:
            matrix[np.array(rows)[:, None], columns] = block
    result = np.linalg.lstsq(ours, theirs)[0]
    result[abs(result) < _EXACT * abs(result).max(axis=0, initial=0)] = 0
    return result if np.allclose(ours @ result, theirs, rtol=_EXACT, atol=_EXACT) else None


def shared_columns(old: Coding, new: Coding) -> np.ndarray | None:
    """The places in `old` of the columns of `new`, if it has every one of its terms in the same coding."""
    terms, places = {term.variables: term for term in old.terms}, [np.zeros(0, np.intp)]
    for term in new.terms:
        if (twin := terms.get(term.variables)) is None or twin.contrasts != term.contrasts:
            return None
        places.append(twin.columns)
    return np.concatenate(places)


def _coordinates(coding: Coding, axes: dict[tuple, int]) -> list[tuple[list[int], np.ndarray, np.ndarray]]:
    """Blocks of coordinates with their places. `axes` numbers the coordinates as they turn up."""

    def axis(monomial: Monomial, labels: list[str], index: tuple[int, ...]) -> int:
        varying = frozenset((label, place) for label, place in zip(labels, index, strict=True) if place)
        return axes.setdefault((monomial, varying), len(axes))

    blocks = []
    for term in coding.terms:
        labels, splits = list(term.contrasts)[::-1], []  # The first factor varies fastest.
        for label in labels:
            values = term.contrasts[label].rows(np.arange(term.contrasts[label].size)).astype(float)
            mean = values.mean(axis=0)
            splits.append(np.vstack([mean, values[1:] - mean]))
        block: np.ndarray = np.ones((1, 1))
        for split in splits:
            block = np.kron(block, split)
        indices = list(product(*(range(len(split)) for split in splits)))
        for monomial, columns in term.parts():
            blocks.append(([axis(monomial, labels, index) for index in indices], columns, block))
    return blocks
