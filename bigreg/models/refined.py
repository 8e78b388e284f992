"""The linear model whose coefficients have been corrected to the last digit."""

from dataclasses import dataclass, replace

import numpy as np

from bigreg.engine import Execution
from bigreg.errors import DataError
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.linalg.triangular import solve_upper
from bigreg.models.linear import LinearModel
from bigreg.passes.questions import Question, ask
from bigreg.sources.base import Source
from bigreg.storage import record


@record("refined model")
@dataclass(frozen=True, eq=False, repr=False)
class RefinedModel(LinearModel):
    """What `lm(refine=True)` gives. Models derived from it have other residuals, and are plain ones."""

    estimates: np.ndarray  # One for each column.
    rss: float

    @property
    def call(self) -> str:
        return f"{super().call[:-1]}, refine = TRUE)"

    @cached_property
    def _fit(self) -> Fit:
        fit = self._derived()._fit
        solution = replace(fit.solution, estimates=self.estimates[fit.solution.kept], rss=self.rss)
        return replace(fit, solution=solution)


def refined(model: LinearModel, source: Source, execution: Execution) -> RefinedModel:
    """The model after one correction b += inv(R'R) X'We, in one pass over its rows."""
    found = ask(_corrected(model._fit), lambda: (model._scorer(), source, model._witness), execution)
    return RefinedModel(model.spec, model.contrasts, model.provenance, model.partial, *found)


def _corrected(fit: Fit) -> Question[tuple[np.ndarray, float]]:
    from bigreg.passes.refining import gradient

    solution = fit.solution
    sums, rss = yield from gradient(fit.coding)
    if not np.isfinite(sums).all():
        raise DataError("The model's numbers are too large to refine, as products overflow; rescale them.")
    gain = solve_upper(solution.r, sums[solution.kept], transposed=True)
    estimates = solution.estimates + solve_upper(solution.r, gain)
    return fit.spread(estimates), max(rss - float(gain @ gain), 0.0) if fit.df_residual else 0.0
