"""The checks of a linear model, which read its rows again.

Each takes `data=` for rows that have moved, and the engine's options.
"""

from collections.abc import Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.engine import Options
from bigreg.errors import DataError, ModelError, OptionError, check_choice
from bigreg.models.accuracy import AccuracyMethods, one_row
from bigreg.models.plotting import PlotMethods
from bigreg.models.provenance import check_target
from bigreg.output.table import Table
from bigreg.passes.questions import Question
from bigreg.storage import PathLike, atomic_path

if TYPE_CHECKING:
    from bigreg.models.boxcox import BoxCox
    from bigreg.models.diagnosis import Diagnosis

_MAX_VALUES = 1000


class RowMethods(PlotMethods, AccuracyMethods):
    """With weights, the tests are of the residuals times the roots of the weights."""

    def residual_quantiles(
        self,
        probabilities: Iterable[float] = (0, 0.25, 0.5, 0.75, 1),
        *,
        data: Any = None,
        **options: Unpack[Options],
    ) -> Table:
        """Exact quantiles of the residuals: one pass up to 65,536 rows, and two up to about a billion."""
        from bigreg.passes.checks import residual_quantiles

        wanted = _numbers("probabilities", probabilities, 0, 1)
        found = self._ask(residual_quantiles(wanted), data, options)
        return Table({"probability": wanted, "resid": found}, "Quantiles of the residuals")

    def loocv(self, *, data: Any = None, **options: Unpack[Options]) -> Table:
        """The error of predicting each row from all the others, in one pass; null if a leverage is one."""
        from bigreg.passes.checks import leave_one_out

        return one_row(self._ask(leave_one_out(self._fit), data, options), "Leave-one-out cross-validation")

    def breusch_pagan(self, *, data: Any = None, **options: Unpack[Options]) -> Table:
        """The test of a variance that depends on the predictors, as `lmtest::bptest`. One pass."""
        from bigreg.passes.checks import breusch_pagan

        row = self._ask(breusch_pagan(self._fit, self._row_scorer(), self.contrasts), data, options)
        return one_row(row, "Studentised Breusch-Pagan test")

    def durbin_watson(
        self, alternative: str = "greater", *, data: Any = None, **options: Unpack[Options]
    ) -> Table:
        """The test of correlation between neighbouring residuals, as `lmtest::dwtest`. One pass.

        `alternative` says that it is "greater" than zero, "less", or either ("two.sided").
        """
        from bigreg.inference.serial import ALTERNATIVES
        from bigreg.passes.serial import durbin_watson

        check_choice("alternative", alternative, ALTERNATIVES)
        row = self._ask(durbin_watson(self._fit, self._row_scorer(), alternative), data, options)
        return one_row(row, "Durbin-Watson test")

    def jarque_bera(self, *, data: Any = None, **options: Unpack[Options]) -> Table:
        """The test of normal residuals, from their skewness and kurtosis. One pass."""
        from bigreg.passes.checks import jarque_bera

        return one_row(self._ask(jarque_bera(self._fit), data, options), "Jarque-Bera test")

    def boxcox(
        self, powers: Iterable[float] | None = None, *, data: Any = None, **options: Unpack[Options]
    ) -> "BoxCox":
        """The log-likelihood of each power of a positive response, as `MASS::boxcox`, in one pass for all.

        By default the powers go from -2 to 2 in tenths. The result has `best`, `interval()` and `plot()`.
        """
        if self.spec.formula.offsets:
            raise ModelError("An offset is on the scale of the response, so Box-Cox cannot transform that.")
        grid = _numbers("powers", np.arange(-20, 21) / 10 if powers is None else powers, -100, 100)
        found = self._ask(self._boxcox(grid), data, options)
        if found is None:
            raise DataError(
                f"Box-Cox needs a positive response, and {self.spec.response.label} is not always; "
                "add a constant to it in the formula."
            )
        return found

    def diagnose(self, *, data: Any = None, **options: Unpack[Options]) -> "Diagnosis":
        """All the checks, with notes on what stands out, in the passes of `residual_quantiles`."""
        from bigreg.models.diagnosis import diagnosis

        return self._ask(diagnosis(self, data), data, options)

    def report(self, path: PathLike, *, data: Any = None, **options: Unpack[Options]) -> None:
        """Write one self-contained web page: the summary, ANOVA, collinearity, `diagnose` and the plots.

        They all share the passes of `residual_quantiles`, with a second for the plots above 5,000 rows.
        """
        from bigreg.models.reporting import report_page

        self.provenance.protect(path)
        check_target(path, self.provenance.open(data))
        with atomic_path(path, "page") as temporary:
            temporary.write_text(self._ask(report_page(self, data), data, options), encoding="utf-8")

    def _boxcox(self, powers: list[float]) -> Question["BoxCox | None"]:
        from bigreg.models.boxcox import BoxCox
        from bigreg.passes.added import boxcox

        columns = yield from boxcox(self._fit, self.partial.factor.weights.sum(), powers)
        return None if columns is None else BoxCox(columns)


def _numbers(option: str, given: object, low: float, high: float) -> list[float]:
    values: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not 0 < len(values) <= _MAX_VALUES or not all(
        isinstance(v, Real) and low <= float(v) <= high for v in values
    ):
        raise OptionError(f"{option} must be from 1 to {_MAX_VALUES:,} numbers between {low} and {high}.")
    return [float(value) for value in values]
