"""The file of a cache entry.

It holds JSON and arrays, as a model file does, but an entry may stand for only milliseconds of
work, so it is laid out for speed: a checksum, a line of JSON, and the arrays' bytes. Nor is it
flushed to the disk, since one that a power cut tears fails its checksums and is computed again.
"""

import io
import json
import os
import secrets
import zlib
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from bigreg.storage.codec import decode, encode


class Damaged(Exception):
    """The file is not what was written under its name."""


def entry_bytes(name: str, value: Any) -> list[bytes | memoryview]:
    arrays: list[np.ndarray] = []
    encoded = encode(value, arrays)
    contents = [_bytes_of(array) for array in arrays]
    layouts = [
        (dtype_to_descr(array.dtype), array.shape, "F" if array.flags.fnc else "C", zlib.crc32(content))
        for array, content in zip(arrays, contents, strict=True)
    ]
    lines = f"{json.dumps(layouts)}\n{json.dumps(encoded)}\n".encode()
    return [_checksum(name, lines), lines, *contents]


def write_entry(path: str, value: Any) -> None:
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name}.{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.writelines(entry_bytes(name, value))
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def read_entry(name: str, file: io.BufferedIOBase) -> Any:
    arrays = {}
    checksum, layouts, encoded = file.readline(), file.readline(), file.readline()
    if checksum != _checksum(name, layouts + encoded):
        raise Damaged
    try:
        for number, (descr, shape, order, crc) in enumerate(json.loads(layouts)):
            arrays[f"{number}.npy"] = array = np.empty(shape, descr_to_dtype(descr), order)
            content = _bytes_of(array)
            if file.readinto(content) != array.nbytes or zlib.crc32(content) != crc:
                raise Damaged
        return decode(json.loads(encoded), arrays.__getitem__)
    except (ValueError, LookupError, TypeError, AttributeError, ImportError) as error:
        raise Damaged from error


def _bytes_of(array: np.ndarray) -> memoryview:
    """An array's own memory if it is contiguous. numpy refuses this view of Python objects."""
    return array.ravel("A").view(np.uint8).data


def _checksum(name: str, lines: bytes) -> bytes:
    return b"bigreg cache entry %08x\n" % zlib.crc32(name.encode() + lines)
