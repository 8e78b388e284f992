"""The Durbin-Watson test, in the order of the usable rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bigreg.engine import Together
from bigreg.inference import serial
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Fit
from bigreg.scoring.measures import Measure, Question
from bigreg.scoring.neighbours import Neighbouring, Ordering, Stretch
from bigreg.scoring.scorer import Scored, Scorer


@dataclass(frozen=True)
class _Steps:
    first: float
    last: float
    squares: float  # Of the step from each residual to the next.

    def __add__(self, later: Self) -> Self:
        return type(self)(
            self.first, later.last, self.squares + (later.first - self.last) ** 2 + later.squares
        )


class _ResidualSteps(Measure):
    def of(self, scored: Scored) -> _Steps | None:
        residuals, steps = scored.pearson, np.diff(scored.pearson)
        return _Steps(residuals[0], residuals[-1], np.dot(steps, steps)) if len(residuals) else None


class _ColumnLags(Neighbouring):
    """The whitened columns times those of the row before, flattened, then the trace of that for two rows."""

    def scales(self, scored: Scored) -> np.ndarray | None:
        return None if scored.weights is None else np.sqrt(scored.weights)

    def sums(self, rows: Stretch) -> np.ndarray:
        near = rows.near
        cross, trace = np.dot(near[1:].T, near[:-1]), np.vdot(near[2:], near[:-2])
        if rows.cells:
            around = np.zeros_like(near)
            around[1:] = near[:-1]
            around[:-1] += near[1:]
            cross = self.with_cells(cross, rows, around, {1: 1.0})
            far = sum(self.narrow.far_products(a[2:], b[:-2]) for a in rows.cells for b in rows.cells)
            trace += np.dot(far, rows.scales[2:] * rows.scales[:-2])
        return np.append(cross, trace)


def serial_correlation(fit: Fit, scorer: Scorer, alternative: str = "greater") -> Question[dict[str, Any]]:
    """The test of `lmtest::dwtest`, whose p-value is exact below 100 rows and otherwise normal."""
    rows, rss, narrow = fit.counts.nobs, fit.solution.rss, scorer.whitener.narrowed
    lags = _ColumnLags(narrow, rows if rows < serial.EXACT_BELOW else 2)
    order, steps, series = yield Together((Ordering(), _ResidualSteps(), lags))
    Ordering.check(fit.counts, order, "the Durbin-Watson test")
    statistic = float(ratio(steps.squares, rss))
    if fit.df_residual < 2 or not np.isfinite(statistic):
        tails = (np.nan, np.nan)
    elif rows < serial.EXACT_BELOW:
        tails = serial.exact_tails(statistic, series.head.widened(narrow))
    else:
        ends = (series.head + series.tail).widened(narrow)
        lagged = narrow.widened(series.sums[:-1].reshape(lags.size, lags.size))
        tails = serial.normal_tails(statistic, rows, ends, lagged, series.sums[-1])
    return {
        "statistic": statistic,
        "p_value": serial.p_value(tails, alternative),
        "autocorrelation": 1 - float(ratio(steps.squares + steps.first**2 + steps.last**2, 2 * rss)),
    }
