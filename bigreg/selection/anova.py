"""The table of a model's terms: an analysis of variance, of deviance, or by Wald tests."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from bigreg.covariance.kinds import CovarianceOptions, ErrorKind
from bigreg.design.spec import Spec
from bigreg.errors import ModelError, check_choice
from bigreg.inference import anova as variance
from bigreg.inference.coefficients import Covariance
from bigreg.inference.deviance import deviance_tests, successive
from bigreg.inference.wald import Wald, wald_columns
from bigreg.model.estimate import Estimate
from bigreg.model.fitted import Fitted, covariance_of, own_rows
from bigreg.model.parts import COEFFICIENTS, COVARIANCE, SMOOTHS, SUMS_OF_SQUARES
from bigreg.model.public import public
from bigreg.output.headers import ANOVA_HEADERS, DEVIANCE_HEADERS, WALD_HEADERS
from bigreg.output.table import Table
from bigreg.selection import deviance
from bigreg.selection.judges import by_wald, checked_test
from bigreg.selection.refits import Refits
from bigreg.tables.coefficients import error_notes


@public(COEFFICIENTS, COVARIANCE)
def anova(
    model: Fitted, type: int | str = 1, test: str | None = None, **options: Unpack[CovarianceOptions]
) -> Table:
    """The test of each term, with degrees of freedom from rank.

    Type 1 is sequential, as R's `anova`. Types 2 and 3 are `car::Anova`'s; type 3 is always under sum
    contrasts and has no row for the intercept. "overall" tests all terms at once. Least squares gives an
    analysis of variance, and reads nothing. A glm gives one of deviance, for which it refits; its `test` is
    "Chisq" or "F". Under robust errors, and for other estimators, they are Wald tests. The options are
    those of `vcov`. A gam tests each term given all the others, as mgcv does, whatever the type.
    """
    estimate, errors = model.estimate, ErrorKind.of(options) or model.errors.kind
    kind, test = {"I": "1", "II": "2", "III": "3"}.get(str(type), str(type)), checked_test(estimate, test)
    check_choice("type", int(kind) if kind.isdecimal() else kind, (1, 2, 3, "overall"))
    if SMOOTHS in estimate.parts:
        if kind == "overall":
            raise ModelError("A gam has no overall test; use bigreg.anova(fit.submodel('. ~ 1'), fit).")
        return estimate.term_tests(covariance_of(model, options))
    if by_wald(estimate, errors, test):
        return _wald_table(estimate, covariance_of(model, options), kind, test)
    if SUMS_OF_SQUARES in estimate.parts:
        return _variance_table(estimate, kind)
    with own_rows(model, options) as runner:
        return _deviance_table(Refits(model, runner), kind, test)


def terms_without_refits(estimate: Estimate, covariance: Covariance) -> Table:
    """The tests of terms that need no pass: the analysis of variance, or else Wald tests of type 2."""
    if SMOOTHS in estimate.parts:
        return estimate.term_tests(covariance)
    if SUMS_OF_SQUARES in estimate.parts and not covariance.kind:
        return _variance_table(estimate, "1")
    return _wald_table(estimate, covariance, "2", checked_test(estimate, None))


def _variance_table(estimate: Estimate, kind: str) -> Table:
    fit, title = estimate.fit, "Analysis of Variance Table"
    if kind in ("2", "3"):
        fit = estimate.inner_fit(_under_sum_contrasts(estimate)) if kind == "3" else fit
        columns, title = variance.adjusted(fit, kind == "3"), f"Anova Table ({_type(kind)} tests)"
    else:
        columns = variance.sequential(fit) if kind == "1" else variance.overall(fit)
    return Table(columns, f"{title}\n\nResponse: {estimate.spec.response.label}", headers=ANOVA_HEADERS)


def _deviance_table(refits: Refits, kind: str, test: str) -> Table:
    estimate, labels = refits.model.estimate, refits.scope.labels
    own, fit = estimate.deviance, estimate.fit
    about = f"Model: {own.family}\n\nResponse: {estimate.spec.response.label}"
    dispersion = own.dispersion, estimate.classical().df
    if kind == "1":
        columns = {"term": ["NULL", *labels]} | successive(*deviance.sequential(refits), *dispersion, test)
        title = f"Analysis of Deviance Table\n\n{about}\n\nTerms added sequentially (first to last)\n"
        return Table(columns, title, headers=DEVIANCE_HEADERS[test])
    if kind == "overall":
        labels, title = ["Regression"], f"Analysis of Deviance Table\n\n{about}"
        df, gained = np.array([fit.solution.rank - fit.coding.intercept]), np.array([own.null - own.residual])
    else:
        title = f"Analysis of Deviance Table ({_type(kind)} tests)\n\n{about}"
        df, gained = deviance.adjusted(refits, for_relatives=kind == "3")
    tests = deviance_tests(gained, df, *dispersion, test)
    return Table(
        {"term": labels, "df": df, "deviance": gained, **tests}, title, headers=DEVIANCE_HEADERS[test]
    )


def _wald_table(estimate: Estimate, covariance: Covariance, kind: str, test: str) -> Table:
    wald, terms = Wald(estimate.fit, covariance), estimate.coding.terms[estimate.coding.intercept :]
    labels = [term.label for term in terms]
    if kind == "overall":
        labels, tests = ["Regression"], [wald.overall()]
    elif kind == "1":
        tests = list(map(wald.sequential, terms))
    elif kind == "2" or not any(len(term.variables) > 1 for term in terms):
        tests = wald.adjusted()
    else:
        recoded = estimate.columns_of(_under_sum_contrasts(estimate))
        if recoded is None:
            raise ModelError(
                "Under sum contrasts these terms make another model; add their margins, or use type=2."
            )
        tests = [wald.beyond(np.delete(recoded[1], term.columns, axis=1)) for term in terms]
    columns = {"term": labels} | wald_columns(tests, covariance.df, test == "chisq")
    notes = error_notes(covariance)
    if any(df and np.isnan(statistic) for df, statistic in tests):
        notes.append("The covariance has too low a rank for the empty tests, as with few clusters.")
    title = "Wald test" if kind == "overall" else f"Wald tests ({_type(kind)})"
    return Table(columns, f"{title}\n\nResponse: {estimate.spec.response.label}", notes, WALD_HEADERS[test])


def _under_sum_contrasts(estimate: Estimate) -> Spec:
    return replace(estimate.spec, contrasts=dict.fromkeys(estimate.coding.levels, "sum"))


def _type(kind: str) -> str:
    return f"Type {'I' * int(kind)}"
