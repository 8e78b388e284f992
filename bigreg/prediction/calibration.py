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
    grouped by that instead, in one. The other arguments are those of `accuracy`. The result has `plot()`.
    """
    if isinstance(bins, bool) or not isinstance(bins, Integral) or not 1 <= bins <= _MOST_BINS:
        raise OptionError(f"bins must be a whole number from 1 to {_MOST_BINS:,}, not {bins!r}.")
    asked = partial(binned, bins=int(bins))
    columns = validated(model, asked, data, options, weights, subset, by, unseen, rereads=not by)
    del columns["dispersion"]
    total = ratio(*(np.dot(columns["weight"], columns[name]) for name in ("observed", "predicted")))
    notes = [f"Actual over expected, in all: {total:.4g}", *weighting_notes(model.spec, weights)]
    return Calibration(columns, f"Calibration of {model.spec.response.label}", notes)


def binned(observer: Observer, bins: int) -> Question[dict[str, Any] | None]:
    """The columns of `calibration`, and each bin's `dispersion`; None without rows."""
    function, cuts = partial(_sums, observer.family), None
    if not observer.keys:
        if (digest := (yield _Predictions())) is None or not len(digest.values):
            return None
        cuts = digest.cuts(bins)
    found = yield KeySums(function) if cuts is None else _Binned(function, cuts)
    if found is None or not found.columns["nobs"].any():
        return None
    keys, names = observer.labelled(found.occupied)
    sums = found.of(keys)
    weight, dispersion = sums["weight"], ratio(sums["square"], sums["variance"])
    pooled = sums["square"].sum() / (sums["variance"].sum() or np.nan)
    columns = {
        "nobs": sums["nobs"].astype(int),
        "weight": weight,
        "predicted": sums["predicted"] / weight,
        "observed": sums["observed"] / weight,
        "std_error": np.sqrt(pooled * sums["weighted_variance"]) / weight,
        "actual_over_expected": ratio(sums["observed"], sums["predicted"]),
        "lift": ratio(sums["observed"] / weight, sums["observed"].sum() / weight.sum()),
        "dispersion": dispersion,
    }
    labels = {f"by_{name}" if name in columns else name: own for name, own in names.items()}
    return (labels or {"bin": list(range(1, len(keys) + 1))}) | columns


def _sums(family: Any, rows: Outcomes) -> dict[str, np.ndarray]:
    variance = family.variance.of(rows.predicted) if family else None
    return {
        "nobs": rows.sums(weighted=False),
        "weight": rows.sums(),
        "predicted": rows.sums(rows.predicted),
        "observed": rows.sums(rows.observed),
        "square": rows.sums(np.square(rows.observed - rows.predicted)),
        "variance": rows.sums(variance, weighted=False),
        "weighted_variance": rows.sums(variance),
    }


class _Predictions(Measure):
    def of(self, rows: Any) -> Digest:
        return Digest.of(rows.predicted, rows.weights)


@dataclass(frozen=True, eq=False)
class _Binned(KeySums):
    cuts: np.ndarray

    def of(self, outcomes: Any) -> Sums:
        codes = self.cuts.searchsorted(outcomes.predicted)
        return super().of(replace(outcomes, codes=codes, keys=range(len(self.cuts) + 1)))
