"""Plain words on what stands out in a model's checks.

With many rows every test rejects, and with few a large effect may be chance. So a finding needs both: an
effect large enough to matter, and a p-value below `_LEVEL`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_LEVEL = 0.01
_SHARE = 0.01  # Of a sum of squares.
_POWER_SHARE = 0.02
_GAP = 0.05  # Between observed and predicted, as a share of the spread of the predictions.
_DISPERSION = 1.1
_ZEROS = 0.01  # Of the rows.
_CORRELATION = 0.1
_SKEWNESS, _KURTOSIS = 1.0, 2.0
_COOKS_D = 0.5
_LEVERAGE = 0.99
_OPTIMISM = 1.1
_INFLATION = 10**0.5  # Of a standard error: a VIF of 10.
_ALLOWED = "The model's robust standard errors allow for that."
_FOR_DISPERSION = "Use a quasi family, the negative binomial for counts, or robust standard errors."
_NOTHING = "No check shows an effect large enough to matter."

Row = dict[str, Any]


@dataclass(frozen=True)
class Checks:
    """The results of the checks, as plain data; None for those that the model does not have.

    A row's `place` says where it is, in words.
    """

    rows: int
    inflation: dict[str, Any]  # The columns of `vif`.
    aliased: list[str]
    robust: bool  # Whether the model's own errors are.
    separated: Sequence[str] = ()  # The levels that a glm set aside.
    infinite: int = 0  # How many of the aliased columns they account for.
    curve: Row | None = None  # The square that explains most.
    basis: Row | None = None  # The spline that is most in need of more knots.
    power: Row | None = None
    variance: Row | None = None
    serial: Row | None = None
    shape: Row | None = None
    optimism: float | None = None  # The leave-one-out RMSE over that of the fit.
    influential: dict[str, Any] | None = None  # Columns.
    outlier: Row | None = None
    lever: Row | None = None
    link: Row | None = None  # The rest are those of a glm.
    bend: Row | None = None  # As `curve`, on the scale of the link.
    calibration: Row | None = None
    dispersion: Row | None = None
    zeros: Row | None = None


def findings(checks: Checks) -> list[str]:
    """Sentences on the findings, those that bias the coefficients first."""
    kinds = (_of_the_form, _of_the_link, _of_single_rows, _of_the_family, _of_the_errors, _of_the_columns)
    return [finding for kind in kinds for finding in kind(checks)] or [_NOTHING]


def _matters(result: Row, effect: str, least: float) -> bool:
    return abs(result[effect]) >= least and result["p_value"] < _LEVEL


def _of_the_form(checks: Checks) -> Iterator[str]:
    if (basis := checks.basis) and _matters(basis, "share", _SHARE):
        yield (
            f"{basis['term']} has too few knots: a pattern between them holds {basis['share']:.0%} of the "
            f"variance of the residuals. Try k = {2 * basis['k']}."
        )
    if (curve := checks.curve) and _matters(curve, "share", _SHARE):
        yield (
            f"The residuals curve against {curve['term']}: its square would explain {curve['share']:.0%} of "
            f"their variance. Try {_smooth_of(curve['term'])} in a gam, poly(), ns() or a transformation."
        )
    if (power := checks.power) and _matters(power, "share", _POWER_SHARE):
        nearest = round(2 * power["best"]) / 2
        if nearest != 1:
            form = {0: "its logarithm", 0.5: "its square root", -1: "its reciprocal"}
            yield (
                f"Box-Cox prefers the power {power['best']:.2f} of the response. "
                f"Try {form.get(nearest, f'the power {nearest:g}')}."
            )
    if checks.optimism and checks.optimism >= _OPTIMISM:
        yield (
            f"Rows that are left out are predicted {checks.optimism - 1:.0%} worse than the fit suggests. "
            "Try fewer terms, or ridge regression."
        )


def _of_the_link(checks: Checks) -> Iterator[str]:
    if (bend := checks.bend) and _matters(bend, "share", _SHARE):
        yield (
            f"The effect of {bend['term']} is curved: its square would improve the fit by "
            f"{bend['share']:.0%}. Try {_smooth_of(bend['term'])} in a gam, poly(), ns() or a transformation."
        )
    if (link := checks.link) and _matters(link, "share", _SHARE):
        yield (
            f"The link may not suit: the square of the linear predictor would improve the fit by "
            f"{link['share']:.0%}. Try another link, or look for a missing curve or interaction."
        )
    if (bins := checks.calibration) and _matters(bins, "share", _GAP):
        yield (
            f"The predictions are not calibrated: where they average {bins['predicted']:.3g}, the "
            f"observations average {bins['observed']:.3g}. See calibration()."
        )


def _of_the_family(checks: Checks) -> Iterator[str]:
    if (spread := checks.dispersion) and spread["p_value"] < _LEVEL:
        if (ratio := spread["ratio"]) >= _DISPERSION:
            yield (
                f"The response is overdispersed: it varies {ratio:,.2f} times as much as the family allows, "
                f"so classical standard errors should be {ratio**0.5:,.2f} times as large. "
                + (_ALLOWED if checks.robust else _FOR_DISPERSION)
            )
        elif ratio <= 1 / _DISPERSION:
            yield (
                f"The response is underdispersed: it varies only {ratio:.2f} times as much as the family "
                "expects, so classical standard errors are too large. Use a quasi family."
            )
    if (zeros := checks.zeros) and _matters(zeros, "excess", _ZEROS) and zeros["excess"] > 0:
        yield (
            f"There are excess zeros: {zeros['observed']:.1%} of the rows, where the model expects "
            f"{zeros['expected']:.1%}. Allow for overdispersion, or model apart whether the response is zero."
        )


def _smooth_of(term: str) -> str:
    return "s()" if term == "fitted values" else f"s({term})"


def _of_single_rows(checks: Checks) -> Iterator[str]:
    if (outlier := checks.outlier) and outlier["p_value"] < _LEVEL:
        yield (
            f"The largest outlier ({outlier['place']}) lies "
            f"{abs(outlier['student_resid']):,.1f} standard deviations from the fit, too far for "
            f"{checks.rows:,} normal errors. Check its values."
        )
    if (top := checks.influential) and top["place"] and top["cooks_d"][0] >= _COOKS_D:
        yield (
            f"One row ({top['place'][0]}) moves the coefficients by more than their "
            f"uncertainty: its Cook's distance is {top['cooks_d'][0]:.3g}. Compare the fit without it, "
            "by update(exclude=)."
        )
    if (lever := checks.lever) and lever["hat"] >= _LEVERAGE:
        yield (
            f"One row ({lever['place']}) has a leverage of {lever['hat']:.3g}, so it "
            "decides a coefficient alone. Look for a level with one row, or an extreme value."
        )


def _of_the_errors(checks: Checks) -> Iterator[str]:
    if (variance := checks.variance) and _matters(variance, "r_squared", _SHARE):
        yield (
            f"The variance is not constant: the predictors explain {variance['r_squared']:.0%} of the "
            "variation in the squared residuals. "
            + (_ALLOWED if checks.robust else "Use robust standard errors, such as HC3.")
        )
    if (serial := checks.serial) and _matters(serial, "autocorrelation", _CORRELATION):
        yield (
            f"Neighbouring residuals have a correlation of {serial['autocorrelation']:.2f}. If the rows are "
            "in order of time or in groups, use HAC or clustered standard errors."
        )
    shape = checks.shape
    if shape and (_matters(shape, "skewness", _SKEWNESS) or _matters(shape, "excess_kurtosis", _KURTOSIS)):
        yield (
            f"The residuals are far from normal (skewness {shape['skewness']:.3g}, excess kurtosis "
            f"{shape['excess_kurtosis']:.3g}). That matters for prediction intervals, and with many rows "
            "hardly for the tests of the coefficients."
        )


def _of_the_columns(checks: Checks) -> Iterator[str]:
    if checks.separated:
        yield (
            f"The rows with {_listed(list(checks.separated))} have one outcome, and were set aside. "
            "Pool rare levels with lump()."
        )
    if count := max(len(checks.aliased) - checks.infinite, 0):
        which = f"{count:,} of " * bool(checks.infinite) + _listed(checks.aliased)
        yield f"Other columns explain {which} exactly, so there is no estimate for that."
    inflation = zip(checks.inflation["se_inflation"], checks.inflation["term"], strict=True)
    if inflated := sorted((pair for pair in inflation if _INFLATION <= pair[0] < math.inf), reverse=True):
        yield (
            f"Collinearity widens the standard errors of {_listed([term for _, term in inflated])}, up to "
            f"{inflated[0][0]:,.1f} times. That is usual with powers and interactions, and does not "
            "harm predictions."
        )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")
