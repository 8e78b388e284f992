"""What `glm` and `rlm` share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self, Unpack

from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.engine import Execution, Options
from bigreg.errors import FormulaError
from bigreg.models.term_methods import CoefficientMethods
from bigreg.passes.refitting import Exclusion, SourceWithout
from bigreg.sources.base import Source


class IteratedModel(CoefficientMethods):
    """A model whose weights depend on its terms, so that any other must be fitted afresh."""

    def submodel(self, formula: str, *, data: Any = None, **options: Unpack[Options]) -> Self:
        """Fit a model inside this one, on this one's rows. `.` stands for this formula's side."""
        from bigreg.models.updating import inner_formula

        spec = replace(self.spec, formula=inner_formula(self, formula))
        return self._on_own_rows(spec, self._own_rows(data), None, data, Execution.of(**options))

    def update(
        self,
        formula: str = ". ~ .",
        *,
        subset: str | None = None,
        weights: str | None = None,
        exclude: Any = None,
        data: Any = None,
        **options: Unpack[Options],
    ) -> Self:
        """R's `update`, with the arguments of a linear model's. It takes one pass more than a new fit."""
        from bigreg.models.updating import changed_formula, updated_spec

        execution, changed = Execution.of(**options), changed_formula(self.spec.formula, formula)
        changes = {WEIGHTS: weights, SUBSET: subset}
        return self._on_own_rows(
            *updated_spec(self, changed, changes, exclude, data, execution), data, execution
        )

    def _on_own_rows(
        self, spec: Spec, source: Source, exclusion: Exclusion | None, data: Any, execution: Execution
    ) -> Self:
        from bigreg.models.updating import confirm_rows, updated_provenance

        _, run = confirm_rows(self, source, exclusion, execution)
        model = self._fitted_to(spec, SourceWithout(source, exclusion) if exclusion else source, execution)
        provenance = updated_provenance(self.provenance, data, exclusion, run + model.provenance.run)
        return replace(model, provenance=provenance)

    @abstractmethod
    def _fitted_to(self, spec: Spec, source: Source, execution: Execution) -> Self:
        """A fit with this one's settings."""


def refuse_absorbed(function: str, spec: Spec) -> None:
    if spec.formula.absorbed:
        effects = " + ".join(":".join(f"factor({label})" for label in term) for term in spec.formula.absorbed)
        raise FormulaError(
            f"{function} cannot absorb the effects after |, which only lm does; give them as terms, as in "
            f"... + {effects}."
        )
