"""What is left of further columns once the model's own are projected out: Box-Cox, and tests of curvature.

The columns are many and nearly collinear, so each is projected alone, by sums of squares. They are
centred or have the fitted values taken off first, which leaves little to cancel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import special

from bigreg.design.coding import Monomial
from bigreg.inference.distributions import f_test, ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.linalg.triangular import column_norms
from bigreg.scoring.measures import Measure, Question
from bigreg.scoring.scorer import Scored, Scorer

_RUN = 4096  # Rows that are copied at once, so that they stay in cache.
_SPANNED = 1e-9  # A column with less than this share of its squares left lies in the model already.


def _projections(scored: Scored, z: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row of z, weighted: z'z, z'other and U'z, with U the whitened columns."""
    whitener, size = scored.scorer.whitener, len(other)
    weighted = z if scored.weights is None else z * scored.weights
    columns = [other, np.ones(size), *whitener.numbers(scored.matrix)]
    cross = np.zeros((len(columns), len(z)))
    for run in (slice(start, start + _RUN) for start in range(0, size, _RUN)):
        cross += np.dot(np.array([column[run] for column in columns]), weighted[:, run].T)
    cells = [np.zeros((0, len(z)))]
    for one_hot in whitener.one_hots(scored.matrix):
        indicators = one_hot.transposed()
        cells.append(np.column_stack([indicators @ row for row in weighted]))  # Sooner than transposing z.
    inside = whitener.number_rows.T @ cross[1:] + whitener.cell_rows.T @ np.vstack(cells)
    return np.vstack([np.vecdot(weighted, z), cross[0], inside])


@dataclass(frozen=True, eq=False)
class _Transformations(Measure):
    """The projections of a one and of each transformation, below the sum of the logs of the response.

    In units of `centre`, each is made to follow the response near one, and has the fit taken off.
    """

    powers: np.ndarray
    centre: float

    @property
    def width(self) -> int:
        return 1 + len(self.powers)

    def of(self, scored: Scored) -> np.ndarray:
        if scored.response.min(initial=1) <= 0:
            return np.array(np.nan)
        logs, rest = np.log(scored.response / self.centre), 1 - scored.linear / self.centre
        z = np.empty((self.width, len(logs)))
        z[0] = 1
        with np.errstate(all="ignore"):
            _transform(logs, self.powers, rest, z[1:])
            return np.vstack([np.full(self.width, logs.sum()), _projections(scored, z, z[0])])


def _transform(logs: np.ndarray, powers: np.ndarray, added: np.ndarray, out: np.ndarray) -> None:
    """Write (y^power - 1) / power + added, for each power.

    Each comes from the one before, outward from zero, so that evenly spaced powers cost two exponentials
    in all. The terms of each sum have one sign, and nothing cancels.
    """
    out[powers == 0] = logs + added
    for side in (powers > 0, powers < 0):
        reached, step, excess = 0.0, np.nan, np.zeros(len(logs))  # `excess` is y^reached - 1.
        for place in sorted(np.flatnonzero(side), key=lambda place: abs(powers[place])):
            if not math.isclose(reached + step, powers[place], rel_tol=1e-14):
                step = powers[place] - reached
                growth = np.expm1(step * logs)
                factor = 1 + growth
            reached += step
            excess *= factor
            excess += growth
            np.multiply(excess, 1 / reached, out=out[place])
            np.add(out[place], added, out=out[place])


def boxcox(fit: Fit, total_weight: float, powers: Sequence[float]) -> Question[Columns | None]:
    """The profile log-likelihood on the scale of `MASS::boxcox`. None unless the response is positive."""
    grid, rows = np.array(powers, dtype=float), fit.counts.nobs
    centre = float(column_norms(fit.factor[:, -1:])[0] / np.sqrt(total_weight)) or 1.0
    sums = yield _Transformations(grid, centre)
    if np.isnan(sums).all():
        return None
    # MASS transforms the response over its geometric mean, which differs by a scale and a constant.
    mean_log, squares, totals, inside = sums[0, 0] / rows, sums[1], sums[2], sums[3:]
    with np.errstate(all="ignore"):
        rss = squares - np.square(inside).sum(axis=0)
        if rss[0] > _SPANNED * squares[0]:
            shift = -1 - special.boxcox(np.exp(mean_log), grid)
            rss[1:] += shift * (2 * (totals - inside[:, 0] @ inside)[1:] + shift * rss[0])
        return {"power": grid, "log_lik": -rows * (np.log(rss[1:]) / 2 - grid * mean_log)}


@dataclass(frozen=True, eq=False)
class _Squares(Measure):
    """The projections of the squares of the fitted values and of some numbers, against the residuals."""

    monomials: Sequence[Monomial]
    centres: np.ndarray
    scales: np.ndarray

    @property
    def width(self) -> int:
        return len(self.centres)

    def of(self, scored: Scored) -> np.ndarray:
        z = np.empty((self.width, len(scored.rows)))
        columns = chain([scored.linear], map(scored.rows.product, self.monomials))
        for column, centre, scale, out in zip(columns, self.centres, self.scales, z, strict=True):
            np.subtract(column, centre, out=out, dtype=float)
            out *= scale
            out *= out
        return _projections(scored, z, scored.residuals)


def curvature(fit: Fit, scorer: Scorer) -> Question[Columns]:
    """The F test of adding the square of the fitted values, and of each number that is a term of its own.

    These are the tests of `car::residualPlots`. `share` is how much of the residual sum of squares goes.
    """
    terms = [term for term in fit.coding.terms if term.shape == (1,) and not term.contrasts]
    monomials = [next(term.parts())[0] for term in terms]
    places = [-1, *(term.start for term in terms)]
    centres = fit.factor[0, places] / fit.factor[0, 0] if fit.coding.intercept else np.zeros(len(places))
    if scorer.spec.formula.offsets:
        centres[0] = 0  # The fitted values lie outside the model, so centring them would change the test.
    norms = column_norms(fit.factor[:, places])  # Without units, fourth powers cannot overflow.
    sums = yield _Squares(monomials, centres, 1 / np.where(norms, norms, 1))
    left = sums[0] - np.square(sums[2:]).sum(axis=0)
    gained = np.where(left > _SPANNED * sums[0], ratio(sums[1] ** 2, left), np.nan)
    df = fit.df_residual - 1
    statistic, p_value = f_test(ratio(gained * df, fit.solution.rss - gained), 1, 1.0, df)
    return {
        "term": ["fitted values", *(term.label for term in terms)],
        "share": ratio(gained, fit.solution.rss),
        "statistic": statistic,
        "p_value": p_value,
    }
