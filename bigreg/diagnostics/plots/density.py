"""What scatter plots need of any number of rows: all their points, or else their density.

A sample would lose the outliers, so every row is counted. The first pass finds the limits of the axes, and
the second fills a grid, whose border holds the few rows that lie so far out that they would squash the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from bigreg.inference.fit import Columns
from bigreg.scoring.measures import Measure, Question
from bigreg.scoring.scorer import Scored

MAX_POINTS = 5000
_ENDS = 12  # The most rows at each end of an axis that may be set apart.
_LANES = 1024

Limits: TypeAlias = tuple[float, float]
Pair: TypeAlias = tuple[np.ndarray, np.ndarray]


class Grid(NamedTuple):
    """The cells of a panel's density."""

    width: int = 180
    height: int = 130
    coded: bool = False  # x is the code of a factor, with a cell for each level.


class Panels:
    """Where the rows go in the panels of one figure, which share their work. It must be picklable."""

    has_curves = False

    @property
    def grids(self) -> Sequence[Grid]:
        """One for each panel."""
        raise NotImplementedError

    def places(self, scored: Scored) -> Iterator[Pair]:
        """x and y in each panel. A row whose place is not finite is left out."""
        raise NotImplementedError

    def curve(self, panel: int, scored: Scored) -> np.ndarray:
        """Columns that depend on the panel's x alone, such as a line and its band. Only if `has_curves`."""
        raise NotImplementedError

    def coordinates(self, scored: Scored, rows: np.ndarray) -> Columns:
        """The `places` of a few rows, by row, panel and axis."""
        return {"places": np.array(list(self.places(scored.take(rows))), float).transpose(2, 0, 1)}


@dataclass(frozen=True, eq=False)
class Cloud:
    """One panel: its `points`, or else the `counts` of its grid and the border."""

    limits: tuple[Limits, Limits]
    ends: np.ndarray  # The lowest and the highest few of y, in order.
    points: np.ndarray | None
    counts: np.ndarray | None
    curve: np.ndarray | None  # Rows of x and the curve, in order of x.


def clouds(panels: Panels, rows: int) -> Question[list[Cloud]]:
    """One pass up to `MAX_POINTS` rows, and otherwise two."""
    if rows <= MAX_POINTS:
        points, traces = zip(*(yield _Points(panels)), strict=True)
        ends = [(_ends(each[:, 0]), _ends(each[:, 1])) for each in points]
    else:
        ends = yield _Ends(panels)
    limits = [
        ((-0.5, grid.width - 0.5) if grid.coded else axis_limits(x, rows), axis_limits(y, rows))
        for grid, (x, y) in zip(panels.grids, ends, strict=True)
    ]
    counts = nothing = (None,) * len(limits)
    if rows > MAX_POINTS:
        points, (counts, traces) = nothing, zip(*(yield _Density(panels, limits)), strict=True)
    curves = map(_in_order, traces) if panels.has_curves else nothing
    return list(map(Cloud, limits, (y for _, y in ends), points, counts, curves))


@dataclass(frozen=True, eq=False)
class _ForPanels(Measure):
    """Its state is a pair of arrays for each panel."""

    panels: Panels

    @property
    def width(self) -> int:
        return len(self.panels.grids)

    def of(self, scored: Scored) -> list[Pair]:
        states = []
        for panel, places in enumerate(self.panels.places(scored)):
            x, y = (values.astype(float, copy=False) for values in places)
            rows = scored
            if not np.isfinite(np.vdot(x, y)):
                finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
                x, y, rows = x[finite], y[finite], scored.take(finite)
            states.append(self.of_panel(panel, x, y, rows))
        return states

    def joined(self, left: list[Pair], right: list[Pair]) -> list[Pair]:
        return list(map(self.joined_panel, left, right))

    def of_panel(self, panel: int, x: np.ndarray, y: np.ndarray, scored: Scored) -> Pair:
        raise NotImplementedError

    def joined_panel(self, left: Pair, right: Pair) -> Pair:
        raise NotImplementedError


class _Points(_ForPanels):
    """Rows of x and y, and rows of x and the curve."""

    def of_panel(self, panel: int, x: np.ndarray, y: np.ndarray, scored: Scored) -> Pair:
        curve = [self.panels.curve(panel, scored)] if self.panels.has_curves else []
        return np.column_stack([x, y]), np.column_stack([x, *curve])

    def joined_panel(self, left: Pair, right: Pair) -> Pair:
        return np.vstack([left[0], right[0]]), np.vstack([left[1], right[1]])


