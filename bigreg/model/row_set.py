"""The rows of a fit: where they are, which were left out, and how they are told from others."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bigreg.engine import Run
from bigreg.errors import DataError
from bigreg.model.claims import Claim, check_disjoint, claims_of
from bigreg.model.exclusion import Exclusion, SourceWithout
from bigreg.moments.profile import Profile
from bigreg.sources import Source, concat, open_source
from bigreg.sources.numbering import NumberedSource
from bigreg.storage import PathLike, check_input_spared


@dataclass(frozen=True, eq=False)
class RowSet:
    """The rows of one source, or of the `parts` that were joined, less those `excluded`."""

    name: str
    description: Any  # The files and how they are read; None for rows in memory.
    run: Run  # What the fit read.
    excluded: np.ndarray | None = None  # By their numbers in the whole data.
    parts: tuple["RowSet", ...] = ()
    claims: tuple[tuple[Any, ...], ...] = ()  # The parts' files, also where their other rows were in memory.
    source: Source | None = field(default=None, repr=False)  # It is not saved.
    profile: Profile | None = None  # Their columns, unless the model is from a file of format 1.

    def __post_init__(self) -> None:
        # A loaded model must know its files, so as not to write over them. Opening reads nothing.
        if self.source is None and self.description is not None:
            object.__setattr__(self, "source", open_source(self.description))

    @classmethod
    def of(cls, source: Source, run: Run, profile: Profile | None = None) -> Self:
        kept = None if source.one_shot else source
        return cls(source.name, source.describe(), run, source=kept, profile=profile)

    @classmethod
    def join(cls, parts: Sequence["RowSet"], run: Run) -> "RowSet":
        """The rows of all the parts, in their order. Parts that may share a row are refused."""
        first = parts[0]
        if first.excluded is not None and not isinstance(first.source, NumberedSource):
            # Its rows come first, so those left out keep their numbers, and the others theirs.
            return replace(
                cls.join([replace(first, excluded=None), *parts[1:]], run), excluded=first.excluded
            )
        claims = [part.file_claims() for part in parts]
        check_disjoint(claims)
        held = tuple(claim for own in claims for claim in own)
        parts = tuple(one for part in parts for one in (part.excluded is None and part.parts) or [part])
        parts = tuple(replace(part, profile=None) for part in parts)  # The whole gets its own.
        if not all(part.reachable for part in parts):
            return cls(f"the rows of {len(parts)} fits", None, run, None, parts, held)
        source = concat([part.open() for part in parts])
        return cls(source.name, source.describe(), run, None, parts, held, source)

    @property
    def reachable(self) -> bool:
        """Whether the model knows where all its rows are. Files may still have gone."""
        return all(part.reachable for part in self.parts) if self.parts else self.source is not None

    def open(self, data: Any = None) -> Source:
        """The rows, or `data` as the same rows in a new place."""
        whole = self._whole(data)
        return whole if self.excluded is None else SourceWithout(whole, Exclusion(self.excluded))

    def refitted(
        self, data: Any, run: Run, profile: Profile | None, exclude: np.ndarray | None = None
    ) -> "RowSet":
        """These rows as another fit read them: perhaps at `data`, and without `exclude`."""
        moved = replace(self, run=run) if data is None else self.of(open_source(data), run)
        gone = [rows for rows in (self.excluded, exclude) if rows is not None]
        return replace(moved, excluded=np.unique(np.concatenate(gone)) if gone else None, profile=profile)

    def protect(self, path: PathLike, data: Any = None) -> None:
        """Refuse to write over a file of the fit, or of `data`."""
        for source in filter(None, (self.source, None if data is None else open_source(data))):
            check_input_spared(path, source.files())
        for part in self.parts if self.source is None else ():
            part.protect(path)

    def _whole(self, data: Any) -> Source:
        if data is not None:
            return open_source(data)
        if self.parts:
            return concat([part.open() for part in self.parts])
        if self.source is None:
            raise DataError(
                f"This needs the rows of the fit, and the model cannot reach {self.name}; pass them as data=."
            )
        # A source refuses files that changed since it first saw them. Between calls, the rows decide.
        return self.source.reopened()

    def file_claims(self) -> list[Claim]:
        return (
            [Claim(*fields) for fields in self.claims]
            if self.parts
            else claims_of(self.description, self.source)
        )


@dataclass(frozen=True)
class Checksum:
    """The number of a fit's rows and their loss under its coefficients, which tell them from other rows.

    That costs the fit nothing, holds in any format and order, and moves when a value that matters does.
    """

    nobs: int
    loss: float
    rounding: float  # Of the root of the loss.

    def check(self, tally: np.ndarray, name: str) -> None:
        count, loss = tally
        if count != self.nobs:
            difference = f"it has {count:,.0f} usable rows, and the fit had {self.nobs:,}"
        elif not abs(np.sqrt(loss) - np.sqrt(self.loss)) <= 1e-9 * np.sqrt(self.loss) + self.rounding:
            difference = "some of its values differ"
        else:
            return
        raise DataError(
            f"The rows of {name} are not those of the fit: {difference}; give the fit's data as data=, "
            "or fit again."
        )
