"""Which covariance a user asks for, and what a model keeps of a robust one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self, cast

import numpy as np

from bigreg.design.key_columns import key_name
from bigreg.engine import Execution, Options
from bigreg.errors import ModelError, OptionError, check_choice, suggestion
from bigreg.formula import quote_name
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.models.preparing import as_expression
from bigreg.output.summary import Summary
from bigreg.passes.questions import Question
from bigreg.passes.scoring import Scorer
from bigreg.sources import Source, open_source
from bigreg.storage import record

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")
_MAX_LAGS = 100_000


class CovarianceOptions(Options, total=False):
    vcov: str | None
    cluster_by: str | Sequence[str] | None
    lags: int | None
    data: Any


@record("stored covariance")
@dataclass(frozen=True, eq=False)
class StoredCovariance:
    covariance: Covariance
    owner: tuple[Any, ...]  # Tells the model that it was estimated for from those derived from it.


class RobustSummary(Summary):
    """Its overall test is a Wald test, with degrees of freedom of its own."""

    def footer(self) -> list[str]:
        lines = super().footer()
        if self.statistics["df"]:
            tested = replace(self, statistics=self.statistics | {"df_residual": self.statistics["df_wald"]})
            lines[-1] = f"Wald {Summary.footer(tested)[-1]}"
        return lines


@dataclass(frozen=True, eq=False)
class Request:
    """Checked `CovarianceOptions`."""

    kind: str | None  # None for the model's own.
    cluster_by: tuple[str, ...]  # Expressions.
    lags: int | None
    data: Any
    options: Options

    @classmethod
    def of(cls, options: CovarianceOptions, own_rows: Callable[[], Source]) -> Self:
        for name in options:
            if name not in (names := CovarianceOptions.__annotations__):
                raise OptionError(f"There is no option {name!r}{suggestion(name, names)}")
        kind, lags, by = options.get("vcov"), options.get("lags"), _columns(options.get("cluster_by"))
        if kind is None:
            kind = "HC1" if by else None if lags is None else "HAC"
        else:
            check_choice("vcov", kind, KINDS)
        if by and kind not in ("HC0", "HC1"):
            raise OptionError(f'Clustered errors are of type "HC1" or "HC0", not {kind!r}; leave out vcov=.')
        if lags is not None:
            if kind != "HAC":
                raise OptionError('Lags belong to Newey-West errors: give vcov="HAC", without clusters.')
            if isinstance(lags, bool) or not isinstance(lags, Integral) or not 0 <= lags <= _MAX_LAGS:
                raise OptionError(f"lags must be a whole number from 0 to {_MAX_LAGS:,}, not {lags!r}.")
        engine = {name: value for name, value in options.items() if name in Options.__annotations__}
        data = options.get("data")
        if any(quote_name(text) != text for text in by):  # Such as "a-b", which may be a column's name.
            data = None if data is None else open_source(data)
            columns = (own_rows() if data is None else data).column_names()
            by = tuple(as_expression("cluster_by", text, columns) for text in by)
        return cls(kind, by, lags, data, cast(Options, engine))

    def sandwich(
        self, fit: Fit, scorer: Scorer, df: float, factors: Callable[[Self, Sequence[int]], Sequence[float]]
    ) -> Question[Covariance]:
        """The robust covariance. `factors` gives the small-sample factors of clusters."""
        from bigreg.passes import sandwich

        rows = fit.counts.nobs
        if fit.df_residual <= 0:
            raise ModelError("The fit has no residual degrees of freedom, so it has no robust errors.")
        if self.cluster_by:
            from bigreg.passes.clusters import cluster_meats

            meats, counts = yield from cluster_meats(scorer, self.cluster_by, Execution.of(**self.options))
            middle = np.tensordot(factors(self, counts), meats, 1)
            ways = (
                f"{key_name(name)} ({count:,})" for name, count in zip(self.cluster_by, counts, strict=False)
            )
            kind = f"clustered by {' and '.join(ways)}{', HC0' if self.kind == 'HC0' else ''}"
            df = df if math.isinf(df) else min(counts) - 1  # A z test stays one.
        elif self.kind == "HAC":
            lags = int(4 * (rows / 100) ** (2 / 9) if self.lags is None else self.lags)
            middle = yield from sandwich.newey_west_meat(fit, scorer, lags)
            kind = f"Newey-West with {lags:,} lag{'' if lags == 1 else 's'}"
        else:
            middle = yield from sandwich.row_meat(fit, scorer, {"HC2": 1, "HC3": 2}.get(self.kind or "", 0))
            middle *= rows / fit.df_residual if self.kind == "HC1" else 1
            kind = f"heteroskedasticity-consistent ({self.kind})"
        return Covariance(fit.solution.inverse, df, middle, kind)


def _columns(cluster_by: object) -> tuple[str, ...]:
    names = [] if cluster_by is None else [cluster_by] if isinstance(cluster_by, str) else cluster_by
    if not isinstance(names, list | tuple) or len(names) > 2 or not all(isinstance(n, str) for n in names):
        raise OptionError('cluster_by must name one column or two, such as "firm" or ["firm", "year"].')
    return tuple(dict.fromkeys(names))
