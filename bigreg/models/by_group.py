"""A linear model for each group of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg import storage
from bigreg.design.coding import INTERCEPT, Coding, code
from bigreg.design.keys import Key, Keys
from bigreg.design.layout import Layout
from bigreg.design.partial import Counts, Partial
from bigreg.design.spec import Spec
from bigreg.design.stack import first_grouping
from bigreg.engine import Execution, Options, reduce, single_threaded_blas
from bigreg.engine.budget import default_memory
from bigreg.errors import (
    BigregError,
    DataError,
    FormulaError,
    ModelError,
    OptionError,
    check_choice,
    suggestion,
)
from bigreg.inference.by_group import Fits, alike, stacked_fits
from bigreg.inference.distributions import t_quantile
from bigreg.inference.fit import Fit, overall_statistics
from bigreg.lazy import cached_property
from bigreg.models.base import Model, basis_of
from bigreg.models.linear import LinearModel
from bigreg.models.new_rows import open_like
from bigreg.models.preparing import check_usable, prepare
from bigreg.models.provenance import Provenance, check_target
from bigreg.models.row_output import Out, per_row
from bigreg.output.table import Table
from bigreg.passes.by_group import ByGroup, Summaries
from bigreg.sources import open_source

if TYPE_CHECKING:
    import polars as pl

_TIDY = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_GLANCE = (
    *("r_squared", "adj_r_squared", "sigma", "statistic", "p_value", "df", "log_lik", "aic", "bic"),
    *("deviance", "df_residual", "nobs", "n_missing"),
)
_COUNTS = ("df", "df_residual", "nobs", "n_missing")
_OVERVIEW = ("nobs", "r_squared", "sigma")
_SHOWN = 10


class NoModelError(ModelError, KeyError):
    """A key has no model."""

    __str__ = ModelError.__str__


def lm_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    **options: Unpack[Options],
) -> "GroupModels":
    """Fit a linear model to each group of rows, as R's `split` and `lm` do, in one pass.

    `by` names one or several columns, which `.` leaves out. Each group has its own levels. Unlike
    in R, transforms such as `poly` learn from the rows of all groups, so that coefficients compare.
    The other arguments are those of `lm`. Memory grows with the groups, and not with the rows.
    """
    columns = [by] if isinstance(by, str) else list(by) if isinstance(by, Sequence) else []
    if not columns or not all(isinstance(name, str) for name in columns) or len(set(columns)) < len(columns):
        raise OptionError('by must name a column, or several different ones, such as ["region", "year"].')
    execution, source = Execution.of(**options), open_source(data)
    keys = Keys.of(source.schema(columns))
    spec = prepare(formula, source, execution, weights, subset, basis_of(basis), columns)
    spec.check_response()
    if spec.formula.absorbed:
        raise FormulaError(
            "Models by group cannot absorb effects; write the terms after | as factors, with +."
        )
    chosen = spec.contrasts(contrasts)
    outcome = reduce(ByGroup(spec, keys, execution.memory or default_memory()), source, execution)
    models = GroupModels(spec, chosen, Provenance.of(source, outcome.run), keys, outcome.state)
    if models.n_missing_key and models.n_missing_key == outcome.run.rows_read:
        raise DataError(f"No row of {source.name} has a value for {' and '.join(columns)}; group by another.")
    check_usable(models._total, spec, source)
    return models


@Model.register  # It is saved, loaded and given as `basis=` like one.
@storage.record("models by group")
@dataclass(frozen=True, eq=False, repr=False)
class GroupModels(Mapping[Any, LinearModel]):
    """Maps each key, in order, to its group's model. With several columns a key is a tuple.

    A group that has no model is listed in `failed` instead, and has nulls in `tidy` and `glance`.
    """

    spec: Spec
    contrasts: dict[str, str]
    provenance: Provenance
    grouping: Keys
    summaries: Summaries

    __eq__, __hash__ = object.__eq__, object.__hash__
    formula = Model.formula
    _spelled_call = Model._spelled_call

    @property
    def call(self) -> str:
        return self._spelled_call("lm_by", by=", ".join(self.by))  # type: ignore[misc]

    @property
    def by(self) -> tuple[str, ...]:
        return self.grouping.columns

    @property
    def n_missing_key(self) -> int:
        """The rows that belong to no group."""
        return self.summaries.n_missing_key

    @property
    def run(self) -> dict[str, int]:
        """What the fit read, and what became of the rows. Those without a key count as dropped."""
        run, dropped = asdict(self.provenance.run), self._total.n_missing + self.n_missing_key
        return {
            "rows_read": run.pop("rows_read"),
            "rows_used": self._total.nobs,
            "rows_dropped": dropped,
        } | run

    @property
    def failed(self) -> dict[Any, str]:
        """The keys of the groups that have no model, with the reason."""
        reasons = self._codings[1]
        return {key: reasons[group] for key, group in self._groups.items() if group in reasons}

    def __len__(self) -> int:
        return len(self._groups) - len(self._codings[1])

    def __iter__(self) -> Iterator[Any]:
        return (key for key, group in self._groups.items() if group not in self._codings[1])

    def __contains__(self, key: object) -> bool:
        return key in self._groups and self._groups[key] not in self._codings[1]

    def __getitem__(self, key: Any) -> LinearModel:
        if key not in self._groups:
            raise NoModelError(f"There is no group {key!r}{suggestion(str(key), map(str, self._groups))}")
        group = self._groups[key]
        if reason := self._codings[1].get(group):
            raise NoModelError(f"The group {key!r} has no model. {reason}")
        spec = self.grouping.restrict(self.spec, group)
        return LinearModel(spec, self.contrasts, self.provenance, self._partial(group))

    def tidy(self, level: float = 0.95) -> "pl.DataFrame":
        """The keys, and then each group's `tidy`. A group without a model has nulls for each term."""
        import polars as pl

        t_quantile(level, 1)  # Refuses a wrong level even if no group has a model.
        with single_threaded_blas():
            parts = [
                (self._ranks_of(groups), fits.coding.names, fits.coefficient_columns(level))
                for groups, fits in self._fits()
            ]
        formula, failed = self.spec.formula, self._ranks_of(list(self._codings[1]))
        labels = [INTERCEPT] * formula.intercept + [":".join(term) for term in formula.terms]
        parts.append((failed, labels, dict.fromkeys(_TIDY, np.full(len(failed) * len(labels), np.nan))))
        ranks = np.concatenate([np.repeat(ranks, len(names)) for ranks, names, _ in parts])
        terms = pl.Series([name for some, names, _ in parts for name in names * len(some)], dtype=pl.String)
        numbers = {name: np.concatenate([np.ravel(part[2][name]) for part in parts]) for name in _TIDY}
        return self._frame(ranks, {"term": terms} | numbers)

    def glance(self) -> "pl.DataFrame":
        """The keys, and then each group's `glance`. A group without a model has only its counts."""
        rows = {}
        for group in self._codings[1]:
            counts = self._counts(group)
            rows[group] = {"nobs": counts.nobs, "n_missing": counts.n_missing}
        with single_threaded_blas():
            for groups, fits in self._fits():
                for place, group in enumerate(groups):
                    rows[group] = overall_statistics(fits.fit(place, self._counts(group)))
        columns = {
            name: np.array([row.get(name, np.nan) for row in rows.values()], float) for name in _GLANCE
        }
        return self._frame(self._ranks_of(list(rows)), columns)

    def summary(self) -> Table:
        """`tidy` without the confidence limits, as a table that prints whole."""
        return self._table(self.tidy().drop("conf_low", "conf_high"), self._notes())

    def predict(
        self,
        data: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        *,
        unseen: str = "error",
        keep: str | Sequence[str] = (),
        out: Out = None,
        **options: Unpack[Options],
    ) -> "pl.DataFrame | None":
        """Predict each row of `data` by its own group's model, in one pass, as `LinearModel.predict` does.

        A row whose key is missing, or whose group has no model, gets nulls. A key that the fit never met
        is treated like an unseen level.
        """
        from bigreg.passes.by_group_scoring import GroupScorer, GroupValues

        check_choice("interval", interval, (None, "none", "confidence", "prediction"))
        check_choice("unseen", unseen, ("error", "null"))
        if data is None:
            raise OptionError("Models by group predict the data that they are given; name it.")
        execution, interval = Execution.of(**options), None if interval == "none" else interval
        members: dict[Key, Any] = dict.fromkeys(self._codings[1])
        with single_threaded_blas():
            for groups, fits in self._fits():
                for place, group in enumerate(groups):
                    model = LinearModel(self.spec, self.contrasts, self.provenance, Partial())
                    vars(model)["_fit"] = fits.fit(place, self._counts(group))  # It is solved already.
                    members[group] = model._scorer(), model._prediction(interval, level)
        scorer: Any = GroupScorer.of(self.spec, self.grouping, members, unseen == "null")
        values: Any = GroupValues(("fitted", "lower", "upper") if interval else ("fitted",))
        source = open_like([*self.spec.for_new_data().variables.values(), *self.grouping.variables], data)
        return per_row(self.provenance, scorer, values, source, None, keep, out, execution)

    def save(self, path: storage.PathLike) -> None:
        """Write all the models to one file, atomically. `bigreg.load` reads it."""
        check_target(path, self.provenance.source)
        storage.write(path, "model", self)

    def __repr__(self) -> str:
        return str(self._overview())

    def _repr_html_(self) -> str:
        return self._overview()._repr_html_()

    def _overview(self) -> Table:
        keys, rows = list(islice(self._groups, _SHOWN)), []
        for key in keys:
            own = self[key]._statistics() if key in self else {"nobs": self._counts(self._groups[key]).nobs}
            rows.append([own.get(name, np.nan) for name in _OVERVIEW])
        frame = self._frame(np.arange(len(keys)), dict(zip(_OVERVIEW, np.array(rows, float).T, strict=True)))
        more = len(self._groups) - len(keys)
        return self._table(frame, [f"... and {more:,} more groups"] * bool(more) + self._notes())

    def _table(self, frame: "pl.DataFrame", notes: list[str]) -> Table:
        return Table(frame.to_dict(as_series=False), f"Call:\n{self.call}\n", notes)

    def _notes(self) -> list[str]:
        failed = self.failed
        notes = [f"No model for {key!r}. {reason}" for key, reason in list(failed.items())[:_SHOWN]]
        if len(failed) > _SHOWN:
            notes.append(f"No model for {len(failed) - _SHOWN:,} more groups.")
        if self.n_missing_key:
            notes.append(f"({self.n_missing_key:,} rows have no {' or no '.join(self.by)}, and so no group)")
        return notes

    def _frame(self, ranks: np.ndarray, columns: dict[str, Any]) -> "pl.DataFrame":
        """Rows in the order of their groups, after their keys. A key named like a result gets a suffix."""
        import polars as pl

        order = np.argsort(ranks, kind="stable")
        results = (
            pl.DataFrame(columns)
            .fill_nan(None)
            .with_columns(pl.col(name).cast(pl.Int64) for name in _COUNTS if name in columns)
        )
        keys, taken = {}, {*columns, *self.by}
        for variable, values in zip(self.grouping.variables, self._key_values, strict=True):
            column, series = variable.inputs[0], pl.Series(values, strict=False)
            name = column.name
            while name in (columns if name == column.name else taken):
                name += "_key"
            keys[name] = series.dt.convert_time_zone(column.zone) if column.zone else series
        return pl.DataFrame(keys)[ranks[order]].hstack(results[order])

    @cached_property
    def _layout(self) -> Layout:
        return Layout.of(self.spec.formula, self.spec.variables)

    @cached_property
    def _stacked(self) -> dict[Key, int]:
        """The places in the stack of the groups that have rows in the subset."""
        stack = self.summaries.stack
        present = np.flatnonzero(stack.tallies.sums.any(axis=0)).tolist()
        return {stack.keys[place]: place for place in present}

    @cached_property
    def _ranks(self) -> dict[Key, int]:
        groups = self.grouping.sort(list({**self._stacked, **self.summaries.partials}))
        return {group: rank for rank, group in enumerate(groups)}

    def _ranks_of(self, groups: list[Key]) -> np.ndarray:
        return np.array([self._ranks[group] for group in groups], np.intp)

    @cached_property
    def _key_values(self) -> list[list[Any]]:
        return self.grouping.values(list(self._ranks))

    @cached_property
    def _groups(self) -> dict[Any, Key]:
        """Every group's levels, by the key that users know."""
        values = self._key_values
        return dict(
            zip(values[0] if len(values) == 1 else zip(*values, strict=True), self._ranks, strict=True)
        )

    @cached_property
    def _total(self) -> Counts:
        own = (partial.counts for partial in self.summaries.partials.values())
        return sum(own, self.summaries.stack.tallies.counts())

    def _counts(self, group: Key) -> Counts:
        if group in self.summaries.partials:
            return self._partial(group).counts
        return self.summaries.stack.tallies.counts(self._stacked[group])

    def _partial(self, group: Key) -> Partial:
        own = self.summaries.partials.get(group)
        if group not in self._stacked:
            return own or Partial()
        with single_threaded_blas():
            stacked = self.summaries.stack.partial(self._stacked[group], self._layout)
            return stacked.merge(own, self._layout) if own else stacked

    @cached_property
    def _codings(self) -> tuple[list[tuple[list[Key], Coding]], dict[Key, str]]:
        """The groups that share each coding, and why the others have none."""
        stack, partials = self.summaries.stack, self.summaries.partials
        places = np.array([place for group, place in self._stacked.items() if group not in partials], np.intp)
        usable = stack.tallies.nobs[places] > 0
        sets = [
            ([stack.keys[place] for place in some], stack.tallies.levels(some[0]))
            for some in alike(stack, places[usable])
        ]
        empty = [stack.keys[place] for place in places[~usable]]
        for group in partials:
            partial = self._partial(group)
            if partial.counts.nobs:
                sets.append(([group], dict(partial.levels)))
            else:
                empty.append(group)
        coded, reasons = [], dict.fromkeys(empty, "Each of its rows lacks a value or has zero weight.")
        for groups, levels in sets:
            try:
                coded.append((groups, code(self.spec.formula, self.spec.variables, levels, self.contrasts)))
            except BigregError as error:
                reasons |= dict.fromkeys(groups, str(error))
        return coded, reasons

    def _fits(self) -> Iterator[tuple[list[Key], Fits]]:
        """Every group that has a model, some at a time. They are not kept, as they outweigh the summaries."""
        stack = self.summaries.stack
        for groups, coding in self._codings[0]:
            if groups[0] in self.summaries.partials:
                yield groups, Fits.of_one(0, Fit.of(self.spec, self._partial(groups[0]), self.contrasts))
                continue
            places = np.array([self._stacked[group] for group in groups])
            for fits in stacked_fits(stack, first_grouping(self._layout), places, coding):
                yield [stack.keys[place] for place in fits.groups.tolist()], fits
