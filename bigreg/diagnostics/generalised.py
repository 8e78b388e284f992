"""The checks of a generalised linear model: its link, calibration, dispersion and zeros."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bigreg.diagnostics.added_columns import curvature
from bigreg.engine import known, together
from bigreg.inference.distributions import ratio, t_p_value
from bigreg.model.estimate import Estimate
from bigreg.prediction.calibration import binned
from bigreg.prediction.outcomes import Observer
from bigreg.scoring.measures import Question, Totals
from bigreg.scoring.scorer import Scored

Row = dict[str, Any]


def is_discrete(family: Any) -> bool:
    """Whether many responses may be zero, so that residuals lie in stripes unless they are binned."""
    return bool(family and family.variance.closed and family.variance.means[0] == 0)


def glm_checks(estimate: Estimate) -> Question[dict[str, Row | None]]:
    """Those of the fields of `Checks` that the model has."""
    family = estimate.scorer().family
    found = yield from together(
        known({}) if estimate.spec.formula.absorbed else _curves(estimate),
        _calibration(Observer.like_fit(estimate.spec, family)),
        _spread(estimate, family) if family.fixed_dispersion else known({}),
    )
    return {name: row for part in found for name, row in part.items()}


def _curves(estimate: Estimate) -> Question[dict[str, Row]]:
    """Score tests for the square of the linear predictor, which is Pregibon's link test, and of each number.

    Most of the deviance of a binary outcome is chance, so `share` is of what the model explains, if less.
    """
    curves = yield from curvature(estimate.fit, estimate.row_scorer())
    pearson, deviance = estimate.fit.solution.rss, estimate.deviance
    gained = curves["share"] * pearson
    curves["share"] = ratio(gained, np.minimum(pearson, gained + max(deviance.null - deviance.residual, 0)))
    link, *rows = (dict(zip(curves, row, strict=True)) for row in zip(*curves.values(), strict=True))
    bend = max((row for row in rows if row["share"] >= 0), key=lambda row: row["share"], default=None)
    return ({"link": link} if link["share"] >= 0 else {}) | ({"bend": bend} if bend else {})


def _calibration(observer: Observer) -> Question[dict[str, Row]]:
    """Hosmer and Lemeshow's test, on tenths. `share` is their mean gap over the spread of the predictions."""
    bins = yield from observer.observing(binned(observer, 10))
    if bins is None or len(bins["bin"]) < 3:
        return {}
    predicted, weight = bins["predicted"], bins["weight"]
    gaps, spread = bins["observed"] - predicted, abs(predicted - np.average(predicted, weights=weight))
    scores = np.nan_to_num(ratio(gaps, bins["std_error"])) ** 2
    row = {name: bins[name][scores.argmax()] for name in ("predicted", "observed")}
    row |= {"statistic": scores.sum(), "p_value": special.chdtrc(len(gaps) - 2, scores.sum())}
    return {"calibration": row | {"share": float(ratio(weight @ abs(gaps), weight @ spread))}}


def _spread(estimate: Estimate, family: Any) -> Question[dict[str, Row]]:
    """Pearson's dispersion and the number of zeros, with normal tests, where the family fixes both.

    Small counts are far from the chi-squared law, so the variance of the first comes from the rows.
    """
    rows, excess, squares, fractions, zeros, expected, variance = yield Totals(partial(_spread_sums, family))
    if family.variance.means[1] == 1 and not fractions:  # The mean of zeros and ones fixes their variance.
        return {}
    z = float(ratio(excess + rows - estimate.fit.df_residual, np.sqrt(squares)))
    found = {"dispersion": {"ratio": estimate.fit.variance, "statistic": z, "p_value": t_p_value(z, np.inf)}}
    if not estimate.spec.weighted:  # Weights may stand for exposure or for repeats, which differ in this.
        z, shares = float(ratio(zeros - expected, np.sqrt(variance))), (zeros / rows, expected / rows)
        test = {"statistic": z, "p_value": t_p_value(z, np.inf)}
        found["zeros"] = {
            "excess": shares[0] - shares[1],
            "observed": shares[0],
            "expected": shares[1],
        } | test
    return found


def _spread_sums(family: Any, scored: Scored) -> list[Any]:
    """In these families the chance of a zero is exp(-deviance / 2), for the deviance of a zero."""
    y, excess, weights = scored.response, np.square(scored.pearson) - 1, scored.prior_weights
    deviance = family.variance.deviance(np.zeros(len(y)), scored.fitted)
    chances = np.exp(-deviance * (0.5 if weights is None else weights / 2))
    counts = [np.count_nonzero(y % 1), np.count_nonzero(y == 0)]
    return [len(y), excess.sum(), excess @ excess, *counts, chances.sum(), chances @ (1 - chances)]
