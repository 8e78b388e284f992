"""Rows that are given as `data=` and turn out not to be the fit's: their scorer, and their residuals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigreg.design.new_rows import open_like
from bigreg.design.rows import usable_rows
from bigreg.design.spec import WEIGHTS, Spec
from bigreg.engine import Execution, Runner, once
from bigreg.errors import BigregError
from bigreg.model.estimate import PredictionRequest
from bigreg.model.fitted import Fitted, ask
from bigreg.scoring.measures import Question, T, Totals, on_scored_rows
from bigreg.scoring.scorer import Scored
from bigreg.sources import Source


def are_new(model: Fitted, source: Source, options: Mapping[str, Any]) -> bool:
    """Whether these are other rows than the fit's, in one pass. A stream cannot spare that, and is not."""
    try:
        if not source.one_shot:
            ask(model, once(Totals(Scored.tally)), options, source)
    except BigregError:  # A fault of the data itself will show again.
        return True
    return False


def held_out(model: Fitted, data: Any) -> tuple[Spec, Source]:
    """What to evaluate on new rows, with the response, and with the fit's weights if they have those."""
    spec, response = model.spec, model.spec.response.label
    source = open_like(spec.for_new_data([response]).variables.values(), data)
    weighted = spec.weighted and set(spec.variables[WEIGHTS].columns) <= set(source.column_names())
    return spec.for_new_data([response, WEIGHTS] if weighted else [response]), source


def ask_held_out(
    model: Fitted, question: Callable[[Spec, Runner], Question[T]], data: Any, options: Mapping[str, Any]
) -> T:
    """The answer to a question about new rows, given their spec. Those with an unseen level are left out."""
    spec, source = held_out(model, data)
    scorer, _ = model.estimate.predictor(PredictionRequest(spec, drop_unseen=True))
    with Runner(lambda: source, Execution.among(options)) as runner:
        runner.keep(spec.columns)
        return runner.run(on_scored_rows(question(spec, runner), lambda: scorer))


@dataclass(frozen=True, eq=False)
class NewResiduals:
    """The columns of `augment` for new rows. A row that lacks only its response still has a prediction."""

    spec: Spec  # Of `held_out`.
    family: Any

    @property
    def names(self) -> Sequence[str]:
        return ("fitted", "resid", "link", "pearson_resid", "response_resid")[: 5 if self.family else 2]

    @property
    def observed(self) -> Spec:
        wanted = (self.spec.response.label, WEIGHTS)
        return replace(self.spec, variables={k: v for k, v in self.spec.variables.items() if k in wanted})

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        rows, fitted = usable_rows(self.observed, scored.batch.table, scored.rows.origin), scored.fitted
        own = slice(None) if scored.rows.index is None else scored.rows.index
        if not self.family:
            return fitted, rows.spread(rows.response)[own] - fitted
        seen, variance = self.family.observed(rows), self.family.variance
        y, weights = rows.spread(seen.y)[own], rows.spread(seen.weighted(np.ones(len(rows))))[own]
        with np.errstate(all="ignore"):
            resid = np.copysign(np.sqrt(weights * variance.deviance(y, fitted)), errors := y - fitted)
            return fitted, resid, scored.linear, errors * np.sqrt(weights / variance.of(fitted)), errors
