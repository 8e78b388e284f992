"""The methods that describe a model's columns: their collinearity, correlations and scales."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from bigreg.covariance.kinds import CovarianceOptions
from bigreg.engine import Options
from bigreg.errors import check_choice
from bigreg.inference import collinearity
from bigreg.inference.collinearity import ColumnMoments
from bigreg.inference.fit import Fit
from bigreg.model.estimate import Estimate
from bigreg.model.fitted import Fitted, ask, covariance_of
from bigreg.model.parts import COEFFICIENTS, COVARIANCE, DEVIANCE, MOMENTS
from bigreg.model.public import public
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Partial
from bigreg.moments.working import Working
from bigreg.output.matrix import MatrixTable
from bigreg.output.table import Table
from bigreg.scoring.measures import Auxiliary, Question
from bigreg.scoring.scorer import Scored


@public(COEFFICIENTS, COVARIANCE)
def vif(model: Fitted) -> Table:
    """Each term's generalised variance inflation and tolerance. `se_inflation` is GVIF^(1/(2 df))."""
    return Table(collinearity.variance_inflation(model.estimate.fit))


@public(COEFFICIENTS, COVARIANCE)
def condition_indices(model: Fitted, center: bool = False) -> Table:
    """Belsley's condition indices, with each coefficient's share of variance in each dimension."""
    check_choice("center", center, (False, True))
    fit = model.estimate.fit
    notes = [f"Aliased, and left out: {', '.join(fit.aliased)}"] if fit.aliased else []
    return Table(collinearity.condition_indices(fit, center), notes=notes)


@public(COEFFICIENTS)
def correlations(model: Fitted, *, data: Any = None, **options: Unpack[Options]) -> Table:
    """The correlations of the response and the model's columns. Only `lm` has them without a pass."""
    moments = ask(model, column_moments(model.estimate), options, data)
    return _among_columns(model.estimate, moments.correlations())


@public(COEFFICIENTS)
def partial_correlations(model: Fitted, *, data: Any = None, **options: Unpack[Options]) -> Table:
    """Like `correlations`, but of each pair given all the other columns, and any absorbed effects."""
    estimate = model.estimate
    if model.spec.formula.absorbed:
        if DEVIANCE in estimate.parts:  # Its own triangle has the working response and weights.
            estimate = ask(model, estimate.regression(_observed), options, data)
        moments = ColumnMoments.of_centred(estimate.data_fit)
    else:
        moments = ask(model, column_moments(estimate), options, data)
    return _among_columns(estimate, moments.partial_correlations())


@public(COEFFICIENTS, COVARIANCE)
def standardized(model: Fitted, **options: Unpack[CovarianceOptions]) -> Table:
    """The coefficients in standard deviations of their columns, and of the response except in a glm."""
    estimate = model.estimate
    sds = ask(model, column_moments(estimate), options).sds
    nobs = estimate.counts.nobs  # `sds` divide by the rows, and R's by one fewer.
    scales = sds[:-1] / (np.sqrt(1 - 1 / nobs) if DEVIANCE in estimate.parts else sds[-1] or np.nan)
    columns = collinearity.standardized(estimate.fit, covariance_of(model, options), scales)
    return Table(columns, headers={"estimate": "Estimate", "std_error": "Std. Error"})


def data_moments(estimate: Estimate) -> Question[Partial]:
    """The partial of the model's columns and its response, under the rows' own weights."""
    if MOMENTS in estimate.parts and estimate.moments is not None:
        return estimate.moments
    spec = estimate.spec
    problem = _observed if DEVIANCE in estimate.parts else _target
    partial = yield Auxiliary(Layout.of(spec.formula, spec.variables), problem)
    return replace(partial, levels=estimate.levels)  # A level whose rows have no weight still has a column.


def column_moments(estimate: Estimate) -> Question[ColumnMoments]:
    partial = yield from data_moments(estimate)
    return ColumnMoments.of(
        estimate.fit if MOMENTS in estimate.parts else Fit.of(estimate.spec, partial), partial
    )


def _target(scored: Scored) -> Working:
    return Working.of(scored.rows)


def _observed(scored: Scored) -> Working:
    """An offset is on the scale of the link, so it cannot be taken off the response."""
    return Working(scored.rows, scored.response, scored.prior_weights)


def _among_columns(estimate: Estimate, matrix: np.ndarray) -> Table:
    coding = estimate.coding
    return MatrixTable([estimate.spec.response.label, *coding.names[coding.intercept :]], matrix)
