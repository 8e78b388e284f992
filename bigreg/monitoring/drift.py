"""Drift: how new rows differ from those of a fit.

With many rows every test rejects, and with few a large change may be chance. So a column has drifted only
if a change is large enough to matter, and its p-value is below `_LEVEL`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Unpack

import numpy as np
from scipy import special

from bigreg.design.key_columns import bare_column, key_column
from bigreg.design.new_rows import open_like
from bigreg.design.preparing import compile_subset
from bigreg.design.spec import WEIGHTS
from bigreg.engine import Execution, Options, Runner, Wrapper, once
from bigreg.errors import DataError, ModelError
from bigreg.expressions.arrow import from_numpy
from bigreg.expressions.levels import level_label
from bigreg.expressions.variables import Variable
from bigreg.model.fitted import Fitted
from bigreg.model.public import public
from bigreg.moments.profile import Levels, Profile, Profiling
from bigreg.output.table import SummaryTable, Table
from bigreg.sources.base import Batch

_LEVEL, _Z = 0.001, 3.29
_MISSING, _OUTSIDE, _UNSEEN, _SHARES = 0.02, 0.01, 0.001, 0.1  # Shares of the rows.
_SHIFT, _RATIO = 0.2, 1.25  # Of standard deviations.
_NEW_LEVELS, _NEVER_MET = 10_000, "of the rows have levels that the fit never met"
_MEASURES = ("missing_in_fit", "missing", "mean_shift", "sd_ratio", "outside", "unseen", "share_change")

Check = tuple[str, float, bool, str]  # A measure, its value, whether that is drift, and what to say if so.


@public()
def drift(model: Fitted, data: Any, *, subset: str | None = None, **options: Unpack[Options]) -> Table:
    """Compare each column that the model uses with what the fit saw, in one pass over `data` alone.

    `missing`, `outside` (the fitted range) and `unseen` are shares of the rows. `mean_shift` is in the fit's
    standard deviations, and `share_change` is the share of rows that would have to change their level.
    `drifted` says whether any is both large and beyond chance, and the notes say which. The response and the
    weights are compared if `data` has them. As in `predict`, the fit's own subset is not applied.
    """
    if (before := model.rows.profile) is None:
        raise ModelError(
            "drift needs a summary of the columns that the fit saw, which a model lacks if it was saved in "
            "format 1 or is one group's; fit it again, or ask the models of all the groups."
        )
    spec, keys = model.spec, model.estimate.further_variables
    source = open_like([*spec.variables.values(), *keys], data)
    needed = {**spec.for_new_data().variables, **{key.label: key for key in keys}}
    names = {*source.column_names(), *(name for variable in needed.values() for name in variable.columns)}
    used = [*keys, *(v for key, v in spec.variables.items() if key in (*spec.formula.expressions, WEIGHTS))]
    inputs = {column.name: column for variable in used for column in variable.inputs}
    before = before.select(name for name in before.names if name in names and name in inputs)
    limits = tuple(0 if own is None else len(own) + _NEW_LEVELS for own in before.levels)
    if subset is not None:
        chosen = compile_subset(spec, subset, source, Execution.of(**options))
        needed, spec = needed | chosen.variables, replace(spec, basis=chosen.basis | spec.basis)
    absorbed = model.estimate.scorer().effects if spec.formula.absorbed and not keys else ()
    effects = {  # Of those with so many levels that the profile has none.
        column.name: (spec.variables[term[0]], effect.levels)
        for (term, _), effect in zip(spec.formula.effects, absorbed, strict=False)
        if len(term) == 1 and (column := bare_column(spec.variables[term[0]]))
        if before.select([column.name]).levels == (None,)
    }
    profiling = Profiling(tuple(inputs[name] for name in before.names), limits, needed, spec.basis)
    with Runner(lambda: source, replace(Execution.of(**options), cache=None)) as runner:
        now, strays, complete = runner.run(once(_Comparing(profiling, before, effects)))
    if not now.rows:
        raise DataError(f"There are no rows to compare in {source.name}.")

    rows, notes = [], []
    for name, count in zip(before.names, strays, strict=True):
        with np.errstate(all="ignore"):
            share = count / complete if name in effects else None
            checks = list(_checks(before.select([name]), now.select([name]), count, share))
        # New rows are later than the fit's as a matter of course.
        judged = checks[:2] if inputs[name].kind in ("date", "time") else checks
        if found := [words for _, _, drifted, words in judged if drifted]:
            notes.append(f"{name}: {'; '.join(found)}.")
        measures = dict.fromkeys(_MEASURES, np.nan) | {measure: value for measure, value, _, _ in checks}
        rows.append({"column": name, "drifted": bool(found), **measures})
    return SummaryTable(
        {key: [row[key] for row in rows] for key in ("column", "drifted", *_MEASURES)},
        f"Drift of {now.rows:,} rows of {source.name} from the fit's\n",
        notes or ["No column has changed by enough to matter."],
    )


@dataclass(frozen=True, eq=False)
class _Comparing(Wrapper):
    """A profile, each column's rows outside its range or its absorbed levels, and the complete rows."""

    inner: Profiling
    before: Profile
    effects: dict[str, tuple[Variable, Any]]

    def start(self) -> tuple[Profile, np.ndarray, int]:
        return self.inner.start(), np.zeros(len(self.before.names), int), 0

    def absorb(self, state: Any, batch: Batch) -> Any:
        added, _, used = self.inner.add(self.inner.start(), batch.table)
        wider = (added.numbers[:, 3:] * [-1, 1] > self.before.numbers[:, 3:] * [-1, 1]).any(axis=1)
        outside = self.before.outside(compress(self.inner.inputs, wider), batch.table)
        strays = {name: mask & used for name, mask in outside.items()}
        for name, (variable, levels) in self.effects.items():
            labels = key_column(variable, {}, batch.table)[0]
            strays[name] = levels.find([labels.take(from_numpy(np.flatnonzero(used)))]) < 0
        counts = [np.count_nonzero(strays.get(name, ())) for name in self.before.names]
        return self.merge(state, (added, np.array(counts, int), np.count_nonzero(used)))

    def merge(self, left: Any, right: Any) -> Any:
        return self.inner.merge(left[0], right[0]), left[1] + right[1], left[2] + right[2]


