"""All the changes of one term that can be made to a model, scored: R's `drop1` and `add1`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns
from bigreg.selection.judging import Judge, Scores
from bigreg.selection.scope import Chosen, Scope
from bigreg.selection.subsets.ledger import TIE

_TESTS = ("statistic", "p_value")


@dataclass(frozen=True, eq=False)
class Moves:
    """The scored moves from a model: first the model itself, then the terms dropped, then those added."""

    chosen: Chosen
    places: np.ndarray
    signs: np.ndarray  # 0, -1 for a term dropped and 1 for a term added.
    scores: Scores
    nobs: int

    @classmethod
    def of(cls, judge: Judge, chosen: Chosen, own: Scores, drop: Sequence[int], add: Sequence[int]) -> Self:
        parts = [own]
        parts += [judge.dropping(chosen, drop)] if drop else []
        parts += [judge.adding(chosen, add)] if add else []
        tested = [part.tests for part in parts if part.tests]
        tests = {name: np.hstack([np.nan, *(own[name] for own in tested)]) for name in _TESTS if tested}
        scores = Scores(
            np.concatenate([part.rank for part in parts]),
            np.concatenate([part.deviance for part in parts]),
            np.concatenate([part.misfit for part in parts]),
            tests,
        )
        signs = np.repeat([0, -1, 1], [1, len(drop), len(add)])
        return cls(chosen, np.array([-1, *drop, *add]), signs, scores, judge.nobs)

    @property
    def df(self) -> np.ndarray:
        return abs(self.scores.rank - self.scores.rank[0])

    @property
    def sum_sq(self) -> np.ndarray:
        change = self.signs * (self.scores.deviance[0] - self.scores.deviance)
        return np.where(self.df > 0, np.maximum(change, 0), 0.0)

    def criterion(self, penalty: float) -> np.ndarray:
        return self.scores.misfit + penalty * self.scores.rank

    def f_tests(self) -> tuple[np.ndarray, np.ndarray]:
        """The judge's own tests, or else F tests on the variance of the larger of the two models."""
        if tests := self.scores.tests:
            return tests["statistic"], tests["p_value"]
        larger = np.where(self.signs > 0, np.arange(len(self.signs)), 0)
        df_residual = self.nobs - self.scores.rank[larger]
        statistic = ratio(ratio(self.sum_sq, self.df), ratio(self.scores.deviance[larger], df_residual))
        return statistic, special.fdtrc(self.df, df_residual, statistic)

    def first_like(self, move: int) -> int:
        """The first of the moves that are as good as this one."""
        rank, deviance = self.scores.rank, self.scores.deviance
        alike = np.isclose(deviance, deviance[move], rtol=TIE, atol=0, equal_nan=True)
        return int(np.argmax(alike & (rank == rank[move]) & (self.signs == self.signs[move])))

    def after(self, move: int, scope: Scope) -> Chosen:
        place = int(self.places[move])
        if self.signs[move] > 0:
            return scope.ordered([*self.chosen, place])
        return tuple(other for other in self.chosen if other != place)

    def labels(self, scope: Scope, rows: Sequence[int], signed: bool) -> list[str]:
        dropped = iter(
            scope.labels_in(self.chosen, [self.places[row] for row in rows if self.signs[row] < 0])
        )
        labels = []
        for row in rows:
            if self.signs[row] < 0:
                labels.append("- " * signed + next(dropped))
            else:
                labels.append("+ " * signed + scope.labels[self.places[row]] if row else "<none>")
        return labels

    def table(self, scope: Scope, rows: Sequence[int], penalty: float, signed: bool, tested: bool) -> Columns:
        df, sum_sq = self.df, self.sum_sq
        table: Columns = {
            "term": self.labels(scope, rows, signed),
            "df": [df[row] if row else None for row in rows],
            "sum_sq": [sum_sq[row] if row else None for row in rows],
            "rss": self.scores.deviance[rows],
            "aic": self.criterion(penalty)[rows],
        }
        if tested:
            table["statistic"], table["p_value"] = (values[rows] for values in self.f_tests())
        return table
