"""Numbering 64-bit keys in the order in which they are met, by open addressing, and sums by that number."""

from typing import Annotated, TypeAlias

import numpy as np

from bigreg.kernels.columns import Columns, doubles_of
from bigreg.kernels.compiler import (
    Array,
    Integers,
    OutIntegers,
    OutTable,
    Table,
    Vector,
    loop_kernel,
    prefetch,
)

Words: TypeAlias = Annotated[np.ndarray, Array("uint64")]
OutWords: TypeAlias = Annotated[np.ndarray, Array("uint64", written=True)]
OutSlots: TypeAlias = Annotated[np.ndarray, Array("uint32", written=True)]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.uint64(1)
_AHEAD = 32  # Rows. Asking for them early halves the time in a table that is far larger than the cache.
_TILE = 256  # Rows, whose sums stay in cache from one column to the next.
_FIRST_ROOM, _CACHED_SLOTS, _SAMPLE = 1024, 1 << 18, 2048
_FEW_SLOTS = 1 << 21  # So many may be mostly empty.


class KeyIndex:
    """The places of distinct uint64 keys. It takes 16 to 48 bytes for each, and grows as they are added.

    Keys that lie close together, as numbered identifiers do, are their own slots and need no hash.
    """

    def __init__(self, keys: np.ndarray | None = None) -> None:
        self._known, self._count = np.empty(_FIRST_ROOM, np.uint64), 0
        self._slots = np.zeros(2 * _FIRST_ROOM, np.uint32)  # A key's place plus one, or zero.
        self._shift = 0  # What leaves the high bits of a hash that choose a slot; zero without a hash.
        self._low, self._high = (1 << 64) - 1, 0  # Of the keys.
        if keys is not None:
            self.number(keys)

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> np.ndarray:
        """The known keys, in the order of their places."""
        return self._known[: self._count]

    def number(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key. New ones get the next places."""
        keys, places, done = np.ascontiguousarray(keys), np.empty(len(keys), np.int64), 0
        before = self._count
        if len(keys):
            self._low, self._high = min(self._low, int(keys.min())), max(self._high, int(keys.max()))
        if not self._shift and self._high - self._low >= len(self._slots):
            self._rebuild(len(self._known), len(keys))
        while True:
            count, self._count = _number(
                keys[done:], self._known, self._count, self._slots, self._shift, True, places[done:]
            )
            if (done := done + count) == len(keys):
                return places
            # The other keys are taken to be new as often as these were, which spares most doublings.
            expected = before + (self._count - before) * len(keys) // max(done, 1)
            self._rebuild(1 << max(expected - 1, self._count).bit_length(), len(keys))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key, or -1."""
        keys, places = np.ascontiguousarray(keys), np.empty(len(keys), np.int64)
        _number(keys, self._known, self._count, self._slots, self._shift, False, places)
        if not self._shift:  # Without a hash, a key from outside their range shares a known key's slot.
            places[(keys < self._low) | (keys > self._high)] = -1
        return places

    def _rebuild(self, room: int, coming: int) -> None:
        old, span = self.keys, 1 << (self._high - self._low).bit_length()
        self._known = np.empty(room, np.uint64)
        self._known[: len(old)] = old
        close = span <= max(4 * room, min(16 * coming, _FEW_SLOTS))
        if not close or self._shift or span > len(self._slots):
            self._slots = np.zeros(span if close else (4 if room < _FEW_SLOTS else 2) * room, np.uint32)
            self._shift = 0 if close else 65 - len(self._slots).bit_length()
            _number(old, self._known, 0, self._slots, self._shift, True, np.empty(len(old), np.int64))


def numbered(keys: np.ndarray, repeats: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys and each key's place. With `repeats`, keys that hardly repeat stay as they are."""
    if repeats and len(keys) > 8 * _SAMPLE:
        sample = np.append(keys[:_SAMPLE], keys[_SAMPLE :: len(keys) // _SAMPLE])
        if len(KeyIndex(sample)) > 0.99 * len(sample):
            return np.array(keys), np.arange(len(keys))
    places = (index := KeyIndex()).number(keys)
    return index.keys, places


@loop_kernel
def _number(
    keys: Words, known: OutWords, count: int, slots: OutSlots, shift: int, adding: bool, places: OutIntegers
) -> tuple[int, int]:
    """Find each key's place. An unknown key gets the next one if `adding`, and otherwise -1.

    It gives how many keys were placed before `known` was full, and how many that then holds.
    """
    mask = np.uint64(len(slots) - 1)

    def slot_of(i: int) -> np.uint64:
        key = keys[np.uint64(min(i, len(keys) - 1))]
        return key * _GOLDEN >> np.uint64(shift) if shift else key & mask

    for i in range(len(keys)):
        slot = slot_of(i)
        if shift and len(slots) > _CACHED_SLOTS:
            prefetch(np.int64(slots.ctypes.data) + 4 * np.int64(slot_of(i + 2 * _AHEAD)))
            prefetch(np.int64(known.ctypes.data) + 8 * np.int64(slots[slot_of(i + _AHEAD)]) - 8)
        while shift and slots[slot] and known[slots[slot] - _ONE] != keys[i]:
            slot = (slot + _ONE) & mask
        if adding and not slots[slot]:
            if count == len(known):
                return i, count
            known[count] = keys[i]
            count += 1
            slots[slot] = count
        places[i] = np.int64(slots[slot]) - 1
    return len(keys), count


@loop_kernel
def add_scaled_columns(
    places: Integers, scales: Vector, columns: Columns, origin: Vector, sums: OutTable
) -> None:
    """Add a one and each row of the columns less `origin`, times its scale, to `sums` at the row's place."""
    for first in range(0, len(places), _TILE):
        own, weights = places[first : first + _TILE], scales[first : first + _TILE]
        for i in range(len(own)):
            sums[np.uint64(own[i]), 0] += weights[i]
        for j in range(len(columns)):
            column, at = doubles_of(columns, j)[first : first + _TILE], origin[j]
            for i in range(len(own)):
                sums[np.uint64(own[i]), j + 1] += weights[i] * (column[i] - at)


@loop_kernel
def add_at(places: Integers, rows: Table, sums: OutTable) -> None:
    """Add each of the rows to the row of `sums` at its place."""
    start, size = np.int64(sums.ctypes.data), 8 * rows.shape[1]
    for i in range(len(places)):
        ahead = start + size * places[min(i + _AHEAD, len(places) - 1)]
        for line in range(ahead & -64, ahead + size, 64):
            prefetch(line)
        place = np.uint64(places[i])
        for j in range(rows.shape[1]):
            sums[place, j] += rows[i, j]
