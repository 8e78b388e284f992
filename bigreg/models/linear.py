"""The linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from bigreg.design.matrix import Multiplier
from bigreg.engine import Execution, Options, reduce
from bigreg.inference.anova import sequential
from bigreg.inference.distributions import t_quantile
from bigreg.inference.fit import overall_statistics
from bigreg.models.base import Model, basis_of
from bigreg.models.estimated import EstimatedModel
from bigreg.models.preparing import check_usable, prepare
from bigreg.models.provenance import Provenance
from bigreg.output.table import Table
from bigreg.passes.least_squares import LeastSquares
from bigreg.passes.per_row import Band, Prediction, RowValues
from bigreg.passes.scoring import Witness
from bigreg.sources import open_source
from bigreg.storage import record

ANOVA_HEADERS = {
    "df": "Df",
    "sum_sq": "Sum Sq",
    "mean_sq": "Mean Sq",
    "statistic": "F value",
    "p_value": "Pr(>F)",
}


@record("linear model")
@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(EstimatedModel):
    """A least-squares fit, as `lm` gives it."""

    @property
    def call(self) -> str:
        return self._spelled_call("lm")

    def anova(self) -> Table:
        """The sequential analysis of variance. Reads no data."""
        title = f"Analysis of Variance Table\n\nResponse: {self.spec.response.label}"
        return Table(sequential(self._fit), title, headers=ANOVA_HEADERS)

    def _statistics(self) -> dict[str, Any]:
        return overall_statistics(self._fit)

    @property
    def _witness(self) -> Witness:
        return Witness(self.partial.counts.nobs, self._fit.solution.rss, self._fit.residual_rounding)

    def _prediction(self, interval: str | None, level: float) -> RowValues:
        if interval is None:
            return Prediction()
        fit = self._fit
        root = Multiplier.of(fit.coding, fit.spread(np.sqrt(fit.variance) * fit.solution.inverse, 0.0))
        noise = fit.variance if interval == "prediction" else 0.0
        return Prediction(Band(root, t_quantile(level, fit.df_residual), noise))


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
