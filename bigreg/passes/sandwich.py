"""The meat of the sandwich for independent rows, and for rows in series.

Every meat is that of the whitened columns X inv(R), so the covariance is inv(R) meat inv(R)'. Whitening
comes before any squaring, which keeps the digits of collinear columns and of those far from the origin.
"""

from dataclasses import dataclass

import numpy as np

from bigreg.design.matrix import Narrowed
from bigreg.inference.fit import Fit
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Partial
from bigreg.moments.recode import coded_columns
from bigreg.passes.neighbours import Neighbouring, Ordering, Stretch
from bigreg.passes.questions import Measure, Question, at_once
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

    def whitened_cross(self, fit: Fit, scorer: Scorer) -> Question[np.ndarray]:
        """The cross-product of the fit's whitened columns under these weights."""
        partial = yield self
        if not partial.counts.nobs:
            return np.zeros((fit.solution.rank,) * 2)
        whitened = coded_columns(partial, scorer.coding)[:, fit.solution.kept] @ fit.solution.inverse
        return whitened.T @ whitened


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
    return _SquaredScores(scorer.layout, power).whitened_cross(fit, scorer)


@dataclass(frozen=True, eq=False)
class _Bartlett(Neighbouring):
    lags: int

    def scales(self, scored: Scored) -> np.ndarray:
        return scored.scores

    def sums(self, rows: Stretch) -> np.ndarray:
        """Two rows l apart share lags + 1 - l windows, so the windows' sums give Bartlett's weights."""
        span, padding = self.lags + 1, np.zeros((self.lags, rows.near.shape[1]))
        windows = _window_sums(np.vstack([padding, rows.near, padding]), span)
        cross = np.dot(windows.T, windows)
        if not rows.cells:
            return cross
        weights = {lag: 2 * (span - lag) if lag else span for lag in range(span)}
        return self.with_cells(cross, rows, 2 * _window_sums(windows, span), weights)


def _window_sums(rows: np.ndarray, span: int) -> np.ndarray:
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
    order, series = yield at_once(Ordering(), _Bartlett(narrow, max(lags, 1), lags))
    Ordering.check(fit.counts, order, "Newey-West errors")
    return narrow.widened(series.sums) / (lags + 1)
