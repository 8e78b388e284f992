"""The rows of a robust fit."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bigreg.estimators.rlm.psi import Psi
from bigreg.lazy import cached_property
from bigreg.scoring.scorer import Scored, Scorer
from bigreg.sources.base import Batch


@dataclass(frozen=True, eq=False)
class RlmScored(Scored):
    """Rows under a robust fit. Their weights are the prior ones; only the scores downweight outliers."""

    psi: Psi
    scale: float

    @cached_property
    def standardised(self) -> np.ndarray:
        return self.pearson / self.scale

    @cached_property
    def scores(self) -> np.ndarray:
        scores = self.psi.weights(self.standardised) * self.residuals
        return scores if self.weights is None else scores * self.weights

    def tally(self) -> np.ndarray:
        # Clipped, or one gross outlier would hide any change in the other rows.
        count = len(self.rows) if self.weights is None else np.count_nonzero(self.weights)
        return np.array([count, self.psi.clipped_squares(self.standardised)])


@dataclass(frozen=True, eq=False)
class RlmScorer(Scorer):
    psi: Psi = field(kw_only=True)
    scale: float = field(kw_only=True)

    def __call__(self, batch: Batch) -> RlmScored:
        return RlmScored(self, batch, self.matrix(batch), self.psi, self.scale)


@dataclass(frozen=True)
class RobustRows:
    names = ("fitted", "resid", "std_resid", "weight")

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        assert isinstance(scored, RlmScored)
        return scored.fitted, scored.residuals, scored.standardised, scored.psi.weights(scored.standardised)


def slopes(scored: Scored) -> np.ndarray:
    """The derivative of each row's score by its fitted value, in absolute value as in sandwich."""
    assert isinstance(scored, RlmScored)
    sizes = abs(scored.psi.slopes(scored.standardised))
    return sizes if scored.weights is None else sizes * scored.weights
