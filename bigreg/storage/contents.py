"""A remote file as a stream for Arrow, read by range requests."""

import io
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from bigreg.storage.ranges import Range
from bigreg.storage.retries import concurrently
from bigreg.storage.stores import Stamp, Store

LEAST_REQUEST = 1 << 16
_REMEMBERED = 8 << 20  # Bytes of a file's unplanned requests.

_remembering = threading.Lock()


class Contents:
    """The bytes of one version of a file, read by range requests. Small ones are remembered."""

    def __init__(self, path: str, store: Store, stamp: Stamp, token: str | None = None) -> None:
        self.path, self.store, self.stamp, self.size = path, store, stamp, stamp[0]
        self.token = token  # The pass that reads it.
        self.trail: list[Range] | None = None  # If it is set, it gains each range that is read.
        self._remembered: tuple[tuple[int, pa.Buffer], ...] = ()

    def open(self, once: bool) -> pa.NativeFile:
        return pa.PythonFile(_Cursor(self, once), "r")

    def read(self, start: int, stop: int, once: bool) -> pa.Buffer:
        """Bytes from `start` on: at least one, and none from `stop` on. `once`: they are not needed again."""
        if self.trail is not None:
            self.trail.append((start, stop))
        found = next(((at, data) for at, data in self._remembered if at <= start < at + len(data)), None)
        at, data = found or self._request((start, max(stop, start + LEAST_REQUEST)))
        return data[start - at : stop - at]

    def parts(self, start: int, stop: int, once: bool) -> Iterator[pa.Buffer]:
        """All the bytes of a range, up to the end of the file."""
        while start < min(stop, self.size):
            yield (part := self.read(start, min(stop, self.size), once))
            start += len(part)

    def preload(self, ranges: list[Range]) -> None:
        """Request together some small ranges that are about to be read."""
        concurrently(self._request, ranges)

    def has_changed(self) -> bool:
        """Whether the file has another stamp, now that its bytes were fetched."""
        with self.store.reading(self.path):
            return self.store.stamp(self.path) != self.stamp

    def fetch(self, start: int, stop: int) -> pa.Buffer:
        with self.store.reading(self.path):
            return self.store.fetch(self.path, self.stamp, start, stop)

    def _request(self, bounds: Range) -> tuple[int, pa.Buffer]:
        start = max(bounds[0], 0)
        data = self.fetch(start, min(bounds[1], self.size))
        if len(data) <= _REMEMBERED // 2:
            with _remembering:
                held = [*self._remembered, (start, data)]
                while sum(len(each) for _, each in held) > _REMEMBERED:
                    del held[0]
                self._remembered = tuple(held)
        return start, data


class _Cursor(io.RawIOBase):
    """A file object for Arrow, which takes `read_buffer` without a copy."""

    def __init__(self, contents: Contents, once: bool) -> None:
        self._contents, self._once, self._place = contents, once, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = 0) -> int:
        self._place = offset + (0, self._place, self._contents.size)[whence]
        return self._place

    def read_buffer(self, size: int = -1) -> Any:
        stop = self._contents.size if size < 0 else self._place + size
        parts = list(self._contents.parts(self._place, stop, self._once))
        self._place += sum(map(len, parts))
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def read(self, size: int = -1) -> Any:
        return self.read_buffer(size)
