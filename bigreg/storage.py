"""Atomic files, and a pickle-free container of JSON and arrays for models and the cache.

A container is a zip archive of `contents.json` and one `.npy` member for each array. Values are
JSON's own, tuples, dicts, numpy arrays, and dataclasses marked with `@record`. Reading builds no
other type. Zip's checksums reveal damage, and one over all the members reveals an edit.
"""

import dataclasses
import hashlib
import importlib
import json
import math
import os
import secrets
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bigreg.errors import BigregError, ModelError

T = TypeVar("T")
PathLike = str | os.PathLike[str]

FORMAT_VERSION = 1
_CONTENTS = "contents.json"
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


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A temporary path that replaces `path` if the block succeeds, and vanishes if it fails."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise BigregError(f"Cannot write {os.fspath(path)}: it exists and is not a regular file.")
    temporary = target.with_name(f".{target.name[:80]}.{secrets.token_hex(6)}.tmp")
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
        if temporary.exists():
            temporary.unlink()


def write(path: PathLike, kind: str, value: Any) -> None:
    """Store `value` atomically as a container of the given `kind`, such as "model"."""
    arrays: list[np.ndarray] = []
    contents = {"format": f"bigreg {kind}", "version": FORMAT_VERSION, "value": encode(value, arrays)}
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        contents["checksum"] = _checksum(contents["value"], archive)
        archive.writestr(zipfile.ZipInfo(_CONTENTS), json.dumps(contents, allow_nan=False))


def read(path: PathLike, kind: str, modules: Iterable[str] = ()) -> Any:
    """The value in a container. Of `modules`, as many are imported as it takes to define its records."""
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
