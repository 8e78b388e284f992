"""The distribution of any number of predictions in bounded memory, for their quantiles and the AUC.

Like a t-digest it pools values by rank, so it is as fine for a rare class, or for scores in a narrow range,
as for any others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.kernels.digest import merge_centroids

CENTROIDS = 1 << 13


@dataclass(frozen=True, eq=False)
class Digest:
    """Sorted `values` with their `weights`. A pooled one weighs at most 1 / `size` of them all."""

    values: np.ndarray
    weights: np.ndarray
    size: int = CENTROIDS

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None, size: int = CENTROIDS) -> Self:
        if weights is None:
            return cls(np.sort(values), np.ones(len(values)), size)
        order = np.argsort(values)
        return cls(values.take(order), weights.take(order), size)

    def __add__(self, other: Self) -> Self:
        most = (self.weights.sum() + other.weights.sum()) / self.size
        values, weights = np.empty((2, len(self.values) + len(other.values)))
        count = merge_centroids(self.values, self.weights, other.values, other.weights, most, values, weights)
        return type(self)(values[:count].copy(), weights[:count].copy(), self.size)

    def cuts(self, bins: int) -> np.ndarray:
        """The upper ends of all but the last of some bins of equal weight. Ties make them fewer."""
        running = np.cumsum(self.weights)
        places = running.searchsorted(running[-1] * (np.arange(1, bins) / bins - 1e-12))
        return np.unique(self.values[places])


def auc(events: Digest, others: Digest) -> float:
    """The chance that an event has a higher score than another row. A tie counts half."""
    below = np.append(0, np.cumsum(others.weights))
    ranks = sum(below[others.values.searchsorted(events.values, side)] for side in ("left", "right"))
    pairs = events.weights.sum() * below[-1]
    return float(np.dot(events.weights, ranks) / (2 * pairs)) if pairs else np.nan
