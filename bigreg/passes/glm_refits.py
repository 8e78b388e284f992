"""The models inside a generalised linear fit, which must be fitted afresh, and the judge of its searches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigreg.design.matrix import Multiplier
from bigreg.engine import Together
from bigreg.formula import Formula
from bigreg.inference.terms import containment
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial
from bigreg.passes.glm_rows import GlmScorer
from bigreg.passes.maximising import Candidate, Maximum, maximise
from bigreg.passes.questions import Question, Rescoring, together
from bigreg.passes.repeated import Repeated, once
from bigreg.passes.reweighting import Limits, Point
from bigreg.passes.sandwich import Refit
from bigreg.passes.scoring import Scored, Scorer, Witness
from bigreg.selection.judging import LeastSquaresJudge, Scores, Terms
from bigreg.selection.scope import Chosen, Scope

_CELLS_AT_ONCE = 2_000_000  # Of the triangles of the fits that share passes.
_CHEAP = 1_000_000  # Rows times candidates, up to which a search refits every candidate.
_DOUBT = 0.25  # The share by which an estimated change of deviance may be off.
_CONTENDERS = 4  # Refitted at once.


@dataclass
class Refits:
    """Fits models on the rows of a `parent`. The first pass also refuses other rows, by the `witness`."""

    parent: Candidate
    maximum: Maximum
    limits: Limits
    rows: Repeated
    scorer: Scorer
    witness: Witness | None

    def with_formula(self, formula: Formula) -> Candidate:
        return replace(self.parent, spec=replace(self.parent.spec, formula=formula))

    def fit(self, candidates: Sequence[Candidate], working: Partial | None = None) -> Iterator[Maximum]:
        """They share passes. Each starts from its solution of a `working` problem, or of the parent's."""
        working, margin = working or self.maximum.partial, self.maximum.attained.margin
        step = max(_CELLS_AT_ONCE // (1 + self.maximum.rank) ** 2, 1)

        def question(candidate: Candidate) -> Question[Maximum]:
            return (yield from maximise(candidate, Point.of(candidate.solved(working)), self.limits, margin))

        for first in range(0, len(candidates), step):
            yield from self.answers(list(map(question, candidates[first : first + step])))

    def deviances(self, candidates: Sequence[Candidate], working: Partial | None = None) -> tuple[Any, Any]:
        """The rank and the deviance of each."""
        found = [(each.rank, each.attained.deviance) for each in self.fit(candidates, working)]
        return np.array([rank for rank, _ in found], dtype=int), np.array([deviance for _, deviance in found])

    def sequential(self, null_deviance: float) -> tuple[np.ndarray, np.ndarray]:
        """The residual degrees of freedom and deviance without terms, and as each is added in turn."""
        formula, whole = self.parent.spec.formula, self.maximum
        between = [formula.with_terms(formula.terms[:size]) for size in range(1, len(formula.terms))]
        rank, deviance = self.deviances(list(map(self.with_formula, between)))
        rank, deviance = [formula.intercept, *rank], [null_deviance, *deviance]
        if formula.terms:
            rank, deviance = [*rank, whole.rank], [*deviance, whole.attained.deviance]
        return whole.partial.counts.nobs - np.array(rank), np.array(deviance)

    def adjusted(self, for_relatives: bool) -> tuple[np.ndarray, np.ndarray]:
        """The rank and the deviance that each term adds to all others, or to those that do not contain it."""
        whole, coding = self.parent, self.maximum.fit.coding
        if for_relatives:
            whole = replace(whole, contrasts=dict.fromkeys(coding.levels, "sum"))
        terms = coding.terms[coding.intercept :]
        inner, outer = containment([term.variables for term in terms])
        pairs = []  # The columns that the larger and the smaller model leave out.
        for number, term in enumerate(terms):
            relatives = [] if for_relatives else [c for o in outer[inner == number] for c in terms[o].columns]
            pairs.append((frozenset(relatives), frozenset([*relatives, *term.columns])))
        wanted = [excluded for excluded in dict.fromkeys(each for pair in pairs for each in pair) if excluded]
        found = self.deviances([replace(whole, excluded=sorted(excluded)) for excluded in wanted])
        known = dict(zip(wanted, zip(*found, strict=True), strict=True))
        known[frozenset()] = self.maximum.rank, self.maximum.attained.deviance
        df = np.array([known[larger][0] - known[smaller][0] for larger, smaller in pairs], dtype=int)
        return df, np.array([known[smaller][1] - known[larger][1] for larger, smaller in pairs]) * (df > 0)

    def answers(self, questions: Sequence[Question[Any]]) -> list[Any]:
        witness, self.witness = self.witness, None
        checks = [self._check(witness)] if witness else []
        return self.rows.answer(together(*checks, *questions))[len(checks) :]

    def _check(self, witness: Witness) -> Question[None]:
        _, tally = yield Rescoring(self.scorer, Together(()), True)
        witness.check(tally, self.rows.source.name)


class _Working(Refit):
    def problem(self, scored: Scored) -> tuple[np.ndarray, np.ndarray | None]:
        offset = scored.rows.offset
        return scored.linear + scored.residuals - (0 if offset is None else offset), scored.weights


class RefittingJudge:
    """Scores moves as R's `drop1` and `add1` do for a glm.

    Given a `penalty`, and many rows, it estimates the moves from the working problem at the present model,
    which gives Wald's test for a term dropped and Rao's for one added. Only those that may be the best are
    then refitted.
    """

    def __init__(self, refits: Refits, penalty: float | None = None) -> None:
        self.nobs = refits.maximum.partial.counts.nobs
        self._refits, self._penalty, self._scope = refits, penalty, Scope(refits.parent.spec.formula)
        self._known: dict[frozenset[int], tuple[int, float]] = {}  # Ranks and deviances.
        self._held: dict[Chosen, Maximum] = {}  # The present model, and those that may come next.

    def maximum(self, chosen: Chosen) -> Maximum:
        if chosen == self._scope.everything:
            return self._refits.maximum
        if chosen not in self._held:
            (self._held[chosen],) = self._refits.fit([self._candidate(chosen)])
        return self._held[chosen]

    def score(self, chosen: Chosen) -> Scores:
        own = self.maximum(chosen)
        self._held = {chosen: own}
        self._known[frozenset(chosen)] = own.rank, own.attained.deviance
        return self._scores(own, [own.rank], [own.attained.deviance])

    def dropping(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        own = self.maximum(chosen)
        terms = Terms(own.fit, chosen)
        if self._penalty is None:  # As in R, the other terms keep their columns.
            without = [replace(self._candidate(chosen), excluded=terms.blocks[p]) for p in candidates]
            return self._scores(own, *self._refits.deviances(without, own.partial))
        rank, rss = terms.dropping(chosen, candidates)
        models = [tuple(other for other in chosen if other != place) for place in candidates]
        return self._confirmed(own, models, rank, rss - own.fit.solution.rss, own.partial)

    def adding(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        parent, own = self._refits.parent, self.maximum(chosen)
        multiplier = Multiplier.of(own.fit.coding, Point.of(own.fit).coefficients)
        scorer = GlmScorer(parent.spec, own.fit.coding, multiplier, family=parent.family)
        wider = Rescoring(scorer, _Working(LeastSquares(parent.spec).layout), False)
        ((working, _),) = self._refits.answers([once(wider)])
        judge = LeastSquaresJudge(parent.spec, working, parent.contrasts, parent.solved(working))
        estimated = judge.adding(chosen, candidates)
        models = [self._scope.ordered([*chosen, place]) for place in candidates]
        change = estimated.deviance - judge.score(chosen).deviance
        return self._confirmed(own, models, estimated.rank, change, working)

    def _candidate(self, chosen: Chosen) -> Candidate:
        whole = chosen == self._scope.everything
        return self._refits.parent if whole else self._refits.with_formula(self._scope.formula_of(chosen))

    def _scores(self, own: Maximum, rank: ArrayLike, deviance: ArrayLike) -> Scores:
        """R judges other models on the dispersion of the present one, except in the gaussian family."""
        family, attained, deviance = self._refits.parent.family, own.attained, np.asarray(deviance)
        with np.errstate(all="ignore"):
            if family.name == "gaussian":
                change = self.nobs * np.log(deviance / attained.deviance)
            else:
                change = (deviance - attained.deviance) / family.dispersion(own.fit)
        misfit = 2 * (not family.fixed_dispersion) - 2 * attained.log_likelihood
        return Scores(np.asarray(rank), deviance, change + (misfit if np.isfinite(misfit) else 0))

    def _confirmed(
        self, own: Maximum, models: list[Chosen], rank: np.ndarray, change: np.ndarray, working: Partial
    ) -> Scores:
        """Replace estimated changes of deviance by refitted ones, until the best move is known."""
        present, penalty = self._scores(own, [own.rank], [own.attained.deviance]), self._penalty or 0.0
        rank, deviance = rank.copy(), np.maximum(own.attained.deviance + change, own.attained.deviance / 100)
        best, winner = np.inf, dict[Chosen, Maximum]()
        while True:
            exact = np.array([frozenset(model) in self._known for model in models])
            for place in np.flatnonzero(exact):
                rank[place], deviance[place] = self._known[frozenset(models[place])]
            scores = self._scores(own, rank, deviance)
            wanted = np.flatnonzero(~exact)
            if self._penalty is not None and self.nobs * len(models) > _CHEAP:
                change = scores.misfit - present.misfit
                wanted = _contenders(change + penalty * (rank - own.rank), _DOUBT * abs(change), exact)
            if not len(wanted):
                self._held |= winner
                return scores
            refitted = [models[place] for place in wanted]
            found = self._refits.fit(list(map(self._candidate, refitted)), working)
            for model, each in zip(refitted, found, strict=True):
                self._known[frozenset(model)] = each.rank, each.attained.deviance
                value = (
                    float(self._scores(own, each.rank, each.attained.deviance).misfit) + penalty * each.rank
                )
                if value < best:
                    best, winner = value, {model: each}


def _contenders(value: np.ndarray, doubt: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The few estimated moves that may beat both staying, whose value is zero, and the other moves."""
    doubt = np.where(exact, 0, doubt)
    hopeful = np.flatnonzero(~exact & (value - doubt <= min(0, (value + doubt).min())))
    return hopeful[np.argsort(value[hopeful], kind="stable")[:_CONTENDERS]]
