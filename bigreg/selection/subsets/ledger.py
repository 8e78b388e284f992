"""The best subsets of each size that a search has met.

Among a total and its parts, different choices fit equally well. Rounding depends on how the data is cut, and
the choice must not, so the order of the terms decides such ties.
"""

import numpy as np

from bigreg.selection.scope import Chosen

TIE = 1e-11  # Residual sums of squares that differ by less than this share are equal.


class Ledger:
    """Keeps `nbest` subsets for each of `sizes`, among those that have every term that their terms need."""

    def __init__(self, n_terms: int, sizes: range, nbest: int, needs: np.ndarray, noise: float) -> None:
        """Start empty. `needs` has a column for each term and one it needs. RSS within `noise` tie."""
        self.n_terms, self.sizes, self.nbest, self._needs, self._noise = n_terms, sizes, nbest, needs, noise
        self._found: dict[int, dict[Chosen, float]] = {size: {} for size in sizes}
        # For each size, the RSS that a subset must beat to be better than a tie.
        self.bars = np.full(n_terms + 3, -np.inf)
        self.bars[sizes.start : sizes.stop] = np.inf

    def allows(self, present: np.ndarray, available: np.ndarray) -> np.ndarray:
        """For each row of two masks of terms, whether all that the first needs is in the second."""
        return ~(present[:, self._needs[0]] & ~available[:, self._needs[1]]).any(axis=1)

    def offer(self, masks: np.ndarray, rss: np.ndarray, ties: bool = False) -> None:
        """Keep those of some subsets that are among the best. With `ties`, earlier terms win a tie."""
        sizes, slack = masks.sum(axis=1), 1 + 2 * TIE * ties
        hopeful = np.flatnonzero((rss < self.bars[sizes] * slack) & self.allows(masks, masks))
        for row in hopeful[ascending(rss[hopeful])]:
            size = sizes[row]
            if rss[row] < self.bars[size] * slack:
                found = self._found[size]
                found.setdefault(tuple(np.flatnonzero(masks[row]).tolist()), rss[row])
                if len(found) > self.nbest:
                    del found[_ranked(found)[-1]]
                if len(found) == self.nbest:
                    self.bars[size] = max(found.values()) * (1 - TIE) - self._noise

    def subsets(self) -> list[Chosen]:
        """The subsets kept, by size and then from the best."""
        return [chosen for found in self._found.values() for chosen in _ranked(found)]


def _ranked(found: dict[Chosen, float]) -> list[Chosen]:
    subsets = sorted(found)
    return [subsets[place] for place in ascending(np.array([found[each] for each in subsets])).tolist()]


def ascending(rss: np.ndarray) -> np.ndarray:
    """The order from the least, in which equal ones keep theirs."""
    order = np.argsort(rss, kind="stable")
    ranked = rss[order]
    runs = np.zeros(len(rss), dtype=np.intp)
    runs[1:] = np.cumsum(ranked[1:] > ranked[:-1] * (1 + TIE))
    return order[np.lexsort((order, runs))]
