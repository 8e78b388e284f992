"""Fitting a linear model."""

from collections.abc import Mapping
from typing import Any, Unpack

from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, reduce
from bigreg.errors import OptionError, check_choice
from bigreg.models.base import Model, basis_of
from bigreg.models.linear import LinearModel
from bigreg.models.preparing import check_usable, open_data, prepare
from bigreg.models.provenance import Provenance
from bigreg.moments.least_squares import LeastSquares
from bigreg.sources import Source

# What other libraries' fitting functions take, and where it goes here.
_ELSEWHERE = {
    **dict.fromkeys(["family", "link"], "use bigreg.glm"),
    **dict.fromkeys(["vcov", "cluster_by"], "give it to the fit's summary, tidy or with_vcov"),
    "psi": "use bigreg.rlm",
    "by": "use bigreg.lm_by",
    "offset": "put offset(...) in the formula",
}


def lm(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    refine: bool = False,
    ar1: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Fit a linear model as R's `lm` does, in one pass and in memory that does not grow with the rows.

    `data` is a path, folder, glob, URL or a list of them, a frame, an iterable of frames, or
    `bigreg.scan(...)`. `weights` and `subset` are R expressions. `contrasts` maps factors to
    "treatment", "sum", "helmert" or "poly". Transforms that learn from the data, such as `poly`, cost
    earlier passes over their own columns, unless `basis` is a model that has learned them.

    `y ~ x | firm + year` absorbs effects, and gives an `AbsorbedModel`. `ar1=True` lets the errors follow
    a first-order autoregression in the order of the rows, and gives an `AutoregressiveModel`. Otherwise
    the result is a `LinearModel`; `refine=True` corrects its coefficients to the limit of float64, in one
    more pass.

    The options are `scheduler`, `cache`, `memory` and `progress`.
    """
    if misplaced := [name for name in options if name in _ELSEWHERE]:
        raise OptionError(f"lm takes no {misplaced[0]}; {_ELSEWHERE[misplaced[0]]}.")
    execution, source = Execution.of(**options), open_data(formula, data)
    check_choice("refine", refine, (False, True))
    check_choice("ar1", ar1, (False, True))
    if refine and source.one_shot:
        raise OptionError(
            f"refine=True takes a second pass, and {source.name} can be read only once; give files."
        )
    spec = prepare(formula, source, execution, weights, subset, basis_of(basis))
    spec.check_response()
    return fit_linear(spec, spec.contrasts(contrasts), source, execution, refine=refine, ar1=ar1)


def fit_linear(
    spec: Spec,
    contrasts: dict[str, str],
    source: Source,
    execution: Execution,
    *,
    refine: bool = False,
    ar1: bool = False,
) -> Model:
    if ar1 and spec.weighted:
        raise OptionError('ar1=True takes no weights; leave them out, or use vcov="HAC" on a weighted fit.')
    asked = {"absorbed effects": spec.formula.absorbed, "ar1=True": ar1, "refine=True": refine}
    if len(given := [name for name, value in asked.items() if value]) > 1:
        raise OptionError(f"A model cannot have both {given[0]} and {given[1]}; leave one of them out.")
    if spec.formula.absorbed:
        from bigreg.models.absorbing import fit_absorbed

        return fit_absorbed(spec, contrasts, source, execution)
    if ar1:
        from bigreg.models.autoregressive import fit_autoregressive

        return fit_autoregressive(spec, contrasts, source, execution)
    outcome = reduce(LeastSquares(spec), source, execution)
    check_usable(outcome.state.counts, spec, source)
    model = LinearModel(spec, contrasts, Provenance.of(source, outcome.run), outcome.state)._checked()
    if refine:
        from bigreg.models.refined import refined

        return refined(model, source, execution)
    return model
