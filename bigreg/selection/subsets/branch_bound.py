"""The exhaustive search for best subsets, by branch and bound on many nodes at once.

A node stands for all subsets between its fixed terms and those plus its free terms. It scores the subsets
one term away from either end, and then splits on the free term that would be missed most: either that is
fixed, or it is gone. No subset that lacks d free terms beats the node's largest model less the d-th least
missed of them, and that is the bound.

A node holds two sets of vectors for its free columns: their residuals on the fixed terms, and their rows
in the inverse triangle of the largest model. Fixing a term projects the first and dropping it projects the
second, so no RSS comes from a cross-product, and accuracy follows the condition number, not its square.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bigreg.engine.progress import Progress
from bigreg.errors import ModelError
from bigreg.linalg.moves import Workspace
from bigreg.linalg.triangular import column_norms, invert_upper, triangle
from bigreg.selection.subsets.ledger import Ledger

_CHUNK = 200_000  # Numbers worked on at once: enough to hide numpy's overhead, few enough for the cache.
_MAX_WORK = 5e11  # Numbers in all nodes visited: about an hour.
# An aliased column gets a direction of its own, this long, so that every subset has an inverse. That moves
# an RSS by about its square, and rounding grows by its reciprocal.
_NUDGE = 1e-6


@dataclass(frozen=True, eq=False)
class _Free:
    """The free terms of one width, as many in each node."""

    places: np.ndarray  # (nodes, terms)
    residuals: np.ndarray  # (nodes, terms, width, dimensions)
    inverse: np.ndarray  # The same shape.


@dataclass(frozen=True, eq=False)
class _Nodes:
    fixed: np.ndarray  # (nodes, all terms) A mask.
    response: np.ndarray  # (nodes, dimensions) The residuals of the fixed terms, within the span of all.
    bound: np.ndarray  # (nodes,) The RSS of the largest model.
    count: np.ndarray  # (nodes,) How many nodes each stands for in a sample of the tree.
    free: tuple[_Free, ...]

    def __len__(self) -> int:
        return len(self.bound)

    @property
    def shape(self) -> tuple[tuple[int, ...], ...]:
        return tuple(free.residuals.shape[1:3] for free in self.free)

    @property
    def work(self) -> int:
        return sum(2 * free.residuals.size for free in self.free)

    def take(self, rows: np.ndarray | slice) -> Self:
        free = tuple(_Free(*(array[rows] for array in vars(each).values())) for each in self.free)
        return type(self)(self.fixed[rows], self.response[rows], self.bound[rows], self.count[rows], free)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        free = tuple(
            _Free(*map(np.concatenate, zip(*(vars(each).values() for each in same), strict=True)))
            for same in zip(*(part.free for part in parts), strict=True)
        )
        arrays = zip(*((p.fixed, p.response, p.bound, p.count) for p in parts), strict=True)
        fixed, response, bound, count = map(np.concatenate, arrays)
        return cls(fixed, response, bound, count, free)


def exhaust(workspace: Workspace, blocks: dict[int, list[int]], ledger: Ledger, progress: Progress) -> None:
    """Offer `ledger` every subset that could enter it.

    `workspace` holds the forced terms, and `blocks` are the columns of the others. The better the subsets
    that the ledger already has, the shorter the search.
    """
    root, least = _root(workspace, blocks, ledger.n_terms)
    total, done = _estimate(root, least, ledger, progress), 0
    waiting = {root.shape: [root]} if total else {}
    while waiting:
        # Deep nodes go first once they fill a chunk, which bounds memory and keeps the calls large.
        full = [shape for shape, parts in waiting.items() if sum(part.work for part in parts) >= _CHUNK]
        shape = min(full, key=_terms_in) if full else max(waiting, key=_terms_in)
        nodes = _Nodes.join(waiting.pop(shape))
        if nodes.work > 2 * _CHUNK and len(nodes) > 1:
            half = len(nodes) // 2
            nodes, waiting[shape] = nodes.take(slice(half)), [nodes.take(slice(half, None))]
        if children := _visit(nodes, least, ledger):
            waiting.setdefault(children.shape, []).append(children)
        done += (work := _costs(nodes, ledger).sum())
        _check_work(done / 3, ledger)
        progress.advance(0, work / total)


def _terms_in(shape: tuple[tuple[int, ...], ...]) -> int:
    return sum(terms for terms, _ in shape)


def _root(workspace: Workspace, blocks: dict[int, list[int]], n_terms: int) -> tuple[_Nodes, float]:
    """The node of all subsets, and the RSS of all terms."""
    full, first = workspace.copy(), workspace.rank
    columns = [column for block in blocks.values() for column in block]
    full.enter(columns)
    spanned = full.matrix[first : full.rank, [*columns, -1]]
    aliased = np.isin([*columns, -1], full.dormant)
    norms = column_norms(spanned[:, :-1])
    # What the forced terms explain within rounding has no direction at all.
    norms[aliased[:-1] & (norms <= 10 * np.maximum(*vars(full.tolerance).values())[columns])] = np.inf
    spanned[:, :-1] /= norms
    r = triangle(np.vstack([spanned, _NUDGE * np.eye(len(aliased))[aliased]]))
    vectors, inverse = r[:-1, :-1].T, invert_upper(r[:-1, :-1])

    widths = np.array([len(block) for block in blocks.values()])
    starts, places = np.cumsum(widths) - widths, np.array(list(blocks))
    free = []
    for width in np.unique(widths):
        rows = starts[widths == width, None] + np.arange(width)
        free.append(_Free(places[None, widths == width], vectors[None, rows], inverse[None, rows]))
    fixed = ~np.isin(np.arange(n_terms), places)
    return _Nodes(fixed[None], r[None, :-1, -1], np.array([full.rss]), np.ones(1), tuple(free)), full.rss


def _estimate(root: _Nodes, least: float, ledger: Ledger, progress: Progress) -> float:
    """The work of the search, from a random sample of each level of the tree (Knuth 1975, Chen 1992).

    None is left if the samples were the whole tree.
    """
    rng, total, whole, nodes = np.random.default_rng(0), 0.0, True, root
    while True:
        total += nodes.count @ _costs(nodes, ledger)
        _check_work(total, ledger)
        progress.advance(0, 0)
        if not (children := _visit(nodes, least, ledger)):
            return 0.0 if whole else total
        nodes = _sample(children, rng)
        whole &= nodes is children


def _costs(nodes: _Nodes, ledger: Ledger) -> np.ndarray:
    """The work of each node. Trying all its pairs about triples it."""
    return np.where(nodes.fixed.sum(axis=1) + 2 == ledger.sizes[-1], 3, 1) * nodes.work / len(nodes)


def _sample(nodes: _Nodes, rng: np.random.Generator) -> _Nodes:
    """Equally many for each number of fixed terms: those with the fewest are rare, and have most to come."""
    strata = nodes.fixed.sum(axis=1)
    room = max(len(np.unique(strata)), len(nodes) * _CHUNK // (4 * nodes.work))
    if len(nodes) <= room:
        return nodes
    order = np.argsort(strata, kind="stable")
    shares = (nodes.count / np.bincount(strata, nodes.count)[strata])[order]
    expected = shares * room / shares.sum()
    drawn = np.diff(np.floor(np.cumsum(expected) + rng.random()), prepend=0)
    sample = nodes.take(order[drawn > 0])
    return replace(sample, count=sample.count * (drawn / expected)[drawn > 0])


def _check_work(work: float, ledger: Ledger) -> None:
    if work > _MAX_WORK:
        raise ModelError(
            f"An exhaustive search for up to {ledger.sizes[-1]} of these {ledger.n_terms} terms would take "
            'hours or more; lower nvmax, force or prune() some terms, or use method="seqrep", step() or '
            "lasso()."
        )


def _visit(nodes: _Nodes, least: float, ledger: Ledger) -> _Nodes | None:
    """Score the subsets next to the nodes' ends, and give the children that may hold better ones."""
    places = np.hstack([free.places for free in nodes.free])
    gains = np.hstack([_explained(free.residuals, nodes.response) for free in nodes.free])
    losses = np.hstack([_explained(free.inverse, nodes.response) for free in nodes.free])
    every, n_fixed, n_free = np.arange(len(nodes)), nodes.fixed.sum(axis=1), places.shape[1]
    largest = nodes.fixed.copy()
    largest[every[:, None], places] = True
    smallest_rss = least + np.einsum("ij,ij->i", nodes.response, nodes.response)
    for ends, sizes, rss in (
        (nodes.fixed, n_fixed + 1, np.maximum(smallest_rss[:, None] - gains, nodes.bound[:, None])),
        (largest, n_fixed + n_free - 1, nodes.bound[:, None] + losses),
    ):
        rows, slots = np.nonzero(rss < ledger.bars[sizes, None])
        if len(rows):
            masks = ends[rows]
            masks[np.arange(len(rows)), places[rows, slots]] ^= True
            ledger.offer(masks, rss[rows, slots])
    if n_free < 4:
        return None

    # All nodes split on a term of one width, so that their children have one shape.
    edges = np.cumsum([0, *(free.places.shape[1] for free in nodes.free)])
    kind = int(np.maximum.reduceat(losses, edges[:-1], axis=1).sum(axis=0).argmax())
    slots = losses[:, edges[kind] : edges[kind + 1]].argmax(axis=1)
    place, loss = places[every, edges[kind] + slots], losses[every, edges[kind] + slots]

    lacking = np.arange(2, n_free - 1)
    room = ledger.bars[(n_fixed + n_free)[:, None] - lacking] - nodes.bound[:, None]
    hopeful = np.sort(losses, axis=1)[:, lacking - 1] < room
    # Nodes with room for just two more columns need not split to see them.
    last = np.flatnonzero((n_fixed + 2 == ledger.sizes[-1]) & hopeful[:, -1])
    if len(last) and nodes.shape == ((n_free, 1),):
        most = _most_by_a_pair(nodes.free[0].residuals[last, :, 0], nodes.response[last])
        hopeful[last, -1] = ~(smallest_rss[last] - most >= ledger.bars[ledger.sizes[-1]])
    with_term, without_term = nodes.fixed.copy(), largest.copy()
    with_term[every, place], without_term[every, place] = True, False
    fixing = np.flatnonzero(hopeful.any(axis=1) & ledger.allows(with_term, largest))
    hopeful &= loss[:, None] < room
    dropping = np.flatnonzero(hopeful.any(axis=1) & ledger.allows(nodes.fixed, without_term))
    if not len(fixing) + len(dropping):
        return None

    parents = np.concatenate([fixing, dropping])
    first, second = slice(len(fixing)), slice(len(fixing), None)
    children, split = _without_slot(nodes, parents, kind, slots[parents]), nodes.free[kind]
    children.fixed[first] = with_term[fixing]
    children.bound[second] += loss[dropping]
    entering = _orthonormal(split.residuals[fixing, slots[fixing]])
    leaving = _orthonormal(split.inverse[dropping, slots[dropping]])
    _project_out(children.response[first], entering)
    for free in children.free:
        _project_out(free.residuals[first], entering)
        _project_out(free.inverse[second], leaving)
    return children


