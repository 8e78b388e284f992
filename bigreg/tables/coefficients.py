"""The methods that give a model's coefficients, their errors and the measures of the whole fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from bigreg.covariance.kinds import ClusterOptions, CovarianceOptions, ErrorKind
from bigreg.engine import known, together
from bigreg.inference.coefficients import Covariance, coefficient_tests, confidence_limits, covariance_matrix
from bigreg.model.estimate import Estimate
from bigreg.model.fitted import Fitted, M, OwnErrors, covariance_of, covariance_program, own_rows
from bigreg.model.parts import COEFFICIENTS, COVARIANCE
from bigreg.model.public import public
from bigreg.output.headers import COMPARISON_HEADERS
from bigreg.output.matrix import MatrixTable
from bigreg.output.summary import Summary
from bigreg.output.table import Table, plain

if TYPE_CHECKING:
    import polars as pl


@public(COEFFICIENTS)
def coef(model: Fitted) -> dict[str, float | None]:
    """The estimates by R's names for them; None for an aliased one."""
    return dict(zip(model.estimate.coding.names, map(plain, model.estimate.coefficients), strict=True))


@public()
def summary(model: Fitted, residuals: bool = False, **options: Unpack[CovarianceOptions]) -> Any:
    """The coefficients and the overall measures, which print as R's `summary` does.

    `residuals=True` adds their exact quartiles, for about two passes. The options are those of `vcov`.
    A model without standard errors gives a plain table.
    """
    estimate, kind = model.estimate, ErrorKind.of(options)
    if COVARIANCE not in estimate.parts and not (kind or residuals):
        return overview(model)
    estimate.require("This summary", COVARIANCE)
    with own_rows(model, options) as runner:
        quartiles: Any = known(None)
        if residuals:
            from bigreg.scoring.residuals import quantiles_of_residuals

            quartiles = estimate.asking(quantiles_of_residuals(), runner)
        return summary_of(model, *runner.run(together(covariance_program(model, runner, kind), quartiles)))


def summary_of(model: Fitted, covariance: Covariance, quartiles: Sequence[float] | None) -> Summary:
    estimate = model.estimate
    facts = {"intercept": model.spec.formula.intercept, "weighted": model.spec.weighted}
    usual = Summary(
        call_of(model),
        Table(coefficient_tests(estimate.fit, covariance)),
        _statistics(estimate, covariance) | facts,
        dict(estimate.counts.missing),
        quartiles,
        error_notes(covariance),
    )
    return estimate.summary(usual, covariance)


@public()
def tidy(
    model: Fitted, level: float = 0.95, *, exponentiate: bool = False, **options: Unpack[CovarianceOptions]
) -> "pl.DataFrame":
    """A row for each coefficient, with its test and confidence limits if the model has standard errors.

    An aliased coefficient has nulls. `exponentiate=True` gives the estimates and limits as ratios, such as
    odds ratios, and like broom leaves the errors and tests as they are. The options are those of `vcov`.
    """
    if COVARIANCE not in model.estimate.parts and not ErrorKind.of(options):
        return exponentiated(overview(model).to_polars(), exponentiate)
    covariance, fit = covariance_of(model, options), model.estimate.fit
    table = Table(coefficient_tests(fit, covariance) | confidence_limits(fit, covariance, level))
    return exponentiated(table.to_polars(), exponentiate)


def exponentiated(frame: "pl.DataFrame", wanted: bool) -> "pl.DataFrame":
    names = [name for name in ("estimate", "conf_low", "conf_high") if wanted and name in frame]
    return frame.with_columns(frame[name].exp() for name in names)


@public()
def glance(model: Fitted, **options: Unpack[CovarianceOptions]) -> "pl.DataFrame":
    """One row of overall measures. Under robust errors the overall F is a Wald test."""
    estimate, robust = model.estimate, (ErrorKind.of(options) or model.errors.kind).robust
    statistics = _statistics(estimate, covariance_of(model, options)) if robust else estimate.statistics()
    return Table.of_row(statistics).to_polars()


