"""Frames that arrive one after another: iterables, Arrow streams and polars queries."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from bigreg.errors import DataError
from bigreg.lazy import cached_property
from bigreg.sources.base import ParallelMap, Source
from bigreg.sources.batching import long_text_bytes
from bigreg.sources.columns import check_names, kind
from bigreg.sources.frames import (
    TablePartition,
    frame_index,
    frame_names,
    frame_table,
    is_frame,
    is_instance,
    table_partitions,
    table_schema,
)
from bigreg.sources.ordering import OrderChecked

_GATHERED_CELLS = 1 << 21  # Small frames are joined up to this size, since each partition costs a task.
_PEEKED_CELLS = 1 << 24  # How far to look for the type of a column that starts without values.


class Frames:
    """Frames in order, of which the first few can be looked at before any pass."""

    files: tuple[str, ...] = ()  # Those that the frames come from, as far as is known.

    def __init__(
        self,
        start: Callable[[], Iterator[Any]],
        name: str,
        one_shot: bool,
        has_schema: bool = True,
        stored: bool = False,
    ) -> None:
        self.name, self.one_shot, self.has_schema = name, one_shot, has_schema
        self.stored = stored  # They are held in a list, not computed for each pass.
        self._start = start
        self._peeked: list[Any] = []
        self._rest: Iterator[Any] | None = None
        self._spent = False

    def begun(self, taken: list[Any], rest: Iterator[Any]) -> "Frames":
        """These frames, when the first pass has already `taken` some."""
        self._rest = self._checked(itertools.chain(taken, rest))
        return self

    def peek(self) -> Iterator[Any]:
        yield from self._peeked
        if self._spent:
            return
        self._rest = self._rest or self._checked(self._start())
        for frame in self._rest:
            self._peeked.append(frame)
            yield frame

    def read(self, columns: Sequence[str]) -> Iterator[Any]:
        if not self._spent:
            self._spent = True
            return itertools.chain(self._peeked, self._rest or self._checked(self._start()))
        if self.one_shot:
            raise DataError(
                f"The rows of {self.name} can be read only once, and have been; save them to Parquet files, "
                "or pass a list of frames."
            )
        return self._checked(self._start())

    def _checked(self, frames: Iterator[Any]) -> Iterator[Any]:
        for frame in frames:
            if not is_frame(frame):
                raise DataError(
                    f"An item of {self.name} is of type {type(frame).__name__}; each must be a polars, "
                    "pandas or Arrow frame."
                )
            yield frame


def arrow_frames(stream: Any) -> Frames:
    """Anything that exports an Arrow stream. Only a query that can be run again is read twice."""
    name = "the Arrow stream"

    def start() -> Iterator[pa.RecordBatch]:
        with _blaming(name, (pa.ArrowException, OSError)):
            reader = pa.RecordBatchReader.from_stream(stream)
            yield pa.RecordBatch.from_arrays(
                [pa.nulls(0, f.type) for f in reader.schema], schema=reader.schema
            )
            yield from reader

    return Frames(start, name, one_shot=type(stream).__name__ != "DuckDBPyRelation")


def called_frames(function: Callable[..., Any]) -> Frames:
    """A function that returns the chunks anew for each pass or, as for biglm, one at a time after `reset`."""
    name = "the function's chunks"

    def start() -> Iterator[Any]:
        if "reset" in inspect.signature(function).parameters:
            function(reset=True)
            chunks = (function(reset=False) for _ in itertools.count())
            return itertools.takewhile(lambda chunk: chunk is not None, chunks)
        if is_frame(found := function()) or not isinstance(found, Iterable):
            raise DataError(
                f"The function returns a {type(found).__name__}; it must return an iterable of frames, or "
                "take reset= and return the next frame, and None at the end."
            )
        return iter(found)

    return Frames(start, name, one_shot=False, has_schema=False)


class DatasetFrames(Frames):
    """A `pyarrow.dataset`, scanned anew for each pass and for the needed columns alone."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(lambda: iter([dataset.schema.empty_table()]), "the dataset", one_shot=False)
        self._dataset = dataset
        self.files = (
            tuple(dataset.files) if is_instance(dataset, "pyarrow.dataset", "FileSystemDataset") else ()
        )

    def read(self, columns: Sequence[str]) -> Iterator[Any]:
        with _blaming(self.name, (pa.ArrowException, OSError)):
            # With threads, the scanner runs ahead of a slow reader without bound.
            yield from self._dataset.to_batches(
                columns=list(columns), batch_readahead=1, fragment_readahead=1, use_threads=False
            )


