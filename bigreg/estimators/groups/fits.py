"""The fits of many groups at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.keys import Key
from bigreg.design.spec import Spec
from bigreg.errors import BigregError
from bigreg.inference.distributions import ratio, t_p_value, t_quantile
from bigreg.inference.fit import Columns, Fit, overall_columns, residual_rounding, total_weight
from bigreg.lazy import cached_property
from bigreg.linalg.estimable import null_directions
from bigreg.linalg.solve import Tolerance
from bigreg.linalg.stacked import triangles
from bigreg.linalg.stacked_solve import Solutions, solve_each, stacked_norms
from bigreg.moments.by_key import MomentsByKey
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Partial
from bigreg.moments.recode import column_tolerance, dense_columns, recoded
from bigreg.moments.stack import Stack, first_grouping, within_levels

_SOLVED_AT_ONCE = 2_000_000  # Numbers in the matrices of the groups that are solved together.


@dataclass(frozen=True, eq=False)
class Fits:
    """Groups with the same coding and the same aliased columns, along the first axis."""

    keys: list[Key]
    coding: Coding
    solutions: Solutions
    nobs: np.ndarray
    n_missing: np.ndarray
    log_weights: np.ndarray
    residual_rounding: np.ndarray
    deficient: tuple[np.ndarray, Tolerance] | None  # Their triangles and tolerances, if a column is aliased.

    @classmethod
    def of_one(cls, key: Key, fit: Fit) -> Self:
        numbers = fit.counts.nobs, fit.counts.n_missing, fit.counts.log_weights, fit.residual_rounding
        nobs, n_missing, log_weights, rounding = (np.array([n]) for n in numbers)
        deficient = (fit.factor[None], fit.tolerance[None]) if fit.solution.rank < fit.coding.width else None
        solutions = Solutions.of_one(fit.solution)
        return cls([key], fit.coding, solutions, nobs, n_missing, log_weights, rounding, deficient)

    @property
    def df_residual(self) -> np.ndarray:
        return self.nobs - len(self.solutions.kept)

    @property
    def variance(self) -> np.ndarray:
        return ratio(self.solutions.rss, self.df_residual)

    def null_directions(self) -> np.ndarray:
        """For each group, the matrix that tells estimable rows from others. Some column must be aliased."""
        assert self.deficient
        (factors, tolerance), weights = self.deficient, total_weight(self.nobs, self.log_weights)
        return null_directions(factors, self.solutions.kept, tolerance, self.coding.intercept, weights)

    def quantiles(self, level: float) -> np.ndarray:
        """How many standard errors each group's intervals reach."""
        distinct, places = np.unique(self.df_residual, return_inverse=True)
        return np.array([t_quantile(level, df) for df in distinct.tolist()])[places]

    def spread(self, values: np.ndarray, aliased: float = np.nan) -> np.ndarray:
        """For each group a row for every column of the model, from one for each that is not aliased."""
        result = np.full((len(values), self.coding.width, *values.shape[2:]), aliased)
        result[:, self.solutions.kept] = values
        return result

    def coefficient_columns(self, level: float) -> Columns:
        """The numbers of `tidy`, each with a row for each group and a column for each coefficient."""
        estimate = self.spread(self.solutions.estimates)
        std_error = np.sqrt(self.variance)[:, None] * self.spread(stacked_norms(self.solutions.inverse.mT))
        reach, statistic = self.quantiles(level)[:, None] * std_error, ratio(estimate, std_error)
        return {
            "estimate": estimate,
            "std_error": std_error,
            "statistic": statistic,
            "p_value": t_p_value(statistic, self.df_residual[:, None]),
            "conf_low": estimate - reach,
            "conf_high": estimate + reach,
        }

    def overall_columns(self) -> Columns:
        """The numbers of `glance`, each with an entry for each group."""
        effects, rss = self.solutions.effects, self.solutions.rss
        found = overall_columns(
            effects, rss, self.coding.intercept, self.nobs, self.df_residual, self.log_weights
        )
        return found | {"n_missing": self.n_missing}


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups sorted into those that share a coding, and those that have none."""

    spec: Spec
    summaries: MomentsByKey

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.spec.formula, self.spec.variables)

    def partial(self, key: Key) -> Partial:
        return self.summaries.partial(key, self.layout)

    @property
    def failed(self) -> dict[Key, str]:
        """Why each group without a model has none."""
        return self._coded[1]

    def fits(self) -> Iterator[Fits]:
        """Every group that has a model, some at a time. They are not kept, as they outweigh the summaries."""
        for keys, coding in self._coded[0]:
            if keys[0] in self.summaries.partials:
                yield Fits.of_one(keys[0], Fit.of(self.spec, self.partial(keys[0])))
            else:
                places = np.array([self.summaries.stacked[key] for key in keys])
                yield from _stacked_fits(self.summaries.stack, self.layout, places, coding)

    @cached_property
    def _coded(self) -> tuple[list[tuple[list[Key], Coding]], dict[Key, str]]:
        stack, partials = self.summaries.stack, self.summaries.partials
        places = np.array([at for key, at in self.summaries.stacked.items() if key not in partials], np.intp)
        usable = stack.tallies.nobs[places] > 0
        sets = [
            ([stack.keys[place] for place in some], stack.tallies.levels(some[0]))
            for some in _alike(stack, places[usable])
        ]
        empty = [stack.keys[place] for place in places[~usable]]
        for key in partials:
            if (partial := self.partial(key)).counts.nobs:
                sets.append(([key], dict(partial.levels)))
            else:
                empty.append(key)
        coded, reasons = [], dict.fromkeys(empty, "Each of its rows lacks a value or has zero weight.")
        for keys, levels in sets:
            try:
                coded.append((keys, self.spec.coding(levels)))
            except BigregError as error:
                reasons |= dict.fromkeys(keys, str(error))
        return coded, reasons


def _alike(stack: Stack, places: np.ndarray) -> list[list[int]]:
    """Groups divided into those that met the same levels, and so have one coding."""
    found: dict[bytes, list[int]] = {}
    for place, met in zip(places.tolist(), np.packbits(stack.tallies.met[places], axis=1), strict=True):
        found.setdefault(met.tobytes(), []).append(place)
    return list(found.values())


def _stacked_fits(stack: Stack, layout: Layout, places: np.ndarray, coding: Coding) -> Iterator[Fits]:
    """What `Fit.of` gives for each of some groups that have this coding."""
    accumulated = dense_columns(first_grouping(layout), stack.cells, stack.columns)
    columns = within_levels(accumulated, coding.levels)
    linear_map = recoded(np.eye(len(columns)), [accumulated[place] for place in columns], coding).T
    tallies = stack.tallies
    step = max(1, _SOLVED_AT_ONCE // (len(accumulated) * max(len(accumulated), coding.width + 1)))
    for first in range(0, len(places), step):
        some = places[first : first + step]
        matrices = stack.factor.take(some).dense()[..., columns] @ linear_map
        norms, centred = stacked_norms(matrices), stacked_norms(matrices[:, 1:, :-1])
        tolerance = column_tolerance(coding, norms[:, :-1], centred)
        factors = triangles(matrices)
        for problems, solutions in solve_each(factors, tolerance, tallies.nobs[some]):
            chosen = some[problems]
            yield Fits(
                [stack.keys[place] for place in chosen.tolist()],
                coding,
                solutions,
                tallies.nobs[chosen],
                tallies.n_missing[chosen],
                tallies.log_weights[chosen],
                residual_rounding(norms[problems], solutions.kept, solutions.estimates),
                (factors[problems], tolerance[problems]) if len(solutions.kept) < coding.width else None,
            )
