"""Which rows of which files a model holds, so that none is counted twice."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from bigreg import storage
from bigreg.errors import DataError
from bigreg.sources import open_source
from bigreg.sources.base import Source
from bigreg.sources.chain import Chain, ChainSource
from bigreg.sources.files.source import Files, FileSource
from bigreg.sources.numbering import Share

# A side of a split: a fingerprint of how rows get their random numbers, and the range that it takes.
Side: TypeAlias = tuple[str, float, float]


class Claim(NamedTuple):
    """A file, and the splits that chose among its rows."""

    path: str
    sides: tuple[Side, ...] = ()
    fingerprint: str = ""  # By which it is known after a move. Models of format 1 have none.


def claims_of(description: Any, source: Source | None) -> list[Claim]:
    """The claims of a source, which has a description unless some of its rows are in memory."""
    if description is not None:
        return list(_described(description))
    claims: list[Claim] = []
    for part in source.parts if isinstance(source, ChainSource) else filter(None, [source]):
        described = part.describe()
        claims += map(Claim, part.files()) if described is None else _described(described)
    return claims


def check_disjoint(parts: Sequence[Sequence[Claim]]) -> None:
    """Refuse the claims of some fits if two of them may hold the same row."""
    earlier: dict[str, list[Claim]] = {}  # By path, and by fingerprint.
    for claims in parts:
        for claim in claims:
            for other in (*earlier.get(claim.path, ()), *earlier.get(claim.fingerprint, ())):
                if not _apart(claim.sides, other.sides):
                    raise _counted_twice(claim.path, other.path)
        for claim in claims:
            for name in filter(None, (claim.path, claim.fingerprint)):
                earlier.setdefault(name, []).append(claim)


def _counted_twice(path: str, earlier: str) -> DataError:
    alias = "" if path == earlier else f", since they were fitted as those of {earlier}"
    return DataError(
        f"The rows of {path} would be counted twice{alias}; leave it out, or if it has changed since "
        "it was fitted, fit all the files again (cache= makes that quick)."
    )


def _apart(ours: Sequence[Side], theirs: Sequence[Side]) -> bool:
    return any(a[0] == b[0] and (a[2] <= b[1] or b[2] <= a[1]) for a in ours for b in theirs)


def _described(description: Any) -> Iterator[Claim]:
    match description:
        case Chain(parts):
            for part in parts:
                yield from _described(part)
        case Share(source, low, high, seed, depth, by):
            claims = list(_described(source))
            draw = storage.digest([{"by": by} if by else [claim.path for claim in claims], seed, depth])
            yield from (claim._replace(sides=(*claim.sides, (draw, low, high))) for claim in claims)
        case Files():
            files = FileSource(description)
            for path, fingerprint in zip_longest(files.files(), files.fingerprints(), fillvalue=""):
                yield Claim(path, (), fingerprint)
        case _:
            yield from map(Claim, open_source(description).files())
