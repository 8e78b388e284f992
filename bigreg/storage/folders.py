"""A folder of output in parts, which workers write under hidden names and the caller then publishes."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from bigreg.errors import BigregError, OptionError
from bigreg.sanitize import public_url
from bigreg.storage.atomic import PathLike, hidden_name, located
from bigreg.storage.retries import concurrently

MARKER = "_SUCCESS"
_PART = re.compile(r"rows-\d{6,}\.parquet")
_STAGED = re.compile(r"\.rows\.[0-9a-f]{12}\.tmp")


def is_folder(path: PathLike) -> bool:
    """Whether an output is named as a folder: by a final slash, or by being one."""
    name = public_url(os.fspath(path))
    return name.endswith(("/", os.sep)) or os.path.isdir(os.path.expanduser(name))


class PartFolder:
    """A folder of parts. Each attempt has its own hidden name, so one repeated or killed adds no row."""

    def __init__(self, path: PathLike) -> None:
        self._store, self._folder = located(path)

    @contextmanager
    def staging(self) -> Iterator[tuple[str, pa.NativeFile]]:
        """The hidden name of a new part, and its stream."""
        name = hidden_name(f"{self._folder}/rows")
        with self._store.writing(self._folder), self._store.create(name) as stream:
            yield os.path.basename(name), stream

    @contextmanager
    def replacing(self) -> Iterator[list[str]]:
        """A list for the hidden names of the parts, in order. They replace the old if the block succeeds."""
        self._names()
        staged: list[str] = []
        try:
            yield staged
            with self._store.writing(self._folder):
                self._publish(staged)
        finally:
            with suppress(Exception):
                self._remove(_STAGED, self._names())

    def _publish(self, staged: Sequence[str]) -> None:
        if not set(names := self._names()) >= set(staged):
            raise BigregError(
                f"Parts of {self._folder} are missing; every worker must see that folder, and only one job "
                "at a time may write it."
            )
        self._store.remove(f"{self._folder}/{MARKER}")
        self._remove(_PART, names)
        concurrently(self._reveal, list(enumerate(staged)))
        with self._store.create(f"{self._folder}/{MARKER}"):
            pass

    def _reveal(self, part: tuple[int, str]) -> None:
        self._store.move(f"{self._folder}/{part[1]}", f"{self._folder}/rows-{part[0]:06}.parquet")

    def _remove(self, pattern: re.Pattern[str], names: Sequence[str]) -> None:
        files = [f"{self._folder}/{name}" for name in names if pattern.fullmatch(name)]
        concurrently(self._store.remove, files)

    def _names(self) -> list[str]:
        """What the folder holds. Anything but an earlier output would be read along with the parts."""
        with self._store.writing(self._folder):
            names = [info.base_name for info in self._store.entries(self._folder)]
        for name in names:
            if not (name.startswith(".") or name == MARKER or _PART.fullmatch(name)):
                raise OptionError(
                    f"{self._folder} holds {name}, which is no part of an earlier result; write to a new or "
                    "empty folder."
                )
        return names
