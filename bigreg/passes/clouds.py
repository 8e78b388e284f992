"""What a scatter plot needs of any number of rows: all its points, or else their density.

A sample would lose the outliers, so every row is counted. The first pass finds the limits of the axes, and
the second fills a grid, whose border holds the few rows that lie so far out that they would squash the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from bigreg.passes.influence import largest
from bigreg.passes.questions import Measure, Question, Totals
from bigreg.passes.scoring import Scored

MAX_POINTS = 5000
_CELLS = (180, 130)
_QUANTILE_CELLS = 1 << 14
_ENDS = 12  # The most rows at each end of an axis that may be set apart.

Axis: TypeAlias = Callable[[Scored], np.ndarray]
Limits: TypeAlias = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Panel:
    """Picklable functions that place the rows. A row whose place is not finite is left out."""

    x: Axis
    y: Axis
    curve: Axis | None = None  # Some columns that depend on x alone, such as a line and its band.
    levels: int = 0  # If x is the code of a factor, its number of levels.

    def place(self, scored: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x and y, and the places of those rows."""
        x, y = self.x(scored).astype(float, copy=False), self.y(scored)
        rows = np.arange(len(x))
        if np.isfinite(np.vdot(x, y)):
            return x, y, rows
        rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        return x[rows], y[rows], rows

    def spelled_out(self, scored: Scored) -> np.ndarray:
        """A row of x, y and the curve for each row."""
        return np.column_stack(
            [self.x(scored), self.y(scored), *([self.curve(scored)] if self.curve else [])]
        )


@dataclass(frozen=True, eq=False)
class _Points(Measure):
    panel: Panel

    def of(self, scored: Scored) -> np.ndarray:
        rows = self.panel.spelled_out(scored)
        return rows[np.isfinite(rows[:, :2]).all(axis=1)]

    def joined(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.vstack([left, right])


@dataclass(frozen=True, eq=False)
class _Ends(Measure):
    """For x and y, the lowest and the highest few values, in order."""

    panel: Panel

    def of(self, scored: Scored) -> list[np.ndarray]:
        return [_ends(values) for values in self.panel.place(scored)[:2]]

    def joined(self, left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
        return [_ends(np.concatenate(pair)) for pair in zip(left, right, strict=True)]


@dataclass(frozen=True, eq=False)
class _Density(Measure):
    """The counts of a grid, and one row spelled out for each of its columns, which traces the curve."""

    panel: Panel
    limits: tuple[Limits, Limits]
    shape: tuple[int, int]

    def of(self, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
        x, y, rows = self.panel.place(scored)
        cells, (width, height) = _cells(x, self.limits[0], self.shape[0]), np.add(self.shape, 2)
        chosen = np.full(width, -1)
        if self.panel.curve:
            chosen[cells] = rows
        found = self.panel.spelled_out(scored.take(chosen[chosen >= 0]))
        traced = np.full((width, found.shape[1]), np.nan)
        traced[chosen >= 0] = found
        cells *= height
        cells += _cells(y, self.limits[1], self.shape[1])
        return np.bincount(cells, minlength=width * height).reshape(width, height), traced

    def joined(self, left: Any, right: Any) -> tuple[np.ndarray, np.ndarray]:
        return left[0] + right[0], np.where(np.isnan(left[1][:, :1]), right[1], left[1])


def cloud(panel: Panel, rows: int) -> Question[dict[str, Any]]:
    """The `limits`, the `points` or else the `counts`, and the rows of x and the `curve`, in order of x."""
    if rows <= MAX_POINTS:
        traced = yield _Points(panel)
        ends = [_ends(values) for values in traced.T[:2]]
    else:
        ends = yield _Ends(panel)
    limits = (-0.5, panel.levels - 0.5) if panel.levels else _limits(ends[0], rows), _limits(ends[1], rows)
    if rows <= MAX_POINTS:
        found = {"points": traced[:, :2]}
    else:
        counts, traced = yield _Density(panel, limits, (panel.levels or _CELLS[0], _CELLS[1]))
        found, traced = {"counts": counts}, traced[~np.isnan(traced[:, 0])]
    curve = np.delete(traced[np.unique(traced[:, 0], return_index=True)[1]], 1, axis=1)
    return found | {"limits": limits, "curve": curve if panel.curve else None}


def normal_quantiles(axis: Axis, rows: int) -> Question[dict[str, Any]]:
    """The `points` and `limits` of a normal Q-Q plot, and the `line` through its quartiles.

    Of many rows the outermost are exact, and the others are gathered in cells finer than a pixel.
    """
    panel = Panel(axis, axis)
    if rows <= MAX_POINTS:
        values = np.sort((yield _Points(panel))[:, 1])
        limits, ranks, count = _limits(_ends(values), rows), np.arange(len(values)), len(values)
    else:
        ends = (yield _Ends(panel))[1]
        limits = _limits(ends, rows)
        counts = yield Totals(_Histogram(panel, limits))
        count, centres = counts.sum(), np.interp(np.arange(len(counts)) - 0.5, (0, _QUANTILE_CELLS), limits)
        middles = np.cumsum(counts) - (counts + 1) / 2
        inner = (counts > 0) & (middles >= _ENDS) & (middles < count - _ENDS)
        inner[[0, -1]] = False
        values = np.concatenate([ends[:_ENDS], centres[inner], ends[-_ENDS:]])
        ranks = np.concatenate([np.arange(_ENDS), middles[inner], np.arange(count - _ENDS, count)])
    offset = 3 / 8 if count <= 10 else 1 / 2  # R's `ppoints`.
    normal = special.ndtri((ranks + 1 - offset) / (count + 1 - 2 * offset))
    low, high = np.interp([(count - 1) / 4, 3 * (count - 1) / 4], ranks, values)
    return {
        "points": np.column_stack([normal, values]),
        "limits": (_limits(normal[[0, -1]], 0), limits),
        "line": ((low + high) / 2, (high - low) / (2 * special.ndtri(0.75))),
    }


@dataclass(frozen=True, eq=False)
class _Histogram:
    panel: Panel
    limits: Limits

    def __call__(self, scored: Scored) -> np.ndarray:
        cells = _cells(self.panel.place(scored)[1], self.limits, _QUANTILE_CELLS)
        return np.bincount(cells, minlength=_QUANTILE_CELLS + 2)


def _ends(values: np.ndarray) -> np.ndarray:
    if len(values) <= 2 * _ENDS:
        return np.sort(values)
    return np.concatenate([values[largest(-values, _ENDS)], values[largest(values, _ENDS)[::-1]]])


def _limits(ends: np.ndarray, rows: int) -> Limits:
    """The range of the values, less any few that lie further from the others than those are wide."""
    if not len(ends):
        return -1.0, 1.0
    few = min(rows // 50, (len(ends) - 1) // 2)
    low, high = ends[few], ends[-1 - few]
    if (span := high - low) > 1e-9 * abs(high):
        ends = ends[(ends >= low - span) & (ends <= high + span)]
    span = ends[-1] - ends[0]
    margin = 0.04 * span if span > 1e-12 * abs(ends[-1]) else abs(ends[-1]) / 10 or 1.0
    return float(ends[0] - margin), float(ends[-1] + margin)


def _cells(values: np.ndarray, limits: Limits, size: int) -> np.ndarray:
    """From 1 to `size` within the limits, and 0 or `size + 1` beyond them."""
    scale = size / (limits[1] - limits[0])
    cells = values - (limits[0] - 1 / scale)
    cells *= scale
    return np.clip(cells, 0, size + 1, out=cells).astype(np.intp)
