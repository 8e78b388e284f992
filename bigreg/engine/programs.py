"""Programs: computations that take several passes, written so that they can share them.

A program is a generator. It yields a reduction for each pass that it needs, is sent that reduction's
state, and returns its answer. It neither opens data nor knows where its passes run.

    def variance():
        count, total = yield CountAndSum()
        return (yield SquaresAbout(total / count)) / (count - 1)
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.protocols import Reduction, Together

T = TypeVar("T")
Program: TypeAlias = Generator[Reduction[Any], Any, T]


def known(answer: T) -> Program[T]:
    """The program that needs no pass."""
    yield from ()
    return answer


def once(reduction: Reduction[T]) -> Program[T]:
    """The program of one pass."""
    return (yield reduction)


def together(*programs: Program[Any]) -> Program[list[Any]]:
    """The answers of several programs, in as many passes as the longest takes."""
    answers: list[Any] = [None] * len(programs)
    states: dict[int, Any] = dict.fromkeys(range(len(programs)))
    while True:
        wanted = {}
        for place in list(states):
            try:
                wanted[place] = programs[place].send(states.pop(place))
            except StopIteration as stop:
                answers[place] = stop.value
        if not wanted:
            return answers
        if len(wanted) == 1:  # Alone, a reduction has the batches and the cache entries that it always has.
            states = {next(iter(wanted)): (yield next(iter(wanted.values())))}
        else:
            states = dict(zip(wanted, (yield Together(tuple(wanted.values()))), strict=True))


def through(program: Program[T], each_pass: Callable[[Reduction[Any]], Program[Any]]) -> Program[T]:
    """A program whose every pass is replaced by `each_pass` of its reduction, which gives the state."""
    state = None
    while True:
        try:
            wanted = program.send(state)
        except StopIteration as stop:
            return stop.value
        state = None  # It may be large, and the next pass makes another.
        state = yield from each_pass(wanted)


def drive(program: Program[T], reduce: Callable[[Reduction[Any]], Any]) -> T:
    """The answer of a program, given a function from a reduction to its state."""
    with single_threaded_blas():
        try:
            next(through(program, lambda reduction: known(reduce(reduction))))
        except StopIteration as stop:
            return stop.value
    raise AssertionError("No pass is left to yield.")
