"""The kinds of standard errors, and the options that ask for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from bigreg.engine import Options
from bigreg.errors import OptionError, check_choice

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")
_MAX_LAGS = 100_000


class _Details(Options, total=False):
    cluster_by: str | Sequence[str] | None
    lags: int | None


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

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self | None:
        """The kind that a user's options ask for, if any."""
        name, lags, by = options.get("vcov"), options.get("lags"), _columns(options.get("cluster_by"))
        if name is None:
            name = "HC1" if by else None if lags is None else "HAC"
        else:
            check_choice("vcov", name, KINDS)
        if by and name not in ("HC0", "HC1"):
            raise OptionError(f'Clustered errors are of type "HC1" or "HC0", not {name!r}; leave out vcov=.')
        if lags is not None:
            if name != "HAC":
                raise OptionError('Lags belong to Newey-West errors: give vcov="HAC", without clusters.')
            if isinstance(lags, bool) or not isinstance(lags, Integral) or not 0 <= int(lags) <= _MAX_LAGS:
                raise OptionError(f"lags must be a whole number from 0 to {_MAX_LAGS:,}, not {lags!r}.")
        return None if name is None else cls(name, by, None if lags is None else int(lags))

    @property
    def robust(self) -> bool:
        return self.name != "classical"

    @property
    def words(self) -> str:
        return "clustered" if self.cluster_by else self.name

    @property
    def leverage_power(self) -> int:
        """The power of 1 - leverage that divides each squared score."""
        return {"HC2": 1, "HC3": 2}.get(self.name, 0)


def _columns(cluster_by: object) -> tuple[str, ...]:
    names = [] if cluster_by is None else [cluster_by] if isinstance(cluster_by, str) else cluster_by
    if not isinstance(names, list | tuple) or len(names) > 2 or not all(isinstance(n, str) for n in names):
        raise OptionError('cluster_by must name one column or two, such as "firm" or ["firm", "year"].')
    return tuple(dict.fromkeys(names))
