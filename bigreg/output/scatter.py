"""Scatter plots of any number of rows, drawn from their points or from their counts on a grid."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bigreg.lazy import cached_property
from bigreg.output.figures import DATA, GUIDE, INK, MODEL, TREND, literal, name_axes, panels

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

_MOST_TICKS = 24
_TREND_BINS = 180
_LETTER_WIDTH = 0.018  # About, as a share of a panel's.
_KEY_LETTERS = 16  # To an inch.
_BLUES = ("#a9cbe8", "#5b9bd0", "#2563a0", "#123a66")  # Even the lightest shows a lone row.

Label = tuple[float, float, str]  # A row's x and y, and its name.


@dataclass(frozen=True, eq=False)
class Scatter:
    """One panel, as plain data. Rows beyond the limits are marked on the edge."""

    title: str
    x_name: str
    y_name: str
    limits: tuple[tuple[float, float], tuple[float, float]]
    points: np.ndarray | None = None  # A row of x and y for each.
    counts: np.ndarray | None = None  # By x and y, with a border for what lies beyond the limits.
    curve: np.ndarray | None = None  # Rows of x, y, and the reach of the confidence and prediction bands.
    line: tuple[float, float] | None = None  # The intercept and the slope of a guide.
    labels: Sequence[Label] = ()
    levels: Sequence[str] = ()  # If x counts a factor's levels.
    dates: bool = False  # x counts days from 1970.
    trend: bool = True
    cook_rank: int = 0  # With leverage as x, the number of coefficients, for contours of Cook's distance.

    @cached_property
    def view(self) -> np.ndarray:
        """The ends of the axes: the limits, widened for the curve, and to set apart what lies beyond."""
        view = np.array(self.limits)
        span = view[:, 1] - view[:, 0]
        far = np.array([label[:2] for label in self.labels]).reshape(-1, 2)
        beyond = np.column_stack([(far < view[:, 0]).any(axis=0), (far > view[:, 1]).any(axis=0)])
        if len(curve := self.shown_curve):
            reach, alone = np.nan_to_num(curve[:, -1]), self.points is None and self.counts is None
            ends = np.array([(curve[:, 1] - reach).min(), (curve[:, 1] + reach).max()])
            ends += np.array([-0.04, 0.04]) * ((alone and np.ptp(ends)) or span[1] / 2)
            view[1] = ends if alone else (min(ends[0], view[1, 0]), max(ends[1], view[1, 1]))
        return view + 0.12 * span[:, None] * beyond * (-1, 1)

    @property
    def shown_curve(self) -> np.ndarray:
        curve, (left, right) = np.zeros((0, 3)) if self.curve is None else self.curve, self.limits[0]
        return curve[(curve[:, 0] >= left) & (curve[:, 0] <= right)]

    @cached_property
    def spots(self) -> tuple[np.ndarray, np.ndarray]:
        """The x and y of the points, or of the cells that are not empty, and the rows at each."""
        if self.counts is not None:
            cells, (low, high) = np.argwhere(self.counts), np.array(self.limits).T
            centres = low + (cells - 0.5) * (high - low) / np.subtract(self.counts.shape, 2)
            return centres, self.counts[self.counts > 0]
        points = np.zeros((0, 2)) if self.points is None else self.points.copy()
        if self.levels:  # They are spread sideways, but for those that a label points to.
            named = np.isclose(points[:, 1:], [y for _, y, _ in self.labels], rtol=1e-9, atol=0).any(axis=1)
            points[:, 0] += np.random.default_rng(0).uniform(-0.25, 0.25, len(points)) * ~named
        return points, np.ones(len(points))

    @cached_property
    def beyond(self) -> np.ndarray:
        """For each spot, whether it lies off the left, the bottom, the right and the top."""
        low, high = np.array(self.limits).T
        return np.hstack([self.spots[0] < low, self.spots[0] > high])

    def pinned(self, points: np.ndarray) -> np.ndarray:
        """Rows of x and y, with what lies beyond the limits put on the edge."""
        low, high = np.array(self.limits).T
        return np.where(points < low, self.view[:, 0], np.where(points > high, self.view[:, 1], points))


def scatter_figure(shown: Sequence[Scatter | Callable[[Any], None]]) -> "Plot":
    """A function among them draws its panel itself."""
    figure, all_axes = panels(len(shown))
    scatters = [own for own in shown if isinstance(own, Scatter)]
    for axes, scatter in zip(all_axes, shown, strict=True):
        if not isinstance(scatter, Scatter):
            scatter(axes)
            continue
        axes.set(xlim=scatter.view[0], ylim=scatter.view[1])
        axes.locator_params(nbins=6)
        name_axes(axes, scatter.title, scatter.x_name, scatter.y_name)
        _mark_x(axes, scatter)
        if scatter.points is not None:
            _draw_points(axes, scatter)
        if scatter.counts is not None:
            _draw_density(axes, scatter, scatter.counts)
        _draw_rest(axes, scatter)
        _draw_lines(axes, scatter)
        _draw_labels(axes, scatter)
    key = textwrap.wrap(_key(scatters), int(_KEY_LETTERS * figure.get_figwidth()))
    figure.supxlabel("\n".join(key), fontsize=8, color=GUIDE)
    figure.arrange_grid(all_axes[0].get_gridspec().get_geometry(), footer=6 + 10 * len(key))
    return figure


def _key(scatters: Sequence[Scatter]) -> str:
    counted = [int(scatter.counts.sum()) for scatter in scatters if scatter.counts is not None]
    notes = [f"Blue: the density of all {max(counted):,} rows, on a log scale."] if counted else []
    if any(scatter.trend and not scatter.levels for scatter in scatters):
        notes.append("Red: their trend." if counted else "Red: the trend.")
    if any(scatter.curve is not None for scatter in scatters):
        notes.append("Amber: the model.")
    if any(scatter.beyond.any() for scatter in scatters):
        notes.append("Triangles: rows off the scale.")
    return " ".join(notes)


def trend(x: np.ndarray, y: np.ndarray, counts: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Rows of x and the local mean of y: a line fitted to the nearest bins, fewer the more rows there are."""
    width = (limits[1] - limits[0]) / _TREND_BINS
    bins = np.unique((x - limits[0]) // width, return_inverse=True)[1]
    rows = np.bincount(bins, counts)
    x, y = np.bincount(bins, counts * x) / rows, np.bincount(bins, counts * y) / rows
    wanted = min(2 / 3 * rows.sum(), 12 * rows.sum() ** 0.45)
    # The few rows at each end are too few to show a trend.
    before, skipped = np.cumsum(rows), min(rows.sum() // 100, 100)
    centres = x[(before > skipped) & (before - rows < rows.sum() - skipped)]
    gaps = (x[:, None] - centres) / width  # A column for each centre.
    nearest = np.argsort(abs(gaps), axis=0)
    enough = np.cumsum(rows[nearest], axis=0) >= wanted
    reach = np.where(enough, np.take_along_axis(abs(gaps), nearest, 0), np.inf).min(axis=0)
    weights = rows[:, None] * np.maximum(1 - abs(gaps / (1.01 * np.maximum(reach, 3))) ** 3, 0) ** 3
    weights /= weights.sum(axis=0)
    mean_gap, mean = (weights * gaps).sum(axis=0), y @ weights
    gaps -= mean_gap
    slope = (weights * gaps * (y[:, None] - mean)).sum(axis=0) / ((weights * gaps**2).sum(axis=0) + 1e-4)
    return np.column_stack([centres, mean - slope * mean_gap])


def _draw_points(axes: Any, scatter: Scatter) -> None:
    points = scatter.pinned(scatter.spots[0])
    size, alpha = (16, 0.65) if len(points) <= 500 else (6, 0.45)
    axes.scatter(*points.T, s=size, color=DATA, alpha=alpha, linewidths=0)


def _draw_density(axes: Any, scatter: Scatter, counts: np.ndarray) -> None:
    from matplotlib.colors import LinearSegmentedColormap, LogNorm

    inside = counts[1:-1, 1:-1]
    if scatter.levels:  # A gap sets each level apart.
        inside = np.kron(inside, np.array([[0, 1, 1, 1, 1, 1, 1, 0] if len(inside) <= 40 else [1]]).T)
    axes.imshow(
        np.ma.masked_equal(inside.T, 0),
        LinearSegmentedColormap.from_list("rows", _BLUES),
        LogNorm(1, max(inside.max(), 2)),
        aspect="auto",
        interpolation="nearest",
        origin="lower",
        extent=(*scatter.limits[0], *scatter.limits[1]),
    )


def _draw_rest(axes: Any, scatter: Scatter) -> None:
    """The rows off the scale, and the trend of the others."""
    spots, counts = scatter.spots
    for marker, beyond in zip("<v>^", scatter.beyond.T, strict=True):
        if beyond.any():
            edge = scatter.pinned(spots[beyond]).T
            axes.scatter(*edge, s=30, marker=marker, color=INK, clip_on=False, zorder=5)
    inside = ~scatter.beyond.any(axis=1)
    if scatter.trend and not scatter.levels and counts[inside].sum() >= 8:
        line = trend(spots[inside, 0], spots[inside, 1], counts[inside], scatter.limits[0])
        axes.plot(*line.T, color=TREND, linewidth=1.6, zorder=4)


def _draw_lines(axes: Any, scatter: Scatter) -> None:
    if scatter.line:
        ends = scatter.view[0]
        axes.plot(ends, scatter.line[0] + scatter.line[1] * ends, color=GUIDE, linewidth=1, linestyle="--")
    if scatter.curve is not None:
        _draw_curve(axes, scatter)
    if scatter.cook_rank:
        hat = np.linspace(max(scatter.limits[0][0], 0), min(scatter.limits[0][1], 1), 200)[1:]
        for distance in (0.5, 1):
            reach = np.sqrt(distance * scatter.cook_rank * (1 - hat) / hat)
            for side in (reach, -reach):
                axes.plot(hat, side, color=GUIDE, linewidth=0.8, linestyle=":")
                text = f"Cook {distance:g}"
                axes.annotate(text, (hat[-2], side[-2]), ha="right", va="bottom", fontsize=7, color=GUIDE)


def _draw_curve(axes: Any, scatter: Scatter) -> None:
    x, y, *reaches = scatter.shown_curve.T
    if scatter.levels:
        style = {"color": MODEL, "zorder": 4}
        for reach, width in zip(reaches, (3.5, 1.2), strict=False):
            axes.vlines(x, y - reach, y + reach, linewidth=width, **style)
        axes.plot(
            x,
            y,
            "o",
            markersize=6 if len(x) <= 40 else 2.5,
            markeredgecolor=INK,
            markeredgewidth=0.5,
            **style,
        )
        return
    axes.plot(x, y, color=MODEL, linewidth=2.8, zorder=3)
    axes.fill_between(x, y - reaches[0], y + reaches[0], color=MODEL, alpha=0.3, linewidth=0, zorder=3)
    for reach in reaches[1:]:
        axes.plot(x, y - reach, x, y + reach, color=MODEL, linewidth=1.3, linestyle="--", zorder=3)


def _draw_labels(axes: Any, scatter: Scatter) -> None:
    """A ring and a name for each labelled row. Places are shares of the panel."""
    labels = [label for label in scatter.labels if np.isfinite(label[:2]).all()]
    true, (low, high) = np.array([label[:2] for label in labels]).reshape(-1, 2), scatter.view.T
    shown = scatter.pinned(true)
    rings, style = (shown - low) / (high - low), {"transform": axes.transAxes, "clip_on": False}
    axes.plot(*rings.T, "o", markersize=8, fillstyle="none", color=TREND, zorder=6, **style)
    taken = [(x - 0.015, x + 0.015, y) for x, y in rings]  # The left, the right and the height of each mark.
    for (*_, text), values, pinned, ring in zip(labels, true, true != shown, rings, strict=True):
        if pinned.any():
            text += f" (at {', '.join(f'{value:.3g}' for value in values[pinned])})"
        # The text goes toward the middle, and further if a mark is in its way.
        inward = np.where(ring > 0.5, -1, 1)
        x, y = ring[0] + 0.025 * inward[0], np.clip(ring[1], 0.03, 0.97)
        left, right = sorted([x, x + inward[0] * _LETTER_WIDTH * len(text)])
        while any(a < right and left < b and abs(y - height) < 0.055 for a, b, height in taken):
            y += 0.02 * inward[1]
        taken.append((left - 0.02, right + 0.02, y))
        edge = ring + 0.018 * ((x, y) - ring) / np.hypot(*((x, y) - ring))
        axes.plot((edge[0], x), (edge[1], y), color=GUIDE, linewidth=0.5, zorder=5, **style)
        axes.text(
            x,
            y,
            literal(text, keep_start=False),
            ha="left" if inward[0] > 0 else "right",
            va="center",
            fontsize=7.5,
            color=INK,
            bbox={"facecolor": "white", "alpha": 0.7, "pad": 0.5, "linewidth": 0},
            zorder=7,
            in_layout=False,
            **style,
        )


def _mark_x(axes: Any, scatter: Scatter) -> None:
    if scatter.levels:
        step = -(-len(scatter.levels) // _MOST_TICKS)
        names = [literal(level, 16) for level in scatter.levels[::step]]
        crowded = len(names) * max(map(len, names)) > 40
        axes.set_xticks(range(0, len(scatter.levels), step), names, rotation=90 * crowded)
    elif scatter.dates:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
