"""The earlier passes in which `poly`, `scale`, splines and their like learn from all rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigreg.design.quantiles import QuantileSearch
from bigreg.engine import Program, Reduction, Together
from bigreg.errors import DataError
from bigreg.expressions.arrow import Column
from bigreg.expressions.basis import Basis, Request
from bigreg.expressions.calls import MAX_COLUMNS
from bigreg.expressions.factors import as_factor
from bigreg.expressions.interpreter import Interpreter, parse
from bigreg.expressions.polynomials import Quadrature
from bigreg.expressions.values import Level
from bigreg.expressions.variables import describe_inputs
from bigreg.expressions.vectors import Vector, numbers
from bigreg.formula import Name, column_names
from bigreg.sources.base import Batch, Source


def learn(expression_texts: Iterable[str], source: Source, known: Basis | None = None) -> Program[Basis]:
    """All that the expressions need to know of the data, taken from `known` where it is there.

    Every pass serves all the transforms that can use it. There is none if nothing learns, one for
    most transforms, usually two for quantiles, and as many again for each level of nesting.
    """
    texts = [text for text in dict.fromkeys(expression_texts) if not isinstance(parse(text), Name)]
    available = set(source.column_names())
    names = dict.fromkeys(name for text in texts for name in column_names(parse(text), available))
    if not names:
        return {}
    schema = source.schema(list(names))
    inputs = {text: describe_inputs(text, schema) for text in texts}
    basis: Basis = {}
    searches: dict[Request, QuantileSearch] = {}
    while True:
        waiting = {text: Interpreter(inputs[text], basis).requests(text) for text in texts}
        texts = [text for text in texts if waiting[text]]
        requests = list(dict.fromkeys(request for text in texts for request in waiting[text]))
        if not requests:
            return dict(sorted(basis.items()))
        if reused := {r.key: known[r.key] for r in requests if known and r.key in known}:
            basis |= reused
            continue
        steps: list[Any] = []
        for request in requests:
            argument = _Argument.of(request.expression, describe_inputs(request.expression, schema), basis)
            if request.statistic not in _REDUCTIONS:
                new = QuantileSearch(argument, argument.columns, request.parameters)
                steps.append(searches.setdefault(request, new).reduction)
            else:
                steps.append(_REDUCTIONS[request.statistic](argument, request.parameters))
        states = yield Together(tuple(steps))
        for request, step, state in zip(requests, steps, states, strict=True):
            if request.statistic in _REDUCTIONS:
                basis[request.key] = step.answer(state)
                continue
            search = searches[request] = searches[request].advance(state)
            if search.done:
                _check_present(request.expression, search.count)
                basis[request.key] = request.adjust(
                    search.knots if request.statistic == "knots" else search.result
                )


@dataclass(frozen=True)
class _Argument:
    """The expression that a transform learns from, as a function of a batch."""

    expression: str
    inputs: tuple[Column, ...]
    basis: Basis

    @classmethod
    def of(cls, expression: str, inputs: tuple[Column, ...], basis: Basis) -> "_Argument":
        """The argument with just the part of `basis` that it uses, so other terms leave its cache key."""
        used: Basis = {}

        class Watched(Basis):
            def __getitem__(self, key: str) -> Any:
                return used.setdefault(key, basis[key])

        Interpreter(inputs, Watched(basis)).run(expression)
        return cls(expression, inputs, used)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.inputs)

    def vector(self, batch: Batch | None) -> Vector:
        return Interpreter(self.inputs, self.basis, batch and batch.table).run(self.expression)

    def __call__(self, batch: Batch) -> np.ndarray:
        return numbers(self.vector(batch))

    def finite(self, batch: Batch) -> np.ndarray:
        """The values that are present. An infinite one is an error."""
        values = self(batch)
        if (finite := np.isfinite(values)).all():
            return values
        if np.isinf(values).any():
            raise DataError(
                f"{self.expression} is infinite in a row of {batch.origin}, and a transform learns from all "
                "rows, even those outside subset; make such values missing with ifelse()."
            )
        return values[finite]


def _check_present(expression: str, count: float | None) -> None:
    if not count:
        raise DataError(f"{expression} is missing in every row, so nothing can be learned from it.")


@dataclass(frozen=True)
class _Moments:
    """The mean is `origin + offset`, so that its rounding does not enter the sum of squares."""

    count: int = 0
    origin: float = 0.0
    offset: float = 0.0
    squares: float = 0.0
    total: float = 0.0
    low: float = math.inf
    high: float = -math.inf


@dataclass(frozen=True)
class _Learner(Reduction[Any]):
    """A reduction whose `answer` to a request comes from the state of one pass."""

    argument: _Argument
    parameters: tuple[Any, ...]
    label = "Learning transforms"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.argument.columns


class _LearnMoments(_Learner):
    def start(self) -> _Moments:
        return _Moments()

    def absorb(self, state: _Moments, batch: Batch) -> _Moments:
        values = self.argument.finite(batch)
        if not (count := len(values)):
            return state
        with np.errstate(all="ignore"):
            total = float(values.sum())
            centred = values - total / count
            offset = float(centred.mean())
            squares = float(centred @ centred) - count * offset * offset
        low, high = float(values.min()), float(values.max())
        return self.merge(state, _Moments(count, total / count, offset, squares, total, low, high))

    def merge(self, left: _Moments, right: _Moments) -> _Moments:
        if not (left.count and right.count):
            return left if left.count else right
        count = left.count + right.count
        gap = (right.origin - left.origin) + (right.offset - left.offset)
        return _Moments(
            count,
            left.origin,
            left.offset + gap * right.count / count,
            left.squares + right.squares + gap * gap * left.count * right.count / count,
            left.total + right.total,
            min(left.low, right.low),
            max(left.high, right.high),
        )

    def answer(self, state: _Moments) -> tuple[float, ...]:
        _check_present(self.argument.expression, state.count)
        constant = state.low == state.high
        found = {
            "count": float(state.count),
            "sum": state.total,
            "mean": state.low if constant else state.origin + state.offset,
            "sd": 0.0 if constant else math.sqrt(max(state.squares, 0) / (state.count - 1)),
            "min": state.low,
            "max": state.high,
        }
        return tuple(found[name] for name in self.parameters)


class _LearnPolynomials(_Learner):
    def start(self) -> Quadrature:
        return Quadrature.of(np.zeros(0), self.parameters[0] + 1)

    def absorb(self, state: Quadrature, batch: Batch) -> Quadrature:
        return state.merge(Quadrature.of(self.argument.finite(batch), state.size))

    def merge(self, left: Quadrature, right: Quadrature) -> Quadrature:
        return left.merge(right)

    def answer(self, state: Quadrature) -> tuple[Any, ...]:
        _check_present(self.argument.expression, distinct := len(state.nodes))
        if distinct < state.size:
            raise DataError(
                f"The degree of poly() must be less than the number of distinct values of "
                f"{self.argument.expression}, which is {distinct}; lower it."
            )
        return tuple(state.recurrence())


class _LearnLevels(_Learner):
    """The pass that counts the rows of each level."""

    most = MAX_COLUMNS

    def start(self) -> dict[Level, int]:
        return {}

    def absorb(self, state: dict[Level, int], batch: Batch) -> dict[Level, int]:
        with np.errstate(all="ignore"):
            factor = as_factor(self.argument.vector(batch))
        counts = np.bincount(factor.data.astype(np.intp) + 1)[1:]
        return self._add(
            state, ((factor.levels[at], int(counts[at])) for at in np.flatnonzero(counts).tolist())
        )

    def merge(self, left: dict[Level, int], right: dict[Level, int]) -> dict[Level, int]:
        return self._add(dict(left), right.items())

    def _add(self, state: dict[Level, int], counts: Iterable[tuple[Level, int]]) -> dict[Level, int]:
        for level, count in counts:
            state[level] = state.get(level, 0) + count
        if len(state) > self.most:
            raise DataError(
                f"{self.argument.expression} has more than {self.most:,} levels, too many to number, label "
                "or lump; compute that as a column of the data."
            )
        return state

    def answer(self, state: dict[Level, int]) -> tuple[Level, ...]:
        return tuple(self.argument.vector(None).order.sort(state))


class _LearnCommonLevels(_LearnLevels):
    most = 1_000_000

    def answer(self, state: dict[Level, int]) -> tuple[Level, ...]:
        least, number = self.parameters
        least = least or min(sorted(state.values())[-number:], default=0)
        return super().answer({level: count for level, count in state.items() if count >= least})


_REDUCTIONS: dict[str, Any] = {
    "moments": _LearnMoments,
    "polynomials": _LearnPolynomials,
    "levels": _LearnLevels,
    "common": _LearnCommonLevels,
}