def _without_slot(nodes: _Nodes, parents: np.ndarray, kind: int, slots: np.ndarray) -> _Nodes:
    """Copies of the parents, each without one free term of one width."""
    free = []
    for number, each in enumerate(nodes.free):
        others = np.arange(each.places.shape[1] - (number == kind))
        if number == kind:
            others = others + (others >= slots[:, None])
        if others.size:
            free.append(_Free(*(array[parents[:, None], others] for array in vars(each).values())))
    return _Nodes(
        nodes.fixed[parents], nodes.response[parents], nodes.bound[parents], nodes.count[parents], tuple(free)
    )


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Rows with the same span, for each matrix of a stack."""
    if vectors.shape[-2] == 1:
        return vectors / np.sqrt(np.vecdot(vectors, vectors))[..., None]
    return np.linalg.qr(vectors.mT)[0].mT


def _explained(vectors: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The sum of squares of each node's response along each of its terms' vectors."""
    if vectors.shape[2] == 1:
        single = vectors[:, :, 0]
        return (single @ response[:, :, None])[:, :, 0] ** 2 / np.vecdot(single, single)
    last = np.broadcast_to(response[:, None, None], (*vectors.shape[:2], 1, vectors.shape[3]))
    r = np.asarray(np.linalg.qr(np.concatenate([vectors, last], axis=2).mT, mode="r"))
    return np.square(r[:, :, : vectors.shape[2], -1]).sum(axis=2)


def _most_by_a_pair(vectors: np.ndarray, response: np.ndarray) -> np.ndarray:
    """For each node, a bound on what any two of its columns explain, which allows for cosines' rounding."""
    units = vectors / np.sqrt(np.vecdot(vectors, vectors))[..., None]
    cosines, along = units @ units.mT, units @ response[:, :, None]
    second = (along.mT - cosines * along) ** 2 / np.maximum(1 - 1e-12 - cosines**2, 1e-100)
    np.einsum("ijj->ij", second)[:] = 0
    return (second.max(axis=2) + along[:, :, 0] ** 2).max(axis=1) * (1 + 1e-9)


def _project_out(vectors: np.ndarray, basis: np.ndarray) -> None:
    """In place, for each node, take from its vectors their part along its orthonormal rows."""
    if len(vectors):
        flat = vectors.reshape(len(vectors), -1, vectors.shape[-1])
        along = flat @ basis.mT
        flat -= np.einsum("ij,ik->ijk", along[:, :, 0], basis[:, 0]) if basis.shape[1] == 1 else along @ basis
