"""Iterative refinement: one pass in twice float64's digits corrects least squares to the last one."""

from dataclasses import replace
from functools import partial

import numpy as np

from bigreg.design.coding import Coding
from bigreg.engine import Program
from bigreg.errors import DataError
from bigreg.estimators.ols import LinearEstimate
from bigreg.linalg import compensated
from bigreg.linalg.compensated import SLICES, Double, add, sliced_double, times
from bigreg.linalg.one_hot import OneHot
from bigreg.linalg.triangular import solve_upper
from bigreg.model.estimator import Context
from bigreg.scoring.measures import Measure, Question, on_scored_rows
from bigreg.scoring.scorer import Scored

_CHUNK = 1 << 17  # Numbers whose slices stay in cache.


def refined(estimate: LinearEstimate, context: Context) -> Program[LinearEstimate]:
    """The estimate after one correction b += inv(R'R) X'We, in one pass over its rows."""
    fit, solution = estimate.fit, estimate.fit.solution
    check = partial(estimate.checksum.check, name=context.data)
    sums, rss = yield from on_scored_rows(_gradient(fit.coding), estimate.scorer, check)
    if not np.isfinite(sums).all():
        raise DataError("The model's numbers are too large to refine, as products overflow; rescale them.")
    gain = solve_upper(solution.r, sums[solution.kept], transposed=True)
    rss = max(rss - float(gain @ gain), 0.0) if fit.df_residual else 0.0
    return replace(
        estimate, estimates=fit.spread(solution.estimates + solve_upper(solution.r, gain)), rss=rss
    )


class _Gradient(Measure):
    """The sums of w e e, and of w e times a one, the numbers and the cells of the scorer's coefficients."""

    @np.errstate(over="ignore", invalid="ignore")
    def of(self, scored: Scored) -> Double | None:
        b, rows, weights = scored.scorer.coefficients, scored.rows, scored.weights
        if not len(rows):
            return None
        numbers, one_hots = [np.ones(len(rows)), *b.numbers(scored.matrix)], b.one_hots(scored.matrix)
        offsets = [] if rows.offset is None else [rows.offset]
        columns = np.array([*numbers, *offsets, rows.response], dtype=float)
        bounds = compensated.bounds(columns)
        combination = np.concatenate([-b.number_rows[:, 0], -np.ones(len(offsets)), [1]])
        to_residual = compensated.sliced_coefficients(combination, bounds[:, 0])

        found = []  # For each chunk and kind of sum, a few terms that add up to it.
        step = min(_CHUNK // len(columns), compensated.MOST_TERMS)
        for chunk in (slice(first, first + step) for first in range(0, len(rows), step)):
            slices, cells = compensated.sliced(columns[:, chunk], bounds), [s.rows(chunk) for s in one_hots]
            slices = slices.reshape(SLICES * len(columns), -1)
            residual = compensated.joined(np.dot(to_residual, slices))
            for one_hot, table in zip(cells, b.tables, strict=True):
                effects = -table.effects.take(one_hot.codes), 0.0
                residual = add(
                    residual, effects if one_hot.values is None else times(effects, one_hot.values)
                )
            residual = compensated.two_sum(*residual)
            score = residual if weights is None else times(residual, weights[chunk])
            parts = sliced_double(score)
            products = np.dot(parts, slices.T).reshape(-1, len(columns)).T[: len(numbers)]
            squares = np.sum(score[0] * residual[0]).reshape(1, 1)
            found.append([squares, products, *(_cell_sums(one_hot, score, parts) for one_hot in cells)])
        totals = [compensated.total(np.hstack(terms)) for terms in zip(*found, strict=True)]
        return np.hstack([high for high, _ in totals]), np.hstack([low for _, low in totals])

    def joined(self, left: Double, right: Double) -> Double:
        return add(left, right)


def _cell_sums(one_hot: OneHot, score: Double, parts: np.ndarray) -> np.ndarray:
    """For each cell, terms that add up to its product with the score, whose slices are `parts`."""
    if one_hot.values is not None:
        parts = sliced_double(times(score, one_hot.values))
    return OneHot(one_hot.codes, one_hot.size).cross_dense(parts)


def _gradient(coding: Coding) -> Question[tuple[np.ndarray, float]]:
    """X'We and e'We, each rounded only at the end, where e is the scorer's residuals."""
    high, low = yield _Gradient()
    sums, result = high + low, np.zeros(coding.width)
    parts = [(term, columns) for term in coding.terms[coding.intercept :] for _, columns in term.parts()]
    result[: coding.intercept] = sums[1]
    start = 2
    for term, columns in sorted(parts, key=lambda part: bool(part[0].contrasts)):
        size = int(np.prod(term.sizes))
        result[columns] = term.from_cells(sums[start : start + size, None])[:, 0]
        start += size
    return result, float(sums[0])
