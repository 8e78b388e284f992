"""How much each row bears on the fit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.design.matrix import Multiplier
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.linalg.triangular import column_norms
from bigreg.scoring.scorer import Scored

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
            return cls(fit.variance, fit.df_residual, fit.rank)
        inverse = fit.solution.inverse
        changes = fit.spread((inverse / column_norms(inverse.T)[:, None]) @ inverse.T).T
        multiplier = Multiplier.of(fit.coding, fit.spread(changes, 0.0))
        return cls(fit.variance, fit.df_residual, fit.rank, fit.coding.names, multiplier)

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

    def ranking(self, measure: str) -> Callable[[Scored], np.ndarray]:
        """A function that puts the rows in the order of the size of a measure."""
        return RANKINGS[measure]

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
