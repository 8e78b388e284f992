"""Sandwich covariances: the meat of a kind of errors, its small-sample factors, and the bread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.design.key_columns import key_name
from bigreg.engine import Execution
from bigreg.errors import ModelError
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.scoring.measures import Question
from bigreg.scoring.scorer import Scorer


@dataclass(frozen=True, eq=False)
class Meat:
    """The covariance of the whitened scores, before any small-sample factor."""

    kind: ErrorKind
    parts: Sequence[np.ndarray]  # One, or a signed one for each way of clustering and each crossing of them.
    clusters: Sequence[int]  # The number in each part, if there are clusters.
    words: str

    def covariance(self, fit: Fit, df: float, factors: Sequence[float]) -> Covariance:
        """The sandwich, with a factor for each part. With clusters, df is the fewest clusters less one."""
        if self.clusters and not math.isinf(df):
            df = min(self.clusters) - 1
        return Covariance(fit.solution.inverse, df, np.tensordot(factors, self.parts, 1), self.words)

    def usual_factors(self, nobs: int, df_residual: float) -> list[float]:
        """The small-sample factors of R's package sandwich."""
        if not self.clusters:
            return [nobs / df_residual if self.kind.name == "HC1" else 1.0]
        overall = (nobs - 1) / df_residual if self.kind.name == "HC1" else 1.0
        return [overall * count / (count - 1) for count in self.clusters]


def meat(kind: ErrorKind, fit: Fit, scorer: Scorer, execution: Execution) -> Question[Meat]:
    """The meat of robust errors, in one pass."""
    from bigreg.covariance.row_meat import newey_west_meat, row_meat

    if fit.df_residual <= 0:
        raise ModelError("The fit has no residual degrees of freedom, so it has no robust errors.")
    if kind.cluster_by:
        from bigreg.covariance.clusters import cluster_meats

        parts, counts = yield from cluster_meats(scorer, kind.cluster_by, execution)
        ways = (f"{key_name(name)} ({count:,})" for name, count in zip(kind.cluster_by, counts, strict=False))
        words = f"clustered by {' and '.join(ways)}{', HC0' if kind.name == 'HC0' else ''}"
        return Meat(kind, parts, counts, words)
    if kind.name == "HAC":
        lags = int(4 * (fit.counts.nobs / 100) ** (2 / 9) if kind.lags is None else kind.lags)
        words = f"Newey-West with {lags:,} lag{'' if lags == 1 else 's'}"
        return Meat(kind, [(yield from newey_west_meat(fit, scorer, lags))], (), words)
    words = f"heteroskedasticity-consistent ({kind.name})"
    return Meat(kind, [(yield from row_meat(scorer, kind.leverage_power))], (), words)
