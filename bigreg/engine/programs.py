"""Programs: computations that take several passes, written so that they can share them.

A program is a generator. It yields a reduction for each pass that it needs, is sent that reduction's
state, and returns its answer. It neither opens data nor knows where its passes run.

    def variance():
        count, total = yield CountAndSum()
        return (yield SquaresAbout(total / count)) / (count - 1)
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.protocols import Reduction, Together

K = TypeVar("K")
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
    return list((yield from in_lockstep(dict(enumerate(programs)), _side_by_side)).values())


def _side_by_side(wanted: Mapping[int, Reduction[Any]]) -> Program[Sequence[Any]]:
    if len(wanted) == 1:  # Alone, a reduction has the batches and the cache entries that it always has.
        return [(yield next(iter(wanted.values())))]
    return (yield Together(tuple(wanted.values())))


def in_lockstep(
    programs: Mapping[K, Program[T]], one_pass: Callable[[dict[K, Reduction[Any]]], Program[Sequence[Any]]]
) -> Program[dict[K, T]]:
    """Each program's answer. `one_pass` gives the states of the reductions that they want next."""
    answers: dict[K, Any] = dict.fromkeys(programs)
    states: dict[K, Any] = dict.fromkeys(programs)
    while True:
        wanted = {}
        for key in list(states):
            try:
                wanted[key] = programs[key].send(states.pop(key))
            except StopIteration as stop:
                answers[key] = stop.value
        if not wanted:
            return answers
        states = dict(zip(wanted, (yield from one_pass(wanted)), strict=True))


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