@public(COEFFICIENTS, COVARIANCE)
def confint(model: Fitted, level: float = 0.95, **options: Unpack[CovarianceOptions]) -> Table:
    """Confidence limits for the coefficients. The options are those of `vcov`."""
    limits = confidence_limits(model.estimate.fit, covariance_of(model, options), level)
    headers = {"conf_low": f"{50 * (1 - level):.6g} %", "conf_high": f"{50 * (1 + level):.6g} %"}
    return Table({"term": model.estimate.coding.names} | limits, headers=headers)


@public(COEFFICIENTS, COVARIANCE)
def vcov(model: Fitted, **options: Unpack[CovarianceOptions]) -> Table:
    """The covariance of the coefficients; `numpy.asarray` gives the bare matrix.

    Without options it is the model's own. These take one pass: `vcov="HC0"` to `"HC3"`, as
    `sandwich::vcovHC`; `cluster_by=` one to four columns, whose tests have the fewest clusters less one as
    degrees of freedom; `vcov="HAC"` with `lags=`, as `NeweyWest` without prewhitening, in the order of the
    rows; and `vcov="DK"` with `time=` and `lags=`, Driscoll and Kraay's for panels. `data=` gives the fit's
    rows if they have moved, and the other options are the engine's.
    """
    matrix = covariance_matrix(model.estimate.fit, covariance_of(model, options))
    return MatrixTable(model.estimate.coding.names, matrix)


@public(COVARIANCE)
def with_vcov(model: M, vcov: str | None = None, **options: Unpack[ClusterOptions]) -> M:
    """This model with the errors of `vcov`'s options as its own, which are saved with it.

    Tests and intervals then use them with no more reading, and tests of terms become Wald tests. Models that
    follow from it have the same kind of errors. `vcov="classical"` goes back.
    """
    asked = {**options, "vcov": vcov}
    kind, covariance = ErrorKind.of(asked) or model.errors.kind, covariance_of(model, asked)
    return replace(model, errors=OwnErrors(kind, covariance if kind.robust else None))


@public(COEFFICIENTS, COVARIANCE)
def wald(model: Fitted, *hypotheses: str, **options: Unpack[CovarianceOptions]) -> Table:
    """The joint F test of linear hypotheses such as "a - 2*b = 1", as `car::linearHypothesis`.

    A side left out is zero, and a term's label tests all its coefficients. The options are `vcov`'s.
    """
    from bigreg.inference.hypotheses import wald_test

    covariance = covariance_of(model, options)
    columns = wald_test(model.estimate.fit, covariance, hypotheses)
    title = "\n".join(["Linear hypothesis test\n\nHypothesis:", *hypotheses, ""])
    return Table(columns, title, error_notes(covariance), COMPARISON_HEADERS)


def call_of(model: Fitted) -> str:
    return model.estimator.call.text(model.spec, model.rows.name)


def overview(model: Fitted) -> Table:
    """The call and the coefficients, as which a model prints."""
    columns: dict[str, Any] = {"term": model.estimate.coding.names, "estimate": model.estimate.coefficients}
    return Table(columns, f"Call:\n{call_of(model)}\n\nCoefficients:", headers={"estimate": "Estimate"})


def error_notes(covariance: Covariance) -> list[str]:
    return [f"Standard errors: {covariance.kind}"] if covariance.kind else []


def _statistics(estimate: Estimate, covariance: Covariance) -> dict[str, Any]:
    statistics = estimate.statistics()
    if not (covariance.kind and "statistic" in statistics):
        return statistics
    from bigreg.inference.wald import Wald, wald_columns

    test = wald_columns([Wald(estimate.fit, covariance).overall()], covariance.df)
    return (
        statistics
        | {name: float(test[name][0]) for name in ("statistic", "p_value")}
        | {"df_wald": covariance.df}
    )
