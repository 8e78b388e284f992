"""The methods that apply a model to each row of some data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from bigreg.design.new_rows import new_rows
from bigreg.design.preparing import compile_subset
from bigreg.engine import Execution, Options
from bigreg.errors import ModelError, check_choice
from bigreg.model.estimate import PredictionRequest
from bigreg.model.fitted import Fitted, covariance_of
from bigreg.model.parts import COEFFICIENTS, COVARIANCE, INTERVALS
from bigreg.model.public import public
from bigreg.prediction.records import RecordPredictor
from bigreg.prediction.row_output import Keep, Out, Reporting, per_row
from bigreg.scoring.per_row import ModelColumns
from bigreg.scoring.report import ScoringReport
from bigreg.sources import Source
from bigreg.sources.opening import is_record

if TYPE_CHECKING:
    import polars as pl

_MAX_READY = 8


@public()
def predict(
    model: Fitted,
    data: Any = None,
    interval: str | None = None,
    level: float = 0.95,
    *,
    se: bool = False,
    scale: str = "response",
    unseen: str = "error",
    subset: str | None = None,
    keep: Keep = (),
    out: Out = None,
    report: Callable[[ScoringReport], object] | None = None,
    **options: Unpack[Options],
) -> "pl.DataFrame | None":
    """Predict each row of `data`, in order and in one pass; null where a predictor is missing.

    `interval` is "confidence" or "prediction", and adds `lower` and `upper` to `fitted`, under the model's
    own errors. A weighted fit's prediction interval uses each row's weight. `se=True` adds the `std_error`
    of `fitted`, as R's `se.fit`. `scale="link"` gives a glm's linear predictor.

    Without `data`, these are the rows of the fit, null where the fit left them out. A level
    that the fit never met, or a prediction that it does not determine, is an error, or with `unseen="null"`
    gives nulls. `data` may also be a dict, whose single values stand for every row, or a list of dicts.
    With `subset`, only the rows that meet that condition are in the result. `keep` names columns to pass
    through, or is True for all.

    With `out`, the rows are streamed to that Parquet or CSV file, or to Parquet parts in a "folder/", and
    nothing is returned. Data without a usable row is refused, unless `report` is given: it is called with a
    `ScoringReport` before `out` is replaced, which it may prevent by raising.
    """
    check_choice("interval", interval, (None, "none", "confidence", "prediction"))
    check_choice("scale", scale, ("response", "link"))
    check_choice("unseen", unseen, ("error", "null"))
    estimate, interval = model.estimate, None if interval == "none" else interval
    check = report or partial(_refuse_unusable, unseen == "null" and out is None)
    asked = (interval, repr(level), bool(se), scale, unseen, report is None)
    alone = (
        is_record(data)
        and out is None
        and subset is None
        and (isinstance(keep, tuple) and not keep)
        and not options
    )
    prepared = vars(model).setdefault("_record_predictors", {})
    if alone and (ready := prepared.get(asked)) and data.keys() >= set(ready.columns):
        return ready.predict(data, check)
    request, source = request_for(model, data, unseen, interval)
    if (interval or se) and {COVARIANCE, INTERVALS} <= estimate.parts:
        request = replace(request, covariance=covariance_of(model, options))
    scorer, values = estimate.predictor(replace(request, level=level, scale=scale, se=bool(se)))
    if alone and scorer.spec.columns:
        if len(prepared) >= _MAX_READY:
            prepared.clear()
        prepared[asked] = RecordPredictor.of(model, scorer, values, ranges=report is not None)
    checksum = estimate.checksum if data is None else None
    execution = Execution.of(**options)
    chosen = None if subset is None else compile_subset(model.spec, subset, source, execution)
    reporting = Reporting(check, full=report is not None)
    return per_row(model.rows, scorer, values, source, checksum, keep, out, execution, (), chosen, reporting)


def _refuse_unusable(unseen_wanted: bool, report: ScoringReport) -> None:
    if report.rows and not (unseen_wanted and report.unseen):
        report.require_scored()


@public(COEFFICIENTS)
def model_matrix(
    model: Fitted,
    data: Any = None,
    *,
    unseen: str = "error",
    keep: Keep = (),
    out: Out = None,
    **options: Unpack[Options],
) -> "pl.DataFrame | None":
    """R's `model.matrix`, with a row for each input row. The arguments are those of `predict`.

    With absorbed effects, the columns are less their effects.
    """
    estimate, names = model.estimate, model.estimate.coding.names
    if len(set(names)) < len(names):
        raise ModelError("Two columns of the model matrix have one name; rename a column of the data.")
    request, source = request_for(model, data, unseen)
    scorer = replace(estimate.predictor(request)[0], null=None)
    checksum = estimate.checksum if data is None else None
    return per_row(
        model.rows, scorer, ModelColumns(names), source, checksum, keep, out, Execution.of(**options)
    )


def request_for(
    model: Fitted, data: Any, unseen: str, interval: str | None = None
) -> tuple[PredictionRequest, Source]:
    """What to ask of the estimate for new `data`, or else for the fit's rows, and the source of those."""
    check_choice("unseen", unseen, ("error", "null"))
    if data is None:
        return PredictionRequest(None, unseen == "null", interval), model.rows.open()
    spec, source = new_rows(model.spec, data, interval, model.estimate.further_variables)
    return PredictionRequest(spec, unseen == "null", interval), source
