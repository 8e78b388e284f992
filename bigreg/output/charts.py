"""Plots of results that hold no rows: intervals, matrices and curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bigreg.errors import OptionError
from bigreg.output.figures import DATA, GUIDE, INK, TREND, finished, literal, name_axes, panels
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

_MOST_NAMES = 60
_MOST_NAMED_LINES = 10


def interval_figure(names: Sequence[str], estimates: np.ndarray, limits: np.ndarray, title: str) -> "Plot":
    """A point and a line for each name, from the top down. `limits` has a low and a high row."""
    figure, (axes,) = panels(1, (5, 0.9 + 0.17 * len(names)))
    name_axes(axes, title, "Estimate", "")
    places = np.arange(len(names))
    axes.axvline(0, color=GUIDE, linewidth=1, linestyle="--")
    axes.hlines(places, *limits, color=DATA, linewidth=2)
    axes.plot(estimates, places, "o", color=INK, markersize=4)
    axes.set_yticks(places, [literal(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    return figure.arranged()


def calibration_figure(
    title: str, means: np.ndarray, by: str, names: Sequence[str], out: PathLike | None = None
) -> "Plot":
    """`means` has rows of the predicted, the observed and their errors. They are of bins, or of `names`."""
    figure, (axes,) = panels(1, (4.6, 3.4))
    (predicted, observed, errors), x = means, np.arange(len(names)) if names else means[0]
    name_axes(axes, title, *((by, "Mean") if names else ("Predicted", "Observed")))
    axes.errorbar(x, observed, 2 * errors, fmt="o", color=DATA, markersize=4, label="Observed, ± 2 errors")
    axes.plot(x, predicted, "_" if names else "--", color=TREND, markersize=14, label="Predicted")
    if names:
        axes.set_xticks(*_ticks(names), rotation=90 * (len(names) * max(map(len, names)) > 60))
    axes.legend(fontsize=8, frameon=False, loc="best" if names else "upper left")
    return finished(figure.arranged(), out)


def correlation_figure(names: Sequence[str], matrix: np.ndarray, title: str) -> "Plot":
    side = min(3.2 + 0.12 * len(names), 7.5)
    figure, (axes,) = panels(1, (side + 0.6, side))
    name_axes(axes, title, "", "")
    figure.colorbar(axes.imshow(matrix, "RdBu_r", vmin=-1, vmax=1, interpolation="nearest"), shrink=0.7)
    axes.set_xticks(*_ticks(names), rotation=90)
    axes.set_yticks(*_ticks(names))
    if len(names) <= 14:
        for (row, column), value in np.ndenumerate(matrix):
            colour, text = "white" if abs(value) > 0.6 else INK, f"{value:z.2f}" if value == value else ""
            axes.text(column, row, text, ha="center", va="center", fontsize=7.5, color=colour)
    return figure.arranged()


def distributions_figure(
    histograms: Mapping[str, tuple[np.ndarray, np.ndarray]],
    bars: Mapping[str, Mapping[str, int]],
    correlations: np.ndarray,
    out: PathLike | None = None,
) -> "Plot":
    """Histograms, from counts and edges, with the correlations of their columns, and bars of levels."""
    figure, axes = panels(len(histograms) + len(bars) + (len(histograms) > 1), (4.2, 2.9))
    from matplotlib.dates import ConciseDateFormatter

    for each, (name, (counts, edges)) in zip(axes, histograms.items(), strict=False):
        name_axes(each, name, "", "Rows")
        each.stairs(counts, edges, fill=True, color=DATA)
        if edges.dtype.kind == "M":
            each.xaxis.set_major_formatter(ConciseDateFormatter(each.xaxis.get_major_locator()))
    for each, (name, levels) in zip(axes[len(histograms) :], bars.items(), strict=False):
        name_axes(each, name, "Rows", "")
        places, names = _ticks(list(levels)[:_MOST_NAMED_LINES])
        each.barh(places, list(levels.values())[: len(places)], tick_label=names, color=DATA)
        each.invert_yaxis()
        each.locator_params("x", nbins=4)
    if len(histograms) > 1:
        name_axes(axes[-1], "Correlations", "", "")
        figure.colorbar(axes[-1].imshow(correlations, "RdBu_r", vmin=-1, vmax=1, aspect="auto"))
        axes[-1].set_xticks(*_ticks(list(histograms)), rotation=90, fontsize=7)
        axes[-1].set_yticks(*_ticks(list(histograms)), fontsize=7)
    return finished(figure.arranged(), out)


def subsets_figure(
    terms: Sequence[str],
    included: np.ndarray,
    scores: np.ndarray,
    criterion: str,
    out: PathLike | None = None,
) -> "Plot":
    """A row for each model, the best first, filled in for its terms. `included` is models by terms."""
    figure, (axes,) = panels(1, (min(3 + 0.13 * len(terms), 9), min(2.2 + 0.13 * len(scores), 9)))
    name_axes(axes, "Best subsets, the best at the top", "", criterion)
    shades = np.ma.masked_where(~included, np.linspace(1, 0.4, len(scores))[:, None] * included)
    axes.pcolormesh(
        *(np.arange(n + 1) - 0.5 for n in included.shape[::-1]),
        shades,
        cmap="Blues",
        vmin=0,
        vmax=1,
        edgecolors="white",
        linewidth=0.5,
    )
    axes.set_xticks(*_ticks(terms), rotation=90)
    axes.set_yticks(*_ticks(_distinct(scores)))
    axes.invert_yaxis()
    return finished(figure.arranged(), out)


@dataclass(frozen=True, eq=False)
class Curves:
    """Some lines over one x, as plain data."""

    title: str
    x_name: str
    y_name: str
    x: ArrayLike
    lines: Mapping[str, ArrayLike]
    errors: ArrayLike | None = None  # Of the only line.
    marks: Mapping[str, float] = field(default_factory=dict)  # Named values of x.
    names: Sequence[str] = ()  # For the values of x, in place of numbers.
    log_x: bool = False


def curve_figure(curves: Curves, out: PathLike | None = None) -> "Plot":
    from matplotlib.ticker import MaxNLocator

    figure, (axes,) = panels(1, (5, 3.4))
    name_axes(axes, curves.title, curves.x_name, curves.y_name)
    x, lone = np.asarray(curves.x, dtype=float), len(curves.lines) == 1
    lines = {name: np.asarray(y, dtype=float) for name, y in curves.lines.items()}
    style: dict[str, Any] = {"marker": "o" if len(x) <= 45 and lone else "", "markersize": 4}
    # The lines that reach furthest get a colour and a name.
    for rank, name in enumerate(sorted(lines, key=lambda name: -np.nan_to_num(abs(lines[name])).max())):
        named = rank < _MOST_NAMED_LINES and not lone
        look = (
            {"label": f" {literal(name, 28)}"}
            if named
            else {"color": DATA if lone else "#cccccc", "zorder": 1}
        )
        axes.plot(x, lines[name], **style, **look)
    if curves.errors is not None:
        (y,), errors = lines.values(), np.asarray(curves.errors, dtype=float)
        axes.vlines(x, y - errors, y + errors, color=DATA, linewidth=1, alpha=0.5)
    for number, (name, at) in enumerate(curves.marks.items()):
        axes.axvline(at, color=GUIDE if number else TREND, linewidth=1, linestyle="--", label=literal(name))
    if curves.names:
        places, names = _ticks(curves.names)
        axes.set_xticks(x[places], names, rotation=45, ha="right", rotation_mode="anchor")
    elif curves.log_x and (x > 0).any():
        axes.set_xscale(
            **{"value": "log"} if (x > 0).all() else {"value": "symlog", "linthresh": x[x > 0].min()}
        )
    elif (x == x.round()).all():
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if axes.get_legend_handles_labels()[0]:
        outside = {} if lone else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        axes.legend(fontsize=8, frameon=False, **outside)
    return finished(figure.arranged(), out)


def draw_bands(axes: Any, lines: Mapping[str, Sequence[Sequence[Any]]], legend: str = "") -> None:
    """Each line is x, estimates, and low and high limits. Few or named values of x get bars for a band."""
    if len(lines) > _MOST_NAMED_LINES:
        raise OptionError(
            f"A plot has room for {_MOST_NAMED_LINES} lines, not {len(lines):,}; ask for fewer."
        )
    distinct = dict.fromkeys(value for x, *_ in lines.values() for value in x)
    names = [value for value in distinct if len(distinct) < 3 or isinstance(value, str | bool)]
    for number, (name, (given, *values)) in enumerate(lines.items()):
        shift = 0.5 * ((number + 0.5) / len(lines) - 0.5)
        x = np.array([names.index(value) + shift for value in given] if names else given)
        order = np.argsort(x)
        x, (y, low, high) = x[order], np.array(values, float)[:, order]
        colour, bars = f"C{number}" if len(lines) > 1 else DATA, bool(names) or len(x) < 3
        axes.plot(x, y, "o" if bars else "-", color=colour, markersize=4, label=f" {literal(name, 28)}")
        if bars:
            axes.vlines(x, low, high, color=colour, linewidth=1.5)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    if names:
        slant = {"rotation": 45, "ha": "right"} if sum(len(str(name)) for name in names) > 36 else {}
        slant = {"rotation": 90} if len(names) > 24 else slant
        axes.set_xticks(
            *_ticks([str(name).removesuffix(".0" * isinstance(name, float)) for name in names]), **slant
        )
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif x.dtype == object:
        axes.tick_params("x", labelrotation=30)
    if len(lines) > 1:
        axes.legend(title=literal(legend, 28), fontsize=8, title_fontsize=8, edgecolor="none")


def _ticks(names: Sequence[str]) -> tuple[list[int], list[str]]:
    places = list(range(0, len(names), -(-len(names) // _MOST_NAMES) or 1))
    return places, [literal(names[place], 28) for place in places]


def _distinct(values: np.ndarray) -> list[str]:
    """With as many digits as it takes to tell them apart."""
    options = ([f"{value:.{digits}g}" for value in values] for digits in range(4, 12))
    return next((texts for texts in options if len(set(texts)) == len(set(values))), list(map(str, values)))
