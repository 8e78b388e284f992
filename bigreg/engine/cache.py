"""Partial results kept between runs, one file for each leaf.

An entry is named by fingerprints of its file's name, of the reduction, and of the partitions' keys.
Entries never change and appear atomically, so jobs share a folder without locks. The time of an
entry's file is that of its last use, or in an object store of its writing.

The merged state of each block of leaves is an entry too: a shortcut that saves a warm run most of
its loading and merging.
"""

import hashlib
import io
import logging
import os
import re
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from typing import Any

from bigreg import __version__, storage
from bigreg.engine.entries import Damaged, entry_bytes, read_entry, write_entry
from bigreg.engine.protocols import Reduction
from bigreg.engine.reading import log
from bigreg.engine.tree import BLOCK, Leaf
from bigreg.engine.units import parse_bytes, parse_seconds
from bigreg.errors import BigregError, OptionError
from bigreg.storage.atomic import is_remote, located
from bigreg.storage.retries import retried
from bigreg.storage.stores import Store

_ENTRY = re.compile(r"([0-9a-f]{12})-([0-9a-f]{20})-[0-9a-f]{32}\.bigreg-part")
_UNFINISHED = re.compile(rf"\.{_ENTRY.pattern}\.[0-9a-f]+\.tmp")
_ABANDONED_AFTER = 3600  # Seconds after which an unfinished entry is taken to be a killed job's.
_MISSES_SHOWN = 20


@dataclass(frozen=True)
class Cache:
    """The entries of one reduction in a folder."""

    folder: str = field(repr=False)  # A URL may hold credentials.
    question: str  # A fingerprint of all but the data that affects a state.
    max_rows: int

    @staticmethod
    def open(folder: str, reduction: Reduction[Any], max_rows: int, compiled: bool) -> "Cache":
        question = storage.digest((__version__, max_rows, compiled, reduction))[:20]
        if is_remote(folder):
            return RemoteCache(folder, question, max_rows, uuid.uuid4().hex)
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise OptionError(
                f"Cannot use {folder} as the cache ({error.strerror}); give a folder that can be written to."
            ) from error
        return Cache(folder, question, max_rows)

    def name(self, leaf: Leaf) -> str | None:
        """The name of a leaf's entry. None for rows in memory."""
        keys = [partition.batches_key(self.max_rows) for partition in leaf]
        return None if None in keys else self._name(leaf[0].origin, keys)

    def block_name(self, names: Sequence[str | None]) -> str | None:
        """The name of the entry that merges those `names`, if they are a whole block."""
        return self._name("", list(names)) if len(names) == BLOCK and all(names) else None

    def _name(self, origin: str, keys: list[Any]) -> str:
        return f"{_hash(origin)[:12]}-{self.question}-{_hash(keys)[:32]}.bigreg-part"

    def blocks_held(self, leaves: Sequence[Leaf]) -> set[int]:
        """The places at which blocks begin that need no work."""
        return {
            start
            for start in range(0, len(leaves) - BLOCK + 1, BLOCK)
            if (name := self.block_name([self.name(leaf) for leaf in leaves[start : start + BLOCK]]))
            and self.touch(name)
        }

    def names(self) -> Collection[str]:
        return os.listdir(self.folder)

    def touch(self, name: str) -> bool:
        """Note that an entry is in use. False if it is not there."""
        path = os.path.join(self.folder, name)
        try:
            os.utime(path)
        except OSError:
            return os.path.exists(path)
        return True

    def load(self, name: str) -> tuple[Any] | None:
        """An entry's state, alone in a tuple. None if it is damaged or gone."""
        try:
            with open(os.path.join(self.folder, name), "rb") as file:
                return (read_entry(name, file),)
        except (Damaged, OSError):
            return None

    def save(self, name: str, state: Any) -> frozenset[str]:
        """Store a state. Trouble never fails a fit, and comes back as a warning."""
        try:
            if not os.path.isdir(self.folder):
                os.makedirs(self.folder, exist_ok=True)
            write_entry(os.path.join(self.folder, name), state)
        except OSError as error:
            return frozenset([f"cannot write to the cache {self.folder} ({error.strerror}); the fit goes on"])
        return frozenset()

    def log_misses(self, leaves: Sequence[Leaf]) -> None:
        """Say, for each file that must be read, why."""
        if not log.isEnabledFor(logging.INFO):
            return
        stored: dict[str, dict[str, str]] = {}
        with suppress(OSError):
            for match in filter(None, map(_ENTRY.fullmatch, self.names())):
                stored.setdefault(match[1], {})[match[0]] = match[2]
        wanted: dict[str, set[str]] = {}
        for leaf in leaves:
            if name := self.name(leaf):
                wanted.setdefault(leaf[0].origin, set()).add(name)
        if not wanted:
            log.info("the cache is not used for rows in memory")
        misses = 0
        for origin, names in wanted.items():
            if reason := self._reason(names, stored.get(_hash(origin)[:12], {})):
                misses += 1
                level = logging.INFO if misses <= _MISSES_SHOWN else logging.DEBUG
                log.log(level, "cache miss for %r: %s", origin, reason)
        if misses > _MISSES_SHOWN:
            log.info("cache miss for %d more files", misses - _MISSES_SHOWN)

    def _reason(self, wanted: set[str], stored: dict[str, str]) -> str | None:
        found = len(wanted & stored.keys())
        if found == len(wanted):
            return None
        if found:
            return f"only {found} of its {len(wanted)} parts are there"
        if self.question in stored.values():
            return "the file has changed, or is read differently"
        if stored:
            return (
                "it was cached for another formula, other options, other learned transforms "
                "(basis= freezes them), far less or more data, or another version of bigreg"
            )
        return "the file is new to this cache"


