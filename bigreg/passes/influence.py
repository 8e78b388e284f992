"""How much each row bears on the fit, and the rows that stand out, with their places in the data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bigreg.design.matrix import Multiplier
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.linalg.triangular import column_norms
from bigreg.passes.questions import Measure
from bigreg.passes.scoring import Scored

MEASURES = ("fitted", "resid", "hat", "std_resid", "student_resid", "cooks_d", "dffits")


@dataclass(frozen=True, eq=False)
class Influence:
    """R's `hatvalues`, `rstandard`, `rstudent`, `cooks.distance`, `dffits` and `dfbetas`.

    Those that leave a row out are NaN where its leverage is one or its weight zero.
    """

    variance: float
    df_residual: int
    rank: int
    terms: Sequence[str] = ()  # The coefficients, if DFBETAS are wanted.
    changes: Multiplier | None = None  # inv(X'X), with its columns divided by the roots of its diagonal.

    @classmethod
    def of(cls, fit: Fit, dfbetas: bool = False) -> Self:
        if not dfbetas:
            return cls(fit.variance, fit.df_residual, fit.solution.rank)
        inverse = fit.solution.inverse
        changes = fit.spread((inverse / column_norms(inverse.T)[:, None]) @ inverse.T).T
        multiplier = Multiplier.of(fit.coding, fit.spread(changes, 0.0))
        return cls(fit.variance, fit.df_residual, fit.solution.rank, fit.coding.names, multiplier)

    @property
    def names(self) -> Sequence[str]:
        return (*MEASURES, *(f"dfbetas_{term}" for term in self.terms))

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        yield from self.at(scored, slice(None)).values()
        if self.changes:
            inflation = self._inflation(scored, slice(None))
            scale = ratio(scored.scores * inflation, self.sigma_without(scored.pearson, inflation))
            yield from (column * scale for column in self.changes.times(scored.matrix).T)

    def at(self, scored: Scored, rows: slice | np.ndarray) -> Columns:
        """The `MEASURES` of some of the rows."""
        hat, pearson, inflation = scored.leverage[rows], scored.pearson[rows], self._inflation(scored, rows)
        odds, scaled = hat * inflation, pearson * np.sqrt(inflation)
        standard = ratio(scaled, np.sqrt(self.variance))
        student = ratio(scaled, self.sigma_without(pearson, inflation))
        return {
            "fitted": scored.fitted[rows],
            "resid": scored.response[rows] - scored.fitted[rows],
            "hat": hat,
            "std_resid": standard,
            "student_resid": student,
            "cooks_d": ratio(standard**2 * odds, self.rank),
            "dffits": student * np.sqrt(odds),
        }

    def sigma_without(self, pearson: np.ndarray, inflation: np.ndarray) -> np.ndarray:
        """The residual standard error of the fit that leaves each row out."""
        if self.df_residual <= 1:
            return np.full(len(pearson), np.nan)
        rest = self.variance * self.df_residual - pearson**2 * inflation
        return np.sqrt(np.maximum(rest, 0) / (self.df_residual - 1))

    def _inflation(self, scored: Scored, rows: slice | np.ndarray) -> np.ndarray:
        inflation, weights = scored.inflation[rows], scored.rows.weights
        return inflation if weights is None else np.where(weights[rows] > 0, inflation, np.nan)


def _by_cooks_d(scored: Scored) -> np.ndarray:
    return np.square(scored.pearson * scored.inflation) * scored.leverage


def _by_residual(scored: Scored) -> np.ndarray:
    return np.square(scored.pearson) * scored.inflation


def _by_leverage(scored: Scored) -> np.ndarray:
    return scored.leverage


# Each puts the rows in the order of the size of a measure, for less work than the measure takes.
RANKINGS = {"cooks_d": _by_cooks_d, "student_resid": _by_residual, "hat": _by_leverage}


@dataclass(frozen=True, eq=False)
class Found:
    """The top rows of a stretch of the data, whose places are counted from its start."""

    sizes: np.ndarray
    columns: (
        Columns  # `file`, `row`, `row_number`, `given` (the batch's number for it, or -1), and the values.
    )
    length: int
    files: tuple[str, str]  # Its first and its last.
    trailing: int  # Its rows in the last.


@dataclass(frozen=True, eq=False)
class Top(Measure):
    """The `count` rows of the largest `size`, the earlier first among equals, with their `values`.

    Places are settled as stretches merge, so no pass need count the rows first.
    """

    count: int
    size: Callable[[Scored], np.ndarray]
    values: Callable[[Scored, np.ndarray], Columns]

    by_file = True

    def of(self, scored: Scored) -> Found:
        batch, index, sizes = scored.batch, scored.rows.index, self.size(scored)
        chosen = largest(sizes, self.count)
        places = chosen if index is None else index[chosen]
        columns: dict[str, Any] = {
            "file": np.full(len(chosen), batch.origin, dtype=object),
            "row": places + 1,
            "row_number": places,
            "given": np.full(len(chosen), -1) if batch.row_numbers is None else batch.row_numbers[places],
            "given_row": np.full(len(chosen), -1) if batch.file_rows is None else batch.file_rows[places],
        }
        columns |= self.values(scored, chosen)
        length = batch.table.num_rows
        return Found(sizes[chosen], columns, length, (batch.origin,) * 2, length)

    def joined(self, left: Found, right: Found) -> Found:
        carried = left.trailing if left.files[1] == right.files[0] else 0
        row, number = right.columns["row"], right.columns["row_number"]
        later = right.columns | {
            "row": row + carried * (row == number + 1),
            "row_number": number + left.length,
        }
        sizes = np.concatenate([left.sizes, right.sizes])
        chosen = largest(sizes, self.count)
        return Found(
            sizes[chosen],
            {name: np.concatenate([values, later[name]])[chosen] for name, values in left.columns.items()},
            left.length + right.length,
            (left.files[0], right.files[1]),
            right.trailing + carried * (right.trailing == right.length),
        )


def largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest that are not NaN, in falling order."""
    # The top of a sample is a floor that few of the others reach.
    sample = -sizes[:: max(len(sizes) // (256 * count), 1)]
    floor = -np.partition(sample, count - 1)[count - 1] if len(sample) >= count else np.nan
    candidates = np.flatnonzero(sizes >= (-np.inf if np.isnan(floor) else floor))
    return candidates[np.argsort(-sizes[candidates], kind="stable")[:count]]
