"""Least squares on columns from which absorbed effects have been taken out."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.linalg import lapack

from bigreg.design.coding import Coding
from bigreg.design.effect_levels import effect_rows
from bigreg.design.rows import Rows
from bigreg.estimators.absorbed.scoring import WithinRows, WithinScorer
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Fit, overall_statistics
from bigreg.linalg.block_qr import factor_rows
from bigreg.linalg.solve import Tolerance
from bigreg.linalg.triangular import column_norms, invert_upper, triangle
from bigreg.moments.recode import column_tolerance
from bigreg.moments.working import Moments, Working
from bigreg.sources.base import Batch

_MOST_AMPLIFIED = 1e4  # Of the rounding, by subtracting cross-products: about 1e-12 is then lost.
_SOLVED_FLOOR = 1e-9  # Of a column's spread: the most that the effects may leave of one that they explain.
_SUBTRACTED_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class WithinMoments(Moments[tuple[np.ndarray, int]]):
    """The triangle of [X y] less effects that are known, and the number of rows. The scorer has no slopes."""

    scorer: WithinScorer

    @property
    def width(self) -> int:
        return self.scorer.width

    def rows(self, batch: Batch) -> Rows:
        return effect_rows(self.spec, batch.table, batch.origin)

    def start(self) -> tuple[np.ndarray, int]:
        return np.zeros((self.scorer.coding.width + 1,) * 2), 0

    def add(self, state: tuple[np.ndarray, int], working: Working) -> tuple[np.ndarray, int]:
        working = working.weighted()
        if not len(working.rows):
            return state
        rows = cast(WithinRows, self.scorer.within(working.rows).rows)
        columns = [*rows.within, working.response - self.scorer.origin[-1] + rows.unexplained]
        return self.merge(
            state, (triangle(factor_rows([], columns, working.weights).dense()[:, 2:]), len(rows))
        )

    def merge(self, left: tuple[np.ndarray, int], right: tuple[np.ndarray, int]) -> tuple[np.ndarray, int]:
        return triangle(right[0], left[0]), left[1] + right[1]


def without_intercept(coding: Coding) -> Coding:
    return replace(coding, terms=tuple(replace(term, start=term.start - 1) for term in coding.terms[1:]))


def downdated(shifted: np.ndarray, explained: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    """The triangle of the cross-product of `shifted` less `explained`, or None if that loses digits.

    `sizes` are the norms of what is subtracted in each column.
    """
    if (live := sizes != 0).any() and not live.all():  # As for a level that a glm set aside.
        inner, root = (
            downdated(shifted[:, live], explained[live][:, live], sizes[live]),
            np.zeros(explained.shape),
        )
        root[np.ix_(live, live)] = 0 if inner is None else inner
        return None if inner is None else root
    if not ((sizes > 1e-140) & (sizes < 1e140)).all():
        return None
    scaled = shifted / sizes
    root, failed = lapack.dpotrf(scaled.T @ scaled - (explained + explained.T) / 2 / np.outer(sizes, sizes))
    if failed or not np.square(invert_upper(root)).sum(axis=0).max() <= _MOST_AMPLIFIED:
        return None
    return root * sizes


def within_tolerance(coding: Coding, columns: np.ndarray, sizes: np.ndarray) -> Tolerance:
    """As if the effects were indicators before the regressors, whose `coded_columns` are `columns`."""
    centred = column_norms(columns[1:])
    plain = column_tolerance(coding, column_norms(columns), centred)
    return Tolerance(
        plain.rounding + _SUBTRACTED_ROUNDING * sizes, np.maximum(plain.floor, _SOLVED_FLOOR * centred)
    )


def within_statistics(fit: Fit, total: float) -> dict[str, Any]:
    """What `lm` with indicators gives, and the within R-squared. F tests the regressors, given the effects.

    `total` is the response's sum of squares about its mean.
    """
    within, nobs = overall_statistics(fit), fit.counts.nobs
    after_effects = fit.solution.rss + np.square(fit.solution.effects).sum()
    return within | {
        "r_squared": float(1 - ratio(fit.solution.rss, total)),
        "adj_r_squared": float(1 - ratio(fit.variance * (nobs - 1), total)),
        "aic": within["aic"] + 2 * fit.absorbed,
        "bic": within["bic"] + float(np.log(nobs)) * fit.absorbed,
        "within_r_squared": within["r_squared"],
        "adj_within_r_squared": float(1 - ratio(fit.variance * (nobs - fit.absorbed), after_effects)),
        "df_absorbed": fit.absorbed,
    }
