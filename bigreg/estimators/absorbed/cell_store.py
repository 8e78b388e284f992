"""The cells of absorbed effects, in memory as far as there is room, and beyond that on scratch disk."""

from collections.abc import Iterator
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from bigreg.engine import ScratchFile, Stored
from bigreg.linalg.cells import Cells

# Stores fill the same files, since each of many groups has a store, and a process may open few files.
_FILLING: WeakValueDictionary[str | None, ScratchFile] = WeakValueDictionary()  # By folder.
_FILE_BYTES = 1 << 28


class CellStore:
    """Runs of cells, which can be read any number of times in the order in which they came."""

    def __init__(self, room: float = np.inf, folder: str | None = None) -> None:
        self._room, self._folder, self._held = room, folder, 0
        self._runs: list[Cells] = []
        self._stored: list[tuple[ScratchFile, list[Stored | np.ndarray]]] = []  # The later runs.

    def append(self, run: Cells) -> None:
        self._held += sum(array.nbytes for array in run)
        if self._held <= self._room:
            self._runs.append(run)
        else:
            if (file := _FILLING.get(self._folder)) is None or file.size > _FILE_BYTES:
                file = _FILLING[self._folder] = ScratchFile(self._folder)
            self._stored.append((file, [file.write(array) if array.size else array for array in run]))

    def __iter__(self) -> Iterator[Cells]:
        yield from self._runs
        for file, run in self._stored:
            yield Cells(*(file.read(own) if isinstance(own, Stored) else own for own in run))

    def drained(self) -> Iterator[Cells]:
        """The runs for the last time, each freed once it has been used."""
        while self._runs:
            yield self._runs.pop(0)
        yield from self
        self._stored = []

    def empty_like(self) -> Self:
        return type(self)(self._room, self._folder)
