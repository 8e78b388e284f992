"""From the paths, folders, globs and URLs that a user names to the list of data files."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import groupby, takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from bigreg.errors import DataError
from bigreg.sources.files.delta import DeltaPart, Snapshot
from bigreg.sources.files.identity import refuse_repeats
from bigreg.sources.files.logged import DELTA, LoggedTable, TableFinder, refuse_uncommitted
from bigreg.sources.files.names import (
    data_names,
    hidden_folders,
    named_format,
    natural_order,
    path_parts,
    warn_left_out,
)
from bigreg.storage.contents import Contents
from bigreg.storage.retries import REQUESTS, at_once
from bigreg.storage.stores import Store, is_url, public_location

_WILDCARD = re.compile(r"[*?[]")
_LOCAL = Store()


@dataclass(frozen=True, slots=True)
class File:
    """A data file: its absolute path or public URL, and where it is kept."""

    path: str
    store: Store
    delta: DeltaPart | None = None
    contents: Contents | None = None  # While it is read by range requests.

    def open(self, once: bool = False) -> pa.NativeFile:
        """A stream of its own. If each byte is read `once`, what was fetched for it is then dropped."""
        return self.contents.open(once) if self.contents else self.store.open(self.path)

    def hive_values(self) -> dict[str, str | None]:
        """The `key=value` folders above the file."""
        pairs = (map(unquote, part.split("=", 1)) for part in path_parts(self.path)[:-1] if "=" in part[1:])
        return {key: None if value in ("__HIVE_DEFAULT_PARTITION__", "") else value for key, value in pairs}


def store_of(location: str, options: Mapping[str, Any] | None) -> Store:
    return Store(location, options) if is_url(location) else _LOCAL


@dataclass(frozen=True)
class _Found:
    """What one location stands for, before anything is left out."""

    root: str
    names: list[str]  # Relative to the root.
    pattern: str | None = ""  # The glob that they match: empty for a folder, and None for a single file.

    def path(self, name: str) -> str:
        return self.paths([name])[0]

    def paths(self, names: Sequence[str]) -> list[str]:
        if is_url(self.root):
            return [f"{self.root}/{name}" for name in names]
        prefix = os.path.join(self.root, "")
        return [os.path.normpath(prefix + name) for name in names]


def expand(locations: Sequence[str], options: Mapping[str, Any] | None) -> tuple[list[File], tuple[str, ...]]:
    """The data files in order, and the keys of the Hive partitions below the folder that they share."""
    files: list[File] = []
    roots, finder = set(), TableFinder()
    given = [unquote(location[7:]) if location.startswith("file://") else location for location in locations]
    stores = [store_of(location, options) for location in given]
    for location, store, found in zip(given, stores, _find_all(given, stores, finder), strict=True):
        with store.reading(shown := public_location(location)):
            data = _data_files(found, store, finder, shown)
        if not data:
            raise DataError(f"No data files were found at {shown}; check the path.")
        roots.add(found.root)
        files += data
    refuse_repeats(canonical_paths(files))
    levels = zip(*map(path_parts, roots), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    folders = dict.fromkeys(
        file.delta.table.root if file.delta else os.path.dirname(file.path) for file in files
    )
    keys = (
        part.split("=")[0] for folder in folders for part in path_parts(folder)[shared:] if "=" in part[1:]
    )
    return files, tuple(map(unquote, dict.fromkeys(keys)))


def _find_all(locations: list[str], stores: list[Store], finder: TableFinder) -> list[_Found]:
    """What each location stands for. Object stores are asked for all at once, and for the logs above them."""

    def find(location: str, store: Store) -> _Found:
        with store.reading(shown := public_location(location)):
            return _expand_url(shown, store, finder) if store.scheme else _expand_path(location)

    places = list(zip(locations, stores, strict=True))
    urls = {public_location(location): store for location, store in places if store.scheme}
    fixed = {_split_pattern(url)[0] if _WILDCARD.search(url) else url: store for url, store in urls.items()}
    tasks: list[Callable[[], Any]] = [
        *(partial(find, *place) for place in places),
        *finder.lookups_above(fixed),
    ]
    return at_once(tasks, REQUESTS if urls else 1)[: len(places)]


def _data_files(found: _Found, store: Store, finder: TableFinder, location: str) -> list[File]:
    """The data among the files that were found. Those of a table are the ones that its log names."""
    loose: list[str] = []
    members: dict[LoggedTable, dict[str, str]] = {}  # The paths of a table's files, by their names in it.
    for relative, group in groupby(found.names, os.path.dirname):
        folder = found.path(relative).rstrip("/") if store.scheme else os.path.realpath(found.path(relative))
        if table := finder.around(folder, store):
            inside = path_parts(folder)[len(path_parts(table.root)) :]
            members.setdefault(table, {}).update({"/".join([*inside, os.path.basename(n)]): n for n in group})
        else:
            loose += group
    of_tables: list[File] = []
    for table in sorted(members, key=lambda table: natural_order(table.root)):
        names = members[table]
        others = [name for name in names.values() if not table.may_own(name)]
        if len(others) == len(names) or _is_hidden(found, names):
            loose += names.values()
        elif table.format is not DELTA:
            raise table.refusal(location)
        else:
            warn_left_out(found.root, others, "are not part of the Delta table there")
            of_tables += _live_files(finder.snapshot(table, store), names, found, store)
    refuse_uncommitted(loose, location)
    kept = loose if found.pattern is None else data_names(found.root, loose, found.pattern)
    return [File(path, store) for path in found.paths(kept)] + of_tables


def _is_hidden(found: _Found, names: Mapping[str, str]) -> bool:
    """Whether a table lies in a hidden folder under the root."""
    inside, name = next(iter(names.items()))
    return bool(hidden_folders(path_parts(name)[: -len(path_parts(inside))], found.pattern or ""))


def _live_files(snapshot: Snapshot, names: Mapping[str, str], found: _Found, store: Store) -> list[File]:
    """The live files among `names`. A folder stands for all, so that one that is missing is noticed."""
    is_whole = found.pattern == "" and any(name.startswith(f"{DELTA.log}/") for name in names)
    live = {name: part for name, part in snapshot.files.items() if is_whole or name in names}
    if not snapshot.files:
        raise DataError(f"The Delta table {snapshot.root} has no rows.")
    if not live:
        raise DataError(
            f"{found.path(min(names.values()))} holds no live rows of the Delta table {snapshot.root}; name "
            "the table's folder instead."
        )
    snapshot.refuse_deletion_vectors(set(live))
    table = _Found(snapshot.root, [])
    return [File(table.path(name), store, part) for name, part in live.items()]


def canonical_paths(files: Sequence[File]) -> tuple[str, ...]:
    """The files' paths with symbolic links resolved."""
    real_folder = cache(os.path.realpath)

    def resolve(file: File) -> str:
        if file.store.scheme:
            return file.path
        if os.path.islink(file.path):
            return os.path.realpath(file.path)
        folder, name = os.path.split(file.path)
        return file.path if real_folder(folder) == folder else os.path.join(real_folder(folder), name)

    return tuple(map(resolve, files))


