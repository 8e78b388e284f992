"""The live files of a Delta table, and its columns, as `deltalake` finds them in the table's log."""

import base64
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from bigreg import storage
from bigreg.errors import DataError, import_extra
from bigreg.lazy import cached_property
from bigreg.storage.retries import at_once
from bigreg.storage.stores import Store

_UNDERSTOOD = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "variantType", "variantShredding"),
}
_AS_FRAME = "pass the table as a frame, such as polars.scan_delta(path)"
_FETCHERS = 16


@dataclass(frozen=True)
class DeltaTable:
    """What the log says of a table's columns."""

    root: str
    id: str
    encoded_schema: str  # Arrow's serialisation, in base 64.
    partition_columns: tuple[str, ...]
    column_mapping: str  # "none", "name" or "id".

    @cached_property
    def digest(self) -> str:
        return storage.digest(self)

    @property
    def schema(self) -> pa.Schema:
        return _decoded(self.encoded_schema)


@lru_cache(maxsize=8)
def _decoded(schema: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema)))


@dataclass(frozen=True, slots=True)
class DeltaPart:
    """The place of a file in its table."""

    table: DeltaTable
    partition: tuple[str | None, ...]  # The values of the partition columns, as Arrow casts them to text.


class Snapshot:
    """The latest version of a table."""

    def __init__(self, root: str, store: Store) -> None:
        self.root = root
        deltalake = import_extra("deltalake", "delta", f"Reading the Delta table {root}")
        # A copy of the log lets one client, with one set of credentials, serve every store.
        with tempfile.TemporaryDirectory(prefix="bigreg-") as copy:
            _copy_log(f"{root}/_delta_log", store, os.path.join(copy, "_delta_log"))
            try:
                log = deltalake.DeltaTable(copy)
                self.table = self._described(log)
                self._added = pa.table(log.get_add_actions())
            except deltalake.exceptions.DeltaError as error:
                reason = str(error).strip().partition("\n")[0].replace(copy, root).rstrip(".")
                raise DataError(f"Cannot read the log of the Delta table {root} ({reason}).") from error

    def _described(self, log: Any) -> DeltaTable:
        features = {name.removesuffix("-preview") for name in log.protocol().reader_features or ()}
        if unknown := features - _UNDERSTOOD:
            raise DataError(f"The Delta table {self.root} needs the feature {min(unknown)}; {_AS_FRAME}.")
        metadata, schema = log.metadata(), pa.schema(log.schema().to_arrow())
        mapping = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        encoded = base64.b64encode(schema.serialize()).decode()
        return DeltaTable(self.root, metadata.id, encoded, tuple(metadata.partition_columns), mapping)

    @cached_property
    def files(self) -> dict[str, DeltaPart]:
        """The live files, relative to the table's folder: by partition, then as they were written."""
        if not len(self._added):
            return {}
        keys = [f"partition.{name}" for name in self.table.partition_columns]
        added = self._added.flatten().sort_by(
            [(k, "ascending") for k in (*keys, "modification_time", "path")]
        )
        paths = added["path"].to_pylist()
        if any(re.match(r"/|\w+:/", path) for path in paths):
            raise DataError(f"The Delta table {self.root} has files elsewhere, as a clone does; {_AS_FRAME}.")
        columns = [added[key].cast(pa.string()).to_pylist() for key in keys]
        return {
            unquote(path): DeltaPart(self.table, tuple(values))
            for path, *values in zip(paths, *columns, strict=True)
        }

    def refuse_deletion_vectors(self, names: set[str]) -> None:
        """Refuse files among `names` from which rows were deleted without rewriting them."""
        if "deletion_vector" not in self._added.column_names:
            return
        marked = self._added["path"].filter(self._added["deletion_vector"].is_valid())
        if names.intersection(map(unquote, marked.to_pylist())):
            raise DataError(
                f"The Delta table {self.root} marks deleted rows with deletion vectors; {_AS_FRAME}, or "
                "rewrite its files with REORG TABLE ... APPLY (PURGE)."
            )


def _copy_log(log: str, store: Store, target: str) -> None:
    """Copy the entries from the last checkpoint on, which are all that the latest version needs."""
    with store.reading(log):
        names = store.walk(log) if store.scheme else _local_entries(log)
        first = _last_checkpoint(log, store) if "_last_checkpoint" in names else 0
        entries = [
            name for name in names if re.fullmatch(r"\d{20}\.[\w.-]+", name) and int(name[:20]) >= first
        ]
        sidecars = [name for name in names if re.fullmatch(r"_sidecars/\w[\w.-]*", name)]
        os.makedirs(os.path.join(target, "_sidecars"))
        at_once([partial(_copy, log, store, target, name) for name in entries + sidecars], _FETCHERS)


def _local_entries(log: str) -> list[str]:
    sidecars = os.listdir(f"{log}/_sidecars") if os.path.isdir(f"{log}/_sidecars") else []
    return [*os.listdir(log), *(f"_sidecars/{name}" for name in sidecars)]


def _last_checkpoint(log: str, store: Store) -> int:
    with store.open(f"{log}/_last_checkpoint") as file:
        try:
            return int(json.loads(file.read())["version"])
        except (ValueError, LookupError, TypeError):
            return 0  # The file is only a hint.


def _copy(log: str, store: Store, target: str, name: str) -> None:
    with store.open(f"{log}/{name}") as file, open(os.path.join(target, name), "wb") as copy:
        shutil.copyfileobj(file, copy, 8 << 20)
