"""The results of cross-validation: every fit and search is redone without each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, Runner, once, single_threaded_blas
from bigreg.errors import ModelError, OptionError
from bigreg.expressions.values import Level
from bigreg.inference.collinearity import ColumnMoments
from bigreg.inference.fit import Columns
from bigreg.lazy import cached_property
from bigreg.model.estimate import Estimate
from bigreg.model.parts import MOMENTS
from bigreg.model.public import public
from bigreg.model.row_set import Checksum
from bigreg.model.updating import changed_formula, lacking
from bigreg.moments.partial import Partial
from bigreg.output.table import Table
from bigreg.selection.scope import TermNames
from bigreg.selection.shrinkage.linear import least_squares_path, standardised
from bigreg.selection.shrinkage.methods import ShrinkagePath, Values
from bigreg.sources import numbered
from bigreg.storage import PathLike
from bigreg.validation.errors import Trained, levels_only, pooled_errors, training_sets
from bigreg.validation.folds import AbsoluteErrors, FoldFactors, Folds

if TYPE_CHECKING:
    import polars as pl

    from bigreg.output.canvas import Plot

_FIRST_NVMAX = 8
_MOST_SEARCHED = 30  # Terms among which an exhaustive search of any size is quick.


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The folds of one or more formulas. `models` are their fits on all rows. No method reads data."""

    models: tuple[Any, ...]
    folds: Folds
    held_out: dict[Level, tuple[Partial, ...]]

    @public()
    def score(self, *formulas: str) -> "Validated":
        """Compare formulas inside those of the pass; by default, those themselves."""
        inside = [self._inside(text) for text in formulas] or list(enumerate(self.models))

        def train(fits: Sequence[Any]) -> list[Trained]:
            return [_trained(fits[source].estimate.inside(model.spec), source) for source, model in inside]

        candidates = {"formula": [model.formula for _, model in inside]}
        return Validated(self, candidates, train, lambda row: inside[row][1])

    @public()
    def subsets(
        self,
        nvmax: int | Literal["auto"] | None = "auto",
        method: str = "exhaustive",
        force: TermNames = None,
        *,
        progress: bool | None = None,
    ) -> "Validated":
        """Choose the size of the best subset. `terms` are those chosen on all rows.

        By default sizes go to 8, and on while the largest has the least error.
        """
        size = _FIRST_NVMAX if nvmax == "auto" else nvmax
        n_terms = len(self._only("subsets").spec.formula.terms)
        affordable = method != "exhaustive" or n_terms <= _MOST_SEARCHED
        while True:
            found = self._subsets(size, method, force, progress)
            largest = found["size"][-1]
            if largest != size or largest == n_terms or np.argmin(found["rmse"]) < len(found) - 1:
                return found
            if nvmax == "auto" and affordable:
                size = 2 * largest
                continue
            note = (
                f"The error still falls at {largest} of {n_terms} terms, where the search stopped; raise "
                'nvmax=, with method="forward" if that is slow.'
            )
            found.notes, found.undecided = (note,), note if nvmax == "auto" else None
            return found

    def _subsets(
        self, nvmax: int | None, method: str, force: TermNames, progress: bool | None
    ) -> "Validated":
        whole = self._only("subsets").subsets(nvmax, 1, method, force, progress=progress)

        def train(fits: Sequence[Any]) -> list[Trained]:
            found = fits[0].subsets(nvmax, 1, method, force, progress=progress)
            return [_trained(found.model(size).estimate) for size in whole["size"]]

        candidates = {"size": whole["size"], "terms": whole["terms"]}
        return Validated(self, candidates, train, lambda row: whole.model(whole["size"][row]))

    @single_threaded_blas()
    def step(
        self, direction: str = "both", criterion: str | float | Sequence[str | float] = "aic", **options: Any
    ) -> "Validated":
        """The error of stepwise selection by a criterion, or by each of a list. The rest is as in `step`."""
        criteria: list[Any] = (
            list(criterion) if isinstance(criterion, list | tuple) and criterion else [criterion]
        )
        whole = [self._only("step").step(direction, each, **options) for each in criteria]

        def train(fits: Sequence[Any]) -> list[Trained]:
            quiet: Any = options | {"trace": False}
            return [_trained(fits[0].step(direction, each, **quiet).estimate) for each in criteria]

        candidates = {"criterion": list(map(str, criteria)), "formula": [model.formula for model in whole]}
        return Validated(self, candidates, train, whole.__getitem__)

    @public()
    def ridge(self, penalty: Values = None) -> "Validated":
        """Choose among penalties: by default, those of the path on all rows."""
        return self._shrunk("ridge", penalty)

    @public()
    def lasso(self, penalty: Values = None, l1_ratio: float = 1.0) -> "Validated":
        """As `ridge`, for the lasso and the elastic net."""
        return self._shrunk("lasso", penalty, l1_ratio)

    @public()
    def pcr(self, ncomp: Values = None) -> "Validated":
        """Choose the number of principal components."""
        return self._shrunk("pcr", ncomp)

    @public()
    def pls(self, ncomp: Values = None) -> "Validated":
        """Choose the number of components of partial least squares."""
        return self._shrunk("pls", ncomp)

    def tidy(self, mae: bool = False, **options: Any) -> "pl.DataFrame":
        """The table of `score()`, as a frame."""
        return self.score().tidy(mae, **options)

    @property
    def best(self) -> Any:
        """The formula with the least error, fitted on all rows."""
        return self.score().best

    def plot(self, out: PathLike | None = None) -> "Plot":
        """A plot of each formula's error."""
        return self.score().plot(out)

    def __repr__(self) -> str:
        return repr(self.score())

    def _repr_html_(self) -> str:
        return self.score()._repr_html_()

    @cached_property
    def _training(self) -> list[tuple[Any, ...]]:
        """For each fold, each formula's fit without it."""
        fits = []
        for source, fit in enumerate(FoldFactors(self.folds, self._specs).fits):
            model, own = self.models[source], [partials[source] for partials in self.held_out.values()]
            others = training_sets(own, fit.layout, levels_only(model.estimate.partial))
            fits.append(
                [
                    replace(model, estimate=model.estimator.from_moments(model.spec, partial))
                    for partial in others
                ]
            )
        return list(zip(*fits, strict=True))

    @property
    def _specs(self) -> tuple[Spec, ...]:
        return tuple(model.spec for model in self.models)

    def _only(self, method: str) -> Any:
        if len(self.models) > 1:
            raise OptionError(f"{method} searches inside one formula; give cv just the largest.")
        return self.models[0]

    def _inside(self, text: str) -> tuple[int, Any]:
        holds = (not lacking(m.spec, changed_formula(m.spec.formula, text)) for m in self.models)
        source = next((source for source, held in enumerate(holds) if held), 0)
        return source, self.models[source].submodel(text)

    def _shrunk(self, method: str, given: Values, l1_ratio: float = 0.0) -> "Validated":
        model = self._only(method)
        model.estimate.require(method, MOMENTS)
        whole = ShrinkagePath(model, least_squares_path(model.estimate, method, given, l1_ratio))

        def train(fits: Sequence[Any]) -> list[Trained]:
            data = standardised(fits[0].estimate)
            return [Trained(0, fits[0].estimate.coding, whole.shrinkage.solve(data)[0])]

        candidates = {name: whole[name] for name in (whole.shrinkage.parameter, "df") if name in whole}
        return Validated(self, candidates, train, whole.at)


