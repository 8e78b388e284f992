"""Several sources, one after another."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bigreg.errors import DataError
from bigreg.sources.base import Batch, ParallelMap, Partition, Source, WrappedPartition
from bigreg.sources.columns import check_zone, conform, is_verbatim, kind, merged_levels, widest_field


@dataclass(frozen=True)
class Chain:
    """The descriptions of the parts."""

    parts: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class _Widened(WrappedPartition):
    """A partition whose pass-through columns take the types that hold every part."""

    schema: pa.Schema

    def batches(self, max_rows: int) -> Iterator[Batch]:
        for batch in self.inner.batches(max_rows):
            yield dataclasses.replace(batch, table=conform(batch.table, self.schema, batch.origin))


class ChainSource(Source):
    """The rows of several sources in turn, in the columns that all of them have."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts: list[Source] = [
            one for part in parts for one in (part.parts if isinstance(part, ChainSource) else [part])
        ]
        names = list(dict.fromkeys(part.name for part in self.parts))
        self.name = " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more"
        self.one_shot = any(part.one_shot for part in self.parts)

    @property
    def costly(self) -> bool:
        return any(part.costly for part in self.parts)

    def column_names(self) -> list[str]:
        shared = set.intersection(*(set(part.column_names()) for part in self.parts))
        return [name for name in self.parts[0].column_names() if name in shared]

    def index_columns(self) -> list[str]:
        index = {name for part in self.parts for name in part.index_columns()}
        return [name for name in self.column_names() if name in index]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        schemas = [part.schema(columns) for part in self.parts]
        return pa.schema([self._field(fields) for fields in zip(*schemas, strict=True)])

    def _field(self, fields: Sequence[pa.Field]) -> pa.Field:
        typed = [field for field in fields if not pa.types.is_null(field.type)] or fields
        first = typed[0]
        if is_verbatim(first):
            return widest_field(first.name, {field.type for field in typed}, self.name)
        if len(kinds := {kind(field.type) for field in typed}) > 1:
            raise DataError(
                f"Column {first.name!r} is of type {' and '.join(sorted(kinds))} in {self.name}; "
                "give it one type throughout."
            )
        for field in typed:
            check_zone(first.name, field.type, first.type, f"a part of {self.name}")
        if kinds == {"number"}:
            first = first.with_type(widest_field(first.name, {field.type for field in typed}, self.name).type)
        orders = [
            json.loads(field.metadata[b"levels"]) for field in typed if b"levels" in (field.metadata or ())
        ]
        return first.with_metadata({"levels": json.dumps(merged_levels(orders))}) if orders else first

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Iterable[Partition]:
        schema = self.schema(list(dict.fromkeys(columns)))
        parts = [part.partitions(columns, parallel_map) for part in self.parts]
        chained: Iterator[Any] = itertools.chain.from_iterable(parts)
        if any(map(is_verbatim, schema)):
            chained = (_Widened(partition, schema) for partition in chained)
        return list(chained) if all(isinstance(part, list) for part in parts) else chained

    def describe(self) -> Chain | None:
        parts = tuple(part.describe() for part in self.parts)
        return None if None in parts else Chain(parts)

    def files(self) -> tuple[str, ...]:
        return tuple(path for part in self.parts for path in part.files())

    def expect_codes(self, columns: Sequence[str]) -> None:
        for part in self.parts:
            part.expect_codes(columns)

    def verbatim(self, columns: Sequence[str]) -> "ChainSource":
        return ChainSource([part.verbatim(columns) for part in self.parts])

    def in_fixed_order(self) -> "ChainSource":
        return ChainSource([part.in_fixed_order() for part in self.parts])

    def reopened(self) -> "ChainSource":
        return ChainSource([part.reopened() for part in self.parts])


def concat(sources: Sequence[Source]) -> Source:
    """The rows of all the sources, in order."""
    if not sources:
        raise DataError("There is no data: the list is empty.")
    return sources[0] if len(sources) == 1 else ChainSource(sources)
