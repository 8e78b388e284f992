"""The meat of the sandwich for independent rows, and for rows in series.

Every meat is that of the whitened columns X inv(R), so the covariance is inv(R) meat inv(R)'. Whitening
comes before any squaring, which keeps the digits of collinear columns and of those far from the origin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigreg.design.matrix import Narrowed
from bigreg.engine import Together
from bigreg.inference.fit import Fit
from bigreg.moments.recode import coded_columns
from bigreg.moments.working import Working
from bigreg.scoring.measures import Auxiliary, Question
from bigreg.scoring.neighbours import Neighbouring, Ordering, Stretch
from bigreg.scoring.scorer import Scored, Scorer


def whitened_cross(scorer: Scorer, weights: Callable[[Scored], np.ndarray]) -> Question[np.ndarray]:
    """The cross-product of the whitened columns under some weights."""
    assert scorer.whitening is not None
    moments = yield Auxiliary(scorer.layout, partial(_weighted, weights))
    if not moments.counts.nobs:
        return np.zeros((scorer.whitening.shape[1],) * 2)
    whitened = coded_columns(moments, scorer.coding)[:, :-1] @ scorer.whitening
    return whitened.T @ whitened


def _weighted(weights: Callable[[Scored], np.ndarray], scored: Scored) -> Working:
    return Working(scored.rows, np.zeros(len(scored.rows)), weights(scored))


def _squared_scores(power: int, scored: Scored) -> np.ndarray:
    weights = np.square(scored.scores)
    if power:  # A row of leverage one has no residual. R's 0/0 would make every standard error NaN.
        weights *= np.nan_to_num(scored.inflation) ** power
    return weights


def row_meat(scorer: Scorer, power: int) -> Question[np.ndarray]:
    """The sum of the squared scores, each over (1 - leverage) to a power: 1 for HC2 and 2 for HC3."""
    return whitened_cross(scorer, partial(_squared_scores, power))


@dataclass(frozen=True, eq=False)
class _Bartlett(Neighbouring):
    lags: int

    def scales(self, scored: Scored) -> np.ndarray:
        return scored.scores

    def sums(self, rows: Stretch) -> np.ndarray:
        """The products of windows' sums. Rows l apart share lags + 1 - l windows: Bartlett's weights."""
        span, padding = self.lags + 1, np.zeros((self.lags, rows.near.shape[1]))
        windows = window_sums(np.vstack([padding, rows.near, padding]), span)
        cross = np.dot(windows.T, windows)
        if not rows.cells:
            return cross
        weights = {lag: 2 * (span - lag) if lag else span for lag in range(span)}
        return self.with_cells(cross, rows, 2 * window_sums(windows, span), weights)


def window_sums(rows: np.ndarray, span: int) -> np.ndarray:
    """The sums of each `span` consecutive rows, by doubling, which is quicker than `cumsum`."""
    sums, done = rows, 1
    for digit in f"{span:b}"[1:]:
        sums, done = sums[:-done] + sums[done:], 2 * done
        if digit == "1":
            sums = sums[:-1]
            sums += rows[done:]
            done += 1
    return sums


def newey_west_meat(fit: Fit, scorer: Scorer, lags: int) -> Question[np.ndarray]:
    """Newey and West's meat in the order of the usable rows."""
    narrow = scorer.whitener.narrowed
    # Pairs of cells cost something for each lag, and spelling the cells out something for each cell.
    if lags * len(narrow.near.tables) ** 2 > len(narrow.far) * (1 + len(narrow.far) / 150):
        narrow = Narrowed.whole(scorer.whitener)
    order, series = yield Together((Ordering(), _Bartlett(narrow, max(lags, 1), lags)))
    Ordering.check(fit.counts, order, "Newey-West errors")
    return narrow.widened(series.sums) / (lags + 1)
