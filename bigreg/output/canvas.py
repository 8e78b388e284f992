"""The figure that every plot is drawn on. Importing this loads matplotlib."""

import io
from typing import Any, Self

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.text import Text
from matplotlib.transforms import offset_copy

_TICK, _LINE = 10, 16  # Points: a tick with its gaps, and a line of text with its gap.


class Plot(Figure):
    """A matplotlib figure that pyplot does not hold on to, and that a notebook shows."""

    def __init__(self, inches: tuple[float, float], dpi: float) -> None:
        # Under a layout engine, each saving would go over the figure four times.
        super().__init__(inches, dpi, layout="none")  # type: ignore[arg-type]
        FigureCanvasAgg(self)  # It keeps its renderer, and so the sizes of the texts.

    def arranged(self) -> Self:
        """Fit the margins to everything on the figure."""
        TightLayoutEngine(pad=0.5).execute(self)
        return self

    def arrange_grid(self, shape: tuple[int, int], footer: float) -> None:
        """Fit the margins to the ticks of plain panels, several times sooner. Lengths are in points."""
        (rows, columns), pixel, left, above = shape, 72 / self.dpi, 0.0, 1.3 * _LINE
        below = [0.0, 0.0]  # Between the rows, and under the last.
        for number, axes in enumerate(self.axes):
            heights = [text.get_window_extent().height for text in axes.get_xticklabels()]
            widths = [text.get_window_extent().width for text in axes.get_yticklabels()]
            down, aside = (_TICK + pixel * max(sizes, default=0) for sizes in (heights, widths))
            axes.xaxis.set_label_coords(0.5, 0, offset_copy(axes.transAxes, self, 0, -down, "points"))
            axes.yaxis.set_label_coords(0, 0.5, offset_copy(axes.transAxes, self, -aside, 0, "points"))
            last = number // columns == rows - 1
            left, below[last] = max(left, aside + _LINE), max(below[last], down + _LINE)
            if axes.yaxis.get_major_formatter().get_offset():
                above = 2 * _LINE  # The title moves up for a multiplier such as 1e6.
            else:
                axes.set_title("", y=1)  # Its titles need not look for a place.
        width, height = 72 * self.get_size_inches()
        beside, between, bottom = left + _TICK, below[0] + above, footer + below[1]
        self.subplots_adjust(
            left / width,
            bottom / height,
            1 - _LINE / width,
            1 - above / height,
            wspace=beside * columns / (width - left - _LINE - beside * (columns - 1)),
            hspace=between * rows / (height - above - bottom - between * (rows - 1)),
        )

    def suptitle(self, t: str, **kwargs: Any) -> Text:
        """Add a title above all the panels, and make room for it."""
        self.set_layout_engine("constrained")
        return super().suptitle(t, **kwargs)

    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 3})
        return buffer.getvalue()

    _repr_png_ = png
