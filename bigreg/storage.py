"""Atomic files, and a pickle-free container of JSON and arrays for models and the cache.

A container is a zip archive of `contents.json` and one `.npy` member for each array. Values are
JSON's own, tuples, dicts, numpy arrays, and dataclasses marked with `@record`. Reading builds no
other type. Zip's checksums reveal damage, and one over all the members reveals an edit.
"""

import dataclasses
import glob
import hashlib
import importlib
import json
import math
import os
import re
import secrets
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bigreg.errors import BigregError, ModelError, OptionError
from bigreg.sanitize import public_url

T = TypeVar("T")
PathLike = str | os.PathLike[str]

FORMAT_VERSION = 1
_CONTENTS = "contents.json"
_SUFFIX_KINDS = {".bigreg": "model", ".html": "page", ".htm": "page"}
_ABANDONED_SECONDS = 24 * 3600
_RECORDS: dict[str, type] = {}
_NAMES: dict[type, str] = {}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, LookupError, TypeError, AttributeError),
)


def record(name: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass be stored under `name`. Its field names become part of the file format."""

    def register(cls: type[T]) -> type[T]:
        _RECORDS[name], _NAMES[cls] = cls, name
        return cls

    return register


def unsaved(default: Any = None) -> Any:
    """A field of a record that is left out of files and digests."""
    return dataclasses.field(default=default, repr=False, compare=False, metadata={"unsaved": True})


def local_path(path: PathLike) -> Path:
    """The file that `path` names, with links resolved."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"Give the path of a file, not a {type(path).__name__}.")
    if re.match(r"[A-Za-z][\w+.:-]+:/", name := os.fspath(path)):
        raise OptionError(f"{public_url(name)} is a URL, and only data is read from one; give a local path.")
    return Path(os.path.realpath(os.path.expanduser(name)))


def check_input_spared(path: PathLike, inputs: Iterable[str]) -> None:
    """Refuse to write over one of `inputs`, under whatever name."""
    target = local_path(path)
    if os.path.exists(target) and any(os.path.exists(other) and target.samefile(other) for other in inputs):
        raise OptionError(f"{os.fspath(path)} is part of the data and would be lost; write to another file.")


def check_replaceable(path: PathLike, kind: str | None = None) -> None:
    """A "model" replaces only a model, and a "page" only a page. Other output replaces neither."""
    target = local_path(path)
    if os.path.isfile(target) and target.stat().st_size and (found := _kind_of(target)) != kind:
        what = f"a {found}" if found else f"not a {kind}"
        raise OptionError(
            f"{os.fspath(path)} is {what} and would be lost; write to another file, or delete it first."
        )


def _kind_of(file: Path) -> str | None:
    """By the name, which vouches also for a file that is damaged, or else by the first bytes."""
    if kind := _SUFFIX_KINDS.get(file.suffix.lower()):
        return kind
    with suppress(*_DAMAGE), file.open("rb") as stream:
        if stream.read(15).lower() == b"<!doctype html>":
            return "page"
        with zipfile.ZipFile(stream) as archive, archive.open(_CONTENTS) as contents:
            return "model" if b'"bigreg model"' in contents.read(100) else None
    return None


@contextmanager
def atomic_path(path: PathLike, kind: str | None = None) -> Iterator[Path]:
    """A temporary path that replaces `path` if the block succeeds, and vanishes if it fails."""
    check_replaceable(path, kind)
    target = local_path(path)
    if os.path.exists(target) and not target.is_file():
        raise BigregError(f"Cannot write {os.fspath(path)}: it exists and is not a regular file.")
    prefix = f".{target.name[:50]}."
    temporary = target.with_name(f"{prefix}{secrets.token_hex(6)}.tmp")
    _remove_abandoned(target.parent, prefix)
    try:
        # A file that is replaced keeps its permissions, from the first byte written.
        temporary.touch(target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise BigregError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error
    finally:
        if os.path.exists(temporary):
            temporary.unlink()


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Remove the partial files of writers that were killed outright."""
    with suppress(OSError):
        for file in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 12}.tmp"):
            if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                file.unlink()


def write(path: PathLike, kind: str, value: Any) -> None:
    """Store `value` atomically as a container of the given `kind`, such as "model"."""
    arrays: list[np.ndarray] = []
    contents = {"format": f"bigreg {kind}", "version": FORMAT_VERSION, "value": encode(value, arrays)}
    with atomic_path(path, kind) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        contents["checksum"] = _checksum(contents["value"], archive)
        archive.writestr(zipfile.ZipInfo(_CONTENTS), json.dumps(contents, allow_nan=False))


def read(path: PathLike, kind: str, modules: Iterable[str] = ()) -> Any:
    """The value in a container. Of `modules`, as many are imported as it takes to define its records."""
    local_path(path)
    name = os.fspath(path)
    try:
        file = Path(name).expanduser().open("rb")
    except OSError as error:
        raise ModelError(f"Cannot open {name}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            contents = json.loads(archive.read(_CONTENTS))
            if contents["format"] != f"bigreg {kind}":
                raise ValueError(contents["format"])
            if contents["version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{name} was saved by a newer bigreg (format {contents['version']}, and this one reads "
                    f"up to {FORMAT_VERSION}); upgrade bigreg to open it."
                )
            if contents["checksum"] != _checksum(contents["value"], archive):
                raise ValueError(contents["checksum"])
            needed = set(_record_names(contents["value"]))
            for module in takewhile(lambda _: not needed <= _RECORDS.keys(), modules):
                importlib.import_module(module)
            return decode(contents["value"], partial(_read_array, archive))
    except _DAMAGE as error:
        raise ModelError(f"{name} is damaged or is not a bigreg {kind}; restore it or fit again.") from error


def _checksum(encoded: Any, archive: zipfile.ZipFile) -> int:
    """A zip tool renews the checksum of a member that was edited, but not this one."""
    arrays = sorted(
        [member.filename, member.CRC] for member in archive.infolist() if member.filename != _CONTENTS
    )
    return zlib.crc32(json.dumps([encoded, arrays]).encode())


def _record_names(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and node.keys() == {"record", "fields"}:
        yield node["record"]
    for item in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _record_names(item)


def _read_array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):  # The checksum is verified only at the member's end.
            raise ValueError(member)
        return array


def digest(value: Any) -> str:
    """A fingerprint of anything that could be stored, the same in every process."""
    arrays: list[np.ndarray] = []
    hashed = hashlib.sha256(json.dumps(encode(value, arrays)).encode())
    for array in arrays:
        hashed.update(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return hashed.hexdigest()


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """`value` in JSON's types. Its arrays are appended to `arrays`, and named by their places there."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"pairs": encode(list(value.items()), arrays)}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    saved = (field.name for field in dataclasses.fields(value) if not field.metadata.get("unsaved"))
    return {"record": _NAMES[type(value)], "fields": {n: encode(getattr(value, n), arrays) for n in saved}}


def decode(node: Any, array: Callable[[str], np.ndarray]) -> Any:
    """The inverse of `encode`, given a function from an array's name to the array."""
    match node:
        case list():
            return tuple(decode(item, array) for item in node)
        case {"float": text}:
            return float(text)
        case {"pairs": pairs}:
            return dict(decode(pairs, array))
        case {"array": member}:
            return array(member)
        case {"record": name, "fields": fields}:
            return _RECORDS[name](**{key: decode(item, array) for key, item in fields.items()})
        case dict():
            raise ValueError(node)
    return node
