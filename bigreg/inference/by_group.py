"""The fits of many groups at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.design.coding import Coding, Term
from bigreg.design.partial import Counts
from bigreg.design.recode import dense_columns, recoded, relative_tolerance
from bigreg.design.stack import Stack, within_levels
from bigreg.inference.distributions import ratio, t_p_value, t_quantile
from bigreg.inference.fit import Columns, Fit
from bigreg.linalg.solve import Tolerance
from bigreg.linalg.stacked import triangles
from bigreg.linalg.stacked_solve import Solutions, solve_each, stacked_norms

_SOLVED_AT_ONCE = 2_000_000  # Numbers in the matrices of the groups that are solved together.


@dataclass(frozen=True, eq=False)
class Fits:
    """Groups with the same coding and the same aliased columns, along the first axis."""

    groups: np.ndarray
    coding: Coding
    factors: np.ndarray
    tolerance: Tolerance
    solutions: Solutions
    nobs: np.ndarray

    @classmethod
    def of_one(cls, group: int, fit: Fit) -> Self:
        one, limits = fit.solution, fit.tolerance
        arrays = (np.asarray(a)[None] for a in (one.r, one.inverse, one.effects, one.estimates, one.rss))
        return cls(
            np.array([group]),
            fit.coding,
            fit.factor[None],
            Tolerance(limits.rounding[None], limits.floor[None]),
            Solutions(np.arange(1), one.kept, *arrays),
            np.array([fit.counts.nobs]),
        )

    def fit(self, place: int, counts: Counts) -> Fit:
        return Fit(self.coding, self.factors[place], self.tolerance[place], self.solutions[place], counts)  # type: ignore[index]

    def coefficient_columns(self, level: float) -> Columns:
        """The numbers of `tidy`, each with a row for each group and a column for each coefficient."""
        solutions = self.solutions
        df = self.nobs - len(solutions.kept)
        estimate, std_error = np.full((2, len(df), self.coding.width), np.nan)
        estimate[:, solutions.kept] = solutions.estimates
        sigma = np.sqrt(ratio(solutions.rss, df))
        std_error[:, solutions.kept] = sigma[:, None] * stacked_norms(solutions.inverse.mT)
        distinct, places = np.unique(df, return_inverse=True)
        reach = np.array([t_quantile(level, each) for each in distinct.tolist()])[places, None] * std_error
        statistic = ratio(estimate, std_error)
        return {
            "estimate": estimate,
            "std_error": std_error,
            "statistic": statistic,
            "p_value": t_p_value(statistic, df[:, None]),
            "conf_low": estimate - reach,
            "conf_high": estimate + reach,
        }


def alike(stack: Stack, groups: np.ndarray) -> list[np.ndarray]:
    """`groups` divided into those that met the same levels, and so have one coding."""
    found: dict[bytes, list[int]] = {}
    for group, met in zip(groups.tolist(), np.packbits(stack.tallies.met[groups], axis=1), strict=True):
        found.setdefault(met.tobytes(), []).append(group)
    return list(map(np.array, found.values()))


def stacked_fits(stack: Stack, grouped_by: Term, groups: np.ndarray, coding: Coding) -> Iterator[Fits]:
    """What `Fit.of` gives for each of some groups that have this coding."""
    keys = dense_columns(grouped_by, stack.cells, stack.columns)
    columns = within_levels(keys, coding.levels)
    linear_map = recoded(np.eye(len(columns)), [keys[place] for place in columns], coding).T
    shares, size, nobs = relative_tolerance(coding), coding.width + 1, stack.tallies.nobs
    step = max(1, _SOLVED_AT_ONCE // (len(keys) * max(len(keys), size)))
    for first in range(0, len(groups), step):
        some = groups[first : first + step]
        matrices = stack.factor.take(some).dense()[..., columns] @ linear_map
        x, factors = matrices[..., :-1], triangles(matrices)
        tolerance = Tolerance(shares.rounding * stacked_norms(x), shares.floor * stacked_norms(x[:, 1:]))
        for solutions in solve_each(factors, tolerance, nobs[some]):
            chosen = solutions.problems
            yield Fits(
                some[chosen], coding, factors[chosen], tolerance[chosen], solutions, nobs[some[chosen]]
            )
