"""Whether two fits can be compared: the same rows, and one model inside the other."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from bigreg.design.coding import Term
from bigreg.design.spec import Spec
from bigreg.errors import ModelError
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.moments.partial import Partial


@dataclass(frozen=True, eq=False)
class Fitted:
    spec: Spec
    partial: Partial
    fit: Fit

    @cached_property
    def labels(self) -> set[str]:
        return {label for term in self.spec.formula.terms for label in term}

    def columns(self, labels: Iterable[str]) -> set[str]:
        return {name for label in labels for name in self.spec.variables[label].columns}

    def refit(self, terms: Iterable[Term], intercept: bool) -> Fit:
        formula = self.spec.formula.with_terms(terms, intercept)
        return Fit.of(replace(self.spec, formula=formula), self.partial, {})


def check_same_rows(one: Fitted, other: Fitted) -> None:
    """Refuse fits that differ in their response, in their counts, or in a moment that both of them hold."""
    first, second = one.spec.formula, other.spec.formula
    if first.response != second.response:
        raise ModelError(
            f"The models explain {first.response} and {second.response}; compare models of one response."
        )
    counts = one.partial.counts, other.partial.counts
    if counts[0].nobs != counts[1].nobs:
        raise ModelError(
            f"The models were fitted to different rows ({counts[0].nobs:,} and {counts[1].nobs:,}); "
            "take the smaller one from the larger with submodel(), which keeps its rows."
        )
    same = math.isclose(one.partial.factor.weights.sum(), other.partial.factor.weights.sum(), rel_tol=1e-9)
    if same and set(first.offsets) == set(second.offsets):
        shared = set(map(frozenset, second.terms))
        terms = [
            term
            for term in first.terms
            if len(term) == 1 and frozenset(term) in shared and one.spec.variables[term[0]].stored
        ]
        same = all(
            _excess(one.refit(*each), other.refit(*each)) == 0 for each in (((), False), (terms, True))
        )
    if not same:
        raise ModelError(
            "The models were fitted to different rows or weights; fit them to the same data, or take the "
            "smaller one from the larger with submodel()."
        )


def check_nested(small: Fitted, large: Fitted) -> None:
    """Refuse a pair that the factors show not to be nested.

    That is certain for terms whose variables both models have. Different functions of one column, such
    as x and poly(x, 3), were never multiplied together, so they pass unless ranks or residuals object.
    """
    inner, outer = small.spec.formula, large.spec.formula
    moved = set(inner.offsets) ^ set(outer.offsets)
    needed = small.columns(small.labels | (moved & set(inner.offsets)))
    needed |= large.columns(moved & set(outer.offsets))
    related = [term for term in outer.terms if large.columns(term) & needed]
    others = large.columns(large.labels - small.labels)
    certain = [term for term in inner.terms if set(term) <= large.labels and not small.columns(term) & others]
    try:
        rank = large.refit([*outer.terms, *certain], inner.intercept or outer.intercept).solution.rank
    except ModelError:
        rank = -1
    # Unless it lacks the intercept that they stand in for, unrelated terms cannot help to span the small one.
    around = large.refit(related, True) if outer.intercept else large.fit
    extra, excess = around.solution.rank - small.fit.solution.rank, _excess(small.fit, around)
    spanned = rank == large.fit.solution.rank and needed <= large.columns(large.labels)
    if not spanned or extra < 0 or excess < 0 or (extra == 0 and excess > 0):
        raise ModelError(
            f"The model {inner.text} is not nested in {outer.text}, so no F test compares them; compare "
            "their AIC in glance(), or cross-validate them with bigreg.cv."
        )


def _excess(one: Fit, other: Fit) -> float:
    """How much longer the first fit's residuals are; zero within rounding."""
    first, second = math.sqrt(one.solution.rss), math.sqrt(other.solution.rss)
    rounding = 1e-9 * first + one.residual_rounding + other.residual_rounding
    return first - second if abs(first - second) > rounding else 0.0
