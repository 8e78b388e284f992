"""The kinds of standard errors, and the options that ask for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

from bigreg.design.key_columns import cluster_ways
from bigreg.design.preparing import as_expression
from bigreg.engine import Options
from bigreg.errors import OptionError, check_choice

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "DK")
_MAX_LAGS = 100_000
_MAX_WAYS = 4


class _Details(Options, total=False):
    cluster_by: str | Sequence[str] | None
    lags: int | None
    time: str | None


class FitOptions(_Details, total=False):
    """The options of a fitting function: the engine's, and the kind of errors."""

    vcov: str | None


class ClusterOptions(_Details, total=False):
    """The options of `with_vcov`. `data` gives the fit's rows if they have moved."""

    data: Any


class CovarianceOptions(FitOptions, ClusterOptions, total=False):
    """The options of a method that uses a covariance."""


@dataclass(frozen=True)
class ErrorKind:
    """How standard errors are estimated."""

    name: str = "classical"
    cluster_by: tuple[str, ...] = ()
    lags: int | None = None
    time: str | None = None  # What gives the periods of Driscoll-Kraay errors.

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self | None:
        """The kind that a user's options ask for, if any."""
        name, lags, by = options.get("vcov"), options.get("lags"), _columns(options.get("cluster_by"))
        time = options.get("time")
        if name is None:
            name = "HC1" if by else "DK" if time else None if lags is None else "HAC"
        else:
            check_choice("vcov", name, KINDS)
        if by and name not in ("HC0", "HC1"):
            raise OptionError(f'Clustered errors are of type "HC1" or "HC0", not {name!r}; leave out vcov=.')
        if (name == "DK") != isinstance(time, str):
            raise OptionError('Driscoll-Kraay errors take the periods, as in vcov="DK", time="year".')
        if lags is not None:
            if name not in ("HAC", "DK"):
                raise OptionError(
                    'Lags belong to Newey-West errors, vcov="HAC", or to "DK", without clusters.'
                )
            if isinstance(lags, bool) or not isinstance(lags, Integral) or not 0 <= int(lags) <= _MAX_LAGS:
                raise OptionError(f"lags must be a whole number from 0 to {_MAX_LAGS:,}, not {lags!r}.")
        return None if name is None else cls(name, by, None if lags is None else int(lags), time)

    @property
    def robust(self) -> bool:
        return self.name != "classical"

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns or expressions by which scores are summed."""
        return (self.time,) if self.time else self.cluster_by

    def resolved(self, columns: Sequence[str]) -> Self:
        """This kind with its keys as expressions. Text such as "a-b" may name one of the `columns`."""
        texts = (as_expression("cluster_by", text, columns) for text in self.cluster_by)
        by = _columns([way for text in texts for way in cluster_ways(text)])
        return replace(self, cluster_by=by, time=self.time and as_expression("time", self.time, columns))

    @property
    def words(self) -> str:
        return "clustered" if self.cluster_by else self.name

    @property
    def leverage_power(self) -> int:
        """The power of 1 - leverage that divides each squared score."""
        return {"HC2": 1, "HC3": 2}.get(self.name, 0)


def _columns(cluster_by: object) -> tuple[str, ...]:
    names = [] if cluster_by is None else [cluster_by] if isinstance(cluster_by, str) else cluster_by
    if (
        not isinstance(names, list | tuple)
        or len(names) > _MAX_WAYS
        or not all(isinstance(n, str) for n in names)
    ):
        raise OptionError('cluster_by must name one to four columns, such as "firm" or ["firm", "year"].')
    return tuple(dict.fromkeys(names))
