"""Measures: reductions over scored batches, which share the scoring as well as the pass.

A question is a program that yields measures. `on_scored_rows` turns it into an ordinary program.

    def mean_leverage():
        count, total = yield Totals(count_and_leverage)
        return total / count
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from bigreg.engine import Program, Reduction, Wrapper, through
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Partial
from bigreg.moments.working import Working
from bigreg.scoring.scorer import Scored, Scorer
from bigreg.sources.base import Batch

T = TypeVar("T")
Question: TypeAlias = Program[T]


@dataclass(frozen=True, eq=False)
class Measure(Reduction[Any]):
    """A reduction over `Scored` batches, whose state is None until it has met one."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads beside the model's."""
        return ()

    @abstractmethod
    def of(self, scored: Scored) -> Any:
        """The state of one batch, which may have no usable rows."""

    def joined(self, left: Any, right: Any) -> Any:
        """The state of the rows of `left` followed by those of `right`."""
        return left + right

    def start(self) -> Any:
        return None

    def absorb(self, state: Any, scored: Scored) -> Any:
        return self.of(scored) if self.in_order else self.merge(state, self.of(scored))

    def merge(self, left: Any, right: Any) -> Any:
        return right if left is None else left if right is None else self.joined(left, right)


@dataclass(frozen=True, eq=False)
class Totals(Measure):
    """The sum over the batches of some numbers. `function` must be picklable."""

    function: Callable[[Scored], Any]

    def of(self, scored: Scored) -> np.ndarray:
        return np.asarray(self.function(scored), dtype=float)


@dataclass(frozen=True, eq=False)
class Auxiliary(Measure):
    """The partial of an auxiliary regression: the columns of `layout` in the working `problem`."""

    layout: Layout
    problem: Callable[[Scored], Working]

    @property
    def state_bytes(self) -> int:
        return 8 * self.layout.width**2

    def of(self, scored: Scored) -> Partial:
        working = self.problem(scored)
        return Partial.of(self.layout, working.rows, working.response, working.weights)

    def joined(self, left: Partial, right: Partial) -> Partial:
        return left.merge(right, self.layout)


@dataclass(frozen=True, eq=False)
class Rescoring(Wrapper):
    """The pass of a measure. Beside its state goes the tally of the rows, if they must be the fit's."""

    scorer: Scorer
    tallied: bool

    label = "Checking"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.scorer.spec.columns, *self.inner.columns]))

    @property
    def width(self) -> int:
        return max(self.scorer.width, len(self.columns), self.inner.width)

    def start(self) -> tuple[Any, np.ndarray]:
        return self.inner.start(), np.zeros(2)

    def absorb(self, state: tuple[Any, np.ndarray], batch: Batch) -> tuple[Any, np.ndarray]:
        scored = self.scorer(batch)
        return self.inner.absorb(state[0], scored), state[1] + (scored.tally() if self.tallied else 0)

    def merge(self, left: tuple[Any, np.ndarray], right: tuple[Any, np.ndarray]) -> tuple[Any, np.ndarray]:
        return self.inner.merge(left[0], right[0]), left[1] + right[1]


@dataclass(frozen=True, eq=False)
class Rescored(Wrapper):
    """A measure of rows that are scored again, by another scorer."""

    scorer: Scorer

    def absorb(self, state: Any, scored: Scored) -> Any:
        return self.inner.absorb(state, self.scorer(scored.batch))


def on_scored_rows(
    question: Question[T], scorer: Callable[[], Scorer], check: Callable[[np.ndarray], None] | None = None
) -> Program[T]:
    """The program of a question. `scorer` is called at its first pass, and `check` with each pass's tally.

    Rows of zero weight are left out, as if they were not in the data.
    """
    made = cache(lambda: replace(scorer(), drop_weightless=True))

    def each_pass(measure: Reduction[Any]) -> Program[Any]:
        state, tally = yield Rescoring(measure, made(), check is not None)
        if check:
            check(tally)
        return state

    return through(question, each_pass)
