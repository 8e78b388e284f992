"""A summary of each column of some data, as R's `summary` gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.engine import Execution, Options, Reduction, Runner, known, once, together
from bigreg.errors import DataError
from bigreg.expressions.arrow import Column, describe_column
from bigreg.expressions.levels import level_label
from bigreg.model.public import public
from bigreg.moments.profile import Profiling, is_coded, numbers_of
from bigreg.monitoring.quartiles import quartiles
from bigreg.output.numbers import Cells
from bigreg.output.table import SummaryTable
from bigreg.sources import Batch, Source, open_source
from bigreg.storage import PathLike, check_input_spared

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

MOST_LEVELS = 20_000
_AT_ONCE = 32  # Columns in a pass, for each of which the search for quartiles holds up to two megabytes.
_QUARTILES = ("q1", "median", "q3")
_COLUMNS = ("column", "type", "n_missing", "mean", "sd", "min", *_QUARTILES, "max", "n_levels", "commonest")
_UNITS = {"date": "datetime64[D]", "time": "datetime64[s]"}
_COMMONEST, _PANELS, _BINS = 3, 23, 40


class Description(SummaryTable):
    """A row for each column. `levels` maps each column of text to its levels' counts, the commonest first."""

    def __init__(self, source: Source, rows: int, found: Mapping[Column, Any], notes: list[str]) -> None:
        self._source, self._found, self.rows = source, found, rows
        self.levels = {c.name: row["levels"] for c, row in found.items() if row["levels"] is not None}
        columns = {key: [row.get(key) for row in found.values()] for key in _COLUMNS}
        super().__init__(columns, f"{source.name}: {rows:,} rows\n", notes)

    def _format(self, name: str, digits: int) -> Cells:
        """Dates and times print as days."""
        cells = super()._format(name, digits)
        for place, (column, row) in enumerate(self._found.items()):
            if column.kind in _UNITS and name in ("mean", "min", *_QUARTILES, "max") and cells[place]:
                cells[place] = str(np.floor(row[name]).astype(_UNITS[column.kind]).astype(_UNITS["date"]))
        return cells

    def plot(self, out: PathLike | None = None, **options: Unpack[Options]) -> "Plot":
        """The distributions of the first 23 columns, and the correlations of their numbers, in one pass."""
        from bigreg.output.charts import distributions_figure
        from bigreg.output.figures import picture_format

        if out is not None:
            check_input_spared(out, self._source.files())
            picture_format(out)
        shown = [c for c, row in self._found.items() if row["levels"] or np.isfinite(row["sd"])][:_PANELS]
        if not shown:
            raise DataError(f"No column of {self._source.name} has values to draw.")
        ranges = {c: _edges(c, self._found[c]) for c in shown if not is_coded(c)}
        with Runner(lambda: self._source, Execution.of(**options)) as runner:
            counts, (pairs, sums, squares, products) = runner.run(once(_Shapes(tuple(ranges.items()))))
        with np.errstate(all="ignore"):
            spreads = pairs * squares - sums**2
            correlations = (pairs * products - sums * sums.T) / np.sqrt(spreads * spreads.T)
        histograms = {
            c.name: (own[: len(edges) - 1], edges.astype(_UNITS.get(c.kind, float)))
            for (c, edges), own in zip(ranges.items(), counts, strict=True)
        }
        bars = {c.name: self.levels[c.name] for c in shown if is_coded(c)}
        return distributions_figure(histograms, bars, correlations, out)


@public()
def describe(
    data: Any, columns: str | Sequence[str] | None = None, **options: Unpack[Options]
) -> Description:
    """Each column's missing count, mean, sd, exact quartiles (R's type 7), and levels, in bounded memory.

    Up to 20,000 levels are counted. It usually takes two passes over each column.
    """
    source = open_source(data)
    names = [columns] if isinstance(columns, str) else source.column_names() if columns is None else columns
    inputs, found, notes, rows = [], {}, [], 0
    for field in source.schema(list(dict.fromkeys(names))):
        try:
            inputs.append(describe_column(field))
        except DataError:
            notes.append(f"{field.name} is left out, as its type is {field.type}.")
    with Runner(lambda: source, Execution.of(**options)) as runner:
        runner.keep([column.name for column in inputs])
        for first in range(0, len(inputs), _AT_ONCE):
            some = tuple(inputs[first : first + _AT_ONCE])
            profiling = Profiling(some, tuple(MOST_LEVELS * is_coded(column) for column in some), {}, {})
            searches = (known(()) if is_coded(column) else quartiles(column) for column in some)
            profile, *middles = runner.run(together(once(profiling), *searches))
            rows, statistics = profile.rows, profile.statistics()
            for place, column in enumerate(some):
                row = {"column": column.name, "type": column.kind, "n_missing": profile.missing[place]}
                row |= {name: values[place] for name, values in statistics.items()}
                row |= zip(_QUARTILES, middles[place], strict=False)
                found[column] = row | _of_levels(profile.levels[place])
    for column, row in found.items():
        if is_coded(column) and row["levels"] is None:
            notes.append(f"{column.name} has more than {MOST_LEVELS:,} levels, as an id has.")
        elif column.kind in _UNITS and np.isfinite(row["min"]):
            low, high = np.floor([row["min"], row["max"]]).astype(_UNITS[column.kind])
            words = "days" if column.kind == "date" else "seconds"
            zone = " UTC" * bool(column.zone)
            notes.append(f"{column.name} is in {words} since 1970, and runs from {low} to {high}{zone}.")
    return Description(source, rows, found, notes)


def _edges(column: Column, row: Mapping[str, float]) -> np.ndarray:
    """The edges of a histogram's bins, which hold equally many whole numbers."""
    low, high = row["min"], row["max"]
    if not (column.whole or column.kind == "date"):
        return np.linspace(low, high if high > low else low + 1, _BINS + 1)
    step = np.ceil((high - low + 1) / _BINS)
    return low - 0.5 * (column.kind == "number") + step * np.arange((high - low) // step + 2)


def _of_levels(levels: Any) -> dict[str, Any]:
    if levels is None:
        return {"levels": None}
    ranked = sorted(((level_label(v), n) for v, n in levels.items()), key=lambda item: (-item[1], item[0]))
    commonest = ", ".join(f"{label} ({count:,})" for label, count in ranked[:_COMMONEST])
    return {"levels": dict(ranked), "n_levels": len(ranked), "commonest": commonest}


@dataclass(frozen=True)
class _Shapes(Reduction[Any]):
    """Histograms of columns over their ranges, and for each pair the sums on the rows that have both."""

    ranges: tuple[tuple[Column, np.ndarray], ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column, _ in self.ranges)

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros((size := len(self.ranges), _BINS)), np.zeros((4, size, size))

    def absorb(self, state: Any, batch: Batch) -> Any:
        x = np.empty((len(self.ranges), batch.table.num_rows))
        for out, counts, (column, edges) in zip(x, state[0], self.ranges, strict=True):
            out[:] = (numbers_of(batch.table, column) - edges[0]) / (np.ptp(edges) or 1)
            counts[: len(edges) - 1] += np.histogram(out, len(edges) - 1, (0, 1))[0]
        present, x = (x == x).astype(float), np.nan_to_num(x, copy=False)
        return state[0], state[1] + [present @ present.T, x @ present.T, x**2 @ present.T, x @ x.T]

    def merge(self, left: Any, right: Any) -> Any:
        return left[0] + right[0], left[1] + right[1]
