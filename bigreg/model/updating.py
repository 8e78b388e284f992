"""Fitting a model again with another formula or fewer rows, with a pass only where it needs one."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from bigreg.design.preparing import as_expression, compile_spec
from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.engine import Execution, Options, Program, Runner, Together, once, together
from bigreg.errors import DataError, ModelError, OptionError
from bigreg.formula import Formula, update_formula
from bigreg.inference.fit import Columns
from bigreg.model.estimator import estimate_on
from bigreg.model.exclusion import Excluding, Exclusion, RowsMet
from bigreg.model.fitted import Fitted, M, derived, own_rows
from bigreg.model.public import public
from bigreg.moments.partial import Counts
from bigreg.scoring.measures import Rescoring
from bigreg.scoring.neighbours import Ordering
from bigreg.sources import numbered

_EXTEND = "to add rows to the fit, use extend(data)"


@public()
def submodel(model: M, formula: str, *, data: Any = None, **options: Unpack[Options]) -> M:
    """Any model inside this one, on this one's rows. `.` stands for this formula's side.

    Least squares reads nothing. Other estimators fit again, from `data` if the rows have moved.
    """
    changed = changed_formula(model.spec.formula, formula)
    if what := lacking(model.spec, changed):
        raise ModelError(
            f"The fit of {model.spec.formula.text} does not hold {what}; update() fits it afresh."
        )
    with own_rows(model, options, data) as runner:
        return inner_model(model, changed, runner, data)


def inner_model(
    model: M, formula: Formula, runner: Runner, data: Any = None, path: Columns | None = None
) -> M:
    """The model of a formula inside this one. `runner` is used only if it must be fitted again."""
    spec = model.spec.with_formula(formula)
    if (inside := model.estimate.inside(spec)) is not None:
        return derived(model, inside, path=path)
    estimate, profile = estimate_on(runner, model.estimator.inherited, spec, same_rows(model, runner))
    return derived(model, estimate, model.rows.refitted(data, runner.read, profile), path)


@public()
def update(
    model: M,
    formula: str = ". ~ .",
    *,
    subset: str | None = None,
    weights: str | None = None,
    exclude: Any = None,
    data: Any = None,
    **options: Unpack[Options],
) -> M:
    """R's `update`: the fit of a changed formula, on all the rows that are complete for it.

    It takes the passes of a fit, or none if the estimate holds the answer. `subset` and `weights` replace
    the old ones. `exclude` takes rows from `influential()`, or row numbers from 0. `data` gives the fit's
    rows if they have moved; new rows go to `extend`.
    """
    model.estimate.check_refit()
    execution, changed = Execution.of(**options), changed_formula(model.spec.formula, formula)
    if all(given is None for given in (subset, weights, exclude, data)):
        spec = _on_own_rows(model.spec, model.estimate.counts, changed)
        if spec and (inside := model.estimate.inside(spec)) is not None:
            return derived(model, inside)

    source, excluded = model.rows.open(data), None if exclude is None else _row_numbers(exclude)
    with Runner(lambda: source if excluded is None else numbered(source), execution) as runner:
        spec = _updated_spec(model.spec, changed, {WEIGHTS: weights, SUBSET: subset}, runner)
        estimator = model.estimator.starting_from(model.estimate)
        if excluded is None:
            estimate, profile = estimate_on(runner, estimator, spec, same_rows(model, runner))
        else:
            exclusion = Exclusion(excluded)
            checks = together(same_rows(model, runner, ordered=True), _all_met(exclusion, source.name))
            estimate, profile = estimate_on(
                runner, estimator, spec, checks, lambda each: once(Excluding(each, exclusion))
            )
    return derived(model, estimate, model.rows.refitted(data, runner.read, profile, excluded))


def same_rows(model: Fitted, runner: Runner, ordered: bool = False) -> Program[None]:
    """A pass that refuses other rows than the fit's, and another order of them if that matters."""
    ordered = (ordered or model.estimator.ordered) and model.estimate.counts.order is not None
    order, tally = yield Rescoring(Ordering() if ordered else Together(()), model.estimate.scorer(), True)
    try:
        model.estimate.checksum.check(tally, runner.source.name)
    except DataError as error:
        raise DataError(f"{str(error).rstrip('.')}; {_EXTEND}.") from None
    if ordered:
        Ordering.check(model.estimate.counts, order, "the new fit")


