"""Dask frames, whose partitions are computed where they live."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bigreg.errors import OptionError
from bigreg.lazy import cached_property
from bigreg.sources.base import Batch, ParallelMap, Partition
from bigreg.sources.columns import check_names, kind, model_field
from bigreg.sources.frames import (
    FrameSource,
    TablePartition,
    frame_index,
    frame_names,
    frame_table,
    table_schema,
)
from bigreg.sources.ordering import OrderChecked

_NAME = "the dask frame"


@dataclass(frozen=True, eq=False)
class DaskPartition(Partition):
    delayed: Any
    schema: pa.Schema
    origin = _NAME
    size = 64 << 20  # Unknown until it is computed; dask aims at about this.

    @property
    def dependency(self) -> Any:
        return self.delayed

    def bind(self, frame: Any) -> TablePartition:
        return TablePartition(frame_table(frame, self.schema.names, _NAME), self.schema, _NAME)

    def batches(self, max_rows: int) -> Iterator[Batch]:
        return self.bind(self.dependency.compute()).batches(max_rows)


class DaskSource(FrameSource):
    name = _NAME

    def column_names(self) -> list[str]:
        return frame_names(self._frame._meta)

    def index_columns(self) -> list[str]:
        return frame_index(self._frame._meta)

    def _select(self, columns: Sequence[str]) -> Any:
        """The frame with few other columns than these, which may name its index."""
        check_names(columns, self.column_names(), _NAME)
        labels = list(self._frame.columns)
        return self._frame[[label for label in labels if str(label) in columns] or labels[:1]]

    @cached_property
    def _sampled(self) -> dict[str, pa.Field]:
        """The fields for which the first partition had to be computed."""
        return {}

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        declared = frame_table(self._frame._meta, columns, _NAME)
        unknown = [
            name for name, column in zip(columns, declared.columns, strict=True) if _is_unknown(column)
        ]
        if new := [name for name in dict.fromkeys(unknown) if name not in self._sampled]:
            first = frame_table(self._select(new).partitions[0].compute(), new, _NAME)
            for name, field in zip(new, table_schema(first, self._verbatim), strict=True):
                if name not in self._verbatim and pa.types.is_dictionary(
                    declared.schema[columns.index(name)].type
                ):
                    # One partition's categories are not all, so they declare no order.
                    field = model_field(name, field.type, [] if kind(field.type) == "number" else None)
                self._sampled[name] = field
        return pa.schema([self._sampled.get(f.name, f) for f in table_schema(declared, self._verbatim)])

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> list[Partition]:
        schema = self.schema(list(dict.fromkeys(columns)))
        return [DaskPartition(part, schema) for part in _delayed(self._select(schema.names))]

    def in_fixed_order(self) -> OrderChecked:
        return OrderChecked(self)


def _is_unknown(column: pa.ChunkedArray) -> bool:
    """Whether only values can tell a column's type, as of Python objects or of unknown categories."""
    if pa.types.is_dictionary(column.type):
        return any("__UNKNOWN_CATEGORIES__" in chunk.dictionary.to_pylist() for chunk in column.chunks)
    return pa.types.is_null(column.type)


def _delayed(frame: Any) -> list[Any]:
    """The partitions of a frame. Under a Client, dask plans for its cluster whoever will do the work."""
    import dask

    if (distributed := sys.modules.get("distributed")) is None or dask.config.get(
        "scheduler", 0
    ) != "threads":
        return frame.to_delayed()
    method = dask.config.get("dataframe.shuffle.method", None)
    with dask.config.set({"dataframe.shuffle.method": method if method == "tasks" else "disk"}):
        parts = frame.to_delayed()
    if distributed.futures_of(frame) or any("shuffle-barrier" in str(key) for key in parts[0].dask):
        raise OptionError(
            "The dask frame is persisted on a cluster, or asks for its p2p shuffle; leave out scheduler=, "
            "so that the cluster does the work."
        )
    return parts
