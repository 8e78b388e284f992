"""Whether two fits can be compared: the same rows, and one model inside the other."""

import math
from collections.abc import Iterable
from dataclasses import replace

from bigreg.design.coding import Term
from bigreg.errors import ModelError
from bigreg.inference.fit import Fit
from bigreg.model.estimate import Estimate
from bigreg.model.parts import DEVIANCE, LEAST_SQUARES, SMOOTHS


def check_same_rows(one: Estimate, other: Estimate) -> None:
    """Refuse fits that differ in their response, in their counts, or in a moment that both of them hold."""
    first, second = one.spec.formula, other.spec.formula
    if first.response != second.response:
        raise ModelError(
            f"The models explain {first.response} and {second.response}; compare models of one response."
        )
    if one.counts.nobs != other.counts.nobs:
        raise ModelError(
            f"The models were fitted to different rows ({one.counts.nobs:,} and {other.counts.nobs:,}); "
            "take the smaller one from the larger with submodel(), which keeps its rows."
        )
    same = one.counts.alike(other.counts)
    if same and set(first.offsets) == set(second.offsets) and set(first.absorbed) == set(second.absorbed):
        if DEVIANCE in one.parts and first.intercept == second.intercept and not one.deviance.own_theta:
            same = not abs(one.deviance.null - other.deviance.null) > 1e-6 * one.deviance.null
        elif LEAST_SQUARES in one.parts & other.parts:
            shared = set(second.terms)
            terms = [
                term
                for term in first.terms
                if len(term) == 1 and term in shared and one.spec.variables[term[0]].stored
            ]
            same = not any(
                _excess(_refit(one, *each), _refit(other, *each)) for each in (((), False), (terms, True))
            )
    if not same:
        raise ModelError(
            "The models were fitted to different rows or weights; fit them to the same data, or take the "
            "smaller one from the larger with submodel()."
        )


def check_nested(small: Estimate, large: Estimate) -> None:
    """Refuse a pair that the estimates show not to be nested."""
    inner, outer = small.spec.formula, large.spec.formula
    own = set(map(frozenset, inner.terms))
    if set(map(frozenset, inner.endogenous)) != own.intersection(map(frozenset, outer.endogenous)):
        raise ModelError(
            f"The models {inner.text} and {outer.text} instrument different terms, so no test compares "
            "them; instrument_tests() tests whether terms are endogenous."
        )
    if not _may_be_nested(small, large):
        raise ModelError(
            f"The model {small.spec.formula.text} is not nested in {large.spec.formula.text}, so no test "
            "compares them; compare their AIC in glance(), or cross-validate them with bigreg.cv."
        )


def _may_be_nested(small: Estimate, large: Estimate) -> bool:
    """Whether one model may lie inside the other. It is certain for terms whose variables both have.

    Different functions of one column, such as x and poly(x, 3), were never multiplied together, so they pass
    unless ranks or residuals object.
    """
    inner, outer = small.spec.formula, large.spec.formula
    if SMOOTHS in large.parts:  # Effective ranks and deviances need not be in order.
        ours, theirs = (_columns(each, set().union(*each.spec.formula.terms)) for each in (small, large))
        return ours <= theirs or theirs <= ours
    effects = [set(term) for term, slope in outer.effects if not slope]
    terms = [term for term in inner.terms if not any(set(term) <= effect for effect in effects)]
    ours, theirs = set().union(*terms), set().union(*outer.terms)
    moved = set(inner.offsets) ^ set(outer.offsets)
    needed = _columns(small, ours | (moved & set(inner.offsets))) | _columns(
        large, moved & set(outer.offsets)
    )
    others = _columns(large, theirs - ours)
    certain = [term for term in terms if set(term) <= theirs and not _columns(small, term) & others]
    try:
        spanned = (
            _refit(large, [*outer.terms, *certain], inner.intercept or outer.intercept).rank == large.fit.rank
        )
    except ModelError:
        return False
    if not (spanned and needed <= _columns(large, theirs)):
        return False
    if set(inner.absorbed) != set(outer.absorbed):
        return terms == certain and all(
            term in outer.absorbed or any(set(term) <= effect for effect in effects)
            for term in inner.absorbed
        )
    # Unless it lacks the intercept that they stand in for, unrelated terms cannot help to span the small one.
    related = [term for term in outer.terms if _columns(large, term) & needed]
    around = _refit(large, related, True) if outer.intercept else large.fit
    extra, excess = around.rank - small.fit.rank, 0.0
    if LEAST_SQUARES in small.parts & large.parts:
        excess = _excess(small.fit, around)
    elif DEVIANCE in large.parts:
        excess = small.deviance.residual - large.deviance.residual
        if large.deviance.own_theta:
            excess = 2 * (large.deviance.log_likelihood - small.deviance.log_likelihood)
        excess *= abs(excess) > small.deviance.slack + large.deviance.slack + 1e-9 * small.deviance.residual
        extra = extra if extra < 0 else large.fit.rank - small.fit.rank
    return extra >= 0 and excess >= 0 and not (extra == 0 and excess > 0)


def _columns(estimate: Estimate, labels: Iterable[str]) -> set[str]:
    return {name for label in labels for name in estimate.spec.variables[label].columns}


def _refit(estimate: Estimate, terms: Iterable[Term], intercept: bool) -> Fit:
    fit = estimate.inner_fit(estimate.spec.with_formula(estimate.spec.formula.with_terms(terms, intercept)))
    return replace(fit, infinite=estimate.fit.infinite)


def _excess(one: Fit, other: Fit) -> float:
    """How much longer the first fit's residuals are; zero within rounding."""
    first, second = math.sqrt(one.solution.rss), math.sqrt(other.solution.rss)
    rounding = 1e-9 * first + one.residual_rounding + other.residual_rounding
    return first - second if abs(first - second) > rounding else 0.0
