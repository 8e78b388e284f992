"""The check that each spline has enough knots: whether its residuals still follow a pattern between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bigreg.engine import once, together
from bigreg.estimators.gam.fit import PenalisedFit
from bigreg.estimators.gam.terms import Smooth
from bigreg.expressions.interpreter import Interpreter
from bigreg.expressions.values import Coded
from bigreg.expressions.vectors import count_below, numbers
from bigreg.formula.terms import by_variable
from bigreg.scoring.measures import Measure, Question
from bigreg.scoring.scorer import Scored

_BINS = 4  # Between two knots.


@dataclass(frozen=True, eq=False)
class _BinnedScores(Measure):
    """The scores and weights of narrow bins of a spline's variable, for each level of its `by`."""

    smooth: Smooth

    def of(self, scored: Scored) -> np.ndarray:
        rows, spline, by = scored.rows, self.smooth.spline, by_variable(self.smooth.label)
        assert spline is not None
        interpreter = Interpreter(
            rows.spec.variables[self.smooth.label].inputs, rows.spec.basis, scored.batch.table
        )
        x, count = numbers(interpreter.run(self.smooth.argument)), (len(spline.knots) - 1) * _BINS
        edges = np.interp(np.arange(1, count) / _BINS, np.arange(len(spline.knots)), spline.knots)
        bins = count_below(edges, spline.wrapped(rows.pick(x)), inclusive=True)
        levels, times = 1, np.ones(len(rows))
        if by and isinstance(rows.values[by], Coded):
            bins, levels = bins + count * scored.matrix.codes[by], len(scored.matrix.coding.levels[by])
        elif by:
            times = rows.number(by).astype(float)
        weights = times**2 if scored.weights is None else times**2 * scored.weights
        return np.array(
            [np.bincount(bins, each, levels * count) for each in (times * scored.scores, weights)]
        )


def tightest_basis(fit: PenalisedFit, dispersion: float) -> Question[dict[str, Any] | None]:
    """The spline whose residuals vary most between bins, with the score test and the share of that."""
    splines = {smooth.label: smooth for smooth in fit.problem.smooths if smooth.spline}
    binned, found = (yield from together(*(once(_BinnedScores(each)) for each in splines.values()))), []
    for smooth, (scores, weights) in zip(splines.values(), binned, strict=True):
        used = fit.penalised.edf[[other.label == smooth.label for other in fit.problem.smooths]].sum()
        gained, df = (scores[weights > 0] ** 2 / weights[weights > 0]).sum(), np.count_nonzero(weights) - used
        if df > 1 and smooth.spline and fit.solution.rss:
            test = {"statistic": gained / dispersion, "p_value": special.chdtrc(df, gained / dispersion)}
            share = max(gained - df * dispersion, 0.0) / fit.solution.rss
            found.append({"term": smooth.label, "k": len(smooth.spline.knots), "share": share, **test})
    return max(found, key=lambda row: row["share"], default=None)
