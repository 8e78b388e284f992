"""Whether models can be compared by an F test when some of them absorb effects."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from bigreg.errors import ModelError, OptionError
from bigreg.inference.nesting import Fitted
from bigreg.models.absorbed import AbsorbedModel
from bigreg.models.linear import LinearModel


def check_nested_effects(models: Sequence[Any]) -> None:
    """Refuse models whose responses differ, or whose formulas do not show one inside the other."""
    if not all(isinstance(model, AbsorbedModel | LinearModel) for model in models):
        raise OptionError("Give linear models to compare, as in anova(small, large).")
    for small, large in pairwise(sorted(models, key=lambda model: -model._fit.df_residual)):
        inner, outer = small.spec.formula, large.spec.formula
        alike = (inner.response, set(inner.offsets)) == (outer.response, set(outer.offsets))
        moments = zip(_moments(small), _moments(large), strict=True)
        if not alike or not all(math.isclose(a, b, rel_tol=1e-9) for a, b in moments):
            raise ModelError(
                "The models were fitted to different rows, weights, offsets or responses; make them alike."
            )
        terms, effects = list(map(set, outer.terms)), list(map(set, outer.absorbed))
        others = [*inner.absorbed, *(term for term in inner.terms if set(term) not in terms)]
        if not effects or not all(any(set(term) <= effect for effect in effects) for term in others):
            raise ModelError(
                f"The model {inner.text} is not nested in {outer.text}, as far as their formulas show; give "
                "the larger one all the terms and effects of the smaller."
            )


def _moments(model: AbsorbedModel | LinearModel) -> tuple[float, float, float]:
    """The number of rows, their weight, and the response's sum of squares about its mean."""
    if isinstance(model, AbsorbedModel):
        return model.partial.counts.nobs, model.absorbed[0].weights.sum(), model.total
    total = Fitted(model.spec, model.partial, model._fit).refit((), True).solution.rss
    return model.partial.counts.nobs, model.partial.factor.weights.sum(), total
