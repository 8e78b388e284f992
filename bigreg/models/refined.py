"""The linear model whose coefficients have been corrected to the last digit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigreg.engine import Execution
from bigreg.errors import DataError
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.linalg.triangular import solve_upper
from bigreg.models.linear import LinearModel
from bigreg.passes.questions import Question, ask
from bigreg.sources.base import Source
from bigreg.storage import digest, record


@record("refinement")
@dataclass(frozen=True, eq=False)
class Refinement:
    coefficients: np.ndarray
    rss: float
    owner: tuple[Any, ...]  # Tells the model that it was computed for from those derived from it.


@record("refined model")
@dataclass(frozen=True, eq=False, repr=False)
class RefinedModel(LinearModel):
    """What `lm(refine=True)` gives. A model derived from it has other residuals, and so is not refined."""

    refinement: Refinement | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.refinement and self.refinement.owner != _owner(self):
            object.__setattr__(self, "refinement", None)

    @property
    def call(self) -> str:
        return f"{super().call[:-1]}, refine = TRUE)" if self.refinement else super().call

    @cached_property
    def _fit(self) -> Fit:
        fit = LinearModel(self.spec, self.contrasts, self.provenance, self.partial)._fit
        if not self.refinement:
            return fit
        estimates = self.refinement.coefficients[fit.solution.kept]
        return replace(fit, solution=replace(fit.solution, estimates=estimates, rss=self.refinement.rss))


def refined(model: LinearModel, source: Source, execution: Execution) -> RefinedModel:
    """The model after one correction b += inv(R'R) X'We, in one pass over its rows."""
    refinement = ask(_correction(model), lambda: (model._scorer(), source, model._witness), execution)
    return RefinedModel(model.spec, model.contrasts, model.provenance, model.partial, refinement)


def _correction(model: LinearModel) -> Question[Refinement]:
    from bigreg.passes.refining import gradient

    fit, solution = model._fit, model._fit.solution
    sums, rss = yield from gradient(fit.coding)
    if not np.isfinite(sums).all():
        raise DataError(
            "The model's numbers are too large to refine, for their products overflow; rescale them."
        )
    gain = solve_upper(solution.r, sums[solution.kept], transposed=True)
    estimates = solution.estimates + solve_upper(solution.r, gain)
    rss = max(rss - float(gain @ gain), 0.0) if fit.df_residual else 0.0
    return Refinement(fit.spread(estimates), rss, _owner(model))


def _owner(model: LinearModel) -> tuple[Any, ...]:
    return *model._identity, digest(model.partial.factor)
