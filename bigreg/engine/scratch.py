"""Scratch files: disk for what would otherwise make memory grow with the rows.

    file = ScratchFile(execution.scratch)
    stored = file.write(keys)
    file.read(stored), file.read(stored, 1000, 2000)

A file has no name, so only its own process can reach it, and the system removes it when it is closed,
when nothing refers to it any more, or when the process ends in any way.
"""

import math
import mmap
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bigreg.errors import BigregError

_ALIGNMENT = 64
_WORTH_MAPPING = 1 << 20  # Bytes. A mapping saves a copy, but holds a file descriptor while it is in use.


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
        """Make the file in `folder`, or else in a cluster worker's own, or else in the temporary folder."""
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
            offset = self._file.seek(self.size + -self.size % _ALIGNMENT)
            while rest:
                rest = rest[self._file.write(rest) :]
            self.size = self._file.tell()
        return Stored(offset, array.dtype, array.shape)

    def write_table(self, table: pa.RecordBatch) -> Stored:
        """Append rows of any types, as the bytes of an Arrow stream."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_batch(table)
        return self.write(np.frombuffer(sink.getvalue(), np.uint8))

    def read_table(self, stored: Stored) -> pa.RecordBatch:
        """The rows that `write_table` wrote. Only the columns that are then used take memory."""
        if len(stored) < _WORTH_MAPPING:
            return pa.ipc.open_stream(pa.py_buffer(self.read(stored))).read_next_batch()
        before = stored.offset % mmap.ALLOCATIONGRANULARITY
        with self._explained():
            mapped = mmap.mmap(
                self._file.fileno(),
                before + len(stored),
                access=mmap.ACCESS_READ,
                offset=stored.offset - before,
            )
        return pa.ipc.open_stream(pa.py_buffer(mapped)[before:]).read_next_batch()

    def free_bytes(self) -> int:
        """The room that is left on its disk."""
        with self._explained():
            return shutil.disk_usage(self.folder or tempfile.gettempdir()).free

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
        with suppress(ValueError):  # This is no worker's task.
            return os.fspath(distributed.get_worker().local_directory)
    return None
