"""Screening predictors before a search, without looking at the response."""

from dataclasses import replace
from numbers import Real

import numpy as np

from bigreg.design.contrasts import INDICATORS
from bigreg.design.spec import Spec
from bigreg.errors import OptionError
from bigreg.inference.collinearity import ColumnMoments
from bigreg.inference.fit import Columns, Fit
from bigreg.moments.partial import Partial
from bigreg.selection.scope import Chosen, Scope

_LEAST_VARIATION = 1e-7  # Of a number's mean. Below it R's lm takes the column for the intercept.


def prune(
    scope: Scope, spec: Spec, partial: Partial, correlation: float, dominance: float
) -> tuple[Chosen, Columns]:
    """The terms that stay, and a row for each main effect that goes. Its interactions go with it."""
    for name, value in (("correlation", correlation), ("dominance", dominance)):
        if not (isinstance(value, Real) and 0 < value <= 1):
            raise OptionError(f"{name} must be above 0 and at most 1, such as 0.9, not {value!r}.")
    mains = [place for place, term in enumerate(spec.formula.terms) if len(term) == 1]
    alone = replace(spec, formula=spec.formula.with_terms([spec.formula.terms[p] for p in mains], True))
    fit = Fit.of(replace(alone, contrasts=dict.fromkeys(partial.levels, INDICATORS)), partial)
    moments = ColumnMoments.of(fit, partial)

    gone: dict[int, tuple[str, float | None]] = {}
    bases = {}
    for place, term in zip(mains, fit.coding.terms[1:], strict=True):
        columns = term.columns - 1
        share = _commonest_share(moments.means[columns], moments.sds[columns], bool(term.contrasts))
        if (share == 1 or share > dominance) and place not in scope.forced:
            gone[place] = "near-constant", share
        elif share < 1:
            left, values, _ = np.linalg.svd(moments.unit[:, columns], full_matrices=False)
            bases[place] = left[:, values > 1e-7]

    places, among = list(bases), _canonical_correlations(list(bases.values()))
    free = ~np.isin(places, scope.forced)
    open_pairs = among * (free[:, None] | free)
    while open_pairs.size and open_pairs.flat[worst := open_pairs.argmax()] > correlation:
        pair = np.unravel_index(worst, among.shape)
        # Sums are rounded so that, of two copies, the later one goes, as an aliased column does.
        stays, goes = sorted(pair, key=lambda one: (free[one], round(among[one].sum(), 9), one))
        gone[places[goes]] = f"correlated with {scope.labels[places[stays]]}", among[goes, stays]
        among[goes] = among[:, goes] = open_pairs[goes] = open_pairs[:, goes] = 0

    labels = dict.fromkeys(scope.labels[place] for place in gone).keys()
    kept = tuple(place for place, term in enumerate(spec.formula.terms) if labels.isdisjoint(term))
    reasons, sizes = zip(*gone.values(), strict=True) if gone else ((), ())
    return kept, {"term": [f"- {label}" for label in labels], "reason": reasons, "value": sizes}


def _commonest_share(means: np.ndarray, sds: np.ndarray, factor: bool) -> float:
    """The share of the weight that has a predictor's commonest value, where moments show it; else zero."""
    if (sds <= _LEAST_VARIATION * abs(means)).all():
        return 1.0
    if factor:
        return float(means.max())
    # A column of zeros and ones has this variance.
    binary = len(means) == 1 and np.isclose(sds[0] ** 2, means[0] * (1 - means[0]), rtol=1e-10, atol=0)
    return float(max(means[0], 1 - means[0])) if binary else 0.0


def _canonical_correlations(bases: list[np.ndarray]) -> np.ndarray:
    """The largest between each two terms, given orthonormal bases; for two columns, it is |r|."""
    if not bases:
        return np.zeros((0, 0))
    stacked, edges = np.hstack(bases), np.cumsum([0, *(basis.shape[1] for basis in bases)])
    cosines = stacked.T @ stacked
    # Where either term is one column, it is the length of their block.
    among = np.sqrt(np.add.reduceat(np.add.reduceat(cosines**2, edges[:-1]), edges[:-1], axis=1))
    wide = np.flatnonzero(np.diff(edges) > 1)
    for one in wide:
        for other in wide[wide < one]:
            block = cosines[edges[one] : edges[one + 1], edges[other] : edges[other + 1]]
            among[one, other] = among[other, one] = np.linalg.norm(block, 2)
    np.fill_diagonal(among, 0)
    return np.minimum(among, 1)
