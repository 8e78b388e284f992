"""A linear model for each group of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, Unpack

from bigreg import storage
from bigreg.design.key_columns import bare_names, columns_read
from bigreg.design.keys import Key, Keys, canonical_key
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, reduce, single_threaded_blas
from bigreg.engine.budget import default_memory
from bigreg.errors import (
    DataError,
    FormulaError,
    ModelError,
    OptionError,
    check_choice,
    suggestion,
)
from bigreg.inference.by_group import Groups
from bigreg.inference.distributions import t_quantile
from bigreg.lazy import cached_property
from bigreg.models.base import Model, basis_of, interval_of
from bigreg.models.linear import LinearModel
from bigreg.models.new_rows import new_rows
from bigreg.models.preparing import as_expression, check_usable, open_data, prepare
from bigreg.models.provenance import Provenance, check_target
from bigreg.models.row_output import Out, per_row
from bigreg.moments.groups import Summaries
from bigreg.output.table import Table
from bigreg.passes.by_group import ByGroup

if TYPE_CHECKING:
    import polars as pl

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

    `by` gives one or several columns or expressions, whose columns `.` leaves out. Each group has its own
    levels. Unlike in R, transforms such as `poly` learn from the rows of all groups, so that coefficients
    compare. The other arguments are those of `lm`. Memory grows with the groups, and not with the rows.
    """
    columns = [by] if isinstance(by, str) else list(by) if isinstance(by, Sequence) else []
    if not columns or not all(isinstance(name, str) for name in columns) or len(set(columns)) < len(columns):
        raise OptionError('by must name a column, or several different ones, such as ["region", "year"].')
    execution, source = Execution.of(**options), open_data(formula, data)
    texts = [as_expression("by", text, source.column_names()) for text in columns]
    source.expect_codes(bare_names(texts))
    keys = Keys.of(texts, source.schema(columns_read(texts)))
    spec = prepare(formula, source, execution, weights, subset, basis_of(basis), keys.columns)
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
    check_usable(outcome.state.total, spec, source)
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
        return self.grouping.names

    @property
    def n_missing_key(self) -> int:
        """The rows that belong to no group."""
        return self.summaries.n_missing_key

    @property
    def run(self) -> dict[str, int]:
        """What the fit read, and what became of the rows. Those without a key count as dropped."""
        total = self.summaries.total
        return self.provenance.run.report(total.nobs, total.n_missing + self.n_missing_key)

    @property
    def failed(self) -> dict[Any, str]:
        """The keys of the groups that have no model, with the reason."""
        reasons = self._groups.failed
        return {key: reasons[level] for key, level in self._levels.items() if level in reasons}

    def __len__(self) -> int:
        return len(self._levels) - len(self._groups.failed)

    def __iter__(self) -> Iterator[Any]:
        return filter(self.__contains__, self._levels)

    def __contains__(self, key: object) -> bool:
        key = key if key in self._levels else canonical_key(key)
        return key in self._levels and self._levels[key] not in self._groups.failed

    def __getitem__(self, key: Any) -> LinearModel:
        key = key if key in self._levels else canonical_key(key)
        if key not in self._levels:
            raise NoModelError(f"There is no group {key!r}{suggestion(str(key), map(str, self._levels))}")
        level = self._levels[key]
        if reason := self._groups.failed.get(level):
            raise NoModelError(f"The group {key!r} has no model. {reason}")
        with single_threaded_blas():
            partial = self._groups.partial(level)
        return LinearModel(self.grouping.restrict(self.spec, level), self.contrasts, self.provenance, partial)

    def tidy(self, level: float = 0.95) -> "pl.DataFrame":
        """The keys, and then each group's `tidy`. A group without a model has nulls for each term."""
        from bigreg.models.group_tables import tidy

        t_quantile(level, 1)  # Refuses a wrong level even if no group has a model.
        with single_threaded_blas():
            return tidy(self._groups, self.grouping, list(self._levels.values()), level)

    def glance(self) -> "pl.DataFrame":
        """The keys, and then each group's `glance`. A group without a model has only its counts."""
        from bigreg.models.group_tables import glance

        with single_threaded_blas():
            return glance(self._groups, self.grouping, list(self._levels.values()))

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
        """Predict each row by its own group's model, in one pass, as `LinearModel.predict` does.

        A row whose key is missing, or whose group has no model, gets nulls. A key that the fit never met
        is treated like an unseen level.
        """
        from bigreg.passes.by_group_scoring import GroupScorer, GroupValues

        check_choice("unseen", unseen, ("error", "null"))
        execution, interval = Execution.of(**options), interval_of(interval)
        if data is None:
            spec, source = self.spec, self.provenance.open()
        else:
            spec, source = new_rows(self.spec, data, interval, self.grouping.variables)
        drop_unseen = unseen == "null"
        with single_threaded_blas():
            scorer: Any = GroupScorer.of(
                spec, self._groups, self.grouping, interval, level, drop_unseen, data is not None
            )
        witness = scorer.witness if data is None else None
        values: Any = GroupValues(scorer.names)
        return per_row(self.provenance, scorer, values, source, witness, keep, out, execution)

    def save(self, path: storage.PathLike) -> None:
        """Write all the models to one file, atomically. `bigreg.load` reads it."""
        check_target(path, self.provenance.source)
        storage.write(path, "model", self)

    def __repr__(self) -> str:
        return str(self._overview())

    def _repr_html_(self) -> str:
        return self._overview()._repr_html_()

    def _overview(self) -> Table:
        """It solves only the groups that it shows."""
        from bigreg.models.group_tables import overview

        shown = dict(islice(self._levels.items(), _SHOWN))
        rows = [
            self[key]._statistics() if key in self else {"nobs": self.summaries.counts(level).nobs}
            for key, level in shown.items()
        ]
        frame, more = overview(rows, self.grouping, list(shown.values())), len(self._levels) - len(shown)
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

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self.spec, self.contrasts, self.summaries)

    @cached_property
    def _levels(self) -> dict[Any, Key]:
        """Every group's levels, in order, by the key that users know."""
        levels = self.grouping.sort(self.summaries.keys)
        values = self.grouping.values(levels)
        return dict(zip(values[0] if len(values) == 1 else zip(*values, strict=True), levels, strict=True))
