"""The tables of models by group: each group's rows, in order, after its key."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from bigreg.design.coding import INTERCEPT
from bigreg.design.keys import Key, Keys
from bigreg.estimators.groups.fits import Groups
from bigreg.expressions.canonical import LONG
from bigreg.inference.fit import Columns
from bigreg.output.table import Table

_TIDY = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_GLANCE = (
    *("r_squared", "adj_r_squared", "sigma", "statistic", "p_value", "df", "log_lik", "aic", "bic"),
    *("deviance", "df_residual", "nobs", "n_missing"),
)
_COUNTS = ("df", "df_residual", "nobs", "n_missing")


def tidy(groups: Groups, keys: Keys, order: Sequence[Key], level: float) -> pl.DataFrame:
    """A group without a model has nulls for each term."""
    formula = groups.spec.formula
    labels = [INTERCEPT] * formula.intercept + [":".join(term) for term in formula.terms]
    parts = [(fits.keys, fits.coefficient_columns(level), fits.coding.names) for fits in groups.fits()]
    parts.append((list(groups.failed), {}, labels))
    terms = pl.Series("term", [name for some, _, names in parts for name in names * len(some)], pl.String)
    frame = pl.concat(_numbers(_TIDY, columns, (len(some), len(names))) for some, columns, names in parts)
    return _keyed(
        frame.insert_column(0, terms), [(some, len(names)) for some, _, names in parts], keys, order
    )


def glance(groups: Groups, keys: Keys, order: Sequence[Key]) -> pl.DataFrame:
    """A group without a model has only its counts."""
    counts = [groups.summaries.counts(key) for key in groups.failed]
    parts = [(fits.keys, fits.overall_columns()) for fits in groups.fits()]
    parts.append(
        (list(groups.failed), {n: [getattr(own, n) for own in counts] for n in ("nobs", "n_missing")})
    )
    frame = pl.concat(_numbers(_GLANCE, columns, (len(some),)) for some, columns in parts)
    frame = frame.with_columns(pl.col(_COUNTS).cast(pl.Int64))
    return _keyed(frame, [(some, 1) for some, _ in parts], keys, order)


def stacked(tables: Sequence[Columns], keys: Keys, order: Sequence[Key]) -> pl.DataFrame:
    """The table of each group of `order`. A column that one lacks is null there."""
    frames = [Table(columns).to_polars() for columns in tables]
    frame = pl.concat([max(frames, key=lambda own: own.width).clear(), *frames], how="diagonal_relaxed")
    return _keyed(frame, [([key], len(own)) for key, own in zip(order, frames, strict=True)], keys, order)


def _numbers(names: Iterable[str], columns: Mapping[str, Any], shape: tuple[int, ...]) -> pl.DataFrame:
    values = {name: np.broadcast_to(columns.get(name, np.nan), shape).astype(float).ravel() for name in names}
    return pl.DataFrame(values, nan_to_null=True)


def _series(values: list[Any]) -> pl.Series:
    if any(isinstance(value, np.datetime64) for value in values):  # Some times have nanoseconds.
        naive = [value.replace(tzinfo=None) if isinstance(value, datetime) else value for value in values]
        return pl.Series(np.array(naive, "M8[ns]"))
    if any(isinstance(value, float) for value in values) and any(abs(value) >= LONG for value in values):
        return pl.Series(values if all(float(v) == v for v in values) else map(str, values), strict=False)
    return pl.Series(values, strict=False)


def _keyed(
    frame: pl.DataFrame, runs: Iterable[tuple[Sequence[Key], int]], keys: Keys, order: Sequence[Key]
) -> pl.DataFrame:
    """The frame in `order`, after its keys. `runs` are its groups, with how many rows each has.

    A key named like a result gets a suffix.
    """
    rank = {key: place for place, key in enumerate(order)}
    ranks = np.concatenate(
        [np.array([rank[key] for key in some], np.intp).repeat(rows) for some, rows in runs]
    )
    named, taken = {}, {*frame.columns, *keys.names}
    for given, zone, values in zip(keys.names, keys.zones, keys.values(list(order)), strict=True):
        name, series = given, _series(values)
        while name in (frame.columns if name == given else taken):
            name += "_key"
        named[name] = series.dt.convert_time_zone(zone) if zone else series
    rows = np.argsort(ranks, kind="stable")
    return pl.DataFrame(named)[ranks[rows]].hstack(frame[rows])
