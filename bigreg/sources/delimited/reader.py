"""Plain CSV files."""

from collections.abc import Iterator, Sequence
from typing import Self

import pyarrow as pa
from pyarrow import csv

from bigreg.sources.columns import model_field
from bigreg.sources.formats import Piece, Reader
from bigreg.sources.listing import File
from bigreg.sources.options import ReadOptions


class CsvReader(Reader):
    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        super().__init__(file, stream, options)
        stream.seek(0)
        self._table = csv.read_csv(stream, convert_options=csv.ConvertOptions(strings_can_be_null=True))
        self.names, self.index = self._table.column_names, [""]

    @classmethod
    def fields(cls, readers: Sequence[Self], columns: Sequence[str]) -> list[pa.Field]:
        return [model_field(column, readers[0]._table[column].type) for column in columns]

    def exact_types(self, fields: Sequence[pa.Field]) -> list[pa.DataType]:
        return [self._table[field.name].type for field in fields]

    def pieces(self, columns: Sequence[str]) -> list[Piece]:
        return [Piece(self.stream.size())]

    def read(self, piece: Piece, schema: pa.Schema, max_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        return ((batch, len(batch) / len(self._table)) for batch in self._table.to_batches())
