"""Changing a fit's formula or rows, with a pass only where its factor cannot answer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.engine import Execution, Run, Together, reduce
from bigreg.errors import DataError, ModelError, OptionError
from bigreg.formula import Formula, update_formula
from bigreg.models.estimated import EstimatedModel
from bigreg.models.preparing import as_expression, check_usable, compile_spec
from bigreg.models.provenance import Provenance
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial
from bigreg.passes.neighbours import Ordering
from bigreg.passes.questions import Rescoring
from bigreg.passes.refitting import Exclusion, Refit, RowsMet, SourceWithout
from bigreg.sources import Source, numbered
from bigreg.storage import record

_EXTEND = "to add rows to the fit, use extend(data)"


@record("provenance without rows")
@dataclass(frozen=True, eq=False, kw_only=True)
class ProvenanceWithout(Provenance):
    """The rows of `whole` less an exclusion."""

    whole: Provenance
    exclusion: Exclusion

    @classmethod
    def excluding(cls, whole: Provenance, exclusion: Exclusion) -> Self:
        return cls(whole.name, whole.description, whole.run, whole.source, whole=whole, exclusion=exclusion)

    def open(self, data: Any = None) -> Source:
        """Other `data` may be new rows to predict, so nothing is taken from it."""
        return self.without(None) if data is None else self.whole.open(data)

    def without(self, data: Any) -> Source:
        return SourceWithout(self.whole.open(data), self.exclusion)


def changed_formula(formula: Formula, text: object) -> Formula:
    if not isinstance(text, str) or "~" not in text:
        raise OptionError(f'Give a formula such as ". ~ . + z" or "y ~ x" first; {_EXTEND}.')
    return update_formula(formula, text)


def lacking(spec: Spec, partial: Partial, formula: Formula) -> str | None:
    """What `formula` needs that the partial does not hold, if anything."""
    old = spec.formula
    if formula.response != old.response:
        return f"the response {formula.response}"
    if set(formula.offsets) != set(old.offsets) or formula.absorbed != old.absorbed:
        return "a change of the offset or of the absorbed effects"
    # Cells span their margins, but a number spans only itself.
    factors = frozenset(partial.levels)
    held: dict[frozenset[str], list[frozenset[str]]] = {}
    for labels in map(frozenset, old.terms):
        held.setdefault(labels - factors, []).append(labels)
    for term in formula.terms:
        if not any(other.issuperset(term) for other in held.get(frozenset(term) - factors, ())):
            return f"the term {':'.join(term)}"
    return None


def on_own_rows(spec: Spec, partial: Partial, formula: Formula) -> Spec | None:
    """The spec that R would fit for `formula`, if the partial is known to hold its very rows."""
    if lacking(spec, partial, formula):
        return None
    kept = {k: v for k, v in spec.variables.items() if k in formula.expressions or k in (WEIGHTS, SUBSET)}
    stored = {variable.columns[0] for variable in kept.values() if variable.stored}
    for key, variable in spec.variables.items():
        blamed = {variable.label, *variable.columns} & partial.counts.missing.keys()
        if key not in kept and blamed - stored:
            return None
    return replace(spec, formula=formula, variables=kept)


def inner_formula(model: EstimatedModel, text: str) -> Formula:
    """The formula of a `submodel`."""
    changed = changed_formula(model.spec.formula, text)
    if what := lacking(model.spec, model.partial, changed):
        raise ModelError(f"The fit of {model.formula} does not hold {what}; update() fits it afresh.")
    return changed


def updated_spec(
    model: EstimatedModel,
    formula: Formula,
    changes: dict[str, str | None],
    exclude: Any,
    data: Any,
    execution: Execution,
) -> tuple[Spec, Source, Exclusion | None]:
    """What to fit, and the old source. `changes` has new weights and subset, or None for the old."""
    if formula.absorbed and not model.spec.formula.absorbed:
        raise ModelError(f"update cannot begin to absorb effects; call lm with {formula.text}.")
    exclusion = None if exclude is None else Exclusion(_row_numbers(exclude))
    source = model._own_rows(data)
    extras = {key: model.spec.variables[key].expression for key in changes if key in model.spec.variables}
    for key, text in changes.items():
        if text is not None:
            extras[key] = as_expression(key.strip("<>"), text, source.column_names())
    if (group := model.spec.group) and changes.get(SUBSET) is not None:
        extras[SUBSET] = f"{group} & ({extras[SUBSET]})"
    spec = compile_spec(formula, extras, source, execution, model.spec.basis)
    return replace(spec, group=group), source, exclusion


def confirm_rows(
    model: EstimatedModel, source: Source, exclusion: Exclusion | None, execution: Execution, *work: Any
) -> tuple[list[Any], Run]:
    """The states of `work`, from a pass that refuses other rows, or unknown ones to exclude."""
    old_rows = Rescoring(model._scorer(), Ordering(), True)
    source.schema(old_rows.columns)
    checks: list[Any] = [old_rows, RowsMet(exclusion)] if exclusion else [old_rows]
    outcome = reduce(Together((*checks, *work)), numbered(source) if exclusion else source, execution)
    (order, tally), *met = outcome.state[: len(checks)]
    try:
        model._witness.check(tally, source.name)
    except DataError as error:
        raise DataError(f"{str(error).rstrip('.')}; {_EXTEND}.") from None
    if exclusion or model._ar1:
        Ordering.check(model.partial.counts, order, "the new fit")
    if exclusion and not met[0].all():
        raise OptionError(
            f"exclude has the row {exclusion.rows[met[0].argmin()]:,}, which is not in {source.name} or is "
            "already left out; rows are numbered from 0, as in the row_number of influential()."
        )
    return list(outcome.state[len(checks) :]), outcome.run


def refit(
    model: EstimatedModel,
    formula: Formula,
    changes: dict[str, str | None],
    exclude: Any,
    data: Any,
    execution: Execution,
) -> tuple[Spec, Provenance, Partial]:
    """Fit `formula` by least squares on the model's source."""
    spec, source, exclusion = updated_spec(model, formula, changes, exclude, data, execution)
    spec.check_response()
    work = Refit(spec, exclusion) if exclusion else LeastSquares(spec)
    (partial,), run = confirm_rows(model, source, exclusion, execution, work)
    check_usable(partial.counts, spec, source)
    return spec, updated_provenance(model.provenance, data, exclusion, run), partial


def updated_provenance(old: Provenance, data: Any, exclusion: Exclusion | None, run: Run) -> Provenance:
    rows = [exclusion.rows] if exclusion else []
    if isinstance(old, ProvenanceWithout):
        rows.append(old.exclusion.rows)
        old = old.whole
    whole = replace(old, run=run) if data is None else Provenance.of(old.open(data), run)
    return ProvenanceWithout.excluding(whole, Exclusion(np.unique(np.concatenate(rows)))) if rows else whole


def _row_numbers(exclude: Any) -> np.ndarray:
    rows = exclude["row_number"] if "row_number" in getattr(exclude, "columns", ()) else exclude
    rows = list(rows) if isinstance(rows, Iterable) else [rows]
    if not all(isinstance(r, Integral) and not isinstance(r, bool) and 0 <= int(r) < 2**63 for r in rows):
        raise OptionError("exclude must be rows from influential(), or a list of row numbers counted from 0.")
    return np.unique(np.array(rows, dtype=np.int64))
