"""A file's text as UTF-8 bytes, in blocks of whole lines, from any place where a line starts."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bigreg.errors import DataError
from bigreg.sources.delimited.layout import Layout, QuoteRuns
from bigreg.sources.files.compression import compression_of, unpacked
from bigreg.sources.files.listing import File
from bigreg.sources.files.options import ReadOptions

LONGEST_LINE = 64 << 20
LONGEST_QUOTE = 1 << 20  # Of a cell that holds line breaks.
_PEEK = 1 << 12
_LINE_END = re.compile(rb"\r\n?|\n")


class Block(NamedTuple):
    """Whole lines, with their place and the number of stored bytes that they stand for."""

    layout: Layout
    start: int
    stored: int


class Text:
    """A file's text. Places are offsets in its UTF-8 form, which are the file's own if it is `seekable`.

    An escaped character and its backslash are replaced by two control bytes, which `escapes` maps back.
    """

    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        self.file, self.encoding, self.size = file, options.encoding, stream.size()
        escaped = "\\" + options.quote if options.escape == "\\" else ""
        self.escapes = dict(zip(("\x01\x02", "\x01\x03"), escaped, strict=False))
        self._stream = stream
        start = stream.read_at(10, 0) if self.size else b""
        self.compression = compression_of(start)
        self.seekable = self.compression is None and self.encoding == "utf-8"

    def head(self, size: int) -> tuple[bytes, bool]:
        """The first bytes, and whether they are all."""
        if self.seekable:
            return self._read(0, size), size >= self.size
        head = next(self._decoded(size), (b"", 0))[0]
        return head, len(head) < size

    def _read(self, start: int, stop: int, once: bool = False) -> bytes:
        if self.file.contents:  # This saves a copy.
            return self._masked(b"".join(self.file.contents.parts(start, stop, once)))
        stop = min(stop, self.size)
        return self._masked(self._stream.read_at(stop - start, start)) if start < stop else b""

    def _masked(self, data: bytes) -> bytes:
        for mask, character in self.escapes.items():
            data = data.replace(f"\\{character}".encode(), mask.encode())
        return data

    def _chunks(self, start: int, stop: int | None, size: int) -> Iterator[tuple[bytes, int]]:
        """Runs of bytes, each with the number of stored bytes that it stands for."""
        if not self.seekable:
            place = 0
            for chunk, stored in self._decoded(size, once=True):
                yield chunk[max(start - place, 0) : None if stop is None else stop - place], stored
                place += len(chunk)
                if stop is not None and place >= stop:
                    return
            return
        stop = self.size if stop is None else stop
        while start < stop:
            # Ending at a line's end spares joining the rest of the line to the next chunk.
            end = stop if stop - start < size + size // 4 else min(self.next_line(start + size), stop)
            yield self._read(start, end, once=True), end - start
            start = end

    def _decoded(self, size: int, once: bool = False) -> Iterator[tuple[bytes, int]]:
        with self.file.open(once) as raw, ExitStack() as stack:
            buffered = self.file.store.scheme and size > 1 << 20 and self.compression != "zip"
            stream = pa.BufferedInputStream(raw, 2 << 20) if buffered else raw
            if self.compression:
                stream = stack.enter_context(unpacked(stream, self.compression, self.file.path))
            if self.encoding != "utf-8":
                stream = io.TextIOWrapper(stream, self.encoding, newline="")
            done = 0
            try:
                while chunk := stream.read(size):
                    while self.escapes and chunk[-1:] in ("\\", b"\\") and (more := stream.read(64)):
                        chunk += more
                    stored, done = raw.tell() - done, raw.tell()
                    yield self._masked(chunk.encode() if isinstance(chunk, str) else chunk), stored
            except UnicodeError as error:
                raise DataError(
                    f"{self.file.path} is not in the encoding {self.encoding}; give its own as encoding=."
                ) from error

    def blocks(self, start: int, stop: int | None, size: int, sep: str, quote: str) -> Iterator[Block]:
        """Whole lines in blocks of about `size` bytes.

        The range must end outside quotes. So if every range of a file passes, all were cut where lines start.
        """
        rest, owed = b"", 0
        for chunk, stored in self._chunks(start, stop, size):
            data, owed = rest + chunk, owed + stored
            whole = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
            layout = self._checked(Layout(data[:whole], sep, quote), start)
            if layout.ends_inside_quotes:
                closed = int(layout.ends[-1]) + 1 if len(layout.ends) else 0
                if whole - closed > LONGEST_LINE:
                    raise self.unclosed(start + layout.open_quote())
                layout = Layout(data[:closed], sep, quote)
            if layout.data:
                yield Block(layout, start, owed)
                start, owed = start + len(layout.data), 0
            rest = data[len(layout.data) :]
            if len(data) - whole > LONGEST_LINE:
                raise self.too_long(start + whole - len(layout.data))
        if rest:
            layout = self._checked(Layout(rest + b"\n", sep, quote), start)
            if layout.ends_inside_quotes:
                raise self.unclosed(start + layout.open_quote())
            yield Block(layout, start, owed)

    def _checked(self, layout: Layout, start: int) -> Layout:
        if (place := layout.unclosed_quote()) is not None:
            raise self.unclosed(start + place)
        return layout

    def next_line(self, place: int) -> int:
        """The place after the first line break from `place` on, quoted or not."""
        size = _PEEK
        while not (found := _LINE_END.search(window := self._read(place, place + size))):
            if len(window) < size:
                return self.size
            if size >= LONGEST_LINE:
                raise self.too_long(place)
            size *= 4
        return place + found.end()

    def cut(self, place: int, first: int, sep: str, quote: str) -> int:
        """The start of a line, outside quotes, soon after `place`. The rows begin at `first`."""
        if place <= first:
            return first
        place = self.next_line(place)
        if not quote or place == self.size or not self._is_quoted(place, first, sep, quote):
            return place
        # Read on as from the quote that opened the cell.
        opened = f"{quote}_".encode()
        for size in (_PEEK, 2 * LONGEST_QUOTE, LONGEST_LINE):
            window = self._read(place, place + size)
            ends = Layout(opened + window + b"\n" * (len(window) < size), sep, quote).ends
            if len(ends):
                return min(place + int(ends[0]) + 1 - len(opened), self.size)
        return place  # The quote is never closed, which the range before this place reports.

    def around(self, start: int, stop: int) -> tuple[int, int]:
        """The bytes that it usually takes to cut a range at both ends and read it."""
        return max(start - LONGEST_QUOTE, 0), min(stop + 16 * _PEEK, self.size)

    def _is_quoted(self, place: int, first: int, sep: str, quote: str) -> bool:
        """Whether a line break is inside quotes, judged by the quotes before it."""
        size = _PEEK
        while True:
            start = max(place - size, first)
            window = self._read(start, place)
            if quote.encode() in window:
                if start == first:
                    return Layout(window, sep, quote).ends_inside_quotes
                # What precedes the window is unknown, so it must begin with a byte that settles nothing.
                settled = window.lstrip(f"{quote} \t\\{''.join(self.escapes)}".encode())
                runs = QuoteRuns(np.frombuffer(settled, np.uint8), sep, quote)
                if (inside := runs.ends_inside()) is not None:
                    return inside
                if len(runs.starts) and size < LONGEST_LINE:
                    if runs.starts[0] > LONGEST_QUOTE:
                        return bool(runs.inside_after()[-1])
                    size *= 4
                    continue
            if start == first or size >= LONGEST_QUOTE:
                return False
            size *= 16

    def where(self, place: int) -> str:
        """The file and line of a place, for a message. It reads the text up to there."""
        line, last = 1, b""
        for chunk, _ in self._decoded(1 << 22):
            chunk, place = chunk[:place], place - len(chunk)
            line += chunk.count(b"\n") - (last == b"\r" and chunk[:1] == b"\n")
            if b"\r" in chunk:
                line += chunk.count(b"\r") - chunk.count(b"\r\n")
            if place <= 0:
                break
            last = chunk[-1:]
        return f"{self.file.path}, line {line}"

    def unclosed(self, place: int) -> DataError:
        return DataError(
            f"{self.where(place)}: a quote is opened and not closed (a cell with line breaks may hold up to "
            f"{LONGEST_QUOTE >> 20} MB); close it, give quote='' if quotes are plain text in this file, or "
            "escape='\\\\' if a backslash marks those inside cells."
        )

    def too_long(self, place: int) -> DataError:
        return DataError(
            f"{self.where(place)}: the line is longer than {LONGEST_LINE >> 20} MB; check that this is CSV."
        )

    def not_utf8(self, place: int) -> DataError:
        return DataError(
            f"{self.where(place)}: the text is not UTF-8; give its encoding, such as encoding='cp1252' or "
            "encoding='utf-16'."
        )
