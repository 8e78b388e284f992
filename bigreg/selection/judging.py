"""How the models of a search are scored. The search itself knows only the `Judge` protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bigreg.design.coding import contrasted_factors
from bigreg.design.spec import Spec
from bigreg.inference.fit import Columns, Fit
from bigreg.inference.terms import workspace_of
from bigreg.selection.scope import Chosen


@dataclass(frozen=True, eq=False)
class Scores:
    """The rank, deviance and misfit of each of some models."""

    rank: np.ndarray
    deviance: np.ndarray
    misfit: np.ndarray  # Minus twice the log-likelihood, up to a constant. A criterion adds its penalty.
    tests: Columns | None = None  # The `statistic` and `p_value` of moves, unless F tests of deviance.


class Judge(Protocol):
    """What scores a search's models. Those of candidates may be estimates, as `score` confirms a move."""

    nobs: int

    def score(self, chosen: Chosen) -> Scores:
        """The scores of this one model."""

    def dropping(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        """The scores of the model without each candidate."""

    def adding(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        """The scores of the model with each candidate."""


class Terms:
    """A workspace that moves whole terms, in the coding of one fit."""

    def __init__(self, fit: Fit, places: Sequence[int] | None = None) -> None:
        first = int(fit.coding.intercept)
        terms = fit.coding.terms[first:]
        places = range(len(terms)) if places is None else places
        self.blocks = {place: term.columns.tolist() for place, term in zip(places, terms, strict=True)}
        self.workspace = workspace_of(fit)
        self.workspace.enter(range(first))
        self._fit, self._held = fit, set[int]()

    def hold(self, chosen: Sequence[int]) -> None:
        """Make these terms the model."""
        wanted = set(chosen)
        if len(wanted) == len(self.blocks) > len(self._held) + 1:
            self.workspace = workspace_of(self._fit).fill(self._fit.solution.kept)
        else:
            self.workspace.leave(column for place in self._held - wanted for column in self.blocks[place])
            self.workspace.enter([c for p in chosen if p not in self._held for c in self.blocks[p]])
        self._held = wanted

    def dropping(self, chosen: Sequence[int], candidates: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The rank and the RSS without each candidate."""
        self.hold(chosen)
        df, sum_sq = self.workspace.losses([self.blocks[place] for place in candidates])
        return self.workspace.rank - df, self.workspace.rss + sum_sq

    def adding(self, chosen: Sequence[int], candidates: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The rank and the RSS with each candidate."""
        self.hold(chosen)
        return self.workspace.after_entering([self.blocks[place] for place in candidates])

    def score(self, chosen: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        self.hold(chosen)
        return np.array([self.workspace.rank]), np.array([self.workspace.rss])


class LeastSquaresJudge:
    """Scores the models inside a fit by moving its columns.

    As in R, a term is dropped from the columns of the present model, and added from those of the model
    with all the candidates. Where those are coded otherwise than the fit's, they are made afresh.
    """

    def __init__(self, spec: Spec, fit: Fit, inner_fit: Callable[[Spec], Fit]) -> None:
        self.nobs, self._absorbed = fit.counts.nobs, fit.absorbed
        self._spec, self._inner_fit, self._terms = spec, inner_fit, Terms(fit)
        self._contrasted = contrasted_factors(spec.formula, spec.variables) if fit.coding.levels else None
        # Among perfect fits rounding must not choose, so they tie and the penalty does.
        self._least = max(fit.residual_rounding**2, 1e-300)

    def score(self, chosen: Chosen) -> Scores:
        return self._scores(*self._coded(chosen).score(chosen))

    def dropping(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        return self._scores(*self._coded(chosen).dropping(chosen, candidates))

    def adding(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        return self._scores(*self._coded([*chosen, *candidates]).adding(chosen, candidates))

    def _coded(self, places: Sequence[int]) -> Terms:
        if self._contrasted is None:
            return self._terms
        terms = self._spec.formula.terms
        places = sorted(places, key=lambda place: len(terms[place]))
        formula = replace(self._spec.formula, terms=tuple(terms[place] for place in places))
        if contrasted_factors(formula, self._spec.variables) == [self._contrasted[p] for p in places]:
            return self._terms
        return Terms(self._inner_fit(self._spec.with_formula(formula)), places)

    def _scores(self, rank: np.ndarray, rss: np.ndarray) -> Scores:
        return Scores(
            rank + self._absorbed, rss, self.nobs * np.log(np.maximum(rss, self._least) / self.nobs)
        )
