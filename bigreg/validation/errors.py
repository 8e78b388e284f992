"""Cross-validation from a partial for each fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from bigreg.design.coding import Coding
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns
from bigreg.linalg.triangular import column_norms
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Partial
from bigreg.moments.recode import coded_columns


@dataclass(frozen=True, eq=False)
class Trained:
    """Candidates that share a coding, fitted without one fold."""

    source: int  # Which of the formulas of the pass they lie in.
    coding: Coding
    coefficients: np.ndarray  # (columns, candidates) Zero where a column is aliased.

    def squared_errors(self, held_out: Partial) -> np.ndarray:
        matrix = coded_columns(held_out, self.coding)
        return column_norms(matrix[:, -1:] - matrix[:, :-1] @ self.coefficients) ** 2


def training_sets(folds: Sequence[Partial], layout: Layout, outside: Partial) -> Iterator[Partial]:
    """For each fold, the others merged with `outside`: those before it and those after. Nothing subtracts."""

    def merge(left: Partial, right: Partial) -> Partial:
        return left.merge(right, layout)

    after = list(accumulate(folds[:0:-1], merge, initial=Partial()))
    return map(merge, accumulate(folds[:-1], merge, initial=outside), reversed(after))


def merged(partials: Sequence[Partial], layout: Layout) -> Partial:
    total = partials[0]
    for partial in partials[1:]:
        total = total.merge(partial, layout)
    return total


def levels_only(whole: Partial) -> Partial:
    """No rows, but every level, so that a training set has a column for a level that it lacks."""
    return replace(Partial(), levels=whole.levels)


def fold_mean(losses: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of held-out losses (folds, candidates), and its standard error over folds, as in glmnet."""
    mean = losses.sum(axis=0) / weights.sum()
    spread = np.average((losses / weights[:, None] - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(spread / (len(weights) - 1))


def pooled_errors(squared: np.ndarray, weights: np.ndarray, total: np.ndarray | float) -> Columns:
    """The measures of held-out sums of squares, given the folds' weights and the total sum of squares."""
    mse, error = fold_mean(squared, weights)
    return {
        "rmse": np.sqrt(mse),
        "rmse_se": np.nan_to_num(ratio(error, 2 * np.sqrt(mse))),
        "r_squared": 1 - ratio(squared.sum(axis=0), total),
    }
