"""Stepwise search: which move to make, and when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np

from bigreg.errors import ModelError, OptionError, check_choice
from bigreg.formula import update_formula
from bigreg.inference.fit import Columns
from bigreg.selection.judging import Judge, Scores
from bigreg.selection.moves import Moves
from bigreg.selection.scope import Chosen, Scope

# Told of each model on the path with its criterion, and then of the moves from it, best first.
OnModel: TypeAlias = Callable[[Chosen, float], None]
OnMoves: TypeAlias = Callable[[Columns], None]

_NO_WORSE = 1e-7  # R's allowance for the rounding of a criterion.


def penalty_of(criterion: object, nobs: int, others: str = "") -> float:
    """What a criterion charges for a degree of freedom."""
    if isinstance(criterion, str) and criterion.lower() in ("aic", "bic"):
        return 2.0 if criterion.lower() == "aic" else math.log(nobs)
    if isinstance(criterion, Real) and not isinstance(criterion, bool) and 0 <= float(criterion) < math.inf:
        return float(criterion)
    raise OptionError(f"criterion must be 'aic', 'bic'{others} or a penalty such as 4, not {criterion!r}.")


@dataclass(frozen=True)
class Rule:
    """The rule by which terms enter and leave."""

    forward: bool
    backward: bool
    penalty: float
    levels: tuple[float, float] | None  # For partial F tests: the p-values to enter and to leave.

    @classmethod
    def of(cls, direction: str, criterion: object, enter: float, leave: float, nobs: int) -> Self:
        check_choice("direction", direction, ("both", "forward", "backward"))
        ways = direction != "backward", direction != "forward"
        if criterion not in ("f", "F"):
            return cls(*ways, penalty_of(criterion, nobs, ", 'f'"), None)
        if not all(isinstance(p, Real) and 0 < p < 1 for p in (enter, leave)) or (
            all(ways) and enter > leave
        ):
            raise OptionError(
                f"enter and leave must be p-values, with enter at most leave, not {enter!r} and {leave!r}."
            )
        return cls(*ways, 2.0, (enter, leave))

    def ranked(self, moves: Moves) -> list[int]:
        """The moves worth showing, by their criterion. One that leaves no residual cannot be judged."""
        real = ((moves.df > 0) & (moves.scores.rank < moves.nobs)) | (moves.signs == 0)
        order = np.argsort(moves.criterion(self.penalty), kind="stable")
        return order[real[order]].tolist()

    def choose(self, moves: Moves, ranked: list[int]) -> int:
        """The move to make, or 0 to stop."""
        if self.levels is None:
            return ranked[0]
        # On many rows p-values underflow and tie; the order of `ranked` then decides.
        p_value = np.nan_to_num(moves.f_tests()[1], nan=1.0)
        if leaving := [move for move in ranked if moves.signs[move] < 0 and p_value[move] > self.levels[1]]:
            return max(leaving, key=p_value.__getitem__)
        entering = [move for move in ranked if moves.signs[move] > 0 and p_value[move] < self.levels[0]]
        return min(entering, key=p_value.__getitem__, default=0)


def starting_terms(scope: Scope, start: object, rule: Rule) -> Chosen:
    """The first model: "full", "null", a formula, or for None the end that the direction leads away from."""
    if start is None:
        start = "full" if rule.backward else "null"
    if start in ("full", "null"):
        return scope.everything if start == "full" else scope.forced
    if not isinstance(start, str) or "~" not in start:
        raise OptionError(f"start must be 'full', 'null' or a formula such as 'y ~ x', not {start!r}.")
    upper, formula = scope.formula, update_formula(scope.formula, start)
    if (formula.response, formula.intercept) != (upper.response, upper.intercept):
        raise OptionError(f"start must have the response and the intercept of {upper.text}, which stay.")
    return scope.ordered([*scope.places(formula.terms, "start"), *scope.forced])


def search(
    scope: Scope, judge: Judge, rule: Rule, chosen: Chosen, trace: tuple[OnModel, OnMoves] | None = None
) -> tuple[Chosen, Columns]:
    """Follow R's `step` from the model `chosen`. Gives the last model, and a row for each on the path."""
    own = judge.score(chosen)
    if own.rank[0] >= judge.nobs:
        raise ModelError(
            f"The starting model fits its {judge.nobs:,} rows exactly, so no criterion can judge it; "
            'start from a smaller one, as with direction="forward".'
        )

    def value(scores: Scores) -> float:
        return float(scores.misfit[0] + rule.penalty * scores.rank[0])

    def arrive(term: str, change: dict[str, Any]) -> None:
        state = {"df_residual": judge.nobs - own.rank[0], "rss": own.deviance[0], "criterion": value(own)}
        path.append({"step": len(path), "term": term, "size": len(chosen), **state, **change})
        seen.add(frozenset(chosen))
        if trace:
            trace[0](chosen, value(own))

    path: list[dict[str, Any]] = []
    seen: set[frozenset[int]] = set()
    arrive("", {})
    while True:
        drop = scope.droppable(chosen) if rule.backward else []
        moves = Moves.of(judge, chosen, own, drop, scope.addable(chosen) if rule.forward else [])
        if len(idle := np.flatnonzero((moves.signs < 0) & (moves.df == 0))):
            move = int(idle[-1])  # Aliased terms go first, one at a time, since they mask each other.
        else:
            ranked = rule.ranked(moves)
            if trace and len(moves.places) > 1:
                trace[1](moves.table(scope, ranked, rule.penalty, signed=True, tested=bool(rule.levels)))
            if not (move := moves.first_like(rule.choose(moves, ranked))):
                break
        proposed = moves.after(move, scope)
        confirmed = judge.score(proposed)
        worse = not rule.levels and moves.df[move] and value(confirmed) >= value(own) + _NO_WORSE
        if worse or frozenset(proposed) in seen:
            break
        change = {
            "df": abs(confirmed.rank - own.rank)[0],
            "sum_sq": abs(confirmed.deviance - own.deviance)[0],
        }
        if rule.levels:
            change["statistic"], change["p_value"] = (values[move] for values in moves.f_tests())
        chosen, own = proposed, confirmed
        arrive(moves.labels(scope, [move], signed=True)[0], change)

    names = ["step", "term", "size", "df", "sum_sq", "df_residual", "rss", "criterion"]
    names += ["statistic", "p_value"] if rule.levels else []
    return chosen, {name: [row.get(name) for row in path] for name in names}
