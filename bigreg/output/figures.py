"""What all plots share: the figure, its colours, and users' text kept as text."""

import math
import os
from typing import TYPE_CHECKING, Any

from bigreg.errors import OptionError, import_extra
from bigreg.sanitize import visible
from bigreg.storage import PathLike, atomic_path

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

INK, DATA, MODEL, TREND, GUIDE = "#222222", "#2b6ca3", "#f0a202", "#d1232f", "#777777"
_DPI = 110
_FORMATS = ("png", "svg", "pdf")
_LONGEST_TEXT = 48


def require_matplotlib() -> None:
    """Call it to say what to install before any work is done."""
    import_extra("matplotlib", "plot", "Plotting")


def panels(count: int, size: tuple[float, float] = (4.6, 3.6)) -> tuple["Plot", list[Any]]:
    """A figure with `count` axes, in up to three columns. `size` is that of each of several, in inches."""
    require_matplotlib()
    from bigreg.output.canvas import Plot

    columns = 2 if count == 4 else min(count, 3)
    rows, scale = math.ceil(count / columns), 1.4 if count == 1 else 0.85 if columns == 3 else 1
    figure = Plot((scale * size[0] * columns, scale * size[1] * rows), _DPI)
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8.5)
    return figure, axes


def name_axes(axes: Any, title: str, x: str, y: str) -> None:
    """A long title or name of y is set smaller, to stay beside its own panel."""
    (width, height), title, y = axes.bbox.size * 72 / _DPI, literal(title), literal(y)
    size = min(10.5, 2 * width / (len(title) + 1))
    axes.set_title(title, loc="left", fontsize=size, fontweight="bold", color=INK)
    axes.set_xlabel(literal(x), fontsize=9.5)
    axes.set_ylabel(y, fontsize=min(9.5, 1.9 * height / (len(y) + 1)))


def literal(text: str, longest: int = _LONGEST_TEXT, *, keep_start: bool = True) -> str:
    """`text` as matplotlib must be given it, which reads what lies between two `$` as mathematics.

    A long one loses its middle, or else its start, which in a path says least.
    """
    text = visible(text)
    if len(text) > longest:
        start = longest // 2 if keep_start else 0
        text = f"{text[:start]}…{text[-(longest - start - 1) :]}"
    return text.replace("$", r"\$")


def picture_format(path: PathLike) -> str:
    """The format that a path's suffix names. Call it to refuse a path before any work is done."""
    suffix = os.path.splitext(path)[1].lower().lstrip(".")
    if suffix not in _FORMATS:
        raise OptionError(
            f"Cannot tell how to write {os.fspath(path)}; end its name with .png, .svg or .pdf."
        )
    return suffix


def finished(figure: "Plot", out: PathLike | None) -> "Plot":
    """The figure, written atomically to `out` if there is one."""
    if out is not None:
        kind = picture_format(out)
        with atomic_path(out) as temporary:
            figure.savefig(temporary, format=kind)
    return figure
