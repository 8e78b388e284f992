"""Tests between nested models."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Unpack

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.engine import Options
from bigreg.errors import ModelError, OptionError
from bigreg.inference.anova import between_models
from bigreg.inference.deviance import successive
from bigreg.inference.wald import Test, Wald, wald_columns
from bigreg.model.fitted import Fitted, covariance_program, own_rows
from bigreg.model.parts import COEFFICIENTS, COVARIANCE, DEVIANCE, LEAST_SQUARES
from bigreg.model.public import public
from bigreg.output.headers import COMPARISON_HEADERS, DEVIANCE_HEADERS, WALD_HEADERS
from bigreg.output.table import Table
from bigreg.selection.anova import anova as terms_table
from bigreg.selection.judges import by_wald, checked_test
from bigreg.selection.nesting import check_nested, check_same_rows


@public()
def anova(*models: Any, test: str | None = None, data: Any = None, **options: Unpack[Options]) -> Table:
    """Test each model against the one before it, in either order, as R's `anova`.

    The models must be nested and fitted to the same rows. One model gives its own table. Least squares gives
    F tests and `glm` an analysis of deviance, from no pass. If a model has robust errors, and for other
    estimators, each is a Wald test in the larger model of the two.
    """
    reading: dict[str, Any] = {**options, "data": data}
    if len(models) == 1 and isinstance(models[0], Fitted):
        return terms_table(models[0], test=test, **reading)
    check_comparable(models)
    estimates, kind = [model.estimate for model in models], errors_among(models)
    listed = "".join(
        f"\nModel {number}: {model.spec.formula.text}" for number, model in enumerate(models, start=1)
    )
    largest = min(estimates, key=lambda estimate: estimate.fit.df_residual)
    df_residual, test = np.array([each.fit.df_residual for each in estimates]), checked_test(largest, test)
    if not kind.robust and LEAST_SQUARES in largest.parts and test != "chisq":
        columns = between_models([estimate.fit for estimate in estimates])
        return Table(columns, f"Analysis of Variance Table\n{listed}", headers=COMPARISON_HEADERS)
    if not by_wald(largest, kind) and DEVIANCE in largest.parts:
        deviance = np.array([estimate.deviance.residual for estimate in estimates])
        columns = successive(df_residual, deviance, largest.deviance.dispersion, largest.classical().df, test)
        if largest.deviance.own_theta:  # Each has its own theta, so only their likelihoods compare.
            misfit = np.array([-2 * estimate.deviance.log_likelihood for estimate in estimates])
            columns = successive(df_residual, misfit, 1.0, np.inf, test) | {"residual_deviance": deviance}
        first = {name: columns[name] for name in ("df_residual", "residual_deviance")}
        return Table(first | columns, f"Analysis of Deviance Table\n{listed}", headers=DEVIANCE_HEADERS[test])
    tests = [_wald_test(pair, kind, reading) for pair in pairwise(models)]
    found = wald_columns([own for own, _ in tests], np.array([df for _, df in tests]), test == "chisq")
    columns = {"df_residual": df_residual, "df": [None, *-np.diff(df_residual)]}
    columns |= {name: [None, *found[name]] for name in ("statistic", "p_value")}
    notes = [f"With {kind.words} errors"] if kind.robust else []
    return Table(columns, f"Wald tests\n{listed}", notes, WALD_HEADERS[test])


def errors_among(models: Sequence[Fitted]) -> ErrorKind:
    """The kind of errors for tests between models: the robust one, if any has one."""
    kinds = {model.errors.kind for model in models if model.errors.kind.robust}
    if len(kinds) > 1:
        raise ModelError("The models have different kinds of robust errors; give them one by with_vcov.")
    return kinds.pop() if kinds else ErrorKind()


def check_comparable(models: Sequence[Any]) -> None:
    """Refuse models that are not one inside the other, by one estimator and on the same rows."""
    if not models or not all(isinstance(model, Fitted) for model in models):
        raise OptionError("Give fitted models to compare, as in anova(small, large).")
    for model in models:
        model.estimate.require("A comparison", COEFFICIENTS, COVARIANCE)
        if model.estimator.inherited.call != models[0].estimator.inherited.call:
            raise ModelError(
                "The models differ in their estimator, family or link, so no test compares them; refit them "
                "alike, or compare their AIC in glance()."
            )
    for small, large in pairwise(
        sorted((model.estimate for model in models), key=lambda each: each.fit.rank)
    ):
        check_same_rows(small, large)
        check_nested(small, large)


def _wald_test(pair: Sequence[Fitted], kind: ErrorKind, options: dict[str, Any]) -> tuple[Test, float]:
    small, large = sorted(pair, key=lambda model: model.estimate.fit.rank)
    inner, outer = small.spec.formula, large.spec.formula
    alike = (set(inner.absorbed), set(inner.offsets)) == (set(outer.absorbed), set(outer.offsets))
    inside = alike and set().union(*inner.terms) <= set().union(*outer.terms)
    if not (columns := inside and large.estimate.columns_of(small.spec)):
        raise ModelError(
            f"A Wald test needs the terms of {inner.text} among those of {outer.text}, and the same effects "
            "and offsets; state the restrictions to wald(), or compare them under classical errors."
        )
    with own_rows(large, options) as runner:
        covariance = runner.run(covariance_program(large, runner, kind))
    return Wald(large.estimate.fit, covariance).beyond(columns[1]), covariance.df
