"""The progress bar of a pass."""

import sys
import threading
import time
from typing import Any

_DELAY = 0.5  # Seconds. A shorter pass shows no bar, and does not pay for importing tqdm.


class Progress:
    """Counts rows and work from any thread, and shows them if someone is watching."""

    def __init__(self, label: str, total: int | None, wanted: bool | None) -> None:
        self._label, self._total = label, total
        self.shown = _watched() if wanted is None else wanted
        self._started = time.monotonic()
        self._due = self._started + (0 if wanted else _DELAY)
        self._lock = threading.Lock()
        self._bar: Any = None
        self._rows, self._work = 0, 0.0

    def advance(self, rows: int, work: float) -> None:
        if not self.shown:
            return
        with self._lock:
            self._rows += rows
            self._work += work
            now = time.monotonic()
            if self.shown and now >= self._due:
                self._due = now + 0.1
                self._draw(max(now - self._started, 1e-6))

    def skip(self, work: int) -> None:
        """Leave out work that the cache has saved, which would make the time left look too short."""
        with self._lock:
            if self._total is not None:
                self._total -= work

    def finish(self, rows: int, work: int) -> None:
        """Count a whole task of another process."""
        if rows:
            self.advance(rows, work)
        else:
            self.skip(work)

    def close(self) -> None:
        with self._lock:
            self.shown = False
            if self._bar is not None:
                self._bar.close()

    def _draw(self, elapsed: float) -> None:
        from tqdm import tqdm

        share = min(self._work / self._total, 1.0) if self._total else 0.0
        rows = f"{tqdm.format_sizeof(self._rows)} rows, {tqdm.format_sizeof(self._rows / elapsed)} rows/s"
        left = f"{tqdm.format_interval(elapsed * (1 - share) / share)} left" if share else ""
        text = ", ".join(filter(None, [rows if self._rows else "", left]))
        if self._bar is None:
            layout = "{desc}: {percentage:3.0f}%|{bar}| {unit}" if self._total else "{desc}: {unit}"
            self._bar = tqdm(
                desc=self._label,
                total=1,
                initial=share,
                unit=text,
                bar_format=layout,
                leave=False,
                dynamic_ncols=True,
            )
        else:
            self._bar.n, self._bar.unit = share, text
            self._bar.refresh()


def _watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
