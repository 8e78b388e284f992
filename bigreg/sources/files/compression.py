"""Compressed files, and zip archives that hold one table."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO

import pyarrow as pa

from bigreg.errors import DataError
from bigreg.sources.files.names import is_data

_SIGNATURES = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d(1AY&SY|\x17rE8P)": "bz2",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"PK\x03\x04": "zip",
}
_SPREADSHEET = {"[Content_Types].xml", "content.xml"}


def compression_of(head: bytes) -> str | None:
    """The compression that the first ten bytes of a file show."""
    return next((name for signature, name in _SIGNATURES.items() if re.match(signature, head)), None)


def unpacked(stream: pa.NativeFile, compression: str, path: str) -> AbstractContextManager[IO[bytes]]:
    """The contents of a compressed file. For a zip archive, `stream` must be able to seek."""
    return _unzipped(stream, path) if compression == "zip" else pa.CompressedInputStream(stream, compression)


@contextmanager
def _unzipped(stream: pa.NativeFile, path: str) -> Iterator[IO[bytes]]:
    """The one file of data in an archive, which may also hold documents."""
    try:
        with zipfile.ZipFile(stream) as archive, archive.open(_member(archive.namelist(), path)) as member:
            yield member
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise pa.ArrowInvalid(str(error)) from error
    except RuntimeError as error:  # Also NotImplementedError.
        raise DataError(
            f"{path} is a zip archive that is encrypted or packed in a rare way; unpack it."
        ) from error


def _member(names: list[str], path: str) -> str:
    if _SPREADSHEET.intersection(names):
        raise DataError(f"{path} is a spreadsheet or a document; save its table as CSV or Parquet.")
    files = [name for name in names if not name.endswith("/")]
    data = [name for name in files if is_data(name.rpartition("/")[2])]
    if len(data or files) != 1:
        raise DataError(
            f"{path} is a zip archive of {len(data or files):,} files, not of one CSV; unpack it."
        )
    return (data or files)[0]
