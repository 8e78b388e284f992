"""Files that hold the same rows as their neighbours: compressed, converted, or copied."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from bigreg.errors import DataError
from bigreg.sources.base import Source, serial_map
from bigreg.sources.columns import kind
from bigreg.sources.files.listing import File
from bigreg.sources.files.names import original_name, uncompressed

_COMPARED = 32  # The number of rows, from the start of each file.


def refuse_twins(files: Sequence[File], source_of: Callable[[File], Source]) -> None:
    """Refuse a file beside its compressed form, or beside one of a like name that begins with its rows."""
    originals: dict[tuple[str, ...], list[File]] = {}
    for file in files:
        folder, _, name = file.path.replace(os.sep, "/").rpartition("/")
        alike = originals.setdefault((folder, original_name(name)), [])
        for other in alike[:1] + alike[1:][-1:]:
            if uncompressed(other.path) == uncompressed(file.path) or _begin_alike(
                source_of(other), source_of(file)
            ):
                raise DataError(
                    f"{other.path} and {file.path} seem to hold the same rows, which would count twice; "
                    "leave one out, as with a glob such as *.csv, or rename one if they differ."
                )
        alike.append(file)


def _begin_alike(one: Source, other: Source) -> bool:
    try:
        shared = _shared(one, other, "number") or _shared(one, other, "text")
        ours, theirs = _first_rows(one, shared), _first_rows(other, shared)
    except DataError:
        return False  # The pass reports it, if it concerns the model's columns.
    return bool(shared) and 2 * len(ours & theirs) > min(len(ours), len(theirs))


def _shared(one: Source, other: Source, wanted: str) -> list[str]:
    """The columns that are of one kind in both."""
    names = sorted(set(one.column_names()) & set(other.column_names()))
    fields = zip(one.schema(names), other.schema(names), strict=True)
    return [ours.name for ours, theirs in fields if kind(ours.type) == kind(theirs.type) == wanted]


def _first_rows(source: Source, columns: list[str]) -> set[tuple[Any, ...]]:
    """The first rows of a source, rounded, since text and single precision lose digits."""
    partition = next(iter(source.partitions(columns, serial_map)))
    for batch in partition.batches(_COMPARED):
        rows = batch.table.to_pylist()
        return {tuple(f"{v:.4g}" if isinstance(v, int | float) else v for v in row.values()) for row in rows}
    return set()
