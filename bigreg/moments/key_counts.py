"""What became of each key's rows, and which levels they had."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bigreg.arrays import take_rows
from bigreg.design.cells import united
from bigreg.design.rows import Rows, all_rows, sift
from bigreg.expressions.values import Coded, Level
from bigreg.moments.partial import Counts, Partial

_FIXED = (("nobs",), ("n_zero_weight",), ("n_missing",), ("log_weights",))


@dataclass(frozen=True, eq=False)
class KeyCounts:
    """Sums by key. After the fixed ones come ("missing", column) and ("level", factor, level)."""

    names: tuple[tuple[Any, ...], ...]
    sums: np.ndarray  # (names, groups)

    @classmethod
    def empty(cls) -> Self:
        return cls(_FIXED, np.zeros((len(_FIXED), 0)))

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray | None, codes: np.ndarray, size: int) -> Self:
        """The counts of rows whose keys are `codes`. `weights` decide which count, as for `Counts.of`."""
        sums = np.zeros((len(_FIXED), size))
        sums[0] = np.bincount(codes, minlength=size)
        if weights is not None:
            sums[1] = np.bincount(codes[weights == 0], minlength=size)
            sums[0] -= sums[1]
        if (own := rows.weights) is not None:
            sums[3] = np.bincount(codes, np.log(np.where(own > 0, own, 1)), size)
        return cls(_FIXED, sums)

    @classmethod
    def of_one(cls, partial: Partial) -> Self:
        counts = partial.counts
        fixed = counts.nobs, counts.n_zero_weight, counts.n_missing, counts.log_weights
        sums: dict[tuple[Any, ...], float] = dict(zip(_FIXED, fixed, strict=True))
        sums |= {("missing", name): count for name, count in counts.missing.items()}
        sums |= {("level", label, level): 1 for label, met in partial.levels.items() for level in met}
        return cls(tuple(sums), np.array([*sums.values()], float)[:, None])

    @classmethod
    def summed(cls, parts: Sequence[Self], places: Sequence[np.ndarray], size: int) -> Self:
        """The sums over `size` keys, among which those of each part have their `places`."""
        names, rows = united([_FIXED, *(part.names for part in parts)])
        sums = np.zeros((len(names), size))
        for part, own, keys in zip(parts, rows[1:], places, strict=True):
            for place, row in zip(own.tolist(), part.sums, strict=True):
                sums[place][keys] += row
        return cls(names, sums)

    def with_levels(self, factors: Mapping[str, Coded], codes: np.ndarray) -> Self:
        """These counts, and those of each level among rows whose keys are `codes`."""
        size = self.sums.shape[1]
        names = [("level", label, level) for label, factor in factors.items() for level in factor.levels]
        met = [np.bincount(f.codes * size + codes, minlength=len(f.levels) * size) for f in factors.values()]
        return type(self)((*self.names, *names), np.concatenate([self.sums.ravel(), *met]).reshape(-1, size))

    def with_incomplete(self, rows: Rows, table: pa.RecordBatch, codes: np.ndarray) -> Self:
        """These counts, and those of the incomplete rows of `table`. `codes` has all rows' keys."""
        if not rows.n_missing:
            return self
        left_out = np.ones(rows.n_read, bool)
        left_out[rows.index] = False
        table, codes = take_rows(table, np.flatnonzero(left_out)), codes[left_out]
        _, incomplete, blamed = sift(all_rows(rows.spec, table, rows.origin), table, rows.spec.variables)
        counts = [
            np.bincount(codes[mask], minlength=len(self.nobs)) for mask in (incomplete, *blamed.values())
        ]
        sums = np.vstack([self.sums, *counts[1:]])
        sums[2] = counts[0]
        return type(self)((*self.names, *(("missing", name) for name in blamed)), sums)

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
        """The counts of one group, or of all."""
        sums = (self.sums.sum(axis=1) if group is None else self.sums[:, group]).tolist()
        missing = {
            name[1]: int(n) for name, n in zip(self.names, sums, strict=True) if n and name[0] == "missing"
        }
        return Counts(int(sums[0]), int(sums[1]), int(sums[2]), missing, sums[3])

    def levels(self, group: int | None = None) -> dict[str, tuple[Level, ...]]:
        """The levels that one group met, or that any did."""
        found: dict[str, list[Level]] = {}
        for place, name in enumerate(self.names):
            if name[0] == "level" and (group is None or self.sums[place, group]):
                found.setdefault(name[1], []).append(name[2])
        return {label: tuple(levels) for label, levels in found.items()}
