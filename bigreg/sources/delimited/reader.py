"""CSV files: sampled for their types, cut by bytes, and read in blocks."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, pairwise
from typing import Self, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from bigreg.errors import DataError
from bigreg.lazy import cached_property
from bigreg.sources.columns import kind, verbatim_field
from bigreg.sources.delimited import guess
from bigreg.sources.delimited.cells import Spelling, cell_texts
from bigreg.sources.delimited.dialect import find_dialect
from bigreg.sources.delimited.footer import Footer
from bigreg.sources.delimited.layout import Layout
from bigreg.sources.delimited.parsing import Parser
from bigreg.sources.delimited.text import Block, Text
from bigreg.sources.files.formats import Piece, Reader, piece_size
from bigreg.sources.files.listing import File
from bigreg.sources.files.options import ReadOptions
from bigreg.storage.ranges import Range
from bigreg.storage.retries import concurrently

T = TypeVar("T")

_BLOCK = 8 << 20
_SAMPLE = 1 << 18
_WINDOWS = 16
_EVIDENCE = 20_000  # Cells from which the marks in numbers are judged.


class CsvReader(Reader):
    format = "csv"

    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        super().__init__(file, stream, options)
        self._text = Text(file, stream, options)
        self._dialect = find_dialect(self._text, options)
        self._footer = Footer(self._text, self._dialect, options)
        self.names, self.index = self._dialect.names, self._dialect.index
        # Each column of a block has a fixed cost, so wide files get longer blocks.
        self._block = min(max(_BLOCK, len(self.names) << 16), 2 * _BLOCK)

    def dialect(self) -> dict[str, object]:
        numbers = self._own_numbers
        return {
            "sep": self._dialect.sep,
            "decimal": numbers.decimal,
            "thousands": numbers.thousands,
            "quote": self.options.quote,
            "encoding": self.options.encoding,
            "skip": self._dialect.skip,
            "header": self.options.header is not False,
            "compression": self._text.compression,
        }

    def _blocks(self, start: int, stop: int | None, size: int) -> Iterator[Block]:
        return self._text.blocks(start, stop, size, self._dialect.sep, self.options.quote)

    def _blocks_of(self, piece: Piece) -> Iterator[Block]:
        stop = None if piece.stop is None else self._cut(piece.stop)
        blocks = self._blocks(self._cut(piece.start), stop, self._block)
        if stop is None or stop >= self._text.size:
            blocks = self._footer.removed(blocks, self._block // 128)
        overlaps = self.threads > 1 and not self._text.seekable and piece.size > _SAMPLE
        return _read_ahead(blocks) if overlaps else blocks

    def _cut(self, place: int) -> int:
        return self._text.cut(place, self._dialect.first, self._dialect.sep, self.options.quote)

    @cached_property
    def _sample(self) -> Layout:
        """Lines from all over the file, or from its start if it can only be read in order."""
        with self.file.store.reading(self.file.path):  # Several files are open while types are judged.
            return Layout(b"".join(self._windows()), self._dialect.sep, self.options.quote)

    def _windows(self) -> Iterator[bytes]:
        first, size = self._dialect.first, self._text.size
        budget = max(_SAMPLE, len(self.names) << 10)
        starts = [first]
        if self._text.seekable and size > budget:
            windows = _WINDOWS // 4 if self.file.store.scheme else _WINDOWS
            budget //= windows
            places = [first + (size - first - budget) * n // (windows - 1) for n in range(windows)]
            if self.file.contents:
                self.file.contents.preload([self._text.around(place, place + 3 * budget) for place in places])
            starts += map(self._cut, places[1:])
        for start in dict.fromkeys(starts):
            with suppress(DataError, StopIteration):  # Reading reports a fault, and the first one first.
                blocks = self._blocks(start, None, budget)
                block = next(blocks)
                with suppress(DataError):
                    if size - start < 2 * budget:
                        block = next(self._footer.removed(chain([block], blocks), budget // 4))
                yield block.layout.data

    def _cells(self, layout: Layout, *columns: int, most: int | None = None) -> pl.Series:
        """The cells of some columns, or about `most` of them, on the lines that have the right number."""
        lines = np.flatnonzero(layout.widths == len(self.names))
        lines = lines[:: len(lines) * len(columns) // most + 1] if most else lines
        raw = pa.concat_arrays([layout.cells(lines, column, len(self.names)) for column in columns])
        return cell_texts(raw, layout.quote)

    @staticmethod
    def _number_spelling(readers: Sequence["CsvReader"]) -> Spelling:
        readers = [reader for reader in readers if reader._dialect.sep == readers[0]._dialect.sep]
        most = _EVIDENCE // len(readers)
        found = pl.concat([r._cells(r._sample, *r._telling_columns(), most=most) for r in readers])
        return guess.number_spelling(found.str.strip_chars(), readers[0]._dialect.sep, readers[0].options)

    def _telling_columns(self) -> Sequence[int]:
        """The columns that show the marks in numbers. In a file like the fit's, only the model's do."""
        fitted = guess.fitted_numbers(self.options)
        alike = [
            n for n, name in enumerate(self.names) if name in fitted and fitted[name].sep == self._dialect.sep
        ]
        return alike or range(len(self.names))

    def _respelt(self, field: pa.Field) -> pa.Field:
        """A field with this file's own marks in numbers, if they were judged from files of another kind."""
        spelling = Spelling.of(field)
        if kind(field.type) != "number" or spelling.sep == self._dialect.sep:
            return field
        return dataclasses.replace(self._own_numbers, told=spelling.told).applied(field)

    @cached_property
    def _own_numbers(self) -> Spelling:
        return self._number_spelling([self])

    @classmethod
    def fields(cls, readers: Sequence[Self], columns: Sequence[str]) -> list[pa.Field]:
        concurrently(lambda reader: reader._sample, [reader for reader in readers if reader.file.contents])
        options, numbers = readers[0].options, cls._number_spelling(readers)
        values, fields, unsure = {}, {}, []
        for name in columns:
            found = pl.concat([reader._cells(reader._sample, reader.names.index(name)) for reader in readers])
            values[name] = guess.present(found, options)
            fields[name], sure = guess.guess_field(name, values[name], numbers, options)
            unsure += [] if sure else [name]
        # Read on for the columns that the sample leaves open, such as those in which it met no value.
        for reader in readers:
            with reader.file.store.reading(reader.file.path):
                for layout, _, _ in reader._blocks_of(Piece(0)) if unsure else ():
                    for name in list(unsure):
                        found = guess.present(reader._cells(layout, reader.names.index(name)), options)
                        values[name] = pl.concat([values[name].unique(), found])
                        fields[name], sure = guess.guess_field(name, values[name], numbers, options)
                        if sure:
                            unsure.remove(name)
                    if not unsure:
                        break
        return [field if options.na is None else _with_marks(field, options.na) for field in fields.values()]

    def exact_types(self, fields: Sequence[pa.Field], piece: Piece) -> list[set[pa.DataType]]:
        fields, text = list(map(self._respelt, fields)), pa.large_string()
        found: list[set[pa.DataType]] = [{text} if f.type == pa.string() else set() for f in fields]
        blocks = self._blocks_of(piece)
        # Text holds anything, so it settles a column.
        while any(text not in dtypes for dtypes in found) and (block := next(blocks, None)):
            for field, dtypes in zip(fields, found, strict=True):
                if text not in dtypes:
                    cells = self._cells(block.layout, self.names.index(field.name))
                    dtypes.add(guess.exact_type(cells, field, self.options))
        return found

    @classmethod
    def exact_field(cls, field: pa.Field, dtypes: Collection[pa.DataType], origin: str) -> pa.Field:
        exact = verbatim_field(field.name, guess.common_type(dtypes))
        return exact.with_metadata({**(field.metadata or {}), **exact.metadata})

    def pieces(self, columns: Sequence[str]) -> list[Piece]:
        size = self._text.size
        count = round(size / piece_size(size)) if self._text.seekable else 1
        if count <= 1:
            return [Piece(size)]
        bounds = pairwise(size * part // count for part in range(count + 1))
        return [Piece(stop - start, start, stop, indivisible=False) for start, stop in bounds]

    def ranges(self, piece: Piece, columns: Sequence[str]) -> list[list[Range]]:
        return [[self._text.around(piece.start, piece.stop or self._text.size)]]

    def read(self, piece: Piece, schema: pa.Schema, max_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        parser = Parser(self._text, self._dialect, pa.schema(map(self._respelt, schema)), self.options)
        for layout, start, stored in self._blocks_of(piece):
            yield parser.parse(layout, start), stored / piece.size


def _with_marks(field: pa.Field, na: Sequence[str]) -> pa.Field:
    return dataclasses.replace(Spelling.of(field), na=list(na)).applied(field)


def _read_ahead(items: Iterator[T]) -> Iterator[T]:
    """The items, each made on another thread while the one before is in use."""
    with ThreadPoolExecutor(1, "bigreg-read") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
