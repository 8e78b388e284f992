"""What every fitted model can do: give its coefficients, predict, and be saved."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from bigreg import storage
from bigreg.design.coding import Coding
from bigreg.design.matrix import Multiplier
from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.engine import Execution, Options
from bigreg.errors import ModelError, OptionError, check_choice, suggestion
from bigreg.expressions.variables import Basis
from bigreg.models.new_rows import new_rows
from bigreg.models.provenance import Provenance
from bigreg.models.row_output import Out, per_row
from bigreg.output.table import Table, plain
from bigreg.passes.per_row import ModelColumns, Prediction, RowValues
from bigreg.passes.scoring import Scorer, Witness

if TYPE_CHECKING:
    import polars as pl


class NoMethodError(ModelError, AttributeError):
    """This kind of model cannot be asked that."""


@dataclass(frozen=True, eq=False, repr=False)
class Model(ABC):
    """A fitted model. It is immutable and holds no rows."""

    spec: Spec
    contrasts: dict[str, str]
    provenance: Provenance

    @property
    @abstractmethod
    def _coding(self) -> Coding: ...

    @property
    @abstractmethod
    def _coefficients(self) -> np.ndarray:
        """One for each column of the coding; NaN where it is aliased."""

    @property
    @abstractmethod
    def _witness(self) -> Witness: ...

    @property
    @abstractmethod
    def call(self) -> str:
        """The call that makes this model, as R would print it."""

    @property
    def formula(self) -> str:
        return self.spec.formula.text

    def coef(self) -> dict[str, float | None]:
        """The estimates by R's names for them; None for an aliased one."""
        return dict(zip(self._coding.names, map(plain, self._coefficients), strict=True))

    def save(self, path: storage.PathLike) -> None:
        """Write the model to one file, atomically. `bigreg.load` reads it."""
        self.provenance.protect(path)
        storage.write(path, "model", self)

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
        """Predict each row of `data`, in order and in one pass; null where a predictor is missing.

        `interval` is "confidence" or "prediction", and adds `lower` and `upper` to `fitted`. A weighted
        fit's prediction interval uses each row's weight. Without `data`, these are the rows of the fit,
        null where the fit left them out. A level that the fit never met, or a prediction that it does not
        determine, is an error, or with `unseen="null"` gives nulls. `keep` names columns to pass through.
        With `out`, the rows are streamed to that Parquet or CSV file, and nothing is returned.
        """
        values = self._prediction(interval_of(interval), level)
        return self._per_row(values, data, unseen, keep, out, options, interval)

    def model_matrix(
        self,
        data: Any = None,
        *,
        unseen: str = "error",
        keep: str | Sequence[str] = (),
        out: Out = None,
        **options: Unpack[Options],
    ) -> "pl.DataFrame | None":
        """R's `model.matrix`, with a row for each input row. The arguments are those of `predict`."""
        if len(set(self._coding.names)) < self._coding.width:
            raise ModelError("Two columns of the model matrix have one name; rename a column of the data.")
        return self._per_row(
            ModelColumns(self._coding.names), data, unseen, keep, out, options, predicts=False
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # Python's own probes, and a property that failed, get the plain error.
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)
            methods = (known for known in dir(type(self)) if not known.startswith("_"))
            raise NoMethodError(f"{type(self).__name__} has no {name!r}{suggestion(name, methods, shown=40)}")

    def __repr__(self) -> str:
        return str(self._overview())

    def _repr_html_(self) -> str:
        return self._overview()._repr_html_()

    def _checked(self) -> Self:
        """This model. One that cannot be coded is refused now, rather than at its first use."""
        _ = self._coefficients
        return self

    def _overview(self) -> Table:
        columns: dict[str, Any] = {"term": self._coding.names, "estimate": self._coefficients}
        return Table(columns, f"Call:\n{self.call}\n\nCoefficients:", headers={"estimate": "Estimate"})

    def _prediction(self, interval: str | None, level: float) -> Prediction:
        if interval:
            raise OptionError("This model has no standard errors, so it gives no intervals.")
        return Prediction()

    def _scorer(self) -> Scorer:
        """Scores the rows of the fit."""
        return Scorer(self.spec, self._coding, Multiplier.of(self._coding, np.nan_to_num(self._coefficients)))

    def _null_directions(self, scorer: Scorer) -> Multiplier | None:
        """What tells `scorer` the rows whose predictions depend on aliased coefficients, if there are any."""
        return None

    def _per_row(
        self,
        values: RowValues,
        data: Any,
        unseen: str,
        keep: str | Sequence[str],
        out: Out,
        options: Options,
        interval: str | None = None,
        predicts: bool = True,
    ) -> "pl.DataFrame | None":
        """`values` on new `data`, or else on the rows of the fit."""
        check_choice("unseen", unseen, ("error", "null"))
        execution, scorer = Execution.of(**options), self._scorer()
        if data is None:
            source, witness = self.provenance.open(), self._witness
        else:
            (spec, source), witness = new_rows(self.spec, data, interval), None
            null = self._null_directions(scorer) if predicts else None
            scorer = replace(scorer, spec=spec, drop_unseen=unseen == "null", null=null)
        return per_row(self.provenance, scorer, values, source, witness, keep, out, execution)

    def _spelled_call(self, function: str, **arguments: object) -> str:
        variables = self.spec.variables
        parts = {"formula": self.formula, **arguments, "data": self.provenance.name}
        for name, key in (("subset", SUBSET), ("weights", WEIGHTS)):
            if key in variables:
                parts[name] = variables[key].label
        return f"{function}({', '.join(f'{name} = {value}' for name, value in parts.items())})"


def interval_of(given: str | None) -> str | None:
    """The kind of interval that a user asked for, if any."""
    check_choice("interval", given, (None, "none", "confidence", "prediction"))
    return None if given == "none" else given


def basis_of(model: Model | None) -> Basis | None:
    """What the transforms of the model given as `basis=` learned."""
    if not isinstance(model, Model | None):
        raise OptionError(
            f"basis must be a fitted model, not a {type(model).__name__}; bigreg.load reads one."
        )
    return None if model is None else model.spec.basis