@dataclass(frozen=True)
class RemoteCache(Cache):
    """A cache in an object store. Each process lists it once in a pass, which `token` names."""

    token: str

    def names(self) -> Collection[str]:
        return _listed(self)

    def touch(self, name: str) -> bool:
        return name in self.names()

    def load(self, name: str) -> tuple[Any] | None:
        store, folder = located(self.folder)
        try:
            return (read_entry(name, io.BytesIO(retried(store.read, f"{folder}/{name}"))),)
        except (Damaged, BigregError):
            return None

    def save(self, name: str, state: Any) -> frozenset[str]:
        store, folder = located(self.folder)
        try:  # An entry that is cut short fails its checksums.
            with store.writing(folder), store.create(f"{folder}/{name}") as stream:
                stream.writelines(entry_bytes(name, state))
        except BigregError:
            return frozenset([f"cannot write to the cache {folder}; the fit goes on"])
        return frozenset()


@lru_cache(maxsize=4)
def _listed(cache: RemoteCache) -> frozenset[str]:
    store, folder = located(cache.folder)
    with store.writing(folder):
        return frozenset(info.base_name for info in store.entries(folder))


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


@dataclass(frozen=True)
class Pruned:
    """What `prune_cache` removed, and what is left."""

    entries: int
    bytes: int
    entries_kept: int
    bytes_kept: int


def prune_cache(
    directory: storage.PathLike,
    older_than: str | float | timedelta | None = None,
    max_size: str | float | None = None,
) -> Pruned:
    """Remove cache entries unused for `older_than`, then the least recently used beyond `max_size`.

    `older_than` is text such as "30d", a timedelta or seconds; `max_size` is text such as "5GB" or
    bytes. With neither, only what killed jobs left unfinished is removed. Other files, links and
    subfolders are never touched, and running jobs are safe.
    """
    age = float("inf") if older_than is None else parse_seconds("older_than", older_than)
    room = float("inf") if max_size is None else parse_bytes("max_size", max_size)
    store, folder = located(directory)
    removed: list[int] = []
    kept: list[int] = []
    now = time.time()
    try:
        for used, size, path, finished in sorted(_cache_files(store, folder), reverse=True):
            room -= size if finished else 0
            if (now - used >= age or room < 0) if finished else now - used > _ABANDONED_AFTER:
                with store.writing(folder):
                    store.remove(path)
                    removed.append(size)
            elif finished:
                kept.append(size)
    except OSError as error:
        raise OptionError(f"Cannot prune the cache {folder}: {error.strerror}.") from error
    return Pruned(len(removed), sum(removed), len(kept), sum(kept))


def _cache_files(store: Store, folder: str) -> Iterator[tuple[float, int, str, bool]]:
    """Each entry's time of use, size, path, and whether it is finished."""
    if store.scheme:
        with store.writing(folder):
            found = [info for info in store.entries(folder) if _ENTRY.fullmatch(info.base_name)]
        for info in found:
            yield (info.mtime_ns or time.time_ns()) / 1e9, info.size, f"{folder}/{info.base_name}", True
        return
    with os.scandir(folder) as files:
        for file in files:
            finished = bool(_ENTRY.fullmatch(file.name))
            if (finished or _UNFINISHED.fullmatch(file.name)) and file.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    status = file.stat()
                    yield status.st_mtime, status.st_size, file.path, finished
