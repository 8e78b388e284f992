"""Which rows of which files a model holds, so that none is counted twice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from bigreg import storage
from bigreg.engine import Run
from bigreg.errors import DataError
from bigreg.models.provenance import Provenance
from bigreg.models.updating import ProvenanceWithout
from bigreg.sources import concat, open_source
from bigreg.sources.base import Source
from bigreg.sources.chain import Chain, ChainSource
from bigreg.sources.files import Files, FileSource
from bigreg.sources.numbering import NumberedSource, Share

# A side of a split: a fingerprint of how rows get their random numbers, and the range that it takes.
Side: TypeAlias = tuple[str, float, float]


class Claim(NamedTuple):
    """A file, and the splits that chose among its rows."""

    path: str
    sides: tuple[Side, ...] = ()
    fingerprint: str = ""  # By which it is known after a move. Models of format 1 have none.


@storage.record("joint provenance")
@dataclass(frozen=True, eq=False)
class JointProvenance(Provenance):
    """That of a merged model. It knows its files even when some of its rows came from memory."""

    claims: tuple[tuple[Any, ...], ...] = ()  # The fields of each Claim.
    parts: tuple[Provenance, ...] = ()  # Each opens itself, since it may leave rows out.

    @classmethod
    def join(cls, parts: Sequence[Provenance], run: Run) -> Provenance:
        """Refuses parts that share rows."""
        first = parts[0]
        if isinstance(first, ProvenanceWithout) and not isinstance(first.source, NumberedSource):
            # Its rows come first, so those left out keep their numbers, and the others theirs.
            return ProvenanceWithout.excluding(cls.join([first.whole, *parts[1:]], run), first.exclusion)
        claims = disjoint_claims(parts)
        parts = tuple(one for part in parts for one in (part.parts if isinstance(part, cls) else [part]))
        if all(_whole(part).source or _whole(part).description is not None for part in parts):
            source = concat([part.open() for part in parts])
            return cls(source.name, source.describe(), run, source, claims, parts)
        return cls(f"the rows of {len(parts)} fits", None, run, None, claims, parts)

    def open(self, data: Any = None) -> Source:
        return concat([part.open() for part in self.parts]) if data is None else open_source(data)


def disjoint_claims(parts: Sequence[Provenance]) -> tuple[Claim, ...]:
    """The claims of all the parts, unless two of them may hold the same row."""
    held: list[Claim] = []
    earlier: dict[str, list[Claim]] = {}  # By path, and by fingerprint.
    for part in parts:
        claims = list(_claims(part))
        for claim in claims:
            for other in (*earlier.get(claim.path, ()), *earlier.get(claim.fingerprint, ())):
                if not _apart(claim.sides, other.sides):
                    raise _counted_twice(claim.path, other.path)
        for claim in claims:
            for name in filter(None, (claim.path, claim.fingerprint)):
                earlier.setdefault(name, []).append(claim)
        held += claims
    return tuple(held)


def _counted_twice(path: str, earlier: str) -> DataError:
    alias = "" if path == earlier else f", since they were fitted as those of {earlier}"
    return DataError(
        f"The rows of {path} would be counted twice{alias}; leave it out, or if it has changed since "
        "it was fitted, fit all the files again (cache= makes that quick)."
    )


def _apart(ours: Sequence[Side], theirs: Sequence[Side]) -> bool:
    return any(a[0] == b[0] and (a[2] <= b[1] or b[2] <= a[1]) for a in ours for b in theirs)


def _whole(part: Provenance) -> Provenance:
    """Before any rows were excluded."""
    return part.whole if isinstance(part, ProvenanceWithout) else part


def _claims(part: Provenance) -> Iterator[Claim]:
    part = _whole(part)
    if isinstance(part, JointProvenance):
        yield from (Claim(*fields) for fields in part.claims)
    elif part.description is not None:
        yield from _described(part.description)
    elif part.source:
        sources: list[Source] = part.source.parts if isinstance(part.source, ChainSource) else [part.source]
        for source in sources:
            described = source.describe()
            yield from map(Claim, source.files()) if described is None else _described(described)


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
