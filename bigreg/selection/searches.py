"""Changing a model's terms one at a time: single deletions and additions, steps and pruning."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from bigreg.covariance.kinds import CovarianceOptions, ErrorKind
from bigreg.engine import Options
from bigreg.errors import ModelError, OptionError
from bigreg.inference.deviance import chi_squared_tests
from bigreg.model.fitted import Fitted, M, derived, own_rows
from bigreg.model.parts import COEFFICIENTS, COVARIANCE, DEVIANCE
from bigreg.model.public import public
from bigreg.model.updating import inner_model
from bigreg.output.headers import DEVIANCE_HEADERS, STEP_HEADERS
from bigreg.output.numbers import format_number
from bigreg.output.table import Table
from bigreg.output.text import visible
from bigreg.selection import pruning
from bigreg.selection.comparing import check_comparable, errors_among
from bigreg.selection.judges import by_wald, checked_test, judge_of, renamed
from bigreg.selection.moves import Moves
from bigreg.selection.refits import Refits
from bigreg.selection.scope import Chosen, Scope, TermNames
from bigreg.selection.stepwise import Rule, penalty_of, search, starting_terms
from bigreg.tables.columns import data_moments


@public(COEFFICIENTS, COVARIANCE)
def drop1(
    model: Fitted,
    scope: TermNames = None,
    criterion: str | float = "aic",
    test: str | None = None,
    **options: Unpack[CovarianceOptions],
) -> Table:
    """The test and the AIC of leaving out each term of `scope`: by default, those in no other term.

    The tests and the options are those of `anova`.
    """
    upper = Scope(model.spec.formula)
    drop = upper.droppable(upper.everything) if scope is None else upper.named(scope, "scope")
    title = f"Single term deletions\n\nModel:\n{model.spec.formula.text}"
    kind = ErrorKind.of(options) or model.errors.kind
    return _single_terms(model, kind, title, upper.everything, drop, (), criterion, test, options)


@public(COEFFICIENTS, COVARIANCE)
def add1(
    model: Fitted,
    larger: Fitted,
    criterion: str | float = "aic",
    test: str | None = None,
    **options: Unpack[CovarianceOptions],
) -> Table:
    """Like `drop1`, for adding each term of a `larger` fit on the same rows, as marginality allows."""
    if isinstance(larger, str):
        raise OptionError('add1 takes a larger fit, as in fit.add1(fit.update(". ~ . + z")).')
    check_comparable([model, larger])
    upper = Scope(larger.spec.formula)
    chosen = upper.holding(model.spec.formula)
    title = f"Single term additions\n\nModel:\n{model.spec.formula.text}"
    kind = ErrorKind.of(options) or errors_among([larger, model])
    return _single_terms(larger, kind, title, chosen, (), upper.addable(chosen), criterion, test, options)


def _single_terms(
    model: Fitted,
    kind: ErrorKind,
    title: str,
    chosen: Chosen,
    drop: Sequence[int],
    add: Sequence[int],
    criterion: str | float,
    test: str | None,
    options: Mapping[str, Any],
) -> Table:
    estimate = model.estimate
    penalty, test = penalty_of(criterion, estimate.counts.nobs), checked_test(estimate, test)
    with own_rows(model, options) as runner:
        refits = Refits(model, runner)
        judge, style = judge_of(refits, kind, test)
        moves = Moves.of(judge, chosen, judge.score(chosen), drop, add)
    columns = moves.table(refits.scope, list(range(len(moves.places))), penalty, signed=False, tested=True)
    if test == "chisq" and not by_wald(estimate, kind, test):
        columns |= chi_squared_tests(moves.signs * (moves.scores.misfit[0] - moves.scores.misfit), moves.df)
    return style.table(columns, title, [f"Wald tests, with {kind.words} errors"] if kind.robust else [])


@public(COEFFICIENTS, COVARIANCE)
def step(
    model: M,
    direction: str = "both",
    criterion: str | float = "aic",
    start: str | None = None,
    force: TermNames = None,
    trace: bool = False,
    *,
    enter: float = 0.05,
    leave: float = 0.10,
    data: Any = None,
    **options: Unpack[Options],
) -> M:
    """Stepwise selection among this fit's terms and on its rows, along the path of R's `step`.

    `criterion` is "aic", "bic", a penalty for each degree of freedom, or "f" for the tests of `drop1` at the
    levels `enter` and `leave`. `start` is "full", "null" (the default going forward) or a formula.
    `force` names terms that stay. `trace` prints each step. The result has `steps`. Least squares reads
    nothing. A glm on many rows ranks the moves from its working problem, and refits those that may be the
    best; a trace then shows estimates for the others.
    """
    scope = Scope(model.spec.formula, force)
    rule = Rule.of(direction, criterion, enter, leave, model.estimate.counts.nobs)
    words = iter(["Start"])

    def on_model(chosen: Chosen, value: float) -> None:
        aic = (
            "" if style.steps.get("criterion", True) is None else f"  AIC={format_number(round(value, 2), 7)}"
        )
        print(next(words, "\nStep") + f":{aic}\n{visible(scope.text_of(chosen))}\n")

    with own_rows(model, options, data) as runner:
        refits = Refits(model, runner, scope)
        judge, style = judge_of(refits, model.errors.kind, "f" if rule.levels else None, rule.penalty)
        tracing = (on_model, lambda columns: print(style.table(columns))) if trace else None
        chosen, path = search(scope, judge, rule, starting_terms(scope, start, rule), tracing)
        formula, path = scope.formula_of(chosen), renamed(path, style.steps)
        estimate = model.estimate.inside(model.spec.with_formula(formula)) or refits.estimate(chosen)
        if estimate is model.estimate:  # What it holds is in the order of its own variables.
            spelt = replace(model.spec.formula, text=scope.text_of(chosen))
            estimate = replace(estimate, spec=model.spec.with_formula(spelt))
        elif DEVIANCE in estimate.parts and estimate.deviance.own_theta:  # The search held it fixed.
            return inner_model(model, formula, runner, data, path)
    return derived(model, estimate, path=path)


@public(COEFFICIENTS, COVARIANCE)
def prune(
    model: M,
    correlation: float = 0.9,
    dominance: float = 0.95,
    force: TermNames = None,
    *,
    data: Any = None,
    **options: Unpack[Options],
) -> M:
    """The sub-model without near-constant and highly correlated predictors; `steps` tells which went.

    A factor or 0/1 column goes if one value has more than the share `dominance` of the rows. Of the
    most correlated pair above `correlation`, the one more correlated with the rest goes, repeatedly.
    """
    scope = Scope(model.spec.formula, force)
    with own_rows(model, options, data) as runner:
        moments = runner.run(model.estimate.asking(data_moments(model.estimate), runner))
        chosen, path = pruning.prune(scope, model.spec, moments, correlation, dominance)
        return inner_model(model, scope.formula_of(chosen), runner, data, path)


def steps(model: Fitted) -> Table:
    """How `step` or `prune` arrived at this model."""
    from bigreg.output.searches import Steps

    if model.path is None:
        raise ModelError("Only a model that step() or prune() chose has steps.")
    headers = DEVIANCE_HEADERS["f"] if DEVIANCE in model.estimate.parts else STEP_HEADERS
    return (Steps if "criterion" in model.path else Table)(model.path, headers=headers)
