"""Calibration: predicted against observed, by bins of the predictions or by group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.engine import Options
from bigreg.errors import OptionError
from bigreg.inference.distributions import ratio
from bigreg.model.fitted import Fitted
from bigreg.model.public import public
from bigreg.output.numbers import Cells, format_numbers
from bigreg.output.table import Table
from bigreg.prediction.digest import Digest
from bigreg.prediction.key_sums import KeySums, Sums
from bigreg.prediction.outcomes import Observer, Outcomes, validated, weighting_notes
from bigreg.scoring.measures import Measure, Question
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

_MOST_BINS = 1000


class Calibration(Table):
    """A row for each bin or group, with the means `predicted` and `observed`.

    `std_error` is that of `observed` if the predictions are right, and `lift` is `observed` over that of all.
    """

    def _format(self, name: str, digits: int) -> Cells:
        return (
            super()._format(name, digits) if self._kinds[name] is not float else format_numbers(self[name], 4)
        )

    def plot(self, out: PathLike | None = None) -> "Plot":
        """Observed against predicted, or both for each group, also written to `out` if that is given."""
        from bigreg.output.charts import calibration_figure

        keys = list(self.columns)[: list(self.columns).index("nobs")]
        names = [", ".join(map(str, row)) for row in zip(*map(self.__getitem__, keys), strict=True)]
        means = np.array([self["predicted"], self["observed"], self["std_error"]], float)
        return calibration_figure(self.title, means, ", ".join(keys), [] if keys == ["bin"] else names, out)


@public()
def calibration(
    model: Fitted,
    data: Any = None,
    bins: int = 10,
    *,
    weights: str | None = None,
    subset: str | None = None,
    by: str | Sequence[str] | None = None,
    unseen: str = "error",
    **options: Unpack[Options],
) -> Calibration:
    """The mean prediction and observation in `bins` of equal weight, from the lowest predictions up.

    Equal predictions share a bin, so there may be fewer. That takes two passes. With `by` the rows are
    grouped by that instead, in one. Under a log link with an offset, the means are rates and the weight is
    the exposure. The other arguments are those of `accuracy`. The result has `plot()`.
    """
    if isinstance(bins, bool) or not isinstance(bins, Integral) or not 1 <= bins <= _MOST_BINS:
        raise OptionError(f"bins must be a whole number from 1 to {_MOST_BINS:,}, not {bins!r}.")
    asked = partial(binned, bins=int(bins), offset=bool(model.spec.formula.offsets))
    columns = validated(model, asked, data, options, weights, subset, by, unseen, rereads=not by)
    unit = " per exposure" * columns.pop("rates")
    del columns["dispersion"]
    total = ratio(*(np.nansum(columns["weight"] * columns[name]) for name in ("observed", "predicted")))
    notes = [f"Actual over expected, in all: {total:.4g}", *weighting_notes(model.spec, weights)]
    return Calibration(columns, f"Calibration of {model.spec.response.label}{unit}", notes)


def binned(observer: Observer, bins: int, offset: bool = False) -> Question[dict[str, Any] | None]:
    """The columns of `calibration`, each bin's `dispersion`, and whether they are `rates`; or None."""
    rates = offset and bool(observer.family) and observer.family.link_name == "log"
    function, cuts = partial(_sums, observer.family, rates), None
    if not observer.keys:
        if (digest := (yield _Predictions(rates))) is None or not len(digest.values):
            return None
        cuts = digest.cuts(bins)
    found = yield KeySums(function) if cuts is None else _Binned(function, cuts, rates)
    if found is None or not found.columns["nobs"].any():
        return None
    keys, names = observer.labelled(found.occupied)
    sums = found.of(keys)
    weight, dispersion = sums["weight"], ratio(sums["square"], sums["variance"])
    pooled = sums["square"].sum() / (sums["variance"].sum() or np.nan)
    columns = {
        "nobs": sums["nobs"].astype(int),
        "weight": weight,
        "predicted": ratio(sums["predicted"], weight),
        "observed": ratio(sums["observed"], weight),
        "std_error": ratio(np.sqrt(pooled * sums["weighted_variance"]), weight),
        "actual_over_expected": ratio(sums["observed"], sums["predicted"]),
        "lift": ratio(sums["observed"] * weight.sum(), sums["observed"].sum() * weight),
        "dispersion": dispersion,
    }
    labels = {f"by_{name}" if name in (*columns, "rates") else name: own for name, own in names.items()}
    return (labels or {"bin": list(range(1, len(keys) + 1))}) | columns | {"rates": rates}


def _sums(family: Any, rates: bool, rows: Outcomes) -> dict[str, np.ndarray]:
    variance = family.variance.of(rows.predicted) if family else None
    return {
        "nobs": rows.sums(weighted=False),
        "weight": rows.sums(np.exp(rows.offset) if rates and rows.offset is not None else None),
        "predicted": rows.sums(rows.predicted),
        "observed": rows.sums(rows.observed),
        "square": rows.sums(np.square(rows.observed - rows.predicted)),
        "variance": rows.sums(variance, weighted=False),
        "weighted_variance": rows.sums(variance),
    }


def _ranked(rows: Outcomes, rates: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """What the rows are binned by, and their weights. Rounding keeps equal rates equal."""
    if not rates or rows.offset is None:
        return rows.predicted, rows.weights
    exposure = np.exp(rows.offset)
    rate = (rows.predicted / np.where(exposure > 0, exposure, 1)).astype(np.float32).astype(float)
    return rate, exposure if rows.weights is None else exposure * rows.weights


@dataclass(frozen=True, eq=False)
class _Predictions(Measure):
    rates: bool

    def of(self, rows: Any) -> Digest:
        return Digest.of(*_ranked(rows, self.rates))


@dataclass(frozen=True, eq=False)
class _Binned(KeySums):
    cuts: np.ndarray
    rates: bool

    def of(self, outcomes: Any) -> Sums:
        codes = self.cuts.searchsorted(_ranked(outcomes, self.rates)[0])
        return super().of(replace(outcomes, codes=codes, keys=range(len(self.cuts) + 1)))