def changed_formula(formula: Formula, text: object) -> Formula:
    if not isinstance(text, str) or "~" not in text:
        raise OptionError(f'Give a formula such as ". ~ . + z" or "y ~ x" first; {_EXTEND}.')
    return update_formula(formula, text)


def lacking(spec: Spec, formula: Formula) -> str | None:
    """What `formula` needs that a fit of `spec` does not hold, if anything."""
    old = spec.formula
    if formula.response != old.response:
        return f"the response {formula.response}"
    if set(formula.offsets) != set(old.offsets) or formula.absorbed != old.absorbed:
        return "a change of the offset or of the absorbed effects"
    if formula.instruments and (
        not set(formula.instruments) <= set(old.instruments)
        or not set(formula.endogenous) <= set(old.endogenous)
    ):
        return "other instruments"
    # Cells span their margins, but a number spans only itself.
    factors = frozenset(label for label, variable in spec.variables.items() if variable.kind != "number")
    held: dict[frozenset[str], list[frozenset[str]]] = {}
    for labels in map(frozenset, old.terms):
        held.setdefault(labels - factors, []).append(labels)
    for term in formula.terms:
        if not any(other.issuperset(term) for other in held.get(frozenset(term) - factors, ())):
            return f"the term {':'.join(term)}"
    return None


def _on_own_rows(spec: Spec, counts: Counts, formula: Formula) -> Spec | None:
    """The spec that R would fit for `formula`, if a fit of `spec` is known to have its very rows."""
    if lacking(spec, formula):
        return None
    kept = {k: v for k, v in spec.variables.items() if k in formula.expressions or k in (WEIGHTS, SUBSET)}
    stored = {variable.columns[0] for variable in kept.values() if variable.stored}
    for key, variable in spec.variables.items():
        blamed = {variable.label, *variable.columns} & counts.missing.keys()
        if key not in kept and blamed - stored:
            return None
    return replace(spec, formula=formula, variables=kept)


def _updated_spec(old: Spec, formula: Formula, changes: dict[str, str | None], runner: Runner) -> Spec:
    """`changes` has the new weights and subset, or None for the old."""
    extras = {key: old.variables[key].expression for key in changes if key in old.variables}
    for key, text in changes.items():
        if text is not None:
            extras[key] = as_expression(key.strip("<>"), text, runner.source.column_names())
    if old.group and changes[SUBSET] is not None:
        extras[SUBSET] = f"{old.group} & ({extras[SUBSET]})"
    return replace(compile_spec(formula, extras, runner, old.basis), group=old.group, contrasts=old.contrasts)


def _all_met(exclusion: Exclusion, name: str) -> Program[None]:
    met = yield RowsMet(exclusion)
    if not met.all():
        raise OptionError(
            f"exclude has the row {exclusion.rows[met.argmin()]:,}, which is not in {name} or is already "
            "left out; rows are numbered from 0, as in the row_number of influential()."
        )


def _row_numbers(exclude: Any) -> np.ndarray:
    rows = exclude["row_number"] if "row_number" in getattr(exclude, "columns", ()) else exclude
    rows = list(rows) if isinstance(rows, Iterable) else [rows]
    if not all(isinstance(r, Integral) and not isinstance(r, bool) and 0 <= int(r) < 2**63 for r in rows):
        raise OptionError("exclude must be rows from influential(), or a list of row numbers counted from 0.")
    return np.unique(np.array(rows, dtype=np.int64))
