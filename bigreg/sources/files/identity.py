"""Telling that two paths name the same file, however they are spelt and wherever it was moved."""

import hashlib
import os
import unicodedata
from collections.abc import Iterable
from functools import cache

from bigreg.errors import DataError
from bigreg.storage.stores import Stamp, Store, is_url

_SMALL = 1 << 16  # A file up to this size may have so few rows that it equals another by chance.
_SAMPLES, _SAMPLE = 16, 1 << 12


def refuse_repeats(paths: Iterable[str]) -> None:
    """Refuse two canonical paths of one entry in one folder. Hard links are separate files, as copies are."""
    folder_identity = cache(_folder_identity)
    seen: dict[object, str] = {}
    for path in paths:
        folder, name = os.path.split(path)
        # Whether case and accents matter is up to the file system, which `samefile` asks.
        key = path if is_url(path) else (folder_identity(folder), unicodedata.normalize("NFC", name).lower())
        if path in seen or (key in seen and _same_file(seen[key], path)):
            raise DataError(f"{path} is named twice, so its rows would count twice; name each file once.")
        seen[key] = seen[path] = path


def _folder_identity(folder: str) -> object:
    try:
        status = os.stat(folder)
    except OSError:
        return folder
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(folder)


def _same_file(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def fingerprint(path: str, store: Store, stamp: Stamp) -> str:
    """What stays the same when a file is moved: its size, and its ETag or a sample of its bytes.

    A small file must also keep its time of modification or, in an object store, its name.
    """
    size, version = stamp[:2]
    if store.scheme:
        name = path.rpartition("/")[2] if size <= _SMALL else ""
        is_etag = store.scheme.startswith("s3")  # Other stores' versions need not follow from the contents.
        return hashlib.sha256(ascii((size, version, name) if is_etag else path).encode()).hexdigest()[:24]
    hashed = hashlib.sha256(ascii((size, version) if size <= _SMALL else size).encode())
    count = min(size // _SMALL + 1 + (size > _SAMPLE), _SAMPLES)
    try:
        with open(path, "rb", buffering=0) as file:
            for number in range(count):
                file.seek(max(size - _SAMPLE, 0) * number // max(count - 1, 1))
                hashed.update(file.read(_SAMPLE))
    except (OSError, UnicodeError) as error:
        raise store.explained(error, path) from error
    return hashed.hexdigest()[:24]
