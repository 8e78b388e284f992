"""The analysis of deviance between fitted generalised linear models."""

from collections.abc import Sequence
from dataclasses import astuple
from itertools import pairwise
from typing import Any

import numpy as np

from bigreg.errors import ModelError, OptionError
from bigreg.inference.deviance import successive
from bigreg.models.generalised import Generalised
from bigreg.output.iterated import DEVIANCE_HEADERS
from bigreg.output.table import Table


def compare(models: Sequence[Any]) -> Table:
    """Each model against the one before it, on the dispersion of the largest. Reads no data."""
    check_comparable(models)
    df_residual = np.array([model._fit.df_residual for model in models])
    deviance = np.array([model.attained.deviance for model in models])
    largest = models[int(df_residual.argmin())]
    test = largest._test(None)
    columns = successive(df_residual, deviance, largest._dispersion, largest._classical().df, test)
    listed = [f"Model {number}: {model.formula}" for number, model in enumerate(models, start=1)]
    first = {name: columns[name] for name in ("df_residual", "residual_deviance")}
    title = "\n".join(["Analysis of Deviance Table\n", *listed])
    return Table(first | columns, title, headers=DEVIANCE_HEADERS[test])


def check_comparable(models: Sequence[Any]) -> None:
    """Refuse models that their responses show to be of other rows, or their deviances not to be nested."""
    if not all(isinstance(model, Generalised) for model in models):
        raise OptionError("A glm can be compared only with other fits by glm; refit the others with it.")
    for small, large in pairwise(sorted(models, key=lambda model: model._fit.solution.rank)):
        if small.family != large.family or small.spec.formula.response != large.spec.formula.response:
            raise ModelError(
                "The models differ in their response, family or link; compare their AIC in glance()."
            )
        counts = [model.partial.counts.nobs for model in (small, large)]
        margins = [astuple(model.attained.margin) for model in (small, large)]
        if counts[0] != counts[1] or not np.allclose(margins[0], margins[1], rtol=1e-9, atol=1e-12):
            raise ModelError(
                f"The models were fitted to different rows or weights ({counts[0]:,} and {counts[1]:,} "
                "rows); take the smaller one from the larger with submodel(), which keeps its rows."
            )
        excess = small.attained.deviance - large.attained.deviance
        slack = small.attained.slack + large.attained.slack + 1e-9 * small.attained.deviance
        alike = small._fit.solution.rank == large._fit.solution.rank
        inner, outer = (set(model.spec.for_new_data().columns) for model in (small, large))
        if inner - outer or excess < -slack or (alike and excess > slack):
            raise ModelError(
                f"The model {small.formula} is not nested in {large.formula}, so no test of deviance "
                "compares them; compare their AIC in glance()."
            )
