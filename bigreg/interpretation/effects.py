"""Average marginal effects, and linear combinations of the coefficients."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from bigreg.covariance.kinds import CovarianceOptions, ErrorKind
from bigreg.engine import Options, Program
from bigreg.errors import OptionError
from bigreg.expressions.levels import level_label
from bigreg.inference.distributions import t_quantile
from bigreg.inference.hypotheses import combinations
from bigreg.interpretation.averages import Estimates, Population
from bigreg.interpretation.predictors import Predictor, named, predictors_of
from bigreg.interpretation.sums import Counterfactuals, Setting
from bigreg.model.fitted import Fitted, covariance_of
from bigreg.model.parts import COEFFICIENTS, COVARIANCE
from bigreg.model.public import public
from bigreg.output.table import SummaryTable, Table
from bigreg.tables.coefficients import exponentiated


@public(COEFFICIENTS)
def marginal_effects(
    model: Fitted,
    data: Any = None,
    terms: str | Sequence[str] | None = None,
    by: str | Sequence[str] = (),
    *,
    level: float = 0.95,
    scale: str = "response",
    unseen: str = "error",
    **options: Unpack[Options],
) -> Table:
    """Average marginal effects on the scale of the response, as `marginaleffects::avg_slopes`, in one pass.

    A number has its average slope, through all transforms, interactions and offsets, or its change from 0
    to 1 if it has just those values. A factor has each level less the first. `terms` names columns, by
    default all. The average is over `data` or the fit's rows, within the groups of `by`, and weighted if
    the fit is. `unseen="null"` leaves out the rows that `predict` would refuse.
    """
    t_quantile(level, 1)  # Refuses a wrong level before any pass.
    known = predictors_of(model.estimate)
    if terms is None:
        chosen = [predictor for predictor in known.values() if predictor.usual]
    else:
        chosen = [named(known, name) for name in ([terms] if isinstance(terms, str) else terms)]
    if not chosen:
        raise OptionError("There is no predictor to give the marginal effect of.")
    population = Population(model, data, unseen, options)
    with population.runner as runner:
        return runner.run(effects_program(population, chosen, by, level, scale))


def effects_program(
    population: Population, predictors: Sequence[Predictor], by: str | Sequence[str], level: float, scale: str
) -> Program[Table]:
    quantities: list[Any] = []
    methods: Sequence[Any] = Counterfactuals.slope, Counterfactuals.switch, Counterfactuals.values
    starts, variables = [], population.model.estimate.coding.variables.values()
    transformed = {name for variable in variables if not variable.stored for name in variable.columns}
    for own in predictors:
        starts.append(len(quantities))
        if own.levels:
            quantities += [
                partial(Counterfactuals.at, setting=Setting({own.name: own.vector([v])})) for v in own.levels
            ]
            continue
        quantities += [partial(m, column=own.column) for m in methods[: 1 if own.name in transformed else 3]]
    found, groups = yield from population.averages(quantities, by, scale)
    values = found.sums[:, 0].reshape(-1, len(quantities))

    rows: list[tuple[str, str, int, int | None]] = []
    for own, start in zip(predictors, starts, strict=True):
        if own.levels:
            first, *others = map(level_label, own.levels)
            rows += [(own.name, f"{name} - {first}", start + k, start) for k, name in enumerate(others, 1)]
        elif (
            own.name not in transformed
            and np.isfinite(values[:, start + 1]).all()
            and 0 < values[:, start + 2].mean() < 1
        ):
            rows.append((own.name, "1 - 0", start + 1, None))
        else:
            rows.append((own.name, "dY/dX", start, None))
    shifts = range(0, values.size, len(quantities))
    terms, contrasts, places, less = zip(*rows, strict=True)
    labels = {
        "term": np.repeat(terms, len(shifts)).tolist(),
        "contrast": np.repeat(contrasts, len(shifts)).tolist(),
    }
    labels |= {name: keys * len(rows) for name, keys in groups.items()}
    found = yield from found.take(
        [k + s for k in places for s in shifts], [k if k is None else k + s for k in less for s in shifts]
    )
    table = found.table(labels, level, f"Average marginal effects on {population.response(scale)}\n")
    sizes = [abs(value) for value in table.columns.get("std_error", table["estimate"]) if value]
    alike = max(sizes, default=0) <= 1e3 * min(sizes, default=0)  # Others would all print as 1.2e+01.
    return table if alike else SummaryTable(table.columns, table.title, table.notes, table.headers)


@public(COEFFICIENTS)
def contrast(
    model: Fitted,
    *contrasts: str,
    level: float = 0.95,
    exponentiate: bool = False,
    **options: Unpack[CovarianceOptions],
) -> Table:
    """Linear combinations such as "a - 2*b", each with its test and interval, as Stata's `lincom`.

    `exponentiate` is as in `tidy`, and the options are those of `vcov`.
    """
    t_quantile(level, 1)
    if not contrasts or not all(isinstance(text, str) for text in contrasts):
        raise OptionError('Give one or more combinations as text, such as contrast("a - b").')
    estimate = model.estimate
    rows = combinations(estimate.coding, estimate.coefficients, contrasts)
    covariance = (
        covariance_of(model, options) if COVARIANCE in estimate.parts or ErrorKind.of(options) else None
    )
    values = rows @ np.append(np.nan_to_num(estimate.coefficients), 1)
    # The coefficients mean what they do in `tidy`, whatever else is aliased.
    sums = np.column_stack([values, np.full(len(rows), np.inf), rows[:, :-1]])
    table = Estimates(model, covariance, sums).table({"contrast": contrasts}, level, "Linear combinations\n")
    columns = (
        exponentiated(table.to_polars(), True).to_dict(as_series=False) if exponentiate else table.columns
    )
    notes = ["Estimates and limits are exponentiated; errors and tests are not."] * bool(exponentiate)
    return Table(columns, table.title, [*notes, *table.notes], table.headers)
