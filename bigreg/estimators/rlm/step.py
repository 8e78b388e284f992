"""The pass of a robust fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigreg.design.matrix import Matrix
from bigreg.design.quantiles import CountCells
from bigreg.design.rows import Rows
from bigreg.estimators.irls import OutOfBounds, Reweighting, StepSums
from bigreg.estimators.rlm.psi import Psi
from bigreg.moments.working import Working

_LEAST_WEIGHT = 1e-14  # A row that is further out is drawn in with the same pull, or it would drown the step.


@dataclass(frozen=True, eq=False)
class RobustStep(Reweighting):
    """A pass that counts the absolute residuals and, given a scale, sums the gradient or reweights the rows.

    The response of the reweighted problem is the residual, so that its solution is the step.
    """

    psi: Psi
    counter: CountCells | None
    scale: float | None = None
    reweights: bool = True

    def weigh(self, rows: Rows) -> StepSums:
        matrix, target, prior = Matrix.of(self.coding, rows), rows.target, rows.weights
        errors = target - self.multiplier.vector(matrix)
        if not np.isfinite(errors).all():
            raise OutOfBounds
        roots = None if prior is None else np.sqrt(prior)
        residuals = errors if roots is None else errors * roots
        present = slice(None) if prior is None else prior > 0
        counted: Any = residuals[present]
        sizes = self.counter and self.counter.absorb(self.counter.start(), counted)
        if self.scale is None:
            return StepSums(aside=sizes)

        u = residuals / self.scale
        weights, slopes = self.psi.weights(u), self.psi.slopes(u)[present]
        psi = u * weights
        sums: dict[str, Any] = {
            "loss": self.psi.clipped_squares(u),
            "psi squares": np.dot(psi, psi),
            "slopes": slopes.sum(),
            "slope squares": np.dot(slopes, slopes),
            "zeros": np.count_nonzero(target[present] == 0),
        }
        if self.reweights:
            sums["weights"] = weights[present].sum()
            if self.psi.name == "huber" and weights.min() < _LEAST_WEIGHT:
                raised = np.maximum(weights, _LEAST_WEIGHT)
                errors, weights = errors * (weights / raised), raised
            weights = weights if prior is None else weights * prior
            return StepSums(self.moments_of(Working(rows, errors, weights)), sums, aside=sizes)
        scores = psi if roots is None else psi * roots
        sums["gradient"] = matrix.weighted_sums(scores, np.empty(self.coding.width))
        return StepSums(sums=sums, aside=sizes)

    def merge_asides(self, left: Any, right: Any) -> Any:
        assert self.counter is not None
        return self.counter.merge(left, right)
