"""The methods that check a model against its rows.

Each takes `data=` for rows that have moved, and the engine's options. With weights, the tests are of the
residuals times the roots of the weights.
"""

from collections.abc import Iterable
from numbers import Real
from typing import Any, Unpack

import numpy as np

from bigreg.diagnostics import residuals
from bigreg.diagnostics.boxcox import BoxCox, profile
from bigreg.diagnostics.diagnosis import Diagnosis, diagnosis
from bigreg.diagnostics.durbin_watson import serial_correlation
from bigreg.engine import Options
from bigreg.errors import DataError, ModelError, OptionError, check_choice
from bigreg.inference.serial import ALTERNATIVES
from bigreg.model.fitted import Fitted, ask, own_rows
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    LEAST_SQUARES,
    LEVERAGE,
    MOMENTS,
    RESIDUALS,
)
from bigreg.model.public import public
from bigreg.output.table import Table
from bigreg.scoring.residuals import QUARTILES, quantiles_of_residuals

_MAX_VALUES = 1000


@public(COEFFICIENTS)
def residual_quantiles(
    model: Fitted, probabilities: Iterable[float] = QUARTILES, *, data: Any = None, **options: Unpack[Options]
) -> Table:
    """Exact quantiles of the residuals: one pass up to 65,536 rows, and two up to about a billion."""
    wanted = _numbers("probabilities", probabilities, 0, 1)
    found = ask(model, quantiles_of_residuals(wanted), options, data)
    return Table({"probability": wanted, "resid": found}, "Quantiles of the residuals")


@public(COEFFICIENTS, LEAST_SQUARES, LEVERAGE)
def loocv(model: Fitted, *, data: Any = None, **options: Unpack[Options]) -> Table:
    """The error of predicting each row from all the others, in one pass; null if a leverage is one."""
    row = ask(model, residuals.leave_one_out(model.estimate), options, data)
    return Table.of_row(row, "Leave-one-out cross-validation")


@public(COEFFICIENTS, LEAST_SQUARES)
def breusch_pagan(model: Fitted, *, data: Any = None, **options: Unpack[Options]) -> Table:
    """The test of a variance that depends on the predictors and effects, as `lmtest::bptest`. One pass."""
    row = ask(model, residuals.breusch_pagan(model.estimate), options, data)
    return Table.of_row(row, "Studentised Breusch-Pagan test")


@public(COEFFICIENTS, LEAST_SQUARES, MOMENTS)
def durbin_watson(
    model: Fitted, alternative: str = "greater", *, data: Any = None, **options: Unpack[Options]
) -> Table:
    """The test of correlation between neighbouring residuals, as `lmtest::dwtest`. One pass.

    `alternative` says that it is "greater" than zero, "less", or either ("two.sided").
    """
    check_choice("alternative", alternative, ALTERNATIVES)
    question = serial_correlation(model.estimate.fit, model.estimate.row_scorer(), alternative)
    return Table.of_row(ask(model, question, options, data), "Durbin-Watson test")


@public(COEFFICIENTS, RESIDUALS)
def jarque_bera(model: Fitted, *, data: Any = None, **options: Unpack[Options]) -> Table:
    """The test of normal residuals, from their skewness and kurtosis. One pass."""
    return Table.of_row(
        ask(model, residuals.jarque_bera(model.estimate.scale), options, data), "Jarque-Bera test"
    )


@public(COEFFICIENTS, LEAST_SQUARES, MOMENTS)
def boxcox(
    model: Fitted, powers: Iterable[float] | None = None, *, data: Any = None, **options: Unpack[Options]
) -> BoxCox:
    """The log-likelihood of each power of a positive response, as `MASS::boxcox`, in one pass for all.

    By default the powers go from -2 to 2 in tenths. The result has `best`, `interval()` and `plot()`.
    """
    if model.spec.formula.offsets:
        raise ModelError("An offset is on the scale of the response, so Box-Cox cannot transform that.")
    grid = _numbers("powers", np.arange(-20, 21) / 10 if powers is None else powers, -100, 100)
    found = ask(model, profile(model.estimate, grid), options, data)
    if found is None:
        raise DataError(
            f"Box-Cox needs a positive response, and {model.spec.response.label} is not always; "
            "add a constant to it in the formula."
        )
    return found


@public(COEFFICIENTS, COVARIANCE)
def diagnose(model: Fitted, *, data: Any = None, **options: Unpack[Options]) -> Diagnosis:
    """The checks that suit the model, and what stands out, in the passes of `residual_quantiles`."""
    with own_rows(model, options, data) as runner:
        question = diagnosis(model.estimate, runner.source, model.errors.kind.robust)
        return runner.run(model.estimate.asking(question, runner))


def _numbers(option: str, given: object, low: float, high: float) -> list[float]:
    values: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not 0 < len(values) <= _MAX_VALUES or not all(
        isinstance(v, Real) and low <= float(v) <= high for v in values
    ):
        raise OptionError(f"{option} must be from 1 to {_MAX_VALUES:,} numbers between {low} and {high}.")
    return [float(value) for value in values]
