"""Fitting a linear model with absorbed effects."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations

import numpy as np

from bigreg.design.coding import code
from bigreg.design.effect_levels import Levels, check_effects
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Run, budget, reduce, single_threaded_blas
from bigreg.errors import DataError
from bigreg.inference.within import downdated, within_tolerance, without_intercept
from bigreg.linalg.cells import Cells, without_singletons
from bigreg.linalg.effects import EffectSystem, Mapper
from bigreg.linalg.triangular import column_norms
from bigreg.models.absorbed import AbsorbedModel
from bigreg.models.preparing import check_usable
from bigreg.models.provenance import Provenance
from bigreg.moments.partial import Partial
from bigreg.moments.recode import coded_columns, recoded
from bigreg.passes.absorbing import Absorbing, EffectSums
from bigreg.passes.questions import Rescoring
from bigreg.passes.within import Effect, WithinFactor, WithinScorer
from bigreg.sources.base import Source


def fit_absorbed(
    spec: Spec, contrasts: dict[str, str], source: Source, execution: Execution
) -> AbsorbedModel:
    """One pass, and a second where the effects or the regressors explain nearly all of a column.

    That takes the effects out row by row, so an error in them enters the coefficients only as its square.
    """
    check_effects(spec)
    spec = replace(spec, formula=replace(spec.formula, intercept=True))  # The effects hold one in any case.
    outcome = reduce(Absorbing(spec, execution.memory or budget.default_memory()), source, execution)
    sums, run, partial = outcome.state, outcome.run, outcome.state.partial
    check_usable(partial.counts, spec, source)
    coding = code(spec.formula, spec.variables, partial.levels, contrasts)

    threads = ThreadPoolExecutor(1 if execution.scheduler == "sync" else budget.cores())
    with single_threaded_blas(), threads:
        columns = coded_columns(partial, coding)
        origin = recoded(sums.origin[:, None], sums.columns, coding)[1:, 0]
        for own in sums.effects:
            own.table = recoded(own.table, sums.columns, coding)
        # The means come from the sums, which are already short of the origin and so keep their digits.
        shifted = np.vstack([sums.effects[0].table[1:].sum(axis=1) / columns[0, 0], columns[1:, 1:]])
        norms = column_norms(shifted)
        effects, rank, explained = _solve_effects(spec, sums, norms, threads.map)
        sizes = norms + sum(column_norms((e.values * np.sqrt(e.weights)).T) for e in effects)
        factor = downdated(shifted, explained, sizes)
        tolerance = within_tolerance(without_intercept(coding), columns[:, 1:-1], sizes[:-1])
    if factor is None:
        factor, again = _row_by_row(WithinScorer.of(spec, coding, origin, effects), source, execution)
        run += replace(again, rows_read=0)
    return AbsorbedModel(
        spec,
        contrasts,
        Provenance.of(source, run),
        Partial(partial.counts, partial.levels),
        factor,
        tolerance,
        absorbed=effects,
        absorbed_rank=rank,
        origin=origin,
        sizes=sizes,
        total=float(column_norms(columns[1:, -1:])[0] ** 2),
    )


def _solve_effects(
    spec: Spec, sums: EffectSums, norms: np.ndarray, mapper: Mapper
) -> tuple[tuple[Effect, ...], int, np.ndarray]:
    """The effects on each column, their rank, and the cross-product that they explain. Uses the cells up."""
    by_size = np.argsort([-own.table.shape[1] for own in sums.effects], kind="stable").tolist()
    tables = [sums.effects[number].table for number in by_size]  # The weights, then the sums of [X y].
    cells, shapes = {}, {}
    for i, j in combinations(range(len(tables)), 2):
        a, b = by_size[i], by_size[j]
        runs = sums.cells.pop((a, b)) if a < b else [run.transposed for run in sums.cells.pop((b, a))]
        shapes[i, j] = sums.shape((a, b))
        cells[i, j] = Cells.gathered(runs, shapes[i, j])
        del runs
    remaining = without_singletons([sums.effects[number].counts for number in by_size], cells)
    crossed = {pair: cells.pop(pair).table(shape) for pair, shape in shapes.items()}
    system = EffectSystem([table[0] for table in tables], crossed, mapper)
    values = system.solve([table[1:].T for table in tables], norms)
    with np.errstate(over="ignore", invalid="ignore"):
        explained = sum(table[1:] @ own for table, own in zip(tables, values, strict=True))
    connected = system.rank == sum(table.shape[1] - 1 for table in tables) + 1
    nulls: Sequence[np.ndarray | None] = [None] * len(tables) if connected else system.null_vector()

    orders = [
        sums.effects[number].levels.order([spec.variables[label] for label in spec.formula.absorbed[number]])
        for number in by_size
    ]
    places = np.argsort(by_size).tolist()
    system.normalise(values, places, orders)
    effects = []
    for own, place in zip(sums.effects, places, strict=True):
        order, null = orders[place], nulls[place]
        effects.append(
            Effect(
                Levels.of(own.levels.columns, order),
                np.ascontiguousarray(values[place][order].T),
                own.table[0, order],
                own.counts[order].astype(np.int64),
                remaining[place][order],
                None if null is None else null[order],
            )
        )
    return tuple(effects), system.rank, np.asarray(explained)


def _row_by_row(scorer: WithinScorer, source: Source, execution: Execution) -> tuple[np.ndarray, Run]:
    """The triangle of [X y] less the effects, from a pass of its own."""
    if source.one_shot:
        raise DataError(
            "Columns that the effects or the regressors nearly explain cost a model with absorbed effects a "
            f"further pass, and {source.name} can be read only once; give files, or a list of frames."
        )
    scorer = replace(scorer, drop_weightless=True, drop_unseen=True)
    outcome = reduce(Rescoring(scorer, WithinFactor(), False), source, execution)
    factor, nobs = outcome.state[0] or (np.zeros(0), 0)
    if nobs != scorer.effects[0].counts.sum():
        raise DataError(
            f"The rows of {source.name} changed between two passes; fit again when they are stable."
        )
    return factor, outcome.run
