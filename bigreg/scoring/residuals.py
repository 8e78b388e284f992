"""The quantiles of a fit's residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigreg.design.quantiles import QuantileSearch
from bigreg.scoring.measures import Question

QUARTILES = (0.0, 0.25, 0.5, 0.75, 1.0)


def _residuals(scored: Any) -> np.ndarray:
    return scored.deviance_residuals


def quantiles_of_residuals(probabilities: Sequence[float] = QUARTILES) -> Question[tuple[float, ...]]:
    """R's exact `quantile`. Up to 65,536 distinct values take one pass, and a billion take two."""
    search = QuantileSearch(_residuals, (), tuple(probabilities))
    while not search.done:
        search = search.advance((yield search.reduction))
    return search.result
