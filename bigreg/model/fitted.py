"""A fitted model as the analyses see it, and their ways to its rows and its covariance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from bigreg.covariance.kinds import ErrorKind
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Program, Runner
from bigreg.inference.fit import Columns
from bigreg.model.estimate import Estimate
from bigreg.model.estimator import Estimator
from bigreg.model.parts import COEFFICIENTS, SCORES
from bigreg.model.row_set import RowSet
from bigreg.scoring.measures import Question

T = TypeVar("T")


@dataclass(eq=False)
class OwnErrors:
    """A model's kind of errors. A robust `covariance` is None until it is first asked for."""

    kind: ErrorKind = ErrorKind()  # noqa: RUF009
    covariance: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """An estimator with its estimate, the rows that gave it, and a kind of errors."""

    estimator: Estimator
    estimate: Estimate
    rows: RowSet
    errors: OwnErrors = field(default_factory=OwnErrors)
    path: Columns | None = None  # The columns of `steps`, if a search chose the model.

    @classmethod
    def of(cls, *fields: Any, **named: Any) -> Self:
        """The model with these fields. `Model` gives it the class for its kind."""
        return cls(*fields, **named)

    @property
    def spec(self) -> Spec:
        return self.estimate.spec


M = TypeVar("M", bound=Fitted)


def derived(
    model: M,
    estimate: Estimate,
    rows: RowSet | None = None,
    path: Columns | None = None,
    estimator: Estimator | None = None,
) -> M:
    """A model that follows from `model`, and so has its kind of errors if it can."""
    errors = OwnErrors(model.errors.kind) if SCORES in estimate.parts else OwnErrors()
    return model.of(
        estimator or model.estimator.inherited, checked(estimate), rows or model.rows, errors, path
    )


def checked(estimate: Estimate) -> Estimate:
    """An estimate that cannot be coded is refused now, rather than at its first use."""
    if COEFFICIENTS in estimate.parts:
        _ = estimate.coefficients
    return estimate


def own_rows(model: Fitted, options: Mapping[str, Any], data: Any = None) -> Runner:
    """The runner of passes over a fit's rows, or over `data` (also among `options`) if they have moved."""
    return Runner(lambda: model.rows.open(options.get("data", data)), Execution.among(options))


def ask(model: Fitted, question: Question[T], options: Mapping[str, Any], data: Any = None) -> T:
    """The answer to a question about a fit's rows, which are opened only if it needs them."""
    with own_rows(model, options, data) as runner:
        return runner.run(model.estimate.asking(question, runner))


def covariance_program(model: Fitted, runner: Runner, kind: ErrorKind | None = None) -> Program[Any]:
    """The `Covariance` of a kind of errors, by default the model's own, which it then keeps."""
    own = model.errors
    if not own.kind.robust or kind not in (None, own.kind):
        return (yield from model.estimate.covariance(kind or own.kind, runner))
    if own.covariance is None:
        own.covariance = yield from model.estimate.covariance(own.kind, runner)
    return own.covariance


def covariance_of(model: Fitted, options: Mapping[str, Any]) -> Any:
    """The `Covariance` that `CovarianceOptions` ask for, or else the model's own."""
    kind = ErrorKind.of(options)
    with own_rows(model, options) as runner:
        return runner.run(covariance_program(model, runner, kind))
