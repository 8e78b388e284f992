"""The cells that factors cross into, and the matching of labels."""

from collections.abc import Sequence
from itertools import count, repeat
from typing import TypeAlias, TypeVar

import numpy as np

from bigreg.expressions.values import Coded, Level
from bigreg.linalg.one_hot import joint_codes, split_codes

K = TypeVar("K")
Cell: TypeAlias = tuple[Level, ...]


def compact(coded: Coded) -> Coded:
    """A factor without missing values, with its unused levels dropped and its codes as intp."""
    codes, met = _dense_codes(coded.codes.astype(np.intp, copy=False), len(coded.levels))
    whole = len(met) == len(coded.levels)
    return Coded(codes, coded.levels if whole else tuple(coded.levels[code] for code in met.tolist()))


def crossed(factors: Sequence[Coded]) -> tuple[np.ndarray, tuple[Cell, ...]]:
    """Each row's cell, and the occupied cells, of some compact factors."""
    if len(factors) == 1:
        return factors[0].codes, tuple(zip(factors[0].levels))
    sizes = [len(factor.levels) for factor in factors]
    codes, met = _dense_codes(joint_codes([factor.codes for factor in factors], sizes), int(np.prod(sizes)))
    margins = zip(factors, split_codes(met, sizes), strict=True)
    levels = [[factor.levels[code] for code in margin.tolist()] for factor, margin in margins]
    return codes, tuple(zip(*levels, strict=True))


def _dense_codes(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes renumbered without gaps, and the old code of each."""
    seen = np.zeros(size, bool)
    seen[codes[: 16 * size]] = True  # Unless some are rare, that meets them all.
    if not seen.all():
        seen[codes] = True
    return codes if seen.all() else (np.cumsum(seen) - 1).take(codes), np.flatnonzero(seen)


def aligned(left: tuple[K, ...], right: tuple[K, ...]) -> tuple[tuple[K, ...], np.ndarray]:
    """The keys of both, the left ones first, and the places of the right ones among them."""
    if left == right:
        return left, np.arange(len(left))
    places = dict(zip(left, count()))
    found = np.fromiter(map(places.get, right, repeat(-1)), np.intp, len(right))
    new = np.flatnonzero(found < 0).tolist()
    found[new] = [places.setdefault(right[place], len(places)) for place in new]
    return tuple(places) if new else left, found


def united(labels: Sequence[tuple[K, ...]]) -> tuple[tuple[K, ...], list[np.ndarray]]:
    """What `aligned` gives, for any number of tuples: all their keys, and the places of each one's."""
    keys, places = labels[0], [np.arange(len(labels[0]))]
    for other in labels[1:]:
        keys, own = aligned(keys, other) if keys else (other, np.arange(len(other)))
        places.append(own)
    return keys, places
