"""Analysis of variance."""

from collections.abc import Sequence

import numpy as np

from bigreg.inference.distributions import f_test, ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.inference.terms import containment, workspace_of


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


def adjusted(fit: Fit, for_relatives: bool) -> Columns:
    """What each term's columns add to those of the other terms, as `car::Anova`.

    Type 2 leaves out the terms that contain it, and type 3 is adjusted `for_relatives` too.
    """
    terms = fit.coding.terms[fit.coding.intercept :]
    full = workspace_of(fit).fill(fit.solution.kept)
    blocks = [term.columns.tolist() for term in terms]
    df, sum_sq = full.losses(blocks)
    if not for_relatives:
        inner, outer = containment([term.variables for term in terms])
        for number in np.unique(inner):
            relatives = [column for relative in outer[inner == number] for column in blocks[relative]]
            df[number], sum_sq[number] = full.loss_after(relatives, blocks[number])
    return against_residuals(fit, [term.label for term in terms], df, np.where(df > 0, sum_sq, np.nan))


def overall(fit: Fit) -> Columns:
    """Regression, residual and total: about the mean, or about zero without an intercept."""
    effects = fit.solution.effects[fit.coding.intercept :]
    table = against_residuals(fit, ["Regression"], np.array([len(effects)]), np.array([effects @ effects]))
    total = {"term": "Total", "df": table["df"].sum(), "sum_sq": table["sum_sq"].sum()}
    return {name: np.append(values, total.get(name, np.nan)) for name, values in table.items()}


def between_models(fits: Sequence[Fit]) -> Columns:
    """Each model against the one before it, on the variance of the largest, as R's `anova`."""
    df_residual = np.array([fit.df_residual for fit in fits])
    rss = np.array([fit.solution.rss for fit in fits])
    df, sum_sq, largest = -np.diff(df_residual), -np.diff(rss), fits[int(df_residual.argmin())]
    statistic, p_value = f_test(sum_sq * np.sign(df), abs(df), largest.variance, largest.df_residual)
    return {
        "df_residual": df_residual,
        "rss": rss,
        "df": [None, *df],
        "sum_sq": [None, *sum_sq],
        "statistic": [None, *statistic],
        "p_value": [None, *p_value],
    }
