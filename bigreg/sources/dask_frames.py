"""Dask frames, whose partitions are computed where they live."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bigreg.sources.base import Batch, ParallelMap, Partition
from bigreg.sources.columns import check_names
from bigreg.sources.frames import FrameSource, TablePartition, frame_table, table_schema

_NAME = "the dask frame"


@dataclass(frozen=True, eq=False)
class DaskPartition:
    dependency: Any
    schema: pa.Schema
    origin = _NAME
    size = 64 << 20  # Unknown until it is computed; dask aims at about this.
    rows = None
    key = None

    def bind(self, frame: Any) -> TablePartition:
        return TablePartition(frame_table(frame, self.schema.names, _NAME), self.schema, _NAME)

    def batches(self, max_rows: int) -> Iterator[Batch]:
        return self.bind(self.dependency.compute()).batches(max_rows)


class DaskSource(FrameSource):
    name = _NAME

    def _select(self, columns: Sequence[str]) -> Any:
        names = self.column_names()
        check_names(columns, names, _NAME)
        return self._frame[
            [self._frame.columns[names.index(column)] for column in dict.fromkeys(columns) or names[:1]]
        ]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        frame = self._select(columns)
        sample = frame._meta.copy()
        for label, dtype in frame.dtypes.items():
            if dtype == "category" and not frame[label].cat.known:
                sample[label] = sample[label].astype(dtype.categories.dtype)
        table = frame_table(sample, columns, _NAME)
        if any(pa.types.is_null(dtype) for dtype in table.schema.types):  # Python objects show no type.
            first = frame_table(frame.partitions[0].compute(), columns, _NAME)
            kept = [first if pa.types.is_null(field.type) else table for field in table.schema]
            return pa.schema([table_schema(t.select([i]), self._verbatim)[0] for i, t in enumerate(kept)])
        return table_schema(table, self._verbatim)

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> list[Partition]:
        schema = self.schema(list(dict.fromkeys(columns)))
        return [DaskPartition(part, schema) for part in self._select(schema.names).to_delayed()]
