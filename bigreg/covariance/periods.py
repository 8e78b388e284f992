"""The meat of Driscoll-Kraay errors: Newey and West's, of the scores summed by period."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bigreg.covariance.clusters import cluster_column
from bigreg.covariance.row_meat import window_sums
from bigreg.design.key_columns import columns_read, key_name
from bigreg.errors import DataError, ModelError
from bigreg.linalg.one_hot import OneHot
from bigreg.scoring.measures import Measure, Question
from bigreg.scoring.scorer import Scored

_MAX_PERIODS = 1_000_000


@dataclass(frozen=True, eq=False)
class _PeriodSums(Measure):
    """The periods in order, and a row of whitened scores for each."""

    time: str

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_read([self.time])

    def of(self, scored: Scored) -> Any:
        if not len(scored.rows):
            return None
        column = cluster_column(scored, self.time)
        coded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        met, codes = np.unique(np.from_dlpack(coded.indices), return_inverse=True)
        size, sums = len(met), np.zeros((len(met), scored.scorer.whitener.width))
        for chunk, whitened in scored.scorer.whitener.chunks(scored.matrix):
            sums += OneHot(codes[chunk], size, scored.scores[chunk]).transposed() @ whitened
        return np.take(coded.dictionary.to_pylist(), met.astype(np.intp)), sums

    def joined(self, left: Any, right: Any) -> Any:
        periods, codes = np.unique(np.concatenate([left[0], right[0]]), return_inverse=True)
        if len(periods) > _MAX_PERIODS:
            raise DataError(f"{key_name(self.time)} has over {_MAX_PERIODS:,} periods; give coarser ones.")
        return periods, OneHot(codes, len(periods)).transposed() @ np.vstack([left[1], right[1]])


def driscoll_kraay_meat(time: str, lags: int | None) -> Question[tuple[np.ndarray, int, int]]:
    """The meat, the number of periods, and the lags: by default the fourth root of that number."""
    periods, sums = yield _PeriodSums(time)
    if len(periods) < 2:
        raise ModelError(f"{key_name(time)} has one period in the rows of the fit; give two or more.")
    _check_order(periods.tolist(), key_name(time))
    lags = int(len(periods) ** 0.25) if lags is None else lags
    windows = window_sums(np.pad(sums[np.argsort(periods)], [(lags, lags), (0, 0)]), lags + 1)
    return windows.T @ windows / (lags + 1), len(periods), lags


def _check_order(periods: list[Any], name: str) -> None:
    """Text sorts by time only if it starts with the year, and its digits stand in the same places."""
    if isinstance(periods[0], str):
        shapes = {re.sub(r"\d", "0", text) for text in periods}
        if len(shapes) > 1 or "0000" not in re.findall(r"0+", min(shapes))[:1]:
            raise DataError(
                f"The order of periods such as {periods[0]!r} in {name} is unclear; give time= as numbers, "
                'as dates, or as text that starts with the year, such as "2026-03".'
            )
