"""Iteratively reweighted least squares: its pass, and the loop that every iterated fit runs.

The loop is a question, in the sense of `questions.py`, that yields reductions over batches. So several
fits can share their passes, and the same code fits a sample in memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from bigreg.design.coding import Coding, code
from bigreg.design.matrix import Multiplier
from bigreg.design.rows import Rows, summarise_usable
from bigreg.engine import Reduction
from bigreg.errors import ConvergenceError, DataError, OptionError
from bigreg.expressions.values import Level
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial
from bigreg.passes.questions import Question
from bigreg.sources.base import Batch
from bigreg.storage import record

# How far the fitted values may be from their limit, as a share of the size of the residuals. R's glm and MASS
# stop at steps of 1e-4. Few rows make passes cheap, and get the tighter tolerance for a while.
_TOLERANCE, _TIGHT_TOLERANCE = 1e-6, 1e-10
FEW_ROWS, _TIGHT_ITERATIONS = 100_000, 30
_HALVINGS = 4
_RETREATS = (2,) * _HALVINGS + (16,) * 8  # What divides a step each time that it fails in a row.


@record("point")
@dataclass(frozen=True, eq=False)
class Point:
    """Coefficients, zero where aliased, for the columns that some levels give. A sample may lack levels."""

    levels: Mapping[str, tuple[Level, ...]]
    coefficients: np.ndarray

    @classmethod
    def of(cls, fit: Fit) -> Self:
        return cls(fit.coding.levels, np.nan_to_num(fit.coefficients))


@record("weighed")
@dataclass(frozen=True, eq=False)
class Weighed:
    """The working problem of some rows, and what else a pass learns of them."""

    partial: Partial = field(default_factory=Partial)
    sums: Mapping[str, Any] = field(default_factory=dict)  # These add up.
    peaks: Mapping[str, float] = field(default_factory=dict)  # Of these the largest counts.
    aside: Any = None  # This merges as its pass says.
    in_bounds: bool = True  # If the point is not, the rest means nothing.


class OutOfBounds(DataError):
    """A point gives some row a value that it cannot have. Never shown to a user."""


@dataclass(frozen=True, eq=False)
class Reweighting(Reduction[Weighed]):
    """The pass at one point. Subclasses give the working response and weights."""

    plain: LeastSquares
    contrasts: Mapping[str, str]
    point: Point | None

    label = "Fitting"

    @abstractmethod
    def weigh(self, rows: Rows) -> Weighed:
        """Of one row or more. They may be unchecked, so a number that is not finite must raise an error."""

    @abstractmethod
    def merge_asides(self, left: Any, right: Any) -> Any: ...

    @property
    def columns(self) -> tuple[str, ...]:
        return self.plain.columns

    @property
    def width(self) -> int:
        return self.plain.width

    @property
    def state_bytes(self) -> int:
        return self.plain.state_bytes

    @cached_property
    def coding(self) -> Coding:
        assert self.point is not None
        return code(self.plain.spec.formula, self.plain.spec.variables, self.point.levels, self.contrasts)

    @cached_property
    def multiplier(self) -> Multiplier:
        assert self.point is not None
        return Multiplier.of(self.coding, self.point.coefficients)

    def start(self) -> Weighed:
        return Weighed()

    def absorb(self, state: Weighed, batch: Batch) -> Weighed:
        try:
            return self.merge(
                state, summarise_usable(self._weigh, self.plain.spec, batch.table, batch.origin)
            )
        except OutOfBounds:
            return Weighed(in_bounds=False)

    def merge(self, left: Weighed, right: Weighed) -> Weighed:
        if not (left.in_bounds and right.in_bounds):
            return Weighed(in_bounds=False)
        asides = [side.aside for side in (left, right) if side.aside is not None]
        return Weighed(
            self.plain.merge(left.partial, right.partial),
            {**left.sums, **{name: left.sums.get(name, 0.0) + x for name, x in right.sums.items()}},
            {**left.peaks, **{name: max(left.peaks.get(name, x), x) for name, x in right.peaks.items()}},
            reduce(self.merge_asides, asides) if asides else None,
        )

    def _weigh(self, rows: Rows) -> Weighed:
        if not len(rows):
            return Weighed(Partial.of(self.plain.layout, rows, np.zeros(0), None))
        with np.errstate(all="ignore"):
            return self.weigh(rows)


@dataclass(frozen=True, eq=False)
class Trial:
    """What the pass at a point showed."""

    point: Point | None
    weighed: Weighed
    fit: Fit
    step: np.ndarray | None  # To the next point; None if this one is no model of these rows.

    @classmethod
    def of(cls, point: Point | None, weighed: Weighed, fit: Fit) -> Self:
        """The trial whose next point is the solution of its working problem."""
        if point is None or point.levels != fit.coding.levels:
            return cls(point, weighed, fit, None)
        return cls(point, weighed, fit, Point.of(fit).coefficients - point.coefficients)

    @cached_property
    def decrement(self) -> float:
        """The weighted sum of squares by which the step moves the rows."""
        return np.inf if self.step is None else self.inner(self.step, self.step)

    def toward(self, share: float) -> Point:
        """The point that a share of the step leads to."""
        if self.point is None or self.step is None:
            return Point.of(self.fit)
        return replace(self.point, coefficients=self.point.coefficients + share * self.step)

    def inner(self, one: np.ndarray, other: np.ndarray) -> float:
        """The weighted inner product of the moves that two steps make."""
        columns = self.fit.factor[:, :-1]
        return float((columns @ one) @ (columns @ other))


@record("limits")
@dataclass(frozen=True)
class Limits:
    """When to stop."""

    max_iterations: int
    tolerance: float | None = None

    @classmethod
    def of(cls, max_iterations: int, tolerance: float | None) -> Self:
        """Check a user's choice."""
        if isinstance(max_iterations, bool) or not isinstance(max_iterations, Integral) or max_iterations < 1:
            raise OptionError(f"max_iterations must be a whole number of at least 1, not {max_iterations!r}.")
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance <= 0.01):
            raise OptionError(f"tolerance must be above 0 and at most 0.01, such as 1e-7, not {tolerance!r}.")
        return cls(int(max_iterations), None if tolerance is None else float(tolerance))

    def tolerance_at(self, count: int, nobs: int) -> float:
        tight = nobs <= FEW_ROWS and count <= _TIGHT_ITERATIONS
        return self.tolerance or (_TIGHT_TOLERANCE if tight else _TOLERANCE)


