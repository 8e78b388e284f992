"""Questions about a model's rows, which share their passes and the scoring of each batch.

A measure is a reduction over scored batches. A question is a generator: it yields a measure for each
pass that it needs, is sent that measure's state, and returns its answer.

    def mean_leverage():
        count, total = yield Totals(count_and_leverage)
        return total / count
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from bigreg.engine import Execution, Reduction, Together, reduce, single_threaded_blas
from bigreg.passes.scoring import Scored, Scorer, Witness
from bigreg.sources.base import Batch, Source

T = TypeVar("T")
Question: TypeAlias = Generator[Any, Any, T]


class Measure(Reduction[Any]):
    """A reduction whose state is None until it has met a batch. Subclasses give `of` and `joined`."""

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it reads beside the model's."""
        return ()

    def of(self, scored: Scored) -> Any:
        """The state of one batch, which may have no usable rows."""
        raise NotImplementedError

    def joined(self, left: Any, right: Any) -> Any:
        """The state of the rows of `left` followed by those of `right`."""
        return left + right

    def start(self) -> Any:
        return None

    def absorb(self, state: Any, scored: Scored) -> Any:
        return self.merge(state, self.of(scored))

    def merge(self, left: Any, right: Any) -> Any:
        return right if left is None else left if right is None else self.joined(left, right)


@dataclass(frozen=True)
class Totals(Measure):
    """The sum over the batches of some numbers. `function` must be picklable."""

    function: Callable[[Scored], Any]

    def of(self, scored: Scored) -> np.ndarray:
        return np.asarray(self.function(scored), dtype=float)


@dataclass(frozen=True, eq=False)
class Rescoring(Reduction[Any]):
    """The pass of a measure. Beside its state goes the tally of the rows, if they must be the fit's."""

    scorer: Scorer
    measure: Any
    tallied: bool

    label = "Checking"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.scorer.spec.columns, *self.measure.columns]))

    @property
    def width(self) -> int:
        return max(self.scorer.width, len(self.columns), self.measure.width)

    @property
    def state_bytes(self) -> int:
        return self.measure.state_bytes

    @property
    def by_file(self) -> bool:
        return self.measure.by_file

    @property
    def in_order(self) -> bool:
        return self.measure.in_order

    def start(self) -> tuple[Any, np.ndarray]:
        return self.measure.start(), np.zeros(2)

    def absorb(self, state: tuple[Any, np.ndarray], batch: Batch) -> tuple[Any, np.ndarray]:
        scored = self.scorer(batch)
        return self.measure.absorb(state[0], scored), state[1] + (scored.tally() if self.tallied else 0)

    def merge(self, left: tuple[Any, np.ndarray], right: tuple[Any, np.ndarray]) -> tuple[Any, np.ndarray]:
        return self.measure.merge(left[0], right[0]), left[1] + right[1]


def at_once(*measures: Any) -> Together:
    """The measure whose state is a tuple of those of `measures`."""
    return Together(measures)


def known(answer: T) -> Question[T]:
    """The question that needs no pass."""
    yield from ()
    return answer


def together(*questions: Question[Any]) -> Question[list[Any]]:
    """The answers to all, in as many passes as the longest takes."""
    answers: list[Any] = [None] * len(questions)
    states: dict[int, Any] = dict.fromkeys(range(len(questions)))
    while True:
        measures = {}
        for place, state in states.items():
            try:
                measures[place] = questions[place].send(state)
            except StopIteration as stop:
                answers[place] = stop.value
        if not measures:
            return answers
        states = dict(zip(measures, (yield at_once(*measures.values())), strict=True))


def answer(question: Question[T], run: Callable[[Any], Any]) -> T:
    """The answer, given a function from what the question yields to its state."""
    state = None
    while True:
        try:
            with single_threaded_blas():
                wanted = question.send(state)
        except StopIteration as stop:
            return stop.value
        state = None  # It may be large, and the next pass makes another.
        state = run(wanted)


def ask(
    question: Question[T], rows: Callable[[], tuple[Scorer, Source, Witness | None]], execution: Execution
) -> T:
    """Run a question's passes. `rows` is called at the first; given a witness, they must be the fit's.

    Rows of zero weight are left out, as if they were not in the data.
    """
    opened = cache(rows)

    def measured(measure: Any) -> Any:
        scorer, source, witness = opened()
        reduction = Rescoring(replace(scorer, drop_weightless=True), measure, witness is not None)
        source.expect_codes(measure.columns)
        source.schema(reduction.columns)  # Refuses an unknown column.
        state, tally = reduce(reduction, source, execution).state
        if witness:
            witness.check(tally, source.name)
        return state

    return answer(question, measured)
