"""The best subsets of each size, with the measures that leaps reports."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from bigreg.design.coding import contrasted_factors
from bigreg.design.contrasts import INDICATORS
from bigreg.design.spec import Spec
from bigreg.engine.progress import Progress
from bigreg.errors import ModelError, OptionError, check_choice
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns
from bigreg.model.estimate import Estimate
from bigreg.selection.judging import LeastSquaresJudge, Terms
from bigreg.selection.scope import Chosen, Scope
from bigreg.selection.subsets.branch_bound import exhaust
from bigreg.selection.subsets.ledger import Ledger, ascending

METHODS = ("exhaustive", "forward", "backward", "seqrep")
MAX_NBEST = 1_000


@dataclass(frozen=True)
class SubsetSearch:
    """A search for best subsets. A size counts terms, forced ones included, so a factor is one."""

    scope: Scope
    nvmax: int | None
    nbest: int
    method: str

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        if self.nvmax is not None and not (isinstance(self.nvmax, Integral) and self.nvmax >= 1):
            raise OptionError(f"nvmax must be a whole number from 1, or None for all, not {self.nvmax!r}.")
        if not (isinstance(self.nbest, Integral) and 1 <= self.nbest <= MAX_NBEST):
            raise OptionError(f"nbest must be a whole number from 1 to {MAX_NBEST:,}, not {self.nbest!r}.")
        forced = len(self.scope.forced)
        if forced == len(self.scope.everything):
            raise ModelError("The model has no terms that are free to be left out; fit a larger one.")
        if not self.sizes:
            raise OptionError(f"nvmax counts the {forced} forced terms too, so it must exceed {forced}.")

    @property
    def sizes(self) -> range:
        n_terms = len(self.scope.everything)
        return range(len(self.scope.forced) + 1, min(self.nvmax or n_terms, n_terms) + 1)

    def run(self, estimate: Estimate, progress: Progress) -> list[Chosen]:
        """The subsets found, by size and then from the best."""
        spec, fit = estimate.spec, estimate.fit
        forced, everything = self.scope.forced, self.scope.everything
        new_ledger = Ledger(len(everything), self.sizes, self.nbest, _needs(spec), fit.residual_rounding**2)
        if fit.coding.levels and not spec.formula.intercept:
            # Whichever factor comes first in a subset then brings the constant with it.
            fit = estimate.inner_fit(replace(spec, contrasts=dict.fromkeys(fit.coding.levels, INDICATORS)))
        terms, ledger = Terms(fit), deepcopy(new_ledger)
        greedy = _Greedy(terms, ledger, forced)
        if self.method == "backward":
            greedy.backward()
        elif self.method != "exhaustive":
            greedy.forward(replacing=self.method == "seqrep")
        else:
            # Good subsets shorten the search. For a few terms out of many, the way back is too long.
            few = 25 * self.sizes.stop < len(everything)
            greedy.forward(replacing=few)
            if not few:
                greedy.backward()
            terms.hold(forced)
            blocks = {place: terms.blocks[place] for place in everything if place not in forced}
            exhaust(terms.workspace, blocks, ledger, progress)
            if fit.solution.rank < fit.coding.width:
                return _Greedy(terms, new_ledger, forced).settle_ties(ledger.subsets())
        return ledger.subsets()


def _needs(spec: Spec) -> np.ndarray:
    """Pairs of a term and a margin without which R would give its factors more columns."""
    terms, pairs = [set(term) for term in spec.formula.terms], []
    for place, factors in enumerate(
        contrasted_factors(replace(spec.formula, intercept=True), spec.variables)
    ):
        for label, contrasted in factors.items():
            if contrasted and (margin := terms[place] - {label}):
                pairs.append((place, next(other for other, term in enumerate(terms) if margin <= term)))
    return np.array(pairs, dtype=np.intp).reshape(-1, 2).T


class _Greedy:
    """The searches that change one term at a time. Every subset that they score goes to the ledger."""

    def __init__(self, terms: Terms, ledger: Ledger, forced: Chosen) -> None:
        self._terms, self._ledger, self._forced = terms, ledger, forced

    def forward(self, replacing: bool) -> None:
        """Forward selection. With `replacing`, each size swaps single terms for as long as that helps."""
        chosen = list(self._forced)
        for _ in self._ledger.sizes:
            place, rss = self._best_change(chosen, adding=True)
            chosen.append(place)
            unchanged = 1
            while replacing and unchanged < len(chosen) - len(self._forced):
                old = chosen.pop(len(self._forced))
                place, lower = self._best_change(chosen, adding=True)
                improved = lower < rss * (1 - 1e-10) and place != old
                chosen.append(place if improved else old)
                rss, unchanged = (lower, 1) if improved else (rss, unchanged + 1)

    def backward(self) -> None:
        chosen = list(range(self._ledger.n_terms))
        self._ledger.offer(np.ones((1, len(chosen)), dtype=bool), self._terms.score(chosen)[1])
        while len(chosen) > self._ledger.sizes.start:
            chosen.remove(self._best_change(chosen, adding=False)[0])

    def settle_ties(self, subsets: list[Chosen]) -> list[Chosen]:
        """Of subsets that aliasing makes equal, those with the earliest terms. Single swaps lead to them."""
        terms, everything = self._terms, range(self._ledger.n_terms)
        lost = terms.score(everything)[0] - terms.dropping(everything, everything)[0]
        entangled = {place for place in everything if lost[place] < len(terms.blocks[place])}
        tried: set[Chosen] = set()
        while subsets:
            for chosen in subsets:
                self._ledger.offer(np.isin(everything, chosen)[None], terms.score(chosen)[1], ties=True)
                for place in entangled.intersection(chosen).difference(self._forced):
                    self._best_change([other for other in chosen if other != place], adding=True, ties=True)
            tried.update(subsets)
            subsets = [chosen for chosen in self._ledger.subsets() if chosen not in tried]
        return self._ledger.subsets()

    def _best_change(self, chosen: list[int], adding: bool, ties: bool = False) -> tuple[int, float]:
        mask = np.zeros(self._ledger.n_terms, dtype=bool)
        mask[chosen] = True
        # Among equals the first term enters and the last leaves.
        places = np.flatnonzero(~mask) if adding else np.setdiff1d(chosen, self._forced).astype(int)[::-1]
        masks = mask ^ (places[:, None] == np.arange(len(mask)))
        rss = (self._terms.adding if adding else self._terms.dropping)(chosen, places.tolist())[1]
        self._ledger.offer(masks, rss, ties)
        rss = np.where(self._ledger.allows(masks, masks), rss, np.inf)
        return int(places[ascending(rss)[0]]), float(rss.min())


def measures(scope: Scope, subsets: Sequence[Chosen], estimate: Estimate) -> Columns:
    """R-squared, Cp and BIC as leaps defines them, with the rank for the number of coefficients."""
    fit = estimate.fit
    judge = LeastSquaresJudge(estimate.spec, fit, estimate.inner_fit)
    null, *scores = (judge.score(chosen) for chosen in ((), *subsets))
    rank = np.concatenate([score.rank for score in scores])
    rss = np.concatenate([score.deviance for score in scores])
    n, unexplained = fit.counts.nobs, ratio(rss, null.deviance)
    with np.errstate(divide="ignore"):
        bic = n * np.log(unexplained) + rank * math.log(n)
    return {
        "size": [len(chosen) for chosen in subsets],
        "terms": [" + ".join(scope.labels[place] for place in chosen) for chosen in subsets],
        "df": rank - null.rank,
        "rss": rss,
        "r_squared": 1 - unexplained,
        "adj_r_squared": 1 - ratio(unexplained * (n - null.rank), n - rank),
        "cp": ratio(rss, fit.variance) - n + 2 * rank,
        "bic": bic,
    }
