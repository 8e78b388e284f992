"""Least squares on transformed rows, where the triangle is kept and cannot be coded anew."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from bigreg.design.spec import SUBSET, WEIGHTS
from bigreg.engine import Execution, Options
from bigreg.errors import ModelError
from bigreg.inference.fit import Fit
from bigreg.linalg.solve import Tolerance
from bigreg.models.accuracy import AccuracyMethods
from bigreg.models.term_methods import VarianceMethods


@dataclass(frozen=True, eq=False, repr=False)
class SolvedModel(AccuracyMethods, VarianceMethods):
    """Its `partial` holds only the counts and the levels."""

    factor: np.ndarray  # The square triangle of the transformed [X y].
    tolerance: Tolerance

    def update(
        self,
        formula: str = ". ~ .",
        *,
        subset: str | None = None,
        weights: str | None = None,
        data: Any = None,
        **options: Unpack[Options],
    ) -> Any:
        """R's `update`: a new fit of the same kind. `data` gives the fit's rows if they have moved.

        It takes the passes of a fit, after one that confirms `data` if that is given.
        """
        from bigreg.models.lm import fit_linear
        from bigreg.models.updating import changed_formula, confirm_rows, updated_spec

        execution, changed = Execution.of(**options), changed_formula(self.spec.formula, formula)
        changes = {WEIGHTS: weights, SUBSET: subset}
        spec, source, _ = updated_spec(self, changed, changes, None, data, execution)
        spec.check_response()
        if data is not None:
            confirm_rows(self, source, None, execution)
        return fit_linear(spec, self.contrasts, source, execution, ar1=self._ar1)

    def _under_sum_contrasts(self) -> Fit:
        """Contrasts matter only for the factors of interactions."""
        for term in self._coding.terms:
            for label, contrast in term.contrasts.items():
                if len(term.variables) > 1 and contrast.kind == "treatment":
                    raise ModelError(
                        f"Type 3 tests need sum contrasts, and this model cannot be coded anew; fit it with "
                        f'contrasts={{{label!r}: "sum"}}.'
                    )
        return self._fit