class FalseStart(Exception):
    """The starting point leads nowhere, and another may do better."""


class Problem(ABC):
    """What is particular to one kind of fit. `base` is the last trial that was accepted."""

    @abstractmethod
    def trial(self, point: Point | None, base: Trial | None) -> Question[Trial | None]:
        """The passes at a point. None if it is out of bounds."""

    @abstractmethod
    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool: ...

    def overshot(self, trial: Trial, base: Trial) -> bool:
        """Whether the step from `base` went too far."""
        return False

    def failure(self, base: Trial, reason: str) -> ConvergenceError:
        return ConvergenceError(f"The fit did not converge: {reason}.")


def iterate(
    problem: Problem, point: Point | None, limits: Limits, doubtful: bool = False
) -> Question[tuple[Trial, int]]:
    """The trial at which the fit settles, and the number of iterations.

    A step that goes too far is halved, and the next ones grow back by doubling. A `doubtful` start is given
    up if a few halvings do not help.
    """
    base: Trial | None = None
    share, retreats = 1.0, 0
    for count in range(1, limits.max_iterations + 1):
        trial = yield from problem.trial(point, base)
        if trial and problem.settled(trial, base, limits.tolerance_at(count, trial.fit.counts.nobs)):
            return trial, count
        if trial and not (base and base.step is not None and problem.overshot(trial, base)):
            base, share, retreats = trial, min(2 * share, 1.0), 0
        elif base is None or base.step is None or (doubtful and retreats == _HALVINGS):
            raise FalseStart
        elif retreats < len(_RETREATS):
            share, retreats = share / _RETREATS[retreats], retreats + 1
        else:
            raise problem.failure(
                base, "no step, however short, improves it; try another link or fewer terms"
            )
        point = base.toward(share)
    assert base is not None
    iterations = f"{limits.max_iterations:,} iteration{'s' * (limits.max_iterations > 1)}"
    raise problem.failure(
        base, f"it was still moving after {iterations}; raise max_iterations, or simplify it"
    )
