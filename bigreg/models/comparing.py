"""Partial F tests between fitted models."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from bigreg.engine import single_threaded_blas
from bigreg.errors import OptionError
from bigreg.inference.anova import between_models
from bigreg.inference.nesting import Fitted, check_nested, check_same_rows
from bigreg.models.term_methods import COMPARISON_HEADERS, TermMethods
from bigreg.output.table import Table


@single_threaded_blas()
def anova(*models: Any) -> Table:
    """Test each model against the one before it, in either order, as R's `anova`. Reads no data.

    The models must be nested and fitted to the same rows. One model gives its own table, and fits by
    `glm` give an analysis of deviance.
    """
    if len(models) == 1 and hasattr(models[0], "anova"):
        return models[0].anova()
    if any(hasattr(model, "family") for model in models):
        from bigreg.models.glm_comparing import compare

        return compare(models)
    if any(hasattr(model, "absorbed") for model in models):
        from bigreg.models.absorbed_nesting import check_nested_effects

        check_nested_effects(models)
    else:
        check_comparable(models)
    listed = [f"Model {number}: {model.formula}" for number, model in enumerate(models, start=1)]
    title = "\n".join(["Analysis of Variance Table\n", *listed])
    return Table(between_models([model._fit for model in models]), title, headers=COMPARISON_HEADERS)


def check_comparable(models: Sequence[Any]) -> None:
    """Refuse models that are not one inside the other, on the same rows."""
    if not models or not all(isinstance(model, TermMethods) for model in models):
        raise OptionError("Give linear models to compare, as in anova(small, large).")
    fits = [Fitted(model.spec, model.partial, model._fit) for model in models]
    for small, large in pairwise(sorted(fits, key=lambda each: each.fit.solution.rank)):
        check_same_rows(small, large)
        check_nested(small, large)