def _checks(old: Profile, new: Profile, strays: int, unseen: float | None) -> Iterator[Check]:
    """The checks of one column. `unseen` is the share of new levels in a large absorbed effect."""
    was, now, present = old.missing[0] / old.rows, new.missing[0] / new.rows, new.numbers[0, 0]
    changed = abs(now - was) > _MISSING and _rates_differ(old.missing[0], old.rows, new.missing[0], new.rows)
    yield "missing_in_fit", was, False, ""
    yield "missing", now, changed, f"{now:.1%} of the values are missing, against {was:.1%}"
    if old.levels[0] is not None:
        yield from _of_levels(old.levels[0], new.levels[0]) if new.levels[0] != {} else ()
    elif unseen is not None:
        yield "unseen", unseen, unseen > _OUTSIDE, f"{unseen:.1%} {_NEVER_MET}"
    elif (count := old.numbers[0, 0]) and present:
        mean, sd, low, high = np.ravel([*old.statistics().values()])
        new_mean, new_sd, _, _ = np.ravel([*new.statistics().values()])
        shift, ratio, error = (new_mean - mean) / sd, new_sd / sd, np.sqrt(1 / count + 1 / present)
        moved = abs(shift) > max(_SHIFT, _Z * error)
        yield "mean_shift", shift, moved, f"the mean has moved by {shift:+.2g} standard deviations"
        # The tails decide how far a standard deviation strays by chance, and the farthest value shows them.
        kurtosis = 6 + 3 * (max(high - mean, mean - low) / sd) ** 4 / count
        changed = abs(np.log(ratio)) > max(np.log(_RATIO), _Z * error * np.sqrt(kurtosis - 1) / 2)
        yield "sd_ratio", ratio, changed, f"the spread is {ratio:.2g} times the fit's"
        share = strays / present  # By chance, a new row is as likely to be one of the two extremes as any.
        beyond = share > max(_OUTSIDE, 2 / count) and _rates_differ(2, count, strays, present)
        yield "outside", share, beyond, f"{share:.1%} of the values are outside the fitted range"


def _of_levels(old: Levels, new: Levels | None) -> Iterator[Check]:
    if new is None:
        yield "unseen", np.nan, True, f"there are over {_NEW_LEVELS:,} levels that the fit never met"
        return
    unseen = sorted(new.keys() - old.keys(), key=lambda level: (-new[level], level_label(level)))
    levels = [*old, *unseen]
    counts = np.array([[own.get(level, 0) for level in levels] for own in (old, new)], float)
    totals = counts.sum(axis=1)
    before, now = counts / totals[:, None]
    # The share of levels that the fit met once estimates the chance of a new one (Good 1953).
    share, chance = now[len(old) :].sum(), before[counts[0] == 1].sum()
    examples = ", ".join(repr(level_label(level)) for level in unseen[:3])
    yield "unseen", share, share > _UNSEEN + 3 * chance, f"{share:.1%} {_NEVER_MET}, such as {examples}"
    change, most = abs(now - before).sum() / 2, abs(now - before).argmax()
    statistic = totals.prod() * np.sum((now - before) ** 2 / counts.sum(axis=0))
    changed = change > _SHARES and special.chdtrc(len(now) - 1, statistic) < _LEVEL
    words = f"{level_label(levels[most])!r} has {now[most]:.1%} of the rows, against {before[most]:.1%}"
    yield "share_change", change, changed, words


def _rates_differ(events: float, rows: float, new_events: float, new_rows: float) -> bool:
    """The exact test of two rates, given their total of events."""
    share = new_rows / (rows + new_rows)
    more = special.betainc(new_events, events + 1, share)
    fewer = special.betainc(events, new_events + 1, 1 - share)
    return bool(np.fmin(more, fewer) < _LEVEL)
