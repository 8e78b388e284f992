"""What is left of further columns once the model's own are projected out: Box-Cox, and tests of curvature.

The columns are many and nearly collinear, so each is projected alone, by sums of squares. They are
centred or have the fitted values taken off first, which leaves little to cancel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bigreg.design.coding import Monomial
from bigreg.inference.distributions import f_test, ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.linalg.triangular import column_norms
from bigreg.passes.questions import Measure, Question, Totals, at_once
from bigreg.passes.scoring import Scored

_SPANNED = 1e-9  # A column with less than this share of its squares left lies in the model already.


@dataclass(frozen=True, eq=False)
class _Projections(Measure):
    """For each row z of `added(scored)`, weighted: z'z, z'1, z'e and U'z, with U the whitened columns."""

    added: Callable[[Scored], np.ndarray]
    width: int

    def of(self, scored: Scored) -> np.ndarray:
        z = self.added(scored)
        weighted = z if scored.weights is None else z * scored.weights
        sums = [np.einsum("ij,ij->i", weighted, z), weighted.sum(axis=1), np.dot(z, scored.scores)]
        return np.vstack([*sums, scored.scorer.whitener.transposed_times(scored.matrix, weighted)])


def _transformed(powers: np.ndarray, centre: float, scored: Scored) -> np.ndarray:
    """A one, then each transformation, made to follow the response near `centre`, less the fit."""
    result = np.ones((1 + len(powers), len(scored.rows)))
    logs, rest = _logs(scored, centre), centre - scored.linear
    with np.errstate(over="ignore"):
        for power, out in zip(powers, result[1:], strict=True):
            np.multiply(logs, power or 1, out=out)
            if power:
                np.expm1(out, out=out)
            out *= centre / (power or 1)
            out += rest
    return result


def _logs(scored: Scored, centre: float) -> np.ndarray:
    """Zero stands in for the log of what is not positive, which `_log_totals` counts."""
    response = scored.rows.response
    return np.log(response / centre, out=np.zeros(len(response)), where=response > 0)


def _log_totals(centre: float, scored: Scored) -> list[float]:
    return [_logs(scored, centre).sum(), int(np.count_nonzero(scored.rows.response <= 0))]


def boxcox(fit: Fit, total_weight: float, powers: Sequence[float]) -> Question[Columns | None]:
    """The profile log-likelihood on the scale of `MASS::boxcox`. None unless the response is positive."""
    grid, rows = np.array(powers, dtype=float), fit.counts.nobs
    centre = float(np.linalg.norm(fit.factor[:, -1]) / np.sqrt(total_weight)) or 1.0
    projections = _Projections(partial(_transformed, grid, centre), 1 + len(grid))
    sums, (logs, not_positive) = yield at_once(projections, Totals(partial(_log_totals, centre)))
    if not_positive:
        return None
    # MASS transforms the response over its geometric mean, which differs by a scale and a constant.
    mean_log, inside = logs / rows, sums[3:]
    with np.errstate(all="ignore"):
        rss = sums[0] - np.square(inside).sum(axis=0)
        if rss[0] > _SPANNED * sums[0, 0]:
            shift = -centre * (1 + special.boxcox(np.exp(mean_log), grid))
            rss[1:] += shift * (2 * (sums[1] - inside[:, 0] @ inside)[1:] + shift * rss[0])
        log_lik = -rows * (np.log(rss[1:]) / 2 - np.log(centre) - grid * mean_log)
    return {"power": grid, "log_lik": log_lik}


def _squares(
    monomials: Sequence[Monomial], centres: np.ndarray, scales: np.ndarray, scored: Scored
) -> np.ndarray:
    result = np.array([scored.linear, *map(scored.rows.product, monomials)], dtype=float)
    result -= centres[:, None]
    result *= scales[:, None]
    return np.square(result, out=result)


def curvature(fit: Fit) -> Question[Columns]:
    """The F test of adding the square of the fitted values, and of each number that is a term of its own.

    These are the tests of `car::residualPlots`. `share` is how much of the residual sum of squares goes.
    """
    terms = [term for term in fit.coding.terms if term.shape == (1,) and not term.contrasts]
    monomials = [next(term.parts())[0] for term in terms]
    places = [-1, *(term.start for term in terms)]
    centres = fit.factor[0, places] / fit.factor[0, 0] if fit.coding.intercept else np.zeros(len(places))
    norms = column_norms(fit.factor[:, places])  # Without units, fourth powers cannot overflow.
    sums = yield _Projections(
        partial(_squares, monomials, centres, 1 / np.where(norms, norms, 1)), len(places)
    )
    left = sums[0] - np.square(sums[3:]).sum(axis=0)
    gained = np.where(left > _SPANNED * sums[0], ratio(sums[2] ** 2, left), np.nan)
    df = fit.df_residual - 1
    statistic, p_value = f_test(ratio(gained * df, fit.solution.rss - gained), 1, 1.0, df)
    return {
        "term": ["fitted values", *(term.label for term in terms)],
        "share": ratio(gained, fit.solution.rss),
        "statistic": statistic,
        "p_value": p_value,
    }
