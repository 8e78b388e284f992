"""Where the cells and lines of a block of delimited text are.

A quote opens a quoted cell only at the start of a cell, perhaps after padding; elsewhere it is text, as
in `5" disk`. Bytes are classified into masks of one bit each, so that checking costs little beside parsing.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from bigreg.arrays import from_numpy
from bigreg.lazy import cached_property

LF, CR, SPACE, TAB, END_OF_FILE = 10, 13, 32, 9, 26
_STRIP = 1 << 19  # Bytes compared at a time, so that the flags stay in the cache.
_ONE, _TOP = np.uint64(1), np.uint64(63)


class Layout:
    """The structure of `data`, which starts outside quotes and at the start of a line."""

    def __init__(self, data: bytes, sep: str, quote: str) -> None:
        self.data, self.sep = data, sep
        self.quote = quote if quote.encode() in data else ""
        self._bytes = np.frombuffer(data, np.uint8)
        self._regular_quotes = True
        self._outside = np.array([~np.uint64(0)])  # All bits, until quotes are found.
        self._loose_quotes = np.zeros((0, 2), np.int64)
        if self.quote:
            self._find_quoted()

    def _where(self, byte: int) -> np.ndarray:
        words = np.zeros(len(self.data) // 64 + 1, "<u8")
        for start in range(0, len(self.data), _STRIP):
            bits = np.packbits(self._bytes[start : start + _STRIP] == byte, bitorder="little")
            words.view(np.uint8)[start // 8 : start // 8 + len(bits)] = bits
        return words

    @cached_property
    def _all_seps(self) -> np.ndarray:
        return self._where(ord(self.sep))

    @cached_property
    def _feeds(self) -> np.ndarray:
        return self._where(LF)

    @cached_property
    def _returns(self) -> np.ndarray:
        return self._where(CR) if CR in self.data else np.zeros(len(self.data) // 64 + 1, np.uint64)

    @cached_property
    def _lone_returns(self) -> np.ndarray:
        return self._returns & ~_ahead(self._feeds) & self._outside

    @cached_property
    def _quotes(self) -> np.ndarray:
        return self._where(ord(self.quote))

    def _find_quoted(self) -> None:
        quotes = self._quotes
        inside = _running_parity(quotes)
        edges = quotes | self._all_seps | self._feeds | self._returns
        before = _behind(edges)
        before[0] |= _ONE
        misplaced = quotes & ((inside & ~before) | (~inside & ~_ahead(edges)))
        if misplaced.any():
            self._regular_quotes = False
            runs = QuoteRuns(self._bytes, self.sep, self.quote)
            switches = np.flatnonzero(np.diff(runs.inside_after(), prepend=False))
            marks, places = np.zeros_like(quotes), runs.starts[switches]
            np.add.at(marks, places >> 6, _ONE << (places & 63).view(np.uint64))
            inside = _running_parity(marks)
            spans = switches[: len(switches) // 2 * 2].reshape(-1, 2)
            self._loose_quotes = runs.starts[spans[~runs.ends_cell[spans[:, 1]]]]
        self._outside = ~inside

    @property
    def is_plain(self) -> bool:
        """Whether quotes and line ends are as RFC 4180 has them, so that any parser finds the same cells."""
        return self._regular_quotes and not (CR in self.data and self._lone_returns.any())

    @property
    def ends_inside_quotes(self) -> bool:
        return bool(self.quote) and not self._outside[-1] >> _TOP

    def open_quote(self) -> int:
        """The place of the quote inside which the block ends."""
        outside = _places(self._outside & ~self._quotes)
        return int(outside[-1]) + 1 if len(outside) else 0

    def unclosed_quote(self) -> int | None:
        """The place of the first quote that runs over a line end and is closed in the middle of a cell."""
        if not len(self._loose_quotes):
            return None
        breaks = _counts_before(self._feeds | self._returns, self._loose_quotes)
        opened = self._loose_quotes[breaks[:, 1] > breaks[:, 0], 0]
        return int(opened[0]) if len(opened) else None

    @cached_property
    def _seps(self) -> np.ndarray:
        return self._all_seps & self._outside

    @property
    def separators(self) -> int:
        """How many there are outside quotes."""
        return int(np.bitwise_count(self._seps).sum())

    def is_rectangle(self, lines: int, width: int) -> bool:
        """Whether a plain block has `lines` lines of `width` cells.

        Not finding where they are saves a sixth of a pass over a few of the columns.
        """
        seps, ends = self._seps, self._feeds & self._outside
        if np.bitwise_count(ends).sum() != lines:
            return False
        # By how many the separators before each word exceed those of the whole lines before it.
        added = np.bitwise_count(seps) - np.bitwise_count(ends) * np.int64(width - 1)
        excess = np.cumsum(added) - added
        while len(ends):  # Each round takes the first line end that is left in each word.
            excess -= width - 1
            before = ends - _ONE
            if ((np.bitwise_count(seps & before & ~ends) + excess != 0) & (ends != 0)).any():
                return False
            ends &= before
            left = np.flatnonzero(ends != 0)
            seps, ends, excess = seps.take(left), ends.take(left), excess.take(left)
        return True

    @cached_property
    def ends(self) -> np.ndarray:
        """The place of each line's last byte. A line may hold quoted line breaks."""
        return _places(self._feeds & self._outside | self._lone_returns)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], self.ends + 1])[:-1]

    @cached_property
    def _seps_before(self) -> np.ndarray:
        """For each line and for the end, the number of separators before it."""
        return np.concatenate([[0], _counts_before(self._seps, self.ends)])

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of cells in each line; 0 if it holds only separators, padding and quotes."""
        widths = np.diff(self._seps_before) + 1
        first = self._bytes[self.starts]
        if ((first <= SPACE) | (first == ord(self.sep)) | (first == ord(self.quote or " "))).any():
            filler = self._seps | self._feeds | self._returns | self._where(SPACE) | self._where(TAB)
            if self.quote:
                filler |= self._quotes
            if END_OF_FILE in self.data:
                filler |= self._where(END_OF_FILE)
            widths[np.diff(_counts_before(~filler, self.ends), prepend=0) == 0] = 0
        return widths

    @cached_property
    def _sep_places(self) -> np.ndarray:
        return _places(self._seps)

    def cells(self, lines: np.ndarray, column: int, width: int) -> pa.Array:
        """The raw bytes of one column, on some lines that have `width` cells."""
        if not len(lines):
            return pa.nulls(0, pa.large_binary())
        after = self._seps_before[lines] + column
        bounds = np.empty((len(lines), 2), np.int64)
        bounds[:, 0] = self._sep_places[after - 1] + 1 if column else self.starts[lines]
        if column < width - 1:
            bounds[:, 1] = self._sep_places[after]
        else:
            ends = self.ends[lines]
            bounds[:, 1] = ends - ((self._bytes[ends] == LF) & (self._bytes[ends - 1] == CR))
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self.data)]
        with_gaps = pa.Array.from_buffers(pa.large_binary(), bounds.size - 1, buffers)
        return with_gaps.take(from_numpy(np.arange(0, bounds.size, 2)))

    def tail(self, size: int) -> "Layout":
        """The lines that begin in about the last `size` bytes."""
        if len(self.data) <= size:
            return self
        word = (len(self.data) - size) // 64
        if self.quote:
            ends = (
                _places((self._feeds[word:] & self._outside[word:]) | self._lone_returns[word:]) + 64 * word
            )
            start = int(ends[0]) + 1
        else:
            start = self.data.find(LF, 64 * word) + 1 or self.data.find(CR, 64 * word) + 1
        return self if start == len(self.data) else Layout(self.data[start:], self.sep, self.quote)

    def line(self, number: int) -> list[bytes]:
        """The raw cells of one line."""
        seps = self._sep_places[self._seps_before[number] : self._seps_before[number + 1]].tolist()
        bounds = [int(self.starts[number]) - 1, *seps, int(self.ends[number])]
        return [self.data[start + 1 : stop] for start, stop in pairwise(bounds)]


class QuoteRuns:
    """The runs of an odd number of quotes. Even runs never change whether text is quoted."""

    def __init__(self, data: np.ndarray, sep: str, quote: str) -> None:
        places = np.flatnonzero(data == ord(quote))
        starts = places[np.diff(places, prepend=-2) != 1]
        lasts = places[np.diff(places, append=-2) != 1]
        odd = (lasts - starts) % 2 == 0
        self.starts = starts[odd]
        framed = np.concatenate([[LF], data, [LF]], dtype=np.uint8, casting="unsafe")
        self.starts_cell = _meets_edge(framed, self.starts, -1, sep)
        self.ends_cell = _meets_edge(framed, lasts[odd] + 2, 1, sep)

    def inside_after(self) -> np.ndarray:
        """Whether the text after each run is quoted.

        A run at the start of a cell opens or closes. Any other closes or is text: either way, what follows
        is outside.
        """
        switches = np.cumsum(self.starts_cell)
        return (switches - np.maximum.accumulate(np.where(self.starts_cell, 0, switches))) % 2 == 1

    def ends_inside(self) -> bool | None:
        """Whether sound text that may have begun inside quotes ends inside them; None if it does not tell."""
        telling = np.flatnonzero(~(self.starts_cell & self.ends_cell))
        if not len(telling):
            return None
        last = telling[-1]
        return bool(self.starts_cell[last]) != bool((len(self.starts) - 1 - last) % 2)


def _meets_edge(data: np.ndarray, places: np.ndarray, step: int, sep: str) -> np.ndarray:
    """Whether the first byte that is not padding, from each place on, is a separator or a line end."""
    padding = [byte for byte in (SPACE, TAB) if byte != ord(sep)]
    found = data[places]
    if (padded := np.isin(found, padding)).any():
        solid = np.flatnonzero((data != padding[0]) & (data != padding[-1]))
        found[padded] = data[solid[np.searchsorted(solid, places[padded]) - (step < 0)]]
    return np.isin(found, (LF, CR, ord(sep)))


def _places(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool))


def _behind(mask: np.ndarray) -> np.ndarray:
    """For each byte, the bit of the byte before it."""
    shifted = mask << _ONE
    shifted[1:] |= mask[:-1] >> _TOP
    return shifted


def _ahead(mask: np.ndarray) -> np.ndarray:
    """For each byte, the bit of the byte after it."""
    shifted = mask >> _ONE
    shifted[:-1] |= mask[1:] << _TOP
    return shifted


def _running_parity(mask: np.ndarray) -> np.ndarray:
    """For each byte, whether an odd number of bits is set up to and including its own."""
    parity = mask.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << np.uint64(shift)
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> _TOP)
    return parity


def _counts_before(mask: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How many bits are set before each place."""
    words = places >> 6
    totals = np.cumsum(np.bitwise_count(mask), dtype=np.int64)
    return totals[words] - np.bitwise_count(mask[words] >> (places & 63).view(np.uint64))
