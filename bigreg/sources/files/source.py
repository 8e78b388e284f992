"""A list of files as one source: its schema, its partitions, and noticing files that change."""

import dataclasses
import hashlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from bigreg import storage
from bigreg.errors import DataError
from bigreg.lazy import cached_property
from bigreg.sources.base import Batch, ParallelMap, Partition, Source, map_in_groups, planning_map
from bigreg.sources.batching import cut_by_text, joined, sliced
from bigreg.sources.columns import check_names, conform, is_verbatim, kind, model_field, widest_field
from bigreg.sources.files.delta import DeltaPart, DeltaTable
from bigreg.sources.files.formats import Piece, Reader, open_reader
from bigreg.sources.files.hive import hive_column, hive_type
from bigreg.sources.files.listing import File, canonical_paths, store_of
from bigreg.sources.files.options import ReadOptions
from bigreg.sources.files.surveying import by_ranges, fingerprint_of, order_of, served, stamp_of, survey_all
from bigreg.sources.files.typed import retyped
from bigreg.storage.fetching import Fetcher, FetchOrder
from bigreg.storage.retries import REQUESTS, concurrently
from bigreg.storage.stores import Stamp

_OUTPUT_COLUMNS = {"fitted", "(Intercept)"}  # One of them is in each file of rows that a model writes.
_SAMPLED_FILES = 8  # The number of files, spread over the list, from which types are judged.


@dataclass(frozen=True)
class Files:
    """Which files a source reads, and how."""

    name: str
    paths: tuple[str, ...]
    hive_keys: tuple[str, ...]
    options: ReadOptions
    store_options: dict[str, Any]  # Endpoint and region, never credentials.
    opened: Sequence[File] | None = storage.unsaved()  # With their credentials, while this process lasts.
    fingerprints: tuple[str, ...] = ()  # Of the files as they were read, by which a moved one is known.
    tables: tuple[DeltaTable, ...] = ()
    # For each file of those tables, the number of its table and its partition.
    in_tables: dict[str, tuple[int, tuple[str | None, ...]]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        name: str,
        files: Sequence[File],
        hive_keys: tuple[str, ...],
        options: ReadOptions,
        store_options: dict[str, Any],
    ) -> Self:
        parts = {file.path: file.delta for file in files if file.delta}
        tables = tuple(dict.fromkeys(part.table for part in parts.values()))
        in_tables = {path: (tables.index(part.table), part.partition) for path, part in parts.items()}
        paths = tuple(file.path for file in files)
        return cls(name, paths, hive_keys, options, store_options, files, (), tables, in_tables)

    def members(self) -> Sequence[File]:
        """The files in order. Those of a saved model take their credentials from the environment."""
        if self.opened:
            return self.opened
        parts = {path: DeltaPart(self.tables[n], values) for path, (n, values) in self.in_tables.items()}
        return [File(path, store_of(path, self.store_options), parts.get(path)) for path in self.paths]


