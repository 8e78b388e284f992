"""Adding rows to a fit: those of other fits, or new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from bigreg import storage
from bigreg.design.coding import contrast_of
from bigreg.design.new_rows import open_like
from bigreg.design.reconciling import as_read_from, check_alike, joint_spec
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, Run, Runner
from bigreg.errors import ModelError, OptionError
from bigreg.model.estimator import estimate_on
from bigreg.model.fitted import Fitted, M, derived, own_rows
from bigreg.model.parts import MERGEABLE
from bigreg.model.public import public
from bigreg.model.row_set import RowSet
from bigreg.model.updating import same_rows
from bigreg.moments.profile import joined
from bigreg.sources.files.source import Files


@public()
def extend(model: M, data: Any, **options: Unpack[Options]) -> M:
    """The fit of this model's rows and those of `data`. Least squares reads `data` alone, in one pass.

    Other estimators fit all the rows again. Transforms keep what they learned from the first rows, as with
    `basis=`. New levels get new coefficients. A file that is already in the model is refused. `run` tells
    what this call read.
    """
    model.estimate.check_refit()
    first = (model.rows.parts or [model.rows])[0].description
    files = first if isinstance(first, Files) else None
    source = open_like([*model.spec.variables.values(), *model.estimate.further_variables], data, files)
    rows = RowSet.join([model.rows, RowSet.of(source, Run())], Run())
    spec = joint_spec([model.spec, as_read_from(model.spec, source.schema(model.spec.columns))])
    if MERGEABLE not in model.estimate.parts:
        return _fitted_together([model], spec, rows, options)
    with Runner(lambda: source, Execution.of(**options)) as runner:
        added, profile = estimate_on(runner, model.estimator.inherited, spec)
    rows = replace(rows, run=runner.read, profile=joined([model.rows.profile, profile]))
    return derived(model, model.estimate.merged(spec, [added]), rows)


@public()
def merge(*models: M, **options: Unpack[Options]) -> M:
    """The fit of all the models' rows. Least squares reads no data; other estimators fit them all again.

    The models must share their estimator, formula, weights, subset, contrasts, learned bases and kind of
    errors, and no file. Their levels may differ. A refinement is not carried over.
    """
    if not models:
        raise OptionError("Give the models to merge, as in merge(a, b).")
    for model in models:
        if not isinstance(model, Fitted):
            raise OptionError(
                "merge takes fitted models, as in merge(a, b) or merge(*models), "
                f"not a {type(model).__name__}; bigreg.load reads a saved one."
            )
        model.estimate.check_refit()
    first, *others = models
    for other in others:
        _check_alike(first, other)
    # Rows in memory have no name to go by.
    unnamed = [
        storage.digest(replace(model.estimate, estimates=None))
        for model in models
        if model.rows.description is None
    ]
    if len(set(unnamed)) < len(unnamed):
        raise ModelError(
            "Two of the models hold the same rows, which would be counted twice; give each once."
        )
    spec = joint_spec([model.spec for model in models])
    rows = RowSet.join([model.rows for model in models], sum((model.rows.run for model in models), Run()))
    heir = max(models, key=lambda model: model.errors.kind.robust)
    if MERGEABLE not in first.estimate.parts:
        return _fitted_together(
            [heir, *(model for model in models if model is not heir)], spec, rows, options
        )
    rows = replace(rows, profile=joined([model.rows.profile for model in models]))
    return derived(heir, first.estimate.merged(spec, [other.estimate for other in others]), rows)


def _fitted_together(models: Sequence[M], spec: Spec, rows: RowSet, options: Mapping[str, Any]) -> M:
    """The fit of `rows` that follows from the first model, if each model's rows are unchanged."""
    if not rows.reachable:
        raise ModelError(
            f"Adding rows to {models[0].estimate.noun} means fitting all of them again, and some were in "
            "memory and are out of reach; fit all the rows together."
        )
    for model in models:
        with own_rows(model, options) as runner:
            runner.run(same_rows(model, runner))
    with Runner(rows.open, Execution.among(options)) as runner:
        estimate, profile = estimate_on(runner, models[0].estimator.starting_from(models[0].estimate), spec)
    return derived(models[0], estimate, replace(rows, run=runner.read, profile=profile))


def _check_alike(first: Fitted, other: Fitted) -> None:
    calls = [model.estimator.inherited.call for model in (first, other)]
    if calls[0] != calls[1]:
        texts = " and ".join(call.text(first.spec, "...") for call in calls)
        raise ModelError(f"The models have different estimators, {texts}; fit them with one.")
    check_alike(first.spec, other.spec)
    ours, theirs = _contrasts(first.spec), _contrasts(other.spec)
    if any(ours[label] != theirs[label] for label in ours.keys() & theirs):
        raise ModelError("The models have different contrasts; fit them with the same.")
    kinds = first.errors.kind, other.errors.kind
    if kinds[0] != kinds[1] and all(kind.robust for kind in kinds):
        raise ModelError("The models have different kinds of robust errors; give them one by with_vcov.")


def _contrasts(spec: Spec) -> dict[str, str]:
    """The contrasts in effect, since naming the default changes nothing."""
    variables = {label: spec.variables[label] for term in spec.formula.terms for label in term}
    return {
        label: contrast_of(each, spec.contrasts) for label, each in variables.items() if each.kind != "number"
    }
