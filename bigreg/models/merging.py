"""Adding rows to a fit: those of other fits, or new ones."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from bigreg import storage
from bigreg.design.coding import contrast_of
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, Run, reduce, single_threaded_blas
from bigreg.errors import ModelError, OptionError
from bigreg.models.base import Model
from bigreg.models.estimated import EstimatedModel
from bigreg.models.new_rows import open_like
from bigreg.models.preparing import check_usable
from bigreg.models.provenance import Provenance
from bigreg.moments.layout import Layout
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial

if TYPE_CHECKING:
    from bigreg.models.linear import LinearModel


class MergeMethods(EstimatedModel):
    """Adding rows to a fit."""

    def extend(self, data: Any, **options: Unpack[Options]) -> "LinearModel":
        """The fit of this model's rows and those of `data`, in one pass over `data` alone.

        Transforms keep what they learned from the first rows, as with `basis=`. New levels get new
        coefficients. A file that is already in the model is refused, as is `data` without a usable row.
        `run` tells what this call read.
        """
        from bigreg.models.claims import JointProvenance, disjoint_claims
        from bigreg.models.reconciling import as_read_from, joint_spec

        _check_kind(self)
        execution, source = Execution.of(**options), open_like(self.spec.variables.values(), data)
        added = Provenance.of(source, Run())
        disjoint_claims([self.provenance, added])
        spec = joint_spec([self.spec, as_read_from(self.spec, source.schema(self.spec.columns))])
        outcome = reduce(LeastSquares(spec), source, execution)
        check_usable(outcome.state.counts, spec, source)
        provenance = JointProvenance.join([self.provenance, added], outcome.run)
        return _pooled(spec, self.contrasts, provenance, [self.partial, outcome.state])


def merge(*models: "LinearModel") -> "LinearModel":
    """The fit of all the models' rows, as `lm` would give it. Reads no data.

    They must share their formula, weights, subset, contrasts and learned bases, and no file. Their
    levels may differ. A robust covariance or a refinement is not carried over, since the residuals change.
    """
    from bigreg.models.claims import JointProvenance
    from bigreg.models.reconciling import check_alike, joint_spec

    if not models:
        raise OptionError("Give the models to merge, as in merge(a, b).")
    for model in models:
        _check_kind(model)
    first = models[0]
    for model in models[1:]:
        check_alike(first.spec, model.spec)
    spec = joint_spec([model.spec for model in models])
    if any(_contrasts(model) != _contrasts(first) for model in models):
        raise ModelError("The models have different contrasts; fit them with the same.")
    run = sum((model.provenance.run for model in models), Run())
    provenance = JointProvenance.join([model.provenance for model in models], run)
    # Rows in memory have no name to go by.
    unnamed = [storage.digest(model.partial) for model in models if model.provenance.description is None]
    if len(set(unnamed)) < len(unnamed):
        raise ModelError(
            "Two of the models hold the same rows, which would be counted twice; give each once."
        )
    return _pooled(spec, first.contrasts, provenance, [model.partial for model in models])


def _check_kind(model: object) -> None:
    from bigreg.models.linear import LinearModel
    from bigreg.models.refined import RefinedModel

    if not isinstance(model, Model):
        raise OptionError(
            f"merge takes fitted models, as in merge(a, b) or merge(*models), not a {type(model).__name__}; "
            "bigreg.load reads a saved one."
        )
    # Another subclass may be another estimator, whose partials need not add up.
    if type(model) not in (LinearModel, RefinedModel) or model.spec.formula.absorbed:
        raise ModelError(
            f"Only ordinary least-squares fits can be merged or extended, and {model.call} is not one; "
            "fit all the rows together."
        )


def _contrasts(model: "LinearModel") -> dict[str, str]:
    """Those in effect, since naming the default changes nothing."""
    coding = model._coding
    return {label: contrast_of(coding.variables[label], model.contrasts) for label in coding.levels}


def _pooled(
    spec: Spec, contrasts: dict[str, str], provenance: Provenance, partials: Sequence[Partial]
) -> "LinearModel":
    """A new model, so that nothing derived from the old rows alone is carried over."""
    from bigreg.models.linear import LinearModel
    from bigreg.moments.restrict import restricted

    layout, total = Layout.of(spec.formula, spec.variables), Partial()
    with single_threaded_blas():
        for partial in partials:
            total = total.merge(restricted(partial, layout), layout)
    return LinearModel(spec, contrasts, provenance, total)._checked()