class _Ends(_ForPanels):
    """The lowest and the highest few of x, and of y."""

    def of_panel(self, panel: int, x: np.ndarray, y: np.ndarray, scored: Scored) -> Pair:
        return _ends(x), _ends(y)

    def joined_panel(self, left: Pair, right: Pair) -> Pair:
        return _ends(np.append(left[0], right[0])), _ends(np.append(left[1], right[1]))


@dataclass(frozen=True, eq=False)
class _Density(_ForPanels):
    """The counts of the grid, and x and the curve for one row in each of its columns, or NaN."""

    limits: Sequence[tuple[Limits, Limits]]

    def of_panel(self, panel: int, x: np.ndarray, y: np.ndarray, scored: Scored) -> Pair:
        grid, (across, up) = self.panels.grids[panel], self.limits[panel]
        width, height, cells = grid.width + 2, grid.height + 2, _cells(x, across, grid.width)
        trace = np.zeros((width, 1))
        if self.panels.has_curves:
            chosen = np.full(width, -1)
            chosen[cells] = np.arange(len(x))
            rows = chosen[chosen >= 0]
            found = np.column_stack([x[rows], self.panels.curve(panel, scored.take(rows))])
            trace = np.full((width, found.shape[1]), np.nan)
            trace[chosen >= 0] = found
        cells *= height
        cells += _cells(y, up, grid.height)
        return np.bincount(cells, minlength=width * height).reshape(width, height), trace

    def joined_panel(self, left: Pair, right: Pair) -> Pair:
        return left[0] + right[0], np.where(np.isnan(left[1][:, :1]), right[1], left[1])


def normal_quantiles(cloud: Cloud) -> dict[str, Any]:
    """The `points` and `limits` of a normal Q-Q plot of y, and the `line` through its quartiles.

    Of many rows the outermost are exact, and the others are those of the cells, which must be fine.
    """
    if cloud.counts is None:
        assert cloud.points is not None
        values, count = np.sort(cloud.points[:, 1]), len(cloud.points)
        ranks = np.arange(count)
    else:
        counts = cloud.counts.sum(axis=0)
        count, middles = counts.sum(), np.cumsum(counts) - (counts + 1) / 2
        centres = np.interp(np.arange(len(counts)) - 0.5, (0, len(counts) - 2), cloud.limits[1])
        inner = (counts > 0) & (middles >= _ENDS) & (middles < count - _ENDS)
        inner[[0, -1]] = False
        values = np.concatenate([cloud.ends[:_ENDS], centres[inner], cloud.ends[-_ENDS:]])
        ranks = np.concatenate([np.arange(_ENDS), middles[inner], np.arange(count - _ENDS, count)])
    offset = 3 / 8 if count <= 10 else 1 / 2  # R's `ppoints`.
    normal = special.ndtri((ranks + 1 - offset) / (count + 1 - 2 * offset))
    low, high = np.interp([(count - 1) / 4, 3 * (count - 1) / 4], ranks, values)
    return {
        "points": np.column_stack([normal, values]),
        "limits": (axis_limits(normal[[0, -1]], 0), cloud.limits[1]),
        "line": ((low + high) / 2, (high - low) / (2 * special.ndtri(0.75))),
    }


def _in_order(trace: np.ndarray) -> np.ndarray:
    trace = trace[~np.isnan(trace[:, 0])]
    return trace[np.unique(trace[:, 0], return_index=True)[1]]


def _ends(values: np.ndarray) -> np.ndarray:
    """The lowest and the highest few, in order."""
    if whole := len(values) // _LANES * _LANES:
        # Dealt into lanes, they must lie in the few lanes that reach furthest.
        lanes = values[:whole].reshape(-1, _LANES)
        furthest = [np.argpartition(reach, _ENDS)[:_ENDS] for reach in (lanes.min(0), -lanes.max(0))]
        values = np.append(lanes[:, np.union1d(*furthest)], values[whole:])
    return np.delete(np.sort(values), slice(_ENDS, -_ENDS))


def axis_limits(ends: np.ndarray, rows: int) -> Limits:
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