class QueryFrames(Frames):
    """A polars LazyFrame, run anew for each pass and for the needed columns alone."""

    def __init__(self, query: Any) -> None:
        import polars as pl

        super().__init__(lambda: iter(()), "the LazyFrame", one_shot=False)
        self._query, self._errors = query, (pl.exceptions.PolarsError, OSError)

    def peek(self) -> Iterator[Any]:
        import polars as pl

        with _blaming(self.name, self._errors):
            yield pl.DataFrame(schema=self._query.collect_schema())

    def read(self, columns: Sequence[str]) -> Iterator[Any]:
        import polars as pl

        with _blaming(self.name, self._errors):
            names = self._query.collect_schema().names()
            needed = self._query.select(pl.nth([names.index(column) for column in columns] or [0]))
            yield from needed.collect_batches(chunk_size=_GATHERED_CELLS // max(len(columns), 1) + 1)


@contextmanager
def _blaming(name: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot read {name} ({reason}); check that it runs on its own.") from error


class StreamSource(Source):
    def __init__(self, frames: Frames, verbatim: frozenset[str] | None = None) -> None:
        self.name, self.one_shot = frames.name, frames.one_shot
        self._frames, self._verbatim = frames, verbatim or frozenset()
        # A column of the model may be passed through too, and a later frame may hold fractions in it.
        self._widens = verbatim is not None and not frames.has_schema

    @property
    def costly(self) -> bool:
        return not self._frames.stored

    @cached_property
    def _first(self) -> Any:
        for frame in self._frames.peek():
            return frame
        raise DataError(f"There are no rows in {self.name}; if it is a generator, it may have been used up.")

    def column_names(self) -> list[str]:
        return frame_names(self._first)

    def index_columns(self) -> list[str]:
        return frame_index(self._first)

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        """Each column's type in the first frame where it has a value."""
        check_names(columns, self.column_names(), self.name)
        fields = {
            f.name: f for f in table_schema(frame_table(self._first, columns, self.name), self._verbatim)
        }
        undecided, cells = list(fields), 0
        for frame in self._frames.peek():
            table = frame_table(frame, undecided, self.name)
            for field, column in zip(table_schema(table, self._verbatim), table.columns, strict=True):
                if column.null_count < len(column):
                    fields[field.name] = field
                    undecided.remove(field.name)
            cells += len(frame) * len(frame_names(frame))
            if not undecided or cells > _PEEKED_CELLS:
                break
        for name, field in fields.items() if self._widens else ():
            if kind(field.type) == "number" and not field.metadata:
                fields[name] = field.with_type(pa.float64())
        return pa.schema([fields[column] for column in columns])

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Iterator[TablePartition]:
        schema = self.schema(list(dict.fromkeys(columns)))
        return self._partitions(self._frames.read(schema.names), schema)

    def _partitions(self, frames: Iterator[Any], schema: pa.Schema) -> Iterator[TablePartition]:
        tables = (
            frame_table(frame, schema.names, f"frame {number:,} of {self.name}")
            for number, frame in enumerate(frames, 1)
            if len(frame)
        )
        for _, alike in itertools.groupby(tables, lambda table: table.schema):
            for table in _gathered(alike):
                yield from table_partitions(table, schema, self.name)

    def files(self) -> tuple[str, ...]:
        return self._frames.files

    def in_fixed_order(self) -> Source:
        return self if self.one_shot or self._frames.stored else OrderChecked(self)

    def verbatim(self, columns: Sequence[str]) -> "StreamSource":
        return StreamSource(self._frames, self._verbatim | frozenset(columns))


def _gathered(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    cells = 0
    for table in tables:
        held += table.to_batches()
        cells += len(table) * max(table.num_columns, 1) + long_text_bytes(table) // 8
        if cells >= _GATHERED_CELLS:
            yield pa.Table.from_batches(held)
            held, cells = [], 0
    if held:
        yield pa.Table.from_batches(held)
