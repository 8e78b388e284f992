"""Running a program for each of many keys whose rows are scattered, after sorting those on scratch disk.

Each key has a fixed cost in each batch that holds any of its rows. So one pass deals the rows into
buckets of keys, and the programs of each bucket then take their passes over it alone, in this process.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from bigreg.arrays import take_rows
from bigreg.engine.budget import allowance, batch_rows
from bigreg.engine.keyed import Encoder, batches_by_key, by_key
from bigreg.engine.lanes import map_apart
from bigreg.engine.options import Execution
from bigreg.engine.planning import SMALL_JOB
from bigreg.engine.programs import K, Program, T, through
from bigreg.engine.progress import Progress
from bigreg.engine.protocols import Reduction
from bigreg.engine.retention import Recording
from bigreg.engine.scratch import ScratchFile
from bigreg.errors import DataError
from bigreg.kernels.route import route
from bigreg.sources.base import SEVERAL_FILES, Batch
from bigreg.sources.batching import joined

Dealt: TypeAlias = tuple[Recording, list[np.ndarray]]  # Batches, and where each bucket starts in each.

_BUCKETS = 64
_THREADS = 4  # The passes hold the GIL too much for more.


def by_key_in_buckets(
    programs: Mapping[K, Program[T]], encode: Encoder, columns: Sequence[str], rows: int, execution: Execution
) -> Program[dict[K, T]]:
    """What `by_key` gives, for programs that read `columns` in about so many `rows`."""
    max_rows, compiled = batch_rows(len(columns)), rows * len(columns) > SMALL_JOB
    count = min(-(-2 * rows // max_rows), _BUCKETS, len(programs))
    places = {key: place * count // len(programs) for place, key in enumerate(programs)}
    dealt = yield _Dealing(tuple(columns), encode, places, count, execution.scratch)
    answers: dict[K, T] = {}
    with closing(dealt[0].file), closing(Progress("Fitting", count, execution.progress)) as progress:
        for bucket in range(count):
            own = {key: program for key, program in programs.items() if places[key] == bucket}
            with closing(ScratchFile(execution.scratch)) as file:
                batches = Recording(file)
                for batch in joined(_rows_of(dealt, bucket), max_rows, math.inf):
                    batches.append(batch)
                shared = by_key(own, partial(batches_by_key, encode), columns)
                answers |= yield from through(shared, partial(_pass_over, batches, compiled, execution))
            progress.advance(0, 1)
    return answers


@dataclass(frozen=True, eq=False)
class _Dealing(Reduction[Any]):
    """Records each batch, sorted by bucket. A batch's state is its rows and bounds; the total is `Dealt`."""

    columns: tuple[str, ...]
    encode: Encoder
    places: Mapping[Any, int]  # The bucket of each key.
    count: int
    scratch: str | None

    label, in_order = "Sorting the rows", True

    def start(self) -> None:
        return None

    def absorb(self, state: None, batch: Batch) -> tuple[Batch, np.ndarray]:
        codes, keys = self.encode(batch.table)
        # Rows of other keys, or of none, come last and are left out.
        buckets = np.array([*(self.places.get(key, self.count) for key in keys), self.count], np.uint8)[codes]
        bounds = np.append(0, np.cumsum(np.bincount(buckets, minlength=self.count)[: self.count]))
        table = take_rows(batch.table.select(self.columns), np.argsort(buckets, kind="stable")[: bounds[-1]])
        for place, field in enumerate(table.schema):
            if pa.types.is_dictionary(field.type):  # Every key's few rows would carry the whole dictionary.
                plain = table.column(place).dictionary_decode()
                table = table.set_column(place, field.with_type(plain.type), plain)
        return Batch(table, batch.origin, 0.0), bounds

    def merge(self, left: Dealt | None, right: tuple[Batch, np.ndarray]) -> Dealt:
        batches, bounds = left or (Recording(ScratchFile(self.scratch)), [])
        batches.append(right[0])
        bounds.append(right[1])
        return batches, bounds


def _rows_of(dealt: Dealt, bucket: int) -> Iterator[Batch]:
    for batch, bounds in zip(*dealt, strict=True):
        if len(table := batch.table[bounds[bucket] : bounds[bucket + 1]]):
            yield replace(batch, table=pa.concat_batches([table]))  # A copy, which frees the mapping.


def _pass_over(
    batches: Iterable[Batch], compiled: bool, execution: Execution, reduction: Reduction[T]
) -> Program[T]:
    """Unlike `reduce_apart`, it merges each batch into the total, as absorbed effects need."""
    threads = min(execution.threads, _THREADS)
    try:
        with (
            route(compiled),
            allowance(execution.memory),
            map_apart(lambda batch: reduction.absorb(reduction.start(), batch), batches, threads) as states,
        ):
            return reduce(reduction.merge, states, reduction.start())
    except DataError as error:
        if SEVERAL_FILES not in str(error):
            raise
    return (yield reduction)  # On the source, which names the file.
