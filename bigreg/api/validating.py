"""The function that cross-validates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from bigreg.api.fitting import basis_of
from bigreg.api.model import Model
from bigreg.design.key_columns import bare_names, columns_read, compile_key, key_parts
from bigreg.design.learning import learn
from bigreg.design.preparing import as_expression, open_data, prepare
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, Program, Run, Runner
from bigreg.errors import OptionError
from bigreg.estimators.linear import Linear
from bigreg.expressions.variables import Variable, compile_variable
from bigreg.formula import column_names, parse_expression, parse_formula
from bigreg.formula.terms import is_smooth
from bigreg.model.estimator import Estimator, estimate_on, refuse_effects, refuse_smooths
from bigreg.model.fitted import checked
from bigreg.model.public import public
from bigreg.model.row_set import RowSet
from bigreg.moments.partial import Partial
from bigreg.moments.profile import Profiling, profiled
from bigreg.moments.working import check_usable
from bigreg.sources import Source, numbered, row_uniforms
from bigreg.validation.errors import merged
from bigreg.validation.folds import MAX_FOLDS, FoldFactors, Folds, FoldState, filled
from bigreg.validation.results import CrossValidation


@public()
def cv(
    formula: str | Sequence[str],
    data: Any,
    folds: int | str = 10,
    seed: int = 0,
    *,
    family: str | None = None,
    link: str | None = None,
    variance: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    **options: Unpack[Options],
) -> Any:
    """Cross-validate least squares from one pass, or with a `family` a `glm` or `gam` from a few.

    `folds` is their number, a row's fold following from `seed` and its place in the data, or it names a
    column. A list of formulas shares the pass, the folds, and the rows that are complete for all of them.
    The other arguments are those of `glm`.
    """
    execution, source = Execution.of(**options), open_data(formula, data)
    texts: list[Any] = list(formula) if isinstance(formula, list | tuple) and formula else [formula]
    column, count = _checked_folds(folds, seed, source)
    with Runner(lambda: source if column else numbered(source), execution) as runner:
        parsed = [parse_formula(text) for text in texts if isinstance(text, str)]
        expressions = (text for each in parsed for text in each.expressions.values())
        reserved = column.columns if column else ()
        read = [*_columns_named(texts, [weights, subset], source), *reserved]
        if refits := any(each is not None for each in (family, link, variance, power, theta)):
            runner.keep(read)
        learned = (basis_of(basis) or {}) | runner.run_before(
            learn(expressions, source, basis_of(basis)), read
        )
        specs = _on_shared_rows([prepare(text, runner, weights, subset, learned, reserved) for text in texts])
        terms = tuple(term for spec in specs for term in spec.formula.terms)
        chosen = (
            specs[0].with_formula(replace(specs[0].formula, terms=terms)).with_contrasts(contrasts).contrasts
        )
        dealing, specs = (
            Folds(specs[0], count, int(seed), column),
            [replace(s, contrasts=chosen) for s in specs],
        )
        if refits:
            from bigreg.estimators.glm.families import Family

            own = Family.of(family or "gaussian", link, variance, power=power, theta=theta)
            return _refitted(own, specs, dealing, source, runner)
        for spec in specs:
            (estimator := _estimator_of(spec)).check(spec)
            refuse_smooths(estimator, spec)
        specs[0].check_response()
        runner.read, plain = Run(), tuple(replace(spec, contrasts={}) for spec in specs)
        program = profiled(filled(dealing, partial(_deal, plain), source.name), Profiling.of(specs[0]))
        (dealing, (dealt, incomplete)), profile = runner.run(program)

    rows, models = RowSet.of(source, runner.read, profile), []
    for number, fit in enumerate(FoldFactors(dealing, plain).fits):
        whole = merged([Partial(incomplete), *(own[number] for own in dealt.values())], fit.layout)
        whole = replace(whole, counts=replace(whole.counts, order=incomplete.order))  # Not fold by fold.
        check_usable(whole.counts, fit.spec, source.name)
        estimator = _estimator_of(fit.spec)
        estimate = checked(estimator.from_moments(replace(fit.spec, contrasts=chosen), whole))
        models.append(Model.of(estimator, estimate, rows))
    held_out = {fold: partials for fold, partials in dealt.items() if partials[0].counts.nobs}
    return CrossValidation(tuple(models), dealing, held_out)


def _refitted(family: Any, specs: Sequence[Spec], folds: Folds, source: Source, runner: Runner) -> Any:
    from bigreg.validation.refitted import RefittedValidation

    models = []
    for spec in specs:
        estimator = _estimator_of(spec, family)
        estimate, profile = estimate_on(runner, estimator, spec)
        models.append(Model.of(estimator, checked(estimate), RowSet.of(source, runner.read, profile)))
    return RefittedValidation(models, folds, runner)


def _estimator_of(spec: Spec, family: Any = None) -> Estimator:
    """That of `gam` for a formula with smooths, of `glm` for a family, and otherwise of `lm`."""
    smooth = any(map(is_smooth, spec.formula.expressions))
    if not (smooth or family):
        return Linear()
    from bigreg.estimators.gam.estimator import Gam
    from bigreg.estimators.glm.estimator import Glm
    from bigreg.estimators.glm.families import Family
    from bigreg.estimators.irls import Limits

    return (Gam if smooth else Glm)(family or Family.of("gaussian", None, None), Limits(200))


def _on_shared_rows(specs: Sequence[Spec]) -> list[Spec]:
    """The specs with the variables of all, so that they use the rows that are complete for all."""
    if len({spec.formula.response for spec in specs}) > 1:
        raise OptionError("The formulas must have one response, or their errors cannot be compared.")
    for spec in specs:
        refuse_effects("cv", spec)
    variables = {key: variable for spec in specs for key, variable in spec.variables.items()}
    learned = {key: answer for spec in specs for key, answer in spec.basis.items()}
    return [Spec(spec.formula, variables, learned) for spec in specs]


def _deal(specs: tuple[Spec, ...], folds: Folds) -> Program[tuple[FoldState, list[int]]]:
    reduction = FoldFactors(folds, specs)
    found = reduction.partials((yield reduction))
    return found, [partials[0].counts.nobs for partials in found[0].values()]


def _checked_folds(folds: object, seed: int, source: Source) -> tuple[Variable | None, int]:
    """The variable that gives the folds, if there is one, and their number, or a guess of it."""
    row_uniforms(np.arange(0), seed)  # Refuses a bad seed before the pass.
    if isinstance(folds, str):
        key = as_expression("folds", folds, source.column_names())
        source.expect_codes(bare_names([key]))
        schema = source.schema(columns_read([key]))
        text = ":".join(f"factor({compile_key(part, schema).expression})" for part in key_parts(key))
        return compile_variable(key, text, schema, {}), 10
    if not isinstance(folds, Integral) or not 2 <= int(folds) <= MAX_FOLDS:
        raise OptionError(
            f"folds must be a column's name or a number from 2 to {MAX_FOLDS:,}, not {folds!r}."
        )
    return None, int(folds)


def _columns_named(formulas: list[Any], extras: list[Any], source: Source) -> list[str]:
    """The columns that some formulas, weights and subsets read. What is not text is refused later."""
    names = source.column_names()
    parsed = [parse_formula(text, names) for text in formulas if isinstance(text, str)]
    texts = [text for formula in parsed for text in formula.expressions.values()]
    texts += [as_expression("", text, names) for text in extras if isinstance(text, str)]
    read = dict.fromkeys(name for text in texts for name in column_names(parse_expression(text)))
    return [name for name in read if name in names]
