"""The linear model whose errors follow a first-order autoregression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigreg.design.coding import code
from bigreg.design.spec import Spec
from bigreg.engine import Execution, reduce, single_threaded_blas
from bigreg.errors import ModelError
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit, overall_statistics
from bigreg.inference.prais import prais_winsten
from bigreg.lazy import cached_property
from bigreg.linalg.solve import solve
from bigreg.models.preparing import check_usable
from bigreg.models.provenance import Provenance
from bigreg.models.robust import Request
from bigreg.models.solved import SolvedModel
from bigreg.moments.partial import Partial
from bigreg.output.summary import Summary
from bigreg.passes.lagged import Lagging
from bigreg.passes.questions import Question
from bigreg.passes.scoring import Witness
from bigreg.sources.base import Source
from bigreg.storage import record


@record("autoregressive model")
@dataclass(frozen=True, eq=False, repr=False)
class AutoregressiveModel(SolvedModel):
    """What `lm(ar1=True)` gives. Its tests take `rho` as known, and `sigma` is that of the innovations."""

    rho: float
    plain_rss: float  # Of the untransformed residuals.
    rounding: float  # Of its root.

    _ar1: ClassVar[bool] = True

    @property
    def call(self) -> str:
        return f"{self._spelled_call('lm')[:-1]}, ar1 = TRUE)"

    @cached_property
    def _fit(self) -> Fit:
        coding = code(self.spec.formula, self.spec.variables, self.partial.levels, self.contrasts)
        with single_threaded_blas():
            solution = solve(self.factor, self.tolerance, self.partial.counts.nobs)
        return Fit(coding, self.factor, self.tolerance, solution, self.partial.counts)

    @property
    def _witness(self) -> Witness:
        return Witness(self.partial.counts.nobs, self.plain_rss, self.rounding)

    def _statistics(self) -> dict[str, Any]:
        """Those of the transformed rows. The likelihood is that of the data, with rho as a parameter."""
        statistics, jacobian = overall_statistics(self._fit), float(np.log1p(-(self.rho**2)))
        return statistics | {
            "log_lik": statistics["log_lik"] + jacobian / 2,
            "aic": statistics["aic"] - jacobian + 2,
            "bic": statistics["bic"] - jacobian + float(np.log(statistics["nobs"])),
            "rho": self.rho,
        }

    def _summary(self, covariance: Covariance, quartiles: Sequence[float] | None) -> Summary:
        note = (
            f"AR(1) errors by Prais-Winsten: rho = {self.rho:.6g}; the measures above are of the innovations"
        )
        return replace(super()._summary(covariance, quartiles), notes=[note])

    def _covariance_question(self, request: Request) -> Question[Covariance]:
        if request.kind not in (None, "classical"):
            raise ModelError(
                'A model with AR(1) errors has no robust errors; fit without ar1=True, and use vcov="HAC".'
            )
        return super()._covariance_question(request)

    def _noise(self) -> float:
        """A new row is taken to be far from the others, so that its error has the whole variance."""
        return self._fit.variance / (1 - self.rho**2)


def fit_autoregressive(
    spec: Spec, contrasts: dict[str, str], source: Source, execution: Execution
) -> AutoregressiveModel:
    """One pass; the iteration reads nothing."""
    reduction = Lagging(spec)
    outcome = reduce(reduction, source, execution)
    series, counts = outcome.state, outcome.state.counts
    check_usable(counts, spec, source)
    if counts.nobs < 3:
        raise ModelError(f"AR(1) errors need three usable rows or more, and {source.name} has {counts.nobs}.")
    coding = code(spec.formula, spec.variables, series.levels, contrasts)
    with single_threaded_blas():
        found = prais_winsten(coding, *reduction.matrices(series, coding), counts.nobs)
    return AutoregressiveModel(
        spec,
        contrasts,
        Provenance.of(source, outcome.run),
        Partial(counts, series.levels),
        found.factor,
        found.tolerance,
        rho=found.rho,
        plain_rss=found.rss,
        rounding=found.rounding,
    )
