"""How well a model predicts."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from bigreg.design.new_rows import open_like
from bigreg.engine import Execution, Options, Runner
from bigreg.errors import DataError, check_choice
from bigreg.inference.distributions import ratio
from bigreg.model.estimate import PredictionRequest
from bigreg.model.fitted import Fitted, ask
from bigreg.model.parts import (
    COEFFICIENTS,
)
from bigreg.model.public import public
from bigreg.output.table import Table
from bigreg.scoring.measures import Measure, Question, on_scored_rows
from bigreg.scoring.scorer import Scored


@public(COEFFICIENTS)
def accuracy(model: Fitted, data: Any = None, *, unseen: str = "error", **options: Unpack[Options]) -> Table:
    """The errors of the predictions for `data`, or for the fit's own rows, in one pass and unweighted.

    `me`, `rmse` and `mae` are the mean, root mean square and mean size of observed less predicted.
    `mpe` and `mape` are percentages of the observed values, and leave out the `n_zero` that are zero.
    `r_squared` compares with the mean of these observations. `unseen` is as in `predict`.
    """
    check_choice("unseen", unseen, ("error", "null"))
    if data is None:
        row, name = ask(model, _accuracy(), options), model.rows.name
    else:
        spec = model.spec.for_new_data([model.spec.response.label])
        source = open_like(spec.variables.values(), data)
        scorer, _ = model.estimate.predictor(PredictionRequest(spec, unseen == "null"))
        with Runner(lambda: source, Execution.of(**options)) as runner:
            row, name = runner.run(on_scored_rows(_accuracy(), lambda: scorer)), source.name
    if row is None:
        raise DataError(f"No row of {name} has both the response and all the predictors.")
    zeros = f"The percentage errors leave out {row['n_zero']:,} observation(s) of zero."
    return Table.of_row(row, "Accuracy of the predictions", [zeros] if row["n_zero"] else [])


@dataclass(frozen=True, eq=False)
class _Errors:
    counts: np.ndarray  # Rows scored, those that observe zero, and rows left out.
    sums: np.ndarray  # Of errors, their squares and their sizes, and of relative errors and their sizes.
    mean: float  # Of the observations.
    scatter: float  # Their sum of squares about it.


class _Accuracy(Measure):
    def of(self, scored: Scored) -> _Errors:
        observed = scored.response
        errors, count = observed - scored.fitted, len(observed)
        relative = np.divide(errors, observed, out=np.zeros(count), where=observed != 0)
        mean = observed.mean() if count else 0.0
        return _Errors(
            np.array([count, count - np.count_nonzero(observed), scored.rows.n_read - count]),
            np.array([errors.sum(), errors @ errors, abs(errors).sum(), relative.sum(), abs(relative).sum()]),
            mean,
            np.square(observed - mean).sum(),
        )

    def joined(self, left: _Errors, right: _Errors) -> _Errors:
        counts, gap = left.counts + right.counts, right.mean - left.mean
        share = right.counts[0] / max(counts[0], 1)
        scatter = left.scatter + right.scatter + left.counts[0] * share * gap**2
        return _Errors(counts, left.sums + right.sums, left.mean + share * gap, scatter)


def _accuracy() -> Question[dict[str, Any] | None]:
    """Unweighted measures of observed less predicted; None without rows. Percentages leave out zeros."""
    errors = yield _Accuracy()
    if errors is None or not errors.counts[0]:
        return None
    count, zeros, left_out = errors.counts.tolist()
    mean, square, size = errors.sums[:3] / count
    percent, percent_size = 100 * ratio(errors.sums[3:], count - zeros)
    return {
        "me": mean,
        "rmse": np.sqrt(square),
        "mae": size,
        "mpe": percent,
        "mape": percent_size,
        "r_squared": 1 - errors.sums[1] / errors.scatter if errors.scatter else np.nan,
        "nobs": count,
        "n_zero": zeros,
        "n_left_out": left_out,
    }