class Validated(Table):
    """A row for each candidate, with its error pooled over all held-out rows."""

    def __init__(
        self,
        validation: CrossValidation,
        candidates: Columns,
        train: Callable[[Sequence[Any]], list[Trained]],
        refit: Callable[[int], Any],
    ) -> None:
        self._validation, self._refit = validation, refit
        self.undecided: str | None = None  # Why there is no `best`, if there is none.
        self._trained = dict(zip(validation.held_out, map(train, validation._training), strict=True))
        self._squared = np.array(
            [
                np.concatenate([each.squared_errors(partials[each.source]) for each in self._trained[fold]])
                for fold, partials in validation.held_out.items()
            ]
        )
        weights = np.array([partials[0].factor.weights.sum() for partials in validation.held_out.values()])
        self._weight = weights.sum()
        totals = [
            ColumnMoments.of(model.estimate.fit, model.estimate.partial).sds[-1] ** 2 * self._weight
            for model in validation.models
        ]
        sources = next(iter(self._trained.values()))
        total = np.concatenate([[totals[each.source]] * each.coefficients.shape[1] for each in sources])
        title = f"{len(weights)}-fold cross-validation on {validation.models[0].nobs:,} rows\n"
        super().__init__(candidates | pooled_errors(self._squared, weights, total), title)

    @property
    def best(self) -> Any:
        """The candidate with the least error, fitted on all rows."""
        if self.undecided:
            raise ModelError(self.undecided)
        return self._refit(int(np.argmin(self["rmse"])))

    def plot(self, out: PathLike | None = None) -> "Plot":
        """Each candidate's error. `out` names a PNG, SVG or PDF file to write."""
        from bigreg.output.searches import validation_plot

        return validation_plot(self, out)

    @public()
    def tidy(self, mae: bool = False, data: Any = None, **options: Unpack[Options]) -> "pl.DataFrame":
        """The table. `mae=True` adds the mean absolute error, for one more pass."""
        if not mae:
            return self.to_polars()
        validation, model = self._validation, self._validation.models[0]
        source = model.rows.open(data)
        source = source if validation.folds.column else numbered(source)
        errors = AbsoluteErrors(validation.folds, validation._specs, self._trained, len(self))
        with Runner(lambda: source, Execution.of(**options)) as runner:
            absolute, squared, count = runner.run(once(errors))
        checksum = Checksum(model.nobs, self._squared[:, 0].sum(), model.estimate.fit.residual_rounding)
        checksum.check(np.array([count[0], squared[0]]), source.name)
        return Table(self.columns | {"mae": absolute / self._weight}).to_polars()


def _trained(estimate: Estimate, source: int = 0) -> Trained:
    return Trained(source, estimate.coding, np.nan_to_num(estimate.coefficients)[:, None])
