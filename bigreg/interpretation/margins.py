"""Predictive margins: average predictions with every row set to given values."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.design.quantiles import QuantileSearch
from bigreg.engine import Options, Program, Runner, together
from bigreg.errors import DataError, OptionError
from bigreg.expressions.arrow import Column, read_column
from bigreg.expressions.levels import level_label
from bigreg.inference.distributions import t_quantile
from bigreg.interpretation.averages import Estimates, Population, label_name
from bigreg.interpretation.predictors import Predictor, named, predictors_of
from bigreg.interpretation.sums import Counterfactuals, Setting
from bigreg.model.fitted import Fitted
from bigreg.model.parts import COEFFICIENTS, INTERVALS
from bigreg.model.public import public
from bigreg.output.table import Table, plain
from bigreg.scoring.scorer import Scored
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

_MOST_ROWS = 10_000
_POINTS, _LINES = 25, 10


@public(COEFFICIENTS)
def margins(
    model: Fitted,
    *terms: str,
    at: Mapping[str, Any] | None = None,
    by: str | Sequence[str] = (),
    data: Any = None,
    level: float = 0.95,
    scale: str = "response",
    unseen: str = "error",
    **options: Unpack[Options],
) -> "Margins":
    """Average predictions with every row set to some values, as Stata's `margins`, in one pass.

    There is a row for each combination of the values of `terms` and `at`. A factor among `terms` takes all
    its levels. A number takes a pass more, to find a grid over the middle 98% of its values, or its 10th,
    50th and 90th percentiles if it follows another number. The rest is as in `marginal_effects`.
    """
    t_quantile(level, 1)  # Refuses a wrong level before any pass.
    if not isinstance(at, Mapping | None):
        raise OptionError('at must map predictors to their values, such as {"age": [20, 50]}.')
    known = predictors_of(model.estimate)
    grid: dict[Predictor, Sequence[Any]] = {named(known, name): () for name in terms}
    for name, given in (at or {}).items():
        predictor, lone = named(known, name), isinstance(given, str) or not isinstance(given, Iterable)
        values = itertools.islice([given] if lone else given, _MOST_ROWS + 1)
        grid[predictor] = [predictor.checked(plain(value)) for value in values]
        if not grid[predictor]:
            raise OptionError(f"at gives {name} no values.")
    population = Population(model, data, unseen, options)
    with population.runner as runner:
        return runner.run(margins_program(population, grid, by, level, scale))


def margins_program(
    population: Population,
    grid: Mapping[Predictor, Sequence[Any]],
    by: str | Sequence[str],
    level: float,
    scale: str,
) -> Program["Margins"]:
    """A predictor of `grid` without values gets the usual ones."""
    numbers = [own for own in grid if not own.levels]
    open_ = [own for own in numbers if not grid[own]]
    found = yield from together(*(_usual_values(population, own, own is numbers[0]) for own in open_))
    grid = {own: values or own.levels for own, values in grid.items()} | dict(zip(open_, found, strict=True))
    if math.prod(map(len, grid.values())) > _MOST_ROWS:
        raise OptionError(f"The values make more than {_MOST_ROWS:,} combinations; give fewer with at=.")
    vectors = [[(own.name, own.vector([value])) for value in values] for own, values in grid.items()]
    quantities = [
        partial(Counterfactuals.at, setting=Setting(pairs)) for pairs in itertools.product(*vectors)
    ]
    estimates, groups = yield from population.averages(quantities, by, scale)
    shown = [[level_label(v) for v in values] if own.levels else values for own, values in grid.items()]
    cells = zip(*itertools.product(*shown), strict=True)
    count = len(estimates.sums) // len(quantities)
    labels = {label_name(own.name): list(column) * count for own, column in zip(grid, cells, strict=True)}
    for name, keys in groups.items():
        labels[f"by_{name}" if name in labels else name] = [key for key in keys for _ in quantities]
    return Margins(estimates, labels, level, population.response(scale), population.runner)


def interaction_margins(population: Population, variable: str, level: float) -> Program["Margins | None"]:
    """Those of the predictor behind a variable, with a line for each value of one that it interacts with.

    There are none if it is in no interaction, or if setting it might make a variable missing.
    """
    coding, known = population.model.estimate.coding, predictors_of(population.model.estimate)

    def behind(label: str) -> list[Predictor]:
        found = [known[name] for name in (label, *coding.variables[label].columns) if name in known][:1]
        readers = [v for own in found for v in coding.variables.values() if own.name in v.columns]
        safe = all(len(v.inputs) == 1 and (v.kind == "number" or found[0].levels) for v in readers)
        return found * safe

    own = behind(variable)
    terms = [term.variables for term in coding.terms if len(term.variables) > 1]
    together_with = [label for term in terms if own in map(behind, term) for label in term]
    if not (own and together_with):
        return None
    others = [other for label in together_with for other in behind(label) if other not in own]
    # A factor's own panel would repeat that of a number that it interacts with.
    lines = [other for other in others if len(other.levels) <= _LINES and (other.levels or not own[0].levels)]
    return (yield from margins_program(population, dict.fromkeys(own + lines[:1], ()), (), level, "response"))


def _column_values(column: Column, scored: Scored) -> np.ndarray:
    values = read_column(scored.batch.table.column(column.name), column).data
    return scored.rows.pick(values)


def _usual_values(population: Population, predictor: Predictor, fine: bool) -> Program[list[Any]]:
    """One pass of the search gives quantiles that are close enough."""
    column = predictor.column
    assert column
    search = QuantileSearch(partial(_column_values, column), (), (0, 0.01, 0.1, 0.5, 0.9, 0.99, 1))
    found = np.array(search.advance((yield from population.measure(search.reduction))).result)
    if np.isnan(found).any():
        raise DataError(f"No row of {population.runner.source.name} has all the predictors.")
    low, high = found[[1, -2]] if found[1] < found[-2] else found[[0, -1]]
    values = (
        np.linspace(low, high, _POINTS) if fine else found[2:5] if found[2] < found[4] else found[[0, -1]]
    )
    if column.kind != "number" or column.whole or set(found) == {0, 1}:
        values = values.round()
    elif high > low:
        rounded = values.round(2 - math.floor(math.log10(high - low)))
        values = np.where((low <= rounded) & (rounded <= high), rounded, values)
    values = np.unique(values).tolist()
    if column.kind == "number":
        return values
    start = (
        date(1970, 1, 1)
        if column.kind == "date"
        else datetime(1970, 1, 1, tzinfo=UTC if column.zone else None)
    )
    return [start + (timedelta(days=v) if column.kind == "date" else timedelta(seconds=v)) for v in values]


class Margins(Table):
    """A row for each setting, and for each group of `by`."""

    def __init__(
        self,
        estimates: Estimates,
        labels: Mapping[str, list[Any]],
        level: float,
        response: str,
        runner: Runner,
    ) -> None:
        # With absorbed effects, only differences have errors.
        bare = replace(estimates, covariance=None, exact_errors=None)
        known = estimates if INTERVALS in estimates.model.estimate.parts else bare
        table = known.table(labels, level, f"Average predictions of {response}\n")
        columns = {
            name: values for name, values in table.columns.items() if name not in ("statistic", "p_value")
        }
        super().__init__(columns, table.title, table.notes, table.headers)
        self._estimates, self._labels, self._level, self._response = estimates, labels, level, response
        self._runner = runner

    def pairwise(self) -> Table:
        """The differences between the values of the first column, at each value of the others.

        The tests are not adjusted for their number.
        """
        name, *others = self._names()
        runs = self._runs(others).values()
        if not 0 < sum(math.comb(len(run), 2) for run in runs) <= _MOST_ROWS:
            raise OptionError(f"{name} must have two values or more, and make at most {_MOST_ROWS:,} pairs.")
        earlier, later = zip(*(pair for run in runs for pair in itertools.combinations(run, 2)), strict=True)
        values = [_text(value) for value in self[name]]
        labels = {"contrast": [f"{values[b]} - {values[a]}" for a, b in zip(earlier, later, strict=True)]}
        labels |= {other: [self.columns[other][row] for row in later] for other in others}
        title = f"Differences in the average prediction of {self._response}, by {name}\n"
        with self._runner as runner:
            return runner.run(self._estimates.take(later, earlier)).table(labels, self._level, title)

    def plot(self, out: PathLike | None = None) -> "Plot":
        """Curves with bands over the first number, or else intervals over the first factor.

        There is a line for each value of the other columns. `out` names a PNG, SVG or PDF file to write.
        """
        from bigreg.output.figures import finished, panels

        figure, (axes,) = panels(1, (5, 3.4))
        self.draw(axes)
        return finished(figure.arranged(), out)

    def draw(self, axes: Any) -> None:
        """Put the plot on matplotlib axes."""
        from bigreg.output.charts import draw_bands
        from bigreg.output.figures import name_axes

        names = [name for name in self._names() if len(set(self[name])) > 1] or self._names()[:1]
        x = next((name for name in names if self._kinds[name] not in (str, bool)), names[0])
        others = [name for name in names if name != x]
        columns = [
            x,
            *(name if name in self else "estimate" for name in ("estimate", "conf_low", "conf_high")),
        ]
        lines = {
            ", ".join(map(_text, key)): [[self.columns[name][row] for row in rows] for name in columns]
            for key, rows in self._runs(others).items()
        }
        name_axes(axes, f"Average prediction, by {x}", x, self._response)
        draw_bands(axes, lines, ", ".join(others))

    def _names(self) -> list[str]:
        if not self._labels:
            raise OptionError('This needs margins of a predictor, such as margins("g").')
        return list(self._labels)

    def _runs(self, names: Sequence[str]) -> dict[tuple[Any, ...], list[int]]:
        """The rows that have each combination of some columns' values."""
        runs: dict[tuple[Any, ...], list[int]] = {}
        for row in range(len(self)):
            runs.setdefault(tuple(self.columns[name][row] for name in names), []).append(row)
        return runs


def _text(value: Any) -> str:
    return level_label(value) if isinstance(value, int | float) else str(value)
