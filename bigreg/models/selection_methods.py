"""Choosing a model inside a fit, or shrinking it. Only `update` ever reads data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Unpack

from bigreg.design.spec import SUBSET, WEIGHTS
from bigreg.engine import Execution, Options, single_threaded_blas
from bigreg.errors import ModelError
from bigreg.formula import Formula
from bigreg.inference.fit import Columns
from bigreg.models.term_methods import COMPARISON_HEADERS, MOVE_HEADERS, CoefficientMethods, TermMethods
from bigreg.output.table import Table

if TYPE_CHECKING:
    from bigreg.models.linear import LinearModel
    from bigreg.models.subsets import Subsets
    from bigreg.selection.judging import Judge
    from bigreg.selection.scope import Chosen, Scope, TermNames
    from bigreg.selection.stepwise import Rule

Values = float | Sequence[float] | None


@dataclass(frozen=True, eq=False, repr=False)
class Searched(CoefficientMethods):
    """A model whose terms can be searched. `path` holds the columns of `steps`."""

    _step_headers = COMPARISON_HEADERS | {"step": "Step", "size": "Terms", "criterion": "Criterion"}

    path: Columns | None = field(default=None, kw_only=True)

    @property
    def steps(self) -> Table:
        """How `step` or `prune` arrived at this model."""
        if self.path is None:
            raise ModelError("Only a model that step() or prune() chose has steps.")
        from bigreg.output.searches import Steps

        return (Steps if "criterion" in self.path else Table)(self.path, headers=self._step_headers)

    def _search(
        self, scope: "Scope", judge: "Judge", rule: "Rule", start: str | None, trace: bool
    ) -> tuple["Chosen", Columns]:
        from bigreg.output.numbers import format_number
        from bigreg.output.text import visible
        from bigreg.selection.stepwise import search, starting_terms

        words = iter(["Start"])

        def on_model(chosen: "Chosen", value: float) -> None:
            aic, text = format_number(round(value, 2), 7), visible(scope.text_of(chosen))
            print(next(words, "\nStep") + f":  AIC={aic}\n{text}\n")

        tracing = (on_model, lambda columns: print(self._moves_table(columns))) if trace else None
        return search(scope, judge, rule, starting_terms(scope, start, rule), tracing)

    def _moves_table(self, columns: Columns) -> Table:
        return Table(columns, headers=MOVE_HEADERS)


class SelectionMethods(Searched, TermMethods):
    """Sub-models, searches and shrinkage."""

    def submodel(self, formula: str) -> "LinearModel":
        """Any model inside this one, on this one's rows. `.` stands for this formula's side."""
        from bigreg.models.updating import inner_formula

        return self._inner(inner_formula(self, formula))

    def update(
        self,
        formula: str = ". ~ .",
        *,
        subset: str | None = None,
        weights: str | None = None,
        exclude: Any = None,
        data: Any = None,
        **options: Unpack[Options],
    ) -> "LinearModel":
        """R's `update`: the fit of a changed formula, on all the rows that are complete for it.

        It takes one pass, or none if the factor holds the answer. `subset` and `weights` replace the old
        ones. `exclude` takes rows from `influential()`, or row numbers from 0. `data` gives the fit's rows
        if they have moved; new rows go to `extend`.
        """
        from bigreg.models.updating import changed_formula, on_own_rows, refit

        execution, changed = Execution.of(**options), changed_formula(self.spec.formula, formula)
        same = all(given is None for given in (subset, weights, exclude, data))
        if same and (spec := on_own_rows(self.spec, self.partial, changed)):
            return self._derived(spec=spec)
        changes = {WEIGHTS: weights, SUBSET: subset}
        spec, provenance, partial = refit(self, changed, changes, exclude, data, execution)
        return self._derived(spec=spec, provenance=provenance, partial=partial)

    @single_threaded_blas()
    def step(
        self,
        direction: str = "both",
        criterion: str | float = "aic",
        start: str | None = None,
        force: "TermNames" = None,
        trace: bool = False,
        *,
        enter: float = 0.05,
        leave: float = 0.10,
    ) -> "LinearModel":
        """Stepwise selection among this fit's terms and on its rows, along the path of R's `step`.

        `criterion` is "aic", "bic", a penalty for each degree of freedom, or "f" for partial F tests at the
        levels `enter` and `leave`. `start` is "full", "null" (the default going forward) or a formula.
        `force` names terms that stay. `trace` prints each step. The result has `steps`.
        """
        from bigreg.selection.scope import Scope
        from bigreg.selection.stepwise import Rule

        scope = Scope(self.spec.formula, force)
        rule = Rule.of(direction, criterion, enter, leave, self.partial.counts.nobs)
        chosen, path = self._search(scope, self._judge(), rule, start, trace)
        return self._inner(scope.formula_of(chosen), path)

    @single_threaded_blas()
    def subsets(
        self,
        nvmax: int | None = 8,
        nbest: int = 1,
        method: str = "exhaustive",
        force: "TermNames" = None,
        *,
        progress: bool | None = None,
    ) -> "Subsets":
        """The `nbest` best models of each size up to `nvmax` terms (None for all), as `leaps::regsubsets`.

        `method` is "exhaustive", "forward", "backward" or "seqrep". A factor is one term, and enters an
        interaction only with the margins that its coding assumes.
        """
        from bigreg.models.subsets import Subsets

        return Subsets.of(self, nvmax, nbest, method, force, progress)

    @single_threaded_blas()
    def prune(
        self, correlation: float = 0.9, dominance: float = 0.95, force: "TermNames" = None
    ) -> "LinearModel":
        """The sub-model without near-constant and highly correlated predictors; `steps` tells which went.

        A factor or 0/1 column goes if one value has more than the share `dominance` of the rows. Of the
        most correlated pair above `correlation`, the one more correlated with the rest goes, repeatedly.
        """
        from bigreg.selection.pruning import prune
        from bigreg.selection.scope import Scope

        scope = Scope(self.spec.formula, force)
        chosen, path = prune(scope, self.spec, self.partial, correlation, dominance)
        return self._inner(scope.formula_of(chosen), path)

    def ridge(self, penalty: Values = None) -> Any:
        """Minimise RSS/2n + penalty |b|^2/2 on standardised predictors.

        One penalty gives a model; several, or None, give a path whose `best` has the least GCV.
        """
        return self._shrunk("ridge", penalty)

    def lasso(self, penalty: Values = None, l1_ratio: float = 1.0) -> Any:
        """As `ridge`, with the penalty on l1_ratio |b|_1 + (1 - l1_ratio) |b|^2/2."""
        return self._shrunk("lasso", penalty, l1_ratio)

    def pcr(self, ncomp: Values = None) -> Any:
        """Regression on the first principal components of the standardised predictors: a model or a path."""
        return self._shrunk("pcr", ncomp)

    def pls(self, ncomp: Values = None) -> Any:
        """Partial least squares on the standardised predictors: a model or a path."""
        return self._shrunk("pls", ncomp)

    @single_threaded_blas()
    def _shrunk(self, method: str, given: Values, l1_ratio: float = 0.0) -> Any:
        from bigreg.models.shrunk import ShrinkagePath

        path = ShrinkagePath.of(self, method, given, l1_ratio)
        return path if given is None or hasattr(given, "__iter__") else path.at(0)

    def _inner(self, formula: Formula, path: Columns | None = None) -> "LinearModel":
        return self._derived(spec=replace(self.spec, formula=formula), path=path)

    def _derived(self, **changes: Any) -> "LinearModel":
        """Nothing that was estimated for this formula is carried over."""
        from bigreg.models.linear import LinearModel

        kept = {name: getattr(self, name) for name in ("spec", "contrasts", "provenance", "partial")}
        return LinearModel(**kept | changes)._checked()
