"""The parts that open a report: the rows, the accuracy, and the effects in the units of the response."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bigreg.design.spec import SUBSET, WEIGHTS
from bigreg.engine import Program, together
from bigreg.inference.coefficients import Covariance, coefficient_tests
from bigreg.interpretation.averages import Population
from bigreg.interpretation.effects import effects_program
from bigreg.interpretation.events import event_terms
from bigreg.interpretation.margins import Margins, margins_program
from bigreg.interpretation.predictors import Predictor, predictors_of
from bigreg.model.estimate import Estimate
from bigreg.model.fitted import Fitted
from bigreg.output import report as page
from bigreg.output.text import Grid

_MOST_LEVELS, _MOST_LINES, _MOST_PREDICTORS, _CURVES = 30, 6, 30, 6
_CURVES_NOTE = "The average prediction with every row set to each value, for the strongest predictors."
_MEASURES = {
    "auc": "AUC: the chance that an event ranks above another row",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "deviance_explained": "Share of the deviance explained",
    "mean_deviance": "Mean deviance",
    "r_squared": "R²: the share of the variance explained",
    "rmse": "Root mean square error",
    "mae": "Mean size of the errors",
    "me": "Mean error: observed less predicted",
    "nobs": "Rows",
    "n_left_out": "Rows left out",
    "n_impossible": "Rows with an outcome that it rules out",
}


def facts(model: Fitted, rows: int, notes: Sequence[str]) -> str:
    """What was fitted to which of the `rows` that were read."""
    spec, counts = model.spec, model.estimate.counts
    excluded = 0 if model.rows.excluded is None else len(model.rows.excluded)
    rows += excluded
    missing = ", ".join(f"{name} {count:,}" for name, count in counts.missing.items() if count)
    reasons = {
        f"with a missing value ({missing})": counts.n_missing,
        "of zero weight": counts.n_zero_weight,
        "excluded": excluded,
    }
    subset = f"outside the subset {spec.variables[SUBSET].label}" if SUBSET in spec.variables else "set aside"
    reasons[subset] = rows - counts.nobs - sum(reasons.values())
    dropped = [f"{count:,} ({_percent(count / rows)}) {why}" for why, count in reasons.items() if count > 0]
    family = model.estimate.scorer().family
    return page.definitions(
        {
            "Model": model.estimate.noun
            + (f": {family.r_name} family, {family.link_name} link" if family else ""),
            "Data": model.rows.name,
            "Rows used": f"{counts.nobs:,} of {rows:,}",
            "Rows left out": "\n".join(dropped),
            "Weights": spec.variables[WEIGHTS].label if spec.weighted else "",
            "Notes": "\n".join(notes),
        }
    )


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 else "under 0.1%"


def accuracy_table(found: Mapping[str, Mapping[str, Any]]) -> str:
    """A column for each set of rows, from its columns of `accuracy`."""
    first = next(iter(found.values()))
    hidden = ["mean_deviance", "r_squared", "rmse", "mae"] if "auc" in first else []
    if np.isclose(first.get("mean_deviance", [np.nan])[0] or 0, (first["rmse"][0] or 0) ** 2, 1e-9, 0):
        hidden += ["mean_deviance", "deviance_explained"]  # Those of a Gaussian response say nothing more.
    hidden += [] if any(any(own.get("n_impossible", ())) for own in found.values()) else ["n_impossible"]
    names = [name for name in _MEASURES if name in first and name not in hidden]
    columns = {}
    for title, own in found.items():
        values = {name: own[name][0] for name in names}
        values["me"] *= abs(values["me"]) > 1e-6 * own["rmse"][0]  # The rest is the fit's tolerance.
        columns[title] = list(values.values())
    return brief_table([_MEASURES[name] for name in names], columns)


def _number(value: Any) -> str:
    if value is None or value != value:
        return ""
    whole = isinstance(value, int | np.integer) or not value or 999.95 <= abs(value) < 1e15
    return f"{value:z,.0f}" if whole else f"{value:#.4g}"


def brief_table(names: Sequence[str], columns: Mapping[str, Sequence[Any]]) -> str:
    return page.table(Grid(names, [[title, *map(_number, own)] for title, own in columns.items()]).html())


def effects(population: Population, covariance: Covariance, curves: bool) -> Program[list[str]]:
    """A table of average marginal effects, and with `curves` the margins of the strongest predictors.

    Those of an event study are left to its plot, since an average would mix the periods before and after.
    """
    estimate = population.model.estimate
    events = {term.label for term, _ in event_terms(estimate)}
    every = [own for own in predictors_of(estimate).values() if own.usual]
    every = [
        own for own in every if not (terms := _terms(estimate, own)) or {t.label for t in terms} - events
    ]
    sizes = np.nan_to_num(abs(coefficient_tests(estimate.fit, covariance)["statistic"]))
    ranked = sorted(
        (own for own in every if len(own.levels) <= _MOST_LEVELS),
        key=lambda own: -max((sizes[term.columns].max() for term in _terms(estimate, own)), default=0),
    )[:_MOST_PREDICTORS]
    if not ranked:
        return []
    grids = [_with_partner(estimate, own, ranked) for own in ranked[: _CURVES * curves]]
    distinct = {frozenset(grid): dict.fromkeys(grid, ()) for grid in grids}
    table, *margins = yield from together(
        effects_program(population, [own for own in every if own in ranked], (), 0.95, "response"),
        *(margins_program(population, grid, (), 0.95, "response") for grid in distinct.values()),
    )
    names = [
        f"{term}: {'per unit' if contrast == 'dY/dX' else contrast}"
        for term, contrast in zip(table["term"], table["contrast"], strict=True)
    ]
    headers = {"estimate": "Change", "conf_low": "95% from", "conf_high": "to"}
    response = estimate.spec.response.label
    others = ", ".join(own.name for own in every if own not in ranked)
    return [
        page.note(
            f"How the prediction of {response} changes, on average over the rows, for each unit of a "
            "number or with one level in place of another, all else held as it is."
            + (f" Too many to show here: {others}." if others else "")
        ),
        brief_table(names, {header: table[name] for name, header in headers.items()}),
        *[page.note(_CURVES_NOTE)] * bool(margins),
        page.beside(_on_one_scale(margins)),
    ]


def _on_one_scale(margins: Sequence[Margins]) -> list[str]:
    """Their pictures, in which a slight effect looks slight."""
    figures = [own.plot() for own in margins]
    ends = [end for figure in figures for end in figure.axes[0].get_ylim()]
    for figure in figures:
        figure.axes[0].set_ylim(min(ends), max(ends))
    return [page.picture(own.arranged().png(), own.axes[0].get_title("left"), False) for own in figures]


def _terms(estimate: Estimate, predictor: Predictor) -> list[Any]:
    variables = estimate.coding.variables
    labels = {label for label, own in variables.items() if predictor.name in (label, *own.columns)}
    return [term for term in estimate.coding.terms if term.width and labels.intersection(term.variables)]


def _with_partner(estimate: Estimate, predictor: Predictor, others: Sequence[Predictor]) -> list[Predictor]:
    """The predictor, and the first that it interacts with, which gets a line for each of its few values."""
    own = {term.label for term in _terms(estimate, predictor)}
    for other in others:
        if other != predictor and own.intersection(term.label for term in _terms(estimate, other)):
            pair = sorted([predictor, other], key=lambda each: -(len(each.levels) or np.inf))
            if len(pair[1].levels) <= _MOST_LINES:
                return pair
    return [predictor]
