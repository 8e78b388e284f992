"""Least squares on columns from which absorbed effects have been taken out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from bigreg.design.coding import Coding
from bigreg.inference.coefficients import Covariance
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Fit, overall_statistics
from bigreg.linalg.solve import Tolerance
from bigreg.linalg.triangular import column_norms, invert_upper
from bigreg.moments.recode import column_tolerance

_MOST_AMPLIFIED = 1e4  # Of the rounding, by subtracting cross-products: about 1e-12 is then lost.
_SOLVED_FLOOR = 1e-9  # Of a column's spread: the most that the effects may leave of one that they explain.
_SUBTRACTED_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class WithinFit(Fit):
    """Its coding has no intercept, and its factor is that of [X y] less their effects."""

    absorbed: int  # The rank of the effects.

    @property
    def df_residual(self) -> int:
        return super().df_residual - self.absorbed


def without_intercept(coding: Coding) -> Coding:
    return replace(coding, terms=tuple(replace(term, start=term.start - 1) for term in coding.terms[1:]))


def downdated(shifted: np.ndarray, explained: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    """The triangle of the cross-product of `shifted` less `explained`, or None if that loses digits.

    `sizes` are the norms of what is subtracted in each column.
    """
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


def within_statistics(fit: WithinFit, total: float) -> dict[str, Any]:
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


def counted_parameters(rank: int, sizes: Sequence[int]) -> int:
    """As fixest counts them by default: a constant, and all but one of each effect's levels."""
    return rank + 1 + sum(size - 1 for size in sizes)


def semidefinite(covariance: Covariance, r: np.ndarray) -> Covariance:
    """With negative eigenvalues raised to zero, as fixest mends two-way clusters. `r` inverts its root."""
    assert covariance.middle is not None
    if not (np.linalg.eigvalsh(covariance.middle) < 0).any():
        return covariance
    values, vectors = np.linalg.eigh(covariance.matrix)
    lacking = r @ vectors * np.sqrt(np.maximum(-values, 0))
    return replace(covariance, middle=covariance.middle + lacking @ lacking.T)
