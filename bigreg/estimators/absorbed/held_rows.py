"""The rows of a glm with absorbed effects, held in memory between its steps if there is room."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

from bigreg.design.rows import Rows
from bigreg.engine import Program, Wrapper
from bigreg.engine.lanes import Lanes
from bigreg.estimators.absorbed.fisher import AbsorbedStep
from bigreg.estimators.glm.families import Observed
from bigreg.kernels.route import is_compiled, route
from bigreg.sources.base import Batch


class _Held(NamedTuple):
    rows: Rows
    observed: Observed
    compiled: bool  # The route of the pass.


@dataclass(frozen=True, eq=False)
class _Holding(Wrapper):
    """A step whose state also lists the rows of each batch."""

    inner: AbsorbedStep

    def start(self) -> tuple[Any, list[_Held]]:
        return self.inner.start(), []

    def absorb(self, state: tuple[Any, list[_Held]], batch: Batch) -> tuple[Any, list[_Held]]:
        rows, observed = self.inner.kept.rows(batch)
        held = _Held(replace(rows, keys={}), observed, is_compiled())
        return self.inner.add(state[0], rows, observed), [*state[1], held]

    def merge(self, left: tuple[Any, list[_Held]], right: tuple[Any, list[_Held]]) -> tuple[Any, list[_Held]]:
        return self.inner.merge(left[0], right[0]), left[1] + right[1]


class HeldRows:
    """Runs the steps of one fit. Reading rows and finding their levels is half the work of a pass."""

    def __init__(self, threads: int) -> None:
        self._threads, self._batches = threads, list[Any]()

    def clear(self) -> None:
        self._batches = []

    def run(self, step: AbsorbedStep) -> Program[Any]:
        """The state of a step, with the same bits whether it takes a pass or not."""
        if self._batches:
            lanes = Lanes(partial(_state, step), min(self._threads, len(self._batches)))
            with closing(lanes.map(iter([iter(self._batches)]))) as states:
                return reduce(step.merge, states, step.start())
        # A row has its numbers, its levels and its response as the family reads it; and it makes a cell.
        spec = step.kept.spec
        if step.kept.most_rows * (8 * spec.width + 12 * len(spec.formula.effects) + 16) > step.inner.room:
            return (yield step)
        state, self._batches = yield _Holding(step)
        return state


def _state(step: AbsorbedStep, held: Any) -> Any:
    with route(held.compiled):
        return step.add(step.start(), held.rows, held.observed)
