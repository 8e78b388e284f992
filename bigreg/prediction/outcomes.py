"""Observations beside their predictions, on the fit's rows or on others: what validation starts from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bigreg.design.keys import Key, Keys
from bigreg.design.new_rows import open_like
from bigreg.design.preparing import as_expression, compile_spec, keys_by
from bigreg.design.rows import usable_rows
from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.engine import Execution, Runner, Wrapper, once, through
from bigreg.errors import DataError, check_choice
from bigreg.model.estimate import PredictionRequest
from bigreg.model.fitted import Fitted
from bigreg.scoring.measures import Question, Rescoring
from bigreg.scoring.per_row import RowValues
from bigreg.scoring.scorer import Scored

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The rows of a batch that have an observation, a prediction and some weight."""

    observed: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None
    codes: np.ndarray | None  # Each row's place among `keys`, unless there is only one.
    keys: Sequence[Key]  # None stands for all rows, or for those that lack a key.
    n_read: np.ndarray  # By key, with the rows that were left out.

    def sums(self, values: np.ndarray | None = None, weighted: bool = True) -> np.ndarray:
        """The sum of some values, or of ones, for each key."""
        if weighted and self.weights is not None:
            values = self.weights if values is None else self.weights * values
        if self.codes is None:
            return np.array([len(self.observed) if values is None else values.sum()], float)
        return np.bincount(self.codes, values, len(self.keys)).astype(float)

    def each(self, values: np.ndarray) -> np.ndarray:
        """A value for each row, from one for each key. It may have to be broadcast."""
        return values if self.codes is None else values.take(self.codes)


@dataclass(frozen=True, eq=False)
class Observer:
    """Gives the `Outcomes` of scored rows."""

    family: Any  # As that of a `Scorer`.
    chosen: Spec  # Its variables are the weights and the subset, if there are any.
    keys: Keys | None = None
    values: RowValues | None = None  # Those of `predict`, for rows that do not know their `fitted`.

    @classmethod
    def like_fit(cls, spec: Spec, family: Any) -> "Observer":
        """The observer that weights the rows as the fit did."""
        return cls(
            family, replace(spec, variables={WEIGHTS: spec.variables[WEIGHTS]} if spec.weighted else {})
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.chosen.columns, *(self.keys.columns if self.keys else ()))

    def __call__(self, scored: Scored) -> Outcomes:
        rows, table = scored.rows, scored.batch.table
        predicted = next(iter(self.values(scored))) if self.values else scored.fitted
        seen = self.family and self.family.observed(rows)
        weights, usable = seen and seen.trials, predicted == predicted
        if rows.weights is not None:
            usable &= rows.weights > 0
        if self.chosen.variables:
            chosen = usable_rows(self.chosen, table, rows.origin)
            given = chosen.spread(np.ones(len(chosen)) if chosen.weights is None else chosen.weights)
            given = rows.pick(given)
            usable &= given > 0
            if self.chosen.weighted:
                weights = given if weights is None else weights * given
        if weights is not None:
            usable &= weights > 0
        codes, keys, n_read = None, [None], np.array([rows.n_read])
        if self.keys:
            codes, found = self.keys.encode(table)
            codes, keys = codes.astype(np.intp) + 1, [None, *found]
            n_read = np.bincount(codes, minlength=len(keys))
            codes = rows.pick(codes)
        arrays: list[Any] = [seen.y if seen else rows.response, predicted, weights, rows.offset, codes]
        if not usable.all():
            places = np.flatnonzero(usable)
            arrays = [None if array is None else array.take(places) for array in arrays]
        return Outcomes(*arrays, keys, n_read)  # type: ignore[call-arg]

    def observing(self, question: Question[T]) -> Question[T]:
        """A question about scored rows, from one whose measures take their outcomes."""
        return through(question, lambda measure: once(_Observing(measure, self)))

    def labelled(self, found: Sequence[Key]) -> tuple[list[Key], dict[str, list[Any]]]:
        """Some keys in order, and their columns of a table. Rows that lack a key come last."""
        if not self.keys:
            return list(found), {}
        known, lacking = self.keys.sort([key for key in found if key is not None]), [None] * (None in found)
        columns = self.keys.values(known) if known else [[]] * len(self.keys.names)
        return known + lacking, {n: own + lacking for n, own in zip(self.keys.names, columns, strict=True)}


@dataclass(frozen=True, eq=False)
class _Observing(Wrapper):
    observer: Observer

    @property
    def columns(self) -> tuple[str, ...]:
        return self.observer.columns

    def absorb(self, state: Any, scored: Scored) -> Any:
        return self.inner.absorb(state, self.observer(scored))


def validated(
    model: Fitted,
    question: Callable[[Observer], Question[T | None]],
    data: Any,
    options: Mapping[str, Any],
    weights: str | None = None,
    subset: str | None = None,
    by: str | Sequence[str] | None = None,
    unseen: str = "error",
    rereads: bool = False,
) -> T:
    """The answer to a question about the outcomes of `data`, or of the fit's rows. None means no rows."""
    check_choice("unseen", unseen, ("error", "null"))
    estimate, spec = model.estimate, model.spec.for_new_data([model.spec.response.label])
    needed = [*spec.variables.values(), *estimate.further_variables]
    source = model.rows.open() if data is None else open_like(needed, data)
    names, given = source.column_names(), {WEIGHTS: ("weights", weights), SUBSET: ("subset", subset)}
    extras = {
        key: as_expression(name, text, names) for key, (name, text) in given.items() if text is not None
    }
    keys = keys_by(by, source) if by else None

    with Runner(lambda: source, Execution.among(options)) as runner:
        bare, later = replace(spec.formula, expressions={}, absorbed=()), keys.columns if keys else ()
        chosen = compile_spec(bare, extras, runner, spec.basis, [*spec.columns, *later])
        if SUBSET in extras:  # An unseen level outside the subset is no error.
            variables = spec.variables | {SUBSET: chosen.variables[SUBSET]}
            spec = replace(spec, variables=variables, basis=chosen.basis | spec.basis)
        scorer, values = estimate.predictor(
            PredictionRequest(None if data is None else spec, unseen == "null")
        )
        observer = Observer(scorer.family, chosen, keys, values)
        if rereads:
            runner.keep([*scorer.spec.columns, *observer.columns])

        def each_pass(measure: Any) -> Question[Any]:
            state, tally = yield Rescoring(measure, scorer, data is None)
            if data is None:
                estimate.checksum.check(tally, source.name)
            return state

        answer = runner.run(through(observer.observing(question(observer)), each_pass))
    if answer is None:
        also = " in the subset" * (SUBSET in extras) + " with some weight" * (WEIGHTS in extras)
        raise DataError(f"No row of {source.name}{also} has both the response and all the predictors.")
    return answer


def weighting_notes(spec: Spec, weights: str | None) -> list[str]:
    """A reminder that the fit's own weights are not applied unasked."""
    if weights is not None or not spec.weighted:
        return []
    return [f"Unweighted; give weights={spec.variables[WEIGHTS].label!r} to weight the rows as the fit did."]
