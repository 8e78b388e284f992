"""Output files, which appear whole or not at all, and never in the place of something else."""

import glob
import os
import re
import secrets
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from bigreg.errors import BigregError, OptionError
from bigreg.sanitize import public_url
from bigreg.storage.stores import Store, is_url, public_location

PathLike = str | os.PathLike[str]

CONTENTS = "contents.json"  # The member of a model's archive that says what it is.
_SUFFIX_KINDS = {".bigreg": "model", ".html": "page", ".htm": "page"}
_UPLOAD_BYTES = 32 << 20
_ABANDONED_SECONDS = 24 * 3600
# What reading a damaged archive may raise.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, LookupError, TypeError, AttributeError),
)


def local_path(path: PathLike) -> Path:
    """The file that `path` names, with links resolved."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"Give the path of a file, not a {type(path).__name__}.")
    if (name := os.fspath(path)).startswith("file://"):
        name = unquote(name[7:])
    elif re.match(r"[A-Za-z][\w+.:-]+:/", name):
        raise OptionError(f"{public_url(name)} is no local path; give a URL as text, with both its slashes.")
    return Path(os.path.realpath(os.path.expanduser(name)))


def is_remote(path: object) -> bool:
    return isinstance(path, str) and is_url(path) and not path.startswith("file://")


def located(path: PathLike) -> tuple[Store, str]:
    """The store in which to write a file or a folder, and its name there, which holds no credentials."""
    if not is_remote(path):
        return Store(), str(local_path(path))
    store, name = Store(os.fspath(path)), public_location(os.fspath(path)).rstrip("/")
    if "http" in store.scheme:
        raise OptionError(f"{name} is a web address, which is only read; write to a path or an object store.")
    return store, name


def hidden_name(location: str) -> str:
    """A new name beside a file, under which to write it. Readers of the folder pass over it."""
    folder, name = os.path.split(location)
    return f"{folder}/.{name[:50]}.{secrets.token_hex(6)}.tmp"


def check_input_spared(path: PathLike, inputs: Iterable[str]) -> None:
    """Refuse to write over one of `inputs`, or into their folder, under whatever name."""
    store, target = located(path)
    if store.scheme:  # One store may have several schemes, as s3 and s3a.
        key = target.partition("://")[2].strip("/")
        keys = (other.rpartition("://")[2].strip("/") for other in inputs)
        is_input = any(key in (other, os.path.dirname(other)) for other in keys)
    else:
        places = map(os.path.dirname, inputs) if os.path.isdir(target) else inputs
        is_input = os.path.exists(target) and any(
            os.path.exists(other) and os.path.samefile(target, other) for other in set(places)
        )
    if is_input:
        raise OptionError(f"{os.fspath(path)} is part of the data and would be lost; write to another file.")


def check_replaceable(path: PathLike, kind: str | None = None) -> None:
    """A "model" replaces only a model, and a "page" only a page. Other output replaces neither."""
    store, target = located(path)
    if store.size(target) and (found := _kind_of(store, target)) != kind:
        what = f"a {found}" if found else f"not a {kind}"
        raise OptionError(
            f"{os.fspath(path)} is {what} and would be lost; write to another file, or delete it first."
        )


def _kind_of(store: Store, file: str) -> str | None:
    """The kind of a file: by its name, which vouches also for a damaged one, or by its first bytes."""
    if kind := _SUFFIX_KINDS.get(Path(file).suffix.lower()):
        return kind
    with suppress(*DAMAGE), store.open(file) if store.scheme else open(file, "rb") as stream:
        if stream.read(15).lower() == b"<!doctype html>":
            return "page"
        with zipfile.ZipFile(stream) as archive, archive.open(CONTENTS) as contents:
            return "model" if b'"bigreg model"' in contents.read(100) else None
    return None


@contextmanager
def atomic_path(path: PathLike, kind: str | None = None) -> Iterator[Path]:
    """A temporary path that replaces `path` if the block succeeds, and vanishes if it fails."""
    check_replaceable(path, kind)
    if is_remote(path):
        with tempfile.TemporaryDirectory() as folder:
            with Store().writing(folder):
                yield Path(folder, "output")
            _upload(Path(folder, "output"), *located(path))
        return
    target = local_path(path)
    if os.path.exists(target) and not target.is_file():
        raise BigregError(f"Cannot write {os.fspath(path)}: it exists and is not a regular file.")
    temporary = Path(hidden_name(str(target)))
    _remove_abandoned(target.parent, f".{target.name[:50]}.")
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


def _upload(file: Path, store: Store, target: str) -> None:
    """Copy a file under a hidden name, and move it: pyarrow completes even an upload that is given up."""
    hidden = hidden_name(target)
    try:
        with store.writing(target), file.open("rb") as source:
            with store.create(hidden) as stream:
                while piece := source.read(_UPLOAD_BYTES):
                    stream.flush()  # Waits for the last piece, so that they do not pile up in memory.
                    stream.write(piece)
            store.move(hidden, target)
    except BaseException:
        with suppress(Exception):
            store.remove(hidden)
        raise


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Remove the partial files of writers that were killed outright."""
    with suppress(OSError):
        for file in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 12}.tmp"):
            if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                file.unlink()
