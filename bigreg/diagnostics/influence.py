"""The methods that give each row's residual and influence."""

from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

from bigreg.diagnostics.top_rows import most_influential
from bigreg.engine import Execution, Options
from bigreg.errors import ModelError, OptionError, check_choice
from bigreg.model.estimate import PredictionRequest
from bigreg.model.fitted import Fitted, own_rows
from bigreg.model.parts import (
    COEFFICIENTS,
    INFLUENCE,
)
from bigreg.model.public import public
from bigreg.output.table import Table
from bigreg.prediction.new_data import NewResiduals, are_new, held_out
from bigreg.prediction.row_output import Keep, Out, per_row
from bigreg.scoring.influence import RANKINGS
from bigreg.sources import open_source

if TYPE_CHECKING:
    import polars as pl

_MAX_TOP = 1_000_000


@public(COEFFICIENTS)
def augment(
    model: Fitted,
    keep: Keep = (),
    out: Out = None,
    *,
    dfbetas: bool = False,
    data: Any = None,
    unseen: str = "error",
    **options: Unpack[Options],
) -> "pl.DataFrame | None":
    """A row for each row of the fit's data, in order and in one pass; null where the fit left it out.

    The columns are `fitted` and `resid`, and where the model has them `hat`, `std_resid`, `student_resid`,
    `cooks_d` and `dffits`, as R computes them, and with `dfbetas=True` one for each coefficient. A robust
    fit has `std_resid`, in units of its scale, and the `weight` that it gave the row. `keep` names columns
    to pass through. With `out`, the rows are streamed to that Parquet or CSV file, and nothing is
    returned.

    `data` gives the fit's rows if they have moved, or new rows, which a first pass tells apart. New rows get
    `fitted` and, if they have the response, the residuals. `unseen` is as in `predict`.
    """
    check_choice("unseen", unseen, ("error", "null"))
    estimate, execution = model.estimate, Execution.of(**options)
    data = None if data is None else open_source(data)
    if data is not None and not dfbetas and are_new(model, data, options):
        spec, source = held_out(model, data)
        scorer, values = estimate.predictor(PredictionRequest(spec.for_new_data(), unseen == "null"))
        also = spec.columns if set(spec.response.columns) <= set(source.column_names()) else ()
        values = NewResiduals(spec, scorer.family) if also else values
        return per_row(model.rows, scorer, values, source, None, keep, out, execution, also)
    if dfbetas:
        estimate.require("dfbetas", INFLUENCE)
        if len(set(estimate.coding.names)) < estimate.coding.width:
            raise ModelError("Two coefficients have one name; rename a column of the data.")
    scorer, values, source = estimate.row_scorer(), estimate.row_values(dfbetas), model.rows.open(data)
    return per_row(model.rows, scorer, values, source, estimate.checksum, keep, out, execution)


@public(COEFFICIENTS, INFLUENCE)
def influential(
    model: Fitted, n: int = 10, by: str = "cooks_d", *, data: Any = None, **options: Unpack[Options]
) -> "pl.DataFrame":
    """The `n` rows with the largest "cooks_d", "student_resid" (of either sign) or "hat", in one pass.

    Beside the columns of `augment` are `file`, the data `row` in it from 1, and `row_number` in the
    whole data from 0. `update(exclude=)` takes the result.
    """
    check_choice("by", by, RANKINGS)
    if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= n <= _MAX_TOP:
        raise OptionError(f"n must be a whole number from 1 to {_MAX_TOP:,}, not {n!r}.")
    with own_rows(model, options, data) as runner:
        question = most_influential(model.estimate, int(n), by, runner.source)
        return Table(runner.run(model.estimate.asking(question, runner))).to_polars()
