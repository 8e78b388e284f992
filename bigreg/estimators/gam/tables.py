"""The tables of an additive model: its smooths, its terms and its summary."""

from typing import Unpack, cast

import numpy as np

from bigreg.covariance.kinds import CovarianceOptions
from bigreg.estimators.gam.fit import PenalisedFit
from bigreg.estimators.gam.significance import smooth_tests
from bigreg.estimators.glm.summary import GlmSummary
from bigreg.formula.terms import is_smooth
from bigreg.inference.coefficients import Covariance
from bigreg.inference.wald import Wald, wald_columns
from bigreg.model.fitted import Fitted, covariance_of
from bigreg.model.parts import SMOOTHS
from bigreg.model.public import public
from bigreg.output.table import Table


@public(SMOOTHS)
def smooths(model: Fitted, **options: Unpack[CovarianceOptions]) -> Table:
    """Each smooth's effective degrees of freedom and the test that it is zero, as in mgcv's summary.

    The statistic is chi-squared if the dispersion is known, and otherwise F. The options are those of `vcov`.
    """
    estimate = model.estimate
    return smooths_table(cast(PenalisedFit, estimate.fit), covariance_of(model, options), estimate.noise)


def smooths_table(fit: PenalisedFit, covariance: Covariance, dispersion: float) -> Table:
    columns, title = smooth_tests(fit, covariance, dispersion), "Approximate significance of smooth terms:"
    return Table(columns, title, headers=_headers(covariance))


def terms_table(fit: PenalisedFit, covariance: Covariance, dispersion: float) -> Table:
    """Each term tested given all the others, as mgcv's `anova`. A smooth's `df` is its reference one."""
    wald, found = Wald(fit, covariance), smooth_tests(fit, covariance, dispersion)
    terms = [
        term for term in fit.coding.terms[fit.coding.intercept :] if not any(map(is_smooth, term.variables))
    ]
    tests = wald_columns([wald.zero(term.columns) for term in terms], covariance.df, np.isinf(covariance.df))
    tests |= {"term": [term.label for term in terms], "edf": tests["df"]}
    found["df"] = found["ref_df"]
    columns = {name: [*tests[name], *found[name]] for name in ("term", "edf", "df", "statistic", "p_value")}
    return Table(
        columns,
        "Wald tests, each given all other terms",
        [f"Standard errors: {covariance.kind}"] if covariance.kind else [],
        _headers(covariance),
    )


def _headers(covariance: Covariance) -> dict[str, str]:
    return {
        "ref_df": "Ref.df",
        "statistic": "Chi.sq" if np.isinf(covariance.df) else "F",
        "p_value": "p-value",
    }


class GamSummary(GlmSummary):
    def footer(self) -> list[str]:
        facts = self.statistics
        adjusted = f"R-sq.(adj) = {facts['adj_r_squared']:.3g}   " if "adj_r_squared" in facts else ""
        return [
            f"{adjusted}Deviance explained = {100 * facts['deviance_explained']:.3g}%",
            f"Scale est. = {facts['dispersion']:.5g}   edf = {facts['edf']:.4g}   n = {facts['nobs']}",
            *self.missing_lines(),
        ]
