"""The models inside a fit, estimated again on its rows in shared passes."""

from collections.abc import Iterator, Sequence
from typing import Any

from bigreg.design.spec import Spec
from bigreg.engine import Program, Reduction, Runner, once, through, together
from bigreg.model.estimate import Estimate
from bigreg.model.fitted import Fitted
from bigreg.model.updating import same_rows
from bigreg.moments.partial import Partial
from bigreg.selection.scope import Chosen, Scope

_CELLS_AT_ONCE = 2_000_000  # Of the triangles of the fits that share passes.


class Refits:
    """Estimates models of some of `model`'s terms. The first pass, if there is one, refuses other rows."""

    def __init__(self, model: Fitted, runner: Runner, scope: Scope | None = None) -> None:
        self.model, self.runner, self.scope = model, runner, scope or Scope(model.spec.formula)
        self.held: dict[Chosen, Estimate] = {}  # Estimates that may be wanted again.
        self._checked = False

    def spec(self, chosen: Chosen) -> Spec:
        whole = self.model.spec
        return whole if chosen == self.scope.everything else whole.with_formula(self.scope.formula_of(chosen))

    def estimate(self, chosen: Chosen) -> Estimate:
        """The estimate of some terms, which is then held."""
        if chosen == self.scope.everything:
            return self.model.estimate
        if chosen not in self.held:
            (self.held[chosen],) = self.estimates([self.spec(chosen)])
        return self.held[chosen]

    def estimates(self, specs: Sequence[Spec], working: Partial | None = None) -> Iterator[Estimate]:
        """The estimates of some specs. They may start from their solutions of some `working` moments."""
        return self.answers([self.program(spec, working) for spec in specs])

    def program(self, spec: Spec, working: Partial | None = None) -> Program[Estimate]:
        return self.model.estimator.inherited.refit(self.model.estimate, spec, self.runner, working)

    def answers(self, programs: Sequence[Program[Any]]) -> Iterator[Any]:
        """The answers of some programs, as many at a time as the memory allows."""
        step = max(_CELLS_AT_ONCE // (1 + self.model.estimate.coding.width) ** 2, 1)
        for first in range(0, len(programs), step):
            yield from self.runner.run(through(together(*programs[first : first + step]), self._each_pass))

    def _each_pass(self, reduction: Reduction[Any]) -> Program[Any]:
        if self._checked:
            return (yield reduction)
        self._checked = True
        if self.model.estimator.inherited.repeats:
            self.runner.keep(self.model.spec.columns)
        return (yield from together(same_rows(self.model, self.runner), once(reduction)))[1]
