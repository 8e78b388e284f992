"""Sandwich covariances: the meat of a kind of errors, its small-sample factors, and the bread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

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

    def as_fixest(self, fit: Fit, df: float, nobs: int, df_residual: float) -> Covariance:
        """The sandwich of clusters or periods under fixest's factor, which is that of the fewest clusters."""
        fewest, overall = min(self.clusters), 1.0 if self.kind.name == "HC0" else (nobs - 1) / df_residual
        covariance = self.covariance(fit, df, [overall * fewest / (fewest - 1)] * len(self.parts))
        return _semidefinite(covariance, fit.solution.r) if len(self.parts) > 1 else covariance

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
    if kind.time:
        from bigreg.covariance.periods import driscoll_kraay_meat

        part, periods, lags = yield from driscoll_kraay_meat(kind.time, kind.lags)
        words = f"Driscoll-Kraay by {key_name(kind.time)} ({periods:,}) with {_lags(lags)}"
        return Meat(kind, [part], [periods], words)
    if kind.name == "HAC":
        lags = int(4 * (fit.counts.nobs / 100) ** (2 / 9) if kind.lags is None else kind.lags)
        words = f"Newey-West with {_lags(lags)}"
        return Meat(kind, [(yield from newey_west_meat(fit, scorer, lags))], (), words)
    words = f"heteroskedasticity-consistent ({kind.name})"
    return Meat(kind, [(yield from row_meat(scorer, kind.leverage_power))], (), words)


def _lags(count: int) -> str:
    return f"{count:,} lag{'' if count == 1 else 's'}"


def _semidefinite(covariance: Covariance, r: np.ndarray) -> Covariance:
    """The covariance with negative eigenvalues raised to zero, as fixest mends two-way clusters."""
    assert covariance.middle is not None
    if not (np.linalg.eigvalsh(covariance.middle) < 0).any():
        return covariance
    values, vectors = np.linalg.eigh(covariance.matrix)
    lacking = r @ vectors * np.sqrt(np.maximum(-values, 0))
    return replace(covariance, middle=covariance.middle + lacking @ lacking.T)
