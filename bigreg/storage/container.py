"""The container of a model file: a zip archive of `contents.json` and one `.npy` member for each array.

Zip's checksums reveal damage, and one over all the members reveals an edit.
"""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from bigreg.errors import DataError, ModelError
from bigreg.storage.atomic import CONTENTS, DAMAGE, PathLike, atomic_path, is_remote, local_path
from bigreg.storage.retries import retried
from bigreg.storage.stores import Store, public_location

FORMAT_VERSION = 2
_FORMAT = "bigreg model"


class NewerFormat(Exception):
    """The file holds something that this release does not know."""


def write(path: PathLike, value: Mapping[str, Any], arrays: Sequence[np.ndarray]) -> None:
    """Store an encoded value and its arrays, atomically."""
    with atomic_path(path, "model") as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        contents = {
            "format": _FORMAT,
            "version": FORMAT_VERSION,
            "value": value,
            "checksum": _checksum(value, archive),
        }
        archive.writestr(zipfile.ZipInfo(CONTENTS), json.dumps(contents, allow_nan=False))


@contextmanager
def reading(path: PathLike) -> Iterator[tuple[int, Any, Callable[[str], np.ndarray]]]:
    """The format's version, the encoded value, and the reader of its arrays. A fault within is the file's."""
    file, name = _opened(path), os.fspath(path)
    try:
        with file, zipfile.ZipFile(file) as archive:
            contents = json.loads(archive.read(CONTENTS))
            if contents["format"] != _FORMAT:
                raise ValueError(contents["format"])
            if contents["version"] > FORMAT_VERSION:
                raise NewerFormat(f"format {contents['version']}, and this one reads up to {FORMAT_VERSION}")
            if contents["checksum"] != _checksum(contents["value"], archive):
                raise ValueError(contents["checksum"])
            yield contents["version"], contents["value"], partial(_read_array, archive)
    except NewerFormat as error:
        raise ModelError(
            f"{name} was saved by a newer bigreg ({error}); upgrade bigreg to open it."
        ) from None
    except DAMAGE as error:
        raise ModelError(f"{name} is damaged or is not a bigreg model; restore it or fit again.") from error


def _opened(path: PathLike) -> BinaryIO:
    try:
        if is_remote(path):
            return io.BytesIO(retried(Store(str(path)).read, public_location(str(path))))
        return local_path(path).open("rb")
    except OSError as error:
        raise ModelError(f"Cannot open {os.fspath(path)}: {error.strerror}.") from error
    except DataError as error:
        raise ModelError(str(error)) from None


def _checksum(encoded: Any, archive: zipfile.ZipFile) -> int:
    """A checksum of all the members. A zip tool renews that of a member that was edited, but not this."""
    arrays = sorted(
        [member.filename, member.CRC] for member in archive.infolist() if member.filename != CONTENTS
    )
    return zlib.crc32(json.dumps([encoded, arrays]).encode())


def _read_array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):  # The checksum is verified only at the member's end.
            raise ValueError(member)
        return array
