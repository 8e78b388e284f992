"""The Durbin-Watson test, in the order of the usable rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigreg.design.matrix import Multiplier, strip_cross
from bigreg.inference import serial
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Fit
from bigreg.linalg.block import Strip
from bigreg.passes.questions import Measure, Question
from bigreg.passes.scoring import Scored, Scorer


@dataclass(frozen=True, eq=False)
class _Series:
    """Consecutive rows of [U e], the whitened columns and the residuals."""

    steps: float  # The sum of the squared differences of e.
    lagged: np.ndarray  # The cross-product of U with the row before, in the whitener's narrowed form.
    second_trace: float  # The trace of the same for two rows before.
    head: np.ndarray
    tail: np.ndarray  # The last two. Rows are narrowed too.


@dataclass(frozen=True, eq=False)
class _Neighbours(Measure):
    whitener: Multiplier
    kept: int  # The rows of the head.

    @property
    def width(self) -> int:
        return self.whitener.narrowed.near.width

    @property
    def state_bytes(self) -> int:
        return 8 * (self.width + len(self.whitener.narrowed.far)) ** 2

    def of(self, scored: Scored) -> _Series | None:
        if not len(scored.rows):
            return None
        narrow, root = self.whitener.narrowed, None if scored.weights is None else np.sqrt(scored.weights)
        near = narrow.near.times(scored.matrix)
        if root is not None:
            near *= root[:, None]
        strips = [Strip(strip.codes, strip.size, root) for strip in narrow.strips(scored.matrix)]

        def shifted(rows: slice) -> list[Strip]:
            return [strip.rows(rows) for strip in strips]

        def spelled_out(rows: slice) -> np.ndarray:
            cells = [(s.codes[:, None] == np.arange(s.size)) * 1.0 for s in shifted(rows)]
            cells = cells if root is None else [block * root[rows, None] for block in cells]
            return np.column_stack([near[rows], *cells, scored.pearson[rows]])

        second_trace = np.vdot(near[2:], near[:-2])
        if strips:
            products = narrow.far_products(shifted(slice(2, None)), shifted(slice(-2)))
            second_trace += products.sum() if root is None else products @ (root[2:] * root[:-2])
        later, earlier = shifted(slice(1, None)), shifted(slice(-1))
        blocks = [[np.dot(near[1:].T, near[:-1]), *(strip_cross(s, near[1:]).T for s in earlier)]]
        blocks += [[strip_cross(s, near[:-1]), *(s.cross(other) for other in earlier)] for s in later]
        steps = np.diff(scored.pearson)
        ends = spelled_out(slice(self.kept)), spelled_out(slice(-2, None))
        return _Series(np.dot(steps, steps), np.block(blocks), second_trace, *ends)

    def joined(self, left: _Series, right: _Series) -> _Series:
        before, after = left.tail[-1], right.head[0]
        seam = self.columns_of(np.vstack([left.tail, right.head[:2]]))
        return _Series(
            left.steps + right.steps + (after[-1] - before[-1]) ** 2,
            left.lagged + right.lagged + np.outer(after[:-1], before[:-1]),
            left.second_trace + right.second_trace + np.vdot(seam[2:], seam[:-2]),
            np.vstack([left.head, right.head])[: self.kept],
            np.vstack([left.tail, right.tail])[-2:],
        )

    def columns_of(self, rows: np.ndarray) -> np.ndarray:
        """U, for rows of a head or a tail."""
        return self.whitener.narrowed.widened_rows(rows[:, :-1])


def durbin_watson(fit: Fit, scorer: Scorer, alternative: str = "greater") -> Question[dict[str, Any]]:
    """As `lmtest::dwtest`: the p-value is exact below 100 rows, and otherwise from a normal distribution."""
    rows, rss = fit.counts.nobs, fit.solution.rss
    measure = _Neighbours(scorer.whitener, rows if rows < serial.EXACT_BELOW else 2)
    series = yield measure
    statistic = float(ratio(series.steps, rss))
    if fit.df_residual < 2 or not np.isfinite(statistic):
        tails = (np.nan, np.nan)
    elif rows < serial.EXACT_BELOW:
        tails = serial.exact_tails(statistic, measure.columns_of(series.head))
    else:
        ends = measure.columns_of(np.vstack([series.head, series.tail]))
        lagged = scorer.whitener.narrowed.widened(series.lagged)
        tails = serial.normal_tails(statistic, rows, ends, lagged, series.second_trace)
    outer = series.head[0, -1] ** 2 + series.tail[-1, -1] ** 2
    return {
        "statistic": statistic,
        "p_value": serial.p_value(tails, alternative),
        "autocorrelation": 1 - float(ratio(series.steps + outer, 2 * rss)),
    }
