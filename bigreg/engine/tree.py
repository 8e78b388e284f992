"""The order of merging, and its division into tasks.

A leaf is the partitions that are absorbed into one state. Leaves merge in a binary tree whose left
branch always holds the largest power of two. A task is any branch of that tree, so tasks can be
sized for the workers at hand without changing a bit of the result.
"""

import os
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any, TypeVar

from bigreg.sources.base import Partition

T = TypeVar("T")
Leaf = tuple[Partition, ...]

BLOCK = 16  # Leaves whose merged state is cached too. A power of two, so that they are a branch.

_LARGE_STATE = 2_000_000
_PARTITION_COST = 64_000  # Opening a partition and merging its state, in bytes of work.
_LONG_TASK = 512_000_000
_MOST_TASKS = 1000
_TINY, _MANY = 256_000, 256  # The bytes of a tiny partition, and how many make it pay to join them.
_BUNDLE = 32  # How many are joined, on average.


def leaves_of(partitions: Iterable[Partition], state_bytes: int) -> Iterator[Leaf]:
    """A leaf for each partition, unless states are so large that merging would outweigh reading.

    A file that is larger than a state always ends a leaf, so that the cache entries of later files
    do not depend on it.
    """
    if state_bytes < _LARGE_STATE:
        yield from ((partition,) for partition in partitions)
        return
    leaf: list[Partition] = []
    origin, leaf_size, file_size = None, 0, 0
    for partition in partitions:
        new_file = partition.origin != origin
        if leaf_size >= 8 * state_bytes or (new_file and file_size >= state_bytes):
            yield tuple(leaf)
            leaf, leaf_size = [], 0
        leaf.append(partition)
        leaf_size += partition.size
        origin, file_size = partition.origin, partition.size + (0 if new_file else file_size)
    if leaf:
        yield tuple(leaf)


def is_shared(leaf: Leaf) -> bool:
    """Whether threads may have to share a leaf: it could not be cut shorter, or few such may be open."""
    return (len(leaf) == 1 and leaf[0].indivisible) or any(part.held for part in leaf)


def worth_bundling(partitions: Sequence[Partition], state_bytes: int) -> bool:
    return state_bytes < _LARGE_STATE and sum(part.size <= _TINY for part in partitions) >= _MANY


def bundles(partitions: Sequence[Partition]) -> Iterator[Leaf]:
    """Leaves of neighbouring tiny partitions, which cost far less to absorb together than one by one.

    A hash of a file's own name and size says whether it ends a leaf. So adding or removing a file leaves
    the cache entries of all but its neighbours valid, and moving the folder changes nothing.
    """
    leaf: list[Partition] = []
    for part in partitions:
        tiny = part.size <= _TINY and part.dependency is None
        if leaf and not tiny:
            yield tuple(leaf)
            leaf = []
        leaf.append(part)
        mark = zlib.crc32(ascii((os.path.basename(part.origin), part.size)).encode())
        if not tiny or mark % _BUNDLE == 0 or len(leaf) == 3 * _BUNDLE:
            yield tuple(leaf)
            leaf = []
    if leaf:
        yield tuple(leaf)


def fold(items: Iterable[T], merge: Callable[[T, T], T]) -> T | None:
    """Merge items as they arrive, in the order of the tree, holding one for each level."""
    stack: list[T] = []
    for count, item in enumerate(items, start=1):
        stack.append(item)
        for _ in range((count & -count).bit_length() - 1):
            stack[-2:] = [merge(*stack[-2:])]
    return reduce(lambda right, left: merge(left, right), reversed(stack)) if stack else None


@dataclass(frozen=True)
class Branch:
    """The leaves of one task."""

    first: int  # The place of the first among all leaves.
    leaves: Sequence[Leaf]

    @property
    def partitions(self) -> list[Partition]:
        return [partition for leaf in self.leaves for partition in leaf]


Tree = Branch | tuple["Tree", "Tree"]


def cost(partitions: Iterable[Partition]) -> int:
    return sum(partition.size + _PARTITION_COST for partition in partitions)


def divide(leaves: Sequence[Leaf], tasks: int, cached: Container[int] = ()) -> Tree:
    """Cut the tree into about `tasks` branches of like cost, or more if they would be long.

    The blocks that begin at the places in `cached` cost almost nothing, and are not cut.
    """
    costs = (
        _PARTITION_COST // BLOCK if place - place % BLOCK in cached else cost(leaf)
        for place, leaf in enumerate(leaves)
    )
    before = [0, *accumulate(costs)]
    total = before[-1]
    target = max(min(total / tasks, _LONG_TASK), total / max(_MOST_TASKS, min(tasks, 2 * _MOST_TASKS)))
    # A task holds all the frames that it depends on, so each gets its own.
    frames_before = [0, *accumulate(len(dependencies(leaf)) for leaf in leaves)]

    def cut(start: int, stop: int) -> Tree:
        small = before[stop] - before[start] <= target and frames_before[stop] - frames_before[start] <= 1
        if small or stop - start == 1 or (stop - start == BLOCK and start in cached):
            return Branch(start, leaves[start:stop])
        middle = start + (1 << (stop - start - 1).bit_length() - 1)
        return cut(start, middle), cut(middle, stop)

    return cut(0, len(leaves))


def walk(tree: Tree, branch: Callable[[Branch], T], join: Callable[[T, T], T]) -> T:
    """Visit the branches in row order, joining what they give."""
    if isinstance(tree, Branch):
        return branch(tree)
    return join(walk(tree[0], branch, join), walk(tree[1], branch, join))


def dependencies(partitions: Iterable[Partition]) -> list[Any]:
    return [part.dependency for part in partitions if part.dependency is not None]
