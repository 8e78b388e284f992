"""The figure that every plot is drawn on. Importing this loads matplotlib."""

import io

from matplotlib.figure import Figure


class Plot(Figure):
    """A matplotlib figure that pyplot does not hold on to, and that a notebook shows."""

    def _repr_png_(self) -> bytes:
        return self.png()

    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", metadata={"Software": None})
        return buffer.getvalue()