def _expand_path(location: str) -> _Found:
    if not location or "\0" in location:
        raise DataError(f"{location!r} is not a path; name a file, a folder or a glob.")
    location = os.path.expanduser(location)
    if os.path.isfile(location):
        folder, name = os.path.split(_absolute(location))
        return _Found(folder, [name], None)
    if os.path.isdir(location):
        root = _absolute(location)
        return _Found(root, list(_walk(root, "", frozenset())))
    if os.path.exists(location):
        raise DataError(f"{location} is a pipe or a device, which cannot be read twice; save it to a file.")
    if not _WILDCARD.search(location):
        raise FileNotFoundError
    folder, pattern = _split_pattern(location, is_folder=os.path.isdir)
    root = _absolute(folder or ".")
    found: dict[str, None] = {}
    for match in glob.glob(pattern, root_dir=root, recursive=True):
        is_folder = os.path.isdir(os.path.join(root, match))
        if not (is_folder and "**" in pattern and not pattern.endswith("/") and not named_format(match)):
            found |= dict.fromkeys(_walk(root, match, frozenset()) if is_folder else [match])
    return _Found(root, list(found), pattern)


def _expand_url(url: str, store: Store, finder: TableFinder) -> _Found:
    if url.count("/") > 2 and store.is_file(url):
        folder, _, name = url.rpartition("/")
        return _Found(folder, [name], None)
    root, pattern = _split_pattern(url) if _WILDCARD.search(url) else (url, "")
    root = root.rstrip("/")
    names = store.walk(root)
    finder.note_listing(root, names)
    return _Found(root, [name for name in names if _matches(name.split("/"), pattern.split("/"))], pattern)


def _absolute(path: str) -> str:
    # Dropping ".." by text alone goes wrong after a symbolic link.
    return os.path.realpath(path) if ".." in path_parts(path) else os.path.abspath(path)


def _split_pattern(location: str, is_folder: Callable[[str], bool] = lambda path: False) -> tuple[str, str]:
    """The fixed folder of a glob, and the rest. A folder that exists may have brackets in its name."""
    parts = path_parts(location)
    fixed = 0
    while fixed < len(parts) - 1 and (
        not _WILDCARD.search(parts[fixed]) or is_folder("/".join(parts[: fixed + 1]))
    ):
        fixed += 1
    return "".join(f"{part}/" for part in parts[:fixed]), "/".join(parts[fixed:])


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a path, or a folder above it, matches a glob."""
    if not any(pattern):
        return True
    if pattern[0] == "**":
        return any(_matches(parts[start:], pattern[1:]) for start in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _walk(root: str, folder: str, above: frozenset[str]) -> Iterator[str]:
    """The files under `root/folder`, relative to `root`, following links but not their loops."""
    real = os.path.realpath(os.path.join(root, folder))
    if real in above:
        return
    prefix = os.path.join(folder, "")
    with os.scandir(real) as entries:
        found = [(prefix + entry.name, entry.is_dir()) for entry in entries]
    for name, is_folder in found:
        if is_folder:
            yield from _walk(root, name, above | {real})
        else:
            yield name
