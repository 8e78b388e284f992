"""The plots of a model. matplotlib loads only when one is asked for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from bigreg.engine import Options
from bigreg.errors import OptionError, check_choice
from bigreg.inference.distributions import t_quantile
from bigreg.models.influence import InfluenceMethods
from bigreg.models.provenance import check_target
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

KINDS = (
    *("diagnostics", "terms", "partial_residuals", "added_variable"),
    *("fit", "observed", "correlations", "coefficients"),
)


class PlotMethods(InfluenceMethods):
    def plot(
        self,
        kind: str = "diagnostics",
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        out: PathLike | None = None,
        data: Any = None,
        **options: Unpack[Options],
    ) -> "Plot":
        """A matplotlib figure, also written to `out` if that names a PNG, SVG or PDF file.

        "diagnostics" is R's four plots. "terms", "partial_residuals", "added_variable" and "fit" have a
        panel for each of `terms`, by default the nine of most weight. "observed" is against predicted.
        Up to 5,000 rows are drawn as points, in one pass. More are drawn as the density of them all, in
        two. "correlations" and "coefficients" read nothing. Bands and intervals use the model's own
        covariance, and `data` gives the fit's rows if they have moved.
        """
        from bigreg.models.pictures import Pictures
        from bigreg.output.figures import finished, picture_format

        check_choice("kind", kind, KINDS)
        t_quantile(level, 1)  # Refuses a wrong level before any pass.
        chosen = [terms] if isinstance(terms, str) else terms
        if chosen is not None and (kind in ("diagnostics", "observed") or not len(chosen)):
            raise OptionError(
                'terms must name one term or more, for a plot of terms such as "partial_residuals".'
            )
        if out is not None:
            self.provenance.protect(out)
            if data is not None:
                check_target(out, data := self.provenance.open(data))
            picture_format(out)
        pictures = Pictures(self, self._covariance(), chosen, level, data)
        return finished(self._ask(getattr(pictures, kind)(), data, options), out)
