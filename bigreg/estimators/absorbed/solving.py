"""From the sums by level and the cells to the effects on each column."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from bigreg.design.effect_levels import Levels
from bigreg.design.spec import Spec
from bigreg.estimators.absorbed.moments import EffectSums
from bigreg.estimators.absorbed.scoring import Effect
from bigreg.linalg.cells import Cells, without_singletons
from bigreg.linalg.effects import EffectSystem, Mapper


def solve_effects(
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
