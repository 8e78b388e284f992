"""The method that draws a model."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from bigreg.engine import Options
from bigreg.errors import OptionError, check_choice
from bigreg.inference.distributions import t_quantile
from bigreg.model.fitted import Fitted, covariance_program, own_rows
from bigreg.model.parts import (
    COEFFICIENTS,
    COVARIANCE,
    DEVIANCE,
    INTERVALS,
    Part,
)
from bigreg.model.public import public
from bigreg.sources import open_source
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

# Each kind of plot, and the parts that it needs.
KINDS: dict[str, tuple[Part, ...]] = {
    "diagnostics": (),
    "terms": (COVARIANCE,),
    "partial_residuals": (COVARIANCE,),
    "added_variable": (COVARIANCE,),
    "fit": (COVARIANCE, INTERVALS),
    "observed": (),
    "correlations": (COVARIANCE,),
    "coefficients": (COVARIANCE,),
    "events": (COVARIANCE,),
}


@public(COEFFICIENTS)
def plot(
    model: Fitted,
    kind: str = "diagnostics",
    terms: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    out: PathLike | None = None,
    data: Any = None,
    **options: Unpack[Options],
) -> "Plot":
    """A matplotlib figure, also written to `out` if that names a PNG, SVG or PDF file.

    "diagnostics" is R's four plots, or three for a model without leverage. "terms", "partial_residuals",
    "added_variable" and "fit" have a panel for each of `terms`, by default the nine of most weight; a glm's
    are on the scale of its link. "observed" is against predicted. Up to 5,000 rows are drawn as points, in
    one pass. More are drawn as the density of them all, in two. "coefficients" reads nothing, nor does
    "events", which shows those of `i()` by period. A predictor in an interaction has its `margins`. Bands and
    intervals use the model's own covariance, and `data` gives the fit's rows if they have moved, or for
    "observed" any rows. A response that is often zero or one is shown as the means of bins.
    """
    from bigreg.diagnostics.plots.figures import Pictures, held_out_figure
    from bigreg.interpretation.averages import AskedRows
    from bigreg.output.figures import finished, picture_format
    from bigreg.prediction.new_data import are_new, ask_held_out

    check_choice("kind", kind, KINDS)
    estimate = model.estimate
    estimate.require(f"The plot {kind!r}", *KINDS[kind])
    if kind == "fit" and DEVIANCE in estimate.parts:
        raise OptionError('The plot \'fit\' is for linear models; for a glm try "terms" or "observed".')
    t_quantile(level, 1)  # Refuses a wrong level before any pass.
    chosen = [terms] if isinstance(terms, str) else terms
    if chosen is not None and (not KINDS[kind] or not len(chosen)):
        raise OptionError(
            'terms must name one term or more, for a plot of terms such as "partial_residuals".'
        )
    data = None if data is None else open_source(data)
    if out is not None:
        model.rows.protect(out, data)
        picture_format(out)
    if kind == "observed" and data is not None and (data.one_shot or are_new(model, data, options)):
        return finished(ask_held_out(model, partial(held_out_figure, estimate), data, options), out)
    with own_rows(model, options, data) as runner:
        covariance = runner.run(covariance_program(model, runner)) if KINDS[kind] else None
        question = Pictures(estimate, covariance, runner, chosen, level, rows=AskedRows(model, runner)).draw(
            kind
        )
        return finished(runner.run(estimate.asking(question, runner)), out)
