"""The models that are mappings of other models: one for each group, or for each response."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Unpack

from bigreg.api.model import Model
from bigreg.covariance.kinds import CovarianceOptions, ErrorKind
from bigreg.design.keys import canonical_key
from bigreg.engine import Options, single_threaded_blas
from bigreg.errors import ModelError, suggestion
from bigreg.inference.distributions import t_quantile
from bigreg.lazy import cached_property
from bigreg.model.fitted import OwnErrors
from bigreg.model.parts import COEFFICIENTS
from bigreg.model.public import public
from bigreg.output.summary import Summaries
from bigreg.output.table import Table
from bigreg.tables.coefficients import exponentiated

if TYPE_CHECKING:
    import polars as pl

    from bigreg.design.keys import Key
    from bigreg.estimators.groups.members import KeyedEstimates
    from bigreg.estimators.responses import ResponseEstimates

_SHOWN = 10


class NoModelError(ModelError, KeyError):
    """A key has no model."""

    __str__ = ModelError.__str__


class GroupModels(Model, Mapping[Any, Model], kind="by"):
    """Maps each key, in order, to its group's model. With several columns a key is a tuple.

    A group that has no model is listed in `failed` instead, and has nulls in `tidy` and `glance`.
    """

    estimator: Any
    estimate: "KeyedEstimates"
    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def by(self) -> tuple[str, ...]:
        return self.estimate.keys.names

    @property
    def n_missing_key(self) -> int:
        """The rows that belong to no group."""
        return self.estimate.n_missing_key

    @property
    def failed(self) -> dict[Any, str]:
        """The keys of the groups that have no model, with the reason."""
        reasons = self.estimate.failed
        return {key: reasons[level] for key, level in self._levels.items() if level in reasons}

    def __len__(self) -> int:
        return len(self._levels) - len(self.estimate.failed)

    def __iter__(self) -> Iterator[Any]:
        return filter(self.__contains__, self._levels)

    def __contains__(self, key: object) -> bool:
        key = key if key in self._levels else canonical_key(key)
        return key in self._levels and self._levels[key] not in self.estimate.failed

    def __getitem__(self, key: Any) -> Model:
        key = key if key in self._levels else canonical_key(key)
        if key not in self._levels:
            raise NoModelError(f"There is no group {key!r}{suggestion(str(key), map(str, self._levels))}")
        level = self._levels[key]
        if reason := self.estimate.failed.get(level):
            raise NoModelError(f"The group {key!r} has no model. {reason}")
        with single_threaded_blas():
            return self.of(
                self.estimator.member, self.estimate.member(level), replace(self.rows, profile=None)
            )

    @public()
    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> "pl.DataFrame":  # type: ignore[override]
        """The keys, and then each group's `tidy`. A group without a model has nulls for each term."""
        t_quantile(level, 1)  # Refuses a wrong level even if no group has a model.
        frame = self.estimate.tidy(list(self._levels.values()), level)
        return exponentiated(frame, exponentiate)

    @public()
    def glance(self) -> "pl.DataFrame":  # type: ignore[override]
        """The keys, and then each group's `glance`. A group without a model has only its counts."""
        return self.estimate.glance(list(self._levels.values()))

    @public()
    def summary(self, residuals: bool = False, **options: Unpack[CovarianceOptions]) -> Table:
        """`tidy` without the confidence limits, as a table that prints whole."""
        if residuals or ErrorKind.of(options):
            self.estimate.require("This summary", COEFFICIENTS)
        return self._table(self.tidy().drop("conf_low", "conf_high"), self._notes())

    def _overview(self) -> Table:
        """The first few groups, which are the only ones that it solves."""
        shown = list(islice(self._levels.values(), _SHOWN))
        with single_threaded_blas():
            frame, more = self.estimate.overview(shown), len(self._levels) - len(shown)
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
    def _levels(self) -> dict[Any, "Key"]:
        """Every group's levels, in order, by the key that users know."""
        levels = self.estimate.keys.sort(self.estimate.met)
        values = self.estimate.keys.values(levels)
        return dict(zip(values[0] if len(values) == 1 else zip(*values, strict=True), levels, strict=True))


class ResponseModels(Model, Mapping[str, Model], kind="responses"):
    """Maps each response to its model. All are fitted to the rows that are complete for all."""

    estimate: "ResponseEstimates"
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __len__(self) -> int:
        return len(self.estimate.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimate.names)

    def __getitem__(self, name: str) -> Model:
        if name not in self.estimate.names:
            raise NoModelError(f"There is no model of {name!r}{suggestion(str(name), self.estimate.names)}")
        place, own = self.estimate.names.index(name), self.errors
        errors = OwnErrors(own.kind, own.covariance and own.covariance[place])
        return self.of(self.estimator, self.estimate.members[place], self.rows, errors)

    @public()
    def coef(self) -> dict[str, Any]:
        """Each response's `coef`."""
        return {name: model.coef() for name, model in self.items()}

    @public()
    def tidy(
        self, level: float = 0.95, *, exponentiate: bool = False, **options: Unpack[CovarianceOptions]
    ) -> "pl.DataFrame":
        """The `response`, and then its `tidy`."""
        frames = [model.tidy(level) for model in self.with_vcov(**options).values()]
        return exponentiated(self._stacked(frames), exponentiate)

    @public()
    def glance(self, **options: Unpack[CovarianceOptions]) -> "pl.DataFrame":
        """The `response`, and then its `glance`."""
        return self._stacked([model.glance() for model in self.with_vcov(**options).values()])

    @public()
    def summary(self, residuals: bool = False, **options: Unpack[CovarianceOptions]) -> Table:
        """A table that is `tidy` without the confidence limits, and prints as each response's summary."""
        models = self.with_vcov(**options)
        rest: Any = {
            name: value
            for name, value in options.items()
            if name in Options.__annotations__ or name == "data"
        }
        summaries = {name: model.summary(residuals, **rest) for name, model in models.items()}
        return Summaries(models.tidy().drop("conf_low", "conf_high").to_dict(as_series=False), summaries)

    def accuracy(self, *args: Any, **kwargs: Any) -> Table:
        """The `response`, and then its `accuracy`, in a pass for each."""
        tables = [model.accuracy(*args, **kwargs) for model in self.values()]
        frame = self._stacked([table.to_polars() for table in tables])
        return Table(frame.to_dict(as_series=False), tables[0].title)

    def calibration(self, *args: Any, **kwargs: Any) -> Any:
        """Refused: it is for one response's model."""
        self.estimate.require("calibration", COEFFICIENTS)

    def _stacked(self, frames: Sequence["pl.DataFrame"]) -> "pl.DataFrame":
        import polars as pl

        named = (
            frame.select(pl.lit(name).alias("response"), pl.all())
            for name, frame in zip(self, frames, strict=True)
        )
        return pl.concat(named, how="vertical_relaxed")

    def _overview(self) -> Table:
        members = dict(zip(self, self.estimate.members, strict=True))
        columns: dict[str, Any] = {"": self.estimate.members[0].coding.names}
        columns |= {name: member.coefficients for name, member in members.items()}
        return Table(columns, f"Call:\n{self.call}\n\nCoefficients:")
