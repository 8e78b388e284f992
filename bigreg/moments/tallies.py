"""What became of each group's rows, and which levels they had."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bigreg.design.cells import aligned
from bigreg.design.rows import Rows, all_rows, sift
from bigreg.expressions.arrow import from_numpy
from bigreg.expressions.values import Coded, Level
from bigreg.moments.partial import Counts
from bigreg.storage import record

_FIXED = (("nobs",), ("n_zero_weight",), ("n_missing",), ("log_weights",))


@record("tallies")
@dataclass(frozen=True, eq=False)
class Tallies:
    """Sums by group. After the fixed ones come ("missing", column) and ("level", factor, level)."""

    names: tuple[tuple[Any, ...], ...]
    sums: np.ndarray  # (names, groups)

    @classmethod
    def empty(cls) -> Self:
        return cls(_FIXED, np.zeros((len(_FIXED), 0)))

    @classmethod
    def of(
        cls, rows: Rows, table: pa.RecordBatch, codes: np.ndarray, size: int, factors: Mapping[str, Coded]
    ) -> Self:
        """`codes` has the group of each row of `table`, of which `rows` are the usable ones."""
        used, weights = codes if rows.index is None else codes.take(rows.index), rows.weights
        sums: dict[tuple[Any, ...], np.ndarray] = dict.fromkeys(_FIXED, np.zeros(size))
        sums["nobs",] = np.bincount(used, minlength=size)
        if weights is not None:
            sums["n_zero_weight",] = np.bincount(used[weights == 0], minlength=size)
            sums["nobs",] -= sums["n_zero_weight",]
            sums["log_weights",] = np.bincount(used, np.log(np.where(weights > 0, weights, 1)), size)
        if rows.n_missing:
            places, reasons = _incomplete(rows, table)
            sums |= {name: np.bincount(codes[places[mask]], minlength=size) for name, mask in reasons.items()}
        for label, factor in factors.items():
            counts = np.bincount(factor.codes * size + used, minlength=len(factor.levels) * size)
            names = (("level", label, level) for level in factor.levels)
            sums.update(zip(names, counts.reshape(-1, size), strict=True))
        return cls(tuple(sums), np.array(list(sums.values()), dtype=float))

    def add(self, other: Self, groups: np.ndarray, size: int) -> Self:
        """The sums of both over `size` groups, among which the other's are `groups`."""
        names, places = aligned(self.names, other.names)
        sums = np.zeros((len(names), size))
        sums[: len(self.names), : self.sums.shape[1]] = self.sums
        for place, row in zip(places.tolist(), other.sums, strict=True):
            sums[place][groups] += row
        return type(self)(names, sums)

    @property
    def nobs(self) -> np.ndarray:
        return self.sums[0]

    @property
    def n_missing(self) -> np.ndarray:
        return self.sums[2]

    @property
    def log_weights(self) -> np.ndarray:
        return self.sums[3]

    @property
    def met(self) -> np.ndarray:
        """For each group, whether it has each level."""
        return self.sums[[name[0] == "level" for name in self.names]].T > 0

    def counts(self, group: int | None = None) -> Counts:
        """Those of one group, or of all."""
        sums = (self.sums.sum(axis=1) if group is None else self.sums[:, group]).tolist()
        missing = {
            name[1]: int(n) for name, n in zip(self.names, sums, strict=True) if n and name[0] == "missing"
        }
        return Counts(int(sums[0]), int(sums[1]), int(sums[2]), missing, sums[3])

    def levels(self, group: int | None = None) -> dict[str, tuple[Level, ...]]:
        """Those that one group met, or any."""
        found: dict[str, list[Level]] = {}
        for place, name in enumerate(self.names):
            if name[0] == "level" and (group is None or self.sums[place, group]):
                found.setdefault(name[1], []).append(name[2])
        return {label: tuple(levels) for label, levels in found.items()}


def _incomplete(rows: Rows, table: pa.RecordBatch) -> tuple[np.ndarray, dict[tuple[str, ...], np.ndarray]]:
    """The places of the rows left out, and which of them count under each name."""
    left_out = np.ones(rows.n_read, bool)
    left_out[rows.index] = False
    places = np.flatnonzero(left_out)
    table = table.take(from_numpy(places))
    _, incomplete, blamed = sift(all_rows(rows.spec, table, rows.origin), table, rows.spec.variables)
    return places, {("n_missing",): incomplete} | {("missing", name): mask for name, mask in blamed.items()}
