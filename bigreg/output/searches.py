"""The plots of searches among models, from the columns of their tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bigreg.errors import check_choice
from bigreg.output.charts import Curves, curve_figure, subsets_figure
from bigreg.output.table import Table
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

_CRITERIA = {"bic": "BIC", "cp": "Cp", "adj_r_squared": "Adjusted R²"}
_SCALES = {"penalty": "Penalty", "ncomp": "Components", "size": "Terms"}
_MOST_SUBSETS = 60


class Steps(Table):
    """A row for each model on the path of a stepwise search."""

    def plot(self, out: PathLike | None = None) -> "Plot":
        """The criterion after each move. `out` names a PNG, SVG or PDF file to write."""
        names = [term or "start" for term in self["term"]]
        curves = Curves(
            "Stepwise selection", "", "Criterion", self["step"], {"": self["criterion"]}, names=names
        )
        return curve_figure(curves, out)


def subsets_plot(
    table: Table, terms: Sequence[str], which: np.ndarray, criterion: str, out: PathLike | None
) -> "Plot":
    check_choice("criterion", criterion, _CRITERIA)
    scores = np.array(table[criterion], dtype=float)
    order = np.argsort(-scores if criterion == "adj_r_squared" else scores, kind="stable")[:_MOST_SUBSETS]
    return subsets_figure(terms, which[order], scores[order], _CRITERIA[criterion], out)


def validation_plot(table: Table, out: PathLike | None, measure: str = "rmse", words: str = "RMSE") -> "Plot":
    """The table's first column tells the candidates apart."""
    by, errors = next(iter(table.columns)), np.array(table[measure], float)
    x, names = (table[by], []) if by in _SCALES else (list(range(len(table))), table[by])
    curves = Curves(
        table.title.strip(),
        _SCALES.get(by, ""),
        f"{words}, with its standard error",
        x,
        {"": errors},
        table[f"{measure}_se"],
        {"least error": x[int(np.nanargmin(errors))]},
        names,
        log_x=by == "penalty",
    )
    return curve_figure(curves, out)


def path_plot(table: Table, terms: Sequence[str], estimates: np.ndarray, out: PathLike | None) -> "Plot":
    """`estimates` has a row for each of the table's, and a column for each term."""
    by = next(iter(table.columns))
    x, gcv = table[by], np.array(table.columns.get("gcv", [np.nan]), dtype=float)
    marks = {} if np.isnan(gcv).all() else {"least GCV": x[int(np.nanargmin(gcv))]}
    lines, y_name = dict(zip(terms, estimates.T, strict=True)), "Coefficient x standard deviation"
    curves = Curves(table.title.strip(), _SCALES[by], y_name, x, lines, marks=marks, log_x=by == "penalty")
    return curve_figure(curves, out)