class FileSource(Source):
    def __init__(self, description: Files, verbatim: frozenset[str] | None = None) -> None:
        self.name = description.name
        self.options = description.options
        self._description = description
        self._passes_through, self._verbatim = verbatim is not None, verbatim or frozenset()
        self._fields: dict[str, pa.Field] = {}
        self.expect_codes(list(self._verbatim))
        self._stamps: dict[str, Stamp] = {}
        self._fingerprints: tuple[str, ...] = ()
        self._sampled: dict[str, File] = {}  # Remote files with what was read of them, until a pass.

    def __repr__(self) -> str:
        return f"<bigreg source: {self.name}, {len(self._description.paths):,} file(s)>"

    @cached_property
    def members(self) -> Sequence[File]:
        """The files in order."""
        return self._description.members()

    @cached_property
    def costly(self) -> bool:
        if any(file.store.scheme for file in self.members):
            return True
        with open_reader(self._header[0], self.options) as reader:
            return reader.format == "csv"

    def describe(self) -> Files:
        given = self._description
        return dataclasses.replace(given, fingerprints=self._fingerprints or given.fingerprints)

    def fingerprints(self) -> tuple[str, ...]:
        """The files' fingerprints when they were read, or else now. A saved model may have none."""
        if (known := self.describe().fingerprints) or not self._description.opened:
            return known
        threads = REQUESTS if self.members[0].store.scheme else 1
        return tuple(concurrently(lambda file: fingerprint_of(file, stamp_of(file)), self.members, threads))

    def files(self) -> tuple[str, ...]:
        return canonical_paths(self.members)

    def reopened(self) -> "FileSource":
        return FileSource(self.describe(), self._verbatim if self._passes_through else None)

    def expect_codes(self, columns: Sequence[str]) -> None:
        new = frozenset(columns) - self.options.codes
        self.options = dataclasses.replace(self.options, codes=self.options.codes | new)
        self._fields = {name: field for name, field in self._fields.items() if name not in new}

    def verbatim(self, columns: Sequence[str]) -> "FileSource":
        source = FileSource(self.describe(), self._verbatim | frozenset(columns))
        source._stamps = self._stamps
        return source

    @cached_property
    def _header(self) -> tuple[File, list[str], list[str]]:
        """The first file that has rows, with its columns and its index columns."""
        headers = []
        for file in self.members:
            self._remember(file, stamp := stamp_of(file))
            with open_reader(self._for_sampling(file, stamp), self.options) as reader:
                headers.append((file, reader.names, reader.index))
                if not reader.is_empty():
                    return headers[-1]
        return headers[0]

    def _for_sampling(self, file: File, stamp: Stamp | None = None) -> File:
        """The file, with a memory of its header and its footer if it is remote."""
        if not file.store.scheme or file.path in self._sampled:
            return self._sampled.get(file.path, file)
        sampled = by_ranges(file, stamp or stamp_of(file))
        if len(self._sampled) < _SAMPLED_FILES:
            self._sampled[file.path] = sampled
        return sampled

    def _opened_once(self, file: File) -> File:
        with open_reader(file := self._for_sampling(file), self.options):
            return file

    def column_names(self) -> list[str]:
        stored = self._header[1]
        return stored + [key for key in self._description.hive_keys if key not in stored]

    def index_columns(self) -> list[str]:
        return list(self._header[2])

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        if not self._passes_through:
            return self._read_schema(columns)
        schema = self._read_schema(list(dict.fromkeys(columns)))
        # A column of the model may be passed through too, so a narrow type must hold all of its numbers.
        narrow = [
            f for f in schema if kind(f.type) == "number" and f.type != pa.float64() and not is_verbatim(f)
        ]
        for name, exact in self._exact([field for field in narrow if field.name in self._header[1]]).items():
            dtype = model_field(name, exact.type).type if kind(exact.type) == "number" else pa.float64()
            widened = schema.field(name).with_type(dtype)
            schema = schema.set(schema.names.index(name), widened)
        return pa.schema([schema.field(column) for column in columns])

    def _read_schema(self, columns: Sequence[str]) -> pa.Schema:
        given = dict(self.options.types)
        check_names([*columns, *given], self.column_names(), self._header[0].path)
        if new := [column for column in dict.fromkeys(columns) if column not in self._fields]:
            stored = set(self._header[1])
            fields = self._judge([column for column in new if column in stored])
            fields |= self._exact([fields[column] for column in fields if column in self._verbatim])
            for key in (column for column in new if column not in stored):
                dtype = hive_type({file.hive_values().get(key) for file in self.members}, given.get(key))
                fields[key] = (
                    widest_field(key, [dtype], self.name) if key in self._verbatim else pa.field(key, dtype)
                )
            self._fields |= fields
        return pa.schema([self._fields[column] for column in columns])

    def _judge(self, columns: list[str]) -> dict[str, pa.Field]:
        """Types from files spread over the list; the others are opened for columns still without a value."""
        fields = {column: pa.field(column, pa.null()) for column in columns}
        stride = -(-len(self.members) // _SAMPLED_FILES)
        for start in range(stride):
            if not (open_columns := [name for name, field in fields.items() if pa.types.is_null(field.type)]):
                break
            with ExitStack() as stack:
                readers, sample = [], self.members[start::stride]
                for file in concurrently(self._opened_once, sample) if sample[0].store.scheme else sample:
                    reader = stack.enter_context(open_reader(file, self.options))
                    if not reader.is_empty():
                        check_names(open_columns, reader.names, file.path)
                        readers.append(reader)
                for reader_type in dict.fromkeys(type(reader) for reader in readers):
                    alike = [reader for reader in readers if type(reader) is reader_type]
                    for field in reader_type.fields(alike, open_columns):
                        if pa.types.is_null(fields[field.name].type):
                            fields[field.name] = field
        return fields

    def _exact(self, fields: list[pa.Field]) -> dict[str, pa.Field]:
        """The pass-through types of some columns, which takes a look at every file, and at all of CSV."""
        if not fields:
            return {}
        parallel_map = planning_map.get()
        surveys = survey_all(self.members, [], self.options, False, parallel_map)
        pieces = [
            (file, found.stamp, piece)
            for file, found in zip(self.members, surveys, strict=True)
            for piece in found.pieces
        ]
        look = partial(_exact_types, fields, self.options, uuid.uuid4().hex)
        seen: dict[str, set[pa.DataType]] = {field.name: {pa.null()} for field in fields}
        exact_field = Reader.exact_field
        for reader_type, found in filter(None, map_in_groups(look, pieces, parallel_map)):
            exact_field = reader_type.exact_field
            for field, dtypes in zip(fields, found, strict=True):
                seen[field.name] |= dtypes
        return {field.name: exact_field(field, seen[field.name], self.name) for field in fields}

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> list["FilePartition"]:
        schema = self._read_schema(list(dict.fromkeys(columns)))
        stored = set(self._header[1])
        read = [name for name in schema.names if name in stored]
        files = [self._sampled.pop(file.path, file) for file in self.members]
        surveys = survey_all(files, read, self.options, not self._fingerprints, parallel_map)
        keys = tuple(name for name in schema.names if name not in stored)
        plan = _Plan(schema, keys, self.options, self._header[0].path, _is_output(stored))
        partitions = []
        for file, (stamp, _, pieces) in zip(self.members, surveys, strict=True):
            self._remember(file, stamp)
            partitions += [FilePartition(file, stamp, piece, plan) for piece in pieces]
        self._fingerprints = self._fingerprints or tuple(found for _, found, _ in surveys)
        return partitions

    def _remember(self, file: File, stamp: Stamp) -> None:
        if self._stamps.setdefault(file.path, stamp) != stamp:
            raise _changed(file)


@dataclass(frozen=True)
class _Plan:
    """What all the partitions of a pass share."""

    schema: pa.Schema
    hive_keys: tuple[str, ...]
    options: ReadOptions
    first: str  # The file that defines the columns.
    first_is_output: bool
    token: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def stored(self) -> pa.Schema:
        return pa.schema([field for field in self.schema if field.name not in self.hive_keys])

    @cached_property
    def digest(self) -> str:
        """A digest of all that affects the rows, but for a number's width, which other files decide."""
        described = [
            (
                field.name,
                str(field.type)
                if is_verbatim(field) or pa.types.is_timestamp(field.type)
                else kind(field.type),
                (field.metadata or {}).get(b"spelling", b"").decode(),
            )
            for field in self.schema
        ]
        return storage.digest([described, self.hive_keys, self.options, self.first_is_output])


@dataclass(frozen=True, slots=True)
class FilePartition(Partition):
    file: File
    stamp: Stamp
    piece: Piece
    plan: _Plan = dataclasses.field(repr=False)
    fetcher: Fetcher | None = dataclasses.field(default=None, repr=False)
    is_file = True

    @property
    def origin(self) -> str:
        return self.file.path

    @property
    def size(self) -> int:
        return self.piece.size

    @property
    def rows(self) -> int | None:
        return self.piece.rows

    @property
    def indivisible(self) -> bool:
        return self.piece.indivisible

    @property
    def held(self) -> int:
        return self.piece.held

    @property
    def key(self) -> str:
        # A file whose version is unknown may have changed since any earlier pass.
        version = self.plan.token if None in self.stamp else self.stamp
        identity = (self.file.path, version, self.piece.start, self.piece.stop, self.plan.digest)
        logged = (part.table.digest, part.partition) if (part := self.file.delta) else None
        return hashlib.sha256(ascii((identity, logged)).encode()).hexdigest()

    def batches(self, max_rows: int) -> Iterator[Batch]:
        return joined(self._chunks(self.plan, max_rows), max_rows)

    def count_rows(self) -> int:
        """The number of rows, without decoding a column."""
        if self.rows is not None:
            return self.rows
        no_columns = dataclasses.replace(self.plan, schema=pa.schema([]), hive_keys=())
        return sum(len(batch.table) for batch in self._chunks(no_columns, 1 << 20))

    def order(self) -> FetchOrder | None:
        return order_of(self.file, self.stamp, self.piece, self.plan.token)

    def through(self, fetcher: Fetcher) -> "FilePartition":
        return FilePartition(self.file, self.stamp, self.piece, self.plan, fetcher)

    def check_unchanged(self) -> None:
        if stamp_of(self.file) != self.stamp:
            raise _changed(self.file)

    def _chunks(self, plan: _Plan, max_rows: int) -> Iterator[Batch]:
        if (order := self.order()) is None:
            yield from self._decoded(self.file, plan, max_rows)
            self.check_unchanged()
            return
        with (self.fetcher or Fetcher()).opened(order) as delivery:
            for batch in self._decoded(served(self.file, delivery), plan, max_rows):
                delivery.advance(batch.progress)
                yield batch
            if delivery.has_changed():
                raise _changed(self.file)

    def _decoded(self, file: File, plan: _Plan, max_rows: int) -> Iterator[Batch]:
        try:
            with open_reader(file, plan.options) as reader:
                reader.threads = self.fetcher.threads if self.fetcher else 1
                if not reader.is_empty():
                    if _is_output(reader.names) != plan.first_is_output:
                        raise _output_among_data(plan.first if plan.first_is_output else self.origin)
                    check_names(plan.stored.names, reader.names, self.origin)
                    for chunk, share in reader.read(self.piece, plan.stored, max_rows):
                        for part in cut_by_text(
                            retyped(chunk, plan.stored, dict(plan.options.types), self.origin)
                        ):
                            table = conform(self._with_hive(part, plan), plan.schema, self.origin)
                            progress = share * len(part) / max(len(chunk), 1)
                            yield from sliced(Batch(table, self.origin, progress), max_rows)
        except DataError:
            self.check_unchanged()  # A file that is being rewritten looks damaged.
            raise

    def _with_hive(self, chunk: pa.RecordBatch, plan: _Plan) -> pa.RecordBatch:
        if not plan.hive_keys:
            return chunk
        values = self.file.hive_values()
        if lacking := [key for key in plan.hive_keys if key not in values]:
            raise DataError(
                f"{self.origin} is in no {lacking[0]}=... folder, as the other files are; move it."
            )
        added = [
            hive_column(values[key], plan.schema.field(key), len(chunk), self.origin)
            for key in plan.hive_keys
        ]
        return pa.RecordBatch.from_arrays([*chunk.columns, *added], [*chunk.schema.names, *plan.hive_keys])


def _exact_types(
    fields: list[pa.Field], options: ReadOptions, token: str, place: tuple[File, Stamp, Piece]
) -> tuple[type[Reader], list[set[pa.DataType]]] | None:
    """For each field, the types that hold the values of one piece. None if it has no rows."""
    file, stamp, piece = place
    with ExitStack() as stack:
        if order := order_of(file, stamp, piece, token):
            file = served(file, stack.enter_context(Fetcher(confirms=False).opened(order)))
        reader = stack.enter_context(open_reader(file, options))
        if reader.is_empty():
            return None
        check_names([field.name for field in fields], reader.names, file.path)
        return type(reader), reader.exact_types(fields, piece)


def _is_output(columns: Iterable[str]) -> bool:
    return not _OUTPUT_COLUMNS.isdisjoint(columns)


def _output_among_data(path: str) -> DataError:
    return DataError(
        f"{path} looks like a model's output for the other files, since only it has a column 'fitted' or "
        "'(Intercept)', and those rows would count twice; move it, or if its rows are new, pass it apart, "
        "as in [scan(others), scan(it)]."
    )


def _changed(file: File) -> DataError:
    return DataError(f"{file.path} changed while it was in use; run again once it has been written.")
