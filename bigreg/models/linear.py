"""The linear model."""

from dataclasses import dataclass
from typing import Any

from bigreg.inference.fit import overall_statistics
from bigreg.models.estimated import EstimatedModel
from bigreg.models.merging import MergeMethods
from bigreg.models.row_methods import RowMethods
from bigreg.models.selection_methods import SelectionMethods
from bigreg.passes.scoring import Witness
from bigreg.storage import record


@record("linear model")
@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(RowMethods, MergeMethods, SelectionMethods, EstimatedModel):
    """A least-squares fit, as `lm` gives it."""

    @property
    def call(self) -> str:
        return self._spelled_call("lm")

    def _statistics(self) -> dict[str, Any]:
        return overall_statistics(self._fit)

    @property
    def _witness(self) -> Witness:
        return Witness(self.partial.counts.nobs, self._fit.solution.rss, self._fit.residual_rounding)
