"""Each row scored by its own group's model. These stand in for the scorer and the values of `PerRow`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bigreg.design.keys import Key, Keys, occupied
from bigreg.design.matrix import Matrix
from bigreg.design.rows import Rows, usable_rows
from bigreg.design.spec import Spec
from bigreg.errors import DataError
from bigreg.passes.by_group import split_rows
from bigreg.passes.per_row import RowValues
from bigreg.passes.scoring import Scored, Scorer
from bigreg.sources.base import Batch

Member = tuple[Scorer, RowValues]


@dataclass(frozen=True, eq=False)
class GroupsScored:
    rows: Rows  # The usable ones of all groups.
    parts: list[tuple[Scored, RowValues]]


@dataclass(frozen=True, eq=False)
class GroupScorer:
    """It costs a few Python calls for each group in each batch."""

    spec: Spec  # The predictors and the keys.
    keys: Keys
    members: Mapping[Key, Member | None]  # None for a group without a model.
    drop_unseen: bool

    @classmethod
    def of(cls, spec: Spec, keys: Keys, members: Mapping[Key, Member | None], drop_unseen: bool) -> Self:
        new = spec.for_new_data()
        variables = new.variables | {f"<key {variable.label}>": variable for variable in keys.variables}
        return cls(replace(new, variables=variables), keys, members, drop_unseen)

    def __call__(self, batch: Batch) -> GroupsScored:
        rows = usable_rows(self.spec, batch.table, batch.origin)
        if not len(rows):
            return GroupsScored(rows, [])
        codes, keys = self.keys.encode(batch.table)
        codes, keys = occupied(codes if rows.index is None else codes.take(rows.index), keys)
        parts = []
        for key, own in zip(keys, split_rows(rows, codes, len(keys)), strict=True):
            if member := self.members.get(key):
                matrix = Matrix.of(member[0].coding, own, self.drop_unseen)
                parts.append((Scored(member[0], batch, matrix), member[1]))
            elif key not in self.members and not self.drop_unseen:
                name = ", ".join(str(column[0]) for column in self.keys.values([key]))
                raise DataError(
                    f'{batch.origin} has the group {name}, which the fit never met (unseen="null" gives '
                    "such rows nulls)."
                )
        return GroupsScored(rows, parts)


@dataclass(frozen=True)
class GroupValues:
    names: Sequence[str]

    def __call__(self, scored: GroupsScored) -> Iterable[np.ndarray]:
        result = np.full((len(self.names), scored.rows.n_read), np.nan)
        for part, values in scored.parts:
            result[:, part.rows.index] = list(values(part))
        return result if scored.rows.index is None else result[:, scored.rows.index]
