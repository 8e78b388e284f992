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
from bigreg.sources.base import Batch, ParallelMap, Partition, Source, map_in_groups, serial_map
from bigreg.sources.batching import cut_by_text, joined, sliced
from bigreg.sources.columns import check_names, conform, is_verbatim, kind, model_field, widest_field
from bigreg.sources.delta import DeltaPart, DeltaTable
from bigreg.sources.fetching import LEAST_REQUEST, Contents, Fetcher, Order
from bigreg.sources.formats import TINY_FILE, Piece, Reader, open_reader
from bigreg.sources.hive import hive_column, hive_type
from bigreg.sources.identity import fingerprint
from bigreg.sources.listing import File, canonical_paths, store_of
from bigreg.sources.names import named_format
from bigreg.sources.options import ReadOptions
from bigreg.sources.ranges import Range, kept, requests_for
from bigreg.sources.retries import REQUESTS, concurrently
from bigreg.sources.stores import Stamp

_SMALL_FILE = 8 << 20  # Up to this size a file is one partition, and is not opened for planning.
_SHORT_FOOTER = 1 << 19  # A longer one is fetched for a file's first piece alone.
_OUTPUT_COLUMNS = {"fitted", "(Intercept)"}  # One of them is in each file of rows that a model writes.
_JURY = 8  # The number of files, spread over the list, from which types are judged.


