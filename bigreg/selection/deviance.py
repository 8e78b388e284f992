"""Tests of terms by their deviance, for which the models inside a fit must be estimated again."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigreg.design.spec import Spec
from bigreg.engine import once
from bigreg.inference.fit import Fit
from bigreg.inference.terms import containment
from bigreg.model.estimate import Estimate
from bigreg.model.parts import SMOOTHS
from bigreg.moments.layout import Layout
from bigreg.moments.partial import Partial
from bigreg.moments.working import Working
from bigreg.scoring.measures import Auxiliary, Rescoring
from bigreg.scoring.scorer import Scored
from bigreg.selection.judging import LeastSquaresJudge, Scores, Terms
from bigreg.selection.refits import Refits
from bigreg.selection.scope import Chosen

_CHEAP = 1_000_000  # Rows times candidates, up to which a search refits every candidate.
_DOUBT = 0.25  # The share by which an estimated change of deviance may be off.
_CONTENDERS = 4  # Refitted at once.


def sequential(refits: Refits) -> tuple[np.ndarray, np.ndarray]:
    """The residual degrees of freedom and deviance without terms, and as each is added in turn."""
    whole, everything = refits.model.estimate, refits.scope.everything
    first = 0 if whole.fit.absorbed and everything else 1  # The null deviance is without absorbed effects.
    rank, deviance = _deviances(
        refits, [refits.spec(everything[:size]) for size in range(first, len(everything))]
    )
    if first:
        null = whole.deviance.null if everything else whole.deviance.residual
        rank, deviance = [whole.coding.intercept + whole.fit.absorbed, *rank], [null, *deviance]
    if everything:
        rank, deviance = [*rank, whole.fit.rank], [*deviance, whole.deviance.residual]
    return whole.counts.nobs - np.array(rank), np.array(deviance)


def adjusted(refits: Refits, for_relatives: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rank and the deviance that each term adds to all others, or to those that do not contain it."""
    whole = refits.model.estimate
    spec, coding = whole.spec, whole.coding
    if for_relatives:
        spec = replace(spec, contrasts=dict.fromkeys(coding.levels, "sum"))
    terms = coding.terms[coding.intercept :]
    inner, outer = containment([term.variables for term in terms])
    pairs = []  # The columns that the larger and the smaller model leave out.
    for number, term in enumerate(terms):
        relatives = (
            [] if for_relatives else [c for o in outer[inner == number] for c in terms[o].columns.tolist()]
        )
        pairs.append((frozenset(relatives), frozenset([*relatives, *term.columns.tolist()])))
    wanted = [columns for columns in dict.fromkeys(each for pair in pairs for each in pair) if columns]
    found = _deviances(refits, [replace(spec, left_out=tuple(sorted(columns))) for columns in wanted])
    known = dict(zip(wanted, zip(*found, strict=True), strict=True))
    known[frozenset()] = whole.fit.rank, whole.deviance.residual
    df = np.array([known[larger][0] - known[smaller][0] for larger, smaller in pairs], dtype=int)
    return df, np.array([known[smaller][1] - known[larger][1] for larger, smaller in pairs]) * (df > 0)


def _deviances(refits: Refits, specs: Sequence[Spec], working: Partial | None = None) -> tuple[Any, Any]:
    """The rank and the deviance of each."""
    found = [(each.fit.rank, each.deviance.residual) for each in refits.estimates(specs, working)]
    return np.array([rank for rank, _ in found]), np.array([deviance for _, deviance in found])


