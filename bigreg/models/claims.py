"""Which rows of which files a model holds, so that none is counted twice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from bigreg import storage
from bigreg.engine import Run
from bigreg.errors import DataError
from bigreg.models.provenance import Provenance
from bigreg.models.updating import ProvenanceWithout
from bigreg.sources import concat, open_source
from bigreg.sources.base import Source
from bigreg.sources.chain import Chain, ChainSource
from bigreg.sources.numbering import NumberedSource, Share

# A side of a split: a fingerprint of how rows get their random numbers, and the range that it takes.
Side: TypeAlias = tuple[str, float, float]
Claim: TypeAlias = tuple[str, tuple[Side, ...]]  # A file, and the splits that chose among its rows.


@storage.record("joint provenance")
@dataclass(frozen=True, eq=False)
class JointProvenance(Provenance):
    """That of a merged model. It knows its files even when some of its rows came from memory."""

    claims: tuple[Claim, ...] = ()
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
    earlier: dict[str, list[tuple[Side, ...]]] = {}
    for part in parts:
        claims = list(_claims(part))
        for path, sides in claims:
            if not all(_apart(sides, others) for others in earlier.get(path, ())):
                raise DataError(
                    f"The rows of {path} would be counted twice; leave it out, or if it has changed since "
                    "it was fitted, fit all the files again (cache= makes that quick)."
                )
        for path, sides in claims:
            earlier.setdefault(path, []).append(sides)
    return tuple((path, sides) for path, found in earlier.items() for sides in found)


def _apart(ours: Sequence[Side], theirs: Sequence[Side]) -> bool:
    return any(a[0] == b[0] and (a[2] <= b[1] or b[2] <= a[1]) for a in ours for b in theirs)


def _whole(part: Provenance) -> Provenance:
    """Before any rows were excluded."""
    return part.whole if isinstance(part, ProvenanceWithout) else part


def _claims(part: Provenance) -> Iterator[Claim]:
    part = _whole(part)
    if isinstance(part, JointProvenance):
        yield from part.claims
    elif part.description is not None:
        yield from _described(part.description)
    elif part.source:
        sources: list[Source] = part.source.parts if isinstance(part.source, ChainSource) else [part.source]
        for source in sources:
            described = source.describe()
            yield from ((path, ()) for path in source.files()) if described is None else _described(described)


def _described(description: Any) -> Iterator[Claim]:
    match description:
        case Chain(parts):
            for part in parts:
                yield from _described(part)
        case Share(source, low, high, seed, depth):
            claims = list(_described(source))
            draw = storage.digest([[path for path, _ in claims], seed, depth])
            yield from ((path, (*sides, (draw, low, high))) for path, sides in claims)
        case _:
            yield from ((path, ()) for path in open_source(description).files())
