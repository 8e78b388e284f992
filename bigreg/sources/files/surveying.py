"""Looking at files before a pass: their stamps, their pieces, and the requests that fetch those."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bigreg import storage
from bigreg.sources.base import ParallelMap, map_in_groups
from bigreg.sources.columns import check_names
from bigreg.sources.files.formats import TINY_FILE, Piece, Reader, open_reader
from bigreg.sources.files.identity import fingerprint
from bigreg.sources.files.listing import File
from bigreg.sources.files.names import named_format
from bigreg.sources.files.options import ReadOptions
from bigreg.storage.contents import LEAST_REQUEST, Contents
from bigreg.storage.fetching import FetchOrder
from bigreg.storage.ranges import Range, kept, requests_for
from bigreg.storage.retries import concurrently
from bigreg.storage.stores import Stamp

_SMALL_FILE = 8 << 20  # Up to this size a file is one piece, and is not opened unless it is slow.
_FETCHED_WHOLE = 1 << 20  # Of a larger file, only the columns that are read are fetched.
_SHORT_FOOTER = 1 << 19  # A longer one is fetched for a file's first piece alone.
_FEW_FILES = 8  # Looking at so few local files takes less time than handing out the work.
_QUICK = 0.002  # Seconds for those. Then nothing waits for a disk, and threads would only contend.


class Survey(NamedTuple):
    stamp: Stamp
    fingerprint: str
    pieces: list[Piece]


def survey_all(
    files: Sequence[File], columns: list[str], options: ReadOptions, is_first: bool, parallel_map: ParallelMap
) -> list[Survey]:
    """The survey of each file. Fingerprints are taken only if this is the first pass."""
    survey = partial(_survey, columns, options, is_first)
    if files[0].store.scheme:
        return concurrently(survey, files)
    found: list[Survey] = []
    for start in range(0, len(files), _FEW_FILES):
        began = time.perf_counter()
        found += map(survey, files[start : start + _FEW_FILES])
        if time.perf_counter() - began > _QUICK:
            break
    rest = files[len(found) :]
    return found + (map_in_groups(survey, rest, parallel_map, least=64) if rest else [])


def _survey(columns: list[str], options: ReadOptions, is_first: bool, file: File) -> Survey:
    stamp = file.contents.stamp if file.contents else stamp_of(file)
    size = stamp[0]
    is_slow = bool(file.store.scheme or size > TINY_FILE) and file.store.is_slow(file.path, size)
    found = fingerprint_of(file, stamp) if is_first else ""
    if size <= (_FETCHED_WHOLE if is_slow else _SMALL_FILE):
        return Survey(stamp, found, [Piece(size, requests=kept([(0, size)]) if is_slow else ())])
    file = file if file.contents else by_ranges(file, stamp)
    trail: list[Range] = []
    if file.contents:
        file.contents.trail = trail
    with open_reader(file, options) as reader:
        opening, is_empty = trail.copy(), reader.is_empty()
        if not is_empty:
            check_names(columns, reader.names, file.path)
        pieces = (reader.pieces(columns) if size > _SMALL_FILE else []) or [Piece(size)]
        if is_slow and not is_empty:
            pieces = _with_requests(pieces, reader, columns, opening)
    return Survey(stamp, found, pieces)


def _with_requests(
    pieces: list[Piece], reader: Reader, columns: list[str], opening: list[Range]
) -> list[Piece]:
    """The pieces with the requests for their rows, after those for what opening the file reads."""
    first = kept(opening)
    later = first if sum(each.stop - each.start for each in first) <= _SHORT_FOOTER else first[:1]
    rows = (requests_for(reader.ranges(piece, columns), not reader.file.store.scheme) for piece in pieces)
    return [replace(piece, requests=(later if n else first) + next(rows)) for n, piece in enumerate(pieces)]


def by_ranges(file: File, stamp: Stamp) -> File:
    """A remote file that is read by range requests and remembers them, if its store allows."""
    size = stamp[0]
    if not file.store.scheme or not file.store.is_slow(file.path, size):
        return file
    contents = Contents(file.path, file.store, stamp)
    if size > TINY_FILE and named_format(file.path) != "csv":
        contents.preload([(0, LEAST_REQUEST), (size - LEAST_REQUEST, size)])  # The signature and the footer.
    return replace(file, contents=contents)


def order_of(file: File, stamp: Stamp, piece: Piece, token: str) -> FetchOrder | None:
    """What to fetch for a piece in the pass `token`. None if its file is at hand."""
    return (
        FetchOrder(file.path, file.store, stamp, token, piece.start, piece.requests)
        if piece.requests
        else None
    )


def served(file: File, contents: Contents) -> File:
    """A file that is read from what is fetched. A local one finds that in the page cache."""
    return replace(file, contents=contents) if file.store.scheme else file


def fingerprint_of(file: File, stamp: Stamp) -> str:
    if file.delta:  # A table moves rows between the files of a partition.
        return storage.digest([file.delta.table.id, file.delta.partition])[:24]
    return fingerprint(file.path, file.store, stamp)


def stamp_of(file: File) -> Stamp:
    with file.store.reading(file.path):
        return file.store.stamp(file.path)
