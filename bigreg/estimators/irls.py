"""Iteratively reweighted least squares: its pass, and the loop that every iterated fit runs.

The loop is a program, so several
fits can share their passes, and the same code fits a sample in memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.matrix import Multiplier
from bigreg.design.rows import Rows
from bigreg.engine import Program, Reduction
from bigreg.errors import ConvergenceError, DataError, OptionError
from bigreg.expressions.values import Level
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.working import Working
from bigreg.sources.base import Batch

# How far the fitted values may be from their limit, as a share of the size of the residuals. R's glm and MASS
# stop at steps of 1e-4. Few rows make passes cheap, and get the tighter tolerance for a while.
TOLERANCE, _TIGHT_TOLERANCE = 1e-6, 1e-10
FEW_ROWS, _TIGHT_ITERATIONS = 100_000, 30
_HALVINGS = 4
_RETREATS = (2,) * _HALVINGS + (16,) * 8  # What divides a step each time that it fails in a row.


@dataclass(frozen=True, eq=False)
class Iterate:
    """Coefficients, zero where aliased, for the columns that some levels give. A sample may lack levels."""

    levels: Mapping[str, tuple[Level, ...]]
    coefficients: np.ndarray

    @classmethod
    def of(cls, fit: Fit) -> Self:
        return cls(fit.coding.levels, np.nan_to_num(fit.coefficients))


@dataclass(frozen=True, eq=False)
class StepSums:
    """The working problem of some rows, and what else a pass learns of them."""

    partial: Partial = field(default_factory=Partial)
    sums: Mapping[str, Any] = field(default_factory=dict)  # These add up.
    peaks: Mapping[str, float] = field(default_factory=dict)  # Of these the largest counts.
    aside: Any = None  # A further state, which the pass merges by its `merge_asides`.
    in_bounds: bool = True  # If the point is not, the rest means nothing.

    def joined(
        self, other: "StepSums", partial: Callable[[], Partial], merge_asides: Callable[[Any, Any], Any]
    ) -> "StepSums":
        """The sums of both sets of rows, given how to merge their partials and their asides."""
        if not (self.in_bounds and other.in_bounds):
            return StepSums(in_bounds=False)
        asides = [side.aside for side in (self, other) if side.aside is not None]
        return StepSums(
            partial(),
            {**self.sums, **{name: self.sums.get(name, 0.0) + x for name, x in other.sums.items()}},
            {**self.peaks, **{name: max(self.peaks.get(name, x), x) for name, x in other.peaks.items()}},
            reduce(merge_asides, asides) if asides else None,
        )


class OutOfBounds(DataError):
    """A point gives some row a value that it cannot have. Never shown to a user."""


@dataclass(frozen=True, eq=False)
class Reweighting(Reduction[StepSums]):
    """The pass at one point. Subclasses give the working response and weights."""

    plain: LeastSquares
    point: Iterate | None

    label = "Fitting"

    @abstractmethod
    def weigh(self, rows: Rows) -> StepSums:
        """The sums of one row or more."""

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
        return self.plain.spec.coding(self.point.levels)

    @cached_property
    def multiplier(self) -> Multiplier:
        assert self.point is not None
        return Multiplier.of(self.coding, self.point.coefficients)

    def start(self) -> StepSums:
        return StepSums()

    def absorb(self, state: StepSums, batch: Batch) -> StepSums:
        try:
            return self.merge(state, self._weigh(self.plain.rows(batch)))
        except OutOfBounds:
            return StepSums(in_bounds=False)

    def merge(self, left: StepSums, right: StepSums) -> StepSums:
        return left.joined(right, lambda: self.plain.merge(left.partial, right.partial), self.merge_asides)

    def moments_of(self, working: Working) -> Partial:
        return self.plain.add(self.plain.start(), working)

    def _weigh(self, rows: Rows) -> StepSums:
        if not len(rows):
            return StepSums(self.moments_of(Working(rows, np.zeros(0), None)))
        with np.errstate(all="ignore"):
            return self.weigh(rows)


@dataclass(frozen=True, eq=False)
class Trial:
    """What the pass at a point showed."""

    point: Iterate | None
    found: StepSums
    fit: Fit
    step: np.ndarray | None  # To the next point; None if this one is no model of these rows.

    @classmethod
    def of(cls, point: Iterate | None, found: StepSums, fit: Fit) -> Self:
        """The trial whose next point is the solution of its working problem."""
        if point is None or point.levels != fit.coding.levels:
            return cls(point, found, fit, None)
        return cls(point, found, fit, Iterate.of(fit).coefficients - point.coefficients)

    @cached_property
    def decrement(self) -> float:
        """The weighted sum of squares by which the step moves the rows."""
        return np.inf if self.step is None else self.inner(self.step, self.step)

    def toward(self, share: float) -> Iterate:
        """The point that a share of the step leads to."""
        if self.point is None or self.step is None:
            return Iterate.of(self.fit)
        return replace(self.point, coefficients=self.point.coefficients + share * self.step)

    def stalled(self, base: "Trial | None") -> bool:
        """Whether a whole step changed nothing, as once a level without events has the least mean."""
        if base is None or base.step is None or self.point is None:
            return False
        whole = np.array_equal(self.point.coefficients, base.toward(1).coefficients)
        return whole and np.isclose(self.found.sums["deviance"], base.found.sums["deviance"], 1e-13, 0).item()

    def inner(self, one: np.ndarray, other: np.ndarray) -> float:
        """The weighted inner product of the moves that two steps make."""
        columns = self.fit.factor[:, :-1]
        return float((columns @ one) @ (columns @ other))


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
        return self.tolerance or (_TIGHT_TOLERANCE if tight else TOLERANCE)


class FalseStart(Exception):
    """The starting point leads nowhere, and another may do better."""


class Problem(ABC):
    """What is particular to one kind of fit. `base` is the last trial that was accepted."""

    @abstractmethod
    def trial(self, point: Iterate | None, base: Trial | None) -> Program[Trial | None]:
        """The passes at a point. None if it is out of bounds."""

    @abstractmethod
    def settled(self, trial: Trial, base: Trial | None, tolerance: float) -> bool: ...

    def overshot(self, trial: Trial, base: Trial) -> bool:
        """Whether the step from `base` went too far."""
        return False

    def failure(self, base: Trial, reason: str) -> ConvergenceError:
        return ConvergenceError(f"The fit did not converge: {reason}.")


def iterate(
    problem: Problem, point: Iterate | None, limits: Limits, doubtful: bool = False
) -> Program[tuple[Trial, int]]:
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


def check_sample(counts: Counts) -> None:
    """Refuse a sample whose fit would be no use as a start."""
    if counts.nobs < 100:
        raise DataError("The sample has too few usable rows.")
