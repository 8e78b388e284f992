"""The sums of scores by cluster, in memory or on scratch disk, with the same bits either way.

A cluster's sum adds its batches in order. Sums that are not small are handed on in parts, which follow
from a hash of the keys, and a part that is not small is divided again. So the parts depend on the data
alone, and memory decides only whether a part's batches are added up at once or wait in a file.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from bigreg.design.identifiers import scrambled
from bigreg.engine import ScratchFile, Stored
from bigreg.kernels.columns import double_columns
from bigreg.kernels.numbering import KeyIndex, add_at, add_scaled_columns, numbered
from bigreg.linalg.one_hot import OneHot

SMALL_BYTES = 8_000_000
_PART_BITS = 5
_PARTS = 1 << _PART_BITS
_KEY_BYTES = 32
_MOST_RESERVED = 1 << 30


class ScoreSums(NamedTuple):
    """Scores times a one and the numbers, by cluster; and times the factors' cells, by cluster and cell."""

    clusters: np.ndarray  # Keys, which may repeat.
    numbers: np.ndarray  # (clusters, columns)
    entry_clusters: np.ndarray  # Each is among these clusters, or among earlier ones.
    entry_cells: np.ndarray
    entry_values: np.ndarray

    @classmethod
    def of(
        cls, keys: np.ndarray, scores: np.ndarray, numbers: Sequence[np.ndarray], one_hots: Sequence[OneHot]
    ) -> Self:
        """The scores of one batch, given each row's key."""
        (clusters, places), scores = numbered(keys), np.ascontiguousarray(scores, float).reshape(len(keys))
        sums = np.zeros((len(clusters), 1 + len(numbers)))
        add_scaled_columns(places, scores, double_columns(numbers, len(keys)), np.zeros(len(numbers)), sums)
        entries, start = [(keys[:0], places[:0], scores[:0])], 0
        for one_hot in one_hots:
            if len(clusters) * one_hot.size <= 2 * len(keys):
                table = OneHot(places, len(clusters), scores).cross(one_hot)
                rows, cells = np.nonzero(table)
                entries.append((clusters.take(rows), start + cells, table[rows, cells]))
            else:
                values = scores if one_hot.values is None else scores * one_hot.values
                entries.append((keys, start + one_hot.codes, values))
            start += one_hot.size
        return cls(clusters, sums, *map(np.concatenate, zip(*entries, strict=True)))

    def take(self, clusters: np.ndarray, entries: np.ndarray) -> Self:
        own = (array.take(clusters, axis=0) for array in self[:2])
        return type(self)(*own, *(array.take(entries) for array in self[2:]))


