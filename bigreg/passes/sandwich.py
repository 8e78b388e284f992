"""The meat of the sandwich for independent rows, and for rows in series.

Every meat is that of the whitened columns X inv(R), so the covariance is inv(R) meat inv(R)'. Whitening
comes before any squaring, which keeps the digits of collinear columns and of those far from the origin.
"""

from dataclasses import dataclass

import numpy as np

from bigreg.design.layout import Layout
from bigreg.design.matrix import Narrowed
from bigreg.design.partial import Partial
from bigreg.design.recode import coded_columns
from bigreg.inference.fit import Fit
from bigreg.passes.neighbours import Bartlett
from bigreg.passes.questions import Measure, Question
from bigreg.passes.scoring import Scored, Scorer


@dataclass(frozen=True, eq=False)
class Refit(Measure):
    """The partial of the model's columns, under the response and the weights that `problem` gives."""

    layout: Layout

    @property
    def state_bytes(self) -> int:
        return 8 * self.layout.width**2

    def problem(self, scored: Scored) -> tuple[np.ndarray, np.ndarray | None]:
        raise NotImplementedError

    def of(self, scored: Scored) -> Partial:
        return Partial.of(self.layout, scored.rows, *self.problem(scored))

    def joined(self, left: Partial, right: Partial) -> Partial:
        return left.merge(right, self.layout)


@dataclass(frozen=True, eq=False)
class _SquaredScores(Refit):
    power: int

    def problem(self, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
        weights = np.square(scored.scores)
        if self.power:
            # A row of leverage one has no residual. R's 0/0 would make every standard error NaN.
            weights *= np.nan_to_num(scored.inflation) ** self.power
        return np.zeros(len(weights)), weights


def row_meat(fit: Fit, scorer: Scorer, power: int) -> Question[np.ndarray]:
    """The sum of the squared scores, each over (1 - leverage) to a power: 1 for HC2 and 2 for HC3."""
    partial = yield _SquaredScores(scorer.layout, power)
    if not partial.counts.nobs:
        return np.zeros((fit.solution.rank,) * 2)
    whitened = coded_columns(partial, scorer.coding)[:, fit.solution.kept] @ fit.solution.inverse
    return whitened.T @ whitened


def newey_west_meat(scorer: Scorer, lags: int) -> Question[np.ndarray]:
    """Newey and West's meat in the order of the usable rows."""
    narrow = scorer.whitener.narrowed
    # Pairs of cells cost something for each lag, and spelling the cells out something for each cell.
    if lags * len(narrow.near.tables) ** 2 > len(narrow.far) * (1 + len(narrow.far) / 150):
        narrow = Narrowed.whole(scorer.whitener)
    series = yield Bartlett(narrow, lags, max(lags, 1))
    return narrow.widened(series.sums)
