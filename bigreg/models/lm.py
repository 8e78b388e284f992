"""Fitting a linear model."""

from collections.abc import Mapping
from typing import Any, Unpack

from bigreg.engine import Execution, Options, reduce
from bigreg.models.base import Model, basis_of
from bigreg.models.linear import LinearModel
from bigreg.models.preparing import check_usable, prepare
from bigreg.models.provenance import Provenance
from bigreg.passes.least_squares import LeastSquares
from bigreg.sources import open_source


def lm(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    **options: Unpack[Options],
) -> LinearModel:
    """Fit a linear model as R's `lm` does, in one pass and in memory that does not grow with the rows.

    `data` is a path, folder, glob, URL or a list of them, a frame, an iterable of frames, or
    `bigreg.scan(...)`. `weights` and `subset` are R expressions. `contrasts` maps factors to
    "treatment", "sum", "helmert" or "poly". Transforms that learn from the data, such as `poly`, cost
    earlier passes over their own columns, unless `basis` is a model that has learned them.
    The options are `scheduler`, `cache`, `memory` and `progress`.
    """
    execution, source = Execution.of(**options), open_source(data)
    spec = prepare(formula, source, execution, weights, subset, basis_of(basis))
    spec.check_response()
    chosen = spec.contrasts(contrasts)
    outcome = reduce(LeastSquares(spec), source, execution)
    check_usable(outcome.state.counts, spec, source)
    model = LinearModel(spec, chosen, Provenance.of(source, outcome.run), outcome.state)
    model.coef()  # A model that cannot be coded is refused now, rather than at its first use.
    return model
