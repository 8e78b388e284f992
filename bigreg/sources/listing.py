"""From the paths, folders, globs and URLs that a user names to the list of data files."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from bigreg.errors import DataError
from bigreg.sanitize import QUERY_TAG, safe_logger
from bigreg.sources.identity import refuse_repeats
from bigreg.sources.stores import Store, is_url, public_location

logger = safe_logger(__name__)

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
}
# What lies beside data. Any other file is read, so that it cannot be skipped silently.
_COMPANION = re.compile(
    r"^[._]|^(readme|licen[cs]e|changelog|manifest|(md5|sha\d+)sums?|thumbs\.db|desktop\.ini)\b|_\$folder\$$"
    r"|\.(crc|md5|sha\d+|md|rst|html|pdf|png|svg|jpe?g|ya?ml|toml|log|py|r|sh|sql|ipynb|bigreg|json|done)$",
    re.IGNORECASE,
)
_WILDCARD = re.compile(r"[*?[]")
_LOCAL = Store()


@dataclass(frozen=True, slots=True)
class File:
    """A data file: its absolute path or public URL, and where it is kept."""

    path: str
    store: Store

    def hive_values(self) -> dict[str, str | None]:
        """The `key=value` folders above the file."""
        pairs = (map(unquote, part.split("=", 1)) for part in _parts(self.path)[:-1] if "=" in part[1:])
        return {key: None if value in ("__HIVE_DEFAULT_PARTITION__", "") else value for key, value in pairs}


def named_format(path: str) -> str | None:
    """The format that a file's name announces."""
    stem, suffix = os.path.splitext(QUERY_TAG.sub("", path).lower())
    return _FORMATS.get(os.path.splitext(stem)[1] if suffix in COMPRESSIONS else suffix)


def store_of(location: str, options: Mapping[str, Any] | None) -> Store:
    return Store(location, options) if is_url(location) else _LOCAL


def expand(locations: Sequence[str], options: Mapping[str, Any] | None) -> tuple[list[File], tuple[str, ...]]:
    """The data files in order, and the keys of the Hive partitions below the folder that they share."""
    files: list[File] = []
    roots = set()
    for location in locations:
        location = unquote(location[7:]) if location.startswith("file://") else location
        store, shown = store_of(location, options), public_location(location)
        with store.reading(shown):
            root, paths = _expand_url(shown, store) if store.scheme else _expand_path(location)
        if not paths:
            raise DataError(f"No data files were found at {shown}; check the path.")
        roots.add(root)
        files += [File(path, store) for path in paths]
    refuse_repeats(canonical_paths(files))
    levels = zip(*map(_parts, roots), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    folders = dict.fromkeys(os.path.dirname(file.path) for file in files)
    keys = (part.split("=")[0] for folder in folders for part in _parts(folder)[shared:] if "=" in part[1:])
    return files, tuple(map(unquote, dict.fromkeys(keys)))


def canonical_paths(files: Sequence[File]) -> tuple[str, ...]:
    """The files' paths with symbolic links resolved."""
    folders: dict[str, str] = {}

    def resolve(file: File) -> str:
        if file.store.scheme:
            return file.path
        if os.path.islink(file.path):
            return os.path.realpath(file.path)
        folder, name = os.path.split(file.path)
        if folder not in folders:
            folders[folder] = os.path.realpath(folder)
        return file.path if folders[folder] == folder else os.path.join(folders[folder], name)

    return tuple(map(resolve, files))


def _expand_path(location: str) -> tuple[str, list[str]]:
    if not location or "\0" in location:
        raise DataError(f"{location!r} is not a path; name a file, a folder or a glob.")
    location = os.path.expanduser(location)
    if os.path.isfile(location):
        path = _absolute(location)
        return os.path.dirname(path), [path]
    if os.path.isdir(location):
        root = _absolute(location)
        return root, _data_files(root, list(_walk(root, "", frozenset())))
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
    return root, _data_files(root, list(found), pattern)


def _expand_url(url: str, store: Store) -> tuple[str, list[str]]:
    if url.count("/") > 2 and store.is_file(url):
        return url.rpartition("/")[0], [url]
    root, pattern = _split_pattern(url) if _WILDCARD.search(url) else (url, "")
    root = root.rstrip("/")
    found = [name for name in store.walk(root) if _matches(name.split("/"), pattern.split("/"))]
    return root, _data_files(root, found, pattern)


def _absolute(path: str) -> str:
    # Dropping ".." by text alone goes wrong after a symbolic link.
    return os.path.realpath(path) if ".." in _parts(path) else os.path.abspath(path)


def _parts(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")


def _split_pattern(location: str, is_folder: Callable[[str], bool] = lambda path: False) -> tuple[str, str]:
    """The fixed folder of a glob, and the rest. A folder that exists may have brackets in its name."""
    parts = _parts(location)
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
    with os.scandir(real) as entries:
        found = [(os.path.join(folder, entry.name), entry.is_dir()) for entry in entries]
    for name, is_folder in found:
        if is_folder:
            yield from _walk(root, name, above | {real})
        else:
            yield name


def _data_files(root: str, names: list[str], pattern: str = "") -> list[str]:
    """The full paths of the data among `names`, in order."""
    kept, doubtful = [], []
    for name in names:
        *folders, base = _parts(name)
        if "_delta_log" in folders or ".hoodie" in folders:
            raise DataError(
                f"{root} holds a Delta or Hudi table, whose files may include deleted rows; "
                "pass the table as a frame, such as polars.scan_delta(path)."
            )
        private = any(part[0] in "._" and "=" not in part and part not in _parts(pattern) for part in folders)
        suffix = os.path.splitext(base)[1]
        asked_for = bool(suffix) and pattern.endswith(suffix)
        looks_like_data = asked_for or named_format(base) is not None
        if not private and ((looks_like_data and base[0] != ".") or not _COMPANION.search(base)):
            kept.append(name)
        elif (looks_like_data and not base.startswith("._")) or (
            base.endswith(".json") and base[0] not in "._"
        ):
            doubtful.append(name)
    if doubtful:
        logger.warning(
            "Left out %d hidden or JSON file(s) under %s, such as %s.", len(doubtful), root, min(doubtful)
        )
    return [f"{root.rstrip('/')}/{name}" for name in sorted(kept, key=natural_order)]


def natural_order(name: str) -> tuple[str, str]:
    """The key that sorts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