class DevianceJudge:
    """Scores moves as R's `drop1` and `add1` do for a glm.

    Given a `penalty`, and many rows, it estimates the moves from the working problem at the present model,
    which gives Wald's test for a term dropped and Rao's for one added. Only those that may be the best are
    then refitted.
    """

    def __init__(self, refits: Refits, penalty: float | None = None) -> None:
        self.nobs = refits.model.estimate.counts.nobs
        self._refits, self._penalty = refits, penalty
        self._known: dict[frozenset[int], tuple[int, float]] = {}  # Ranks and deviances.

    def score(self, chosen: Chosen) -> Scores:
        own = self._refits.estimate(chosen)
        self._refits.held = {chosen: own}
        self._known[frozenset(chosen)] = own.fit.rank, own.deviance.residual
        return self._scores(own, [own.fit.rank], [own.deviance.residual])

    def dropping(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        own = self._refits.estimate(chosen)
        models = [tuple(other for other in chosen if other != place) for place in candidates]
        if SMOOTHS in own.parts:  # Each model has a smoothness of its own.
            return self._scores(own, *_deviances(self._refits, list(map(self._refits.spec, models))))
        terms = Terms(own.fit, chosen)
        if self._penalty is None:  # As in R, the other terms keep their columns.
            without = [replace(own.spec, left_out=tuple(terms.blocks[place])) for place in candidates]
            return self._scores(own, *_deviances(self._refits, without, own.moments))
        rank, rss = terms.dropping(chosen, candidates)
        return self._confirmed(own, models, rank + own.fit.absorbed, rss - own.fit.solution.rss, own.moments)

    def adding(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        refits, own = self._refits, self._refits.estimate(chosen)
        spec, models = refits.model.spec, [refits.scope.ordered([*chosen, place]) for place in candidates]
        if own.moments is None or SMOOTHS in own.parts:  # No plain working problem estimates the moves.
            return self._scores(own, *_deviances(refits, list(map(refits.spec, models))))
        wider = Auxiliary(Layout.of(spec.formula, spec.variables), _working)
        ((working, _),) = refits.answers([once(Rescoring(wider, own.scorer(), False))])
        judge = LeastSquaresJudge(spec, Fit.of(spec, working), partial(Fit.of, partial=working))
        estimated = judge.adding(chosen, candidates)
        change = estimated.deviance - judge.score(chosen).deviance
        return self._confirmed(own, models, estimated.rank, change, working)

    def _scores(self, own: Estimate, rank: ArrayLike, deviance: ArrayLike) -> Scores:
        """R judges other models on the dispersion of the present one, except in the gaussian family."""
        present, deviance = own.deviance, np.asarray(deviance)
        with np.errstate(all="ignore"):
            if present.gaussian:
                change = self.nobs * np.log(deviance / present.residual)
            else:
                change = (deviance - present.residual) / present.dispersion
        misfit = 2 * (not present.fixed_dispersion) - 2 * present.log_likelihood
        return Scores(np.asarray(rank), deviance, change + (misfit if np.isfinite(misfit) else 0))

    def _confirmed(
        self,
        own: Estimate,
        models: list[Chosen],
        rank: np.ndarray,
        change: np.ndarray,
        working: Partial | None,
    ) -> Scores:
        """Replace estimated changes of deviance by refitted ones, until the best move is known."""
        present, penalty = self._scores(own, [own.fit.rank], [own.deviance.residual]), self._penalty or 0.0
        rank, deviance = rank.copy(), np.maximum(own.deviance.residual + change, own.deviance.residual / 100)
        best, winner = np.inf, dict[Chosen, Estimate]()
        while True:
            exact = np.array([frozenset(model) in self._known for model in models])
            for place in np.flatnonzero(exact):
                rank[place], deviance[place] = self._known[frozenset(models[place])]
            scores = self._scores(own, rank, deviance)
            wanted = np.flatnonzero(~exact)
            if self._penalty is not None and self.nobs * len(models) > _CHEAP:
                change = scores.misfit - present.misfit
                wanted = _contenders(change + penalty * (rank - own.fit.rank), _DOUBT * abs(change), exact)
            if not len(wanted):
                self._refits.held |= winner
                return scores
            refitted = [models[place] for place in wanted]
            found = self._refits.estimates(list(map(self._refits.spec, refitted)), working)
            for model, each in zip(refitted, found, strict=True):
                self._known[frozenset(model)] = each.fit.rank, each.deviance.residual
                value = (
                    float(self._scores(own, each.fit.rank, each.deviance.residual).misfit)
                    + penalty * each.fit.rank
                )
                if value < best:
                    best, winner = value, {model: each}


def _working(scored: Scored) -> Working:
    offset = scored.rows.offset
    return Working(
        scored.rows, scored.linear + scored.residuals - (0 if offset is None else offset), scored.weights
    )


def _contenders(value: np.ndarray, doubt: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The few estimated moves that may beat both staying, whose value is zero, and the other moves."""
    doubt = np.where(exact, 0, doubt)
    hopeful = np.flatnonzero(~exact & (value - doubt <= min(0, (value + doubt).min())))
    return hopeful[np.argsort(value[hopeful], kind="stable")[:_CONTENDERS]]
