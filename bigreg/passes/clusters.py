"""The meat of the sandwich for clusters: the sum of the scores of each, kept sparse in the factors.

A cluster is known by a 64-bit key of `design.identifiers`. When the sums outgrow their memory a pass keeps
those of the lowest keys, and leaves the rest to further passes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from bigreg.design.identifiers import keys_of, sorted_keys
from bigreg.design.key_columns import columns_read, compile_key, key_column, key_name, key_parts
from bigreg.design.matrix import Multiplier
from bigreg.errors import DataError, ModelError
from bigreg.expressions.arrow import from_numpy
from bigreg.expressions.canonical import is_long
from bigreg.linalg.block import Strip
from bigreg.passes.questions import Measure, Question, together
from bigreg.passes.scoring import Scored, Scorer

MAX_BYTES = 400_000_000  # Of the sums that one pass keeps.
_SHARES = 8  # Of a memory budget: several tasks hold sums, and merging copies them.
_LOOSE_BYTES, _LOOSE_RUNS = 48_000_000, 32  # Runs are gathered many at a time, which saves copying.
_CHUNK, _PIECE = 1 << 20, 2048  # Numbers that are multiplied at once, and rows that are moved at once.
_KEYS = 1 << 64


@dataclass(frozen=True, eq=False)
class _Run:
    """Distinct keys in order, each with its scores summed against a one, the numbers and the cells."""

    keys: np.ndarray
    numbers: np.ndarray
    cells: sparse.csr_array

    @property
    def nbytes(self) -> int:
        return 2 * self.keys.nbytes + self.numbers.nbytes + 12 * self.cells.nnz

    @classmethod
    def gathered(cls, runs: Sequence[Self]) -> Self:
        if len(runs) == 1:
            return runs[0]
        keys = np.concatenate([run.keys for run in runs])
        order = np.argsort(keys, kind="stable")  # Merges the sorted runs.
        keys = keys.take(order)
        new = np.ones(len(keys), bool)
        new[1:] = keys[1:] != keys[:-1]
        starts, places = np.flatnonzero(new), np.empty(len(keys), np.intp)
        places[order] = np.cumsum(new) - 1
        numbers = np.zeros((len(starts), runs[0].numbers.shape[1]))
        owns = np.split(places, np.cumsum([len(run.keys) for run in runs[:-1]]))
        numbers[owns[0]] = runs[0].numbers
        for run, own in zip(runs[1:], owns[1:], strict=True):
            for piece in _pieces(len(own)):
                numbers[own[piece]] = numbers.take(own[piece], axis=0) + run.numbers[piece]
        if not runs[0].cells.shape[1]:
            return cls(keys.take(starts), numbers, sparse.csr_array((len(starts), 0)))
        summing = sparse.csr_array(
            (np.ones(len(keys)), order, np.append(starts, len(keys))), (len(starts), len(keys))
        )
        return cls(keys.take(starts), numbers, summing @ sparse.vstack([run.cells for run in runs], "csr"))

    def between(self, first: int, last: int) -> Self:
        kept = slice(
            self.keys.searchsorted(np.uint64(first)), self.keys.searchsorted(np.uint64(last), "right")
        )
        if kept == slice(0, len(self.keys)):
            return self
        return type(self)(self.keys[kept].copy(), self.numbers[kept].copy(), self.cells[kept])

    def meat(self, whitener: Multiplier) -> np.ndarray:
        narrow = whitener.narrowed
        size, number_rows, cell_rows = narrow.near.width, narrow.near.number_rows, narrow.near.cell_rows
        cross = np.zeros((size + len(narrow.far),) * 2)
        step = max(_CHUNK // max(size, 1), 1024)
        for first in range(0, len(self.keys), step):
            cells = self.cells[first : first + step]
            near = np.dot(self.numbers[first : first + step], number_rows)
            if cells.nnz:
                near += cells @ cell_rows
            cross[:size, :size] += np.dot(near.T, near)
            if len(narrow.far):
                cross[size:, :size] += 2 * (cells.T @ near)
                cross[size:, size:] += _gram(cells)
        return narrow.widened(cross)


@dataclass(frozen=True, eq=False)
class _Sums:
    runs: tuple[_Run, ...]
    last: int  # The sums are whole for the keys up to this one.


@dataclass(frozen=True, eq=False)
class _ClusterSums(Measure):
    by: tuple[str, ...]
    first: int
    last: int
    limit: int

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_read(self.by)

    def of(self, scored: Scored) -> _Sums | None:
        if not len(scored.rows):
            return None
        codes, keys = sorted_keys(cluster_keys(scored, *self.by))
        whitener, size = scored.scorer.whitener, len(codes)
        summing = Strip(codes, len(keys), scored.scores).transposed()
        columns = [np.ones(size), *whitener.numbers(scored.matrix)]
        if 16 * len(keys) > size:  # Too many sums to stay in cache, so a row's are better kept together.
            numbers = summing @ _side_by_side(columns)
        else:
            numbers = np.array([summing @ column for column in columns]).T.copy()
        cells = _cell_sums(summing, whitener.strips(scored.matrix))
        return _Sums((_Run(keys, numbers, cells).between(self.first, self.last),), self.last)

    def joined(self, left: _Sums, right: _Sums) -> _Sums:
        last = min(left.last, right.last)
        runs = tuple(run.between(self.first, last) for run in left.runs + right.runs)
        sizes = [run.nbytes for run in runs]
        if len(runs) < _LOOSE_RUNS and sum(sizes) < min(max(1.5 * max(sizes), _LOOSE_BYTES), self.limit):
            return _Sums(runs, last)
        run = _Run.gathered(runs)
        while run.nbytes > self.limit and len(run.keys) > 1:
            last = int(run.keys[len(run.keys) * 3 // 4 - 1])
            run = run.between(self.first, last)
        return _Sums((run,), last)


def cluster_meats(
    scorer: Scorer, by: Sequence[str], memory: int | None
) -> Question[tuple[list[np.ndarray], list[int]]]:
    """The signed meats and the numbers of clusters: of each column, and then of their crossing."""
    ways = [(name,) for name in by] + ([tuple(by)] if len(by) > 1 else [])
    limit = min(MAX_BYTES, memory // _SHARES) if memory else MAX_BYTES
    found = yield from together(*(_meat(scorer.whitener, way, limit) for way in ways))
    for name, (_, count) in zip(by, found, strict=False):
        if count < 2:
            raise ModelError(
                f"Column {key_name(name)!r} has one value in the rows of the fit; clusters need two or more."
            )
    meats = [meat if len(way) == 1 else -meat for way, (meat, _) in zip(ways, found, strict=True)]
    return meats, [count for _, count in found]


def _meat(whitener: Multiplier, by: tuple[str, ...], limit: int) -> Question[tuple[np.ndarray, int]]:
    measure, meat, count = _ClusterSums(by, 0, _KEYS - 1, limit), np.zeros((whitener.width,) * 2), 0
    while True:
        sums = yield measure
        run = _Run.gathered(sums.runs)
        meat, count = meat + run.meat(whitener), count + len(run.keys)
        if sums.last == _KEYS - 1:
            return meat, count
        measure = replace(measure, first=sums.last + 1)
        del sums, run


def _gram(cells: sparse.csr_array) -> np.ndarray:
    if 10 * cells.nnz < np.prod(cells.shape):
        return (cells.T @ cells).toarray()
    dense = cells.toarray()
    return np.dot(dense.T, dense)


def _cell_sums(summing: sparse.csc_array, strips: Sequence[Strip]) -> sparse.csr_array:
    """`summing` times the strips, side by side."""
    clusters, rows = summing.shape
    if not strips:
        return sparse.csr_array((clusters, 0))
    starts = np.cumsum([0, *(strip.size for strip in strips)])
    if clusters * starts[-1] <= rows:
        own = Strip(summing.indices.astype(np.intp, copy=False), clusters, summing.data)
        return sparse.csr_array(np.hstack([own.cross(strip) for strip in strips]))
    places, values = np.empty((rows, len(strips)), np.int32), np.ones((rows, len(strips)))
    for number, strip in enumerate(strips):
        places[:, number] = strip.codes + starts[number]
        if strip.values is not None:
            values[:, number] = strip.values
    bounds = np.arange(0, places.size + 1, len(strips), dtype=np.int32)
    return summing.tocsr() @ sparse.csr_array((values.ravel(), places.ravel(), bounds), (rows, starts[-1]))


def _side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """`np.column_stack`, a few rows at a time so that they stay in cache."""
    result = np.empty((len(columns[0]), len(columns)))
    for piece in _pieces(len(result)):
        result[piece] = np.array([column[piece] for column in columns]).T
    return result


def _pieces(rows: int) -> Iterator[slice]:
    return (slice(first, first + _PIECE) for first in range(0, rows, _PIECE))


def cluster_keys(scored: Scored, *texts: str) -> np.ndarray:
    """A number for each row, which is the same in every batch for one value, whatever type it has there."""
    return keys_of([_cluster_column(scored, part) for text in texts for part in key_parts(text)])


def _cluster_column(scored: Scored, text: str) -> pa.Array:
    table, rows, name = scored.batch.table.select(columns_read([text])), scored.rows, key_name(text)
    if rows.index is not None:
        table = table.take(from_numpy(rows.index))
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
