"""The meat of the sandwich for clusters: the cross-product of the sums of their scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pyarrow as pa
from scipy import sparse

from bigreg.arrays import take_rows
from bigreg.covariance.cluster_sums import ClusterSums, ScoreSums
from bigreg.design.identifiers import combined_keys, keys_of
from bigreg.design.key_columns import columns_read, compile_key, key_column, key_name, key_parts
from bigreg.design.matrix import Multiplier
from bigreg.engine import Execution
from bigreg.engine.budget import total_bytes
from bigreg.errors import DataError, ModelError
from bigreg.expressions.canonical import is_long
from bigreg.scoring.measures import Measure, Question
from bigreg.scoring.scorer import Scored, Scorer

_CHUNK = 1 << 20  # Numbers that are multiplied at once.


@dataclass(frozen=True, eq=False)
class _Summing(Measure):
    """The sums of scores for each way of clustering. A batch's state is its `ScoreSums` for each way."""

    by: tuple[str, ...]
    n_numbers: int
    n_cells: int
    n_one_hots: int
    room: int
    scratch: str | None

    in_order = True

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_read(self.by)

    @property
    def width(self) -> int:
        return len(ways_of(self.by)) * (self.n_numbers + 3 * self.n_one_hots)

    def of(self, scored: Scored) -> list[ScoreSums] | None:
        if not len(scored.rows):
            return None
        keys, whitener = {text: cluster_keys(scored, text) for text in self.by}, scored.scorer.whitener
        numbers, one_hots = whitener.numbers(scored.matrix), whitener.one_hots(scored.matrix)
        crossed = (combined_keys([keys[text] for text in way]) for way in ways_of(self.by))
        return [ScoreSums.of(own, scored.scores, numbers, one_hots) for own in crossed]

    def merge(self, left: list[ClusterSums] | None, right: list[ScoreSums] | None) -> list[ClusterSums]:
        total = left or [
            ClusterSums(self.n_numbers, self.n_cells, self.room, self.scratch) for _ in ways_of(self.by)
        ]
        for sums, scores in zip(total, right or (), strict=False):
            sums.add(scores)
            if sum(each.nbytes for each in total) > self.room:
                max(total, key=lambda each: each.nbytes).spill()
        return total


def ways_of(by: Sequence[str]) -> list[tuple[str, ...]]:
    """Each way of clustering, then each crossing of two, and so on."""
    return [way for size in range(1, len(by) + 1) for way in combinations(by, size)]


def cluster_meats(
    scorer: Scorer, by: Sequence[str], execution: Execution
) -> Question[tuple[list[np.ndarray], list[int]]]:
    """For each of `ways_of(by)`: its meat, signed by inclusion and exclusion, and its number of clusters."""
    whitener, room, ways = scorer.whitener, total_bytes(execution.memory), ways_of(by)
    sizes = len(whitener.number_rows), len(whitener.cell_rows), len(whitener.tables)
    total = yield _Summing(tuple(by), *sizes, room, execution.scratch)
    # Those in memory come first, and make room for the others.
    order = sorted(range(len(ways)), key=lambda way: -total[way].nbytes)
    found = {way: _meat(whitener, total[way].parts()) for way in order}
    meats, counts = zip(*(found[way] for way in range(len(ways))), strict=True)
    for text, count in zip(by, counts, strict=False):
        if count < 2:
            raise ModelError(
                f"Column {key_name(text)!r} has one value in the rows of the fit; clusters need two or more."
            )
    return [meat if len(way) % 2 else -meat for way, meat in zip(ways, meats, strict=True)], list(counts)


def _meat(
    whitener: Multiplier, parts: Iterable[tuple[np.ndarray, tuple[np.ndarray, ...]]]
) -> tuple[np.ndarray, int]:
    narrow, count = whitener.narrowed, 0
    size, number_rows, cell_rows = narrow.near.width, narrow.near.number_rows, narrow.near.cell_rows
    cross, step = np.zeros((size + len(narrow.far),) * 2), max(_CHUNK // max(size, 1), 1024)
    for numbers, (rows, columns, values) in parts:
        count += len(numbers)
        all_cells = sparse.csr_array((values, (rows, columns)), (len(numbers), len(cell_rows)))
        for first in range(0, len(numbers), step):
            near, cells = np.dot(numbers[first : first + step], number_rows), all_cells[first : first + step]
            if cells.nnz:
                near += cells @ cell_rows
            cross[:size, :size] += np.dot(near.T, near)
            if len(narrow.far):
                cross[size:, :size] += 2 * (cells.T @ near)
                cross[size:, size:] += _gram(cells)
    return narrow.widened(cross), count


def _gram(cells: sparse.csr_array) -> np.ndarray:
    if 10 * cells.nnz < np.prod(cells.shape):
        return (cells.T @ cells).toarray()
    dense = cells.toarray()
    return np.dot(dense.T, dense)


def cluster_keys(scored: Scored, text: str) -> np.ndarray:
    """A number for each row, which is the same in every batch for one value, whatever type it has there."""
    parts, known = key_parts(text), scored.keys
    if (name := frozenset(parts)) not in known:
        known[name] = keys_of([cluster_column(scored, part) for part in parts])
    return known[name]


def cluster_column(scored: Scored, text: str) -> pa.Array:
    """The values of a key in the usable rows, which must all have one."""
    rows, name = scored.rows, key_name(text)
    table = take_rows(scored.batch.table.select(columns_read([text])), rows.index)
    variable = compile_key(text, table.schema)
    # Labels, as of paste(), must not depend on whether this file holds a number as an integer.
    variable = replace(variable, inputs=tuple(replace(c, whole=c.kind == "number") for c in variable.inputs))
    column, gaps = key_column(variable, {}, table)
    if gaps is not None:
        raise DataError(
            f"The cluster column {name!r} is missing in rows of {rows.origin} that the fit used; mend it, "
            f"or fit without them, with a subset such as !is.na({text})."
        )
    if variable.stored and pa.types.is_floating(column.type) and is_long(np.from_dlpack(column)):
        raise DataError(
            f"The cluster column {name!r} has numbers too long to tell apart in {rows.origin}; "
            f'make it text, as with scan(types={{"{name}": "text"}}).'
        )
    return column
