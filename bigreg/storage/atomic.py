"""Output files, which appear whole or not at all, and never in the place of something else."""

import glob
import os
import re
import secrets
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bigreg.errors import BigregError, OptionError
from bigreg.sanitize import public_url

PathLike = str | os.PathLike[str]

CONTENTS = "contents.json"  # The member of a model's archive that says what it is.
_SUFFIX_KINDS = {".bigreg": "model", ".html": "page", ".htm": "page"}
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
    with suppress(*DAMAGE), file.open("rb") as stream:
        if stream.read(15).lower() == b"<!doctype html>":
            return "page"
        with zipfile.ZipFile(stream) as archive, archive.open(CONTENTS) as contents:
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