class _Table:
    """Rows of sums by key."""

    def __init__(self, width: int, room: int) -> None:
        self.index, self._sums, self._room = KeyIndex(), np.zeros((0, width)), room

    @property
    def sums(self) -> np.ndarray:
        return self._sums[: len(self.index)]

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes + _KEY_BYTES * len(self.index)

    def add(self, keys: np.ndarray, rows: np.ndarray) -> None:
        places, width = self.index.number(keys), self._sums.shape[1]
        if len(self.index) > len(old := self._sums):
            # Zeros take no memory until they are written, whereas copying a large table would double it.
            count = 2 * len(self.index)
            if 8 * width * count > SMALL_BYTES:
                count = max(count, len(self.index) + min(self._room, _MOST_RESERVED) // (8 * width))
            self._sums = np.zeros((count, width))
            self._sums[: len(old)] = old
        add_at(places, rows.reshape(len(keys), width), self._sums)


class ClusterSums:
    """The running sums of one way of clustering."""

    def __init__(self, width: int, n_cells: int, room: int, folder: str | None, depth: int = 0) -> None:
        """Start sums that may hold `room` bytes, with scratch files in `folder`."""
        self._width, self._n_cells, self._room, self._folder = width, max(1, n_cells), room, folder
        self._depth = depth
        self._clear()
        self._file: ScratchFile | None = None
        # For each write, its arrays, and where each part starts among its clusters and among its entries.
        self._written: list[tuple[list[Stored], np.ndarray]] = []

    @property
    def nbytes(self) -> int:
        """The bytes that it holds in memory."""
        return self._numbers.nbytes + self._cells.nbytes

    @property
    def _is_large(self) -> bool:
        return self.nbytes > SMALL_BYTES and len(self._numbers.index) > 1

    def add(self, scores: ScoreSums) -> None:
        if self._file:
            self._write(self._file, scores)
            return
        self._numbers.add(scores.clusters, scores.numbers)
        if len(scores.entry_clusters):
            places = self._numbers.index.find(scores.entry_clusters)
            self._cells.add(
                (places * self._n_cells + scores.entry_cells).view(np.uint64), scores.entry_values
            )

    def spill(self) -> None:
        """Move the sums to a scratch file, to which all later scores go too. Small ones stay."""
        if self._is_large:
            self._file = ScratchFile(self._folder)
            for scores in self._divided():
                self._write(self._file, scores)
            self._clear()

    def parts(self) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, ...]]]:
        """The final sums, a small part at a time. This uses them up.

        A part is a row of sums for each of its clusters, and the rows, cells and values of its entries.
        """
        if not (self._file or self._is_large):
            rows, cells = np.divmod(self._cells.index.keys.view(np.int64), self._n_cells)
            yield self._numbers.sums, (rows, cells, self._cells.sums[:, 0])
            return
        for pieces in self._read(self._file) if self._file else zip(self._divided()):
            part = ClusterSums(self._width, self._n_cells, self._room, self._folder, self._depth + 1)
            for piece in pieces:
                part.add(piece)
                if part.nbytes > self._room:
                    part.spill()
            yield from part.parts()
        self._clear()
        self._file = None

    def _clear(self) -> None:
        self._numbers, self._cells = _Table(self._width, self._room), _Table(1, self._room)

    def _divided(self) -> Iterator[ScoreSums]:
        """The sums in memory, part by part."""
        keys, entries = self._numbers.index.keys, self._cells.index.keys.view(np.int64)
        parts = self._parts_of(keys)
        entry_parts = parts.take(entries // self._n_cells)
        for part in range(_PARTS):
            own, own_entries = np.flatnonzero(parts == part), np.flatnonzero(entry_parts == part)
            rows, cells = np.divmod(entries.take(own_entries), self._n_cells)
            numbers, values = self._numbers.sums.take(own, axis=0), self._cells.sums.take(own_entries)
            yield ScoreSums(keys.take(own), numbers, keys.take(rows), cells, values)

    def _write(self, file: ScratchFile, scores: ScoreSums) -> None:
        parts = [self._parts_of(keys) for keys in (scores.clusters, scores.entry_clusters)]
        ordered = scores.take(*(np.argsort(own, kind="stable") for own in parts))
        starts = np.array([np.append(0, np.cumsum(np.bincount(own, minlength=_PARTS))) for own in parts])
        self._written.append(([file.write(array) for array in ordered], starts))

    def _read(self, file: ScratchFile) -> Iterator[Iterator[ScoreSums]]:
        def pieces(part: int) -> Iterator[ScoreSums]:
            held: list[list[np.ndarray]] = []
            size = 0
            for number, (stored, starts) in enumerate(self._written, start=1):
                bounds = starts[[0, 0, 1, 1, 1], part : part + 2].tolist()
                held.append([file.read(array, *own) for array, own in zip(stored, bounds, strict=True)])
                size += sum(array.nbytes for array in held[-1])
                if 2 * size > SMALL_BYTES or number == len(self._written):
                    yield ScoreSums(*map(np.concatenate, zip(*held, strict=True)))
                    held, size = [], 0

        return map(pieces, range(_PARTS))

    def _parts_of(self, keys: np.ndarray) -> np.ndarray:
        unused = scrambled(keys) << np.uint64(_PART_BITS * self._depth)
        return (unused >> np.uint64(64 - _PART_BITS)).astype(np.uint8)
