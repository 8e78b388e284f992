"""Penalised least squares, and the choice of its smoothing parameters by REML (Wood 2011).

With H = X'X + sum(lambda S) and D the penalised sum of squares, the criterion is half of
D + log|H| - sum(rank(S) log lambda). If the scale is unknown, (n - unpenalised columns) log D stands for D.
Its derivatives in the log lambdas all follow from K = P inv(H) P', where P stacks the penalties' roots.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bigreg.errors import ModelError
from bigreg.estimators.gam.terms import Smooth
from bigreg.linalg.solve import Tolerance, solve
from bigreg.linalg.triangular import column_norms, invert_upper, triangle

# A smooth is centred by a row this much heavier than its data, which holds to the square of that. So its
# columns stay plain functions of the knots, and the covariance keeps its full rank.
STIFFNESS = 1e5
_ALIASED = 1e-7  # R's threshold, which here also covers the rounding of a basis and of its penalty.
_REACH, _LONGEST_STEP = 40.0, 4.0  # In the log of a smoothing parameter.
_FLAT = 1e-6  # Of the gradient, whose unit is half a degree of freedom.
_MAX_STEPS, _HALVINGS = 200, 12


@dataclass(frozen=True, eq=False)
class Penalised:
    """The solution for some smoothing parameters, with the REML criterion there."""

    smoothing: np.ndarray  # Their logs.
    coefficients: np.ndarray  # NaN where aliased.
    rss: float  # Without the penalties.
    edf: np.ndarray  # Of each smooth: its part of the trace of F = inv(H) X'X.
    reference_df: np.ndarray  # And of 2F - FF, which is less biased for tests.
    total_edf: float
    criterion: float
    gradient: np.ndarray
    hessian: np.ndarray


@dataclass(frozen=True, eq=False)
class PenalisedProblem:
    """Least squares with smooths.

    The largest random effect has orthogonal columns, and is eliminated, so that a step of the search costs
    time in proportion to its levels. The other columns that are not aliased are `kept`.
    """

    smooths: Sequence[Smooth]
    norms: np.ndarray  # Of the columns of [X y].
    nobs: int
    known_scale: bool
    eliminated: int | None  # Its place among the smooths.
    levels: np.ndarray  # Its columns.
    kept: np.ndarray
    means: np.ndarray  # The regression of the kept columns and y on each level.
    within: np.ndarray  # The triangle of what that leaves.

    @classmethod
    def of(
        cls, smooths: Sequence[Smooth], rows: np.ndarray, tolerance: Tolerance, nobs: int, known_scale: bool
    ) -> Self:
        """`rows` is any matrix with the cross-product of [X y]. A penalty can undo aliasing."""
        random = [place for place, smooth in enumerate(smooths) if smooth.spline is None]
        eliminated = max(random, key=lambda place: smooths[place].rank, default=None)
        levels = np.zeros(0, np.intp) if eliminated is None else smooths[eliminated].columns
        others, norms = np.setdiff1d(np.arange(rows.shape[1] - 1), levels), column_norms(rows)
        z, x = rows[:, levels], rows[:, [*others, -1]]
        means = z.T @ x / np.where(norms[levels], norms[levels], 1)[:, None] ** 2
        whole = cls(
            smooths, norms, nobs, known_scale, eliminated, levels, others, means, triangle(x - z @ means)
        )

        floor = tolerance.floor.copy()
        for smooth in smooths:
            floor[smooth.columns] = _ALIASED * whole.size(smooth) * bool(smooth.spline)
        found = solve(whole._factor(whole.start, 1.0)[0], Tolerance(tolerance.rounding, floor)[others]).kept
        chosen = [*found, -1]
        problem = replace(
            whole, kept=others[found], means=means[:, chosen], within=triangle(whole.within[:, chosen])
        )
        if nobs <= problem.unpenalised:
            raise ModelError(
                f"The model has as many unpenalised coefficients as rows, {nobs:,}; use fewer terms."
            )
        return problem

    def size(self, smooth: Smooth) -> float:
        """The norm of a smooth's typical column."""
        return float(np.sqrt(np.square(self.norms[smooth.columns]).mean())) or 1.0

    @property
    def start(self) -> np.ndarray:
        """The logs of the smoothing parameters under which a typical penalty is as large as its data."""
        sizes = [np.median(column_norms(s.penalty)[1:]) if s.spline else 1.0 for s in self.smooths]
        return 2 * np.log(np.array([*map(self.size, self.smooths)]) / sizes)

    @property
    def ranks(self) -> np.ndarray:
        return np.array([smooth.rank for smooth in self.smooths])

    @property
    def unpenalised(self) -> int:
        centred = sum(smooth.means is not None for smooth in self.smooths)
        return len(self.kept) + len(self.levels) - centred - int(self.ranks.sum())

    def penalty_rows(
        self, place: int, smoothing: np.ndarray, columns: np.ndarray, stiffness: float
    ) -> np.ndarray:
        """A smooth's penalty in some sorted `columns` and y, followed by its centring if it has any."""
        smooth = self.smooths[place]
        own = np.exp(smoothing[place] / 2) * smooth.penalty
        if smooth.means is not None:
            own = np.vstack([own, stiffness * self.size(smooth) * smooth.means])
        rows, present = np.zeros((len(own), len(columns) + 1)), np.isin(smooth.columns, columns)
        rows[:, columns.searchsorted(smooth.columns[present])] = own[:, present]
        return rows

    def _factor(
        self, smoothing: np.ndarray, stiffness: float
    ) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """The penalised triangle of the kept columns and y, each smooth's rows, and the levels' shrinkage."""
        weights, shrinkage, blocks = self.norms[self.levels] ** 2, np.zeros(0), []
        for place in range(len(self.smooths)):
            if place == self.eliminated:
                shrinkage = 1 / (1 + weights * np.exp(-smoothing[place]))
                blocks.append(np.sqrt(weights * shrinkage)[:, None] * self.means)
            else:
                blocks.append(self.penalty_rows(place, smoothing, self.kept, stiffness))
        return triangle(np.vstack([self.within[:0], *blocks]), self.within), blocks, shrinkage

    def at(self, smoothing: np.ndarray) -> Penalised:
        factor, blocks, shrinkage = self._factor(smoothing, STIFFNESS)
        inverse, count, ranks = invert_upper(factor[:-1, :-1]), len(blocks), self.ranks
        estimates = inverse @ factor[:-1, -1]
        coefficients = np.full(len(self.norms) - 1, np.nan)
        coefficients[self.kept] = estimates
        coefficients[self.levels] = (1 - shrinkage) * (self.means @ np.append(-estimates, 1))
        log_det = 2 * np.log(abs(factor.diagonal()[:-1])).sum() - smoothing @ ranks

        # K is G G', plus `shrinkage` on the diagonal of the eliminated effect. u is P times the coefficients.
        penalties, traces, pulls = np.zeros(count), np.zeros(count), np.zeros((count, len(inverse)))
        roots, own_squares, own_pull = [], np.zeros(count), np.zeros(count)
        for place, block in enumerate(blocks):
            rows = block[: ranks[place]]
            rows = rows * np.sqrt(1 - shrinkage)[:, None] if place == self.eliminated else rows
            u, g = rows @ np.append(estimates, -1), rows[:, :-1] @ inverse
            penalties[place], traces[place], pulls[place] = u @ u, np.vdot(g, g), u @ g
            if place == self.eliminated:
                traces[place] += shrinkage.sum()
                own_squares[place] = shrinkage @ (shrinkage + 2 * np.vecdot(g, g))
                own_pull[place] = shrinkage @ u**2
                log_det += smoothing[place] * len(u) - np.log(shrinkage).sum()
            roots.append(triangle(g) if len(g) > len(inverse) else g)
        stacked = np.vstack([inverse[:0], *roots])
        owners = np.repeat(np.eye(count), [len(root) for root in roots], axis=1)
        squares = owners @ np.square(stacked @ stacked.T) @ owners.T + np.diag(own_squares)

        total = max(factor[-1, -1] ** 2, (1e-14 * self.norms[-1]) ** 2, 1e-280)  # A perfect fit has none.
        df = self.nobs - self.unpenalised
        precision = 1.0 if self.known_scale else df / total
        first = precision * penalties
        second = np.diag(first - 2 * precision * own_pull) - 2 * precision * pulls @ pulls.T
        second -= 0 if self.known_scale else np.outer(first, first) / df
        widths = [np.isfinite(coefficients[s.columns]).sum() - (s.means is not None) for s in self.smooths]
        return Penalised(
            smoothing,
            coefficients,
            rss=max(factor[-1, -1] ** 2 - penalties.sum(), 0.0),
            edf=widths - traces,
            reference_df=widths - squares.sum(axis=1),
            total_edf=float(self.unpenalised + (ranks - traces).sum()),
            criterion=((total if self.known_scale else df * np.log(total)) + log_det) / 2,
            gradient=(first + traces - ranks) / 2,
            hessian=(second + np.diag(traces) - squares) / 2,
        )


def restricted_maximum(problem: PenalisedProblem, smoothing: np.ndarray | None = None) -> Penalised:
    """The solution that REML chooses, by Newton's method with the curvature made positive."""
    start = problem.start
    point = problem.at(start if smoothing is None else smoothing)
    for _ in range(_MAX_STEPS):
        outward = (abs(point.smoothing - start) >= _REACH) & (point.gradient * (point.smoothing - start) < 0)
        moving = (abs(point.gradient) > _FLAT / 10) & ~outward
        if not (abs(point.gradient[moving]) > _FLAT).any():
            break
        values, vectors = np.linalg.eigh(point.hessian[np.ix_(moving, moving)])
        slopes, step = point.gradient[moving] @ vectors, np.zeros(len(start))
        step[moving] = -vectors @ (slopes / np.maximum(abs(values), abs(slopes) / _LONGEST_STEP + 1e-12))
        rounding = 1e-14 * (abs(point.criterion) + problem.nobs)
        trials = (problem.at(point.smoothing + step / 2**halvings) for halvings in range(_HALVINGS))
        if (better := next((t for t in trials if t.criterion < point.criterion + rounding), None)) is None:
            break
        point = better
    return point
