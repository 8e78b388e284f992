"""The profile likelihood of the powers of a response."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bigreg.diagnostics.added_columns import boxcox
from bigreg.inference.distributions import t_quantile
from bigreg.inference.fit import Columns
from bigreg.lazy import cached_property
from bigreg.model.estimate import Estimate
from bigreg.output.table import Table
from bigreg.scoring.measures import Question
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

_FINE = 4001


class BoxCox(Table):
    """The `log_lik` of each `power`. Between the powers it is interpolated by a spline, as in MASS."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns, "Box-Cox profile log-likelihood")
        finite = np.isfinite(columns["log_lik"])
        self._powers, places = np.unique(columns["power"][finite], return_index=True)
        self._log_lik = columns["log_lik"][finite][places]

    @property
    def best(self) -> float:
        """The most likely power within the range of those tried."""
        powers, log_lik = self._curve
        return float(powers[log_lik.argmax()]) if len(powers) else np.nan

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The powers that a likelihood-ratio test does not reject, within the range of those tried."""
        powers, log_lik = self._curve
        inside = powers[log_lik >= self._cutoff(level)]
        return (float(inside[0]), float(inside[-1])) if len(inside) else (np.nan, np.nan)

    def plot(self, out: PathLike | None = None) -> "Plot":
        """The curve, with the best power and its 95% interval. `out` names a picture file to write."""
        from bigreg.output.charts import Curves, curve_figure

        (powers, log_lik), (low, high) = self._curve, self.interval()
        marks = {f"best: {self.best:.3f}": self.best, f"95% from {low:.3f}": low, f"to {high:.3f}": high}
        curves = Curves(
            "Box-Cox", "Power of the response", "Log-likelihood", powers, {"": log_lik}, marks=marks
        )
        return curve_figure(curves, out)

    @property
    def highest(self) -> float:
        """The log-likelihood of the best power."""
        return float(self._curve[1].max(initial=-np.inf))

    def _cutoff(self, level: float) -> float:
        return self.highest - t_quantile(level, np.inf) ** 2 / 2

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        from scipy.interpolate import CubicSpline

        if len(self._powers) < 2:
            return self._powers, self._log_lik
        spline = CubicSpline(self._powers, self._log_lik)
        fine = np.linspace(self._powers[0], self._powers[-1], _FINE)
        # With many rows the interval is narrower than a step, so the steps around the peak are divided again.
        peak = spline(fine).argmax()
        fine = np.union1d(fine, np.linspace(fine[max(peak - 10, 0)], fine[min(peak + 10, _FINE - 1)], _FINE))
        return fine, spline(fine)


def profile(estimate: Estimate, powers: Sequence[float]) -> Question[BoxCox | None]:
    """The profile likelihood of a linear model's response, or None unless that is positive."""
    assert estimate.moments is not None
    columns = yield from boxcox(estimate.fit, estimate.moments.factor.weights.sum(), powers)
    return None if columns is None else BoxCox(columns)
