"""Analysis of variance."""

from collections.abc import Sequence

import numpy as np

from bigreg.inference.distributions import f_test, ratio
from bigreg.inference.fit import Columns, Fit


def sequential(fit: Fit) -> Columns:
    """What each term adds to those before it, as R's `anova`. A wholly aliased term has no row."""
    terms, solution = fit.coding.terms, fit.solution
    assign = fit.coding.assign[solution.kept]
    df = np.bincount(assign, minlength=len(terms))
    sum_sq = np.bincount(assign, solution.effects**2, len(terms))
    shown = [number for number, term in enumerate(terms) if term.variables and df[number]]
    return against_residuals(fit, [terms[number].label for number in shown], df[shown], sum_sq[shown])


def against_residuals(fit: Fit, labels: Sequence[str], df: np.ndarray, sum_sq: np.ndarray) -> Columns:
    """The F tests of some sums of squares, above the row of the residuals."""
    statistic, p_value = f_test(sum_sq, df, fit.variance, fit.df_residual)
    return {
        "term": [*labels, "Residuals"],
        "df": np.append(df, fit.df_residual).astype(int),
        "sum_sq": np.append(sum_sq, fit.solution.rss),
        "mean_sq": np.append(ratio(sum_sq, df), fit.variance),
        "statistic": np.append(statistic, np.nan),
        "p_value": np.append(p_value, np.nan),
    }
