"""The plot of an event study: the coefficients of `i()` over its periods."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bigreg.design.coding import CodedTerm
from bigreg.errors import OptionError
from bigreg.expressions.interpreter import Interpreter
from bigreg.expressions.levels import level_label, positions
from bigreg.expressions.vectors import items
from bigreg.formula import deparse
from bigreg.formula.terms import by_variable, indicator_of
from bigreg.inference.coefficients import Covariance, confidence_limits
from bigreg.model.estimate import Estimate
from bigreg.output.charts import draw_bands
from bigreg.output.figures import GUIDE, name_axes, panels

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot


def event_terms(estimate: Estimate, chosen: Sequence[str] | None = None) -> list[tuple[CodedTerm, str]]:
    """The terms `i()` with their labels: all, or those that `chosen` names whole or by the first argument."""
    return [
        (term, label)
        for term in estimate.coding.terms
        for label in term.variables
        if (call := indicator_of(label)) and set(term.variables) <= {label, by_variable(label)}
        if chosen is None or {label, deparse(call.factor)} & set(chosen)
    ]


def event_figure(
    estimate: Estimate, covariance: Covariance, level: float, chosen: Sequence[str] | None, scale: str
) -> "Plot":
    """A panel for each of the `event_terms`. `scale` names that of the coefficients."""
    found = event_terms(estimate, chosen)
    if not found:
        raise OptionError(
            "The plot 'events' needs a term such as i(year, treated, ref = 2016), and has none."
        )
    figure, all_axes = panels(len(found), (5, 3.4))
    limits = confidence_limits(estimate.fit, covariance, level).values()
    for axes, (term, label) in zip(all_axes, found, strict=True):
        x_name, by = (
            _draw(axes, estimate, term, label, np.array([estimate.coefficients, *limits])),
            by_variable(label),
        )
        title = f"Effect {f'of {by} ' if by else ''}on {scale}"
        name_axes(axes, title, x_name, f"Coefficient, {100 * level:g}% interval")
    return figure.arranged()


def _draw(axes: Any, estimate: Estimate, term: CodedTerm, label: str, values: np.ndarray) -> str:
    """Gives the name of the axis of periods."""
    variable, levels, by = estimate.spec.variables[label], estimate.coding.levels, by_variable(label)
    call, interpreter = indicator_of(variable.expression), Interpreter(variable.inputs, estimate.spec.basis)
    assert call
    dropped = len(levels[label]) - term.contrasts[label].width
    references = items(interpreter.run_node(call.ref, label)) if call.ref else []
    references = [*levels[label][:dropped], *references[1:]]
    periods = interpreter.run(f"as.factor({deparse(call.factor, exact=True)})").order.sort(
        [*levels[label][dropped:], *references]
    )
    grid = np.moveaxis(term.columns.reshape(term.shape, order="F"), term.variables.index(label), -1)
    places, names = positions(periods, levels[label][dropped:]), list(map(level_label, periods))
    rows = grid.reshape(-1, grid.shape[-1])
    lines = (
        map(level_label, levels[by][-len(rows) :])
        if by and by in levels
        else map(str, range(1, len(rows) + 1))
    )
    # The place of a reference is -1, where it finds zeros.
    padded = (np.column_stack([values[:, row], np.zeros(3)])[:, places] for row in rows)
    axes.axhline(0, color=GUIDE, linewidth=1)
    for place in np.flatnonzero(np.less(places, 0)):
        axes.axvline(place, color=GUIDE, linewidth=1, linestyle="--")
    draw_bands(axes, {name: [names, *own] for name, own in zip(lines, padded, strict=False)}, by or "")
    listed = ", ".join(map(level_label, references))
    return deparse(call.factor) + f" (reference: {listed})" * bool(listed)
