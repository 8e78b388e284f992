"""The occupied cells of two effects: their table, its connected components, and its singletons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

Pair: TypeAlias = tuple[int, int]
_GLANCE = 2000
_SAMPLED = 32  # One cell in so many usually shows that a well-filled table is connected.


@dataclass(frozen=True, eq=False)
class Cells:
    """Pairs of levels. Until they are gathered, a pair may come more than once."""

    left: np.ndarray
    right: np.ndarray
    counts: np.ndarray | None = None  # None if each stands for one row.
    weights: np.ndarray | None = None  # None if they are the counts.

    def __len__(self) -> int:
        return len(self.left)

    @property
    def transposed(self) -> Self:
        return type(self)(self.right, self.left, self.counts, self.weights)

    @property
    def repetitive(self) -> bool:
        """Whether most of the first pairs repeat the one before, as in a sorted panel."""
        moves = (np.diff(self.left[:_GLANCE]) != 0) | (np.diff(self.right[:_GLANCE]) != 0)
        return bool(2 * moves.sum() < len(moves))

    def renumbered(self, left: np.ndarray, right: np.ndarray) -> Self:
        left, right = left.astype(np.int32), right.astype(np.int32)
        return type(self)(left.take(self.left), right.take(self.right), self.counts, self.weights)

    @classmethod
    def gathered(cls, runs: Sequence[Self], shape: Pair) -> Self:
        """Each occupied cell once, in the order of `left` and then `right`."""
        bits = (shape[1] - 1).bit_length()
        space = shape[0] << bits
        narrow = np.int32 if space < 1 << 31 else np.int64
        keys: np.ndarray = np.concatenate([run.left for run in runs], dtype=narrow)
        keys <<= bits
        for run, end in zip(runs, np.cumsum([len(run) for run in runs]), strict=True):
            keys[end - len(run) : end] |= run.right
        counts = weights = None
        if any(run.counts is not None for run in runs):
            counts = np.concatenate([np.ones(len(run)) if run.counts is None else run.counts for run in runs])
        if weighed := [run.weights for run in runs if run.weights is not None]:
            weights = np.concatenate(weighed)
        if space <= len(keys):
            counts = np.bincount(keys, counts).astype(float)
            met = np.flatnonzero(counts)
            keys, counts, weights = (
                met,
                counts[met],
                None if weights is None else np.bincount(keys, weights)[met],
            )
        else:
            keys, counts, weights = _summed_in_order(keys, counts, weights)
        right = (keys & ((1 << bits) - 1)).astype(np.int32, copy=False)
        keys >>= bits
        return cls(keys.astype(np.int32, copy=False), right, counts, weights)

    def table(self, shape: Pair, counted: bool = False) -> sparse.csr_array:
        """The weights, or the counts, of gathered cells."""
        starts = self.left.searchsorted(np.arange(shape[0] + 1, dtype=np.int32))
        values = self.counts if counted or self.weights is None else self.weights
        narrow = starts.astype(np.int32) if len(self) < 1 << 31 else starts
        return sparse.csr_array((values, self.right, narrow), shape)


def _summed_in_order(
    keys: np.ndarray, counts: np.ndarray | None, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    if counts is None and weights is None:
        keys.sort()
    else:
        order = np.argsort(keys)
        keys = keys.take(order)
        counts, weights = (None if values is None else values.take(order) for values in (counts, weights))
        del order
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    repeats = np.flatnonzero(~first)
    owners = repeats - np.arange(1, len(repeats) + 1)

    def summed(values: np.ndarray | None) -> np.ndarray:
        totals = np.ones(len(keys) - len(repeats)) if values is None else values[first]
        np.add.at(totals, owners, 1.0 if values is None else values.take(repeats))
        return totals

    return keys[first], summed(counts), None if weights is None else summed(weights)


@dataclass(frozen=True, eq=False)
class Components:
    """The sets of levels of two effects that rows link to each other. Each makes one level redundant."""

    count: int
    left: np.ndarray  # The component of each level of the first effect.
    right: np.ndarray

    @classmethod
    def of(cls, table: sparse.csr_array) -> Self:
        """Links every column of a row with the first, so that the graph is of the columns alone."""
        from scipy.sparse.csgraph import connected_components

        first, size = table.indices.take(table.indptr[:-1]), table.shape[1]
        for step in (_SAMPLED, 1):
            starts = -(-table.indptr // step)
            ends = np.repeat(first, np.diff(starts)), table.indices[::step]
            graph = sparse.coo_array((np.ones(len(ends[0]), bool), ends), (size, size))
            count, right = connected_components(graph, directed=False)
            if count == 1:
                break
        return cls(count, right.take(first), right)

    @property
    def transposed(self) -> Self:
        return type(self)(self.count, self.right, self.left)


def without_singletons(counts: Sequence[np.ndarray], cells: Mapping[Pair, Cells]) -> list[np.ndarray]:
    """The rows that each level keeps, once rows that are alone in a level have been left out repeatedly."""
    left = [count.astype(np.int64) for count in counts]
    alone = [np.flatnonzero(count == 1) for count in left]
    if not any(map(len, alone)):
        return left
    # The sum of the partners' numbers, over a level's rows, names the partner when one row is left.
    partners = {}
    for (i, j), gathered in cells.items():
        table = gathered.table((len(left[i]), len(left[j])), counted=True).astype(np.int64)
        partners[i, j], partners[j, i] = table @ np.arange(len(left[j])), table.T @ np.arange(len(left[i]))
    effects = range(len(left))
    while any(map(len, alone)):
        for i in effects:
            own, alone[i] = np.unique(alone[i][left[i][alone[i]] == 1]), alone[i][:0]
            rows = [own if j == i else partners[i, j][own] for j in effects]
            for (a, b), sums in partners.items():
                np.subtract.at(sums, rows[a], rows[b])
            for j, levels in enumerate(rows):
                np.subtract.at(left[j], levels, 1)
                alone[j] = np.append(alone[j], levels[left[j][levels] == 1])
    return left
