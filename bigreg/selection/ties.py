"""Ties between models, which the order of the terms decides rather than rounding.

Among a total and its parts, different choices fit equally well. Rounding depends on how the data is cut,
and the choice must not.
"""

import numpy as np

TIE = 1e-11  # Residual sums of squares that differ by less than this share are equal.


def ascending(rss: np.ndarray) -> np.ndarray:
    """The order from the least, in which equal ones keep theirs."""
    order = np.argsort(rss, kind="stable")
    ranked = rss[order]
    runs = np.zeros(len(rss), dtype=np.intp)
    runs[1:] = np.cumsum(ranked[1:] > ranked[:-1] * (1 + TIE))
    return order[np.lexsort((order, runs))]
