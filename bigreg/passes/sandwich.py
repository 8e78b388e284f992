"""The meat of the sandwich for independent rows, and for rows in series.

Every meat is that of the whitened columns X inv(R), so the covariance is inv(R) meat inv(R)'. Whitening
comes before any squaring, which keeps the digits of collinear columns and of those far from the origin.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bigreg.design.layout import Layout
from bigreg.design.partial import Partial
from bigreg.design.recode import coded_columns
from bigreg.inference.fit import Fit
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


@dataclass(frozen=True, eq=False)
class _Stretch:
    """Consecutive rows: their meat as a series of their own, and the scores within reach of their ends."""

    meat: np.ndarray
    head: np.ndarray
    tail: np.ndarray


@dataclass(frozen=True, eq=False)
class _Bartlett(Measure):
    lags: int
    size: int

    @property
    def state_bytes(self) -> int:
        return 8 * self.size * (self.size + 2 * self.lags)

    def of(self, scored: Scored) -> _Stretch | None:
        stretches = (self._stretch(np.vstack(run)) for run in self._runs(scored))
        return reduce(self.merge, stretches, None)

    def joined(self, left: _Stretch, right: _Stretch) -> _Stretch:
        seam = self._meat(np.vstack([left.tail, right.head])) - self._meat(left.tail) - self._meat(right.head)
        return _Stretch(
            left.meat + right.meat + seam,
            np.vstack([left.head, right.head])[: self.lags],
            self._last(np.vstack([left.tail, right.tail])),
        )

    def _runs(self, scored: Scored) -> Iterator[list[np.ndarray]]:
        """The whitened scores, in runs that are long beside the lags and the columns."""
        run: list[np.ndarray] = []
        for chunk, product in scored.scorer.whitener.chunks(scored.matrix):
            run.append(product * scored.scores[chunk, None])
            if sum(map(len, run)) >= 8 * (self.lags + self.size) or chunk.stop == len(scored.rows):
                yield run
                run = []

    def _stretch(self, scores: np.ndarray) -> _Stretch:
        return _Stretch(self._meat(scores), scores[: self.lags].copy(), self._last(scores))

    def _last(self, scores: np.ndarray) -> np.ndarray:
        return scores[max(len(scores) - self.lags, 0) :].copy()

    def _meat(self, scores: np.ndarray) -> np.ndarray:
        """Two rows l apart share lags + 1 - l windows, so the windows' sums give Bartlett's weights."""
        sums = np.zeros((len(scores) + self.lags, self.size))
        sums[: len(scores)] = scores
        sums[self.lags + 1 :] -= scores[:-1]
        np.cumsum(sums, axis=0, out=sums)
        return np.dot(sums.T, sums) / (self.lags + 1)


def newey_west_meat(scorer: Scorer, lags: int) -> Question[np.ndarray]:
    """Newey and West's meat in the order of the usable rows, at a cost that does not grow with the lags."""
    stretch = yield _Bartlett(lags, scorer.whitener.width)
    return stretch.meat
