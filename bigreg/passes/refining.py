"""The pass that measures, in twice float64's digits, how far coefficients are from least squares."""

from dataclasses import dataclass

import numpy as np

from bigreg.design.coding import Coding
from bigreg.linalg.block import Strip
from bigreg.linalg.compensated import Double, add, halves, totals, two_product, two_sum
from bigreg.passes.questions import Measure, Question
from bigreg.passes.scoring import Scored

_CHUNK = 8192  # Rows whose temporaries stay in cache.


@dataclass(frozen=True, eq=False)
class _Gradient(Measure):
    """The sums of w e e, and of w e times a one, the numbers and the cells of the scorer's coefficients."""

    def of(self, scored: Scored) -> Double | None:
        multiplier, rows = scored.scorer.coefficients, scored.rows
        numbers, strips = multiplier.numbers(scored.matrix), multiplier.strips(scored.matrix)
        slopes, tables = -multiplier.slopes[:, 0], [-table.effects[:, 0] for table in multiplier.tables]
        response, offset, weights = rows.response, rows.offset, rows.weights
        result = None
        for first in range(0, len(rows), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            columns = [_Column(column[chunk]) for column in numbers]
            cells = [strip.rows(chunk) for strip in strips]
            factors = [None if strip.values is None else _Column(strip.values) for strip in cells]
            residual = two_sum(response[chunk], -multiplier.constant[0])
            if offset is not None:
                residual = add(residual, (-offset[chunk], np.zeros(())))
            for column, slope in zip(columns, slopes, strict=True):
                residual = add(residual, two_product(column.halves, halves(slope)))
            for strip, factor, table in zip(cells, factors, tables, strict=True):
                entries = table.take(strip.codes)
                part = two_product(factor.halves, halves(entries)) if factor else (entries, np.zeros(()))
                residual = add(residual, part)
            residual = two_sum(*residual)
            score = (
                residual if weights is None else _Column(weights[chunk]).times(residual, halves(residual[0]))
            )
            split = halves(score[0])
            sums = [(_total(score[0] * residual[0]), np.zeros(1)), totals(score, _total)]
            sums += [totals(column.times(score, split), _total) for column in columns]
            for strip, factor in zip(cells, factors, strict=True):
                sums.append(
                    totals(
                        factor.times(score, split) if factor else score, Strip(strip.codes, strip.size).sums
                    )
                )
            high, low = map(np.concatenate, zip(*sums, strict=True))
            result = self.merge(result, (high, low))
        return result

    def joined(self, left: Double, right: Double) -> Double:
        return add(left, right)


class _Column:
    def __init__(self, values: np.ndarray) -> None:
        self.values = values.astype(float, copy=False)
        self.halves = halves(self.values)

    def times(self, other: Double, split: Double) -> Double:
        """`split` is the halves of the other's value."""
        product, error = two_product(self.halves, split)
        return product, error + self.values * other[1]


def _total(values: np.ndarray) -> np.ndarray:
    return values.sum(keepdims=True)


def gradient(coding: Coding) -> Question[tuple[np.ndarray, float]]:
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
