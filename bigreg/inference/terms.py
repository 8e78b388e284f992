"""The terms of a fit as the units that tests and searches move."""

from collections.abc import Sequence

import numpy as np

from bigreg.design.coding import Term
from bigreg.inference.fit import Fit
from bigreg.linalg.moves import Workspace


def workspace_of(fit: Fit) -> Workspace:
    """The fit's columns, none of them entered."""
    return Workspace(fit.factor, fit.tolerance, fit.max_rank)


def containment(terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
    """The places of every pair of terms where the first is a margin of the second."""
    holding: dict[str, set[int]] = {}
    for number, term in enumerate(terms):
        for label in term:
            holding.setdefault(label, set()).add(number)
    pairs = [
        (inner, outer)
        for inner, term in enumerate(terms)
        for outer in sorted(set.intersection(*(holding[label] for label in term)) - {inner})
    ]
    inner, outer = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    return inner, outer
