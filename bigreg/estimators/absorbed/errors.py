"""Robust errors with absorbed effects, under the small-sample factors that are fixest's default."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.covariance.sandwich import meat
from bigreg.design.key_columns import columns_read, key_parts
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Wrapper, once, through, together
from bigreg.estimators.absorbed.scoring import Effect, WithinScored
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.scoring.measures import Measure, Question
from bigreg.scoring.scorer import Scorer


def sandwich(
    effects: Sequence[Effect], kind: ErrorKind, fit: Fit, scorer: Scorer, execution: Execution
) -> Question[Covariance]:
    """HC1 and clustered errors count neither singletons, nor the levels of effects that nest in a cluster."""
    question, ways = meat(kind, fit, scorer, execution), kind.cluster_by
    if not kind.keys:
        found = yield from question
        rows, df = counted(effects, fit)
        if kind.name == "HAC":
            words = f'{found.words}, in file order (for a panel, use cluster_by= or vcov="DK")'
            found = replace(found, words=words)
        return found.covariance(fit, df, found.usual_factors(rows, df))
    plain = [number for number, effect in enumerate(effects) if not effect.sloped]
    nestings = [_nested(scorer.spec, number, ways) for number in plain]
    alone = not all(effect.shared.all() for effect in effects)
    found, *nested = yield from through(
        together(question, *nestings), lambda each: once(_WithoutSingletons(each) if alone else each)
    )
    rows, df = counted(effects, fit, list(compress(plain, nested)))
    return found.as_fixest(fit, fit.df_residual, rows, df)


def counted(effects: Sequence[Effect], fit: Fit, nested: Sequence[int] = ()) -> tuple[int, int]:
    """The rows and the residual df, counting a constant, all slopes, and all but one level of an effect."""
    rows, others = int(effects[0].shared.sum()), (own for k, own in enumerate(effects) if k not in nested)
    rows += fit.counts.nobs - int(effects[0].counts.sum())  # Those of a glm's perfect cells count too.
    df = (
        rows
        - (fit.rank - fit.absorbed)
        - 1
        - sum(int(np.count_nonzero(e.shared)) - (not e.sloped) for e in others)
    )
    return rows, df if df > 0 else fit.df_residual  # Ignoring the components can leave fixest none.


def _nested(spec: Spec, effect: int, ways: Sequence[str]) -> Question[bool]:
    """Whether each level of an effect lies in one cluster, in some way of clustering."""
    own = {spec.variables[label].expression for label in spec.formula.absorbed[effect]}
    if any(own.issuperset(key_parts(by)) for by in ways):
        return True
    return any((yield from together(*(once(_Nesting(effect, by)) for by in ways))))


@dataclass(frozen=True, eq=False)
class _WithoutSingletons(Wrapper):
    """A measure of the rows that are not alone in a level."""

    def absorb(self, state: Any, scored: WithinScored) -> Any:
        pairs = zip(scored.scorer.effects, scored.rows.places, strict=True)
        alone = np.logical_or.reduce([effect.shared.take(places) == 0 for effect, places in pairs])
        return self.inner.absorb(state, scored.take(np.flatnonzero(~alone)) if alone.any() else scored)


@dataclass(frozen=True, eq=False)
class _Nesting(Measure):
    """The cluster of each level of an effect, and whether it was met; False once a level has two clusters.

    A batch's state is its rows' levels and clusters, and the number of levels.
    """

    effect: int
    by: str

    in_order = True

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_read([self.by])

    def of(self, scored: Any) -> Any:
        from bigreg.covariance.clusters import cluster_keys

        places, size = scored.rows.places[self.effect], len(scored.scorer.effects[self.effect].counts)
        return (places, cluster_keys(scored, self.by), size) if len(places) else None

    def merge(self, left: Any, right: Any) -> Any:
        if left is False or right is None:
            return left
        places, keys, size = right
        clusters, met = left or (np.empty(size, keys.dtype), np.zeros(size, bool))
        new = np.flatnonzero(~met.take(places))
        clusters[places.take(new)], met[places.take(new)] = keys.take(new), True
        return np.array_equal(clusters.take(places), keys) and (clusters, met)
