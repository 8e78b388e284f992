"""Finding the tables whose log, and not their folder, says which files hold their rows."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

from bigreg.errors import DataError
from bigreg.sources.files.delta import Snapshot
from bigreg.sources.files.names import named_format
from bigreg.storage.retries import TransientError, at_once
from bigreg.storage.stores import Store


@dataclass(frozen=True)
class TableFormat:
    name: str
    log: str  # The folder that marks a table.
    entry: str  # A pattern for a file in that folder.
    remedy: str


DELTA = TableFormat("a Delta table", "_delta_log", r".*\d{20}\.", "")
SPARK = TableFormat(
    "the output of a Spark stream",
    "_spark_metadata",
    r"\d",
    "read it with Spark, as in spark.read.parquet(path), and write it to a Delta table or a new folder",
)
_FORMATS = (
    DELTA,  # It comes first, since it may also keep the metadata of the others.
    SPARK,
    TableFormat(
        "an Iceberg table",
        "metadata",
        r"(v\d+|\d+-[0-9a-f-]+)(\.gz)?\.metadata\.json|version-hint\.text|snap-.*\.avro",
        "pass it as a frame, such as polars.scan_iceberg(table)",
    ),
    TableFormat(
        "a Hudi table", ".hoodie", "", "read it with Hudi's own library, and pass the frames that it gives"
    ),
    TableFormat(
        "a Paimon table",
        "schema",
        r"schema-\d+$",
        "read it with Paimon's own library, and pass the frames that it gives",
    ),
)
# These have no folder for a log: Databricks marks a write beside its files, and Hive in its folder's name.
_STARTED = re.compile(r"^(.*)_started_(\d+)$", re.MULTILINE)
_HIVE_DELTA = re.compile(r"^(.*[/\\])?(delete_)?delta_\d{7,}_\d{7,}_\d{4}[/\\].*", re.MULTILINE)


@dataclass(frozen=True)
class LoggedTable:
    root: str
    format: TableFormat

    def may_own(self, name: str) -> bool:
        """Whether a file in its folder may be the table's. Only Spark streams write CSV or Arrow."""
        return self.format is SPARK or named_format(name) in ("parquet", None)

    def refusal(self, location: str) -> DataError:
        return DataError(
            f"{location} has files of {self.format.name} ({self.root}), where only the log tells which rows "
            f"are deleted or unfinished; {self.format.remedy}."
        )


class TableFinder:
    """Looks for the table around a folder, and reads each folder and each log only once."""

    def __init__(self) -> None:
        self._around: dict[str, LoggedTable | None] = {}
        self._listed: dict[str, Collection[str]] = {}
        self._logs: dict[str, list[str]] = {}  # The files in remote folders that may be logs.
        self._snapshots: dict[str, Snapshot] = {}

    def note_listing(self, root: str, names: Collection[str]) -> None:
        """Note all the files under a URL, which spares the requests for the folders there."""
        logs = {format.log for format in _FORMATS}
        self._listed[f"{root}/"] = [f"{root}/{name}" for name in names if logs.intersection(name.split("/"))]

    def lookups_above(self, urls: Mapping[str, Store]) -> list[Callable[[], None]]:
        """Tasks that make the requests which `around` would make for the folders above some URLs."""
        folders: dict[str, Store] = {}
        for url, store in urls.items():
            folder = url.rstrip("/")
            while "://" in (folder := folder.rpartition("/")[0]) and not folder.endswith(":/"):
                if _may_have_logs(folder, store):
                    folders.setdefault(folder, store)
        return [
            partial(self._look_up, f"{folder}/{format.log}/", store)
            for folder, store in folders.items()
            for format in _FORMATS
        ]

    def around(self, folder: str, store: Store) -> LoggedTable | None:
        """The nearest table that is `folder` or holds it. Links in a local path must be resolved."""
        if folder not in self._around:
            found = self._format(folder, store)
            parent = folder.rpartition("/")[0] if store.scheme else os.path.dirname(folder)
            if found or parent == folder or (store.scheme and parent.endswith(":/")):
                self._around[folder] = LoggedTable(folder, found) if found else None
            else:
                self._around[folder] = self.around(parent, store)
        return self._around[folder]

    def snapshot(self, table: LoggedTable, store: Store) -> Snapshot:
        if table.root not in self._snapshots:
            self._snapshots[table.root] = Snapshot(table.root, store)
        return self._snapshots[table.root]

    def _format(self, folder: str, store: Store) -> TableFormat | None:
        logs = [f"{folder}/{format.log}/" for format in _FORMATS]
        for format, entries in zip(_FORMATS, self._entries(folder, logs, store), strict=True):
            if any(re.match(format.entry, entry) for entry in entries):
                return format
        return None

    def _entries(self, folder: str, logs: list[str], store: Store) -> list[list[str]]:
        """The files in each of the logs that a folder may have."""
        if not store.scheme:
            return [os.listdir(log) if os.access(log, os.R_OK) and os.path.isdir(log) else [] for log in logs]
        for root, paths in self._listed.items():
            if f"{folder}/".startswith(root):
                return [[path.removeprefix(log) for path in paths if path.startswith(log)] for log in logs]
        if not _may_have_logs(folder, store):
            return [[] for _ in logs]
        at_once([partial(self._look_up, log, store) for log in logs if log not in self._logs])
        return [self._logs[log] for log in logs]

    def _look_up(self, log: str, store: Store) -> None:
        try:
            with store.reading(log):
                self._logs[log] = store.walk(log)
        except TransientError:
            raise
        except DataError:
            self._logs[log] = []  # It lies above what the user may list.


def refuse_uncommitted(names: Collection[str], location: str) -> None:
    """Refuse the files of transactions that their names show to be unfinished, or that may be."""
    listing = "\n".join(names)
    for folder, write in _STARTED.findall(listing) if "_started_" in listing else ():
        if f"-tid-{write}-" in listing and f"{folder}_committed_{write}" not in names:
            raise DataError(
                f"{location} has files of a Databricks write that failed or is still running; wait for it, "
                f"or delete those with tid-{write} in their names."
            )
    if "delta_" in listing and (found := _HIVE_DELTA.search(listing)):
        raise DataError(
            f"{location} has files of a transactional Hive table ({found[0]}), where only the metastore "
            "tells which rows are deleted or unfinished; copy it to a plain table with Hive."
        )


def _may_have_logs(folder: str, store: Store) -> bool:
    """A web server lists no folders, and a list may name thousands of partitions."""
    return "http" not in store.scheme and "=" not in folder.rpartition("/")[2]
