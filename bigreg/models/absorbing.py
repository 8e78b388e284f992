"""Fitting a linear model with absorbed effects."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations

import numpy as np

from bigreg.design.effect_levels import Levels, check_effects
from bigreg.design.partial import Partial
from bigreg.design.recode import coded_columns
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
from bigreg.passes.absorbing import Absorbing, EffectSums, RegressorLevels
from bigreg.passes.questions import Rescoring
from bigreg.passes.within import Effect, WithinFactor, WithinScorer
from bigreg.sources.base import Source


def fit_absorbed(
    spec: Spec, contrasts: dict[str, str], source: Source, execution: Execution
) -> AbsorbedModel:
    """One pass, after one that finds the levels of factors among the regressors.

    Where the effects or the regressors explain nearly all of a column, a further pass takes the effects out
    row by row. An error in the effects then enters the coefficients only as its square.
    """
    check_effects(spec)
    spec = replace(spec, formula=replace(spec.formula, intercept=True))  # The effects hold one in any case.
    run, partial = Run(), None
    if any(spec.variables[label].kind == "factor" for term in spec.formula.terms for label in term):
        _check_rereadable(source, "Factors among the regressors")
        first = reduce(RegressorLevels(spec), source, execution)
        run, partial = first.run, first.state
        check_usable(partial.counts, spec, source)
    memory = execution.memory or budget.default_memory()
    reduction = Absorbing(spec, contrasts, partial.levels if partial else None, memory)
    coding, outcome = reduction.coding, reduce(reduction, source, execution)
    sums, run = outcome.state, run + outcome.run
    partial = partial or sums.partial
    check_usable(partial.counts, spec, source)
    _check_same_rows(partial, sum(own.table[0].sum() for own in sums.effects[:1]), source)
    assert sums.origin is not None

    with single_threaded_blas(), _mapper(execution) as mapper:
        columns = coded_columns(partial, coding)
        # The means come from the sums, which are already short of the origin and so keep their digits.
        shifted = np.vstack([sums.effects[0].table[2:].sum(axis=1) / columns[0, 0], columns[1:, 1:]])
        norms = column_norms(shifted)
        effects, rank, explained = _solve_effects(spec, sums, norms, mapper)
        sizes = norms + sum(column_norms((e.values * np.sqrt(e.weights)).T) for e in effects)
        factor = downdated(shifted, explained, sizes)
        tolerance = within_tolerance(without_intercept(coding), columns[:, 1:-1], sizes[:-1])
    if factor is None:
        _check_rereadable(source, "Columns that the effects or the regressors nearly explain")
        scorer = WithinScorer.of(spec, coding, sums.origin, effects)
        scorer = replace(scorer, drop_weightless=True, drop_unseen=True)
        last = reduce(Rescoring(scorer, WithinFactor(), False), source, execution)
        _check_same_rows(partial, last.state[0][1] if last.state[0] else 0, source)
        factor, run = last.state[0][0], run + last.run
    return AbsorbedModel(
        spec,
        contrasts,
        Provenance.of(source, replace(run, rows_read=outcome.run.rows_read)),
        Partial(partial.counts, partial.levels),
        factor,
        tolerance,
        absorbed=effects,
        absorbed_rank=rank,
        origin=sums.origin,
        sizes=sizes,
        total=float(column_norms(columns[1:, -1:])[0] ** 2),
    )


def _solve_effects(
    spec: Spec, sums: EffectSums, norms: np.ndarray, mapper: Mapper
) -> tuple[tuple[Effect, ...], int, np.ndarray]:
    """The effects on each column, their rank, and the cross-product that they explain. Uses the cells up."""
    by_size = np.argsort([-own.table.shape[1] for own in sums.effects], kind="stable").tolist()
    tables = [sums.effects[number].table for number in by_size]
    cells, shapes = {}, {}
    for i, j in combinations(range(len(tables)), 2):
        a, b = by_size[i], by_size[j]
        runs = sums.cells.pop((a, b)) if a < b else [run.transposed for run in sums.cells.pop((b, a))]
        shapes[i, j] = sums.shape((a, b))
        cells[i, j] = Cells.gathered(runs, shapes[i, j])
        del runs
    remaining = without_singletons([table[0] for table in tables], cells)
    crossed = {pair: cells.pop(pair).table(shape) for pair, shape in shapes.items()}
    system = EffectSystem([table[1] for table in tables], crossed, mapper)
    values = system.solve([table[2:].T for table in tables], norms)
    with np.errstate(over="ignore", invalid="ignore"):
        explained = sum(table[2:] @ own for table, own in zip(tables, values, strict=True))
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
                own.table[1, order],
                own.table[0, order].astype(np.int64),
                remaining[place][order],
                None if null is None else null[order],
            )
        )
    return tuple(effects), system.rank, np.asarray(explained)


@contextmanager
def _mapper(execution: Execution) -> Iterator[Mapper]:
    with ThreadPoolExecutor(1 if execution.scheduler == "sync" else budget.cores()) as pool:
        yield pool.map


def _check_rereadable(source: Source, cause: str) -> None:
    if source.one_shot:
        raise DataError(
            f"{cause} cost a model with absorbed effects a further pass, and {source.name} can be read only "
            "once; give files, or a list of frames."
        )


def _check_same_rows(partial: Partial, nobs: float, source: Source) -> None:
    if nobs != partial.counts.nobs:
        raise DataError(
            f"The rows of {source.name} changed between two passes; fit again when they are stable."
        )