@storage.record("files")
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
        self._sampled: dict[
            str, File
        ] = {}  # Until a pass is planned: remote files, with what was read of them.

    def __repr__(self) -> str:
        return f"<bigreg source: {self.name}, {len(self._description.paths):,} file(s)>"

    @cached_property
    def members(self) -> Sequence[File]:
        """The files in order."""
        return self._description.members()

    def describe(self) -> Files:
        given = self._description
        return dataclasses.replace(given, fingerprints=self._fingerprints or given.fingerprints)

    def fingerprints(self) -> tuple[str, ...]:
        """Those of the files when they were read, or else now. A saved model may have none."""
        if (known := self.describe().fingerprints) or not self._description.opened:
            return known
        threads = REQUESTS if self.members[0].store.scheme else 1
        return tuple(concurrently(lambda file: _fingerprint(file, _stamp(file)), self.members, threads))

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
            self._remember(file, stamp := _stamp(file))
            with open_reader(self._for_sampling(file, stamp), self.options) as reader:
                headers.append((file, reader.names, reader.index))
                if not reader.is_empty():
                    return headers[-1]
        return headers[0]

    def _for_sampling(self, file: File, stamp: Stamp | None = None) -> File:
        """The file, with a memory of its header and its footer if it is remote."""
        if not file.store.scheme or file.path in self._sampled:
            return self._sampled.get(file.path, file)
        sampled = _by_ranges(file, stamp or _stamp(file))
        if len(self._sampled) < _JURY:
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
        stride = -(-len(self.members) // _JURY)
        for start in range(stride):
            if not (open_columns := [name for name, field in fields.items() if pa.types.is_null(field.type)]):
                break
            with ExitStack() as stack:
                readers, jury = [], self.members[start::stride]
                for file in concurrently(self._opened_once, jury) if jury[0].store.scheme else jury:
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
        seen: dict[str, set[pa.DataType]] = {field.name: {pa.null()} for field in fields}
        exact_field = Reader.exact_field
        for file in self.members if fields else ():
            with open_reader(file, self.options) as reader:
                if not reader.is_empty():
                    check_names(list(seen), reader.names, file.path)
                    exact_field = reader.exact_field
                    for field, dtypes in zip(fields, reader.exact_types(fields), strict=True):
                        seen[field.name] |= dtypes
        return {field.name: exact_field(field, seen[field.name], self.name) for field in fields}

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> list["FilePartition"]:
        schema = self._read_schema(list(dict.fromkeys(columns)))
        stored = set(self._header[1])
        read = [name for name in schema.names if name in stored]
        survey = partial(_survey, read, self.options, not self._fingerprints)
        files = [self._sampled.pop(file.path, file) for file in self.members]
        if files[0].store.scheme:
            surveys = concurrently(survey, files)
        else:  # Looking at a few local files takes less time than handing out the work.
            surveys = map_in_groups(
                survey, files, parallel_map if len(files) > _JURY else serial_map, least=64
            )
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
        """Of all that affects the rows. Other files decide a number's width, so that is left out."""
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

    def order(self) -> Order | None:
        file, piece = self.file, self.piece
        if not piece.requests or not file.store.is_slow(file.path, self.stamp[0]):
            return None
        return Order(file.path, file.store, self.stamp, self.plan.token, piece.start, piece.requests)

    def through(self, fetcher: Fetcher) -> "FilePartition":
        return FilePartition(self.file, self.stamp, self.piece, self.plan, fetcher)

    def check_unchanged(self) -> None:
        if _stamp(self.file) != self.stamp:
            raise _changed(self.file)

    def _chunks(self, plan: _Plan, max_rows: int) -> Iterator[Batch]:
        if (order := self.order()) is None:
            yield from self._decoded(self.file, plan, max_rows)
            self.check_unchanged()
            return
        with (self.fetcher or Fetcher()).opened(order) as contents:
            yield from self._decoded(dataclasses.replace(self.file, contents=contents), plan, max_rows)
            if contents.has_changed():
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
                        for part in cut_by_text(chunk):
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


def _survey(
    columns: list[str], options: ReadOptions, is_first: bool, file: File
) -> tuple[Stamp, str, list[Piece]]:
    """The identity of a file, its fingerprint if this is the first pass, and its pieces."""
    stamp = file.contents.stamp if file.contents else _stamp(file)
    size, is_remote = stamp[0], bool(file.store.scheme)
    is_slow = (is_remote or size > TINY_FILE) and file.store.is_slow(file.path, size)
    found = _fingerprint(file, stamp) if is_first else ""
    # Of a remote file above a megabyte, only the columns that are read are fetched.
    if size <= (2 * TINY_FILE if is_remote and is_slow else _SMALL_FILE):
        return stamp, found, [Piece(size, requests=kept([(0, size)]) if is_slow else ())]
    if is_slow and not file.contents:
        file = _by_ranges(file, stamp)
    if file.contents:
        file.contents.trail.clear()
    with open_reader(file, options) as reader:
        opening = list(file.contents.trail) if file.contents else []
        if not reader.is_empty():
            check_names(columns, reader.names, file.path)
        pieces = (reader.pieces(columns) if size > _SMALL_FILE else []) or [Piece(size)]
        if file.contents and not reader.is_empty():
            pieces = _with_requests(pieces, reader, columns, opening)
    return stamp, found, pieces


def _by_ranges(file: File, stamp: Stamp) -> File:
    if file.store.scheme and not file.store.is_slow(file.path, stamp[0]):
        return file
    contents, size = Contents(file.path, file.store, stamp), stamp[0]
    if file.store.scheme and size > TINY_FILE and named_format(file.path) != "csv":
        contents.preload([(0, LEAST_REQUEST), (size - LEAST_REQUEST, size)])  # The signature and the footer.
    return dataclasses.replace(file, contents=contents)


def _with_requests(
    pieces: list[Piece], reader: Reader, columns: list[str], opening: list[Range]
) -> list[Piece]:
    """The pieces with the requests for their rows, after those for what opening the file reads."""
    first = kept(opening)
    later = first if sum(each.stop - each.start for each in first) <= _SHORT_FOOTER else first[:1]
    planned: list[Piece] = []
    for piece in pieces:
        ranges = reader.ranges(piece, columns)
        is_small = piece.stop is None and piece.size <= _SMALL_FILE
        rows = kept(each for group in ranges for each in group) if is_small else requests_for(ranges)
        planned.append(dataclasses.replace(piece, requests=(later if planned else first) + rows))
    return planned


def _fingerprint(file: File, stamp: Stamp) -> str:
    if file.delta:  # A table moves rows between the files of a partition.
        return storage.digest([file.delta.table.id, file.delta.partition])[:24]
    return fingerprint(file.path, file.store, stamp)


def _stamp(file: File) -> Stamp:
    with file.store.reading(file.path):
        return file.store.stamp(file.path)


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
