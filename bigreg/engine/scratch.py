"""Scratch files: disk for what would otherwise make memory grow with the rows.

    file = ScratchFile(execution.scratch)
    stored = file.write(keys)
    file.read(stored), file.read(stored, 1000, 2000)

A file has no name, so only its own process can reach it, and the system removes it when it is closed,
when nothing refers to it any more, or when the process ends in any way.
"""

import math
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigreg.errors import BigregError


class ScratchError(BigregError):
    """The scratch disk is full or cannot be used. What was written before can still be read."""


@dataclass(frozen=True)
class Stored:
    """Where an array lies in a scratch file."""

    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]


class ScratchFile:
    """An append-only temporary file, which threads may share. Make it in the process that uses it."""

    def __init__(self, folder: str | None) -> None:
        """Without a `folder`, it lies in a cluster worker's own, or else in the temporary folder."""
        self.folder = folder or _worker_folder()
        self.size = 0
        self._lock = threading.Lock()
        with self._explained():
            self._file = tempfile.TemporaryFile(buffering=0, prefix="bigreg-", dir=self.folder)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def write(self, array: np.ndarray) -> Stored:
        """Append an array of numbers or of records."""
        rest = _bytes(np.ascontiguousarray(array))
        with self._lock, self._explained():
            offset = self._file.seek(self.size)
            while rest:
                rest = rest[self._file.write(rest) :]
            self.size += array.nbytes
        return Stored(offset, array.dtype, array.shape)

    def read(self, stored: Stored, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A copy of `array[start:stop]`."""
        rows, row_shape = range(len(stored))[start:stop], stored.shape[1:]
        array = np.empty((len(rows), *row_shape), stored.dtype)
        rest = _bytes(array)
        with self._lock, self._explained():
            self._file.seek(stored.offset + rows.start * stored.dtype.itemsize * math.prod(row_shape))
            while rest:
                if not (count := self._file.readinto(rest)):
                    raise OSError("it ends too soon")
                rest = rest[count:]
        return array

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ScratchError(
                f"Cannot use a scratch file in {self.folder or tempfile.tempdir or 'the temporary folder'}: "
                f"{error.strerror or error}. Free some space, or give scratch= another folder."
            ) from None


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _worker_folder() -> str | None:
    if distributed := sys.modules.get("distributed"):
        try:
            return os.fspath(distributed.get_worker().local_directory)
        except ValueError:  # This is no worker's task.
            pass
    return None
