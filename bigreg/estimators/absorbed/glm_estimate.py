"""The estimate of a generalised linear model with absorbed effects."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.design.coding import Coding
from bigreg.design.effect_levels import effect_names, effect_rows
from bigreg.design.spec import Spec
from bigreg.engine import Execution
from bigreg.estimators.absorbed.errors import counted, sandwich
from bigreg.estimators.absorbed.estimate import EFFECTS, AbsorbedEstimate
from bigreg.estimators.absorbed.fisher import SetAside
from bigreg.estimators.absorbed.scoring import WithinScored, WithinScorer
from bigreg.estimators.glm.estimate import GlmEstimate
from bigreg.estimators.glm.scoring import GlmInfluence, GlmScored, GlmScorer
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property
from bigreg.model.estimate import Estimate
from bigreg.model.parts import COEFFICIENTS, COVARIANCE, DEVIANCE, INFLUENCE, LEVERAGE, SCORES, Part
from bigreg.moments.working import Working
from bigreg.output.summary import Summary
from bigreg.scoring.measures import Question
from bigreg.scoring.scorer import Scored, Scorer
from bigreg.sources.base import Batch


@dataclass(frozen=True, eq=False)
class AbsorbedGlmEstimate(GlmEstimate):
    """`within` is the fit of the last working problem. The partial has only its counts and levels."""

    within: AbsorbedEstimate = field(kw_only=True)
    aside: tuple[SetAside, ...] = field(kw_only=True)  # For each effect.
    n_aside: int = field(kw_only=True)  # Rows.

    noun = "a glm with absorbed effects"
    remedies: ClassVar[Mapping[Part, str]] = {**GlmEstimate.remedies, **AbsorbedEstimate.remedies}

    @property
    def parts(self) -> frozenset[Part]:
        rows = self.within.parts & {LEVERAGE, INFLUENCE}
        return rows | {COEFFICIENTS, COVARIANCE, SCORES, DEVIANCE, EFFECTS}

    @property
    def moments(self) -> Any:
        return None

    @cached_property
    def coding(self) -> Coding:
        return self.within.coding

    def fit_of(self, spec: Spec) -> Fit:
        return replace(replace(self.within, spec=spec).fit, counts=self.counts)

    def separated(self) -> list[tuple[str, str, int]]:
        found = []
        for name, (term, _), own in zip(
            effect_names(self.spec), self.spec.formula.effects, self.aside, strict=True
        ):
            parts = [
                part.text(self.spec.variables[v]) for part, v in zip(own.levels.labels, term, strict=True)
            ]
            levels = map(":".join, zip(*(part.to_pylist() for part in parts), strict=True))
            found += [(name, level, int(count)) for level, count in zip(levels, own.counts, strict=True)]
        return found + super().separated()

    def levels_aside(self) -> Counter[str]:
        sizes = zip(effect_names(self.spec), (len(own.counts) for own in self.aside), strict=True)
        return Counter(dict(sizes)) + super().levels_aside()

    def classical(self) -> Covariance:
        """With the small-sample factor that is fixest's default."""
        usual, (rows, df) = super().classical(), counted(self.within.effects, self.fit)
        return replace(usual, root=usual.root * np.sqrt((rows - 1) / max(df, 1)))

    def sandwich(
        self, kind: ErrorKind, fit: Fit, scorer: Scorer, execution: Execution
    ) -> Question[Covariance]:
        found = yield from sandwich(self.within.effects, kind, fit, scorer, execution)
        return replace(found, df=np.inf) if self.family.fixed_dispersion else found

    def statistics(self) -> dict[str, Any]:
        own = {"df_null": self.counts.nobs - 1, "df_absorbed": self.fit.absorbed}
        return super().statistics() | own | {"n_separated": self.n_aside + self.likelihood.n_separated}

    def summary(self, usual: Summary, covariance: Covariance) -> Summary:
        found = super().summary(usual, covariance)
        return replace(found, notes=[*self.within.effect_notes(), *found.notes])

    def scorer(self) -> Scorer:
        within, aside = self.within, [own.levels for own in self.aside]
        given = self.spec, within.regressors, within.origin, within.effects, np.nan_to_num(self.coefficients)
        return _Scorer.of(
            *given, drop_unseen=True, aside=aside, family=self.family, separated=self.likelihood.separated
        )

    def influence(self, dfbetas: bool = False) -> GlmInfluence:
        own = replace(self.within, estimates=self.coefficients).influence(dfbetas)
        return replace(super().influence(), terms=own.terms, changes=own.changes)

    def regression(self, problem: Callable[[Scored], Working]) -> Question[Estimate]:
        return self.within.regression(problem)

    def columns_of(self, spec: Spec) -> tuple[Coding, np.ndarray] | None:
        return self.within.columns_of(spec)


@dataclass(frozen=True, eq=False)
class _Scored(GlmScored, WithinScored):
    pass


@dataclass(frozen=True, eq=False)
class _Scorer(WithinScorer, GlmScorer):
    def __call__(self, batch: Batch) -> _Scored:
        rows = effect_rows(self.spec, batch.table, batch.origin)
        if self.drop_weightless and (weights := self.family.observed(rows).weights) is not None:
            rows = rows if weights.all() else rows.take(np.flatnonzero(weights))
        return _Scored.of(self, batch, self.within(rows))
